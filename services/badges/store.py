"""Badge storage. The view `shown_badges` applies badge overrides and the operators' switch to the model's levels."""

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence

from sqlalchemy import JSON, BigInteger, Column, Connection, DateTime, Double, ForeignKey, Index, Table, Text, text
from sqlalchemy.dialects.postgresql import JSONB

from threadcred.services.badges import outbox, reply_rates
from threadcred.services.badges.quotes import check_quotes
from threadcred.services.badges.schemas import VERDICTS, Badge, Evidence, Level, Moment
from threadcred.stream.database import Id, encode_json, metadata

badges = Table(
    "badges",
    metadata,
    Column("id", Id, primary_key=True),
    Column("hash", Id, nullable=False),  # the id's SHA-256, in hex
    Column("level", Text, nullable=False),
    Column("reason", Text),
    Column("rule", Text, nullable=False),
    Column("p_false", Double, nullable=False),
    Column("p_rumour", Double, nullable=False),
    Column("comments", BigInteger, nullable=False),
    Column("evidence", JSON),
    Column("reliability", Double),
    Column("fact_check", JSON),  # the desk writes this and `ruling`; the scorer writes the other columns
    Column("history", JSONB, nullable=False, server_default="[]"),
    Column("model", Text, nullable=False),
    Column("scored_at", DateTime(timezone=True), nullable=False),
    Column("ruling", Text),  # the badge override: a level that is shown instead of the model's
    Index("badges_bucket", "hash", postgresql_include=["level", "ruling"]),
    Index("badges_model", "model"),
)

# Alternative ids by which a page can look up a story's badge.
badge_names = Table(
    "badge_names",
    metadata,
    Column("name", Id, primary_key=True),
    Column("hash", Id, nullable=False),
    Column("story_id", Id, ForeignKey("badges.id", ondelete="CASCADE"), nullable=False),
    Index("badge_names_bucket", "hash"),
    Index("badge_names_story", "story_id"),
)

# Bluesky posts, and when their author's handle is to be looked up.
handle_checks = Table(
    "handle_checks",
    metadata,
    Column("story_id", Id, ForeignKey("badges.id", ondelete="CASCADE"), primary_key=True),
    Column("due_at", DateTime(timezone=True)),
    Index("handle_checks_due", "due_at", postgresql_where=text("due_at IS NOT NULL")),
)

MAX_HISTORY_ENTRIES = 20
MIN_HISTORY_CHANGE = 0.02  # the change in p_rumour that adds a history entry

_BLUESKY_POST_PATTERN = re.compile(
    r"at://did:(plc:[a-z0-9]+|web:[a-zA-Z0-9.%-]*[a-zA-Z0-9])/app\.bsky\.feed\.post/[^/]+"
)

# Excludes `id`: assigning a key column, even its current value, blocks writes to every row that references it.
_SCORER_COLUMNS = [name for name in Badge.model_fields if name not in ("id", "fact_check")]
_COMPARED_COLUMNS = ", ".join(f"{{0}}.{name}::text" for name in _SCORER_COLUMNS if name != "scored_at")
_ASSIGNMENTS = ", ".join(f"{name} = excluded.{name}" for name in _SCORER_COLUMNS)
_UPSERT_BADGES = text(f"""
    INSERT INTO badges SELECT * FROM json_populate_recordset(NULL::badges, :rows)
    ON CONFLICT (id) DO UPDATE SET {_ASSIGNMENTS},
        history = CASE
            WHEN badges.level = excluded.level
                AND abs(excluded.p_rumour - (badges.history -> -1 ->> 'p_rumour')::float8) < {MIN_HISTORY_CHANGE}
                THEN badges.history
            WHEN jsonb_array_length(badges.history) < {MAX_HISTORY_ENTRIES} THEN badges.history || excluded.history
            ELSE (badges.history - 1) || excluded.history
        END
        WHERE ({_COMPARED_COLUMNS.format("badges")}) IS DISTINCT FROM ({_COMPARED_COLUMNS.format("excluded")})
    RETURNING id
""")
_INSERT_NAMES = """
    INSERT INTO badge_names SELECT name, encode(sha256(convert_to(name, 'UTF8')), 'hex'), id FROM ({}) named (id, name)
    ON CONFLICT DO NOTHING
"""
_INSERT_ALIAS_NAMES = text(_INSERT_NAMES.format("SELECT post_id, alias FROM aliases WHERE post_id = ANY(:ids)"))
_INSERT_HANDLE_NAMES = text(
    _INSERT_NAMES.format(
        "SELECT key, value FROM json_each_text(:names) JOIN badges ON id = key FOR KEY SHARE OF badges"
    )
)
_DELETE_HANDLE_NAMES = text("DELETE FROM badge_names WHERE story_id = ANY(:ids) AND starts_with(name, 'at://')")
_SCHEDULE_HANDLE_CHECKS = text(
    "INSERT INTO handle_checks SELECT unnest(CAST(:ids AS text[])), now() ON CONFLICT DO NOTHING"
)
_DELETE_BADGES = text("DELETE FROM badges WHERE id = ANY(:ids) RETURNING id")
_LOCK_EVIDENCE = text("SELECT id, evidence FROM badges WHERE id = ANY(:ids) ORDER BY id FOR NO KEY UPDATE")
_SET_EVIDENCE = text("UPDATE badges SET evidence = value FROM json_each(:evidence) WHERE id = key")
_SELECT_LEVELS = text("SELECT id, level FROM badges WHERE id = ANY(:ids)")
_WITH_VERDICT = text("""
    SELECT story FROM unnest(CAST(:ids AS text[])) story WHERE (
        SELECT 1 FROM badges
        WHERE id = ANY(ARRAY[story, (SELECT article_id FROM posts WHERE id = story)]) AND ruling = ANY(:verdicts)
        LIMIT 1
    ) IS NOT NULL
""")


def publish_badges(connection: Connection, new_badges: Sequence[Badge]) -> None:
    """Upsert `new_badges`. One that equals the stored badge, apart from `scored_at`, is not a change."""
    reply_rates.update_reply_rates(connection, {badge.id: badge.comments for badge in new_badges if badge.comments})
    rows = [badge.model_dump() for badge in sorted(new_badges, key=lambda badge: badge.id)]  # the desk's lock order
    for row in rows:
        row["hash"] = hashlib.sha256(row["id"].encode()).hexdigest()
        row["history"] = [{name: row[name] for name in Moment.model_fields}]
    changed_ids = connection.scalars(_UPSERT_BADGES, {"rows": encode_json(rows)}).all()
    connection.execute(_INSERT_ALIAS_NAMES, {"ids": [badge.id for badge in new_badges]})
    if bluesky_ids := [id_ for id_ in changed_ids if _BLUESKY_POST_PATTERN.fullmatch(id_)]:
        connection.execute(_SCHEDULE_HANDLE_CHECKS, {"ids": bluesky_ids})
    outbox.enqueue_badges(connection, changed_ids)


def withdraw_badges(connection: Connection, ids: Collection[str]) -> None:
    outbox.enqueue_badges(connection, connection.scalars(_DELETE_BADGES, {"ids": list(ids)}).all())


def redact_badges(connection: Connection, ids: Collection[str]) -> set[str]:
    """Remove stale quotes from the badges of `ids`, withdraw those whose root is gone, and return the withdrawn ids.

    The caller holds the stories' row locks.
    """
    rows = connection.execute(_LOCK_EVIDENCE, {"ids": list(ids)})
    stored_evidence = {id_: evidence and Evidence(**evidence) for id_, evidence in rows}
    allowed_evidence = check_quotes(connection, stored_evidence)
    if changed_evidence := {
        id_: evidence.model_dump()
        for id_, evidence in allowed_evidence.items()
        if evidence and evidence != stored_evidence[id_]
    }:
        connection.execute(_SET_EVIDENCE, {"evidence": encode_json(changed_evidence)})
        outbox.enqueue_badges(connection, changed_evidence)
    withdraw_badges(connection, withdrawn_ids := stored_evidence.keys() - allowed_evidence.keys())
    return withdrawn_ids


def set_handle_names(connection: Connection, names: Mapping[str, str | None]) -> None:
    """Replace each Bluesky story's handle-based name with its value in `names`. None removes the name."""
    connection.execute(_DELETE_HANDLE_NAMES, {"ids": list(names)})
    connection.execute(_INSERT_HANDLE_NAMES, {"names": encode_json({id_: name for id_, name in names.items() if name})})


def get_model_levels(connection: Connection, ids: Collection[str]) -> dict[str, Level]:
    """Return the model's level for each of `ids` that has a badge, ignoring badge overrides."""
    return dict(connection.execute(_SELECT_LEVELS, {"ids": list(ids)}).all())


def get_ids_with_verdict(connection: Connection, ids: Collection[str]) -> set[str]:
    """Return those of `ids` whose badge shows a verdict, or whose root links an article whose badge does."""
    return set(connection.scalars(_WITH_VERDICT, {"ids": list(ids), "verdicts": list(VERDICTS)}))
