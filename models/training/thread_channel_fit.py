"""Fit the thread channel."""

import warnings
from collections.abc import Sequence

import numpy as np

from threadcred.models.arrays import Array
from threadcred.models.gcal.inputs import NodeView
from threadcred.models.scoring.thread_channel import (
    ThreadChannel,
    build_feature_matrix,
    compute_averages,
    standardize_features,
)
from threadcred.models.training import logistic_regression
from threadcred.models.training.logistic_regression import Targets
from threadcred.models.training.splits import Fold

PENALTIES = ((0.1,), (0.1,))


def fit_thread_channel(
    threads: Sequence[Sequence[NodeView]], targets: Targets, folds: Sequence[Fold]
) -> tuple[ThreadChannel, Array]:
    """Return the fitted channel and its out-of-fold logits."""
    values, node_types = build_feature_matrix([node for nodes in threads for node in nodes])
    # A feature may be all NaN.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        center, scale = map(
            np.stack,
            zip(
                *(logistic_regression.fit_scaler(values[node_types == index], np.nanmean) for index in (0, 1)),
                strict=True,
            ),
        )
    sums = np.zeros((len(threads), 2, 1 + values.shape[1]))
    story_index = np.repeat(np.arange(len(threads)), [len(nodes) for nodes in threads])
    np.add.at(
        sums,
        (story_index, node_types),
        np.column_stack(
            [np.ones(len(node_types)), standardize_features(values, center[node_types], scale[node_types])]
        ),
    )
    averages = compute_averages(sums).reshape(len(threads), -1)
    # A mean over replies has far less variance than a single post. Rescale it, or the penalty would suppress it.
    average_scale = logistic_regression.fit_scaler(averages)[1]
    fitted = logistic_regression.fit_with_cross_validation(averages * average_scale, targets, folds, PENALTIES)
    weight = (fitted.weight * average_scale[:, None]).reshape(2, -1, 2)
    return ThreadChannel(center, scale, weight, fitted.bias), fitted.held_out
