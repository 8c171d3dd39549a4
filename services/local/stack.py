"""`threadcred up`: start the servers, migrate the schema, and supervise the four services until shutdown."""

import logging
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import NamedTuple, NoReturn

from threadcred.services.accounts import store as accounts
from threadcred.services.local import home as homes
from threadcred.services.local import kafka, postgres
from threadcred.services.local.home import Servers
from threadcred.services.runtime import heartbeats, schema
from threadcred.services.runtime.processes import (
    LOOPBACK,
    Process,
    find_free_port,
    is_port_free,
    stop_processes,
    wait_until,
)
from threadcred.stream.cluster import Cluster
from threadcred.stream.database import add_schema_to_url, connect
from threadcred.stream.errors import InputError
from threadcred.stream.topics import create_topics

log = logging.getLogger(__name__)

DEFAULT_PORT = 8000  # the port in the extension's default server URL


class Stack(NamedTuple):
    servers: Servers
    processes: list[Process]

    def supervise_processes(self) -> NoReturn:
        while True:
            for process in self.processes:
                process.restart_if_exited()
            time.sleep(0.5)


@contextmanager
def run_servers(
    home: Path, database_url: str | None = None, cluster: Cluster | None = None, schema_name: str | None = None
) -> Iterator[Stack]:
    """Run Postgres with the current schema, and Kafka with its topics.

    Postgres is started only if `database_url` is None, and Kafka only if `cluster` names no brokers.
    """
    processes: list[Process] = []
    cluster = cluster or Cluster("")
    is_local_database, is_local_broker = database_url is None, not cluster.brokers
    if is_local_broker and cluster.protocol != "PLAINTEXT":
        raise InputError("a local broker generates its own credentials; the --kafka-* settings need --brokers")
    with homes.lock_home(home):
        try:
            if database_url is None:
                log.info("Starting Postgres")
                process, database_url = postgres.start_server(home / "postgres", home / "logs" / "postgres.log")
                processes.append(process)
            if is_local_broker:
                log.info("Starting Kafka")
                process, cluster = kafka.start_broker(home / "kafka", home / "logs" / "kafka.log", cluster)
                processes.append(process)
            servers = Servers(add_schema_to_url(database_url, schema_name), cluster)
            wait_until(
                lambda: not is_local_database or postgres.is_accepting_connections(servers.database_url), processes
            )
            _prepare_database(servers.database_url, is_local_database)
            wait_until(lambda: not is_local_broker or kafka.is_listening(servers.cluster.brokers), processes)
            create_topics(cluster)
            homes.write_client_files(home, servers)
            yield Stack(servers, processes)
        finally:
            stop_processes(processes)


@contextmanager
def run_postgres(home: Path, schema_name: str | None) -> Iterator[str]:
    """Run only the Postgres server in `home`, without migrating it, and yield its URL."""
    with homes.lock_home(home):
        process, url = postgres.start_server(home / "postgres", home / "logs" / "postgres.log")
        try:
            wait_until(lambda: postgres.is_accepting_connections(url), [process])
            yield add_schema_to_url(url, schema_name)
        finally:
            stop_processes([process])


def create_initial_admin(home: Path, servers: Servers) -> None:
    """Create the initial admin and save its credentials in `home`. Call it before the API, which would print them."""
    engine = connect(servers.database_url)
    with engine.begin() as connection:
        if credentials := accounts.add_initial_admin(connection):
            homes.write_secret(home / homes.ADMIN_FILE, str(credentials))
    engine.dispose()


@contextmanager
def run_services(stack: Stack, port: int, flags: Mapping[str, Sequence[str]]) -> Iterator[Stack]:
    """Run the four services, each with the arguments that `flags` gives for its name.

    The context is entered once the pipeline is ready. The desk worker may still be loading then.
    """
    log.info("Starting ingest, the scorer, the API and the desk")
    flags = {**flags, "api": [f"--host={LOOPBACK}", f"--port={port}", *flags.get("api", ())]}
    processes: list[Process] = []
    try:
        for name in ("scorer", "ingest", "api", "desk"):
            processes.append(start_service(name, stack.servers, flags.get(name, ())))
        wait_until(lambda: _is_ready(port), stack.processes + processes)
        yield Stack(stack.servers, stack.processes + processes)
    finally:
        stop_processes(processes)


def start_service(name: str, servers: Servers, flags: Sequence[str] = ()) -> Process:
    command = [sys.executable, "-P", "-m", "threadcred.services.cli", name, *flags]
    return Process(name, command, env=os.environ | build_environment(servers))


def build_environment(servers: Servers) -> dict[str, str]:
    """Return `servers` as THREADCRED_* environment variables. An empty value means unset.

    They contain passwords, so they must not go on a command line, which any user can read.
    """
    settings = {"database_url": servers.database_url, "schema": "", **asdict(servers.cluster)}
    return {f"THREADCRED_{name.upper()}": value or "" for name, value in settings.items()}


def choose_port(requested_port: int | None) -> int:
    """Return `requested_port`, or a free port if it is 0 or None. None prefers DEFAULT_PORT.

    Raises InputError if `requested_port` is in use.
    """
    if requested_port and not is_port_free(requested_port):
        raise InputError(f"port {requested_port} is in use; give another --port")
    return requested_port or (
        DEFAULT_PORT if requested_port is None and is_port_free(DEFAULT_PORT) else find_free_port()
    )


def _prepare_database(url: str, is_local: bool) -> None:
    engine = connect(url)
    with engine.begin() as connection:
        schema.migrate(connection)
        if is_local:
            heartbeats.delete_heartbeats(connection)
    engine.dispose()


def _is_ready(port: int) -> bool:
    try:
        with closing(HTTPConnection(LOOPBACK, port, timeout=10)) as connection:
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
    except OSError, HTTPException:
        return False
