"""Store badge overrides: the level and the fact-check that are shown instead of the model's level."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, text

from threadcred.services.badges import outbox
from threadcred.stream.database import encode_json

_LOCK_BADGES = text("SELECT FROM badges WHERE id = ANY(:ids) ORDER BY id FOR NO KEY UPDATE")
_SET_OVERRIDES = text("""
    UPDATE badges SET (ruling, fact_check) = (new.level, new.fact_check::json)
    FROM json_to_recordset(:rows) new (story_id text, level text, fact_check text)
    WHERE badges.id = new.story_id RETURNING badges.id
""")


class BadgeOverride(NamedTuple):
    story_id: str
    level: str | None  # None removes the override
    fact_check: str | None  # JSON text, which is stored verbatim


def lock_badges(connection: Connection, story_ids: Collection[str]) -> None:
    """Lock the badges of `story_ids` until commit, in the same order as the scorer does."""
    connection.execute(_LOCK_BADGES, {"ids": list(story_ids)})


def set_overrides(connection: Connection, overrides: Sequence[BadgeOverride]) -> None:
    """Store `overrides`, and add their badges to the outbox. The caller has called `lock_badges`."""
    if overrides:
        rows = encode_json([override._asdict() for override in overrides])
        outbox.enqueue_badges(connection, connection.scalars(_SET_OVERRIDES, {"rows": rows}).all())
