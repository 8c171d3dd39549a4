"""The offset ledger: each partition's stored offset, and the counts of ignored, lost and expired records."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import BigInteger, Column, Connection, DateTime, Integer, Table, Text, func, select, text

from threadcred.stream.database import encode_json, metadata
from threadcred.stream.records import Partition
from threadcred.stream.topics import PartitionState

offsets = Table(
    "offsets",
    metadata,
    Column("topic", Text, primary_key=True),
    Column("partition", Integer, primary_key=True),
    Column("stored_to", BigInteger, nullable=False),  # every record before this offset is accounted for
    Column("ignored", BigInteger, nullable=False),
    Column("counted_to", BigInteger, nullable=False),  # so that a replay does not count a notice again
    Column("moved_at", DateTime(timezone=True), server_default=func.now()),  # null until a record is stored
    Column("topic_id", Text),  # the offsets refer to this incarnation of the topic; null if unknown
    Column("end_offset", BigInteger, nullable=False, server_default="0"),  # the highest that was observed
    Column("lost", BigInteger, nullable=False, server_default="0"),
    Column("lost_at", DateTime(timezone=True)),
)

totals = Table("totals", metadata, Column("name", Text, primary_key=True), Column("total", BigInteger, nullable=False))

TopicIds = Mapping[Partition, str | None]

_ADD_EXPIRED = text("""
    INSERT INTO totals VALUES ('expired', :count) ON CONFLICT (name) DO UPDATE SET total = totals.total + :count
""")
_ADVANCE = text("""
    WITH reached AS (
        SELECT * FROM json_to_recordset(:rows)
            input_row (topic text, partition int, topic_id text, stop bigint, notices bigint[], counts bigint[]))
    INSERT INTO offsets AS old (topic, partition, topic_id, stored_to, ignored, counted_to)
    SELECT topic, partition, topic_id, stop, (SELECT coalesce(sum(n), 0) FROM unnest(counts) n), stop FROM reached
    ON CONFLICT (topic, partition) DO UPDATE SET
        stored_to = greatest(old.stored_to, excluded.stored_to),
        moved_at = now(),
        ignored = old.ignored + (
            SELECT coalesce(sum(n), 0) FROM reached, unnest(notices, counts) notice_count (notice, n)
            WHERE (topic, partition) = (old.topic, old.partition) AND notice >= old.counted_to),
        counted_to = greatest(old.counted_to, excluded.counted_to)
    WHERE (old.topic_id <> excluded.topic_id) IS NOT TRUE
""")
_SELECT_ENTRIES = text("""
    SELECT topic, partition, topic_id, stored_to, end_offset, lost, extract(epoch FROM now() - lost_at)::float8
    FROM offsets
""")
_REGISTER = text("""
    INSERT INTO offsets (topic, partition, topic_id, stored_to, counted_to, ignored, moved_at)
    VALUES (:topic, :partition, :topic_id, :offset, :offset, 0, NULL)
""")
_RESET = text("""
    UPDATE offsets SET topic_id = :topic_id, stored_to = :offset, counted_to = :offset, end_offset = 0,
        lost = lost + :lost, lost_at = CASE WHEN :lost > 0 THEN now() ELSE lost_at END
    WHERE (topic, partition) = (:topic, :partition)
""")
_UPDATE_END_OFFSET = text("""
    UPDATE offsets SET topic_id = :topic_id, end_offset = greatest(end_offset, :offset)
    WHERE (topic, partition) = (:topic, :partition) AND coalesce(topic_id = :topic_id, topic_id IS NULL)
""")
_LOCK_POSITION = text("""
    SELECT stored_to FROM offsets
    WHERE (topic, partition) = (:topic, :partition) AND (topic_id <> :topic_id) IS NOT TRUE FOR UPDATE
""")
_ADD_LOST = text("""
    UPDATE offsets SET stored_to = :offset, lost = lost + :offset - stored_to, lost_at = now()
    WHERE (topic, partition) = (:topic, :partition)
""")


class Entry(NamedTuple):
    """A partition's row in `offsets`."""

    topic_id: str | None = None
    stored_to: int = 0
    end_offset: int = 0
    lost_count: int = 0
    seconds_since_loss: float | None = None

    def matches_topic(self, topic_id: str | None) -> bool:
        return self.topic_id is None or topic_id is None or self.topic_id == topic_id

    def is_obsolete(self, state: PartitionState) -> bool:
        """Whether the topic was re-created or its log truncated. `state` must have been read after this entry."""
        return not self.matches_topic(state.topic_id) or self.stored_to > state.high_watermark

    @property
    def unread_count(self) -> int:
        return max(0, self.end_offset - self.stored_to)


Entries = Mapping[Partition, Entry]
States = Mapping[Partition, PartitionState]


def read_entries(connection: Connection) -> dict[Partition, Entry]:
    return {(topic, partition): Entry(*columns) for topic, partition, *columns in connection.execute(_SELECT_ENTRIES)}


def get_idle_seconds(connection: Connection) -> float | None:
    """Return the seconds since a record was last stored, or None if none has been."""
    seconds = connection.scalar(select(func.extract("epoch", func.now() - func.max(offsets.c.moved_at))))
    return None if seconds is None else float(seconds)


def get_unstored_offsets(entries: Entries, states: States) -> dict[Partition, range]:
    """Return the offsets that Kafka can serve and the database has yet to account for."""
    unstored = {}
    for partition, state in states.items():
        entry = entries.get(partition, Entry())
        start = state.offsets.start if entry.is_obsolete(state) else max(entry.stored_to, state.offsets.start)
        unstored[partition] = range(start, state.offsets.stop)
    return unstored


def find_obsolete_partitions(entries: Entries, states: States) -> dict[Partition, PartitionState]:
    """Return the state of each partition whose entry is obsolete: an empty one if a re-created topic lacks it."""
    topic_ids = {topic: state.topic_id for (topic, _), state in states.items()}
    obsolete = {}
    for partition, entry in entries.items():
        if state := states.get(partition):
            if entry.is_obsolete(state):
                obsolete[partition] = state
        elif not entry.matches_topic(topic_id := topic_ids.get(partition[0])):
            obsolete[partition] = PartitionState(topic_id, range(0), 0)
    return obsolete


def count_pending_losses(entries: Entries, states: States, topics: Collection[str]) -> int:
    """Count the unread records that Kafka has removed from `topics` and that no `lost_count` includes yet."""
    count = 0
    for partition, entry in entries.items():
        if (state := states.get(partition)) is None:
            count += entry.unread_count if partition[0] in topics else 0
        elif not entry.matches_topic(state.topic_id):
            count += entry.unread_count + state.offsets.start
        else:
            count += max(0, state.offsets.start - entry.stored_to)
    return count


def advance_offsets(
    connection: Connection,
    next_offsets: Mapping[Partition, int],
    ignored_counts: Mapping[tuple[str, int, int], int],
    topic_ids: TopicIds,
) -> None:
    """Advance each partition to its offset in `next_offsets`, unless its row has another topic id.

    `ignored_counts` holds the number of ignored notices by topic, partition and offset.
    """
    notices = defaultdict[Partition, dict[int, int]](dict)
    for (topic, partition_index, offset), count in ignored_counts.items():
        notices[topic, partition_index][offset] = count
    rows = [
        _get_key(partition, topic_ids.get(partition))
        | {"stop": stop, "notices": list(notices[partition]), "counts": list(notices[partition].values())}
        for partition, stop in sorted(next_offsets.items())
    ]
    connection.execute(_ADVANCE, {"rows": encode_json(rows)})


def register_partitions(connection: Connection, states: States, *, at_end: bool) -> None:
    """Add the missing rows. A topic that was never read starts at its first record, or with `at_end` after its last."""
    connection.execute(text("LOCK offsets IN EXCLUSIVE MODE"))  # if two workers start together, the first one wins
    entries = read_entries(connection)
    known_topics = {topic for topic, _ in entries}
    for partition in states.keys() - entries.keys():
        state = states[partition]
        offset = 0 if partition[0] in known_topics else state.offsets.stop if at_end else state.offsets.start
        connection.execute(_REGISTER, _get_key(partition, state.topic_id) | {"offset": offset})


def reset_partition(connection: Connection, partition: Partition, obsolete: Entry, state: PartitionState) -> int | None:
    """Rewind an `obsolete` entry. Returns the count of records lost with the old topic, or None if already rewound."""
    stored_to = connection.scalar(_LOCK_POSITION, _get_key(partition, obsolete.topic_id))
    if stored_to is None or stored_to < obsolete.stored_to:
        return None
    lost_count = obsolete._replace(stored_to=stored_to).unread_count
    offset = state.offsets.start if obsolete.matches_topic(state.topic_id) else 0
    connection.execute(_RESET, _get_key(partition, state.topic_id) | {"offset": offset, "lost": lost_count})
    return lost_count


def record_end_offsets(connection: Connection, states: States) -> None:
    """Record each partition's end offset, so that lost records can be counted if its topic is deleted."""
    entries = read_entries(connection)
    for partition, state in sorted(states.items()):
        entry = entries.get(partition)
        if entry and (state.offsets.stop > entry.end_offset or entry.topic_id != state.topic_id):
            connection.execute(_UPDATE_END_OFFSET, _get_key(partition, state.topic_id) | {"offset": state.offsets.stop})


def record_lost(connection: Connection, partition: Partition, topic_id: str | None, offset: int) -> int:
    """Advance to `offset` over records that Kafka no longer has. Returns the number of newly counted records."""
    key = _get_key(partition, topic_id)
    stored_to: int | None = connection.scalar(_LOCK_POSITION, key)
    if stored_to is None or stored_to >= offset:
        return 0
    connection.execute(_ADD_LOST, key | {"offset": offset})
    return offset - stored_to


def record_expired(connection: Connection, count: int) -> None:
    if count:
        connection.execute(_ADD_EXPIRED, {"count": count})


def _get_key(partition: Partition, topic_id: str | None) -> dict[str, object]:
    return {"topic": partition[0], "partition": partition[1], "topic_id": topic_id}
