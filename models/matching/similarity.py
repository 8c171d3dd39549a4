"""Text similarity: the mean of the embeddings' cosine and the overlap of word stems."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, HashingVectorizer

from threadcred.models.arrays import Array, Floats
from threadcred.models.encoders.config import EncoderConfig
from threadcred.models.encoders.encoder import Encoder
from threadcred.models.encoders.preprocessing import MAX_CHARACTERS

# Pinned, as its vectors are stored.
ENCODER = EncoderConfig("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41")
EMBEDDING_SIZE = 384
MIN_COSINE = 0.5  # below this, the similarity is 0 regardless of stem overlap
STEM_LENGTH = 5  # characters
SEARCH_BLOCK_ROWS = 10_000

_URL_OR_SIGIL = re.compile(r"https?://\S+|[#@]")
_STOP_WORDS = ENGLISH_STOP_WORDS | {"breaking", "update", "rt", "via", "amp"}


class TextEmbedding(NamedTuple):
    text: str
    vector: Floats  # unit norm


def normalize_text(text: str) -> str:
    """Remove URLs and the signs # and @. Unlike in GCAL, names and hashtags stay: they are often a claim's subject."""
    return " ".join(_URL_OR_SIGIL.sub("", text[:MAX_CHARACTERS]).split())


@lru_cache(maxsize=8192)
def extract_stems(text: str) -> frozenset[str]:
    return frozenset(
        word[:STEM_LENGTH] for word in re.findall(r"\w+", normalize_text(text).lower()) if word not in _STOP_WORDS
    )


_STEM_VECTORIZER = HashingVectorizer(analyzer=extract_stems, alternate_sign=False, dtype=np.float32)


def load_encoder() -> Encoder:
    return Encoder(ENCODER, torch.device("cpu"), "auto")


def embed_texts(encoder: Encoder, texts: Sequence[str]) -> list[TextEmbedding]:
    """Embed `texts` as unit vectors, rounded to float16 to equal their stored form."""
    vectors = encoder.embed_texts(list(dict.fromkeys(map(normalize_text, texts))))
    unit_vectors = {
        text: (row / np.linalg.norm(row)).astype(np.float16).astype(np.float32) for text, row in vectors.items()
    }
    return [TextEmbedding(text, unit_vectors[normalize_text(text)]) for text in texts]


def encode_vector(vector: Floats) -> bytes:
    return vector.astype(np.float16).tobytes()


def decode_vector(stored: bytes) -> Floats:
    return np.frombuffer(stored, np.float16).astype(np.float32)


def compute_similarity(left: TextEmbedding, right: TextEmbedding) -> float:
    left_stems, right_stems = extract_stems(left.text), extract_stems(right.text)
    return float(
        _combine_scores(
            left.vector @ right.vector,
            len(left_stems & right_stems) / max(1, len(left_stems) * len(right_stems)) ** 0.5,
        )
    )


def compute_similarity_matrix(left: Sequence[TextEmbedding], right: Sequence[TextEmbedding]) -> Array:
    """`compute_similarity` for every pair, of shape (len(left), len(right))."""
    if not (left and right):
        return np.zeros((len(left), len(right)), np.float32)
    vectors, stem_vectors = [], []
    for embeddings in (left, right):
        vectors.append(np.stack([embedding.vector for embedding in embeddings]))
        stem_vectors.append(_STEM_VECTORIZER.transform([embedding.text for embedding in embeddings]))
    return _combine_scores(vectors[0] @ vectors[1].T, (stem_vectors[0] @ stem_vectors[1].T).toarray())


def _combine_scores(cosine: Array, overlap: Array | float) -> Array:
    similarity: Array = np.where(cosine >= MIN_COSINE, (cosine + overlap) / 2, 0)
    return similarity


class VectorIndex[Key: (int, str)]:
    """Exact cosine search over the `capacity` most recently added vectors."""

    def __init__(self, capacity: int) -> None:
        self._vectors = np.zeros((capacity, EMBEDDING_SIZE), np.float32)  # pages are allocated on first write
        self._keys: list[Key] = []
        self._rows: dict[Key, int] = {}
        self._insert_count = 0
        self.max_evicted_key: Key | None = None  # None while no key has been evicted to make room

    @classmethod
    def from_stored(cls, rows: Sequence[Sequence[Any]]) -> Self:
        """Each of `rows` is a key and its vector from `encode_vector`."""
        index = cls(len(rows))
        for key, vector in rows:
            index.add_vector(key, decode_vector(vector))
        return index

    def add_vector(self, key: Key, vector: Floats) -> None:
        if key not in self._rows:
            row, self._insert_count = self._insert_count % len(self._vectors), self._insert_count + 1
            if row < len(self._keys) and self._rows.get(self._keys[row]) == row:
                evicted_key = self._keys[row]
                del self._rows[evicted_key]
                self.max_evicted_key = max(evicted_key, self.max_evicted_key or evicted_key)
            self._keys[row : row + 1], self._rows[key] = [key], row
        self._vectors[self._rows[key]] = vector

    def remove_vector(self, key: Key) -> None:
        if key in self._rows:
            self._vectors[self._rows.pop(key)] = 0

    def search_nearest(self, vectors: Sequence[Floats], limit: int) -> list[dict[Key, float]]:
        """For each vector, up to `limit` keys with a cosine of at least MIN_COSINE, nearest first, with the cosines."""
        results = []
        for cosines in (
            np.reshape(vectors, (-1, EMBEDDING_SIZE)).astype(np.float32) @ self._vectors[: len(self._keys)].T
        ):
            results.append({self._keys[row]: float(cosines[row]) for row in _rank_rows(cosines)[:limit]})
        return results

    def find_all_near(self, vectors: Sequence[Floats]) -> list[Key]:
        """Every key whose cosine with any of `vectors` is at least MIN_COSINE, nearest first."""
        queries, stored = np.reshape(vectors, (-1, EMBEDDING_SIZE)).astype(np.float32), self._vectors[: len(self._keys)]
        cosines = np.zeros(len(stored), np.float32)
        for start in range(0, len(stored), SEARCH_BLOCK_ROWS):
            block = slice(start, start + SEARCH_BLOCK_ROWS)
            cosines[block] = (queries @ stored[block].T).max(axis=0, initial=0)
        return [self._keys[row] for row in _rank_rows(cosines)]


def _rank_rows(cosines: Array) -> Array:
    rows = np.flatnonzero(cosines >= MIN_COSINE)
    return rows[np.argsort(-cosines[rows], kind="stable")]
