"""The Kafka topics: their creation, and direct reads of their offsets and records."""

import logging
from collections.abc import Collection, Iterator
from contextlib import closing
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import OffsetSpec
from kafka.errors import (
    AuthorizationError,
    KafkaError,
    KafkaTimeoutError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    UnknownTopicOrPartitionError,
    for_code,
)
from kafka.protocol.consumer import FetchRequest, IsolationLevel
from kafka.record import MemoryRecords

from threadcred.stream.cluster import CONNECT_TIMEOUT_MS, NO_TOPIC, Cluster
from threadcred.stream.errors import InputError
from threadcred.stream.records import Partition, Record, decode_chunks

log = logging.getLogger(__name__)

PARTITION_COUNT = 4
# A badge quotes posts, so compaction must remove a replaced or withdrawn badge within a day.
COMPACTION_CONFIG = {"cleanup.policy": "compact", "max.compaction.lag.ms": str(12 * 3600 * 1000)}
PROBE_TIMEOUT_MS = 3000
FETCH_BYTES = 2**20
MAX_FETCH_VERSION = 12  # later versions name a topic by its id, which brokers before Kafka 2.8 lack


class PartitionState(NamedTuple):
    topic_id: str | None  # None before Kafka 2.8
    offsets: range  # the readable offsets, up to the first open transaction
    high_watermark: int


def create_topics(cluster: Cluster) -> set[str]:
    """Create the missing topics, if the account is authorized. Returns the names of the topics that exist.

    Raises InputError if no input topic exists.
    """
    topic_options: dict[str, dict[str, Any]] = {name: {} for name in cluster.input_topics}
    if cluster.badges_topic != NO_TOPIC:
        topic_options[cluster.badges_topic] = {"configs": COMPACTION_CONFIG}
    with closing(KafkaAdminClient(**cluster.get_client_options())) as admin:
        for name in sorted(topic_options.keys() - admin.list_topics()):
            try:
                admin.create_topics(
                    {name: {"num_partitions": PARTITION_COUNT} | topic_options[name]}, wait_for_metadata=True
                )
            except TopicAlreadyExistsError:  # another process created it concurrently
                pass
            except AuthorizationError, PolicyViolationError:
                log.warning("Skipping the topic `%s`, which this account can neither see nor create", name)
                del topic_options[name]
    if topic_options.keys().isdisjoint(cluster.input_topics):
        raise InputError(f"this Kafka account can neither see nor create any of {', '.join(cluster.input_topics)}")
    return set(topic_options)


def has_input_topic(cluster: Cluster) -> bool:
    """Return whether the brokers respond within PROBE_TIMEOUT_MS and have at least one input topic."""
    try:
        with closing(KafkaAdminClient(**cluster.get_client_options(PROBE_TIMEOUT_MS))) as admin:
            return not set(cluster.input_topics).isdisjoint(admin.list_topics())
    except KafkaError:
        return False


class TopicReader:
    """Reads committed records outside any consumer group. Raises KafkaError if the brokers do not respond."""

    def __init__(self, cluster: Cluster) -> None:
        self._topics = cluster.input_topics
        self._admin = KafkaAdminClient(**cluster.get_client_options(), request_timeout_ms=CONNECT_TIMEOUT_MS)

    def close(self) -> None:
        self._admin.close()

    def get_states(self) -> dict[Partition, PartitionState]:
        """Return the state of each partition of the input topics that exist."""
        partitions = self._describe_partitions(self._topics)

        def list_offsets(spec: OffsetSpec, isolation: IsolationLevel) -> dict[Partition, int]:
            specs = {TopicPartition(*partition): spec for partition in partitions}
            return {key: result.offset for key, result in self._admin.list_partition_offsets(specs, isolation).items()}

        first = list_offsets(OffsetSpec.EARLIEST, IsolationLevel.READ_UNCOMMITTED)
        stable = list_offsets(OffsetSpec.LATEST, IsolationLevel.READ_COMMITTED)
        end = list_offsets(OffsetSpec.LATEST, IsolationLevel.READ_UNCOMMITTED)
        if self._describe_partitions(self._topics) != partitions:  # the offsets may be those of another topic id
            return self.get_states()
        return {
            key: PartitionState(topic_id, range(first[key], stable[key]), end[key])
            for key, (topic_id, _) in partitions.items()
        }

    def get_offset_ranges(self) -> dict[Partition, range]:
        """Return the range of offsets that can currently be read from each partition."""
        return {partition: state.offsets for partition, state in self.get_states().items()}

    def read(self, partition: Partition, offsets: range) -> Iterator[tuple[list[Record], int]]:
        """Yield the records in `offsets` in batches, each with the offset that follows it.

        `offsets` must be within the partition's readable range. An offset can have no record, after a transaction or
        compaction.
        """
        position = offsets.start
        while position < offsets.stop:
            fetch_offset = position
            for chunk in self._fetch_chunks(partition, fetch_offset):
                position = min(chunk[-1].offset + 1, offsets.stop)
                yield [record for record in chunk if record.offset < position and not record.is_placeholder], position
                if position == offsets.stop:
                    return
            if position == fetch_offset:
                raise KafkaTimeoutError(f"no records for {partition} at offset {position}")

    def _describe_partitions(self, topics: Collection[str]) -> dict[Partition, tuple[str | None, int]]:
        """Return each partition's topic id and leader."""
        partitions = {}
        for topic in self._admin.describe_topics(topics):
            error = for_code(topic["error_code"])
            if topic["error_code"] and not issubclass(error, UnknownTopicOrPartitionError | AuthorizationError):
                raise error(topic["name"])
            topic_id = str(topic["topic_id"]) if topic.get("topic_id") else None
            for partition in topic["partitions"]:
                partitions[topic["name"], partition["partition_index"]] = (topic_id, partition["leader_id"])
        return partitions

    def _fetch_chunks(self, partition: Partition, offset: int) -> Iterator[list[Record]]:
        """Send one fetch request. KafkaConsumer cannot be used, as it decompresses without a limit."""
        topic, partition_index = partition
        if not (description := self._describe_partitions([topic]).get(partition)):
            raise UnknownTopicOrPartitionError(topic)
        requested = FetchRequest.FetchTopic.FetchPartition(
            partition=partition_index, fetch_offset=offset, partition_max_bytes=FETCH_BYTES
        )
        request = FetchRequest(
            max_wait_ms=500,
            min_bytes=1,
            max_bytes=FETCH_BYTES,
            isolation_level=IsolationLevel.READ_COMMITTED,
            topics=[(topic, [requested])],
            max_version=MAX_FETCH_VERSION,
        )

        async def send_request() -> Any:
            return await self._admin._manager.send(request, node_id=description[1])

        response = self._admin._manager.run(send_request).responses[0].partitions[0]
        if response.error_code:
            raise for_code(response.error_code)(f"{topic}/{partition_index} at offset {offset}")
        aborted = [(entry.producer_id, entry.first_offset) for entry in response.aborted_transactions or ()]
        return decode_chunks(partition, bytes(response.records or b""), offset, aborted, MemoryRecords)
