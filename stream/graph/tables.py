"""The graph's tables. Edges are not stored: they are derived from the indexes, and exposed by views."""

from sqlalchemy import ARRAY, BigInteger, Boolean, Column, DateTime, Identity, Index, Table, Text, func, text

from threadcred.stream.database import Id, metadata
from threadcred.stream.graph.comments import Comment

users = Table(
    "users",
    metadata,
    Column("id", Id, primary_key=True),
    Column("deleted", Boolean, nullable=False, server_default="false"),
    Index("users_deleted", "id", postgresql_where=text("deleted")),
)

_LINKS_ARTICLE = text("article_id IS NOT NULL")
STORY_TSVECTOR = "to_tsvector('english'::regconfig, \"left\"(COALESCE(body, text), 2000))"  # in Postgres's format
POST_COLUMNS = (*Comment.__struct_fields__, "read", "shared")
posts = Table(
    "posts",
    metadata,
    Column("id", Id, primary_key=True),
    Column("deleted", Boolean, nullable=False),
    Column("parent_id", Id),
    Column("anchor_id", Id),
    Column("rooted", Boolean, nullable=False),
    Column("story_id", Id),
    Column("updated_at", DateTime(timezone=True)),
    Column("digest", BigInteger),
    Column("likes", BigInteger),
    Column("reposts", BigInteger),
    Column("replies", BigInteger),
    Column("text", Text),
    Column("created_at", DateTime(timezone=True)),
    Column("place", BigInteger),
    Column("echo", BigInteger),
    Column("lang", Text),
    Column("urls", ARRAY(Text)),
    Column("article_id", Id),
    Column("body", Text),
    Column("author_id", Id),
    Column("followers", BigInteger),
    Column("following", BigInteger),
    Column("posts", BigInteger),
    Column("verified", Boolean),
    # Whether GCAL reads it. False for a tombstone, an author's later comments, and later duplicates of a text.
    Column("read", Boolean, nullable=False),
    Column("shared", Boolean, nullable=False),  # false for a flood among the roots that link one article
    Column("received_at", DateTime(timezone=True), server_default=func.now()),
    # Each query has exactly one index that returns rows in its order, so statistics cannot mislead the planner.
    Index("posts_thread", "story_id", "place", "id", postgresql_where=text("read AND story_id IS NOT NULL")),
    Index("posts_waiting", "anchor_id", postgresql_where=text("story_id IS NULL")),
    Index("posts_below", "anchor_id", postgresql_where=text("story_id IS NOT NULL AND NOT rooted")),
    Index("posts_echo", "echo", "story_id", "place", "id", postgresql_where=text("story_id IS NOT NULL")),
    Index("posts_author_thread", "author_id", "story_id", "place", "id"),
    Index("posts_history", "author_id", "created_at", "id", postgresql_where=text("story_id IS NOT NULL")),
    Index("posts_unread", "story_id", postgresql_where=text("NOT read AND story_id IS NOT NULL")),
    Index("posts_unplaced", "received_at", postgresql_where=text("story_id IS NULL AND received_at IS NOT NULL")),
    Index("posts_words", text(STORY_TSVECTOR), postgresql_using="gin", postgresql_where=text("anchor_id IS NULL")),
    Index("posts_sharing", "article_id", "id", postgresql_where=_LINKS_ARTICLE),
    Index("posts_sharing_echo", "echo", "article_id", "place", "id", postgresql_where=_LINKS_ARTICLE),
    Index("posts_sharing_author", "author_id", "article_id", "place", "id", postgresql_where=_LINKS_ARTICLE),
)
# SQL that selects `story_id` and `id` for every post of the stories in :ids, with each story's root first.
STORY_POSTS_SQL = """
    SELECT member.* FROM unnest(CAST(:ids AS text[])) story, LATERAL (
        (SELECT story_id, id FROM posts WHERE read AND story_id = story ORDER BY place, id)
        UNION ALL SELECT story_id, id FROM posts WHERE NOT read AND story_id = story) member
"""

aliases = Table(
    "aliases",
    metadata,
    Column("alias", Id, primary_key=True),
    Column("post_id", Id, nullable=False),
    Index("aliases_post", "post_id"),
)

# One row for each root that was ever received, referenced or linked. Like its replies, it outlives a deleted root.
stories = Table(
    "stories",
    metadata,
    Column("id", Id, primary_key=True),
    Column("comments", BigInteger, nullable=False),
    Column("shared", BigInteger, nullable=False, server_default="0"),  # posts in scored threads that link it
    Column("grew_at", DateTime(timezone=True), nullable=False),
    Column("pending_since", DateTime(timezone=True)),
    Index("stories_pending", "pending_since", postgresql_where=text("pending_since IS NOT NULL")),
)

# Changes that the scorer has not yet applied. See `Change`.
changes = Table(
    "changes",
    metadata,
    Column("story_id", Id, primary_key=True),
    Column("number", BigInteger, Identity(), primary_key=True),
    Column("post_id", Id, nullable=False),
    Column("place", BigInteger),
    Column("author_id", Id),
    Column("created_at", DateTime(timezone=True)),
)


def format_comment_columns(table: str) -> str:
    """Return the SQL column list for `table`, an alias of `posts`, in the order that `Comment(*row)` expects."""
    return ", ".join(f"{table}.{name}" for name in Comment.__struct_fields__)
