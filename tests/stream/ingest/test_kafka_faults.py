"""Transactions, retention, re-created topics, oversized records and outages, on the shared broker."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

import msgspec
import psutil
import pytest
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition
from sqlalchemy import text

from tests.checks import query_scalar, wait_until
from tests.samples import make_post, make_thread, write_events
from tests.services.cli.test_cli import invoke_cli
from threadcred.services.dashboard import system_metrics
from threadcred.services.dashboard.sampler import Sampler
from threadcred.services.dashboard.status import read_status
from threadcred.services.local.home import Servers
from threadcred.services.local.stack import build_environment
from threadcred.services.runtime.processes import Process, stop_processes
from threadcred.stream import producer, records
from threadcred.stream.events import DeleteAuthor
from threadcred.stream.ingest import retry
from threadcred.stream.ingest.store import RecordStore
from threadcred.stream.readers.payloads import DEFAULT_FORMATS
from threadcred.stream.records import MAX_VALUE_BYTES, Record

# `threadcred ingest` with short intervals. It creates no topic, and leaves only changes of topics to the timer.
WORKER_SCRIPT = """
import threadcred.services.runtime.heartbeats
from threadcred.services.cli.main import main
from threadcred.stream import shutdown, topics
from threadcred.stream.ingest import agent, store

agent.PARTITION_CHECK_SECONDS = agent.HEARTBEAT_SECONDS = shutdown.SHUTDOWN_TIMEOUT_SECONDS = 0.5
threadcred.services.runtime.heartbeats.HEARTBEAT_SECONDS = 0
topics.create_topics = lambda cluster: set()
store.RecordStore.read_trailing_gaps = lambda *arguments: None
store.log.setLevel("DEBUG")
main(["ingest"])
"""
SLOW_INSERTS = """
CREATE FUNCTION delay() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(2); RETURN NULL; END';
CREATE TRIGGER delay BEFORE INSERT ON posts EXECUTE FUNCTION delay()
"""


class Topics:
    """Input topics that belong to one test, and the database that ingests them."""

    def __init__(self, engine, cluster, admin):
        self.engine, self.cluster, self.admin = engine, cluster, admin
        self.name = cluster.tweets_topic
        self.partition = (self.name, 0)

    def create(self, name=None):
        self.admin.create_topics({name or self.name: {"num_partitions": 1}}, wait_for_metadata=True)

    def add_partition(self, name):
        self.admin.create_partitions({name: 2})
        wait_until(lambda: len(self.admin.describe_topics([name])[0]["partitions"]) == 2)

    def delete(self):
        self.admin.delete_topics([self.name])
        wait_until(lambda: self.name not in self.admin.list_topics())

    def delete_records_before(self, offset):
        self.admin.delete_records({TopicPartition(*self.partition): offset})

    def open_producer(self, **options):
        return closing(KafkaProducer(**self.cluster.get_client_options(), **options))

    def send(self, values, name=None, partition=0, **options):
        with self.open_producer(**options) as sender:
            for future in [
                sender.send(name or self.name, encode_value(value), b"key", partition=partition) for value in values
            ]:
                future.get()

    def send_transaction(self, sender, values):
        sender.begin_transaction()
        for value in values:
            sender.send(self.name, encode_value(value)).get()

    def get_status(self):
        return read_status(self.engine, self.cluster)

    def wait_until_stored(self):
        return wait_until(lambda: (status := self.get_status()).lag == 0 and status)

    def read_directly(self):
        """Store everything through the gap reader, as a new worker would."""
        store = RecordStore(self.engine, self.cluster)
        for _ in range(2):
            states = store.sync_partitions()
            store.read_trailing_gaps(states, states)
        return self.get_status()

    @contextmanager
    def run_worker(self, log_file):
        settings = build_environment(Servers(self.engine.url.render_as_string(hide_password=False), self.cluster))
        worker = Process("ingest", [sys.executable, "-P", "-c", WORKER_SCRIPT], log_file, env=os.environ | settings)
        try:
            yield worker
        finally:
            stop_processes([worker])
            print(log_file.read_text())


@pytest.fixture
def topics(engine, shared_servers):
    names = {f"{kind}_topic": f"{kind}-{engine.url.database}" for kind in ("tweets", "comments")}
    names |= {"articles_topic": "none", "badges_topic": "none", "consumer_group": engine.url.database}
    cluster = replace(shared_servers.cluster, **names)
    with closing(KafkaAdminClient(**cluster.get_client_options())) as admin:
        topics = Topics(engine, cluster, admin)
        topics.create()
        yield topics


def encode_value(value):
    return value if value is None or isinstance(value, bytes) else msgspec.json.encode(value)


def make_posts(prefix, count):
    return [make_post(f"{prefix}{number}") for number in range(count)]


def test_the_gap_reader_applies_only_committed_records(topics):
    with topics.open_producer(transactional_id=topics.name) as sender:
        sender.init_transactions()
        topics.send_transaction(sender, [make_post("committed", author="ann")])
        sender.commit_transaction()
        topics.send_transaction(sender, [DeleteAuthor("ann"), make_post("aborted")])
        sender.abort_transaction()
        topics.send_transaction(sender, [make_post("open")])
        status = topics.read_directly()
        assert (status.stories, status.lag) == (1, 0)
        sender.commit_transaction()
    wait_until(lambda: topics.read_directly().stories == 2)
    status = topics.get_status()
    assert (status.lag, status.lost, status.ignored) == (0, 0, 0)


def test_records_removed_by_retention_are_counted_once(topics, caplog):
    topics.send(make_posts("before", 10))
    topics.delete_records_before(4)
    status = topics.read_directly()
    assert (status.stories, status.lost) == (6, 0)

    topics.send(make_posts("unread", 50))
    topics.delete_records_before(40)
    Sampler(topics.engine, topics.cluster).take_sample()
    with topics.engine.connect() as connection:
        assert system_metrics.read_latest_sample(connection)[1].lost == topics.get_status().lost == 30
    with ThreadPoolExecutor() as pool:
        assert [status.lost for status in pool.map(lambda _: topics.read_directly(), range(3))] == [30] * 3
    assert topics.get_status().stories == 26
    assert caplog.text.count("Lost ") == caplog.text.count("Lost 30 records") == 1


def test_records_that_were_fetched_before_their_removal_are_not_lost(topics):
    store = RecordStore(topics.engine, topics.cluster)
    store.sync_partitions()
    posts = make_posts("p", 10)
    topics.send(posts)
    topics.delete_records_before(8)
    store.store_records([Record(*topics.partition, offset, encode_value(posts[offset])) for offset in (0, 3, 4, 9)])
    status = topics.get_status()
    assert (status.stories, status.lost, status.lag) == (5, 5, 0)


def test_records_before_start_offset_latest_are_not_lost(topics):
    topics.send(make_posts("skipped", 10))
    RecordStore(topics.engine, topics.cluster).sync_partitions(at_end=True)
    topics.send(make_posts("read", 2))
    topics.delete_records_before(10)
    status = topics.read_directly()
    assert (status.stories, status.lost) == (2, 0)


@pytest.mark.parametrize("new_count", [2, 9])
def test_a_recreated_topic_is_read_from_its_start(topics, new_count):
    topics.send(make_posts("old", 5))
    topics.read_directly()
    old_ids = {topics.partition: query_scalar(topics.engine, "SELECT topic_id FROM offsets")}
    topics.send(make_posts("unread", 3))
    Sampler(topics.engine, topics.cluster).take_sample()
    topics.delete()
    assert topics.get_status().lost == 3
    topics.create()
    topics.send(make_posts("new", new_count))
    assert topics.get_status().lag == new_count

    store = RecordStore(topics.engine, topics.cluster)
    store.sync_partitions()
    store.store_records([Record(*topics.partition, 0, encode_value(make_post("old0")))], old_ids)
    assert topics.get_status().lag == new_count
    status = topics.read_directly()
    assert (status.stories, status.lost, status.lag) == (5 + new_count, 3, 0)


def test_a_partition_that_a_recreated_topic_lacks_has_its_loss_recorded(topics):
    topics.add_partition(topics.name)
    topics.send(make_posts("unread", 3), partition=1)
    store = RecordStore(topics.engine, topics.cluster)
    store.sync_partitions()
    topics.delete()
    topics.create()
    store.sync_partitions()
    assert query_scalar(topics.engine, "SELECT sum(lost) FROM offsets") == topics.get_status().lost == 3


def test_an_oversized_record_is_a_truncated_dead_letter_that_retry_keeps(topics, monkeypatch):
    monkeypatch.setattr(records, "MAX_VALUE_BYTES", 2**20)
    lines = b"\n".join(map(encode_value, make_thread("big", 3))) + b"\n" * 2**21
    values = [lines + b"1", lines + b"2", lines + b"1", None, b"", b" \n", b"[]", make_post("after")]
    topics.send(values, compression_type="gzip", max_request_size=2**23)
    status = topics.read_directly()
    assert (status.stories, status.dead_letters, status.ignored, status.lag) == (1, 2, 4, 0)
    monkeypatch.setattr(retry, "PAGE_BYTES", 1000)
    [[dead_letter], [_]] = retry.iter_pages(topics.engine)
    assert dead_letter.payload == lines[: records.TRUNCATED_VALUE_BYTES]
    assert f"{len(lines) + 1:,} bytes uncompressed" in dead_letter.reason
    assert retry.retry_page(topics.engine, [dead_letter], DEFAULT_FORMATS) == {"read": 0, "kept": 1}


def test_a_running_worker_recovers_from_every_change_in_kafka(topics, tmp_path):
    """Its phases share one worker, which is slow to start."""
    log_file, engine = tmp_path / "log", topics.engine
    get_heartbeat_time = partial(query_scalar, engine, "SELECT max(beat_at) FROM workers")
    with topics.run_worker(log_file) as worker:
        with topics.open_producer(transactional_id=topics.name) as sender:
            sender.init_transactions()
            for number in range(5):
                topics.send_transaction(sender, [make_post(f"committed{number}", author="ann")])
                sender.commit_transaction()
                topics.send_transaction(sender, [DeleteAuthor("ann"), make_post("aborted")])
                sender.abort_transaction()
            topics.send_transaction(sender, [make_post("open")])
            topics.create(topics.cluster.comments_topic)
            topics.send([make_post("in a late topic"), None], topics.cluster.comments_topic)
            status = topics.wait_until_stored()
            assert (status.stories, status.ignored) == (6, 1)
            sender.abort_transaction()

        topics.add_partition(topics.cluster.comments_topic)
        topics.send([make_post("in a new partition")], topics.cluster.comments_topic, partition=1)
        assert topics.wait_until_stored().stories == 7
        assert "directly" not in log_file.read_text()

        worker.child.send_signal(signal.SIGSTOP)  # so that the new topic is already longer than the old one
        topics.delete()
        topics.create()
        topics.send(make_posts("recreated", 40))
        worker.child.send_signal(signal.SIGCONT)
        status = topics.wait_until_stored()
        assert (status.stories, status.lost) == (47, 0)

        process = psutil.Process(worker.child.pid)
        peak_bytes = initial_bytes = process.memory_info().rss
        padding = b" " * (MAX_VALUE_BYTES // 4)
        values = [
            *(encode_value(event) + padding for event in make_posts("large", 40)),
            padding * 25,
            make_post("after"),
        ]
        with ThreadPoolExecutor() as pool:
            send_future = pool.submit(topics.send, values, compression_type="zstd", max_request_size=2**29)
            while not (send_future.done() and topics.get_status().lag == 0):
                peak_bytes = max(peak_bytes, process.memory_info().rss)
                psutil.wait_procs([process], 0.02)
            send_future.result()
        status = topics.get_status()
        assert (status.stories, status.dead_letters) == (88, 1)
        assert peak_bytes - initial_bytes < 150 * 2**20

        # One record that takes many transactions: the worker must send heartbeats between them.
        with engine.begin() as connection:
            connection.exec_driver_sql(SLOW_INSERTS)
        topics.send(
            [b"\n".join(map(encode_value, make_thread("long", 40_000)))],
            compression_type="zstd",
            max_request_size=2**25,
        )
        wait_until(lambda: topics.get_status().comments)
        for _ in range(2):
            previous_time = get_heartbeat_time()
            wait_until(lambda: get_heartbeat_time() > previous_time)  # noqa: B023 (it is called at once)
        assert topics.get_status().lag == 1

        with engine.connect() as blocker:
            blocker.execute(text("LOCK offsets"))  # the batch can never finish, as in an outage
            worker.child.terminate()
            assert worker.child.wait(120) == 0
    assert topics.get_status().lag == 1


def test_produce_reports_the_acknowledged_events_when_kafka_stops_responding(stack, tmp_path, monkeypatch):
    [broker] = stack.processes
    send = producer.Producer.send

    def send_then_kill_broker(sender, event):
        if event.id == "p70":
            sender.flush()
            broker.child.kill()
            broker.child.wait()
            monkeypatch.setattr(producer, "ACKNOWLEDGEMENT_TIMEOUT_SECONDS", 1)
        send(sender, event)

    monkeypatch.setattr(producer.Producer, "send", send_then_kill_broker)
    result = invoke_cli(
        "produce", write_events(tmp_path / "events.jsonl", make_posts("p", 100)), "--home", tmp_path / "home"
    )
    assert result.exit_code == 1
    [line] = result.stderr.splitlines()
    assert "after 70 events were acknowledged" in line
    wait_until(lambda: not [task for task in threading.enumerate() if "kafka-python-producer" in task.name])
