"""Store Kafka records, and detect any that the consumer skipped.

During a rebalance Faust drops the records in its queues and acknowledges some of them unread, so its
commits can pass a record that no agent saw. The ledger in Postgres is authoritative instead: it advances
only over offsets that were stored, and any range that Faust skipped is read directly from Kafka.
Records that Kafka has removed by then are counted as lost.
"""

import logging
from collections import Counter, deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, partial
from itertools import batched

from sqlalchemy import Connection, Engine

from threadcred.stream import metrics
from threadcred.stream.cluster import Cluster
from threadcred.stream.database import run_transaction
from threadcred.stream.events import Delete, DeleteAuthor, Event, Ignored, Post, Unreadable
from threadcred.stream.graph.transactions import store_batch
from threadcred.stream.ingest import dead_letters, ledger
from threadcred.stream.ingest.ledger import Entry, TopicIds
from threadcred.stream.readers.payloads import DEFAULT_FORMATS, Formats, read_document
from threadcred.stream.records import MAX_VALUE_BYTES, Partition, Record
from threadcred.stream.topics import TopicReader

log = logging.getLogger(__name__)

EVENTS_PER_TRANSACTION = 2000
WRITER_THREADS = 2  # concurrent transactions, so that Postgres executes one while Python prepares the next
_TOO_LARGE_REASON = (
    f"the record is {{:,}} bytes uncompressed, over the limit of {MAX_VALUE_BYTES // 2**20} MB, and only its start is "
    "kept; send its events again in smaller records"
)


def store_events(engine: Engine, events: Sequence[Event]) -> None:
    """Store `events`. On return they are committed, and the replies that waited for them are adopted."""
    for start in range(0, len(events), EVENTS_PER_TRANSACTION):
        batch = events[start : start + EVENTS_PER_TRANSACTION]
        store_batch(engine, batch)
        metrics.STORED_EVENTS.inc(len(batch))


def get_deleted_ids(events: Iterable[Event]) -> list[str]:
    """Return the ids of the posts and authors that `events` delete."""
    deletions = (event for event in events if isinstance(event, Delete | DeleteAuthor))
    return [event.delete if isinstance(event, Delete) else event.delete_author for event in deletions]


class _WriteBuffers:
    """One event buffer per writer thread. A story's posts share a buffer, so writers rarely block each other."""

    def __init__(self, engine: Engine, writers: Sequence[ThreadPoolExecutor]) -> None:
        self._engine, self._writers = engine, writers
        self._pending_writes: deque[Future[None]] = deque()
        self.buffers: list[list[Event]] = [[] for _ in writers]

    def flush_full(self) -> None:
        for index, events in enumerate(self.buffers):
            if len(events) >= EVENTS_PER_TRANSACTION * 3 // 4:
                self._submit_buffer(index)
        while len(self._pending_writes) > 2 * WRITER_THREADS:
            self._pending_writes.popleft().result()

    def flush_all(self) -> None:
        if sum(map(len, self.buffers)) < EVENTS_PER_TRANSACTION // 4:  # not worth a second transaction
            self.buffers = [[event for events in self.buffers for event in events]]
        for index in range(len(self.buffers)):
            self._submit_buffer(index)
        while self._pending_writes:
            self._pending_writes.popleft().result()

    def _submit_buffer(self, index: int) -> None:
        self._pending_writes.append(self._writers[index].submit(store_events, self._engine, self.buffers[index]))
        self.buffers[index] = []


class RecordStore:
    """Blocks during a Postgres outage. Raises KafkaError if a gap cannot be read; calls are idempotent."""

    def __init__(self, engine: Engine, cluster: Cluster, formats: Formats = DEFAULT_FORMATS) -> None:
        self._engine, self._cluster, self._formats = engine, cluster, formats
        self._writers = [ThreadPoolExecutor(1) for _ in range(WRITER_THREADS)]
        self._previous_unstored: dict[Partition, range] = {}
        self.reset_count = 0  # of obsolete ledger entries, after each of which a consumer must seek again

    def store_records(self, records: Sequence[Record], topic_ids: TopicIds | None = None) -> None:
        """Store `records`. On return, they and all earlier records of their partitions are accounted for.

        `topic_ids` are the ids of the topics that they were fetched from. Events from a deleted topic are stored too.
        """
        topic_ids = topic_ids or {}
        entries = run_transaction(self._engine, ledger.read_entries)
        detached = {key for key, entry in entries.items() if not entry.matches_topic(topic_ids.get(key))}
        positions = {partition: entry.stored_to for partition, entry in entries.items()}
        next_offsets: dict[Partition, int] = {}
        start = 0
        for index, record in enumerate(records):
            if (partition := record[:2]) in detached:
                continue
            position = positions.get(partition, 0)
            if (first_offset := record.offset - record.skipped_count) > position:
                self._write_records(records[start:index], next_offsets, topic_ids)
                start, next_offsets = index, {}
                if not self._read_gap(partition, range(position, first_offset), topic_ids.get(partition)):
                    detached.add(partition)
                    continue
            positions[partition] = next_offsets[partition] = max(position, record.offset + 1)
        self._write_records(records[start:], next_offsets, topic_ids)

    def sync_partitions(self, *, at_end: bool = False) -> ledger.States:
        """Register new partitions and rewind those of re-created topics. `at_end` skips a new topic's records."""
        entries = run_transaction(self._engine, ledger.read_entries)
        states = self._reader.get_states()
        if states.keys() - entries.keys():
            run_transaction(self._engine, partial(ledger.register_partitions, states=states, at_end=at_end))
        for partition, state in ledger.find_obsolete_partitions(entries, states).items():
            self.reset_count += 1
            reset = partial(ledger.reset_partition, partition=partition, obsolete=entries[partition], state=state)
            if (lost_count := run_transaction(self._engine, reset)) is not None:
                log.warning("%s/%d was re-created or truncated; reading it from its start", *partition)
                _log_loss(partition, lost_count)
        run_transaction(self._engine, partial(ledger.record_end_offsets, states=states))
        return states

    def get_start_offsets(self, partitions: Collection[Partition], states: ledger.States) -> dict[Partition, int]:
        """Return the first unstored offset of each of `partitions`, and count the records that are lost before it."""
        entries = run_transaction(self._engine, ledger.read_entries)
        start_offsets = {}
        for partition in states.keys() & partitions:
            state, stored_to = states[partition], entries.get(partition, Entry()).stored_to
            if stored_to < state.offsets.start:
                self._record_loss(partition, state.topic_id, state.offsets.start)
            start_offsets[partition] = max(stored_to, state.offsets.start)
        return start_offsets

    def read_trailing_gaps(self, partitions: Collection[Partition], states: ledger.States) -> None:
        """Read the offsets that are still unstored since the last call: no later record reveals a trailing gap."""
        entries = run_transaction(self._engine, ledger.read_entries)
        unstored = {
            key: range(entries.get(key, Entry()).stored_to, state.offsets.stop) for key, state in states.items()
        }
        for partition, previous in self._previous_unstored.items():
            if previous and partition in partitions and unstored.get(partition, range(-1, 0)).start == previous.start:
                self._read_gap(partition, previous, states[partition].topic_id)
        self._previous_unstored = unstored

    @cached_property
    def _reader(self) -> TopicReader:
        return TopicReader(self._cluster)

    def _read_gap(self, partition: Partition, offsets: range, topic_id: str | None) -> bool:
        """Account for `offsets`. Returns False if they belong to a deleted topic or a truncated log."""
        log.debug("Reading offsets %d to %d of %s directly", offsets.start, offsets.stop, partition)
        state = self._reader.get_states().get(partition)
        if state is None or topic_id not in (None, state.topic_id) or offsets.stop > state.offsets.stop:
            return False
        if offsets.start < state.offsets.start:
            self._record_loss(partition, state.topic_id, min(state.offsets.start, offsets.stop))
        readable_offsets = offsets[max(0, state.offsets.start - offsets.start) :]
        for records, next_offset in self._reader.read(partition, readable_offsets):
            self._write_records(records, {partition: next_offset}, {partition: state.topic_id})
        return True

    def _record_loss(self, partition: Partition, topic_id: str | None, offset: int) -> None:
        record_loss = partial(ledger.record_lost, partition=partition, topic_id=topic_id, offset=offset)
        _log_loss(partition, run_transaction(self._engine, record_loss))

    def _write_records(
        self, records: Sequence[Record], next_offsets: Mapping[Partition, int], topic_ids: TopicIds
    ) -> None:
        if not records and not next_offsets:
            return
        write_buffers = _WriteBuffers(self._engine, self._writers)
        non_post_events: list[Event] = []
        ignored_counts = Counter[tuple[str, int, int]]()
        rejected: list[tuple[Record, Unreadable]] = []
        # Root posts first, so that fewer replies have to wait for one.
        for record in sorted(records, key=lambda record: record.topic != self._cluster.tweets_topic):
            if record.truncation:
                rejected.append(
                    (record, Unreadable(record.value, _TOO_LARGE_REASON.format(record.truncation.byte_count)))
                )
                continue
            is_empty = not record.is_placeholder
            for items in batched(read_document(record.value, "", self._formats), EVENTS_PER_TRANSACTION, strict=False):
                is_empty = False
                for item in items:
                    if isinstance(item, Post):
                        writer_index = hash(item.root_id or item.parent_id or item.id) % WRITER_THREADS
                        write_buffers.buffers[writer_index].append(item)
                    elif isinstance(item, Ignored):
                        ignored_counts[record[:3]] += 1
                    elif isinstance(item, Unreadable):
                        rejected.append((record, item))
                    else:
                        write_buffers.buffers[0].append(item)
                        non_post_events.append(item)
                write_buffers.flush_full()
                if len(rejected) >= EVENTS_PER_TRANSACTION:
                    self._write_dead_letters(rejected)
                    rejected = []
            if is_empty:
                ignored_counts[record[:3]] += 1
        write_buffers.flush_all()
        self._write_dead_letters(rejected)

        def update_ledger(connection: Connection) -> None:
            dead_letters.erase_payloads(connection, get_deleted_ids(non_post_events), ())
            ledger.advance_offsets(connection, next_offsets, ignored_counts, topic_ids)

        run_transaction(self._engine, update_ledger)

    def _write_dead_letters(self, rejected: Sequence[tuple[Record, Unreadable]]) -> None:
        if rejected:
            metrics.REJECTED_RECORDS.inc(len(rejected))
            candidate_ids = run_transaction(
                self._engine, partial(dead_letters.write_dead_letters, rejected=rejected, mapping=self._formats.mapping)
            )
            run_transaction(
                self._engine, partial(dead_letters.erase_payloads, deleted_ids=(), candidate_ids=candidate_ids)
            )


def _log_loss(partition: Partition, count: int) -> None:
    if count:
        log.error("Lost %d records of %s/%d: Kafka removed them before they were stored", count, *partition)
