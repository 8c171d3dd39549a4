"""Fit the text channel and its claim classifier."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from threadcred.models.arrays import Array
from threadcred.models.encoders.synthetic_posts import load_synthetic_posts
from threadcred.models.scoring.text_channel import BUCKETS, TextChannel, TextFeatures, apply_tf_idf
from threadcred.models.training import logistic_regression
from threadcred.models.training.logistic_regression import Targets
from threadcred.models.training.splits import Fold, Split

# Inverse penalties. Memorizing claims helps on a random split and hurts on unseen events. A few held-out events are too
# noisy for model selection, so the grouped splits have fixed values.
PENALTIES: dict[Split, logistic_regression.Penalties] = {
    "random": ((0.5, 5.0), (5.0, 50.0)),
    "claims": ((0.5,), (3.0,)),
    "events": ((0.05,), (2.0,)),
}
SEMANTIC_WEIGHT = 0.5  # relative to the style vector, as the semantic vector mostly encodes topic
CLAIM_PENALTY = 2.0


def fit_text_channel(
    features: TextFeatures, targets: Targets, folds: Sequence[Fold], split: Split, synthetic: TextFeatures
) -> tuple[TextChannel, Array]:
    """Return the fitted channel and its out-of-fold logits. `synthetic` holds the features of the synthetic posts."""
    document_frequency = features.counts.getnnz(axis=0)
    idf = np.where(
        document_frequency > 0, 1 + np.log((1 + len(features.semantic)) / (1 + document_frequency)), 0
    ).astype(np.float32)
    center, scale = _fit_dense_scaler(features)
    matrix = sparse.hstack([apply_tf_idf(features.counts, idf), (features.dense - center) * scale], "csr")
    fitted = logistic_regression.fit_with_cross_validation(matrix, targets, folds, PENALTIES[split])
    claim_weight, claim_bias = _fit_claims(features.select_rows(targets.truth[:, 0] == 1), synthetic)
    # The scaling is folded into the weights.
    dense = fitted.weight[2 * BUCKETS :] * scale[:, None]
    dense_weight, bias = np.column_stack([dense, claim_weight]), np.append(fitted.bias - center @ dense, claim_bias)
    return TextChannel(idf, fitted.weight[: 2 * BUCKETS], dense_weight, bias), fitted.held_out


def _fit_claims(rumours: TextFeatures, synthetic: TextFeatures) -> tuple[Array, float]:
    """Fit the claim classifier on the synthetic posts, with `rumours` as additional positives.

    The rumours' total weight is capped at that of the synthetic claims, so that their topics do not dominate.
    """
    center, scale = _fit_dense_scaler(synthetic)
    truth = np.array([*load_synthetic_posts().values(), *[True] * len(rumours.semantic)])
    weights = np.where(truth, 0.5, 1.0)
    is_synthetic_claim = truth[: len(synthetic.semantic)]
    weights[truth] *= (~is_synthetic_claim).sum() / is_synthetic_claim.sum()
    weights[len(is_synthetic_claim) :] *= min(1, is_synthetic_claim.sum() / max(1, len(rumours.semantic)))
    weight, bias = logistic_regression.fit_logistic_regression(
        (np.vstack([synthetic.dense, rumours.dense]) - center) * scale, truth, weights, CLAIM_PENALTY
    )
    return weight * scale, bias - center @ (weight * scale)


def _fit_dense_scaler(features: TextFeatures) -> tuple[Array, Array]:
    center, scale = logistic_regression.fit_scaler(features.semantic)
    if not features.style.shape[1]:
        return center, scale
    style_center, style_scale = logistic_regression.fit_scaler(features.style)
    return np.append(center, style_center), np.append(scale * SEMANTIC_WEIGHT, style_scale)
