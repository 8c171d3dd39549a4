"""The local Kafka 4 server: one node with both KRaft roles, on loopback with a password, run from Maven's jars."""

import base64
import hashlib
import logging
import os
import secrets
import shutil
import socket
import uuid
from dataclasses import replace
from pathlib import Path

from threadcred.services.local.home import write_secret
from threadcred.services.runtime import programs
from threadcred.services.runtime.processes import LOOPBACK, Process, find_free_port, run_command
from threadcred.stream.cluster import Cluster

log = logging.getLogger(__name__)

POM = Path(__file__).with_name("kafka-pom.xml")
USERNAME = "threadcred"

# A small broker that starts quickly: it shares the machine with the model.
_JAVA_FLAGS = (
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-XX:TieredStopAtLevel=1",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd HH:mm:ss",
)

# `username` and `password` are what the node sends to its own listeners. `user_NAME` is an account that they accept.
_JAAS_CONFIG = (
    "org.apache.kafka.common.security.plain.PlainLoginModule required "
    'username="{username}" password="{password}" user_{username}="{password}";'
)

_PROPERTIES = """\
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@{controller}
controller.listener.names=CONTROLLER
inter.broker.listener.name=BROKER
listeners=BROKER://{broker},CONTROLLER://{controller}
listener.security.protocol.map=BROKER:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT
listener.name.broker.plain.sasl.jaas.config={jaas_config}
listener.name.controller.plain.sasl.jaas.config={jaas_config}
sasl.enabled.mechanisms=PLAIN
sasl.mechanism.inter.broker.protocol=PLAIN
sasl.mechanism.controller.protocol=PLAIN
log.dirs={data}
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
# By default the controller writes an empty record twice a second.
metadata.max.idle.interval.ms=0
group.initial.rebalance.delay.ms=0
# Each idle thread wakes several times a second, and the default thread counts assume a dedicated machine.
num.io.threads=2
num.network.threads=1
background.threads=2
group.coordinator.threads=1
metric.reporters=
replica.high.watermark.checkpoint.interval.ms=60000
log.cleaner.dedupe.buffer.size=8388608
# There is no replica, so each record is flushed to disk before it is acknowledged.
log.flush.interval.messages=1
"""


def start_broker(directory: Path, log_file: Path, cluster: Cluster) -> tuple[Process, Cluster]:
    """Start the broker in `directory`, without waiting until it accepts connections.

    Returns the process, and a copy of `cluster` with the broker's address and credentials.
    """
    directory.mkdir(exist_ok=True)
    directory.chmod(0o700)  # Kafka's log segments are world-readable, and the home may be too
    java_command = build_java_command()
    broker, controller = (f"{LOOPBACK}:{find_free_port()}" for _ in range(2))
    # New at each start: a client of a stopped stack sends its password to any process that binds the old port.
    password = secrets.token_hex(24)
    jaas_config = _JAAS_CONFIG.format(username=USERNAME, password=password)

    def write_properties(data_directory: str) -> str:
        # Paths are relative to `directory`, because a properties file would misread some characters of a full path.
        properties = _PROPERTIES.format(
            broker=broker, controller=controller, data=data_directory, jaas_config=jaas_config
        )
        write_secret(directory / "server.properties", properties)
        return "server.properties"

    if not (directory / "data").exists():
        shutil.rmtree(directory / "new", ignore_errors=True)
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        command = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}", "-c", write_properties("new")]
        run_command("Formatting Kafka's storage", [*java_command, *command], cwd=directory)
        (directory / "new").rename(directory / "data")
    process = Process("Kafka", [*java_command, "kafka.Kafka", write_properties("data")], log_file, cwd=directory)
    return process, replace(
        cluster,
        brokers=broker,
        kafka_protocol="SASL_PLAINTEXT",
        kafka_mechanism="PLAIN",
        kafka_username=USERNAME,
        kafka_password=password,
    )


def build_java_command() -> list[str]:
    """Return the JVM's command line with Kafka on its class path. Append a main class and its arguments."""
    return [str(programs.find_java()), *_JAVA_FLAGS, "-cp", f"{_get_jar_directory()}/*"]


def is_listening(broker: str) -> bool:
    host, _, port = broker.rpartition(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


def _get_jar_directory() -> Path:
    def fetch_jars(directory: Path) -> None:
        log.info("Fetching Apache Kafka with Maven, once")
        shutil.copy(POM, directory / "pom.xml")
        maven_arguments = [
            "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies",
            "-DincludeScope=runtime",
            "-DoutputDirectory=jars",
        ]
        # Maven must use the JVM that passed the version check, regardless of JAVA_HOME.
        java_environment = {
            "JAVA_HOME": "",
            "PATH": os.pathsep.join([str(programs.find_java().parent), *os.get_exec_path()]),
        }
        home_flag = f"-Duser.home={Path.home()}"  # Java reads /etc/passwd, which may lack a container's user
        run_command(
            "Maven",
            [programs.find_maven(), "-q", "-B", home_flag, *maven_arguments],
            cwd=directory,
            env=os.environ | java_environment,
        )

    return (
        programs.get_cached_directory(f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}", fetch_jars) / "jars"
    )
