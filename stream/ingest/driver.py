"""Faust's aiokafka driver, changed to read committed records in bounded memory, from the ledger's offsets.

Neither library has a setting for these, so this module overrides their private members.
"""

import asyncio
import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import aiokafka
from aiokafka.consumer import fetcher
from aiokafka.errors import KafkaError
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.structs import OffsetAndMetadata
from faust.transport.consumer import RecordMap
from faust.transport.drivers import aiokafka as base
from faust.types import TP, ConsumerMessage

from threadcred.stream.records import CHUNK_RECORDS, Partition, Record, decode_chunks

log = logging.getLogger(__name__)
FAUST_LOGGER = logging.getLogger("faust.ingest")  # or a subclassed service logs its lifecycle at our INFO level

MAX_PREFETCHED_BYTES = 16 * 2**20
COMMIT_TIMEOUT_SECONDS = 2.0


class Message(ConsumerMessage):
    record: Record


class _FetchedBytes(NamedTuple):
    """Replaces aiokafka's `MemoryRecords` in its fetcher, so that the response is still undecoded."""

    data: bytes

    def has_next(self) -> bool:
        return bool(self.data)

    def size_in_bytes(self) -> int:
        return len(self.data)


class _ChunkIterator:
    """Replaces aiokafka's `PartitionRecords`. The fetcher treats each chunk of records as one record."""

    def __init__(
        self, partition: Partition, fetched: _FetchedBytes, aborted: list[tuple[int, int]] | None, offset: int, *_: Any
    ) -> None:
        self.next_fetch_offset = offset
        self._chunks = decode_chunks(partition, fetched.data, offset, aborted or (), MemoryRecords)

    def __iter__(self) -> Iterator[list[Record]]:
        return self

    def __next__(self) -> list[Record]:
        chunk = next(self._chunks)
        self.next_fetch_offset = chunk[-1].offset + 1
        return chunk


class _ConsumerThread(base.AIOKafkaConsumerThread):
    logger = FAUST_LOGGER
    consumer: Consumer

    def _create_worker_consumer(self, transport: base.Transport) -> aiokafka.AIOKafkaConsumer:
        vars(fetcher).update(MemoryRecords=_FetchedBytes, PartitionRecords=_ChunkIterator)
        client = super()._create_worker_consumer(transport)
        client._isolation_level = "read_committed"
        return client

    async def _fetch_records(
        self,
        consumer: aiokafka.AIOKafkaConsumer,
        active_partitions: set[TP],
        timeout: float | None = None,
        max_records: int | None = None,
    ) -> RecordMap:
        fetched: dict[TP, list[Record]] = {}
        record_count = 0
        while record_count < CHUNK_RECORDS and not self.consumer.is_prefetch_full:
            polled = await super()._fetch_records(consumer, active_partitions, 0 if fetched else timeout, 1)
            if not polled:
                break
            [(partition, [chunk])] = polled.items()
            fetched.setdefault(partition, []).extend(chunk)
            record_count += len(chunk)
            truncation = chunk[-1].truncation  # it always ends its chunk, and took time to decompress
            byte_count = truncation.byte_count if truncation else sum(len(record.value) for record in chunk)
            self.consumer.prefetched_bytes += byte_count
        return fetched

    async def seek_to_committed(self) -> Mapping[TP, int]:
        async def seek() -> Mapping[TP, int]:
            client = self._ensure_consumer()
            offsets = {partition: self.consumer.start_offsets.get(partition, 0) for partition in client.assignment()}
            for partition, offset in offsets.items():
                client.seek(partition, offset)
            return offsets

        offsets: Mapping[TP, int] = await self.call_thread(seek)
        return offsets

    async def _commit(self, offsets: Mapping[TP, int]) -> bool:
        """Commit for outside monitoring only. aiokafka would retry indefinitely if a topic was deleted."""
        client = self._ensure_consumer()
        assigned = client.assignment().intersection(offsets)
        try:
            async with asyncio.timeout(COMMIT_TIMEOUT_SECONDS):
                await client.commit(
                    {base.ensure_aiokafka_TP(tp): OffsetAndMetadata(offsets[tp], "") for tp in assigned}
                )
        except (KafkaError, TimeoutError) as error:
            log.debug("The consumer group's offsets were not committed: %r", error)
        return True

    async def subscribe(self, topics: Iterable[str]) -> None:
        async def refresh_metadata() -> None:
            await self._ensure_consumer()._client.force_metadata_update()

        await self.call_thread(refresh_metadata)  # or the rebalance would assign the previous partitions
        await super().subscribe(topics)


class Consumer(base.Consumer):
    logger = FAUST_LOGGER
    existing_topics: Collection[str] = ()
    start_offsets: Mapping[Partition, int] = {}  # where to seek after a rebalance
    prefetched_bytes = 0

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._prefetch_resumed = asyncio.Event()

    @property
    def is_prefetch_full(self) -> bool:
        return self.prefetched_bytes >= MAX_PREFETCHED_BYTES

    def resume_prefetch(self) -> None:
        """Allow another MAX_PREFETCHED_BYTES. Call it when the queued records have been taken."""
        self.prefetched_bytes = 0
        self._prefetch_resumed.set()

    async def subscribe(self, topics: Iterable[str]) -> None:
        """Start a rebalance, even if the topics are the same. aiokafka raises on a topic that it may not describe."""
        if existing_topics := [topic for topic in topics if topic in self.existing_topics]:
            await super().subscribe(existing_topics)

    def _new_consumer_thread(self) -> base.AIOKafkaConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def _getmany(self, active_partitions: set[TP] | None, timeout: float) -> RecordMap:
        if self.is_prefetch_full:
            self._prefetch_resumed.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._prefetch_resumed.wait(), timeout)
        return await super()._getmany(active_partitions, timeout)

    def _to_message(self, tp: TP, record: Record) -> Message:
        topic, partition, offset, *_ = record
        generation_id = self.app.consumer_generation_id
        message = Message(topic, partition, offset, 0, 0, None, None, None, None, 0, 0, tp, generation_id=generation_id)
        message.record = record
        return message


class Transport(base.Transport):
    Consumer = Consumer
