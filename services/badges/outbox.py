"""Publish badges to Kafka. The transaction that changes a badge queues its story here, and a relay sends it."""

import time
from collections.abc import Collection
from contextlib import closing
from typing import NoReturn

from kafka import KafkaProducer
from sqlalchemy import Column, Connection, Engine, Table, Uuid, text

from threadcred.services.badges.schemas import WARNINGS
from threadcred.stream.cluster import Cluster
from threadcred.stream.database import Id, Listener, metadata, notify_listeners, run_transaction, try_advisory_lock

BATCH_SIZE = 1000
CHANNEL = "threadcred_outbox"
IDLE_SECONDS = 5.0
LINGER_SECONDS = 0.5  # sending many small batches would cost more than scoring them
# Postgres terminates a transaction that is idle for a minute, which releases this relay's lock.
DELIVERY_TIMEOUT_MS = 40_000

# It stores no badge content, so it is bounded by the story count while Kafka is down, and retains no erased quote.
outbox = Table(
    "outbox",
    metadata,
    Column("story_id", Id, primary_key=True),
    Column("version", Uuid, nullable=False),
)

_ENQUEUE_TEMPLATE = """
    INSERT INTO outbox SELECT id, gen_random_uuid() FROM {} ORDER BY id
    ON CONFLICT (story_id) DO UPDATE SET version = excluded.version
"""
_ENQUEUE = text(_ENQUEUE_TEMPLATE.format("unnest(CAST(:ids AS text[])) id"))
_ENQUEUE_ALL = text(_ENQUEUE_TEMPLATE.format("badges"))
# Setting the warning switch updates one row, however many badges it affects. The relay queues those badges later.
_CLEAR_SWITCH_UNSENT = text("UPDATE switch SET unsent = false WHERE unsent RETURNING true")
_ENQUEUE_WARNINGS = text(_ENQUEUE_TEMPLATE.format("badges WHERE coalesce(ruling, level) = ANY(:levels)"))
_QUEUED_BADGES = text("""
    SELECT story_id, version, (SELECT row_to_json(badge)::text FROM story_badges badge WHERE id = story_id)
    FROM outbox WHERE story_id > :after ORDER BY story_id LIMIT :limit
""")
# A row that a scorer is updating is kept, and sent again.
_DELETE_SENT = text("""
    DELETE FROM outbox WHERE story_id = ANY(ARRAY(
        SELECT locked.story_id FROM unnest(CAST(:ids AS text[]), CAST(:versions AS uuid[])) sent (id, version),
        LATERAL (
            SELECT story_id FROM outbox WHERE story_id = sent.id AND version = sent.version
            FOR UPDATE SKIP LOCKED) locked))
""")


def enqueue_badges(connection: Connection, story_ids: Collection[str]) -> None:
    """Queue the badges of `story_ids`, and notify the relays on commit."""
    if story_ids:
        connection.execute(_ENQUEUE, {"ids": list(story_ids)})
        notify_listeners(connection, CHANNEL)


def enqueue_all_badges(connection: Connection) -> None:
    connection.execute(_ENQUEUE_ALL)


class Relay:
    """Sends queued badges to Kafka.

    Any number of relays can share a database. A lock serializes them, so a story's badges reach the topic in order.
    """

    def __init__(self, engine: Engine, cluster: Cluster) -> None:
        self._engine, self._cluster = engine, cluster
        self._cursor = ""
        self._unconfirmed_ids: list[str] = []

    def run(self) -> NoReturn:
        """Send badges indefinitely. Raises KafkaError if one is not acknowledged, and can then be called again."""
        with (
            closing(
                KafkaProducer(
                    **self._cluster.get_client_options(), delivery_timeout_ms=DELIVERY_TIMEOUT_MS, linger_ms=20
                )
            ) as producer,
            closing(Listener(self._engine, CHANNEL)) as listener,
        ):
            while True:
                if not self.step(producer):
                    listener.wait(IDLE_SECONDS)
                elif not self._cursor:  # it has caught up
                    time.sleep(LINGER_SECONDS)

    def step(self, producer: KafkaProducer) -> bool:
        """Send one batch. Return False if there was nothing to send."""

        def send_in_transaction(connection: Connection) -> bool:
            # If the lock was lost during a batch, its badges may have been sent after another relay's newer ones.
            enqueue_badges(connection, self._unconfirmed_ids)
            if not try_advisory_lock(connection, outbox):
                return False
            if connection.scalar(_CLEAR_SWITCH_UNSENT):
                connection.execute(_ENQUEUE_WARNINGS, {"levels": list(WARNINGS)})
                return True
            rows = connection.execute(_QUEUED_BADGES, {"after": self._cursor, "limit": BATCH_SIZE}).all()
            self._unconfirmed_ids = list({*self._unconfirmed_ids, *(row.story_id for row in rows)})
            topic = self._cluster.badges_topic
            for future in [producer.send(topic, badge and badge.encode(), id_.encode()) for id_, _, badge in rows]:
                future.get()
            connection.execute(_DELETE_SENT, {"ids": [row[0] for row in rows], "versions": [row[1] for row in rows]})
            # The cursor cycles through the table, so that busy stories with low ids cannot starve the rest.
            had_cursor, self._cursor = bool(self._cursor), rows[-1].story_id if len(rows) == BATCH_SIZE else ""
            return had_cursor or bool(rows)

        did_work = run_transaction(self._engine, send_in_transaction, index_scans=True)
        self._unconfirmed_ids = []
        return did_work
