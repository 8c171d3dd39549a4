"""Decode the record batches of a Kafka fetch response: committed records only, in bounded memory.

Both client libraries decompress a whole batch at once, and a batch of 1 MB can expand to gigabytes.
The format is that of https://kafka.apache.org/documentation/#recordbatch.
"""

import gzip
import hashlib
import io
import struct
from collections.abc import Callable, Iterable, Iterator
from compression import zstd
from typing import Any, NamedTuple

from kafka import codec
from kafka.errors import CorruptRecordError

MAX_VALUE_BYTES = 32 * 2**20  # after decompression
TRUNCATED_VALUE_BYTES = 64 * 2**10
MAX_BUFFERED_BATCH_BYTES = 2**20  # a larger batch is decoded as a stream
CHUNK_RECORDS = 500
CHUNK_BYTES = 4 * 2**20

_PREFIX = struct.Struct(">qi4xb")  # base offset, length, magic: the same in every version of the format
_HEADER = struct.Struct(">21xhiqqq6xi")  # attributes, last offset delta, two timestamps, producer id, record count
_LENGTH_END, _LENGTH_START, _ATTRIBUTES_START = 12, 8, 21
_CODEC_MASK, _LOG_APPEND_TIME, _TRANSACTIONAL, _CONTROL = 0x07, 0x08, 0x10, 0x20
_DECOMPRESSORS: dict[int, Callable[[bytes], io.BufferedIOBase]] = {
    0: io.BytesIO,
    1: lambda data: gzip.GzipFile(fileobj=io.BytesIO(data)),
    2: lambda data: io.BytesIO(codec.snappy_decode(data)),  # it has no streaming form, and expands at most 22 times
    3: lambda data: codec.lz4.LZ4FrameFile(io.BytesIO(data)),
    4: lambda data: zstd.ZstdFile(io.BytesIO(data)),
}

Partition = tuple[str, int]
BatchParser = Callable[[bytes], Any]  # the `MemoryRecords` class of either client library


class Truncation(NamedTuple):
    """The size and digest of a whole value that exceeded MAX_VALUE_BYTES."""

    byte_count: int
    sha256: bytes


class Record(NamedTuple):
    topic: str
    partition: int
    offset: int
    value: bytes  # empty if it was null
    skipped_count: int = 0  # offsets directly before this one that are control markers, aborted or compacted
    timestamp_ms: int = 0
    truncation: Truncation | None = None
    is_placeholder: bool = False  # it only accounts for the skipped offsets at the end of a response


class _StreamedRecord(NamedTuple):
    offset: int
    timestamp: int
    value: bytes
    truncation: Truncation | None


def decode_chunks(
    partition: Partition,
    data: bytes,
    fetch_offset: int,
    aborted_transactions: Iterable[tuple[int, int]],
    parser: BatchParser,
) -> Iterator[list[Record]]:
    """Yield non-empty lists of records that account for every offset from `fetch_offset` to the end of `data`.

    `aborted_transactions` holds the producer id and first offset of each. Raises CorruptRecordError on a bad checksum.
    """
    topic, partition_index = partition
    next_offset = end_offset = fetch_offset
    chunk: list[Record] = []
    byte_count = 0
    for entries, end_offset in _decode_batches(data, aborted_transactions, parser):  # noqa: B007 (read after the loop)
        is_streamed = not isinstance(entries, list)
        for entry in entries:
            if (offset := entry.offset) < next_offset:  # a batch is sent whole, whatever `fetch_offset` is
                continue
            value, truncation = entry.value or b"", entry.truncation if is_streamed else None
            chunk.append(
                Record(topic, partition_index, offset, value, offset - next_offset, entry.timestamp or 0, truncation)
            )
            next_offset = offset + 1
            byte_count += truncation.byte_count if truncation else len(value)
            if byte_count >= CHUNK_BYTES or len(chunk) == CHUNK_RECORDS:
                yield chunk
                chunk, byte_count = [], 0
    if end_offset > next_offset:
        chunk.append(
            Record(topic, partition_index, end_offset - 1, b"", end_offset - 1 - next_offset, is_placeholder=True)
        )
    if chunk:
        yield chunk


def _decode_batches(
    data: bytes, aborted_transactions: Iterable[tuple[int, int]], parser: BatchParser
) -> Iterator[tuple[Iterable[Any], int]]:
    """Yield each batch's committed records, and the offset that follows the batch."""
    upcoming = sorted(aborted_transactions, key=lambda transaction: -transaction[1])
    aborted_producers: set[int] = set()
    start = 0
    while start + _PREFIX.size <= len(data):
        base_offset, length, magic = _PREFIX.unpack_from(data, start)
        raw_batch, start = data[start : start + _LENGTH_END + length], start + _LENGTH_END + length
        if start > len(data):  # the broker truncates the last batch at the fetch size
            return
        batch = parser(raw_batch).next_batch()
        if not batch.validate_crc():
            raise CorruptRecordError(f"the batch at offset {base_offset} has a wrong checksum")
        if magic < 2:  # written before Kafka 0.11: it has no transactions, and `base_offset` is its last offset
            yield list(batch), base_offset + 1
            continue
        attributes, last_offset_delta, _, _, producer_id, _ = _HEADER.unpack_from(raw_batch)
        end_offset = base_offset + last_offset_delta + 1
        while upcoming and upcoming[-1][1] < end_offset:
            aborted_producers.add(upcoming.pop()[0])
        if attributes & _CONTROL:
            aborted_producers.discard(producer_id)
            yield [], end_offset
        elif attributes & _TRANSACTIONAL and producer_id in aborted_producers:
            yield [], end_offset
        else:
            yield _decode_entries(raw_batch, attributes, parser), end_offset


def _decode_entries(raw_batch: bytes, attributes: int, parser: BatchParser) -> Iterable[Any]:
    """Return a list from the library's parser, which is faster, or for a large batch a stream of `_StreamedRecord`."""
    decompress, payload = _DECOMPRESSORS[attributes & _CODEC_MASK], raw_batch[_HEADER.size :]
    body = decompress(payload).read(MAX_BUFFERED_BATCH_BYTES + 1)
    if len(body) <= MAX_BUFFERED_BATCH_BYTES:
        header = bytearray(raw_batch[: _HEADER.size])
        struct.pack_into(">i", header, _LENGTH_START, _HEADER.size - _LENGTH_END + len(body))
        struct.pack_into(">h", header, _ATTRIBUTES_START, attributes & ~_CODEC_MASK)
        try:
            return list(parser(bytes(header) + body).next_batch())
        except UnicodeDecodeError, CorruptRecordError:  # a header's name is not UTF-8; the stream skips headers
            pass
    return _stream_entries(raw_batch, decompress(payload))


def _stream_entries(raw_batch: bytes, body: io.BufferedIOBase) -> Iterator[_StreamedRecord]:
    base_offset = _PREFIX.unpack_from(raw_batch)[0]
    attributes, _, base_timestamp, max_timestamp, _, record_count = _HEADER.unpack_from(raw_batch)
    for _ in range(record_count):
        end = _read_varint(body) + body.tell()
        body.read(1)  # attributes, which are unused
        timestamp, offset = base_timestamp + _read_varint(body), base_offset + _read_varint(body)
        body.seek(max(0, _read_varint(body)), io.SEEK_CUR)  # the key
        value, truncation = _read_value(body, max(0, _read_varint(body)))
        body.seek(end)  # the headers
        yield _StreamedRecord(offset, max_timestamp if attributes & _LOG_APPEND_TIME else timestamp, value, truncation)


def _read_value(body: io.BufferedIOBase, byte_count: int) -> tuple[bytes, Truncation | None]:
    if byte_count <= MAX_VALUE_BYTES:
        return body.read(byte_count), None
    prefix = body.read(TRUNCATED_VALUE_BYTES)
    digest = hashlib.sha256(prefix)
    for start in range(len(prefix), byte_count, TRUNCATED_VALUE_BYTES):
        digest.update(body.read(min(TRUNCATED_VALUE_BYTES, byte_count - start)))
    return prefix, Truncation(byte_count, digest.digest())


def _read_varint(body: io.BufferedIOBase) -> int:
    """Read a zigzag-encoded integer."""
    value = shift = 0
    while byte := body.read(1):
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return (value >> 1) ^ -(value & 1)
        shift += 7
    raise CorruptRecordError("a batch ends inside a record")
