"""Stacking: weight each ensemble member's logit by its held-out performance, and map the sum to a probability."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_expit

from threadcred.models.arrays import Array
from threadcred.models.scoring.ensemble import Stack
from threadcred.models.training.logistic_regression import Targets, has_both_classes
from threadcred.models.training.splits import Label, Split, build_truth_matrix, find_two_class_events, get_claim_id

# Weights apply to logits scaled to unit standard deviation. On unseen events a member's logit can be noise, or
# negatively correlated by chance. This lower bound preserves the model's ranking while the probabilities stay close to
# the base rate.
MIN_WEIGHT = 0.02
PRIOR_WEIGHTS = (0.1, 0.4, 0.1)  # GCAL, text channel, thread channel
PRIOR_STRENGTH = {"random": 1.0, "claims": 1.0, "events": 40.0}  # the prior's weight, in stories or claims
# One event's base rate is a poor predictor of the next one's, so the estimate is smoothed with a prior.
PRIOR_BASE_RATE, PRIOR_EVENT_COUNT = 1 / 3, 8
SATURATED_LOGIT = 20.0


def build_targets(labels: Sequence[Label], split: Split) -> Targets:
    """Return targets and sample weights for `labels`.

    If `split` is "events", both classes of each event get equal total weight, so identifying the event does not reduce
    the loss.
    """
    truth = build_truth_matrix(labels)
    weights = (~np.isnan(truth)).astype(float)
    if split == "events":
        event_index = np.unique([label.event for label in labels], return_inverse=True)[1]
        for output in (0, 1):
            is_negative, is_positive = (truth[:, output] == value for value in (0, 1))
            negative_count, positive_count = (
                np.bincount(event_index, flags)[event_index] for flags in (is_negative, is_positive)
            )
            other_class_count = is_negative * positive_count + is_positive * negative_count
            balanced = 2 * other_class_count / np.maximum(negative_count + positive_count, 1)
            if balanced.any():
                weights[:, output] = balanced
    return Targets(np.nan_to_num(truth), weights)


def build_reweighted_targets(labels: Sequence[Label], split: Split) -> Targets:
    """Return the result of `build_targets`, reweighted to the expected base rate of an unseen event."""
    truth, weights = build_targets(labels, split)
    for output in (0, 1) if split == "events" else ():
        if two_class_events := find_two_class_events(labels, output):
            labelled_events = [((label.rumour, label.false)[output], label.event) for label in labels]
            rates = [
                np.mean([value for value, label_event in labelled_events if label_event == event and value is not None])
                for event in two_class_events
            ]
            rate = (sum(sorted(rates)) + PRIOR_BASE_RATE * PRIOR_EVENT_COUNT) / (len(rates) + PRIOR_EVENT_COUNT)
            weights[:, output] *= 2 * np.where(truth[:, output], rate, 1 - rate)
    return Targets(truth, weights)


def fit_stack(logits: Array, labels: Sequence[Label], split: Split) -> Stack:
    """Fit the stacking layer to held-out `logits`, shape (stories, 2, members)."""
    stack, targets = Stack(np.zeros((2, logits.shape[2])), np.zeros(2)), build_reweighted_targets(labels, split)
    for output, (truth, weights) in enumerate(zip(targets.truth.T, targets.weights.T, strict=True)):
        if has_both_classes(truth, weights):
            labelled_rows = np.flatnonzero(weights)
            # Posts of the same claim are correlated, so each claim counts as one sample.
            claims_per_story = (
                len({get_claim_id(labels[row]) for row in labelled_rows.tolist()}) / len(labelled_rows)
                if split == "events"
                else 1
            )
            coefficients = _fit_stack_output(
                logits[labelled_rows, output],
                truth[labelled_rows],
                claims_per_story * weights[labelled_rows] / PRIOR_STRENGTH[split],
            )
            stack.weight[output], stack.bias[output] = coefficients
        elif output == 0:  # every story was a rumour, so p_false is the second output alone
            stack.bias[output] = SATURATED_LOGIT
    return stack


def _fit_stack_output(logits: Array, truth: Array, weights: Array) -> tuple[Array, float]:
    """Return the weights and bias of a logistic regression with an L2 penalty centered on PRIOR_WEIGHTS."""
    sign, deviation, prior = 2 * truth - 1, logits.std(0), np.array(PRIOR_WEIGHTS[: logits.shape[1]])
    scale = np.divide(1, deviation, out=np.zeros_like(deviation), where=deviation > 1e-6)

    def compute_loss(coefficients: Array) -> float:
        log_likelihood = weights @ log_expit(sign * ((logits * scale) @ coefficients[1:] + coefficients[0]))
        return float(((coefficients[1:] - prior) ** 2).sum() / 2 - log_likelihood)

    coefficients = minimize(
        compute_loss, np.append(0, prior), bounds=[(None, None), *[(MIN_WEIGHT, None)] * len(prior)]
    ).x
    return coefficients[1:] * scale, coefficients[0]
