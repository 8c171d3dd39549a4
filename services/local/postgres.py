"""The local Postgres server: on loopback, with a random password and no Unix socket."""

import os
import pwd
import secrets
import shutil
import signal
from pathlib import Path
from typing import Any

import psycopg

from threadcred.services.runtime import programs
from threadcred.services.runtime.processes import LOOPBACK, Process, find_free_port, run_command

_SETTINGS = {
    "listen_addresses": LOOPBACK,
    "unix_socket_directories": "",
    # Ingest writes to random index pages. Use 1/16 of physical memory, up to 1 GB; pages are allocated on demand.
    "shared_buffers": f"{min(1024, os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') // 2**24)}MB",
    "max_wal_size": "2GB",
    # The details of a failed statement contain post text, which must not be logged.
    "log_error_verbosity": "terse",
}


def start_server(directory: Path, log_file: Path) -> tuple[Process, str]:
    """Start Postgres in `directory`, without waiting until it accepts connections. Returns the process and its URL."""
    user_options = get_user_options()
    directory.mkdir(mode=0o700, exist_ok=True)
    if user_options:
        os.chown(directory, user_options["user"], user_options["group"])
    # The server's account may lack access to a parent directory, such as /root. An inherited descriptor
    # gives it access without changing any permissions. The descriptor stays open for restarts.
    descriptor = os.open(directory, os.O_RDONLY)
    accessible_directory = Path(f"/proc/self/fd/{descriptor}") if user_options else directory
    options = user_options | {"pass_fds": [descriptor], "cwd": "/"}

    version_file = directory / "data" / "PG_VERSION"
    bin_directory = programs.find_postgres_directory(
        int(version_file.read_text()) if version_file.exists() else None, user_options
    )
    if not version_file.exists():
        _initialize_data_directory(directory, accessible_directory, bin_directory, options)
    port = find_free_port()
    settings = [f"--{name}={value}" for name, value in (_SETTINGS | {"port": port}).items()]
    command = [bin_directory / "postgres", "-D", accessible_directory / "data", *settings]
    url = f"postgresql://threadcred:{(directory / 'password').read_text()}@{LOOPBACK}:{port}/postgres"
    # SIGINT requests a fast shutdown. On SIGTERM, Postgres would wait for every client to disconnect.
    return Process("Postgres", [*map(str, command)], log_file, signal.SIGINT, **options), url


def is_accepting_connections(url: str) -> bool:
    try:
        psycopg.connect(url, connect_timeout=2).close()
    except psycopg.OperationalError:
        return False
    return True


def get_user_options() -> dict[str, Any]:
    """Return Popen's arguments for the account to run as. Postgres refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    try:
        account = pwd.getpwnam("postgres")
    except KeyError:
        account = pwd.getpwnam("nobody")
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}


def _initialize_data_directory(
    directory: Path, accessible_directory: Path, bin_directory: Path, options: dict[str, Any]
) -> None:
    (directory / "password").write_text(secrets.token_hex(24))
    os.chown(directory / "password", options.get("user", -1), options.get("group", -1))
    # Initialize under a temporary name, so that an interrupted first start leaves no partial data directory.
    shutil.rmtree(directory / "new", ignore_errors=True)
    flags = ["--username=threadcred", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale"]
    run_command(
        "initdb",
        [
            bin_directory / "initdb",
            *flags,
            "--pwfile",
            accessible_directory / "password",
            "-D",
            accessible_directory / "new",
        ],
        **options,
    )
    (directory / "new").rename(directory / "data")
