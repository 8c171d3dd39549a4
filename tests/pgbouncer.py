"""A real PgBouncer in front of a test's database."""

import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import make_url

from threadcred.services.local import postgres
from threadcred.services.runtime.processes import LOOPBACK, Process, find_free_port, stop_processes, wait_until

# Each is a database name that clients can connect to.
POOLS = {
    "transaction": "pool_mode=transaction pool_size=3",
    "transaction_single": "pool_mode=transaction pool_size=1",
    "session": "pool_mode=session pool_size=20",
    "session_single": "pool_mode=session pool_size=1",
}


@contextmanager
def run_pgbouncer(database_url, **settings):
    """Yields the URL of each of POOLS. `settings` go in the [pgbouncer] section."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "pgbouncer is not installed; run `make pgbouncer`"
    url, port, account = (
        make_url(database_url),
        find_free_port(),
        postgres.get_user_options(),
    )  # like Postgres, it refuses root
    with tempfile.TemporaryDirectory() as directory:  # pytest's own is closed to other accounts
        os.chown(directory, account.get("user", -1), account.get("group", -1))
        settings |= {
            "listen_addr": LOOPBACK,
            "listen_port": port,
            "unix_socket_dir": "",
            "auth_type": "scram-sha-256",
            "auth_file": "users.txt",
        }
        lines = [
            "[databases]",
            *(f"{name} = host={url.host} port={url.port} dbname={url.database} {pool}" for name, pool in POOLS.items()),
            "[pgbouncer]",
            *(f"{name} = {value}" for name, value in settings.items()),
        ]
        Path(directory, "pgbouncer.ini").write_text("\n".join([*lines, ""]))
        Path(directory, "users.txt").write_text(f'"{url.username}" "{url.password}"\n')
        urls = {name: url.set(port=port, database=name).render_as_string(hide_password=False) for name in POOLS}
        process = Process("PgBouncer", [program, "pgbouncer.ini"], Path(directory, "log"), cwd=directory, **account)
        try:
            wait_until(lambda: postgres.is_accepting_connections(urls["session"]), [process])
            yield urls
        finally:
            process.child.kill()  # from version 1.23, SIGTERM waits for clients to disconnect
            stop_processes([process])
