"""Hidden posts, erasure without a scorer, Bluesky look-ups, leader leases, lost records and fact-check fingerprints."""

import hashlib
import html
import re

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

ID = sa.Text(collation="C")
TIME = sa.DateTime(timezone=True)
ENTITY = r"&(?:amp;)*(?:#\d{1,7}|#[xX][\da-fA-F]{1,6}|\w+);"
IMPORTED_WITH_ENTITIES = sa.text("""
    SELECT id, url, claim, reason, publisher FROM verdicts
    WHERE key IS NOT NULL AND concat(url, claim, reason, publisher) ~ :entity
""")
UPDATE_TEXT = sa.text("""
    UPDATE verdicts SET (url, claim, reason, publisher, key, vector, spread)
        = (:url, :claim, :reason, :publisher, :key, NULL, false)
    WHERE id = :id
""")


def upgrade() -> None:
    _add_visibility()
    _add_bluesky_checks()
    _add_leaders()
    _add_verdict_fingerprints()
    _add_lost_records()


def _add_visibility() -> None:
    op.create_table(
        "visibility",
        sa.Column("id", ID, nullable=False),
        sa.Column("is_author", sa.Boolean(), nullable=False),
        sa.Column("reason", ID, nullable=False),
        sa.Column("hidden", sa.Boolean(), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", "is_author", "reason"),
    )
    op.create_table(
        "quote_checks",
        sa.Column("number", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("story_id", ID, nullable=False),
        sa.Column("rescore", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("number"),
    )
    op.execute("ALTER TABLE quote_checks SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 500)")
    op.execute("INSERT INTO quote_checks (story_id, rescore) SELECT DISTINCT story_id, false FROM changes")


def _add_bluesky_checks() -> None:
    op.create_table(
        "account_checks",
        sa.Column("id", ID, primary_key=True),
        sa.Column("due_at", TIME, nullable=False),
        sa.Column("changed_at", TIME),
        sa.Column("checked_at", TIME),
        sa.Column("handle", ID),
    )
    op.create_index("account_checks_due", "account_checks", ["due_at"])
    op.create_index("account_checks_handle", "account_checks", ["handle"])
    op.create_table(
        "post_checks",
        sa.Column("id", ID, primary_key=True),
        sa.Column("due_at", TIME, nullable=False),
        sa.Column("changed_at", TIME, nullable=False),
    )
    op.create_index("post_checks_due", "post_checks", ["due_at"])
    op.execute("""
        INSERT INTO account_checks (id, due_at, handle)
        SELECT did, now(), max(handle) FROM (
            SELECT id, NULL FROM users WHERE starts_with(id, 'did:') AND NOT deleted
            UNION ALL SELECT split_part(story_id, '/', 3), split_part(name, '/', 3)
                FROM badge_names JOIN handle_checks USING (story_id) WHERE starts_with(name, 'at://')
        ) known (did, handle) GROUP BY did
    """)
    op.drop_column("handle_checks", "checked_at")


def _add_leaders() -> None:
    op.create_table(
        "leaders",
        sa.Column("role", sa.Text(), primary_key=True),
        sa.Column("token", sa.Uuid(), nullable=False),
        sa.Column("backend_pid", sa.Integer()),
        sa.Column("renewed_at", sa.DateTime(timezone=True), nullable=False),
    )


def _add_verdict_fingerprints() -> None:
    op.add_column("verdicts", sa.Column("fingerprint", sa.ARRAY(sa.BigInteger())))
    op.add_column("verdicts", sa.Column("quotation_hidden", sa.Boolean(), server_default="false", nullable=False))
    op.add_column("verdicts", sa.Column("scan_cursor", ID))
    op.add_column("verdicts", sa.Column("published_at", sa.DateTime(timezone=True)))
    op.add_column("filed", sa.Column("fingerprint", sa.BigInteger()))
    op.add_column("previews", sa.Column("story_id", ID))
    op.create_index(
        "verdicts_fingerprint",
        "verdicts",
        [sa.text("(fingerprint[1])")],
        postgresql_where=sa.text("fingerprint IS NOT NULL"),
    )
    op.create_index(
        "verdicts_scanning", "verdicts", ["scan_cursor"], postgresql_where=sa.text("scan_cursor IS NOT NULL")
    )
    op.create_index("filed_fingerprint", "filed", ["fingerprint"])
    op.execute("DELETE FROM previews")
    # The desk computes each story's fingerprint, and applies the verdicts that stopped at 20,000 stories.
    op.execute("INSERT INTO inbox (story_id) SELECT story_id FROM filed ORDER BY filed_at ON CONFLICT DO NOTHING")
    decode_imported_text()


def decode_imported_text() -> None:
    """`key` is the hash of the URL and claim, so it changes with them, or the next import would add a duplicate."""
    connection = op.get_bind()
    for verdict_id, *fields in connection.execute(IMPORTED_WITH_ENTITIES, {"entity": ENTITY}).all():
        url, claim, reason, publisher = (
            re.sub(ENTITY, lambda match: html.unescape(html.unescape(match[0])), field).strip() for field in fields
        )
        key = hashlib.sha256(f"{url} {claim}".encode()).hexdigest()
        values = {"id": verdict_id, "url": url, "claim": claim, "reason": reason, "publisher": publisher, "key": key}
        connection.execute(UPDATE_TEXT, values)


def _add_lost_records() -> None:
    op.add_column("offsets", sa.Column("topic_id", sa.Text()))
    op.add_column("offsets", sa.Column("end_offset", sa.BigInteger(), server_default="0", nullable=False))
    op.add_column("offsets", sa.Column("lost", sa.BigInteger(), server_default="0", nullable=False))
    op.add_column("offsets", sa.Column("lost_at", sa.DateTime(timezone=True)))
    op.alter_column("offsets", "moved_at", nullable=True)
    op.add_column("dead_letters", sa.Column("truncated", sa.Boolean(), server_default="false", nullable=False))
