"""A local stack's home directory: its data, its logs, and the connection settings that clients read."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import platformdirs

from threadcred.stream.cluster import Cluster
from threadcred.stream.errors import InputError

DEFAULT_HOME = platformdirs.user_data_path("threadcred") / "stack"
DEMO_HOME = platformdirs.user_data_path("threadcred") / "demo"
ADMIN_FILE = "admin.txt"
KAFKA_CLIENT_FILE = "kafka-client.properties"


class Servers(NamedTuple):
    database_url: str
    cluster: Cluster


@contextmanager
def lock_home(home: Path) -> Iterator[None]:
    """Create `home` and hold an exclusive lock on it. Raises InputError if another stack holds the lock."""
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    (home / "logs").mkdir(mode=0o700, exist_ok=True)
    with (home / "lock").open("w") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"a stack is already running in {home}; give another --home") from None
        _remove_client_files(home)
        try:
            yield
        finally:
            _remove_client_files(home)


def write_client_files(home: Path, servers: Servers) -> None:
    write_secret(home / KAFKA_CLIENT_FILE, servers.cluster.format_librdkafka_properties())
    write_secret(home / "servers.json", json.dumps({"database_url": servers.database_url, **asdict(servers.cluster)}))


def write_secret(path: Path, content: str) -> None:
    """Write `content` and a newline to `path` atomically, with mode 0600."""
    temporary_path = path.with_suffix(".new")
    with open(temporary_path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        print(content, file=file)
    temporary_path.replace(path)


def find_servers(home: Path) -> Servers:
    """Return the connection settings of the stack that runs in `home`. Raises InputError if none does."""
    try:
        settings = json.loads((home / "servers.json").read_bytes())
        return Servers(settings.pop("database_url"), Cluster(**settings))
    except FileNotFoundError:
        raise InputError(
            f"no stack is running in {home}; start one with `threadcred up`, "
            "or give --home, or --database-url and --brokers"
        ) from None


def find_cluster(home: Path | str = DEFAULT_HOME) -> Cluster:
    """Return the Kafka address, credentials and topics of the stack in `home`. Raises InputError if none is running."""
    return find_servers(Path(home).expanduser()).cluster


def _remove_client_files(home: Path) -> None:
    for name in ("servers.json", KAFKA_CLIENT_FILE):
        (home / name).unlink(missing_ok=True)
