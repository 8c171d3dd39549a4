"""Tests of compose.yaml that need no Docker engine: docker-compose validates it, and the CLI parses its commands."""

import json
import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import click
import pytest

from tests.brokers import assert_password_required
from tests.samples import make_post
from threadcred.services.cli.main import main
from threadcred.services.local import kafka
from threadcred.services.runtime import programs
from threadcred.services.runtime.processes import Process, find_free_port, run_command, stop_processes, wait_until
from threadcred.stream.cluster import Cluster
from threadcred.stream.producer import Producer

ROOT = Path(__file__).parents[1]


def run_compose_config(**variables):
    program = (
        shutil.which("docker-compose") or programs.install_conda_packages("docker-compose") / "bin" / "docker-compose"
    )
    command = [program, "--env-file", os.devnull, "--profile", "gpu", "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    result = run_compose_config(POSTGRES_PASSWORD="p@ss/word", KAFKA_PASSWORD="0a1b2c")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["services"]


def test_there_is_no_default_password():
    assert "set POSTGRES_PASSWORD" in run_compose_config(KAFKA_PASSWORD="0a1b2c").stderr
    assert "set KAFKA_PASSWORD" in run_compose_config(POSTGRES_PASSWORD="p@ss/word").stderr


def test_every_service_is_unprivileged_and_has_a_health_check(services):
    assert services.keys() == {"postgres", "kafka", "migrate", "ingest", "scorer", "scorer-gpu", "desk", "api"}
    [image_user] = re.findall(r"^USER (\S+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    for name, service in services.items():
        assert (image_user if "build" in service else service["user"]) not in ("root", "0"), name
        assert {port["host_ip"] for port in service.get("ports", ())} <= {"127.0.0.1"}, name
        assert "healthcheck" in service or name == "migrate", name
    assert services["postgres"]["volumes"]
    assert services["kafka"]["volumes"][0]["target"] == services["kafka"]["environment"]["KAFKA_LOG_DIRS"]


def test_the_cli_accepts_every_command_and_variable(services):
    variables = {option.envvar for command in main.commands.values() for option in command.params}
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    built_services = [service for service in services.values() if "build" in service]
    health_commands = [
        test[2:]
        for service in built_services
        if (test := service.get("healthcheck", {}).get("test")) and "threadcred" in test
    ]
    assert (len(built_services), len(health_commands)) == (6, 4)
    for name, *arguments in [service["command"] for service in built_services] + health_commands:
        main.commands[name].make_context(name, arguments, parent=click.Context(main))  # raises on a wrong flag
    for service in built_services:
        assert service["environment"].keys() - {"PGPASSWORD"} <= variables
        assert service["build"]["args"]["EXTRAS"] in extras


def test_the_kafka_version_matches_the_local_stack(services):
    assert f"<version>{services['kafka']['image'].partition(':')[2]}</version>" in kafka.POM.read_text()


def test_every_kafka_listener_requires_the_password(services, tmp_path):
    """The image's entry point class, which is in Kafka's jar, converts the variables to broker properties."""
    ports = {port: find_free_port() for port in ("19092", "9092", "9093")}

    def localize_value(value):
        value = re.sub(r"(?:kafka|localhost|127.0.0.1)?:(1?909\d)", lambda url: f"127.0.0.1:{ports[url[1]]}", value)
        return value.replace("/var/lib/kafka", str(tmp_path))

    variables = {name: localize_value(value) for name, value in services["kafka"]["environment"].items()}
    variables["CLUSTER_ID"] = "dGhyZWFkY3JlZC10ZXN0cw"  # the image has a default
    java = kafka.build_java_command()
    setup = ["kafka.docker.KafkaDockerWrapper", "setup", "-D", "absent", "-M", "absent", "-F", "."]
    run_command("Kafka's setup", [*java, *setup], cwd=tmp_path, env=variables)
    broker = Process("Kafka", [*java, "kafka.Kafka", "server.properties"], tmp_path / "log", cwd=tmp_path)
    try:
        health_check = [
            argument.replace("19092", str(ports["19092"])) for argument in services["kafka"]["healthcheck"]["test"]
        ]
        wait_until(lambda: subprocess.run(health_check[1:], capture_output=True).returncode == 0, [broker])
        settings = {
            name.removeprefix("THREADCRED_").lower(): localize_value(value)
            for name, value in services["ingest"]["environment"].items()
            if name.startswith(("THREADCRED_BROKERS", "THREADCRED_KAFKA_"))
        }
        with Producer(Cluster(**settings)) as producer:
            producer.send(make_post("forum:1"))
        assert_password_required(ports.values(), "0a1b2c")
    finally:
        broker.child.kill()
        stop_processes([broker])
