"""Write a batch of events to the graph. The result does not depend on their order, overlap or repetition.

Workers write concurrently under a shared lock. A write that affects rows outside its batch takes the lock in exclusive
mode: deleting an author, moving a post to another thread, or adding an alias to a post.

Run these functions under `force_index_scans`, or their cost may grow with a thread's length.
"""

from collections.abc import Collection, Sequence
from operator import attrgetter

from msgspec.structs import replace
from sqlalchemy import Connection, TextClause, text
from sqlalchemy.exc import IntegrityError

from threadcred.stream.database import IDS, bind_ids, build_lock_key, disable_synchronous_commit, encode_json
from threadcred.stream.events import Delete, DeleteAuthor, Event, Post, Version
from threadcred.stream.graph import aliases, reads, tables
from threadcred.stream.graph.comments import Comment, make_tombstone, merge_event
from threadcred.stream.graph.membership import update_membership
from threadcred.stream.graph.threads import assign_stories

ROWS_PER_TRANSACTION = 2000  # for work that one event can make arbitrarily large

_get_link = attrgetter("anchor_id", "rooted")  # the fields that determine a post's story

_NEW_COLUMNS = tables.format_comment_columns("new")
_COMMENT_COLUMNS = tables.format_comment_columns("posts")
_ALL_COLUMNS = ", ".join(tables.POST_COLUMNS)

_ADD_USERS = text("INSERT INTO users (id) SELECT json_array_elements_text(:ids) ON CONFLICT DO NOTHING")
_DELETED_USERS = text(f"SELECT id FROM users WHERE id = ANY({IDS}) AND deleted")
_DELETE_USERS = text("""
    INSERT INTO users (id, deleted) SELECT unnest(CAST(:ids AS text[])), true
    ON CONFLICT (id) DO UPDATE SET deleted = true
""")
_POSTS_BY_USERS = text(
    f"SELECT {_COMMENT_COLUMNS} FROM posts WHERE author_id = ANY(:ids) LIMIT {ROWS_PER_TRANSACTION} FOR UPDATE"
)
_LOCK_POSTS = text(f"SELECT {_COMMENT_COLUMNS} FROM posts WHERE id = ANY(:ids) ORDER BY id FOR UPDATE")
_STORY_IDS = text(f"SELECT id, story_id FROM posts WHERE id = ANY({IDS}) AND story_id IS NOT NULL")
_UPSERT_POSTS = text(f"""
    INSERT INTO posts ({_ALL_COLUMNS})
    SELECT {_NEW_COLUMNS}, new.text IS NOT NULL, true FROM json_populate_recordset(NULL::posts, :rows) new
    ON CONFLICT (id) DO UPDATE SET ({_ALL_COLUMNS}) = ({tables.format_comment_columns("excluded")}, excluded.read, true)
""")
_ADD_ALIASES = text("""
    INSERT INTO aliases SELECT * FROM json_each_text(:aliases) ON CONFLICT DO NOTHING RETURNING alias, post_id
""")
_ANY_ALIAS = text("SELECT min(alias) IS NOT NULL FROM aliases")
_ALIASES = text(f"SELECT alias, post_id FROM aliases WHERE alias = ANY({IDS})")
# Rows whose id, anchor or story is in :ids.
_POSTS_REFERENCING = text(f"""
    SELECT {_COMMENT_COLUMNS} FROM posts WHERE id = ANY(CAST(:ids AS text[]) || ARRAY(
        SELECT id FROM posts WHERE story_id IS NULL AND anchor_id = ANY(:ids)
        UNION ALL SELECT id FROM posts WHERE story_id IS NOT NULL AND NOT rooted AND anchor_id = ANY(:ids)
        UNION ALL SELECT id FROM ({tables.STORY_POSTS_SQL}) thread))
""")
_SUBTREES = text("""
    WITH RECURSIVE subtree AS (
        SELECT unnest(CAST(:ids AS text[])) COLLATE "C" AS id
        UNION
        SELECT reply.id FROM subtree, LATERAL (
            SELECT id FROM posts WHERE anchor_id = subtree.id AND story_id IS NOT NULL AND NOT rooted OFFSET 0) reply
    )
    SELECT id FROM subtree
""")


class RetryWrite(Exception):
    """Roll back and write the same events again, under the exclusive graph lock if `exclusive` is true."""

    def __init__(self, *, exclusive: bool) -> None:
        self.exclusive = exclusive


def lock_graph(connection: Connection, *, exclusive: bool = False) -> None:
    """Take the graph's advisory lock until the transaction ends. The lock is shared unless `exclusive` is true."""
    connection.execute(
        text(f"SELECT pg_advisory_xact_lock{'' if exclusive else '_shared'}({build_lock_key(tables.posts)})")
    )


def write_batch(connection: Connection, events: Sequence[Event], *, exclusive: bool = False) -> Collection[Comment]:
    """Merge `events` into the graph, and return their rows, whether or not they changed.

    The stored posts of deleted authors are left to `erase_posts_by`. Raises RetryWrite if the transaction must be
    repeated.
    """
    newly_deleted_authors = get_deleted_author_ids(events)
    versions = [event for event in events if isinstance(event, Version)]
    declared_aliases = aliases.collect_aliases(versions)
    exclusive = exclusive or bool(newly_deleted_authors or declared_aliases)
    lock_graph(connection, exclusive=exclusive)

    new_aliases: dict[str, str] = (
        dict(connection.execute(_ADD_ALIASES, {"aliases": encode_json(declared_aliases)}).all())
        if declared_aliases
        else {}
    )
    known_aliases = _find_aliases(connection, versions) | new_aliases
    aliased_rows = _load_comments(connection, _POSTS_REFERENCING, new_aliases)
    versions += [Delete(id_) for id_ in new_aliases if id_ in aliased_rows and aliased_rows[id_].deleted]
    versions = list(aliases.resolve_events(versions, known_aliases))
    if newly_deleted_authors:
        connection.execute(_DELETE_USERS, {"ids": newly_deleted_authors})
    deleted_authors = set(connection.scalars(_DELETED_USERS, _build_author_parameters(versions)))
    old_rows = _load_for_merge(connection, versions)
    old_rows |= aliased_rows
    # A row whose id turns out to be an alias is a duplicate, not a separate post.
    rows = old_rows | {
        id_: make_tombstone(old_rows[id_]) for id_ in new_aliases if id_ in old_rows and old_rows[id_].is_live
    }
    for event in versions:
        id_ = event.post_id
        rows[id_] = merge_event(rows.get(id_), event, deleted_authors)
    if known_aliases:
        rows = {id_: aliases.resolve_anchor(row, known_aliases) for id_, row in rows.items()}
        # Rewrite the row even if it is unchanged, so that its badge gets the new alias.
        rows |= {id_: replace(rows[id_]) for id_ in new_aliases.values() if id_ in rows}

    if moved := [
        row for row in old_rows.values() if row.digest is not None and _get_link(row) != _get_link(rows[row.id])
    ]:
        if not exclusive:
            raise RetryWrite(exclusive=True)
        _detach_subtrees(connection, moved, old_rows, rows)
    changed = [row for id_ in sorted(rows) if (row := rows[id_]) is not old_rows.get(id_)]
    _resolve_stories(connection, changed)
    if edited := [row for row in changed if row.id in old_rows]:
        connection.execute(_UPSERT_POSTS, {"rows": encode_json(edited)})
    try:
        update_membership(
            connection, [old_rows[row.id] for row in edited], edited, [row for row in changed if row.id not in old_rows]
        )
    except IntegrityError:  # another worker has concurrently inserted one of these posts
        raise RetryWrite(exclusive=False) from None
    return rows.values()


def get_deleted_author_ids(events: Sequence[Event]) -> list[str]:
    return sorted({event.delete_author for event in events if isinstance(event, DeleteAuthor)})


def erase_posts_by(connection: Connection, author_ids: Collection[str]) -> bool:
    """Replace one batch of posts by the deleted `author_ids` with tombstones. Return False if no posts remain."""
    lock_graph(connection)
    if rows := list(_load_comments(connection, _POSTS_BY_USERS, author_ids).values()):
        tombstones = list(map(make_tombstone, rows))
        connection.execute(_UPSERT_POSTS, {"rows": encode_json(tombstones)})
        update_membership(connection, rows, tombstones)
    return bool(rows)


def add_users(connection: Connection, events: Sequence[Event]) -> None:
    """Insert the authors of `events`.

    Call it in a separate, short transaction: any other worker with one of these authors blocks until it ends.
    """
    disable_synchronous_commit(connection)  # the batch's own commit follows
    connection.execute(_ADD_USERS, _build_author_parameters(events))


def _build_author_parameters(events: Sequence[Event]) -> dict[str, object]:
    return bind_ids(sorted({event.author.id for event in events if isinstance(event, Post) and event.author}))


def _load_comments(connection: Connection, query: TextClause, ids: Collection[str]) -> dict[str, Comment]:
    return {row.id: Comment(*row) for row in connection.execute(query, {"ids": list(ids)})} if ids else {}


def _find_aliases(connection: Connection, events: Sequence[Version]) -> dict[str, str]:
    if not connection.scalar(_ANY_ALIAS):
        return {}
    anchors = {event.anchor_id for event in events if isinstance(event, Post) and event.anchor_id}
    return dict(connection.execute(_ALIASES, bind_ids(anchors.union(event.post_id for event in events))).all())


def _load_for_merge(connection: Connection, events: Sequence[Version]) -> dict[str, Comment]:
    """Load the stored rows for `events`, and lock only those that will change.

    A row's version never decreases, so an event that is a duplicate now remains one.
    """
    old_rows = reads.get_comments(connection, {event.post_id for event in events})
    stored_pairs = (
        [(old_rows[event.post_id], event) for event in events if event.post_id in old_rows] if old_rows else []
    )
    return old_rows | _load_comments(
        connection, _LOCK_POSTS, {row.id for row, event in stored_pairs if merge_event(row, event, ()) is not row}
    )


def _detach_subtrees(
    connection: Connection, moved: list[Comment], old_rows: dict[str, Comment], rows: dict[str, Comment]
) -> None:
    """Clear `story_id` on the `moved` posts and all their descendants, so that it is resolved again."""
    ids = connection.scalars(_SUBTREES, {"ids": [row.id for row in moved]}).all()
    old_rows |= _load_comments(connection, _LOCK_POSTS, set(ids) - old_rows.keys())
    for id_ in ids:
        rows[id_] = replace(rows.get(id_) or old_rows[id_], story_id=None)


def _resolve_stories(connection: Connection, changed: list[Comment]) -> None:
    story_by_anchor: dict[str, str] = {}
    if anchor_ids := {row.anchor_id for row in changed if not row.rooted and row.anchor_id}:
        story_by_anchor = dict(
            connection.execute(_STORY_IDS, bind_ids(anchor_ids.difference(row.id for row in changed))).all()
        )
    assign_stories(changed, story_by_anchor)
