"""Detect a pooler's pool mode, which it does not report to clients, without leaving state on its connections."""

from contextlib import ExitStack, closing
from multiprocessing.connection import wait as wait_readable
from typing import Any

import psycopg

TIMEOUT_SECONDS = 3.0  # a client that waits this long has found the pool exhausted

_FIRST_QUERY = """
    SELECT pg_backend_pid(), count(*) FROM pg_stat_activity
    WHERE usename = session_user AND datname = current_database() AND state = 'idle'
"""


def is_session_mode(address: dict[str, Any]) -> bool:
    """Whether the pooler at `address`, in libpq's keywords, reserves a server connection for an idle client.

    One client runs a query and idles, while others open transactions until no idle server connection is left. In
    transaction mode, whatever the pool's size and reuse order, the first client's backend then runs another query.
    """
    with ExitStack() as stack:

        def open_client() -> psycopg.Connection[Any]:
            return stack.enter_context(closing(psycopg.connect(**address, autocommit=True)))

        first_client = open_client()
        [(pid, idle_count)] = first_client.execute(_FIRST_QUERY)
        for _ in range(idle_count + 1):
            client = open_client()
            if not _try_begin(client):
                client.close()
                break
            stack.callback(client.rollback)
            last_queries = client.execute("SELECT query FROM pg_stat_activity WHERE pid = %s", [pid]).fetchall()
            if last_queries != [(_FIRST_QUERY,)]:
                return False
        if not _try_begin(first_client):
            return False
        stack.callback(first_client.rollback)
        return first_client.execute("SELECT pg_backend_pid()").fetchall() == [(pid,)]


def _try_begin(client: psycopg.Connection[Any]) -> bool:
    """False if the pooler assigns no server connection within TIMEOUT_SECONDS. `client` can then only be closed."""
    client.pgconn.send_query(b"BEGIN")
    if not wait_readable([client.fileno()], TIMEOUT_SECONDS):
        return False
    while client.pgconn.get_result():
        pass
    return True
