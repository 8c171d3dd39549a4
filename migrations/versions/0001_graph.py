"""The graph, the ingest ledger, the scorer's state and the badges."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0001"
down_revision = None

ID = sa.Text(collation="C")
TIME = sa.DateTime(timezone=True)

PARTIAL_INDEXES = {
    "below": ("anchor_id", "story_id IS NOT NULL AND NOT rooted"),
    "echo": ("echo story_id place id", "story_id IS NOT NULL"),
    "history": ("author_id created_at id", "story_id IS NOT NULL"),
    "sharing": ("article_id id", "article_id IS NOT NULL"),
    "sharing_author": ("author_id article_id place id", "article_id IS NOT NULL"),
    "sharing_echo": ("echo article_id place id", "article_id IS NOT NULL"),
    "thread": ("story_id place id", "read AND story_id IS NOT NULL"),
    "unplaced": ("received_at", "story_id IS NULL AND received_at IS NOT NULL"),
    "unread": ("story_id", "NOT read AND story_id IS NOT NULL"),
    "waiting": ("anchor_id", "story_id IS NULL"),
}
STORY_BADGES = """
    CREATE VIEW story_badges AS
    SELECT id, level, reason, rule, p_false, p_rumour, comments, evidence, reliability, fact_check, model, scored_at
    FROM badges
"""
COMMENT_EDGES = """
    CREATE VIEW comment_edges AS
    SELECT post.story_id, earlier.id AS earlier_id, post.id AS comment_id
    FROM posts post, LATERAL (
        SELECT id FROM posts WHERE read AND story_id = post.story_id AND (place, id) < (post.place, post.id)
        ORDER BY place DESC, id DESC LIMIT 10
    ) earlier
    WHERE post.read
"""
USER_EDGES = """
    CREATE VIEW user_edges AS
    SELECT story_id, author_id AS user_id, id AS comment_id FROM posts
    WHERE story_id IS NOT NULL AND author_id IS NOT NULL
"""


def upgrade() -> None:
    op.create_table(
        "aliases",
        sa.Column("alias", ID, nullable=False),
        sa.Column("post_id", ID, nullable=False),
        sa.PrimaryKeyConstraint("alias"),
    )
    op.create_index("aliases_post", "aliases", ["post_id"])
    op.create_table(
        "badges",
        sa.Column("id", ID, nullable=False),
        sa.Column("hash", ID, nullable=False),
        sa.Column("level", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("rule", sa.Text(), nullable=False),
        sa.Column("p_false", sa.Double(), nullable=False),
        sa.Column("p_rumour", sa.Double(), nullable=False),
        sa.Column("comments", sa.BigInteger(), nullable=False),
        sa.Column("evidence", sa.JSON()),
        sa.Column("reliability", sa.Double()),
        sa.Column("fact_check", sa.JSON()),
        sa.Column("history", JSONB(), server_default="[]", nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("scored_at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("badges_bucket", "badges", ["hash"], postgresql_include=["level"])
    op.create_index("badges_model", "badges", ["model"])
    op.create_table(
        "badge_names",
        sa.Column("name", ID, primary_key=True),
        sa.Column("hash", ID, nullable=False),
        sa.Column("story_id", ID, sa.ForeignKey("badges.id", ondelete="CASCADE"), nullable=False),
    )
    op.create_index("badge_names_bucket", "badge_names", ["hash"])
    op.create_index("badge_names_story", "badge_names", ["story_id"])
    op.create_table(
        "handle_checks",
        sa.Column("story_id", ID, sa.ForeignKey("badges.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("due_at", TIME),
        sa.Column("checked_at", TIME),
    )
    op.create_index("handle_checks_due", "handle_checks", ["due_at"], postgresql_where=sa.text("due_at IS NOT NULL"))
    op.create_table(
        "outbox", sa.Column("story_id", ID, primary_key=True), sa.Column("version", sa.Uuid(), nullable=False)
    )
    op.create_table(
        "totals", sa.Column("name", sa.Text(), primary_key=True), sa.Column("total", sa.BigInteger(), nullable=False)
    )
    op.create_table(
        "changes",
        sa.Column("story_id", ID, nullable=False),
        sa.Column("number", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("post_id", ID, nullable=False),
        sa.Column("place", sa.BigInteger()),
        sa.Column("author_id", ID),
        sa.Column("created_at", TIME),
        sa.PrimaryKeyConstraint("story_id", "number"),
    )
    op.create_table(
        "dead_letters",
        sa.Column("sha256", sa.LargeBinary(), nullable=False),
        sa.Column("payload", sa.LargeBinary()),
        sa.Column("reason", sa.Text()),
        sa.Column("topic", sa.Text(), nullable=False),
        sa.Column("partition", sa.Integer(), nullable=False),
        sa.Column("offset", sa.BigInteger(), nullable=False),
        sa.Column("received_at", TIME, server_default=sa.text("now()"), nullable=False),
        sa.Column("names", sa.ARRAY(ID), nullable=False),
        sa.PrimaryKeyConstraint("sha256"),
    )
    op.create_index("dead_letters_names", "dead_letters", ["names"], postgresql_using="gin")
    op.create_index("dead_letters_received", "dead_letters", ["received_at"])
    op.create_table(
        "leases",
        sa.Column("story_id", ID, nullable=False),
        sa.Column("token", sa.Uuid(), nullable=False),
        sa.Column("expires_at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("story_id"),
    )
    op.create_table(
        "node_vectors",
        sa.Column("story_id", ID, nullable=False),
        sa.Column("post_id", ID, nullable=False),
        sa.Column("fingerprint", sa.BigInteger(), nullable=False),
        sa.Column("vector", sa.LargeBinary(), nullable=False),
        sa.Column("push", sa.Double()),
        sa.PrimaryKeyConstraint("story_id", "post_id"),
    )
    op.create_index(
        "node_vectors_push",
        "node_vectors",
        ["story_id", "push", "post_id"],
        postgresql_where=sa.text("push IS NOT NULL"),
    )
    op.create_table(
        "offsets",
        sa.Column("topic", sa.Text(), nullable=False),
        sa.Column("partition", sa.Integer(), nullable=False),
        sa.Column("stored_to", sa.BigInteger(), nullable=False),
        sa.Column("ignored", sa.BigInteger(), nullable=False),
        sa.Column("counted_to", sa.BigInteger(), nullable=False),
        sa.Column("moved_at", TIME, server_default=sa.text("now()"), nullable=False),
        sa.PrimaryKeyConstraint("topic", "partition"),
    )
    op.create_table(
        "posts",
        sa.Column("id", ID, nullable=False),
        sa.Column("deleted", sa.Boolean(), nullable=False),
        sa.Column("parent_id", ID),
        sa.Column("anchor_id", ID),
        sa.Column("rooted", sa.Boolean(), nullable=False),
        sa.Column("story_id", ID),
        sa.Column("updated_at", TIME),
        sa.Column("digest", sa.BigInteger()),
        sa.Column("text", sa.Text()),
        sa.Column("created_at", TIME),
        sa.Column("place", sa.BigInteger()),
        sa.Column("echo", sa.BigInteger()),
        sa.Column("lang", sa.Text()),
        sa.Column("urls", sa.ARRAY(sa.Text())),
        sa.Column("likes", sa.BigInteger()),
        sa.Column("reposts", sa.BigInteger()),
        sa.Column("replies", sa.BigInteger()),
        sa.Column("author_id", ID),
        sa.Column("followers", sa.BigInteger()),
        sa.Column("following", sa.BigInteger()),
        sa.Column("posts", sa.BigInteger()),
        sa.Column("verified", sa.Boolean()),
        sa.Column("article_id", ID),
        sa.Column("body", sa.Text()),
        sa.Column("read", sa.Boolean(), nullable=False),
        sa.Column("shared", sa.Boolean(), nullable=False),
        sa.Column("received_at", TIME, server_default=sa.text("now()")),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("posts_author_thread", "posts", ["author_id", "story_id", "place", "id"])
    for name, (columns, condition) in PARTIAL_INDEXES.items():
        op.create_index(f"posts_{name}", "posts", columns.split(), postgresql_where=sa.text(condition))
    op.create_table(
        "stories",
        sa.Column("id", ID, nullable=False),
        sa.Column("comments", sa.BigInteger(), nullable=False),
        sa.Column("shared", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("grew_at", TIME, nullable=False),
        sa.Column("pending_since", TIME),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "stories_pending", "stories", ["pending_since"], postgresql_where=sa.text("pending_since IS NOT NULL")
    )
    op.create_table(
        "story_sums",
        sa.Column("story_id", ID, nullable=False),
        sa.Column("key", sa.BigInteger(), nullable=False),
        sa.Column("reading", sa.LargeBinary(), nullable=False),
        sa.Column("sums", sa.LargeBinary(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("article_id", ID),
        sa.Column("shared", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("story_id"),
    )
    op.create_index(
        "story_sums_article", "story_sums", ["article_id"], postgresql_where=sa.text("article_id IS NOT NULL")
    )
    op.create_table(
        "text_vectors",
        sa.Column("key", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("post_id", ID, nullable=False),
        sa.Column("vector", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index("text_vectors_post", "text_vectors", ["post_id"])
    op.create_table(
        "users",
        sa.Column("id", ID, nullable=False),
        sa.Column("deleted", sa.Boolean(), server_default="false", nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("users_deleted", "users", ["id"], postgresql_where=sa.text("deleted"))
    op.create_table(
        "workers",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("model", sa.Text()),
        sa.Column("started_at", TIME, server_default=sa.text("now()"), nullable=False),
        sa.Column("beat_at", TIME, server_default=sa.text("now()"), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    # Vectors do not compress, and a row of them is read and written whole: leave it in its page if it fits.
    op.execute("""
        ALTER TABLE story_sums SET (toast_tuple_target = 8160),
        ALTER reading SET STORAGE EXTERNAL, ALTER sums SET STORAGE EXTERNAL
    """)
    op.execute(STORY_BADGES)
    op.execute(COMMENT_EDGES)
    op.execute(USER_EDGES)
