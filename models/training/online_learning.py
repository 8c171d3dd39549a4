"""Learn from verdicts, and decide whether the updated model may replace the active one."""

import copy
import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from sklearn.metrics import log_loss

from threadcred.models.arrays import Array
from threadcred.models.errors import ModelInputError
from threadcred.models.matching.similarity import TextEmbedding, compute_similarity_matrix
from threadcred.models.scoring.ensemble import Stack, Thresholds, Weights
from threadcred.models.scoring.inference import Score
from threadcred.models.training import logistic_regression, threshold_selection
from threadcred.models.training.calibration import PRIOR_BASE_RATE
from threadcred.models.training.splits import Label

CLAIM_GROUP_SIMILARITY = 0.55  # verdicts at least this similar stay on the same side of the split
MIN_HELD_OUT, MIN_PER_CLASS = 20, 5
MIN_TRUE_FOR_THRESHOLD = 100  # fewer cannot demonstrate a false positive rate of at most 2%
L2_PENALTY = 0.3


class ModelComparison(NamedTuple):
    """The active and the candidate model on held-out verdicts. The field names are stored as JSON keys."""

    verdicts: int
    held_out: int
    loss_before: float
    loss_after: float
    wronged_before: int  # held-out true stories that would be badged `likely_false`
    wronged_after: int

    @property
    def is_no_worse(self) -> bool:
        return self.loss_after <= self.loss_before and self.wronged_after <= self.wronged_before


def assign_claim_ids(ids: Sequence[str], embeddings: Sequence[TextEmbedding]) -> list[str]:
    """For each story in `ids`, which is in verdict order, the id of the first story with the same claim.

    Appending later stories never changes an earlier story's result.
    """
    claim_ids: list[str] = []
    is_same = compute_similarity_matrix(embeddings, embeddings) >= CLAIM_GROUP_SIMILARITY
    np.fill_diagonal(is_same, True)  # a text may be empty
    for row, first_row in enumerate(is_same.argmax(1) if ids else ()):
        claim_ids.append(claim_ids[first_row] if first_row < row else ids[row])
    return claim_ids


def compute_held_out_mask(labels: Sequence[Label]) -> Array:
    """Select a fixed quarter of the claims to exclude from training. Raises ModelInputError if it is too small."""
    is_held_out = np.array([hashlib.sha256(str(label.claim).encode()).digest()[-1] < 64 for label in labels], bool)
    is_false = np.array([label.false for label in labels], bool)
    min_class_count = min(
        (split_mask & label).sum() for split_mask in (is_held_out, ~is_held_out) for label in (is_false, ~is_false)
    )
    if is_held_out.sum() < MIN_HELD_OUT or min_class_count < MIN_PER_CLASS:
        raise ModelInputError(
            f"{(~is_false).sum()} stories rated true and {is_false.sum()} rated false are too few to judge a new model "
            f"by: the quarter that is held out must have {MIN_HELD_OUT}, with {MIN_PER_CLASS} of each"
        )
    return is_held_out


def refit_head(weights: Weights, trunk: str, inputs: Array, is_false: Array) -> Weights:
    """Refit only the output layer for P(false | rumour). Stored sums, `p_rumour` and the evidence do not change.

    `inputs` are from `Model.compute_head_inputs`.
    """
    layer, stack_weights = weights.gcal.last_layer, weights.stack.weight[1]
    initial_coefficients = np.append(stack_weights[0] * layer.weight[1].detach().numpy(), stack_weights[1:])
    bias = stack_weights[0] * layer.bias[1].item() + weights.stack.bias[1]
    mean, scale = logistic_regression.fit_scaler(inputs)
    standardized = np.column_stack([(inputs - mean) * scale, np.ones(len(inputs))])
    initial_logits = inputs @ initial_coefficients + bias
    sign, sample_weights = 2.0 * is_false - 1, _compute_sample_weights(is_false)

    def compute_loss(delta: Array) -> tuple[float, Array]:
        margins = sign * (initial_logits + standardized @ delta)
        gradient = L2_PENALTY * delta - standardized.T @ (sample_weights * sign * expit(-margins))
        return L2_PENALTY * delta @ delta / 2 - sample_weights @ log_expit(margins), gradient

    delta = minimize(compute_loss, np.zeros(standardized.shape[1]), jac=True, method="L-BFGS-B").x
    coefficients, width = initial_coefficients + delta[:-1] * scale, layer.in_features
    gcal, stack = copy.deepcopy(weights.gcal), Stack(weights.stack.weight.copy(), weights.stack.bias.copy())
    gcal.last_layer.weight.data[1], gcal.last_layer.bias.data[1] = torch.from_numpy(coefficients[:width]), 0
    stack.weight[1], stack.bias[1] = np.append(1, coefficients[width:]), bias + delta[-1] - mean @ (delta[:-1] * scale)
    return weights._replace(gcal=gcal, stack=stack, trunk=trunk)


def refit_thresholds(thresholds: Thresholds, labels: Sequence[Label], scores: Sequence[Score]) -> Thresholds:
    """Set the `likely_false` threshold from the held-out `labels` and `scores`.

    The previous model's threshold and reliability are discarded, as they were not measured on this model.
    """
    p_false, threshold = np.array([score.p_false for score in scores]), None
    if sum(not label.false for label in labels) >= MIN_TRUE_FOR_THRESHOLD:
        threshold = threshold_selection.select_likely_false_threshold(labels, p_false)
    reliability = {level: precision for level, precision in thresholds.reliability.items() if level != "likely_false"}
    return replace(thresholds, likely_false=threshold, reliability=reliability)


def compare_models(
    verdict_count: int, labels: Sequence[Label], *models: tuple[Thresholds, Sequence[Score]]
) -> ModelComparison:
    """Compare two `models`, the active one first. Each is its thresholds and its scores of the held-out stories."""
    is_false, losses, false_positives = np.array([label.false for label in labels], bool), [], []
    for thresholds, scores in models:
        p_rumour, p_false = np.array([(score.p_rumour, score.p_false) for score in scores]).T
        losses.append(float(log_loss(is_false, p_false / p_rumour, sample_weight=_compute_sample_weights(is_false))))
        false_positives.append(int((p_false[~is_false] >= (thresholds.likely_false or np.inf)).sum()))
    return ModelComparison(verdict_count, len(labels), losses[0], losses[1], false_positives[0], false_positives[1])


def _compute_sample_weights(is_false: Array) -> Array:
    """Reweight the classes to TYPICAL_RATE. Reviewers select stories that look false, which biases their sample."""
    sample_weights: Array = np.where(
        is_false, PRIOR_BASE_RATE / is_false.mean(), (1 - PRIOR_BASE_RATE) / (1 - is_false.mean())
    )
    return sample_weights
