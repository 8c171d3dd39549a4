"""The Faust agent. It acknowledges a batch only after Postgres has committed it.

`async for` and `take()` acknowledge in a `finally`, even when the agent raises, so this one uses
`noack` on raw bytes, and never raises: it retries the batch, or exits the process.
"""

import asyncio
import logging
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any, NoReturn, cast

import faust
import uvloop
from faust.auth import Credentials
from kafka.errors import KafkaError
from sqlalchemy import Engine, event
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_fixed

from threadcred.stream import metrics
from threadcred.stream.cluster import Cluster
from threadcred.stream.graph import adoption
from threadcred.stream.ingest import driver, ledger
from threadcred.stream.ingest.store import RecordStore
from threadcred.stream.readers.payloads import Formats
from threadcred.stream.shutdown import schedule_exit

log = logging.getLogger(__name__)

BATCH_RECORDS = 500
BATCH_SECONDS = 0.2  # minimum interval between batches that are not full: a batch's overhead equals 200 events
HEARTBEAT_SECONDS = 3.1
PARTITION_CHECK_SECONDS = 5.0
RETRY_SECONDS = 1.0
SWEEP_SECONDS = 60.0


class _Worker(faust.Worker):
    logger = driver.FAUST_LOGGER

    async def on_stop(self) -> None:
        schedule_exit(0 if self._signal_stop_time else 1)  # Faust waits for its batch, even through an outage
        await super().on_stop()


def run_ingest(engine: Engine, cluster: Cluster, formats: Formats, send_heartbeat: Callable[[], object]) -> NoReturn:
    """Ingest until SIGTERM or SIGINT. `send_heartbeat` is called periodically while the worker can make progress."""
    loop = uvloop.new_event_loop()
    asyncio.set_event_loop(loop)
    with tempfile.TemporaryDirectory(prefix="threadcred-faust-") as data_directory:  # Faust requires one
        app = _create_app(cluster, data_directory)
        _Agent(app, engine, cluster, formats, send_heartbeat).register_tasks()
        worker = _Worker(app, loop=loop, quiet=True, override_logging=False, redirect_stdouts=False)
        worker.spinner = None
        # A new cluster logs this error once, while it creates the consumer offsets topic.
        logging.getLogger("aiokafka.consumer.group_coordinator").addFilter(
            lambda record: "GroupCoordinatorNotAvailableError" not in record.getMessage()
        )
        worker.execute_from_commandline()


def _create_app(cluster: Cluster, data_directory: str) -> faust.App:
    tls = cluster.create_ssl_context()
    credentials: Credentials | None = faust.SSLCredentials(tls) if tls else None
    if cluster.uses_sasl:
        account = {"username": cluster.kafka_username, "password": cluster.kafka_password}
        credentials = faust.SASLCredentials(**account, ssl_context=tls, mechanism=cluster.kafka_mechanism)
    app = faust.App(
        cluster.consumer_group,
        broker=[f"kafka://{broker}" for broker in cluster.addresses],
        broker_credentials=credentials,
        datadir=data_directory,
        web_enabled=False,
        topic_allow_declare=False,
        topic_disable_leader=True,
        table_standby_replicas=0,  # there are no tables, so partitions can be assigned round-robin
        consumer_auto_offset_reset="earliest",  # --start-offset is applied to the ledger
        broker_commit_interval=5.0,
        broker_session_timeout=15.0,  # seconds until a killed worker's partitions are reassigned
        broker_heartbeat_interval=5.0,
        stream_buffer_maxsize=BATCH_RECORDS,
    )
    app.transport = driver.Transport(app.conf.broker_consumer, app)
    return app


class _Agent:
    def __init__(
        self, app: faust.App, engine: Engine, cluster: Cluster, formats: Formats, send_heartbeat: Callable[[], object]
    ) -> None:
        self._app, self._topics, self._send_heartbeat = app, cluster.input_topics, send_heartbeat
        self._engine = engine.execution_options()  # the same pool, with event listeners that see only our statements
        self._store = RecordStore(self._engine, cluster, formats)
        self._consumer = cast(driver.Consumer, app.consumer)
        self._lock = asyncio.Lock()
        self._event_queue = asyncio.Queue[faust.EventT[bytes]](BATCH_RECORDS)
        self._has_progressed = self._is_retrying = False
        states = self._store.sync_partitions(at_end=cluster.start_offset == "latest")
        self._fetched_topic_ids = self._subscribed_topic_ids = _get_topic_ids(states)
        self._consumer.existing_topics = {topic for topic, _ in states}
        self._reset_count = self._store.reset_count

    def register_tasks(self) -> None:
        app = self._app

        @app.agent(app.topic(*self._topics, key_serializer="raw", value_serializer="raw", allow_empty=True))
        async def ingest(stream: Any) -> None:  # StreamT does not declare noack
            async for faust_event in stream.noack().events():
                await self._event_queue.put(faust_event)

        event.listen(self._engine, "after_cursor_execute", self._record_progress)
        app.on_rebalance_complete.connect(self._prepare_seek)
        app.task(self._store_batches)
        app.task(self._send_heartbeats)
        app.task(self._monitor_partitions)
        app.timer(SWEEP_SECONDS)(self._sweep_waiting_replies)

    async def _run_blocking[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Run `function` in a thread, so that the event loop keeps responding to Kafka. Retries on KafkaError."""
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(KafkaError), wait=wait_fixed(RETRY_SECONDS), before_sleep=self._record_retry
        )
        async with self._lock:
            try:
                result: T = await retrying(asyncio.to_thread, function, *arguments)
            except Exception:
                _exit_on_error()
            self._is_retrying = False
            return result

    def _record_retry(self, state: RetryCallState) -> None:
        log.warning("Kafka: %s; retrying", state.outcome and state.outcome.exception())
        self._is_retrying = True

    # `noack_take` would fetch nothing while a batch is stored, and wake ten times a second on an idle topic.
    async def _store_batches(self) -> None:
        while True:
            faust_events, start_time = [await self._event_queue.get(), *self._drain_queue()], time.monotonic()
            self._consumer.resume_prefetch()
            records = [cast(driver.Message, faust_event.message).record for faust_event in faust_events]
            await self._run_blocking(self._store.store_records, records, self._fetched_topic_ids)
            for faust_event, record in zip(faust_events, records, strict=True):
                if not record.is_placeholder:
                    metrics.INGEST_DELAY.observe(max(0.0, time.time() - record.timestamp_ms / 1000))
                faust_event.ack()
            if not (self._event_queue.full() or self._consumer.is_prefetch_full):
                await asyncio.sleep(start_time + BATCH_SECONDS - time.monotonic())

    def _drain_queue(self) -> list[faust.EventT[bytes]]:
        return [self._event_queue.get_nowait() for _ in range(self._event_queue.qsize())]

    async def _prepare_seek(self, *_: object, **__: object) -> None:
        """Faust calls this after a rebalance, before it seeks and fetches."""
        assignment = self._consumer.assignment()
        states = await self._run_blocking(self._store.sync_partitions)
        self._consumer.start_offsets = await self._run_blocking(self._store.get_start_offsets, assignment, states)
        for faust_event in self._drain_queue():  # it may be from a deleted topic, and is otherwise fetched again
            faust_event.ack()
        self._fetched_topic_ids = _get_topic_ids(states)
        self._consumer.resume_prefetch()

    async def _monitor_partitions(self) -> None:
        while True:  # `app.timer` would log a warning whenever a check waits for a long batch
            await asyncio.sleep(PARTITION_CHECK_SECONDS)
            await self._check_partitions()

    async def _check_partitions(self) -> None:
        """Subscribe again if topics or partitions have changed, and otherwise read what Faust has not delivered."""
        states = await self._run_blocking(self._store.sync_partitions)
        topic_ids = _get_topic_ids(states)
        if topic_ids != self._subscribed_topic_ids or self._store.reset_count != self._reset_count:
            self._subscribed_topic_ids, self._reset_count = topic_ids, self._store.reset_count
            self._consumer.existing_topics = {topic for topic, _ in states}
            log.info("The topics have changed; reading %d partitions", len(states))
            await self._consumer.subscribe(self._topics)
        elif not self._app.rebalancing and self._event_queue.empty():
            self._consumer.resume_prefetch()  # in case Faust dropped the prefetched records
            await self._run_blocking(self._store.read_trailing_gaps, self._consumer.assignment(), states)

    async def _sweep_waiting_replies(self) -> None:
        await self._run_blocking(adoption.sweep_waiting_replies, self._engine)

    def _record_progress(self, *_: object) -> None:
        self._has_progressed = True

    async def _send_heartbeats(self) -> None:
        """Send a heartbeat if a statement has completed since the last check, however long the current batch takes."""
        while not self._app.should_stop:
            is_idle = not self._lock.locked()
            if (is_idle or self._has_progressed) and not (self._is_retrying or self._app.rebalancing):
                self._has_progressed = False
                try:
                    await asyncio.to_thread(self._send_heartbeat)
                except Exception:
                    _exit_on_error()
            await asyncio.sleep(HEARTBEAT_SECONDS)


def _get_topic_ids(states: ledger.States) -> ledger.TopicIds:
    return {partition: state.topic_id for partition, state in states.items()}


def _exit_on_error() -> NoReturn:
    log.exception("Ingest is stopping; unstored records remain in Kafka")
    os._exit(1)
