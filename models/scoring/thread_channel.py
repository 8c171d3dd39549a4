"""A linear classifier on topic-independent thread features: lexical cues, reply delay, depth and account attributes.

Like co-attention, it is a sum over comments, so it can be updated incrementally.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from threadcred.models.arrays import Array
from threadcred.models.gcal.inputs import NodeView

# Smoothing: average replies added to every thread, so that the first real reply cannot dominate.
PSEUDO_REPLY_COUNT = 2
TERM_COUNT = 6  # a count and two logits for a root, then the same for a reply

_CUE_PATTERNS = tuple(map(re.compile, (r"\?", "!", r"\blink\b", r"#\w", r"\d", r"\b[A-Z]{4,}\b", '["“”]', r":\s", "@")))
_LEXICONS = tuple(
    frozenset(words.split())
    for words in (
        "i we my our me us",
        "you your",
        "report reports reported reportedly according say says said sources claim claims alleged allegedly apparently "
        "unconfirmed possible possibly may believed suspect suspected",
        "confirm confirms confirmed official officials police",
        "breaking update updates developing",
        "not no never t",
        "fake false hoax untrue wrong lie lies rumor rumors rumour rumours debunked incorrect misinformation",
        "source proof evidence verify verified confirmation sure true",
        "rt mt",
    )
)
_WORD = re.compile("[a-z]+")


def extract_features(node: NodeView) -> list[float]:
    """Return the feature vector of `node`. NaN means unknown, and is later imputed with the mean."""
    text = node.comment.text
    words = set(_WORD.findall(text.lower()))
    return [
        *(pattern.search(text) is not None for pattern in _CUE_PATTERNS),
        *(not words.isdisjoint(lexicon) for lexicon in _LEXICONS),
        min(len(text), 280),
        node.depth > 1,
        *(value or np.nan for value in (node.delay_bin, len(node.history).bit_length(), *node.author)),
    ]


class ThreadChannel(NamedTuple):
    """The channel's parameters. In `centre`, `scale` and `weight`, index 0 is for roots and 1 for replies."""

    centre: Array  # (2, features)
    scale: Array  # (2, features)
    weight: Array  # (2, features, 2)
    bias: Array  # (2)

    def compute_terms(self, nodes: Sequence[NodeView]) -> Array:
        """Return the additive terms of `nodes`, shape (nodes, TERM_COUNT)."""
        values, node_types = build_feature_matrix(nodes)
        terms = np.zeros((len(nodes), 2, TERM_COUNT // 2), np.float32)
        logits = np.einsum(
            "nf,nfo->no",
            standardize_features(values, self.centre[node_types], self.scale[node_types]),
            self.weight[node_types],
        )
        terms[np.arange(len(nodes)), node_types] = np.column_stack([np.ones(len(nodes)), logits])
        return terms.reshape(-1, TERM_COUNT)

    def compute_logits(self, sums: Array) -> Array:
        """Return the logits (stories, 2), given each story's summed terms."""
        logits: Array = compute_averages(sums.reshape(len(sums), 2, -1)).sum(1) + self.bias
        return logits


def build_feature_matrix(nodes: Sequence[NodeView]) -> tuple[Array, Array]:
    """Return the features of `nodes`, and each node's type: 0 for a root and 1 for a reply."""
    return np.array([extract_features(node) for node in nodes], np.float32), np.array(
        [int(node.depth > 0) for node in nodes]
    )


def standardize_features(values: Array, center: Array, scale: Array) -> Array:
    # Four standard deviations, so that one outlier cannot dominate a thread.
    limit = 4 * values.shape[1] ** -0.5
    standardized: Array = np.nan_to_num((values - center) * scale).clip(-limit, limit)
    return standardized


def compute_averages(sums: Array) -> Array:
    """Convert `sums` (stories, 2, 1 + n), whose first column is the comment count, to means (stories, 2, n)."""
    averages: Array = sums[:, :, 1:] / np.maximum(sums[:, :, :1] + np.array([[0], [PSEUDO_REPLY_COUNT]]), 1)
    return averages
