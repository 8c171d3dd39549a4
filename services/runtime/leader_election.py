"""Leader election for a role with one active worker at a time. A lease is a row, so it works through a pooler."""

import uuid
from contextlib import closing, suppress

from sqlalchemy import Column, DateTime, Engine, Integer, Table, Text, TextClause, Uuid, text
from sqlalchemy.exc import DBAPIError

from threadcred.stream.database import disable_synchronous_commit, is_pooled, metadata

LEASE_SECONDS = 60

leaders = Table(
    "leaders",
    metadata,
    Column("role", Text, primary_key=True),
    Column("token", Uuid, nullable=False),
    Column("backend_pid", Integer),  # of the leader's connection; null through a pooler, whose backends outlive it
    Column("renewed_at", DateTime(timezone=True), nullable=False),
)

# A backend that started after the last renewal only reuses the pid. Another role's `backend_start` reads as null.
_ACQUIRE = text(f"""
    INSERT INTO leaders VALUES (:role, :token, CASE WHEN :is_direct THEN pg_backend_pid() END, now())
    ON CONFLICT (role) DO UPDATE SET token = excluded.token, backend_pid = excluded.backend_pid, renewed_at = now()
    WHERE leaders.renewed_at < now() - interval '{LEASE_SECONDS} seconds'
        OR leaders.backend_pid IS NOT NULL AND NOT EXISTS (
            SELECT FROM pg_stat_activity
            WHERE pid = leaders.backend_pid AND (backend_start > leaders.renewed_at) IS NOT TRUE)
""")
_RENEW = text("UPDATE leaders SET renewed_at = now() WHERE role = :role AND token = :token")
_RELEASE = text("DELETE FROM leaders WHERE role = :role AND token = :token")


class LeaderLease:
    """An exclusive lease on `role`.

    Another worker can acquire it once it is closed, is not renewed for LEASE_SECONDS, or loses a direct connection.
    The methods raise DBAPIError during an outage. Close the lease then, and create a new one.
    """

    def __init__(self, engine: Engine, role: str) -> None:
        self._connection = engine.connect()
        self._parameters = {"role": role, "token": uuid.uuid4(), "is_direct": not is_pooled(self._connection)}

    def acquire(self) -> bool:
        return self._execute_statement(_ACQUIRE)

    def renew(self) -> bool:
        """Extend the lease. Returns False if another worker has held it since `acquire`."""
        return self._execute_statement(_RENEW)

    def close(self) -> None:
        with closing(self._connection), suppress(DBAPIError):  # during an outage, the lease expires instead
            self._execute_statement(_RELEASE)

    def _execute_statement(self, statement: TextClause) -> bool:
        with self._connection.begin():
            disable_synchronous_commit(self._connection)  # if a crash undoes it, the next `renew` fails
            return self._connection.execute(statement, self._parameters).rowcount > 0
