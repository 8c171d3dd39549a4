"""Read from Postgres the same nodes that `memory` builds. A node costs a few index lookups at any thread length.

That bound needs `force_index_scans` for `find_affected_nodes`, `get_nodes` and `get_opening_authors`.
"""

from collections.abc import Collection, Sequence

from sqlalchemy import Connection, text

from threadcred.stream.database import IDS, bind_ids, encode_json
from threadcred.stream.graph.changes import Change
from threadcred.stream.graph.comments import (
    AUTHOR_NEIGHBORS,
    AUTHOR_WINDOW,
    OPENING_COMMENTS,
    THREAD_NEIGHBORS,
    Comment,
    Node,
)
from threadcred.stream.graph.tables import format_comment_columns

_COMMENTS = text(f"SELECT {format_comment_columns('posts')} FROM posts WHERE id = ANY({IDS})")
_ARTICLE_IDS = text("SELECT id FROM posts WHERE id = ANY(:ids) AND body IS NOT NULL")
_DELETED_IDS = text("""
    SELECT id FROM posts WHERE id = ANY(:ids) AND deleted
    UNION ALL SELECT id FROM users WHERE id = ANY(:ids) AND deleted
""")

_AFFECTED_NODES = text(f"""
    SELECT DISTINCT later.story_id, later.id
    FROM json_populate_recordset(NULL::changes, :changes) change, LATERAL (
        SELECT change.story_id, change.post_id AS id, true AS read
        UNION ALL (
            SELECT story_id, id, read FROM posts
            WHERE read AND story_id = change.story_id AND (place, id) > (change.place, change.post_id)
            ORDER BY place, id LIMIT {THREAD_NEIGHBORS})
        UNION ALL (
            SELECT story_id, id, read FROM posts
            WHERE author_id = change.author_id AND story_id IS NOT NULL
                AND (created_at, id) > (change.created_at, change.post_id)
                AND created_at <= change.created_at + :window
            ORDER BY created_at, id LIMIT {AUTHOR_NEIGHBORS - 1})
    ) later
    WHERE later.read
""")

_NEIGHBORS = text(f"""
    SELECT post.id, ARRAY(
        SELECT id FROM posts WHERE read AND story_id = post.story_id AND (place, id) < (post.place, post.id)
        ORDER BY place DESC, id DESC LIMIT {THREAD_NEIGHBORS}
    ), ARRAY(
        SELECT id FROM posts
        WHERE author_id = post.author_id AND story_id IS NOT NULL
            AND (created_at, id) <= (post.created_at, post.id) AND created_at >= post.created_at - :window
        ORDER BY created_at DESC, id DESC LIMIT {AUTHOR_NEIGHBORS}
    )
    FROM (SELECT * FROM posts WHERE id = ANY({IDS}) OFFSET 0) post
    WHERE post.read AND post.story_id IS NOT NULL
""")

# An article's comments continue through the threads that link it.
_OPENING_AUTHORS = text(f"""
    SELECT story, ARRAY(
        SELECT author_id FROM posts WHERE read AND story_id = story ORDER BY place, id LIMIT {OPENING_COMMENTS}
    ) || ARRAY(
        SELECT comment.author_id FROM (
            SELECT id FROM posts WHERE article_id = story AND story = ANY(:articles) ORDER BY id
        ) root, LATERAL (
            SELECT author_id FROM posts WHERE read AND story_id = root.id AND shared
            ORDER BY place, id LIMIT {OPENING_COMMENTS}) comment
        LIMIT {OPENING_COMMENTS})
    FROM unnest(CAST(:ids AS text[])) story
""")


# The planner assumes that a subquery's limit keeps a tenth of the rows, so it reads the index in order. Given a
# constant above the average thread's length, it would read and sort the whole thread.
_OPENING_TEMPLATE = "SELECT * FROM posts WHERE read AND story_id = {} ORDER BY place, id LIMIT (SELECT :limit)"
_OPENING_COMMENTS = text(f"""
    SELECT {format_comment_columns("opening")} FROM ({_OPENING_TEMPLATE.format(":id")}) opening WHERE id <> :id
    UNION ALL SELECT {format_comment_columns("opening")}
    FROM (SELECT id FROM posts WHERE article_id = :id ORDER BY id) root,
        LATERAL ({_OPENING_TEMPLATE.format("root.id")}) opening
    LIMIT (SELECT :limit)
""")


def get_opening_comments(connection: Connection, story_id: str, limit: int) -> list[Comment]:
    """Return the first `limit` comments that GCAL reads in `story_id`, excluding the root.

    An article's comments come from the threads that link it.
    """
    return [Comment(*row) for row in connection.execute(_OPENING_COMMENTS, {"id": story_id, "limit": limit})]


def get_comments(connection: Connection, ids: Collection[str]) -> dict[str, Comment]:
    return {row[0]: Comment(*row) for row in connection.execute(_COMMENTS, bind_ids(ids)).all()}


def get_article_ids(connection: Connection, ids: Collection[str]) -> set[str]:
    """Return those of `ids` that are stored articles."""
    return set(connection.scalars(_ARTICLE_IDS, {"ids": list(ids)}))


def filter_deleted_ids(connection: Connection, ids: Collection[str]) -> list[str]:
    """Return those of `ids` that are deleted posts or deleted authors."""
    return list(connection.scalars(_DELETED_IDS, {"ids": list(ids)})) if ids else []


def find_affected_nodes(connection: Connection, changes: Sequence[Change]) -> list[tuple[str, str]]:
    """Return the story id and post id of each node that `changes` may alter, in their stories or in others."""
    rows = connection.execute(_AFFECTED_NODES, {"changes": encode_json(changes), "window": AUTHOR_WINDOW}).all()
    return [(story_id, post_id) for story_id, post_id in rows]


def get_nodes(connection: Connection, ids: Collection[str]) -> list[Node]:
    """Return the nodes of the posts in `ids` that GCAL reads."""
    rows = connection.execute(_NEIGHBORS, bind_ids(ids) | {"window": AUTHOR_WINDOW}).all()
    comments_by_id = get_comments(
        connection, {id_ for post_id, earlier_ids, history_ids in rows for id_ in (post_id, *earlier_ids, *history_ids)}
    )
    return [
        Node(
            comments_by_id[post_id],
            [comments_by_id[id_] for id_ in reversed(earlier_ids)],
            [comments_by_id[id_] for id_ in reversed(history_ids)],
        )
        for post_id, earlier_ids, history_ids in rows
    ]


def get_opening_authors(connection: Connection, roots: Collection[Comment]) -> dict[str, list[str | None]]:
    """Map the id of each of `roots` to the author ids of the first comments that GCAL reads in its story."""
    parameters = {"ids": [root.id for root in roots], "articles": [root.id for root in roots if root.is_article]}
    return {id_: authors[:OPENING_COMMENTS] for id_, authors in connection.execute(_OPENING_AUTHORS, parameters)}
