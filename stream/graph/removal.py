"""Remove expired posts from the graph, as if never received. Each call is one small batch in one transaction.

Run these functions under `force_index_scans`, or their cost may grow with a thread's length.
"""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, text

from threadcred.stream.graph import tables
from threadcred.stream.graph.comments import Comment
from threadcred.stream.graph.membership import update_membership
from threadcred.stream.graph.writes import lock_graph

BATCH_SIZE = 500

_DELETE_TEMPLATE = (
    "DELETE FROM posts WHERE id = ANY(ARRAY({} LIMIT :limit)) RETURNING " + tables.format_comment_columns("posts")
)
_DELETE_STORY_POSTS = text(_DELETE_TEMPLATE.format(f"SELECT id FROM ({tables.STORY_POSTS_SQL}) thread"))
_UNASSIGNED_TEMPLATE = (
    "SELECT id FROM posts WHERE story_id IS NULL AND received_at < :before AND {} ORDER BY received_at"
)
_DELETE_WAITING = text(_DELETE_TEMPLATE.format(_UNASSIGNED_TEMPLATE.format("text IS NOT NULL")))
_DELETE_TOMBSTONES = text(_DELETE_TEMPLATE.format(_UNASSIGNED_TEMPLATE.format("text IS NULL")))
_INSERT_TOMBSTONES = text("""
    INSERT INTO posts (id, deleted, rooted, read, shared)
    SELECT unnest(CAST(:ids AS text[])), true, false, false, true
""")
_DELETE_ALIASES = text("DELETE FROM aliases WHERE post_id = ANY(:ids)")
_DELETE_UNUSED_USERS = text("""
    DELETE FROM users
    WHERE id = ANY(:ids) AND NOT deleted AND (SELECT 1 FROM posts WHERE author_id = users.id LIMIT 1) IS NULL
""")
_EXPIRED_STORIES = text("SELECT id FROM stories WHERE id = ANY(:ids) AND grew_at < :before")
_STORY_PAGE = text("""
    SELECT id, grew_at < :story_cutoff, grew_at < :waiting_cutoff AND (
        SELECT anchor_id IS NULL AND digest IS NOT NULL FROM posts WHERE id = stories.id) IS NOT true
        AND (comments > 0 OR (SELECT 1 FROM posts WHERE article_id = stories.id LIMIT 1) IS NULL)
    FROM stories WHERE id > :after ORDER BY id LIMIT :limit
""")
_WITH_POSTS = text(f"SELECT DISTINCT story_id FROM ({tables.STORY_POSTS_SQL}) thread")
# Once a story is no longer pending, the scorer has deleted its vectors and its badge.
_DELETE_EMPTY_STORIES = text("""
    DELETE FROM stories WHERE id = ANY(:ids) AND grew_at < :before AND pending_since IS NULL AND shared = 0
        AND (SELECT 1 FROM posts WHERE article_id = stories.id LIMIT 1) IS NULL
    RETURNING id
""")


class StoryExpiry(NamedTuple):
    id: str
    is_expired: bool  # it has not grown since `story_cutoff`
    is_rootless: bool  # it has no root, and has not grown since `waiting_cutoff`


def list_story_expiry(
    connection: Connection, story_cutoff: datetime | None, waiting_cutoff: datetime, after: str, limit: int
) -> list[StoryExpiry]:
    """Return the expiry of the first `limit` stories whose id is greater than `after`, in id order."""
    cutoffs = {"story_cutoff": story_cutoff, "waiting_cutoff": waiting_cutoff}
    rows = connection.execute(_STORY_PAGE, cutoffs | {"after": after, "limit": limit})
    return [StoryExpiry(id_, bool(is_expired), is_rootless) for id_, is_expired, is_rootless in rows]


def remove_threads(connection: Connection, story_ids: Sequence[str], before: datetime) -> list[Comment]:
    """Remove and return one batch of posts from the stories in `story_ids` that have not grown since `before`.

    A story's root is removed first, which also withdraws its badge.
    """
    lock_graph(connection, exclusive=True)
    ids = list(connection.scalars(_EXPIRED_STORIES, {"ids": list(story_ids), "before": before}))
    rows = [Comment(*row) for row in connection.execute(_DELETE_STORY_POSTS, {"ids": ids, "limit": BATCH_SIZE})]
    # Keep a tombstone for each deleted post, because Kafka may still hold a copy of it.
    deleted_ids = [row.id for row in rows if row.deleted]
    connection.execute(_INSERT_TOMBSTONES, {"ids": deleted_ids})
    _delete_aliases_and_users(connection, [row for row in rows if not row.deleted])
    update_membership(connection, rows, [], extend_expiry=False)
    return rows


def delete_empty_stories(connection: Connection, story_ids: Collection[str], before: datetime) -> list[str]:
    """Delete and return those of `story_ids` that are empty, unlinked, not pending and unchanged since `before`."""
    lock_graph(connection, exclusive=True)
    empty_ids = set(story_ids).difference(connection.scalars(_WITH_POSTS, {"ids": list(story_ids)}))
    return list(connection.scalars(_DELETE_EMPTY_STORIES, {"ids": list(empty_ids), "before": before}))


def remove_waiting_replies(connection: Connection, before: datetime) -> list[Comment]:
    """Remove and return one batch of replies that were received before `before` and still have no story."""
    return _remove_unassigned(connection, before, tombstones=False)


def remove_tombstones(connection: Connection, before: datetime) -> list[Comment]:
    """Remove and return one batch of tombstones that were received before `before` and have no story."""
    return _remove_unassigned(connection, before, tombstones=True)


def _remove_unassigned(connection: Connection, before: datetime, *, tombstones: bool) -> list[Comment]:
    lock_graph(connection, exclusive=True)
    result = connection.execute(
        _DELETE_TOMBSTONES if tombstones else _DELETE_WAITING, {"before": before, "limit": BATCH_SIZE}
    )
    rows = [Comment(*row) for row in result]
    _delete_aliases_and_users(connection, rows)
    return rows


def _delete_aliases_and_users(connection: Connection, rows: Sequence[Comment]) -> None:
    connection.execute(_DELETE_ALIASES, {"ids": [row.id for row in rows]})
    connection.execute(_DELETE_UNUSED_USERS, {"ids": [row.author_id for row in rows if row.author_id]})
