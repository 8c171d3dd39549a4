"""The reply encoder: a weighted mean of static token vectors, each computed by the full encoder from one token.

Encoding a reply costs a table lookup. The encoder's first layers are no substitute, because only its last layers
represent semantics. The method is Model2Vec's (Tulkens and van Dongen). The table is filled lazily, so none is prebuilt
or shipped.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from threadcred.models.arrays import Floats
from threadcred.models.encoders.encoder import Encoder, Progress
from threadcred.models.encoders.preprocessing import FULL_ENCODER_PREFIX

VECTOR_NORM = 5.6  # slightly above the norm of the full encoder's vectors
HALF_WEIGHT_RANK = 100  # words more frequent than this rank have a weight below 0.5
MEAN_SAMPLE_SIZE = 256  # words whose mean vector is subtracted from every token vector


class DistilledEncoder:
    """Encodes replies from a token table. Thread-safe."""

    def __init__(self, full_encoder: Encoder) -> None:
        self._full_encoder, self.config = full_encoder, replace(full_encoder.config, layers=0)
        # A vocabulary lists words by descending frequency. Single characters and special tokens are listed separately,
        # and are all treated as frequent.
        is_word = np.array(
            [len(token.lstrip("#")) > 1 and token[0] not in "[<" for token in full_encoder.get_vocabulary()]
        )
        ranks = np.where(is_word, is_word.cumsum(), 5)
        self._weights = (ranks / (ranks + HALF_WEIGHT_RANK)).astype(np.float32)
        word_ids = np.flatnonzero(is_word)
        self._mean_vector = full_encoder.embed_token_ids(
            word_ids[:: max(1, len(word_ids) // MEAN_SAMPLE_SIZE)].tolist()
        ).mean(0)
        self._table = np.zeros((len(is_word), full_encoder.size), np.float32)
        self._is_computed = np.zeros(len(is_word), bool)

    def embed_texts(self, texts: Sequence[str], progress: Progress | None = None) -> dict[str, Floats]:
        """Return a vector for each of `texts`, like `Encoder.embed_texts`.

        Root posts, which start with FULL_ENCODER_PREFIX, are a small fraction of posts and use the full encoder.
        """
        roots, replies = (
            [text for text in texts if text.startswith(FULL_ENCODER_PREFIX) == is_root] for is_root in (True, False)
        )
        ids = self._full_encoder.get_token_ids(replies)
        tokens = np.fromiter((id_ for text_ids in ids for id_ in text_ids), np.int64)
        # No lock is needed: two threads that compute the same row write the same values.
        if len(missing_ids := np.unique(tokens[~self._is_computed[tokens]])):
            self._table[missing_ids] = self._full_encoder.embed_token_ids(missing_ids.tolist()) - self._mean_vector
            self._is_computed[missing_ids] = True
        offsets = np.cumsum([0, *map(len, ids)])
        sums = sparse.csr_matrix((self._weights[tokens], tokens, offsets), (len(ids), len(self._table))) @ self._table
        reply_vectors = dict(
            zip(replies, VECTOR_NORM * sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-12), strict=True)
        )
        root_vectors = self._full_encoder.embed_texts(
            [text.removeprefix(FULL_ENCODER_PREFIX) for text in roots], progress
        )
        return reply_vectors | {FULL_ENCODER_PREFIX + text: row for text, row in root_vectors.items()}
