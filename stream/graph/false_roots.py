"""Dissolve a story whose id turns out to be a reply's id, because some post's `root_id` referred to that reply.

The story's posts then wait for that reply, as if it were their parent, and adoption moves them to the reply's story.
Like adoption, this runs after commit, so that at least one of two concurrent workers sees both rows.
"""

from collections.abc import Collection
from functools import partial

from sqlalchemy import Connection, Engine, text

from threadcred.stream.database import IDS, bind_ids, run_transaction
from threadcred.stream.graph import reads, tables
from threadcred.stream.graph.adoption import adopt_replies
from threadcred.stream.graph.membership import update_membership
from threadcred.stream.graph.writes import ROWS_PER_TRANSACTION, lock_graph

_FALSE_ROOTS = text(f"""
    SELECT id FROM stories WHERE id = ANY({IDS}) AND (SELECT anchor_id FROM posts WHERE id = stories.id) IS NOT NULL
""")
_MEMBERS = text(f"SELECT id FROM ({tables.STORY_POSTS_SQL}) thread LIMIT {ROWS_PER_TRANSACTION}")
# `received_at` is reset, or retention could remove a row before it is adopted.
_DETACH = text(f"""
    UPDATE posts SET story_id = NULL, rooted = false, read = text IS NOT NULL, received_at = now() WHERE id = ANY({IDS})
""")


def dissolve_false_roots(engine: Engine, candidate_ids: Collection[str]) -> None:
    """Dissolve each story in `candidate_ids` whose id is also a reply's id. Other ids are ignored."""
    if root_ids := run_transaction(engine, partial(_find_false_roots, candidate_ids=candidate_ids), index_scans=True):
        while run_transaction(engine, partial(_detach_members, candidate_ids=root_ids), index_scans=True):
            pass
        adopt_replies(engine, root_ids)


def _find_false_roots(connection: Connection, candidate_ids: Collection[str]) -> list[str]:
    return list(connection.scalars(_FALSE_ROOTS, bind_ids(candidate_ids)))


def _detach_members(connection: Connection, candidate_ids: Collection[str]) -> bool:
    """Detach one batch of posts from their false roots. Return False if no posts remain."""
    lock_graph(connection, exclusive=True)
    root_ids = _find_false_roots(connection, candidate_ids)  # recheck: an edit may have turned one into a root
    if member_ids := connection.scalars(_MEMBERS, {"ids": root_ids}).all():
        members = list(reads.get_comments(connection, member_ids).values())
        connection.execute(_DETACH, bind_ids(member_ids))
        update_membership(connection, members, [], extend_expiry=False)
    return bool(member_ids)
