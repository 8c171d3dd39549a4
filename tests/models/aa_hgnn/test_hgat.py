import csv
import json
import shutil

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.nn.functional import elu, leaky_relu

from tests.checks import run_cli
from threadcred.models.aa_hgnn import active_learning
from threadcred.models.aa_hgnn.hgat import HGAT, NeighborNodes, NewsGraph, build_link_matrix
from threadcred.stream.datasets import networks


def build_synthetic_graph(count):
    """Return a graph of `count` articles and their labels, which depend only on the creator."""
    rng = np.random.default_rng(0)
    creators = rng.integers(8, size=count)
    types = {}
    for kind, names in (
        ("creator", [[str(n)] for n in creators]),
        ("subject", [["a", "b"][: n % 3] for n in range(count)]),
    ):
        links, node_names = build_link_matrix(names)
        types[kind] = NeighborNodes(sparse.identity(len(node_names), np.float32, "csr"), links)
    return NewsGraph(rng.normal(0, 0.1, (count, 5)), types), (creators % 2).astype(float)


def test_hgat_matches_reference_equations_per_article():
    graph, _ = build_synthetic_graph(9)
    torch.manual_seed(0)
    hgat = HGAT(graph).eval().requires_grad_(False)
    for weight in hgat.parameters():
        weight.normal_()
    full_output = hgat(graph)
    for row in range(9):
        article_vector = torch.tensor(graph.articles[row]).float() @ hgat.article.weight
        types = [elu(article_vector)]
        for name, (features, links) in graph.types.items():
            if len(neighbor_columns := links[row].indices):
                conv = hgat.node_level[name]
                sources = conv.lin_src(
                    torch.tensor(features[neighbor_columns].toarray()) @ hgat.projections[name].weight
                )
                logits = leaky_relu(
                    sources @ conv.att_src[0, 0] + conv.lin_dst(article_vector) @ conv.att_dst[0, 0], 0.2
                )
                types.append(elu(logits.softmax(0) @ sources + conv.bias))
        beta = torch.cat([hgat.a(torch.cat([hgat.w(vector), hgat.w(types[0])])).sigmoid() for vector in types]).softmax(
            0
        )
        torch.testing.assert_close(full_output[row], beta @ torch.stack(types), atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(
            hgat(graph.extract_subgraph(np.array([row])))[0], full_output[row], atol=1e-4, rtol=1e-4
        )


@pytest.mark.parametrize("strategy", ["selector", "entropy", "random"])
def test_active_learning_uses_neighbors_and_stays_within_query_budget(strategy):
    (graph, targets), queried_rows = build_synthetic_graph(300), []
    torch.manual_seed(0)

    def query_labels(rows):
        queried_rows.extend(rows)
        return targets[rows]

    initial_rows, validation, pool, test = np.split(np.arange(300), [40, 70, 250])
    rounds = list(
        active_learning.run_active_learning(
            graph, query_labels, initial_rows, pool, validation, [10, 10], strategy, np.random.default_rng(0)
        )
    )
    assert [result.label_count for result in rounds] == [40, 50, 60]
    assert (len(queried_rows), len(set(queried_rows) - set(test))) == (90, 90)
    assert (
        rounds[-1].classifier.predict_probabilities(graph.extract_subgraph(test)).round() == targets[test]
    ).mean() > 0.9


def test_selector_ranks_out_of_distribution_articles_first():
    graph, targets = build_synthetic_graph(400)
    torch.manual_seed(0)
    is_unseen = graph.types["creator"].links[:, 0].toarray()[:, 0] > 0
    labeled_rows, pool = np.flatnonzero(~is_unseen[:200]), np.arange(200, 400)
    scores = active_learning.compute_selector_scores(
        active_learning.HGATClassifier(graph, uses_label=True),
        graph,
        targets,
        labeled_rows,
        pool,
        60,
        np.random.default_rng(0),
    )
    assert is_unseen[pool[np.argsort(-scores)[:10]]].all()


def test_liar_is_read_with_its_quotes_and_without_its_counts(tmp_path):
    def format_row(number, label, counts):
        statement = f'"Taxes rose {number % 7} times'
        return (
            f"{number}.json\t{label}\t{statement}\ttaxes,jobs\tann{number % 4}\tMayor\tOhio\tnone\t{counts}\ta speech\n"
        )

    def write_dataset(counts):
        rows = (format_row(number, ["pants-fire", "Half-True"][number % 2], counts) for number in range(120))
        (tmp_path / "train.tsv").write_text("\n".join(rows))
        return networks.load_network(tmp_path)

    news = write_dataset("0\t0\t0\t0\t0")
    assert news == write_dataset("9\t8\t7\t6\t5")
    assert news.articles[1] == (
        '"Taxes rose 1 times',
        False,
        {"creator": ["ann1"], "subject": ["taxes", "jobs"], "venue": ["a speech"]},
    )
    run_cli("evaluate", tmp_path, "--out", tmp_path / "report.json")
    methods = json.loads((tmp_path / "report.json").read_text())["methods"]
    assert methods.keys() == {"svm", "hgat", "random", "entropy", "selector"}
    assert methods["hgat"]["accuracy"]["mean"] > methods["svm"]["accuracy"]["mean"]
    assert "<svg" in (tmp_path / "report.html").read_text()
    for invalid_counts in ("0", "0\t0\t0\t0\t0\t0"):
        with pytest.raises(ValueError, match=r"train\.tsv:1: a row needs 14"):
            write_dataset(invalid_counts)


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_liar_parses_identically_after_spreadsheet_export(tmp_path, quoting):
    cells = ["1.json", "false", '"Taxes rose," he said', "taxes,jobs", "ann", "Mayor", "", "none", *"00000", "a speech"]
    (tmp_path / "train.tsv").write_text("\t".join(cells))
    published = networks.load_network(tmp_path)
    with (tmp_path / "train.tsv").open("w", newline="") as file:
        csv.writer(file, "excel-tab", quoting=quoting).writerow([*cells[:3], "Taxes, Jobs", "Ann", *cells[5:], ""])
    assert networks.load_network(tmp_path) == published


@pytest.mark.parametrize(("links", "cause"), [("", "is empty"), ("1\t7\t1\n\t1\t1", ":2: "), ("2\t7\t1", ":1: ")])
def test_buzzfeeds_links_must_name_an_article_and_a_user(tmp_path, links, cause):
    (tmp_path / "News.txt").write_text("BuzzFeed_Real_1")
    (tmp_path / "BuzzFeedNewsUser.txt").write_text(links)
    with pytest.raises(ValueError, match=cause):
        networks.load_network(tmp_path)


@pytest.mark.parametrize(
    ("name", "article_count", "false_count"), [("liar", 12836, 5669), ("fakenewsnet-2017", 182, 91)]
)
def test_published_datasets_load_completely(outside_data, tmp_path, name, article_count, false_count):
    shutil.unpack_archive(outside_data / f"{name}.tar.xz", tmp_path, filter="data")
    news = networks.load_network(next(tmp_path.iterdir()))
    assert (len(news.articles), sum(article.false for article in news.articles)) == (article_count, false_count)
