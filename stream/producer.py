"""Send events to Kafka, batched many per record, because Faust's overhead is per record rather than per byte."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from types import TracebackType
from typing import Any, Self

import msgspec
from kafka import KafkaProducer
from kafka.errors import KafkaError, KafkaTimeoutError

from threadcred.stream import metrics
from threadcred.stream.cluster import Cluster
from threadcred.stream.events import Article, Event, Post, Unreadable
from threadcred.stream.readers.payloads import encode_dead_letter
from threadcred.stream.topics import create_topics

RECORD_BYTES = 32 * 2**10
MAX_RECORD_BYTES = 1_000_000  # just under Kafka's default limit
MAX_UNACKNOWLEDGED = 256
ACKNOWLEDGEMENT_TIMEOUT_SECONDS = 15  # per record; a broker failover takes about 10 seconds


class DeliveryError(KafkaError):  # type: ignore[misc]
    """Kafka did not acknowledge a record. The message gives the number of acknowledged events."""

    def __str__(self) -> str:
        return str(self.args[0])


class KafkaSender(KafkaProducer):  # type: ignore[misc]
    """A KafkaProducer that can be closed during an outage."""

    def flush(self, timeout: float | None = None) -> None:
        """Do nothing; wait on the futures instead. `close` calls this, and would raise before it stopped its thread."""


class Producer:
    """A clean exit from `with`, like `flush`, means that Kafka has acknowledged every event sent."""

    def __init__(self, cluster: Cluster | str) -> None:
        """`cluster` may be a string of broker addresses, in which case all other settings are the defaults."""
        self._cluster = Cluster(cluster) if isinstance(cluster, str) else cluster
        existing_topics = create_topics(self._cluster)
        self._topics = [name for name in self._cluster.input_topics if name in existing_topics]
        self._kafka = KafkaSender(
            **self._cluster.get_client_options(),
            delivery_timeout_ms=60_000,
            max_block_ms=1000 * ACKNOWLEDGEMENT_TIMEOUT_SECONDS,
        )
        self._buffers: defaultdict[str, bytearray] = defaultdict(bytearray)
        self._unacknowledged = deque[tuple[Any, int]]()  # each record's future and event count
        self._acknowledged_event_count = 0

    def send(self, event: Event) -> None:
        line = msgspec.json.encode(event) + b"\n"
        topic = _select_topic(event, self._cluster)
        if len(self._buffers[topic]) + len(line) > RECORD_BYTES:
            self._send_buffer(topic)
        self._buffers[topic] += line

    def send_raw(self, payload: bytes) -> None:
        """Send `payload` unchanged as one record, such as a platform's native payload."""
        self._send_record(self._cluster.comments_topic, payload)

    def send_unreadable(self, item: Unreadable) -> None:
        """Send `item`, which ingest stores as a dead letter with its reason."""
        self.send_raw(encode_dead_letter(item, MAX_RECORD_BYTES))

    def flush(self) -> None:
        """Raises DeliveryError, a KafkaError, if any record was not acknowledged."""
        for topic in list(self._buffers):
            self._send_buffer(topic)
        self._wait_for_acknowledgements()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        try:
            if error is None:
                self.flush()
        finally:
            self._kafka.close(timeout=1)

    def _send_buffer(self, topic: str) -> None:
        if buffer := self._buffers.pop(topic, None):
            self._send_record(topic, bytes(buffer), buffer.count(b"\n"))

    def _send_record(self, topic: str, value: bytes, event_count: int = 0) -> None:
        topic = topic if topic in self._topics else self._topics[0]  # any of them can carry any event
        try:
            # No key: the graph does not depend on order, and a viral story must not overload one partition.
            self._unacknowledged.append((self._kafka.send(topic, value), event_count))
        except KafkaError as error:
            raise self._describe_failure(error) from error
        if len(self._unacknowledged) >= MAX_UNACKNOWLEDGED:
            self._wait_for_acknowledgements()

    def _wait_for_acknowledgements(self) -> None:
        while self._unacknowledged:
            future, event_count = self._unacknowledged[0]
            try:
                future.get(ACKNOWLEDGEMENT_TIMEOUT_SECONDS)
            except KafkaError as error:
                raise self._describe_failure(error) from error
            self._unacknowledged.popleft()
            self._acknowledged_event_count += event_count
            metrics.PRODUCED_RECORDS.inc()

    def _describe_failure(self, error: KafkaError) -> DeliveryError:
        count = self._acknowledged_event_count + sum(n for future, n in self._unacknowledged if future.succeeded())
        is_timeout = isinstance(error, KafkaTimeoutError)
        cause = f"no answer for {ACKNOWLEDGEMENT_TIMEOUT_SECONDS} seconds" if is_timeout else error
        return DeliveryError(f"{cause}, after {count:,} events were acknowledged; sending them all again is safe")


def replay_events(events: Iterable[Event], speed: float, before_pause: Callable[[], object]) -> Iterator[Event]:
    """Yield `events` in time order, at `speed` times real time. All are read first, to sort them.

    An event with no timestamp, such as a deletion, takes the latest timestamp that precedes it in `events`.
    `before_pause` is called before each sleep.
    """
    timestamped: list[tuple[float, Event]] = []
    latest_timestamp = float("-inf")
    for event in events:
        timestamp = (event.updated_at or event.created_at).timestamp() if isinstance(event, Post) else latest_timestamp
        latest_timestamp = max(latest_timestamp, timestamp)
        timestamped.append((timestamp, event))
    timestamped.sort(key=lambda pair: pair[0])
    first_timestamp = next((timestamp for timestamp, event in timestamped if isinstance(event, Post)), 0.0)
    start_time = time.monotonic()
    for timestamp, event in timestamped:
        due_time = start_time + (timestamp - first_timestamp) / speed
        if due_time > time.monotonic():
            before_pause()
            time.sleep(max(0.0, due_time - time.monotonic()))
        yield event


def _select_topic(event: Event, cluster: Cluster) -> str:
    if isinstance(event, Article):
        return cluster.articles_topic
    return cluster.tweets_topic if isinstance(event, Post) and event.anchor_id is None else cluster.comments_topic
