import json
from contextlib import closing

import msgspec
import pytest
from kafka import KafkaProducer
from sqlalchemy import text

from tests.checks import query_scalar, run_kcat, wait_until, wait_until_settled
from tests.samples import make_post, make_thread, make_tweet
from threadcred.services.dashboard.status import read_status
from threadcred.services.local.stack import start_service
from threadcred.services.runtime.processes import stop_processes
from threadcred.stream import producer
from threadcred.stream.cluster import Cluster
from threadcred.stream.database import connect
from threadcred.stream.events import Delete
from threadcred.stream.ingest.store import RecordStore
from threadcred.stream.producer import Producer, replay_events
from threadcred.stream.records import Record
from threadcred.stream.topics import TopicReader


def test_an_invalid_record_becomes_one_dead_letter_and_adjacent_records_are_stored(engine):
    mixed = b"\n".join([msgspec.json.encode(make_post("r")), b'{"id": "b"}', json.dumps(make_tweet(1)).encode()])
    values = [mixed, b"\xff\xfe\xfd", b'{"limit": {"track": 1}}', b"", msgspec.json.encode(make_post("a", "r"))]
    records = [Record("comments", 0, offset, value) for offset, value in enumerate(values)]
    for _ in range(2):
        RecordStore(engine, Cluster("")).store_records(records)
    with engine.connect() as connection:
        reasons = dict(connection.execute(text("SELECT payload, reason FROM dead_letters")).all())
        assert set(connection.scalars(text("SELECT id FROM posts"))) == {"r", "a", "x:1"}
        assert tuple(connection.execute(text("SELECT stored_to, ignored FROM offsets")).one()) == (5, 2)
    assert reasons.keys() == {b'{"id": "b"}', b"\xff\xfe\xfd"}
    assert "`text`" in reasons[b'{"id": "b"}']


def test_records_skipped_by_faust_are_read_from_kafka(stack, engine):
    cluster = stack.servers.cluster
    with Producer(cluster) as sender:
        for event in make_thread("r", 59):
            sender.send(event)
            sender.flush()
    with closing(TopicReader(cluster)) as reader:
        offset_ranges = reader.get_offset_ranges()
        largest_partition = max(offset_ranges, key=lambda partition: len(offset_ranges[partition]))
        records = [
            record for batch, _ in reader.read(largest_partition, offset_ranges[largest_partition]) for record in batch
        ]
    store = RecordStore(engine, cluster)

    store.store_records([records[5]])
    assert query_scalar(engine, "SELECT count(*) FROM posts") == 6
    assert read_status(engine, cluster).lag == 54

    for _ in range(2):  # the first call only records the unstored offsets
        store.read_trailing_gaps(offset_ranges, store.sync_partitions())
    status = read_status(engine, cluster)
    assert (status.stories, status.comments, status.lag) == (1, 59, 0)


def test_no_events_are_lost_after_a_killed_worker_or_a_dropped_connection(stack):
    servers = stack.servers
    engine = connect(servers.database_url)
    worker = start_service("ingest", servers)
    try:
        with Producer(servers.cluster) as sender:
            for event in make_thread("r", 8000):
                sender.send(event)
            sender.flush()
            wait_until(lambda: query_scalar(engine, "SELECT count(*) FROM posts"))
            other_sessions = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
            assert query_scalar(engine, f"SELECT count(pg_terminate_backend(pid)) FROM {other_sessions}")
            wait_until(lambda: query_scalar(engine, "SELECT count(*) FROM posts") == 8001)
            assert worker.child.poll() is None

            for event in make_thread("s", 8000):
                sender.send(event)
        wait_until(lambda: query_scalar(engine, "SELECT count(*) FROM posts") > 8001)
        worker.child.kill()
        worker.child.wait()
        worker.start()
        status = wait_until_settled(servers, scored=False)
    finally:
        stop_processes([worker])
        engine.dispose()
    assert (status.stories, status.comments, status.waiting, status.dead_letters) == (2, 16000, 0, 0)


def test_third_party_producers_and_the_largest_event_are_ingested(stack):
    servers = stack.servers
    for number, codec in enumerate(["gzip", "snappy", "lz4", "zstd"], 1):
        run_kcat(servers, "-P", "-t", "articles", "-z", codec, input=json.dumps(make_tweet(number, "again " * 500)))
    with closing(KafkaProducer(**servers.cluster.get_client_options())) as raw_producer:
        raw_producer.send("articles", None, key=b"\xff").get()
    longest_id = "\x01" * 512
    with Producer(servers.cluster) as sender:
        sender.send(make_post(longest_id, "x:1", text="\x01" * 100_000, author=longest_id, urls=["\x01" * 500] * 100))
    worker = start_service("ingest", servers)
    try:
        status = wait_until_settled(servers, scored=False)
        assert worker.child.poll() is None
    finally:
        stop_processes([worker])
    assert (status.stories, status.comments, status.dead_letters, status.ignored) == (4, 1, 0, 1)


def test_replay_follows_post_timestamps(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(producer.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(producer.time, "sleep", lambda seconds: now.__setitem__(0, now[0] + seconds))
    events = [
        make_post("b", offset_seconds=100),
        make_post("a", offset_seconds=40),
        Delete("a"),
        make_post("c", offset_seconds=400),
    ]
    sent = [(event, now[0]) for event in replay_events(events, 20, lambda: None)]
    assert [event for event, _ in sent] == [events[1], events[0], events[2], events[3]]
    assert [send_time for _, send_time in sent] == pytest.approx([0, 3, 3, 18])
