"""Queries on the table `filed`, which holds each story's vector and the verdict that it matches.

The matcher computes these rows. This package owns them, because badge overrides are derived from them.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, select, text

from threadcred.services.factchecks.tables import format_bytea, indexed_stories
from threadcred.stream.database import encode_json

# A paraphrase cannot be compared with an erased quotation again, so it keeps its match until another verdict
# covers it (`open` is false) or contests it.
# The subqueries on `verdicts` must stay one index lookup per story. As a join or NOT EXISTS, they scan the table for
# every batch until a large import has been analyzed.
_UPSERT_STORIES = text("""
    INSERT INTO filed (story_id, wording, vector, fingerprint, match_id, open)
    SELECT story_id, wording, vector, fingerprint, coalesce(match_id, previous.id), open AND previous.id IS NULL AND (
        SELECT 1 FROM verdicts WHERE story_id = new.story_id AND state = 'standing' AND wording = new.wording LIMIT 1
    ) IS NULL
    FROM json_populate_recordset(NULL::filed, :rows) new JOIN badges badge ON badge.id = new.story_id
        LEFT JOIN LATERAL (
            SELECT id FROM verdicts
            WHERE new.open AND new.story_id <> ALL(:contested_ids) AND claim IS NULL AND state = 'standing'
                AND id = (SELECT match_id FROM filed WHERE story_id = new.story_id AND wording = new.wording)
            LIMIT 1) previous ON true
    FOR KEY SHARE OF badge
    ON CONFLICT (story_id) DO UPDATE SET
        (wording, vector, fingerprint, match_id, open)
            = (excluded.wording, excluded.vector, excluded.fingerprint, excluded.match_id, excluded.open),
        detached = filed.detached AND filed.wording = excluded.wording
        WHERE (filed.wording, filed.fingerprint, filed.match_id, filed.open)
            IS DISTINCT FROM (excluded.wording, excluded.fingerprint, excluded.match_id, excluded.open)
""")
_CLOSE_OVERRIDDEN = text("""
    UPDATE filed SET open = false
    WHERE story_id = ANY(:ids) AND open AND (SELECT ruling FROM badges WHERE id = story_id) <> 'matches_false'
""")
_SET_DETACHED = text("""
    UPDATE filed SET detached = :detached WHERE story_id = :id AND detached <> :detached
        AND (match_id IS NOT NULL OR detached) RETURNING match_id
""")
_DELETE_STORIES = text("DELETE FROM filed WHERE story_id = ANY(:ids) RETURNING story_id")
# ARRAY makes this an index lookup, usually of no keys; a join scans `filed` unless it has been analyzed.
_COPIES_OF_ERASED = text("""
    SELECT story_id FROM filed WHERE fingerprint = ANY(ARRAY(
        SELECT fingerprint[1] FROM verdicts WHERE id = ANY(CAST(:ids AS bigint[])) AND fingerprint IS NOT NULL))
""")
_LATEST_VECTORS = text("""
    SELECT story_id, vector FROM (SELECT * FROM filed ORDER BY filed_at DESC LIMIT :limit) latest ORDER BY filed_at
""")


class IndexedStory(NamedTuple):
    story_id: str
    text_version: str
    vector: bytes
    fingerprint: int | None
    match_id: int | None  # the false verdict that it repeats
    is_open: bool  # no verdict covers it


def upsert_stories(connection: Connection, stories: Iterable[IndexedStory], contested_ids: Collection[str]) -> None:
    """Store those of `stories` that have a badge. Those in `contested_ids` lose a match to an erased quotation."""
    rows = [
        {
            "story_id": story.story_id,
            "wording": story.text_version,
            "vector": format_bytea(story.vector),
            "fingerprint": story.fingerprint,
            "match_id": story.match_id,
            "open": story.is_open,
        }
        for story in stories
    ]
    connection.execute(_UPSERT_STORIES, {"rows": encode_json(rows), "contested_ids": list(contested_ids)})


def close_overridden_stories(connection: Connection, story_ids: Collection[str]) -> None:
    """Clear `open` for those of `story_ids` whose badge shows a direct verdict."""
    connection.execute(_CLOSE_OVERRIDDEN, {"ids": list(story_ids)})


def set_detached(connection: Connection, story_id: str, *, detached: bool) -> Row[Any] | None:
    """Return a row with the story's `match_id`, or None if it has no match to detach or is already in that state."""
    return connection.execute(_SET_DETACHED, {"id": story_id, "detached": detached}).first()


def delete_stories(connection: Connection, story_ids: Collection[str]) -> Sequence[str]:
    """Delete the rows of `story_ids`, and return the ids that had one."""
    return connection.scalars(_DELETE_STORIES, {"ids": list(story_ids)}).all()


def get_match(connection: Connection, story_id: str) -> Row[int | None, bool] | None:
    """Return `match_id` and `detached` for `story_id`, or None if it is not indexed."""
    columns = indexed_stories.c
    return connection.execute(select(columns.match_id, columns.detached).where(columns.story_id == story_id)).first()


def find_copies_of_erased(connection: Connection, verdict_ids: Collection[int]) -> Sequence[str]:
    """Return the stories with the same words as an erased quotation of `verdict_ids`."""
    return connection.scalars(_COPIES_OF_ERASED, {"ids": list(verdict_ids)}).all()


def stream_latest_vectors(connection: Connection, limit: int) -> Iterable[Row[str, bytes]]:
    """Iterate over `story_id` and `vector` of the `limit` newest stories, oldest first, with a server-side cursor."""
    return connection.execute(_LATEST_VECTORS.execution_options(yield_per=2000), {"limit": limit})


def read_vector_page(connection: Connection, after_id: str, limit: int) -> Sequence[Row[str, bytes]]:
    """Return `story_id` and `vector` of the first `limit` stories after `after_id`, in id order."""
    story_id, vector = indexed_stories.c.story_id, indexed_stories.c.vector
    return connection.execute(select(story_id, vector).where(story_id > after_id).order_by(story_id).limit(limit)).all()
