"""The queue of pending stories. A lease is a row, not a lock, so ingest never waits while a model runs."""

import math
from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import Any, NamedTuple
from uuid import UUID, uuid4

from sqlalchemy import Connection, Row, select, text

from threadcred.services.scorer import tables
from threadcred.stream.database import match_ids, notify_listeners
from threadcred.stream.graph.changes import PENDING_CHANNEL, count_pending_stories
from threadcred.stream.graph.moderation import quote_checks

MAX_STORIES = 64
MIN_STORIES = 8  # a smaller batch is not worth splitting between worker threads
LEASE_DURATION = timedelta(seconds=15)  # how long a killed scorer's stories stay leased
# A story that crashes the model fails its whole batch, and may kill the process. So a story whose batches keep failing
# is retried in isolation, and then quarantined.
ISOLATE_AFTER_ATTEMPTS = 2
QUARANTINE_AFTER_ATTEMPTS = 5
QUARANTINE_DURATION = timedelta(hours=6)

_PENDING_TEMPLATE = f"""
    SELECT id FROM stories
    WHERE pending_since IS NOT NULL
        AND NOT EXISTS (
            SELECT FROM leases WHERE story_id = stories.id
                AND (expires_at > now() OR tries >= {ISOLATE_AFTER_ATTEMPTS}))
    ORDER BY pending_since {{}} FOR NO KEY UPDATE SKIP LOCKED
"""
_ACQUIRE = text(f"""
    WITH oldest AS ({_PENDING_TEMPLATE.format("LIMIT :limit - :newest")}),
        newest AS ({_PENDING_TEMPLATE.format("DESC LIMIT :newest")})
    INSERT INTO leases AS lease (story_id, token, expires_at)
    SELECT id, :token, now() + :duration FROM (TABLE oldest UNION TABLE newest) due
    ON CONFLICT (story_id) DO UPDATE
        SET token = excluded.token, expires_at = excluded.expires_at, tries = lease.tries + 1
        WHERE lease.expires_at <= now()
    RETURNING story_id
""")
_HAS_FAILED = f"tries >= {ISOLATE_AFTER_ATTEMPTS} AND expires_at <= now()"
_QUARANTINE = text(f"""
    UPDATE leases SET aside = true, expires_at = now() + :duration, tries = {QUARANTINE_AFTER_ATTEMPTS - 1}
    WHERE {_HAS_FAILED} AND tries >= {QUARANTINE_AFTER_ATTEMPTS} RETURNING story_id
""")
_ACQUIRE_ISOLATED = text(f"""
    UPDATE leases SET token = :token, expires_at = now() + :duration, tries = tries + 1, aside = false
    WHERE story_id = (
        SELECT story_id FROM leases WHERE {_HAS_FAILED} AND tries < {QUARANTINE_AFTER_ATTEMPTS}
        LIMIT 1 FOR UPDATE SKIP LOCKED)
    RETURNING story_id
""")
_QUARANTINED_STORIES = text("""
    SELECT story_id, coalesce(fault, 'The scorer died or hung') AS fault FROM leases WHERE aside ORDER BY 1 LIMIT 200
""")
_END_QUARANTINE = text("UPDATE leases SET expires_at = now() WHERE aside AND story_id = :id")
_IS_HELD = "story_id = ANY(:ids) AND token = :token"
_RENEW = text(f"UPDATE leases SET expires_at = now() + :duration WHERE {_IS_HELD}")
_RELEASE = text(f"DELETE FROM leases WHERE {_IS_HELD}")
_RECORD_FAILURE = text(f"""
    UPDATE leases SET expires_at = now(), tries = greatest(tries, {ISOLATE_AFTER_ATTEMPTS}), fault = :error
    WHERE {_IS_HELD}
""")
# Without this condition, a quarantined story would be selected forever.
_NOT_LEASED = "NOT EXISTS (SELECT FROM leases WHERE story_id = badges.id)"
# Two ranges rather than <>, which no index can serve.
_SELECT_OUTDATED_IDS = text(f"""
    (SELECT id FROM badges WHERE model < :model AND {_NOT_LEASED} LIMIT :limit)
    UNION ALL (SELECT id FROM badges WHERE model > :model AND {_NOT_LEASED} LIMIT :limit)
""")


class Lease(NamedTuple):
    token: UUID
    ids: list[str]


def acquire_lease(connection: Connection, limit: int, thread_count: int) -> Lease:
    """Lease up to one worker thread's share of the pending stories that are not leased. The lease may be empty.

    Most of the stories are those that have been pending longest. A quarter are the newest, so that a new story bypasses
    a backlog.
    """
    token, pending_count = uuid4(), count_pending_stories(connection, limit * thread_count)
    if not pending_count:
        return Lease(token, [])
    limit = max(MIN_STORIES, math.ceil(pending_count / thread_count))
    ids = connection.scalars(
        _ACQUIRE, {"token": token, "duration": LEASE_DURATION, "limit": limit, "newest": limit // 4}
    )
    return Lease(token, list(ids))


def acquire_isolated_lease(connection: Connection) -> Lease:
    """Lease one story whose batches have failed, if there is one. Quarantine any that have no attempts left."""
    # The quote check erases the vectors of any posts that were deleted during the failed batches.
    quote_checks.enqueue_stories(connection, connection.scalars(_QUARANTINE, {"duration": QUARANTINE_DURATION}).all())
    token = uuid4()
    return Lease(token, list(connection.scalars(_ACQUIRE_ISOLATED, {"token": token, "duration": LEASE_DURATION})))


def record_failure(connection: Connection, lease: Lease, error: str) -> None:
    """Expire `lease` and record `error`, so that each of its stories is retried in isolation."""
    connection.execute(_RECORD_FAILURE, lease._asdict() | {"error": error})


def list_quarantined_stories(connection: Connection) -> Sequence[Row[Any]]:
    return connection.execute(_QUARANTINED_STORIES).all()


def retry_story(connection: Connection, story_id: str) -> None:
    """End the quarantine of `story_id` now, and notify the scorers."""
    connection.execute(_END_QUARANTINE, {"id": story_id})
    notify_listeners(connection, PENDING_CHANNEL)


def renew_lease(connection: Connection, lease: Lease) -> None:
    connection.execute(_RENEW, lease._asdict() | {"duration": LEASE_DURATION})


def release_lease(connection: Connection, lease: Lease) -> bool:
    """Delete `lease`, and return whether all of it was still held. Only then may this transaction write scores."""
    return connection.execute(_RELEASE, lease._asdict()).rowcount == len(lease.ids)


def get_leased_ids(connection: Connection, story_ids: Collection[str]) -> set[str]:
    """Return those of `story_ids` that have a lease, including an expired or quarantined one."""
    story_id = tables.leases.c.story_id
    return set(connection.scalars(select(story_id).where(match_ids(story_id, story_ids))))


def get_outdated_story_ids(connection: Connection, model: str, limit: int) -> list[str]:
    """Return unleased stories scored by a model other than `model`: up to `limit` on each side of it in sort order."""
    return list(connection.scalars(_SELECT_OUTDATED_IDS, {"model": model, "limit": limit}))
