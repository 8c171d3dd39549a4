"""Store verdicts and their history, and apply them to badges."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, Row, func, select, text

from threadcred.services.badges import match_queue
from threadcred.services.badges.match_queue import CHANNEL
from threadcred.services.factchecks import badge_overrides, tables
from threadcred.stream.database import notify_listeners

Rating = Literal["false", "misleading", "true", "satire", "inconclusive"]
StoredRating = Rating | Literal["unknown"]  # an imported rating that is not understood, which has no effect

HISTORY_PAGE_SIZE = 50

_SET_STATE = text("""
    UPDATE verdicts SET state = :state, spread = false, scan_cursor = NULL WHERE id = ANY(CAST(:ids AS bigint[]))
""")
# ARRAY makes `badge_names` an index lookup; a join scans it, even for one verdict, unless `targets` has been analyzed.
_AFFECTED_STORY_IDS = text("""
    WITH target_names AS (SELECT name FROM targets WHERE verdict_id = ANY(CAST(:ids AS bigint[])))
    TABLE target_names UNION SELECT story_id FROM badge_names WHERE name = ANY(ARRAY(TABLE target_names))
    UNION SELECT story_id FROM filed WHERE match_id = ANY(CAST(:ids AS bigint[]))
""")
_HISTORY = text(f"""
    SELECT history.*, rating, claim, state, reviewer FROM history LEFT JOIN verdicts ON verdicts.id = verdict_id
    WHERE history.id < :before ORDER BY history.id DESC LIMIT {HISTORY_PAGE_SIZE}
""")
_RECENT_VERDICT = text("""
    SELECT * FROM (SELECT * FROM verdicts WHERE reviewer = :name ORDER BY id DESC LIMIT 1) latest
    WHERE state = 'standing' AND made_at > now() - interval '10 minutes'
""")
_COVERING_VERDICT_ID = text("""
    SELECT coalesce(
        (SELECT max(verdict_id) FROM targets JOIN verdicts ON id = verdict_id WHERE name = :id AND state = 'standing'),
        (SELECT match_id FROM filed WHERE story_id = :id))
""")


class Verdict(NamedTuple):
    rating: StoredRating
    claim: str | None  # None if it quoted a post that is deleted or hidden
    reason: str
    url: str
    publisher: str
    published_at: datetime | None = None


def get_verdict(connection: Connection, verdict_id: int) -> Row[Any] | None:
    return connection.execute(tables.verdicts.select().where(tables.verdicts.c.id == verdict_id)).first()


def get_standing_verdict(connection: Connection, story_id: str) -> Row[Any] | None:
    """Return the standing verdict from a review of `story_id`, if there is one."""
    return connection.execute(tables.verdicts.select().filter_by(story_id=story_id, state="standing")).first()


def get_recent_verdict(connection: Connection, reviewer: str) -> Row[Any] | None:
    """Return the latest verdict of `reviewer`, if it stands and is under 10 minutes old."""
    return connection.execute(_RECENT_VERDICT, {"name": reviewer}).first()


def find_covering_verdict_id(connection: Connection, story_id: str) -> int | None:
    """Return the id of the latest standing verdict that targets `story_id`, or else of the verdict that it matches."""
    verdict_id: int | None = connection.scalar(_COVERING_VERDICT_ID, {"id": story_id})
    return verdict_id


def set_state(connection: Connection, verdict_ids: Sequence[int], state: str) -> None:
    connection.execute(_SET_STATE, {"ids": list(verdict_ids), "state": state})
    apply_verdicts(connection, verdict_ids)


def apply_verdicts(connection: Connection, verdict_ids: Sequence[int]) -> None:
    """Update the badges of these verdicts' targets and existing matches now. The worker then finds further matches."""
    story_ids = find_affected_stories(connection, verdict_ids)
    badge_overrides.update_badge_overrides(connection, story_ids)
    match_queue.enqueue_stories(connection, story_ids)
    notify_listeners(connection, CHANNEL)


def find_affected_stories(connection: Connection, verdict_ids: Sequence[int]) -> Sequence[str]:
    return connection.scalars(_AFFECTED_STORY_IDS, {"ids": list(verdict_ids)}).all()


def record_history(
    connection: Connection, account: str, action: str, verdict_id: int | None = None, story_id: str | None = None
) -> None:
    connection.execute(
        tables.history.insert().values(account=account, action=action, verdict_id=verdict_id, story_id=story_id)
    )


def get_last_history_id(connection: Connection) -> int:
    """Return the id of the latest history entry, or 0 if there is none."""
    return connection.scalar(select(func.max(tables.history.c.id))) or 0


def list_history(connection: Connection, before: int) -> Sequence[Row[Any]]:
    return connection.execute(_HISTORY, {"before": before}).all()


def insert_verdict(
    connection: Connection,
    reviewer: str,
    verdict: Verdict,
    story_ids: Collection[str],
    is_quotation: bool,
    extra_columns: dict[str, Any],
) -> int:
    statement = tables.verdicts.insert().values(
        reviewer=reviewer, quotes=is_quotation, **verdict._asdict(), **extra_columns
    )
    verdict_id: int = connection.execute(statement.returning(tables.verdicts.c.id)).scalar_one()
    for story_id in story_ids:
        connection.execute(tables.targets.insert().values(name=story_id, verdict_id=verdict_id))
    apply_verdicts(connection, [verdict_id])
    record_history(connection, reviewer, "rated", verdict_id, extra_columns.get("story_id"))
    return verdict_id
