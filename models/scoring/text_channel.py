"""A linear classifier on a story's text: hashed word and character n-grams, a semantic vector and a style vector.

The two vectors also predict whether the text makes a factual claim.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer

from threadcred.models.arrays import Array

BUCKETS = 2**17  # hash buckets for word n-grams, and as many for character n-grams
MAX_NGRAM_CHARACTERS = 1500  # character n-grams cost ten times as much as words, so only this prefix is used

_VECTORIZER_OPTIONS: dict[str, Any] = {
    "n_features": BUCKETS,
    "alternate_sign": False,
    "norm": None,
    "dtype": np.float32,
}
_WORD_VECTORIZER = HashingVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", **_VECTORIZER_OPTIONS)
_CHARACTER_VECTORIZER = HashingVectorizer(
    analyzer="char_wb", ngram_range=(2, 5), lowercase=False, **_VECTORIZER_OPTIONS
)


class TextFeatures(NamedTuple):
    counts: Any  # sparse, (stories, 2 * BUCKETS)
    semantic: Array  # (stories, text_size): the mean of the sentences' vectors
    style: Array  # (stories, style size); the size is 0 without a style encoder

    @property
    def dense(self) -> Array:
        return np.hstack([self.semantic, self.style])

    def select_rows(self, rows: Array) -> "TextFeatures":
        return TextFeatures(self.counts[rows], self.semantic[rows], self.style[rows])


def count_ngrams(texts: Sequence[str]) -> Any:
    """Return the sublinear term frequencies of `texts` as a sparse matrix, shape (texts, 2 * BUCKETS)."""
    counts = sparse.hstack(
        [
            _WORD_VECTORIZER.transform(texts),
            _CHARACTER_VECTORIZER.transform([text[:MAX_NGRAM_CHARACTERS] for text in texts]),
        ],
        "csr",
    )
    counts.data = 1 + np.log(counts.data)
    return counts


class TextChannel(NamedTuple):
    rarity: Array  # inverse document frequency; 0 for a bucket unseen in training
    sparse_weight: Array  # (2 * BUCKETS, 2)
    dense_weight: Array  # (semantic + style size, 3): the two outputs, then the claim output
    bias: Array  # (3)

    def compute_logits(self, features: TextFeatures) -> Array:
        """Return the logits (stories, 3): rumour, false given rumour, and claim."""
        logits: Array = features.dense.astype(np.float64) @ self.dense_weight + self.bias
        logits[:, :2] += apply_tf_idf(features.counts, self.rarity) @ self.sparse_weight
        return logits

    def compute_sentence_logits(self, sentences: Sequence[str], semantic: Array) -> Array:
        """Return each sentence's logits in isolation, (sentences, 2). Style is a story-level feature and is omitted."""
        ngram_logits = apply_tf_idf(count_ngrams(sentences), self.rarity) @ self.sparse_weight
        logits: Array = ngram_logits + semantic @ self.dense_weight[: semantic.shape[1], :2]
        return logits


def apply_tf_idf(counts: Any, idf: Array) -> Any:
    """Weight `counts` by `idf`, then normalize each text's word block and character block to a norm of √½."""
    weighted = counts.copy()
    weighted.data *= idf[weighted.indices]
    block_index = 2 * np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr)) + (weighted.indices >= BUCKETS)
    weighted.data /= np.sqrt(2 * np.bincount(block_index, weighted.data**2)).clip(min=1e-30)[block_index]
    return weighted
