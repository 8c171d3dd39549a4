"""Accounts, vitals, the switch, stories set aside, learnt models, and the review desk."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

ID = sa.Text(collation="C")
TIME = sa.DateTime(timezone=True)
NOW = sa.text("now()")

WORDS = """
    CREATE INDEX posts_words ON posts USING gin (to_tsvector('english', left(coalesce(body, text), 2000)))
    WHERE anchor_id IS NULL
"""
SHOWN_BADGES = """
    CREATE VIEW shown_badges AS
    SELECT id, hash, ruling, p_false, p_rumour, comments, evidence, history, model, scored_at,
        hidden OR ruling IS NOT NULL AS overruled,
        CASE WHEN hidden THEN 'unrated' ELSE coalesce(ruling, level) END AS level,
        CASE WHEN hidden THEN 'warnings_withdrawn' WHEN ruling IS NULL THEN reason END AS reason,
        CASE
            WHEN hidden THEN 'warnings_withdrawn' WHEN ruling IS NULL THEN rule
            WHEN ruling = 'matches_false' THEN 'same_claim' ELSE 'verdict'
        END AS rule,
        CASE WHEN NOT hidden AND ruling IS NULL THEN reliability END AS reliability,
        CASE WHEN NOT hidden THEN fact_check END AS fact_check
    FROM (
        SELECT *, coalesce(ruling, level) IN ('matches_false', 'likely_false', 'unconfirmed')
            AND (SELECT withdrawn FROM switch) AS hidden
        FROM badges) own
"""
# Replaced, not dropped: people's own views and grants may hang from it.
STORY_BADGES = """
    CREATE OR REPLACE VIEW story_badges AS
    SELECT id, level, reason, rule, p_false, p_rumour, comments, CASE WHEN NOT overruled THEN evidence END AS evidence,
        reliability, fact_check, model, scored_at
    FROM shown_badges
"""
APPEND_ONLY = """
    CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN RAISE 'the history can only be added to'; END $$;
    CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON history EXECUTE FUNCTION refuse_change()
"""
# These turn over many times a minute. By default, vacuum would wait for a fifth of their largest size to be dead.
QUEUES = ("changes", "leases", "outbox", "inbox", "queue", "workers")


def upgrade() -> None:
    op.create_table(
        "accounts",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("password", sa.Text(), nullable=False),
        sa.Column("token", sa.LargeBinary(), nullable=False),
        sa.Column("enabled", sa.Boolean(), server_default="true", nullable=False),
        sa.PrimaryKeyConstraint("name"),
        sa.UniqueConstraint("token"),
    )
    op.create_table(
        "holds",
        sa.Column("reviewer", sa.Text(), nullable=False),
        sa.Column("story_id", ID, nullable=False),
        sa.Column("expires_at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("reviewer"),
    )
    op.create_table(
        "inbox",
        sa.Column("story_id", ID, nullable=False),
        sa.Column("number", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.PrimaryKeyConstraint("story_id"),
    )
    op.create_index("inbox_number", "inbox", ["number"])
    op.create_table(
        "models",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("number", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("given", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("trial", sa.JSON()),
        sa.Column("file", sa.LargeBinary()),
        sa.Column("made_at", TIME, server_default=NOW, nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_index("models_promoted", "models", ["given", "number"], postgresql_where=sa.text("state = 'promoted'"))
    op.create_table(
        "paces",
        sa.Column("story_id", ID, nullable=False),
        sa.Column("pace", sa.Double(), nullable=False),
        sa.Column("at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("story_id"),
    )
    op.create_table(
        "previews",
        sa.Column("key", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("claim", sa.Text(), nullable=False),
        sa.Column("found", sa.JSON()),
        sa.Column("asked_at", TIME, server_default=NOW, nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_table(
        "switch",
        sa.Column("withdrawn", sa.Boolean(), nullable=False),
        sa.Column("unsent", sa.Boolean(), nullable=False),
        sa.Column("changed_by", sa.Text()),
        sa.Column("changed_at", TIME),
    )
    op.create_table(
        "vitals",
        sa.Column("at", TIME, nullable=False),
        sa.Column("measured", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("at"),
    )
    op.create_table(
        "disputes",
        sa.Column("story_id", ID, nullable=False),
        sa.Column("count", sa.BigInteger(), nullable=False),
        sa.Column("notes", sa.ARRAY(sa.Text()), nullable=False),
        sa.Column("first_at", TIME, server_default=NOW, nullable=False),
        sa.ForeignKeyConstraint(["story_id"], ["badges.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("story_id"),
    )
    op.create_table(
        "filed",
        sa.Column("story_id", ID, nullable=False),
        sa.Column("wording", sa.Text(), nullable=False),
        sa.Column("vector", sa.LargeBinary(), nullable=False),
        sa.Column("match_id", sa.BigInteger()),
        sa.Column("detached", sa.Boolean(), server_default="false", nullable=False),
        sa.Column("open", sa.Boolean(), nullable=False),
        sa.Column("filed_at", TIME, server_default=NOW, nullable=False),
        sa.ForeignKeyConstraint(["story_id"], ["badges.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("story_id"),
    )
    op.create_index("filed_match", "filed", ["match_id"], postgresql_where=sa.text("match_id IS NOT NULL"))
    op.create_index("filed_open", "filed", ["filed_at"], postgresql_where=sa.text("open"))
    op.create_table(
        "queue",
        sa.Column("story_id", ID, nullable=False),
        sa.Column("members", sa.ARRAY(ID), nullable=False),
        sa.Column("replies", sa.BigInteger(), nullable=False),
        sa.Column("reach", sa.Double(), nullable=False),
        sa.Column("speed", sa.Double(), nullable=False),
        sa.Column("selector", sa.Double(), nullable=False),
        sa.Column("entropy", sa.Double(), nullable=False),
        sa.Column("random", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["story_id"], ["badges.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("story_id"),
    )
    op.create_table(
        "sessions",
        sa.Column("token", sa.LargeBinary(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("expires_at", TIME, nullable=False),
        sa.ForeignKeyConstraint(["name"], ["accounts.name"]),
        sa.PrimaryKeyConstraint("token"),
    )
    op.create_table(
        "verdicts",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("state", sa.Text(), server_default="standing", nullable=False),
        sa.Column("rating", sa.Text(), nullable=False),
        sa.Column("claim", sa.Text()),
        sa.Column("quotes", sa.Boolean(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("publisher", sa.Text(), nullable=False),
        sa.Column("reviewer", sa.Text()),
        sa.Column("key", sa.Text()),
        sa.Column("story_id", ID),
        sa.Column("wording", sa.Text()),
        sa.Column("replaces", sa.BigInteger()),
        sa.Column("made_at", TIME, server_default=NOW, nullable=False),
        sa.Column("vector", sa.LargeBinary()),
        sa.Column("spread", sa.Boolean(), server_default="false", nullable=False),
        sa.ForeignKeyConstraint(["reviewer"], ["accounts.name"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("verdicts_key", "verdicts", ["key", "id"], postgresql_where=sa.text("key IS NOT NULL"))
    op.create_index(
        "verdicts_reviewed", "verdicts", ["reviewer", "id"], postgresql_where=sa.text("reviewer IS NOT NULL")
    )
    op.create_index("verdicts_story", "verdicts", ["story_id"], postgresql_where=sa.text("story_id IS NOT NULL"))
    op.create_index("verdicts_unspread", "verdicts", ["id"], postgresql_where=sa.text("NOT spread"))
    op.create_table(
        "history",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("at", TIME, server_default=NOW, nullable=False),
        sa.Column("account", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("verdict_id", sa.BigInteger()),
        sa.Column("story_id", ID),
        sa.ForeignKeyConstraint(["verdict_id"], ["verdicts.id"]),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "targets",
        sa.Column("name", ID, nullable=False),
        sa.Column("verdict_id", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["verdict_id"], ["verdicts.id"]),
        sa.PrimaryKeyConstraint("name", "verdict_id"),
    )
    op.create_index("targets_verdict", "targets", ["verdict_id"])
    op.add_column("badges", sa.Column("ruling", sa.Text()))
    op.add_column("leases", sa.Column("tries", sa.Integer(), server_default="1", nullable=False))
    op.add_column("leases", sa.Column("aside", sa.Boolean(), server_default="false", nullable=False))
    op.add_column("leases", sa.Column("fault", sa.Text()))
    op.create_index("leases_failed", "leases", ["expires_at"], postgresql_where=sa.text("tries >= 2"))
    op.execute(WORDS)
    op.add_column("workers", sa.Column("details", sa.JSON(), server_default="{}", nullable=False))
    op.add_column("workers", sa.Column("metrics", sa.JSON(), server_default="[]", nullable=False))
    op.drop_index("badges_bucket")
    op.create_index("badges_bucket", "badges", ["hash"], postgresql_include=["level", "ruling"])
    op.execute("INSERT INTO switch (withdrawn, unsent) VALUES (false, false)")
    op.execute("INSERT INTO inbox (story_id) SELECT id FROM badges ORDER BY scored_at")
    for statement in (SHOWN_BADGES, STORY_BADGES, APPEND_ONLY):
        op.execute(statement)
    for table in QUEUES:
        op.execute(f"ALTER TABLE {table} SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 500)")
