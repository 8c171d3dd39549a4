"""Posts and authors that a platform has hidden. They are still scored, but their text is not quoted in public."""

from collections.abc import Sequence

from sqlalchemy import Boolean, Column, Connection, DateTime, Engine, Table, text

from threadcred.stream.database import Id, encode_json, metadata, run_transaction
from threadcred.stream.graph.moderation import quote_checks
from threadcred.stream.graph.moderation.visibility_states import VisibilityState

visibility = Table(
    "visibility",
    metadata,
    Column("id", Id, primary_key=True),  # of a post, of one of its aliases, or of an author
    Column("is_author", Boolean, primary_key=True),
    Column("reason", Id, primary_key=True),
    Column("hidden", Boolean, nullable=False),
    Column("updated_at", DateTime(timezone=True), nullable=False),
)


def build_quotable_condition(post: str) -> str:
    """Return SQL that is true if the row of `posts` with the table alias `post` is neither deleted nor hidden."""
    return f"""({post}.text IS NOT NULL AND (
        SELECT 1 FROM visibility WHERE id = {post}.author_id AND is_author AND hidden
        UNION ALL SELECT 1 FROM visibility WHERE NOT is_author AND hidden
            AND id = ANY(ARRAY(SELECT alias FROM aliases WHERE post_id = {post}.id) || {post}.id)
        LIMIT 1) IS NULL)"""


_CHANGES = "json_to_recordset(:rows) change (id text, is_author bool, reason text, hidden bool, updated_at timestamptz)"
_SAVE = text(f"""
    INSERT INTO visibility AS old SELECT * FROM {_CHANGES}
    ON CONFLICT (id, is_author, reason) DO UPDATE SET (hidden, updated_at) = (excluded.hidden, excluded.updated_at)
        WHERE (old.updated_at, old.hidden) < (excluded.updated_at, excluded.hidden)
""")
_AFFECTED_STORIES = text(f"""
    SELECT DISTINCT story_id FROM {_CHANGES}, LATERAL (
        SELECT story_id FROM posts WHERE change.is_author AND author_id = change.id
        UNION ALL SELECT story_id FROM posts WHERE NOT change.is_author
            AND id = coalesce((SELECT post_id FROM aliases WHERE alias = change.id), change.id)
        OFFSET 0) post
    WHERE story_id IS NOT NULL
""")


def store_states(engine: Engine, states: Sequence[VisibilityState]) -> None:
    """Save those of `states` that are later than the stored ones, and queue the stories that they affect."""
    parameters = {"rows": encode_json([state._asdict() for state in states])}

    def enqueue_stories(connection: Connection) -> None:
        quote_checks.enqueue_stories(connection, connection.scalars(_AFFECTED_STORIES, parameters).all(), rescore=True)

    if states:
        run_transaction(engine, lambda connection: connection.execute(_SAVE, parameters))
        # After that commit, each post is either found by this query, or scored with the new state visible.
        run_transaction(engine, enqueue_stories, index_scans=True)
