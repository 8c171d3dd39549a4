import hashlib
import tracemalloc

import pytest
from aiokafka.record.memory_records import MemoryRecords as FastRecords
from kafka.errors import CorruptRecordError
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.legacy_records import LegacyRecordBatchBuilder
from kafka.record.util import calc_crc32c

from threadcred.stream import records
from threadcred.stream.records import Truncation, decode_chunks

CODECS = {"none": 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}
MEGABYTE = 2**20


def build_batch(values, codec="none", offsets=None):
    builder = DefaultRecordBatchBuilder(2, CODECS[codec], False, -1, -1, -1, batch_size=2**31)
    for offset, value in zip(offsets or range(len(values)), values, strict=True):
        builder.append(offset, 1000 + offset, b"key", value, [("name", b"header")])
    return bytes(builder.build())


def decode_records(data, offset=0, parser=FastRecords):
    return (record for chunk in decode_chunks(("t", 0), data, offset, (), parser) for record in chunk)


@pytest.mark.parametrize("codec", CODECS)
def test_the_streaming_decoder_agrees_with_both_libraries(codec, monkeypatch):
    batch = build_batch([b"before", b"a" * 300, None, b"", b"z" * 70_000], codec, offsets=[0, 1, 2, 5, 200])
    data = batch + batch[:40]
    decoded = [list(decode_records(data, 1, parser)) for parser in (FastRecords, MemoryRecords)]
    monkeypatch.setattr(records, "MAX_BUFFERED_BATCH_BYTES", 0)
    assert decoded == [list(decode_records(data, 1))] * 2
    summary = [(record.offset, len(record.value), record.skipped_count, record.timestamp_ms) for record in decoded[0]]
    assert summary == [(1, 300, 0, 1001), (2, 0, 0, 1002), (5, 0, 2, 1005), (200, 70_000, 194, 1200)]


@pytest.mark.parametrize("codec", ["gzip", "lz4", "zstd"])
def test_memory_does_not_grow_with_the_uncompressed_size(codec, monkeypatch):
    monkeypatch.setattr(records, "MAX_VALUE_BYTES", MEGABYTE)
    oversized = b"x" * 24 * MEGABYTE
    data = build_batch([oversized, *[b"y" * MEGABYTE] * 24, b"last"], codec)
    tracemalloc.start()
    try:
        summary = [(len(record.value), record.truncation) for record in decode_records(data)]
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    truncation = Truncation(len(oversized), hashlib.sha256(oversized).digest())
    assert summary == [(records.TRUNCATED_VALUE_BYTES, truncation), *[(MEGABYTE, None)] * 24, (4, None)]
    assert peak_bytes < 16 * MEGABYTE


@pytest.mark.parametrize("parser", [FastRecords, MemoryRecords])
def test_a_binary_header_name_is_skipped_and_a_wrong_checksum_raises(parser):
    data = bytearray(build_batch([b"value"]).replace(b"name", b"\xff\xfe\xfd\xfc"))
    with pytest.raises(CorruptRecordError):
        list(decode_records(bytes(data), parser=parser))
    data[17:21] = calc_crc32c(bytes(data[21:])).to_bytes(4)
    assert [record.value for record in decode_records(bytes(data), parser=parser)] == [b"value"]


@pytest.mark.parametrize("parser", [FastRecords, MemoryRecords])
def test_the_format_before_kafka_0_11_is_decoded(parser):
    builder = LegacyRecordBatchBuilder(1, 0, batch_size=1000)
    for offset in range(2):
        builder.append(offset, 1000, None, b"value")
    assert [record[2:4] for record in decode_records(bytes(builder.build()), 0, parser)] == [
        (0, b"value"),
        (1, b"value"),
    ]
