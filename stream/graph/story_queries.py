"""Read-only queries that find stories, or describe a story's root and thread."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, RowMapping, select, text

from threadcred.stream.graph.moderation.visibility import build_quotable_condition
from threadcred.stream.graph.tables import STORY_TSVECTOR, posts

# SQL for the hash that identifies the version of a story's text, given a row of `posts` aliased as `post`.
TEXT_VERSION_SQL = "encode(sha256(convert_to(coalesce(post.body, post.text), 'UTF8')), 'hex')"

_ROOT_TEXT = f"""
    SELECT text, {TEXT_VERSION_SQL}, {build_quotable_condition("post")}
    FROM posts post WHERE id = :id AND text IS NOT NULL AND anchor_id IS NULL
"""
# A scalar subquery is one primary key lookup per story; an anti join could scan `posts`.
_DELETED_ROOTS = text("""
    SELECT story FROM unnest(CAST(:ids AS text[])) story WHERE (SELECT text FROM posts WHERE id = story) IS NULL
""")
# OFFSET 0 stops the limit from making the planner choose a scan, which is slow for a word that no story has.
_ROOTS_BY_WORDS = text(f"""
    SELECT id FROM (
        SELECT id FROM posts WHERE anchor_id IS NULL AND {STORY_TSVECTOR} @@ websearch_to_tsquery('english', :words)
        OFFSET 0) matched
    LIMIT :limit
""")
# LATERAL reads each thread through `posts_thread`; a join could scan `posts` once per story.
_POST_IDS_BY_SOURCE = text("""
    SELECT story, ARRAY(
        SELECT min(post.id)
        FROM (SELECT story AS id UNION ALL SELECT id FROM posts WHERE article_id = story) root,
            LATERAL (SELECT id FROM posts WHERE read AND story_id = root.id ORDER BY place, id) post
        WHERE post.id <> story
        GROUP BY left(post.id, strpos(post.id, ':')),
            CASE WHEN starts_with(post.id, 'http') THEN split_part(post.id, '/', 3) END)
    FROM unnest(CAST(:ids AS text[])) story
""")
_STORIES_BY_PREFIX = text("""
    SELECT story.id, root.text, ARRAY(
        SELECT text FROM posts WHERE read AND story_id = story.id AND id <> story.id AND starts_with(id, :prefix)
        ORDER BY place DESC, id DESC LIMIT :max_replies
    ) AS replies
    FROM stories story JOIN posts root USING (id)
    WHERE starts_with(story.id, :prefix) AND root.text IS NOT NULL
    ORDER BY story.id DESC LIMIT :max_stories
""")


class RootText(NamedTuple):
    text: str
    version: str  # see `TEXT_VERSION_SQL`
    is_quotable: bool


def get_root_text(connection: Connection, story_id: str, *, lock: bool = False) -> RootText | None:
    """Return the text of a live root, or None. With `lock`, it cannot be edited or deleted until commit."""
    row = connection.execute(text(f"{_ROOT_TEXT} FOR SHARE" if lock else _ROOT_TEXT), {"id": story_id}).first()
    return RootText(*row) if row else None


def find_deleted_roots(connection: Connection, story_ids: Collection[str]) -> list[str]:
    """Return those of `story_ids` whose root is a tombstone or is not stored."""
    return list(connection.scalars(_DELETED_ROOTS, {"ids": list(story_ids)}))


def find_roots_by_words(connection: Connection, words: str, limit: int) -> Sequence[str]:
    """Return the ids of up to `limit` roots that match `words`, in the syntax of `websearch_to_tsquery`."""
    return connection.scalars(_ROOTS_BY_WORDS, {"words": words, "limit": limit}).all()


def find_roots_linking_article(connection: Connection, article_id: str, limit: int) -> Sequence[str]:
    return connection.scalars(select(posts.c.id).where(posts.c.article_id == article_id).limit(limit)).all()


def sample_post_ids_by_source(connection: Connection, story_ids: Collection[str]) -> dict[str, list[str]]:
    """For each story, return one post id per id prefix or host, from its thread and from the threads that link it."""
    return dict(connection.execute(_POST_IDS_BY_SOURCE, {"ids": list(story_ids)}).all())


def list_stories_by_prefix(
    connection: Connection, prefix: str, max_stories: int, max_replies: int
) -> Sequence[RowMapping]:
    """Return `id`, `text` and the newest `replies` of stories, using only posts whose id starts with `prefix`."""
    parameters = {"prefix": prefix, "max_stories": max_stories, "max_replies": max_replies}
    return connection.execute(_STORIES_BY_PREFIX, parameters).mappings().all()
