"""Compute a report's metrics from held-out predictions."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from threadcred.models.arrays import Array
from threadcred.models.training.metrics import compute_metrics, compute_reliability_curve, summarize_runs
from threadcred.models.training.splits import Split, build_truth_matrix, find_two_class_events
from threadcred.services.badges.schemas import Level
from threadcred.stream.datasets.samples import Label

REPLY_COUNTS = (0, 1, 5, 10, None)  # None means all replies
TASKS = ("rumour", "false")


class Prediction(NamedTuple):
    label: Label
    seed: int
    fold: int
    probabilities: Array  # (REPLY_COUNTS, TASKS)
    level: Level


def summarize_predictions(predictions: Sequence[Prediction], labels: Sequence[Label], split: Split) -> dict[str, Any]:
    """Return each metric's mean and standard deviation over runs.

    A run is one random split, or the pooled folds of one seed.
    """

    def get_run_key(prediction: Prediction) -> Hashable:
        return prediction.seed, prediction.fold if split == "random" else None

    report: dict[str, Any] = {"tasks": {}}
    for output, task in enumerate(TASKS):
        labelled = [prediction for prediction in predictions if getattr(prediction.label, task) is not None]
        if len({getattr(prediction.label, task) for prediction in labelled}) == 2:
            two_class_events = find_two_class_events(labels, output)
            # A held-out event with one class measures only how the model ranks events, not stories.
            pooled = (
                [prediction for prediction in labelled if prediction.label.event in two_class_events]
                if split == "events" and two_class_events
                else labelled
            )
            report["tasks"][task] = _summarize_task(labelled, pooled, two_class_events, output, get_run_key)
            if task == "rumour":
                report["badges"] = summarize_runs(map(_compute_badge_metrics, _group_predictions(pooled, get_run_key)))
                report["badges_in_all_events"] = summarize_runs(
                    map(_compute_badge_metrics, _group_predictions(labelled, get_run_key))
                )
    return report


def _summarize_task(
    labelled: list[Prediction],
    pooled: list[Prediction],
    two_class_events: Collection[str],
    output: int,
    get_run_key: Callable[[Prediction], Hashable],
) -> dict[str, Any]:
    def get_columns(group: Sequence[Prediction], stage: int = -1) -> tuple[Array, Array]:
        probabilities = np.array([prediction.probabilities[stage, output] for prediction in group])
        return build_truth_matrix([prediction.label for prediction in group])[:, output], probabilities

    def summarize_groups(groups: Iterable[Sequence[Prediction]], stage: int = -1) -> dict[str, Any]:
        return summarize_runs(compute_metrics(*get_columns(group, stage)) for group in groups)

    def compute_auc_within_events(run: Sequence[Prediction]) -> dict[str, float | None]:
        events = (
            group
            for group in _group_predictions(run, lambda prediction: prediction.label.event)
            if group[0].label.event in two_class_events
        )
        aucs = [auc for group in events if (auc := compute_metrics(*get_columns(group))["auc"]) is not None]
        return {"auc_within_events": float(np.mean(aucs)) if aucs else None}

    runs = _group_predictions(pooled, get_run_key)
    events = sorted(
        _group_predictions(labelled, lambda prediction: prediction.label.event),
        key=lambda group: group[0].label.event,
    )
    return {
        "tested": len(runs[0]),
        "pooled_events": sorted({prediction.label.event for prediction in pooled}),
        "figures": summarize_groups(runs) | summarize_runs(map(compute_auc_within_events, runs)),
        "across_folds": summarize_groups(
            _group_predictions(pooled, lambda prediction: (prediction.seed, prediction.fold))
        ),
        "events": {
            group[0].label.event: {"tested": len(_group_predictions(group, get_run_key)[0])}
            | summarize_groups(_group_predictions(group, get_run_key))
            for group in events
        },
        "by_replies": {
            "all" if count is None else str(count): summarize_groups(runs, stage)
            for stage, count in enumerate(REPLY_COUNTS)
        },
        "reliability": compute_reliability_curve(*get_columns(pooled)),
    }


def _compute_badge_metrics(run: Sequence[Prediction]) -> dict[str, float | None]:
    def compute_fraction(level: Level, predicate: Callable[[Label], bool | None]) -> float | None:
        return _compute_mean([prediction.level == level for prediction in run if predicate(prediction.label)])

    return {
        "unconfirmed_precision": _compute_mean(
            [bool(prediction.label.rumour) for prediction in run if prediction.level == "unconfirmed"]
        ),
        "unconfirmed_of_rumours": compute_fraction("unconfirmed", lambda label: label.rumour),
        "unconfirmed_of_true_rumours": compute_fraction("unconfirmed", lambda label: label.false is False),
        "unconfirmed_of_non_rumours": compute_fraction("unconfirmed", lambda label: not label.rumour),
        "likely_false_of_true_and_non_rumours": compute_fraction(
            "likely_false", lambda label: label.false is False or not label.rumour
        ),
        "unrated": compute_fraction("unrated", lambda _: True),
    }


def _compute_mean(flags: Sequence[bool]) -> float | None:
    return sum(flags) / len(flags) if flags else None


def _group_predictions(
    predictions: Iterable[Prediction], key: Callable[[Prediction], Hashable]
) -> list[list[Prediction]]:
    groups: defaultdict[Hashable, list[Prediction]] = defaultdict(list)
    for prediction in predictions:
        groups[key(prediction)].append(prediction)
    return list(groups.values())
