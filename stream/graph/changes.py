"""The scorer's queue: the posts whose nodes are stale, and the stories that are pending because of them."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

import msgspec
from sqlalchemy import Connection, Select, insert, select, text

from threadcred.stream.database import copy_rows, match_ids, notify_listeners
from threadcred.stream.graph import tables

PENDING_CHANNEL = "threadcred_pending"

_OLDEST_CHANGES = text("""
    SELECT change.* FROM unnest(CAST(:ids AS text[])) story, LATERAL (
        SELECT number, story_id, post_id, place, author_id, created_at FROM changes
        WHERE story_id = story ORDER BY number LIMIT :limit) change
""")
# Rows are looked up individually and deleted by ctid, so that no query plan can scan a whole thread's rows.
_DELETE_CHANGES = text("""
    DELETE FROM changes WHERE ctid = ANY(ARRAY(
        SELECT (SELECT ctid FROM changes WHERE story_id = pair.story AND number = pair.key)
        FROM unnest(CAST(:stories AS text[]), CAST(:numbers AS bigint[])) pair (story, key)))
""")
_COUNT_PENDING = text("""
    SELECT count(*)
    FROM (SELECT FROM stories WHERE pending_since IS NOT NULL ORDER BY pending_since LIMIT :limit) pending
""")
_LOCK_STORIES = text("SELECT id FROM stories WHERE id = ANY(:ids) ORDER BY id FOR NO KEY UPDATE")
_PENDING_SECONDS = text("""
    SELECT extract(epoch FROM clock_timestamp() - coalesce(pending_since, now()))::float8
    FROM stories WHERE id = ANY(:ids)
""")
# A story that was just scored moves to the back of the queue, so that a viral story cannot starve the rest.
_SET_PENDING = text("""
    UPDATE stories SET pending_since = CASE
        WHEN (SELECT number FROM changes WHERE story_id = stories.id LIMIT 1) IS NULL THEN NULL
        WHEN id = ANY(:scored_ids) THEN now()
        ELSE coalesce(pending_since, now())
    END
    WHERE id = ANY(:ids)
""")


class Change(msgspec.Struct, frozen=True, gc=False):
    """Marks a post's node as stale, with its thread's nodes after `place` and its author's after `created_at`."""

    story_id: str
    post_id: str
    place: int | None = None
    author_id: str | None = None
    created_at: datetime | None = None


def enqueue_changes(connection: Connection, changes: Iterable[Change]) -> None:
    """Queue `changes`, and notify the scorers on commit. The caller marks their stories as pending."""
    copy_rows(connection, tables.changes, Change.__struct_fields__, map(msgspec.structs.astuple, changes))
    notify_listeners(connection, PENDING_CHANNEL)


def enqueue_selected_posts(connection: Connection, query: Select[str, str]) -> None:
    """Queue a change for each (story id, post id) that `query` selects. The caller marks their stories as pending."""
    connection.execute(insert(tables.changes).from_select(["story_id", "post_id"], query))


def enqueue_story_posts(connection: Connection, story_ids: Collection[str]) -> None:
    """Queue a change for every post that GCAL reads in `story_ids`. The caller marks the stories as pending."""
    post = tables.posts.c
    enqueue_selected_posts(
        connection, select(post.story_id, post.id).where(post.read, match_ids(post.story_id, story_ids))
    )


def get_oldest_changes(connection: Connection, story_ids: Collection[str], limit: int) -> dict[str, dict[int, Change]]:
    """Map each of `story_ids` to its oldest `limit` changes, which are keyed and ordered by their `number`."""
    queued: dict[str, dict[int, Change]] = {id_: {} for id_ in story_ids}
    for number, *fields in connection.execute(_OLDEST_CHANGES, {"ids": list(story_ids), "limit": limit}).all():
        queued[fields[0]][number] = Change(*fields)
    return queued


def delete_changes(connection: Connection, keys: Sequence[tuple[str, int]]) -> None:
    """Delete the changes whose (story id, number) is in `keys`."""
    if keys:
        story_ids, numbers = zip(*keys, strict=True)
        connection.execute(_DELETE_CHANGES, {"stories": list(story_ids), "numbers": list(numbers)})


def count_pending_stories(connection: Connection, limit: int) -> int:
    """Count the pending stories, up to `limit`."""
    return int(connection.execute(_COUNT_PENDING, {"limit": limit}).scalar_one())


def get_pending_seconds(connection: Connection, ids: Sequence[str]) -> Sequence[float]:
    """Return the number of seconds for which each story in `ids` has been pending."""
    return connection.scalars(_PENDING_SECONDS, {"ids": list(ids)}).all()


def lock_stories(connection: Connection, ids: Collection[str]) -> set[str]:
    """Lock the rows of the stories in `ids`. Return the ids of those that retention has not deleted."""
    return set(connection.scalars(_LOCK_STORIES, {"ids": list(ids)}))


def requeue_stories(connection: Connection, scored_ids: Collection[str], new_changes: Sequence[Change]) -> None:
    """Queue `new_changes`, and leave pending exactly those stories that still have a queued change.

    The stories in `scored_ids` move to the back of the queue. Call it last in its transaction. Ingest queues changes
    under the same row locks, so none is missed.
    """
    ids = lock_stories(connection, {*scored_ids, *(change.story_id for change in new_changes)})
    if new_changes:
        enqueue_changes(connection, (change for change in new_changes if change.story_id in ids))
    connection.execute(_SET_PENDING, {"ids": list(ids), "scored_ids": list(scored_ids)})
