"""Evaluate AA-HGNN with its paper's protocol: 20% of articles for training, 10% for validation and 10% for testing."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, get_args

import numpy as np
import torch
from scipy import sparse
from scipy.special import expit
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from threadcred.models.aa_hgnn import active_learning
from threadcred.models.aa_hgnn.hgat import NeighborNodes, NewsGraph, build_link_matrix
from threadcred.models.arrays import Array
from threadcred.models.encoders.config import DEFAULT_STYLE_ENCODER
from threadcred.models.encoders.cpu_threads import limit_torch_threads
from threadcred.models.encoders.encoder import Encoder
from threadcred.models.encoders.preprocessing import clean_text
from threadcred.models.training.metrics import compute_metrics, summarize_runs
from threadcred.stream.datasets.networks import NewsNetwork
from threadcred.stream.errors import InputError

# The paper starts with 1,000 labels and queries 200 more in each of nine rounds.
INITIAL_LABEL_FRACTION, QUERY_ROUNDS = 1000 / 2800, 9
STYLE_SIZE, STYLE_WEIGHT = 100, 3.0
MIN_ARTICLES = STYLE_SIZE
SVM_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1.0)


def build_network(news: NewsNetwork) -> NewsGraph:
    """Build the network without using labels. A neighbor's features are its one-hot id and its profile's TF-IDF."""
    types = {}
    for node_type in news.articles[0].neighbors:
        links, names = build_link_matrix([article.neighbors[node_type] for article in news.articles])
        features = sparse.identity(len(names), np.float32, "csr")
        if node_type == "creator" and news.profiles:
            features = sparse.hstack([features, _compute_tf_idf([news.profiles[name] for name in names])], "csr")
        types[node_type] = NeighborNodes(features, links)
    texts = [article.text for article in news.articles]
    return NewsGraph(sparse.hstack([_compute_style_features(texts), _compute_tf_idf(texts)], "csr"), types)


@limit_torch_threads(1)
def evaluate_active_learning(
    news: NewsNetwork, seeds: Sequence[int], part: str, report_status: Callable[[str], object]
) -> dict[str, Any]:
    """Return a report of each method's metrics. If `part` is "dev" they are from the validation set, for tuning."""
    truth = np.array([article.false for article in news.articles], float)
    if len(truth) < MIN_ARTICLES or len(set(truth)) < 2:
        raise InputError(f"{news.name} needs at least {MIN_ARTICLES} articles, both true and false; found {len(truth)}")
    network, holdout_size = build_network(news), len(truth) // 10
    runs: defaultdict[str, list[dict[str, float | None]]] = defaultdict(list)
    curves: defaultdict[str, defaultdict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for seed in seeds:
        report_status(f"seed {seed}")
        torch.manual_seed(seed)
        remaining, test = train_test_split(
            np.arange(len(truth)), test_size=holdout_size, stratify=truth, random_state=seed
        )
        remaining, validation = train_test_split(
            remaining, test_size=holdout_size, stratify=truth[remaining], random_state=seed
        )
        train, scored = remaining[: 2 * holdout_size], validation if part == "dev" else test
        runs["svm"].append(compute_metrics(truth[scored], _predict_with_svm(network, truth, train, validation, scored)))
        runs["hgat"].append(
            compute_metrics(
                truth[scored],
                active_learning.fit_classifier(network, truth, train, validation).predict_probabilities(
                    network.extract_subgraph(scored)
                ),
            )
        )
        initial, pool = np.split(remaining, [round(INITIAL_LABEL_FRACTION * len(train))])
        query_sizes = [len(rows) for rows in np.array_split(train[len(initial) :], QUERY_ROUNDS)]
        for strategy in get_args(active_learning.Strategy):
            rng = np.random.default_rng(seed)
            for result in active_learning.run_active_learning(
                network, truth.__getitem__, initial, pool, validation, query_sizes, strategy, rng
            ):
                metrics = compute_metrics(
                    truth[scored], result.classifier.predict_probabilities(network.extract_subgraph(scored))
                )
                curves[strategy][result.label_count].append(metrics["accuracy"] or 0)
            runs[strategy].append(metrics)
    return {
        "data": news.name,
        "articles": len(truth),
        "labels": 2 * holdout_size,
        "seeds": list(seeds),
        "part": "validation" if part == "dev" else "test",
        "methods": {name: summarize_runs(values) for name, values in runs.items()},
        "accuracy_by_labels": {
            name: {label_count: float(np.mean(values)) for label_count, values in curve.items()}
            for name, curve in curves.items()
        },
    }


def _compute_tf_idf(texts: Sequence[str]) -> Any:
    return TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True, dtype=np.float32).fit_transform(texts)


def _compute_style_features(texts: Sequence[str]) -> Any:
    """Return PCA-reduced style vectors. The paper uses only TF-IDF, but on LIAR style predicts better than topic."""
    vectors = Encoder(DEFAULT_STYLE_ENCODER, torch.device("cpu"), "auto").embed_texts(
        list(dict.fromkeys(map(clean_text, texts)))
    )
    rows = StandardScaler().fit_transform([vectors[clean_text(text)] for text in texts])
    components = PCA(STYLE_SIZE, random_state=0).fit_transform(rows)
    return sparse.csr_matrix(STYLE_WEIGHT * components / np.sqrt(rows.shape[1]), dtype=np.float32)


def _predict_with_svm(network: NewsGraph, truth: Array, train: Array, validation: Array, scored: Array) -> Array:
    """Return the probabilities of the `scored` rows from an SVM on TF-IDF features only, as in the paper."""
    tf_idf = network.articles[:, STYLE_SIZE:]
    classifiers = (LinearSVC(C=penalty, random_state=0).fit(tf_idf[train], truth[train]) for penalty in SVM_PENALTIES)
    best = max(classifiers, key=lambda classifier: classifier.score(tf_idf[validation], truth[validation]))
    probabilities: Array = expit(best.decision_function(tf_idf[scored]))
    return probabilities
