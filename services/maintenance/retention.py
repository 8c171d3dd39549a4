"""Delete expired data in small batches: replies that never got a story and, if configured, old stories."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection, Engine, func, select

from threadcred.services.badges import reply_rates
from threadcred.services.badges import store as badges
from threadcred.services.scorer import leases, sums
from threadcred.stream.database import run_transaction
from threadcred.stream.graph import removal
from threadcred.stream.graph.comments import Comment
from threadcred.stream.graph.false_roots import dissolve_false_roots
from threadcred.stream.ingest import dead_letters, ledger

STORY_PAGE_SIZE = 2000
MIN_TOMBSTONE_TTL = timedelta(days=30)  # well above Kafka's default retention of 7 days


class RetentionPolicy(NamedTuple):
    waiting_ttl: timedelta
    story_ttl: timedelta | None = None  # None keeps stories indefinitely


def sweep_expired(engine: Engine, policy: RetentionPolicy) -> None:
    """Delete everything that has expired under `policy`.

    Ingest blocks during each batch and continues between batches. Several workers can sweep concurrently.
    """
    now: datetime = run_transaction(engine, lambda connection: connection.execute(select(func.now())).scalar_one())
    waiting_cutoff, story_cutoff = now - policy.waiting_ttl, now - policy.story_ttl if policy.story_ttl else None
    run_transaction(engine, reply_rates.delete_stale_rates)
    _remove_in_batches(engine, partial(removal.remove_waiting_replies, before=waiting_cutoff))
    for expired_ids, rootless_ids in _find_expired_stories(engine, story_cutoff, waiting_cutoff):
        _remove_stories(engine, rootless_ids, waiting_cutoff)
        if story_cutoff:
            _remove_stories(engine, expired_ids, story_cutoff)
    if story_cutoff:
        _remove_in_batches(
            engine, partial(removal.remove_tombstones, before=min(story_cutoff, now - MIN_TOMBSTONE_TTL))
        )
        while run_transaction(engine, partial(dead_letters.delete_expired, before=story_cutoff)):
            pass


def _find_expired_stories(
    engine: Engine, story_cutoff: datetime | None, waiting_cutoff: datetime
) -> Iterator[tuple[list[str], list[str]]]:
    """Yield pages of ids: stories older than `story_cutoff`, and stories with no root by `waiting_cutoff`.

    It pages by id, because an index on `grew_at` would add a write to every reply.
    """
    after = ""
    while True:
        read_page = partial(
            removal.list_story_expiry,
            story_cutoff=story_cutoff,
            waiting_cutoff=waiting_cutoff,
            after=after,
            limit=STORY_PAGE_SIZE,
        )
        if not (page := run_transaction(engine, read_page, index_scans=True)):
            return
        after = page[-1].id
        # An earlier release stored false roots as stories, which would otherwise expire here as rootless.
        dissolve_false_roots(engine, [row.id for row in page])
        yield [id_ for id_, is_expired, _ in page if is_expired], [id_ for id_, _, is_rootless in page if is_rootless]


def _remove_stories(engine: Engine, ids: Sequence[str], before: datetime) -> None:
    def remove_batch(connection: Connection) -> list[Comment]:
        # A story with a verdict never expires, nor do the threads that link an article with a verdict.
        ids_with_verdict = badges.get_ids_with_verdict(connection, ids)
        return removal.remove_threads(connection, [id_ for id_ in ids if id_ not in ids_with_verdict], before)

    def delete_empty_stories(connection: Connection) -> None:
        # Only a pending story can be leased after this check, and a pending story is not deleted.
        unleased_ids = set(ids) - leases.get_leased_ids(connection, ids)
        sums.delete_sums(connection, removal.delete_empty_stories(connection, unleased_ids, before))

    if ids:
        _remove_in_batches(engine, remove_batch)
        run_transaction(engine, delete_empty_stories, index_scans=True)


def _remove_in_batches(engine: Engine, remove_batch: Callable[[Connection], list[Comment]]) -> None:
    """Call `remove_batch` until it returns a partial batch, and count the expired posts in the ledger."""

    def remove_and_count(connection: Connection) -> int:
        rows = remove_batch(connection)
        ledger.record_expired(connection, sum(row.is_live for row in rows))
        return len(rows)

    while run_transaction(engine, remove_and_count, index_scans=True) == removal.BATCH_SIZE:
        pass
