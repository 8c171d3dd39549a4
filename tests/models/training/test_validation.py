"""Tests of model evaluation: splits, metrics, calibration and threshold selection."""

import random

import numpy as np
import pytest

from threadcred.models.scoring.ensemble import Thresholds
from threadcred.models.training import threshold_selection
from threadcred.models.training.calibration import build_targets, fit_stack
from threadcred.models.training.explanation import compute_average_precisions
from threadcred.models.training.metrics import compute_metrics, summarize_runs
from threadcred.models.training.splits import build_folds, build_outer_folds, get_claim_id, select_hardest_split
from threadcred.stream.datasets.samples import Label


def generate_labels(seed, count=600, events=4):
    rng, labels = random.Random(seed), []
    for index in range(count):
        event, claim = rng.randrange(events), rng.randrange(12)
        rumour = rng.random() < 0.3 + 0.1 * event
        false = [True, False, None][claim % 3] if rumour else None
        labels.append(Label(f"s{index}", f"e{event}", rumour, false, f"c{event}-{claim}" if rumour else None))
    return labels


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(("split", "group"), [("claims", get_claim_id), ("events", lambda label: label.event)])
def test_folds_have_disjoint_groups_and_test_every_story_once(split, group, seed):
    labels = generate_labels(seed, count=[12, 60, 600][seed % 3], events=2 + seed)
    folds = build_outer_folds(labels, split)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(labels)))
    for train, test in folds:
        assert len(train) + len(test) == len(labels)
        assert not {group(labels[row]) for row in train} & {group(labels[row]) for row in test}


def test_random_split_is_75_25_repeated_five_times():
    folds = build_outer_folds(generate_labels(0), "random")
    assert [(len(train), len(test), len({*train, *test})) for train, test in folds] == [(450, 150, 600)] * 5
    assert len({tuple(test) for _, test in folds}) == 5


def test_hardest_split_is_supported_by_the_labels():
    one_event = generate_labels(0, events=1)
    unclaimed = [label._replace(claim=None) for label in one_event]
    assert [select_hardest_split(labels) for labels in (generate_labels(0), one_event, unclaimed)] == [
        "events",
        "claims",
        "random",
    ]
    with pytest.raises(ValueError, match="at least 2; found 1"):
        build_folds(one_event, "events", 5)


def test_event_split_balances_classes_within_each_event():
    labels = [*generate_labels(0), *(Label(f"h{index}", "hoax", True, True) for index in range(50))]
    truth, weights = build_targets(labels, "events")
    for event in ("e0", "e3"):
        rows = [label.event == event for label in labels]
        assert np.average(truth[rows], weights=weights[rows], axis=0) == pytest.approx([0.5, 0.5])
    assert not weights[-50:].any()


def test_calibration_weights_the_predictive_member():
    labels, rng = generate_labels(0, 4000, 1), np.random.default_rng(0)
    truth = build_targets(labels, "random").truth
    logits = 5 * rng.normal(size=(4000, 2, 3))
    logits[:, :, 2] += 10 * truth
    stack = fit_stack(logits, labels, "random")
    assert stack.weight[0, 2] == pytest.approx(10 / 25, rel=0.1)  # the likelihood ratio's slope
    assert stack.weight[0, :2].max() < 0.03
    assert compute_metrics(truth[:, 0], stack.compute_probabilities(logits)[:, 0])["ece"] < 0.02


def test_metrics_equal_known_values():
    metrics = compute_metrics(np.array([1, 1, 1, 0, 0.0]), np.array([0.95, 0.65, 0.25, 0.55, 0.05]))
    expected = {"accuracy": 0.6, "precision": 2 / 3, "recall": 2 / 3, "f1": 2 / 3, "macro_f1": 7 / 12, "auc": 5 / 6}
    assert metrics == pytest.approx(expected | {"brier": 0.1985, "ece": 0.35})
    assert summarize_runs([{"a": 1, "b": None}, {"a": 3, "b": None}]) == {"a": {"mean": 2, "sd": 1.4142}, "b": None}


def test_average_precision_equals_known_values():
    reference = -np.arange(10.0)  # the first five are the reference's top 5
    # Ranks 0, 5, 2, 6, 9.
    metrics = compute_average_precisions(np.array([9, 0, 7, 0, 0, 8, 6, 0, 0, 5]), reference)
    assert (metrics["5 0"], metrics["5 1"], metrics["5 2"]) == pytest.approx([(1 + 2 / 3) / 5, 3 / 5, 4 / 5])
    assert "10 0" not in metrics


def select_threshold(claims, posts_per_claim=1, false_positives=0, non_rumours=200):
    labels = [
        Label(f"f{index}-{post_index}", "e", True, True, f"c{index}")
        for index in range(claims)
        for post_index in range(posts_per_claim)
    ]
    labels += [Label(f"w{index}", "e", True, False, f"true{index}") for index in range(false_positives)]
    flagged_count = len(labels)
    labels += [Label(f"n{index}", "e", False, None) for index in range(non_rumours)]
    return threshold_selection.select_likely_false_threshold(
        labels, np.array([0.85] * flagged_count + [0.1] * non_rumours)
    )


def test_likely_false_requires_many_distinct_claims_and_few_false_positives():
    assert select_threshold(44) == 0.6
    assert select_threshold(43) is None
    assert select_threshold(10, posts_per_claim=100) is None
    assert select_threshold(60, false_positives=2) is None
    assert (
        select_threshold(900, false_positives=10, non_rumours=1000),
        select_threshold(900, false_positives=10, non_rumours=200),
    ) == (0.6, None)


def test_unconfirmed_is_withheld_for_random_scores():
    rng = np.random.default_rng(0)
    rumour, weights = (rng.random(2000) < 0.35).astype(float), np.ones(2000)
    assert threshold_selection.select_unconfirmed_threshold(rumour, weights, rng.random(2000)) is None
    informative_scores = np.clip(0.4 + 0.3 * rumour + rng.normal(0, 0.15, 2000), 0, 1)
    assert rumour[
        informative_scores >= threshold_selection.select_unconfirmed_threshold(rumour, weights, informative_scores)
    ].mean() == pytest.approx(0.81, abs=0.02)


def test_reliability_is_counted_on_rated_stories_of_events_with_both_labels():
    rows = [("a", True, 0.9)] * 30 + [("a", False, 0.9)] * 10 + [("a", False, 0.2)] * 45 + [("a", True, 0.2)] * 5
    rows += [("a", True, 0.0)] * 50 + [("only rumours", True, 0.9)] * 50
    labels = [Label(str(index), event, rumour, None) for index, (event, rumour, _) in enumerate(rows)]
    probabilities = np.array([(p_rumour, 0) for _, _, p_rumour in rows])
    assert threshold_selection.measure_reliability(labels, probabilities, Thresholds(0.6)) == {
        "unconfirmed": 0.75,
        "no_flags": 0.9,
    }
