"""Assign a story to replies that are waiting for an ancestor.

Two workers can store a parent and its reply concurrently, and neither transaction sees the other's row. So each worker
runs adoption after it commits, when at least one of them sees both rows. A periodic sweep covers a crash between the
commit and the adoption.
"""

from collections.abc import Collection
from functools import partial

from sqlalchemy import Connection, Engine, text

from threadcred.stream.database import IDS, bind_ids, run_transaction
from threadcred.stream.graph.comments import Comment
from threadcred.stream.graph.membership import update_membership
from threadcred.stream.graph.tables import format_comment_columns
from threadcred.stream.graph.writes import ROWS_PER_TRANSACTION, lock_graph

ANCHORS_PER_TRANSACTION = 5000

# OFFSET 0 keeps each recursion step an index lookup from the rows reached so far, never a scan of all waiting rows. The
# coalesce means `IS NULL`, and is written this way so that the update uses the primary key for the same reason.
# Postgres evaluates the recursion only as far as the limit requires.
_ADOPT = text(f"""
    WITH RECURSIVE subtree AS (
        SELECT id, story_id, false AS is_waiting FROM posts WHERE id = ANY(:ids) AND story_id IS NOT NULL
        UNION ALL
        SELECT reply.id, subtree.story_id, true FROM subtree, LATERAL (
            SELECT id FROM posts WHERE anchor_id = subtree.id AND story_id IS NULL OFFSET 0) reply
    ), adopted AS (
        SELECT jsonb_object_agg(id, story_id) AS story_by_id, array_agg(id) AS ids
        FROM (SELECT * FROM subtree WHERE is_waiting LIMIT {ROWS_PER_TRANSACTION}) batch
    )
    UPDATE posts SET story_id = (SELECT story_by_id FROM adopted) ->> id
    WHERE id = ANY(CAST((SELECT ids FROM adopted) AS text[])) AND coalesce(story_id, '') = ''
    RETURNING {format_comment_columns("posts")}
""")
_AWAITED_IDS = text("""
    SELECT DISTINCT anchor_id FROM posts WHERE story_id IS NULL AND anchor_id > :after
    ORDER BY anchor_id LIMIT :limit
""")
_FILTER_AWAITED_IDS = text(f"""
    SELECT anchor.id FROM unnest({IDS}) anchor (id), LATERAL (
        SELECT FROM posts WHERE anchor_id = anchor.id AND story_id IS NULL LIMIT 1) reply
""")


def adopt_replies(engine: Engine, anchor_ids: Collection[str]) -> None:
    """Assign a story to every waiting descendant, at any depth, of the posts in `anchor_ids` that have a story."""
    stack = list(anchor_ids)
    while batch := stack[-ANCHORS_PER_TRANSACTION:]:
        stack[-len(batch) :] = run_transaction(engine, partial(_adopt_batch, anchor_ids=batch), index_scans=True)


def sweep_waiting_replies(engine: Engine) -> None:
    """Run adoption for every post that has a waiting reply."""
    after = ""
    while anchor_ids := run_transaction(engine, partial(_list_awaited_ids, after=after), index_scans=True):
        adopt_replies(engine, anchor_ids)
        after = anchor_ids[-1]


def _list_awaited_ids(connection: Connection, after: str) -> list[str]:
    return list(connection.scalars(_AWAITED_IDS, {"after": after, "limit": ANCHORS_PER_TRANSACTION}))


def _adopt_batch(connection: Connection, anchor_ids: Collection[str]) -> list[str]:
    """Adopt one batch. Return the ids of the posts that may have more waiting replies."""
    awaited_ids = list(connection.scalars(_FILTER_AWAITED_IDS, bind_ids(anchor_ids)))
    if not awaited_ids:
        return []
    lock_graph(connection)
    adopted = [Comment(*row) for row in connection.execute(_ADOPT, {"ids": awaited_ids})]
    update_membership(connection, [], adopted)
    return [*awaited_ids, *(row.id for row in adopted)] if adopted else []
