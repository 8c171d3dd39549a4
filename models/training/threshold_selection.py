"""Select each badge level's score threshold on held-out stories. None means that the level is withheld."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import beta

from threadcred.models.arrays import Array
from threadcred.models.scoring.ensemble import Thresholds
from threadcred.models.training.logistic_regression import has_both_classes
from threadcred.models.training.splits import Label, find_two_class_events, get_claim_id

RUMOUR_PRECISION, RUMOUR_RECALL = 0.80, 0.45  # targets for `unconfirmed`
MIN_RUMOUR_PRECISION = 2 / 3  # below this, `unconfirmed` is withheld
MIN_FLAGGED = 20
FALSE_PRECISION = 0.90
MAX_FALSE_POSITIVE_RATE = 0.02  # of true stories and non-rumours
FALSE_THRESHOLDS = (0.6, 0.7, 0.8, 0.9, 0.95)
SIGNIFICANCE_LEVEL = 0.05 / len(FALSE_THRESHOLDS)  # 95% confidence, Bonferroni-corrected


def compute_precision_bound(correct: int, total: int) -> float:
    """Return the Clopper-Pearson lower confidence bound of `correct` / `total`."""
    return float(beta.ppf(SIGNIFICANCE_LEVEL, correct, total - correct + 1)) if correct else 0.0


def select_unconfirmed_threshold(rumour: Array, weights: Array, p_rumour: Array) -> float | None:
    """Return the lowest threshold that reaches RUMOUR_PRECISION, or else the most precise one with enough recall.

    Returns None if its precision is below MIN_RUMOUR_PRECISION.
    """
    precisions: dict[float, float] = {}
    for threshold in np.arange(50, 100) / 100 if has_both_classes(rumour, weights) else ():
        flagged = (p_rumour >= threshold) & (weights > 0)
        recall = weights[flagged] @ rumour[flagged] / (weights @ rumour)
        if flagged.sum() >= MIN_FLAGGED and (recall >= RUMOUR_RECALL or not precisions):
            precisions[float(threshold)] = min(RUMOUR_PRECISION, np.average(rumour[flagged], weights=weights[flagged]))
    best = max(precisions, key=precisions.__getitem__, default=None)
    return best if best and precisions[best] >= MIN_RUMOUR_PRECISION else None


def select_likely_false_threshold(labels: Sequence[Label], p_false: Array) -> float | None:
    """Return the lowest threshold whose precision bound reaches FALSE_PRECISION, or None.

    Precision is counted over distinct claims, because posts of one claim are not independent. A claim is correct only
    if all its flagged stories are false. An unverified story is not false.
    """
    if not any(label.claim for label in labels):
        return None
    is_negative = np.array([label.false is False or label.rumour is False for label in labels])
    for threshold in FALSE_THRESHOLDS:
        flagged = [label for label, probability in zip(labels, p_false, strict=True) if probability >= threshold]
        incorrect = {get_claim_id(label) for label in flagged if not label.false}
        correct = {label.claim for label in flagged if label.claim} - incorrect
        has_few_false_positives = (
            is_negative.any() and (p_false[is_negative] >= threshold).mean() <= MAX_FALSE_POSITIVE_RATE
        )
        if (
            has_few_false_positives
            and compute_precision_bound(len(correct), len(correct) + len(incorrect)) >= FALSE_PRECISION
        ):
            return threshold
    return None


def measure_reliability(labels: Sequence[Label], probabilities: Array, thresholds: Thresholds) -> dict[str, float]:
    """Return each level's precision on held-out stories. An unrated story must have `probabilities` of 0."""
    # An event that contains only rumours would inflate the precision of `unconfirmed`.
    two_class_events = find_two_class_events(labels, 0)
    correct: dict[str, list[bool]] = {"likely_false": [], "unconfirmed": [], "no_flags": []}
    for label, (p_rumour, p_false) in zip(labels, probabilities, strict=True):
        if p_false >= (thresholds.likely_false or np.inf):
            correct["likely_false"].append(bool(label.false))
        elif p_rumour and label.event in two_class_events and label.rumour is not None:
            is_flagged = p_rumour >= (thresholds.unconfirmed or np.inf)
            correct["unconfirmed" if is_flagged else "no_flags"].append(label.rumour == is_flagged)
    return {
        level: round(float(np.mean(outcomes)), 2) for level, outcomes in correct.items() if len(outcomes) >= MIN_FLAGGED
    }
