"""A cache of comments' text vectors, so that a text passes through an encoder's layers once across all scorers.

Recent vectors are cached in memory. All are also stored in Postgres, unless the encoder is distilled or has no layers:
then a vector is a mean of token vectors, and costs less to recompute than to store and fetch.
"""

from collections.abc import Collection, Mapping
from threading import Lock

import numpy as np
from cachetools import LRUCache
from sqlalchemy import Connection, Engine, text

from threadcred.models.arrays import Floats
from threadcred.models.encoders.encoder import Encoder, Progress
from threadcred.models.encoders.preprocessing import clean_text
from threadcred.models.encoders.token_table import DistilledEncoder
from threadcred.stream.database import run_transaction
from threadcred.stream.events import compute_digest
from threadcred.stream.graph import reads
from threadcred.stream.graph.comments import Comment

MAX_RECENT_TEXTS = 16_384

_HAS_VECTORS = text("SELECT min(key) IS NOT NULL FROM text_vectors")
_SELECT_VECTORS = text("SELECT key, vector FROM text_vectors WHERE key = ANY(CAST(:keys AS bigint[]))")
# The row lock ensures that the post still has this text, so no vector outlives a concurrent deletion.
_INSERT_VECTORS = text("""
    INSERT INTO text_vectors (key, post_id, vector)
    SELECT new.key, new.post_id, new.vector
    FROM unnest(CAST(:keys AS bigint[]), CAST(:posts AS text[]), CAST(:digests AS bigint[]), CAST(:vectors AS bytea[]))
        new (key, post_id, digest, vector), LATERAL (
        SELECT FROM posts WHERE id = new.post_id AND digest = new.digest AND text IS NOT NULL
        FOR KEY SHARE SKIP LOCKED) unchanged
    ON CONFLICT DO NOTHING
""")
_DELETE_STALE = text("""
    DELETE FROM text_vectors WHERE key = ANY(ARRAY(
        SELECT stale.key FROM unnest(CAST(:posts AS text[]), CAST(:keys AS bigint[])) post (id, key), LATERAL (
            SELECT key FROM text_vectors WHERE post_id = post.id AND key IS DISTINCT FROM post.key OFFSET 0) stale))
""")


class TextVectorCache:
    """A thread-safe cache of the vectors that `encoder` computes."""

    def __init__(self, engine: Engine, encoder: Encoder | DistilledEncoder) -> None:
        self._engine, self._encoder = engine, encoder
        self._is_persistent = encoder.config.layers != 0
        self._recent: LRUCache[str, Floats] = LRUCache(MAX_RECENT_TEXTS)
        self._recent_lock = Lock()

    def get_vectors(self, sources: Mapping[str, Comment], progress: Progress) -> dict[str, Floats]:
        """Return the vector of each preprocessed text in `sources`, which maps a text to a post that contains it."""
        with self._recent_lock:
            vectors = {content: self._recent[content] for content in sources if content in self._recent}
        if missing := {content: post for content, post in sources.items() if content not in vectors}:
            loaded = (
                self._load_or_encode(missing, progress)
                if self._is_persistent
                else self._encoder.embed_texts(list(missing), progress)
            )
            # Copy each row, because a view would keep its whole batch in memory.
            copies = {content: vector.copy() for content, vector in loaded.items()}
            with self._recent_lock:
                self._recent.update(copies)
            vectors |= copies
        return vectors

    def delete_stale_vectors(self, connection: Connection, post_ids: Collection[str]) -> None:
        """Delete the vectors of `post_ids` that are for a deleted, expired or edited text, or from another encoder."""
        if connection.scalar(_HAS_VECTORS):
            posts = reads.get_comments(connection, post_ids).values()
            keys = {post.id: self._compute_key(clean_text(post.text)) for post in posts if post.text is not None}
            connection.execute(_DELETE_STALE, {"posts": list(post_ids), "keys": [keys.get(id_) for id_ in post_ids]})

    def _load_or_encode(self, sources: Mapping[str, Comment], progress: Progress) -> dict[str, Floats]:
        # Sort by key, so that two scorers that insert the same texts cannot deadlock.
        text_by_key = dict(sorted((self._compute_key(content), content) for content in sources))
        rows = run_transaction(
            self._engine,
            lambda connection: connection.execute(_SELECT_VECTORS, {"keys": list(text_by_key)}).all(),
            index_scans=True,
        )
        vectors = {text_by_key.pop(key): np.frombuffer(vector, np.float32) for key, vector in rows}
        if text_by_key:
            vectors |= self._encoder.embed_texts(list(text_by_key.values()), progress)
            parameters = {
                "keys": list(text_by_key),
                "posts": [sources[content].id for content in text_by_key.values()],
                "digests": [sources[content].digest for content in text_by_key.values()],
                "vectors": [vectors[content].tobytes() for content in text_by_key.values()],
            }
            run_transaction(self._engine, lambda connection: connection.execute(_INSERT_VECTORS, parameters))
        return vectors

    def _compute_key(self, content: str) -> int:
        return compute_digest((self._encoder.config, content))
