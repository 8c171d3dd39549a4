"""External servers: Kafka with TLS, SASL, custom topic names and no admin rights, and a shared database."""

import json
import logging
import shutil
import subprocess
from contextlib import closing

import pytest
from kafka import KafkaAdminClient
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ResourcePattern,
    ResourceType,
    UserScramCredentialUpsertion,
)

from tests.checks import get_topic_badges, query_scalar, run_cli, run_kcat, wait_until
from tests.samples import make_post, write_events
from tests.services.local_stack import run_stack
from tests.stream.readers.test_files import MAPPING, RECORD
from threadcred.services.cli.errors import _ConnectionErrorHandler
from threadcred.services.local import kafka
from threadcred.services.local.stack import run_servers
from threadcred.services.runtime import programs
from threadcred.services.runtime.processes import find_free_port
from threadcred.stream.cluster import Cluster
from threadcred.stream.database import connect

SECURED_PROPERTIES = """
listeners=BROKER://{{broker}},CONTROLLER://{{controller}},SASL_SSL://127.0.0.1:{port},STRICT://127.0.0.1:{strict}
listener.security.protocol.map=BROKER:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT,SASL_SSL:SASL_SSL,STRICT:SASL_SSL
ssl.keystore.type=PEM
ssl.keystore.location={directory}/both.pem
listener.name.sasl_ssl.plain.sasl.jaas.config=\\
    org.apache.kafka.common.security.plain.PlainLoginModule required user_ann="open sesame";
listener.name.strict.sasl.enabled.mechanisms=SCRAM-SHA-512
listener.name.strict.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.strict.ssl.client.auth=required
ssl.truststore.type=PEM
ssl.truststore.location={directory}/cert.pem
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:threadcred
"""
PERMISSIONS = [
    ("TOPIC", "feed", "READ"),
    ("TOPIC", "feed", "WRITE"),
    ("TOPIC", "out", "WRITE"),
    ("GROUP", "ours", "READ"),
]


@pytest.fixture
def secured_servers(tmp_path, empty_database, monkeypatch):
    """The servers with admin credentials, a PLAIN address, and a SCRAM address that requires a client certificate."""
    openssl = shutil.which("openssl") or programs.install_conda_packages("openssl") / "bin" / "openssl"
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=broker -addext"
    subprocess.run(
        [openssl, *request.split(), "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True, capture_output=True
    )
    (tmp_path / "both.pem").write_text((tmp_path / "key.pem").read_text() + (tmp_path / "cert.pem").read_text())
    ports = {"port": find_free_port(), "strict": find_free_port()}
    monkeypatch.setattr(
        kafka, "_PROPERTIES", kafka._PROPERTIES + SECURED_PROPERTIES.format(**ports, directory=tmp_path)
    )
    with run_servers(
        tmp_path / "theirs", empty_database, Cluster("", "feed", "feed", "none", "out"), "theirs"
    ) as stack:
        with closing(KafkaAdminClient(**stack.servers.cluster.get_client_options())) as admin:
            for resource_type, name, operation in PERMISSIONS:
                resource = ResourcePattern(ResourceType[resource_type], name)
                admin.create_acls([ACL("User:ann", "*", ACLOperation[operation], ACLPermissionType.ALLOW, resource)])
            admin.alter_user_scram_credentials([UserScramCredentialUpsertion("ann", "SCRAM-SHA-512", "open sesame")])
        yield stack.servers, *(f"127.0.0.1:{port}" for port in ports.values())


def test_every_client_authenticates_and_needs_only_the_configured_topics(
    secured_servers, empty_database, tmp_path, monkeypatch
):
    admin_servers, address, strict_address = secured_servers
    run_kcat(admin_servers, "-P", "-t", "feed", input=json.dumps(RECORD | {"key": "before we came"}))
    (tmp_path / "map.toml").write_text(MAPPING)
    monkeypatch.setenv("THREADCRED_KAFKA_PASSWORD", "open sesame")
    login_flags = ["--brokers", address, "--kafka-username", "ann", "--kafka-ca-file", tmp_path / "cert.pem"]
    topic_flags = [
        "--tweets-topic",
        "feed",
        "--comments-topic",
        "feed",
        "--badges-topic",
        "out",
        "--consumer-group",
        "ours",
    ]
    ingest_flags = ["--start-offset", "latest", "--map", tmp_path / "map.toml", "--schema", "cred"]
    home, events = tmp_path / "home", write_events(tmp_path / "events.jsonl", [make_post("forum:1")])

    scram_flags = [*login_flags, "--brokers", strict_address, "--kafka-mechanism", "scram-sha-512"]
    certificate_flags = ["--kafka-cert-file", tmp_path / "cert.pem", "--kafka-key-file", tmp_path / "key.pem"]

    with run_stack(
        "up", home, *scram_flags, *certificate_flags, *topic_flags, *ingest_flags, "--database-url", empty_database
    ) as stack:
        run_cli("produce", events, *login_flags, *topic_flags[:6])
        run_kcat(admin_servers, "-P", "-t", "feed", input=json.dumps(RECORD))
        wait_until(lambda: get_topic_badges(admin_servers).get("forum:1", {}).get("comments"))
        assert stack.get_badge("forum:1")["comments"] == 1
        status = json.loads(run_cli("status", "--json", "--home", home).stdout)
        assert status.items() >= {"stories": 1, "comments": 1, "dead_letters": 0}.items()

    engine = connect(empty_database)
    count_query = "SELECT ARRAY[(SELECT count(*) FROM cred.posts), (SELECT count(*) FROM theirs.posts)]"
    assert (query_scalar(engine, count_query), query_scalar(engine, "SELECT to_regclass('public.posts')")) == (
        [2, 0],
        None,
    )
    engine.dispose()
    assert "can neither see nor create any" in run_cli("produce", events, *login_flags, check=False).stderr
    for cause, invalid_flags in (
        ("CERTIFICATE_VERIFY_FAILED", login_flags[:4]),
        ("password", [*login_flags, "--kafka-password", "guess"]),
    ):
        assert cause in run_cli("produce", events, *invalid_flags, *topic_flags[:4], check=False).stderr


def test_a_final_timeout_does_not_mask_an_earlier_connection_error():
    handler, messages = _ConnectionErrorHandler(), []
    for cause in ("Connection timed out", "Invalid password", "Request timed out after 135 ms"):
        handler.emit(logging.makeLogRecord({"msg": f"<broker>: Connection lost: {cause}"}))
        messages.append(handler.last_error)
    assert messages == ["Connection timed out", "Invalid password", "Invalid password"]
