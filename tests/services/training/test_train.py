import json
import random

import pytest

from tests.samples import WORDS, make_post, write_events
from tests.services.cli.test_cli import invoke_cli
from threadcred.models.scoring.checkpoints import load_model
from threadcred.models.training import trainer

FAST_OPTIONS = ("--style-encoder", "none", "--epochs", 3)


def write_data_set(
    directory, get_label=lambda index: ("false", "non-rumour", "true", "non-rumour")[index % 4], event="<b>e</b>"
):
    """Write two events in which only the replies distinguish rumours from non-rumours. Return the CLI arguments."""
    rng, events, rows = random.Random(0), [], ["id,label,event,claim"]
    for index in range(96):
        reply_texts = (
            ("so sad", "rest in peace", "we love you") if index % 2 else ("is this true?", "source?", "says who?")
        )
        events.append(
            make_post(
                f"s{index:02}", text=f"Police closed the bridge. They blame {rng.choice(WORDS)}.", author=f"op{index}"
            )
        )
        events += [
            make_post(
                f"s{index}-{reply_index}",
                f"s{index:02}",
                text=text,
                offset_seconds=reply_index,
                author=f"u{index}-{reply_index}",
            )
            for reply_index, text in enumerate(reply_texts)
        ]
        rows.append(f"s{index:02},{get_label(index)},{event}{index // 48},{'' if index % 2 else index // 2}")
    (directory / "labels.csv").write_text("\n".join(rows))
    return write_events(directory / "events.jsonl", events), "--labels", directory / "labels.csv"


def test_trained_model_learns_from_replies_and_withholds_unsupported_levels(tmp_path):
    data_arguments, output_path = write_data_set(tmp_path), tmp_path / "m.safetensors"
    result = invoke_cli("train", *data_arguments, *FAST_OPTIONS, "--out", output_path)
    assert "held-out events" in result.stdout
    assert "likely_false: withheld" in result.stdout
    levels = [
        json.loads(line)["level"]
        for line in invoke_cli("score", data_arguments[0], "--model", output_path).stdout.splitlines()
    ]
    assert levels == ["unconfirmed", "no_flags"] * 48


def test_interrupted_run_resumes_and_writes_an_identical_model_file(tmp_path, monkeypatch):
    data_arguments, fit, calls = write_data_set(tmp_path), trainer.fit_gcal, []

    def interrupt_second_fit(*arguments):
        calls.append(1)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return fit(*arguments)

    def run_train(name, seed=5):
        return invoke_cli("train", *data_arguments, *FAST_OPTIONS, "--seed", seed, "--out", tmp_path / name).exit_code

    monkeypatch.setattr(trainer, "fit_gcal", interrupt_second_fit)
    assert (run_train("resumed"), run_train("resumed")) == (1, 0)
    assert len(calls) == 4  # the full fit, two folds and the interrupted fit
    monkeypatch.setattr("threadcred.models.training.pipeline._CODE_FINGERPRINT", b"so that no fit is reused")
    assert (run_train("whole"), run_train("other", seed=6), len(calls)) == (0, 0, 10)
    assert load_model(tmp_path / "resumed")[1] == load_model(tmp_path / "whole")[1] != load_model(tmp_path / "other")[1]


def test_evaluate_reports_every_split_as_json_and_a_page(tmp_path):
    invoke_cli("evaluate", *write_data_set(tmp_path), *FAST_OPTIONS, "--out", tmp_path / "report.json")
    experiments = json.loads((tmp_path / "report.json").read_text())["experiments"]
    assert [(experiment["split"], list(experiment["tasks"])) for experiment in experiments] == [
        ("random", ["false"]),
        ("claims", ["false"]),
        ("events", ["rumour", "false"]),
    ]
    rumour = experiments[2]["tasks"]["rumour"]
    assert rumour["by_replies"]["0"]["auc"]["mean"] < 0.7
    assert rumour["by_replies"]["5"]["auc"]["mean"] == rumour["figures"]["auc"]["mean"] > 0.99
    # No feature separates true from false.
    assert experiments[1]["tasks"]["false"]["figures"]["auc"]["mean"] < 0.75
    floods = experiments[2]["floods"]
    assert floods["one account, 500 replies"]["largest_move"] == 0 < floods["one account, 19 replies"]["largest_move"]
    page = (tmp_path / "report.html").read_text()
    assert (page.count("<svg"), "<b>" in page, "&lt;b&gt;e" in page) == (8, False, True)


@pytest.mark.parametrize(
    ("flags", "should_learn"), [(["--without", "comments"], False), (["--paper", "--without", "users"], True)]
)
def test_ablation_flags_exclude_their_inputs(tmp_path, flags, should_learn):
    invoke_cli(
        "evaluate", *write_data_set(tmp_path), *FAST_OPTIONS, *flags, "--split", "events", "--out", tmp_path / "r.json"
    )
    [experiment] = json.loads((tmp_path / "r.json").read_text())["experiments"]
    assert (experiment["tasks"]["rumour"]["figures"]["auc"]["mean"] > 0.9) == should_learn


def test_evaluate_reports_explanation_metrics_for_articles(tmp_path):
    rng = random.Random(0)
    for index in range(16):
        directory = tmp_path / "site" / ("fake" if index % 2 else "real") / str(index)
        directory.mkdir(parents=True)
        body = ["Taxes rose 5 percent."] * 5 + [f"Oh {rng.choice(WORDS)} {'hoax' if index % 2 else 'memo'}!"] * 3
        (directory / "news content.json").write_text(json.dumps({"text": " ".join([*body, f"End {'z' * index}."])}))
    (tmp_path / "worthy.csv").write_text("Text,Verdict\nTaxes rose 9 percent.,1\nOh thank you!,-1\nEnd it.,0\n")
    invoke_cli(
        "evaluate",
        tmp_path / "site",
        *FAST_OPTIONS,
        "--claimbuster",
        tmp_path / "worthy.csv",
        "--out",
        tmp_path / "r.json",
    )
    [experiment] = json.loads((tmp_path / "r.json").read_text())["experiments"]
    precisions = {name: metrics["5 0"]["mean"] for name, metrics in experiment["explanation"].items()}
    assert precisions.keys() == {"gcal", "first sentences", "random"}
    assert precisions["random"] < precisions["first sentences"] == 1


@pytest.mark.parametrize("command", ["train", "evaluate"])
def test_single_class_labels_fail_with_an_explanatory_error(command, tmp_path):
    result = invoke_cli(command, *write_data_set(tmp_path, lambda _: "false"), "--out", tmp_path / "out")
    assert (result.exit_code, "all of one class" in result.stderr) == (1, True)
