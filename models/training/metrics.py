"""Binary classification metrics, and their mean and standard deviation over runs."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from sklearn.metrics import precision_recall_fscore_support, roc_auc_score

from threadcred.models.arrays import Array

BIN_COUNT = 10


def compute_metrics(truth: Array, probabilities: Array) -> dict[str, float | None]:
    """Return classification metrics at a decision threshold of 0.5. The positive class is "rumour" or "false"."""
    predicted = (probabilities >= 0.5).astype(float)
    precision, recall, f1, _ = precision_recall_fscore_support(
        truth, predicted, labels=[0, 1], average=None, zero_division=0
    )
    has_both_classes = len(np.unique(truth)) == 2
    calibration_errors = [
        row["stories"] * abs(row["said"] - row["found"]) for row in compute_reliability_curve(truth, probabilities)
    ]
    return {
        "accuracy": float((predicted == truth).mean()),
        "precision": float(precision[1]),
        "recall": float(recall[1]),
        "f1": float(f1[1]),
        "macro_f1": float(f1.mean()) if has_both_classes else None,
        "auc": float(roc_auc_score(truth, probabilities)) if has_both_classes else None,
        "brier": float(((probabilities - truth) ** 2).mean()),
        "ece": sum(calibration_errors) / len(truth),  # expected calibration error
    }


def compute_reliability_curve(truth: Array, probabilities: Array) -> list[dict[str, float]]:
    """Return the mean probability ("said"), positive rate ("found") and size of each nonempty bin of width 0.1."""
    bins = np.minimum((probabilities * BIN_COUNT).astype(int), BIN_COUNT - 1)
    return [
        {"said": float(probabilities[rows].mean()), "found": float(truth[rows].mean()), "stories": int(rows.sum())}
        for rows in (bins == bin_index for bin_index in np.unique(bins))
    ]


def summarize_runs(runs: Iterable[Mapping[str, float | None]]) -> dict[str, Any]:
    """Return each metric's mean and standard deviation over `runs`. The deviation of a single value is None."""
    values: dict[str, list[float]] = {}
    for run in runs:
        for name, value in run.items():
            values.setdefault(name, []).extend([] if value is None else [value])
    return {
        name: {
            "mean": round(float(np.mean(samples)), 4),
            "sd": round(float(np.std(samples, ddof=1)), 4) if samples[1:] else None,
        }
        if samples
        else None
        for name, samples in values.items()
    }
