"""The fact-checks' tables. `verdicts`, `targets` and `history` are primary data; `filed` is derived."""

from typing import Any

from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    ForeignKey,
    Identity,
    Index,
    LargeBinary,
    Table,
    Text,
    func,
    text,
)

from threadcred.services.accounts.store import accounts
from threadcred.services.badges.store import badges
from threadcred.stream.database import Id, metadata


def format_bytea(value: bytes) -> str:
    """Return `value` in Postgres's hex format, for a `bytea` column in a JSON parameter."""
    return f"\\x{value.hex()}"


def build_story_id_column() -> Column[Any]:
    """A primary key that references `badges`, so that the row is deleted with the story's badge."""
    return Column("story_id", Id, ForeignKey(badges.c.id, ondelete="CASCADE"), primary_key=True)


def build_timestamp_column(name: str) -> Column[Any]:
    return Column(name, DateTime(timezone=True), nullable=False, server_default=func.now())


verdicts = Table(
    "verdicts",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    Column("state", Text, nullable=False, server_default="standing"),  # or replaced, or undone
    Column("rating", Text, nullable=False),
    Column("claim", Text),  # null once the post that it quotes is deleted
    Column("quotes", Boolean, nullable=False),
    Column("reason", Text, nullable=False),
    Column("url", Text, nullable=False),
    Column("publisher", Text, nullable=False),
    Column("reviewer", Text, ForeignKey(accounts.c.name)),  # null if imported
    Column("key", Text),  # if imported: shared by the versions of one fact-check
    Column("story_id", Id),  # the story that was reviewed
    Column("wording", Text),  # its text version; the verdict does not apply after an edit
    Column("replaces", BigInteger),
    build_timestamp_column("made_at"),
    Column("vector", LargeBinary),  # of the claim, in float16
    Column("spread", Boolean, nullable=False, server_default="false"),  # the worker has propagated its current state
    Column("fingerprint", ARRAY(BigInteger)),  # of an erased quotation: see `fingerprints.Fingerprint`
    Column("quotation_hidden", Boolean, nullable=False, server_default="false"),  # the quoted post is hidden
    Column("scan_cursor", Id),  # during a scan of `filed`, the last story id that it has been compared with
    Column("published_at", DateTime(timezone=True)),  # if imported: its latest publication or modification
    Index("verdicts_fingerprint", text("(fingerprint[1])"), postgresql_where=text("fingerprint IS NOT NULL")),
    Index("verdicts_scanning", "scan_cursor", postgresql_where=text("scan_cursor IS NOT NULL")),
    Index("verdicts_story", "story_id", postgresql_where=text("story_id IS NOT NULL")),
    Index("verdicts_key", "key", "id", postgresql_where=text("key IS NOT NULL")),
    Index("verdicts_unspread", "id", postgresql_where=text("NOT spread")),
    Index("verdicts_reviewed", "reviewer", "id", postgresql_where=text("reviewer IS NOT NULL")),
)

# The stories that a verdict applies to directly. They need not have been ingested yet.
targets = Table(
    "targets",
    metadata,
    Column("name", Id, primary_key=True),
    Column("verdict_id", BigInteger, ForeignKey("verdicts.id"), primary_key=True),
    Index("targets_verdict", "verdict_id"),
)

# Append-only, enforced by a trigger. It contains no post text, so it is never subject to erasure.
history = Table(
    "history",
    metadata,
    Column("id", BigInteger, Identity(), primary_key=True),
    build_timestamp_column("at"),
    Column("account", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("verdict_id", BigInteger, ForeignKey("verdicts.id")),
    Column("story_id", Id),
)


indexed_stories = Table(
    "filed",
    metadata,
    build_story_id_column(),
    Column("wording", Text, nullable=False),
    Column("vector", LargeBinary, nullable=False),  # float16
    Column("match_id", BigInteger),  # the false verdict that it repeats
    Column("detached", Boolean, nullable=False, server_default="false"),  # a reviewer rejected the match
    Column("open", Boolean, nullable=False),  # no verdict covers the story
    build_timestamp_column("filed_at"),
    Column("fingerprint", BigInteger),  # `Fingerprint.words` of its text
    Index("filed_fingerprint", "fingerprint"),
    Index("filed_open", "filed_at", postgresql_where=text("open")),
    Index("filed_match", "match_id", postgresql_where=text("match_id IS NOT NULL")),
)
