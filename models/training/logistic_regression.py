"""Logistic regression for both linear channels: one per output, with a cross-validated penalty."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from threadcred.models.arrays import Array
from threadcred.models.training.splits import Fold

Penalties = tuple[Sequence[float], Sequence[float]]  # candidate inverse penalties for each output


class Targets(NamedTuple):
    """Labels and sample weights, both (stories, 2): rumour, and false given rumour. An unknown label has weight 0."""

    truth: Array
    weights: Array

    def select_rows(self, rows: Array) -> "Targets":
        return Targets(self.truth[rows], self.weights[rows])


class FitResult(NamedTuple):
    weight: Array  # (features, 2)
    bias: Array  # (2)
    held_out: Array  # (stories, 2): out-of-fold logits


def has_both_classes(truth: Array, weights: Array) -> bool:
    return len(np.unique(truth[weights > 0])) == 2


def fit_logistic_regression(features: Any, truth: Array, weights: Array, inverse_penalty: float) -> tuple[Array, float]:
    """Return one output's weights and bias. They are zero unless both classes have a positive sample weight."""
    if not has_both_classes(truth, weights):
        return np.zeros(features.shape[1]), 0.0
    rows = np.flatnonzero(weights)
    solver = LogisticRegression(alpha=1 / inverse_penalty, solver="newton-cg", tol=1e-5)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        solver.fit(features[rows], truth[rows], sample_weight=weights[rows])
    return solver.coef_[0], float(solver.intercept_[0])


def fit_with_cross_validation(
    features: Any, targets: Targets, folds: Sequence[Fold], penalties: Penalties
) -> FitResult:
    """Fit each output with the inverse penalty in `penalties` that has the highest out-of-fold AUC."""

    def fit_output(truth: Array, weights: Array, candidates: Sequence[float]) -> tuple[Array, float, Array]:
        def predict_out_of_fold(inverse_penalty: float) -> Array:
            logits = np.zeros(len(truth))
            for fold in folds:
                weight, bias = fit_logistic_regression(
                    features[fold.train], truth[fold.train], weights[fold.train], inverse_penalty
                )
                logits[fold.test] = features[fold.test] @ weight + bias
            return logits

        logits_by_penalty, is_labelled = (
            {inverse_penalty: predict_out_of_fold(inverse_penalty) for inverse_penalty in candidates},
            weights > 0,
        )
        best = candidates[0]
        if has_both_classes(truth, weights):
            best = max(
                candidates,
                key=lambda inverse_penalty: roc_auc_score(
                    truth[is_labelled],
                    logits_by_penalty[inverse_penalty][is_labelled],
                    sample_weight=weights[is_labelled],
                ),
            )
        return *fit_logistic_regression(features, truth, weights, best), logits_by_penalty[best]

    weight, bias, logits = zip(*map(fit_output, targets.truth.T, targets.weights.T, penalties), strict=True)
    return FitResult(np.stack(weight, 1).astype(np.float32), np.array(bias, np.float32), np.stack(logits, 1))


def fit_scaler(values: Array, average: Callable[..., Array] = np.mean) -> tuple[Array, Array]:
    """Return the center and scale that give each column of `values` mean 0, and each row a norm of about 1."""
    center = np.nan_to_num(average(values, axis=0))
    deviation = np.sqrt(np.nan_to_num(average((values - center) ** 2, axis=0)))
    scale = np.divide(values.shape[1] ** -0.5, deviation, out=np.zeros_like(deviation), where=deviation > 1e-4)
    return center.astype(np.float32), scale.astype(np.float32)
