"""A home that was created with earlier server versions opens with the current ones."""

import re
import stat
import subprocess
from contextlib import closing

import psutil

from tests.brokers import assert_password_required, is_accepted
from tests.checks import find_kcat, query_scalar
from tests.samples import make_thread
from threadcred.services.local import home as homes
from threadcred.services.local import kafka
from threadcred.services.local.stack import run_servers
from threadcred.services.runtime import programs
from threadcred.stream.cluster import Cluster
from threadcred.stream.database import connect
from threadcred.stream.ingest.store import store_events
from threadcred.stream.producer import Producer
from threadcred.stream.readers.payloads import read_document
from threadcred.stream.topics import TopicReader

RELEASED_KAFKA_VERSION = "4.1.2"
RELEASED_POSTGRES_MAJOR = 15  # Debian 12's, which the release used if it was installed
# Without authentication. The release's other properties only tuned threads and timers.
RELEASED_PROPERTIES = """
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@{controller}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://{broker},CONTROLLER://{controller}
log.dirs={data}
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
"""


def get_broker(stack):
    [pid] = [process.child.pid for process in stack.processes if process.name == "Kafka"]
    return psutil.Process(pid)


def get_listening_ports(process):
    return [
        connection.laddr.port for connection in process.net_connections() if connection.status == psutil.CONN_LISTEN
    ]


def assert_only_the_owner_has_access(home, stack):
    broker, password = get_broker(stack), homes.find_cluster(str(home)).kafka_password
    ports = get_listening_ports(broker)
    assert len(ports) == 2
    assert_password_required(ports, password)
    assert password not in " ".join(broker.cmdline())
    files = [home / homes.KAFKA_CLIENT_FILE, home / "servers.json", home / "kafka" / "server.properties"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (*files, home / "kafka")] == [0o600, 0o600, 0o600, 0o700]
    assert password not in (home / "logs" / "kafka.log").read_text()


def test_a_home_from_earlier_servers_keeps_its_data_and_gains_authentication(tmp_path, monkeypatch):
    home, events = tmp_path / "home", make_thread("r", 3)
    released_pom = tmp_path / "pom.xml"
    released_pom.write_text(re.sub(r"(?<=<version>)4\.[1-9][\d.]+", RELEASED_KAFKA_VERSION, kafka.POM.read_text()))
    released_bin_directory = programs.find_postgres_directory(RELEASED_POSTGRES_MAJOR, {})
    start_current_broker = kafka.start_broker

    def start_released_broker(*arguments):
        process, cluster = start_current_broker(*arguments)
        return process, Cluster(cluster.brokers)

    with monkeypatch.context() as patch:
        patch.setattr(kafka, "start_broker", start_released_broker)
        patch.setattr(kafka, "_PROPERTIES", RELEASED_PROPERTIES)
        patch.setattr(kafka, "POM", released_pom)
        patch.setattr(programs, "find_postgres_directory", lambda *_: released_bin_directory)
        with run_servers(home) as stack, Producer(stack.servers.cluster) as producer:
            engine = connect(stack.servers.database_url)
            store_events(engine, events)
            engine.dispose()
            for event in events:
                producer.send(event)
            assert [is_accepted(port) for port in get_listening_ports(get_broker(stack))] == [True, True]
    (home / "kafka").chmod(0o755)  # the modes that the release left
    (home / "kafka" / "server.properties").chmod(0o644)

    with run_servers(home) as stack, closing(TopicReader(stack.servers.cluster)) as reader:
        engine = connect(stack.servers.database_url)
        assert int(query_scalar(engine, "SHOW server_version_num")) // 10_000 == RELEASED_POSTGRES_MAJOR
        assert query_scalar(engine, "SELECT count(*) FROM posts") == len(events)
        engine.dispose()
        batches = [batch for extent in reader.get_offset_ranges().items() for batch, _ in reader.read(*extent)]
        assert_only_the_owner_has_access(home, stack)
        kcat_command = [find_kcat(), "-F", home / homes.KAFKA_CLIENT_FILE, "-C", "-t", "tweets", "-e", "-q"]
        assert list(read_document(subprocess.check_output(kcat_command).strip())) == events[:1]
    assert not (home / homes.KAFKA_CLIENT_FILE).exists()
    stored = [event for batch in batches for record in batch for event in read_document(record.value)]
    assert sorted(stored, key=lambda event: event.created_at) == events


def test_a_new_home_gets_the_current_postgres(engine):
    assert int(query_scalar(engine, "SHOW server_version_num")) // 10_000 >= programs.POSTGRES_MAJOR
