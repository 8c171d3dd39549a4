"""Connections to Postgres, and transactions that are retried after transient errors.

A pooler such as PgBouncer may run each transaction on another server connection, which its other clients share. So
session state (SET, LISTEN, prepared statements, session advisory locks) is only for a direct connection.
"""

import logging
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import wait as wait_readable
from typing import Any, Literal, cast

import msgspec
import psycopg
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.types.array import ListBinaryDumper
from sqlalchemy import (
    ARRAY,
    URL,
    ColumnElement,
    Connection,
    Engine,
    MetaData,
    Table,
    Text,
    any_,
    create_engine,
    event,
    literal,
    make_url,
    text,
)
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg
from sqlalchemy.engine.interfaces import ConnectArgsType
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.pool import ConnectionPoolEntry, PoolProxiedConnection

from threadcred.stream.errors import InputError

log = logging.getLogger(__name__)

metadata = MetaData()

# Ids sort by their bytes, as they do in Python, whatever the database's locale.
Id = Text(collation="C")

# SQL for the text array that `bind_ids` passes as JSON. psycopg would serialize a list in Python, element by element.
IDS = "ARRAY(SELECT json_array_elements_text(:ids))"

MAX_RETRY_SECONDS = 5.0
POLL_SECONDS = 0.25  # replaces LISTEN through a pooler

# A pooler answers the handshake itself, so the process id that it reports is not that of the server's backend.
IS_POOLED_QUERY = "SELECT pg_backend_pid() <> %s"
_POOLED_SETTINGS = "pooled_settings"  # key in a connection's `info`, present only if it goes through a pooler
_SCHEMA_OPTION = re.compile(r"(?:^|\s)-csearch_path=([a-z0-9_]+)$")

# The URL's parameters override these. By default, libpq takes two hours to detect an unreachable server.
_DEFAULT_TIMEOUTS = {
    "connect_timeout": "3",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "3",
}
_SESSION_SETTINGS = {
    "timezone": "UTC",
    "jit": "off",
    # A hung process must not hold its locks indefinitely.
    "idle_in_transaction_session_timeout": "60s",
}
# See `force_index_scans`.
INDEX_SCAN_SETTINGS = dict.fromkeys(
    ("enable_seqscan", "enable_bitmapscan", "enable_hashjoin", "enable_mergejoin", "enable_sort"), "off"
)


class _Dialect(PGDialect_psycopg):
    """Hooks into the dialect, as an engine's `begin` event would add dispatch to every statement."""

    supports_statement_cache = True

    def create_connect_args(self, url: URL) -> ConnectArgsType:
        """Omit the schema from the startup options, which a pooler rejects or ignores. `connect` applies it by SET."""
        if options := url.query.get("options"):
            url = url.difference_update_query(["options"])
            if other_options := _SCHEMA_OPTION.sub("", str(options)):
                url = url.update_query_dict({"options": other_options})
        return super().create_connect_args(url)  # type: ignore[no-any-return, no-untyped-call]

    def do_begin(self, dbapi_connection: PoolProxiedConnection) -> None:
        if statement := dbapi_connection.info.get(_POOLED_SETTINGS):
            dbapi_connection.execute(statement)


registry.register("postgresql.threadcred", __name__, _Dialect.__name__)


def connect(url: str, *, worker: bool = False) -> Engine:
    """Create an engine for `url`. With `worker`, it skips the pre-ping on each checkout.

    Through a pooler, the settings and the schema are applied per transaction, so they do not apply in AUTOCOMMIT.
    """
    parsed = _parse_url(url)
    try:
        engine = create_engine(
            parsed.set(drivername="postgresql+threadcred", query={**_DEFAULT_TIMEOUTS, **parsed.query}),
            pool_pre_ping=not worker,  # a worker retries in `run_transaction`
            hide_parameters=True,  # they contain post text, which must not be logged
            # No prepared statements: a plan made while a table was tiny would be kept after it grew.
            connect_args={"prepare_threshold": None, "client_encoding": "utf8"},
        )
    except ArgumentError as error:  # for example `?port=abc`
        raise InputError(f"the database URL has an invalid parameter: {error}") from None
    settings = get_settings(engine)

    @event.listens_for(engine, "connect", insert=True)  # before SQLAlchemy reads the default schema
    def configure_connection(connection: psycopg.Connection[Any], entry: ConnectionPoolEntry) -> None:
        if connection.execute(IS_POOLED_QUERY, [connection.info.backend_pid]).fetchone() == (True,):
            entry.info[_POOLED_SETTINGS] = format_settings(settings, "LOCAL")
        else:
            connection.execute(format_settings(settings, "SESSION"))
        connection.commit()
        connection.adapters.register_dumper(list, ListBinaryDumper)  # as text, each element is escaped in Python

    return engine


def is_pooled(connection: Connection) -> bool:
    """Whether `connection` goes through a pooler, in any pool mode."""
    return _POOLED_SETTINGS in connection.info


def add_schema_to_url(url: str, schema: str | None) -> str:
    """Return `url` with its search path set to `schema`, or unchanged if `schema` is None or empty."""
    if not schema:
        return url
    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", schema):
        raise InputError("a schema's name must be lower-case letters, digits and underscores")
    parsed = _parse_url(url)
    options = f"{parsed.query.get('options', '')} -csearch_path={schema}".strip()
    return parsed.update_query_dict({"options": options}).render_as_string(hide_password=False)


def get_connection_parameters(engine: Engine) -> dict[str, Any]:
    """Return the connection parameters of `engine` as libpq keywords."""
    _, parameters = engine.dialect.create_connect_args(engine.url)
    return {name: value for name, value in parameters.items() if name != "context"}


def get_schema_name(engine: Engine) -> str | None:
    match = _SCHEMA_OPTION.search(str(engine.url.query.get("options", "")))
    return match[1] if match else None


def _parse_url(url: str) -> URL:
    if re.match(r"postgres(ql)?(\+\w+)?://", url):
        with suppress(ArgumentError):  # the port is not a number
            return make_url(url)
    raise InputError("the database URL must look like postgresql://USER:PASSWORD@HOST:PORT/DATABASE")


def get_settings(engine: Engine) -> dict[str, str]:
    search_path = {"search_path": schema} if (schema := get_schema_name(engine)) else {}
    return _SESSION_SETTINGS | search_path


def format_settings(settings: Mapping[str, str], scope: Literal["SESSION", "LOCAL"]) -> str:
    """Format `settings` as SET statements with the given `scope`.

    SET takes no snapshot, unlike `set_config`, so a transaction can still choose its isolation level afterwards.
    """
    return "; ".join(f"SET {scope} {name} = '{value}'" for name, value in settings.items())


def force_index_scans(connection: Connection, *, allow_bitmap_scans: bool = False) -> None:
    """Restrict the planner to index scans and nested loops until the transaction ends.

    Use it where statistics mislead. They describe the average thread, of a dozen replies, so the planner may read all
    50,000 replies of a viral thread to find the last ten. They also describe a queue table as empty during a backlog.
    Other queries get worse plans under it. A GIN index can only be read with `allow_bitmap_scans`.

    As the first call in a transaction on a direct connection, it adds no round trip.
    """
    settings = INDEX_SCAN_SETTINGS | ({"enable_bitmapscan": "on"} if allow_bitmap_scans else {})
    statement = format_settings(settings, "LOCAL")
    if not _try_begin_with(_get_driver_connection(connection), statement):
        connection.execute(text(statement))


def _try_begin_with(driver: psycopg.Connection[Any], statement: str) -> bool:
    """Send `statement` in one message with the BEGIN that psycopg would send alone. Return whether it was executed.

    A connection error is left for the next statement to raise, so that SQLAlchemy invalidates the connection.
    """
    if driver.pgconn.transaction_status != TransactionStatus.IDLE or driver.autocommit or driver.isolation_level:
        return False
    with suppress(psycopg.OperationalError):
        return driver.pgconn.exec_(f"BEGIN; {statement}".encode()).status == ExecStatus.COMMAND_OK
    return False


def run_transaction[T](engine: Engine, callback: Callable[[Connection], T], *, index_scans: bool = False) -> T:
    """Run `callback` in a transaction, and retry with exponential backoff while the error is an outage or a deadlock.

    A commit can succeed and its acknowledgement be lost, so `callback` must be idempotent. With `index_scans`, the
    transaction starts with `force_index_scans`.
    """
    # Not tenacity: it raises an empty transaction's client CPU time from 23 to 51 microseconds (+20% with `SELECT 1`).
    delay = 0.05
    while True:
        try:
            with engine.begin() as connection:
                if index_scans:
                    force_index_scans(connection)
                return callback(connection)
        except DBAPIError as error:
            if not is_transient(error):
                raise
            log.warning("Postgres: %s; trying again", summarize_error(error))
        time.sleep(delay)
        delay = min(2 * delay, MAX_RETRY_SECONDS)


def disable_synchronous_commit(connection: Connection) -> None:
    """Make this transaction commit without waiting for the WAL flush. A crash before the next flush can undo it."""
    connection.execute(text("SET LOCAL synchronous_commit = off"))


def notify_listeners(connection: Connection, channel: str) -> None:
    """Notify the listeners of `channel` when the transaction commits."""
    connection.execute(text(f"NOTIFY {channel}"))


class Listener:
    """Waits for a NOTIFY. Spurious wakeups are possible, but a notification sent since the last wait is never missed.

    Through a pooler it does not listen, and a wait ends after at most POLL_SECONDS.
    """

    def __init__(self, engine: Engine, channel: str) -> None:
        self._engine = engine
        self._channel = channel
        self._connection: Connection | None = None
        self._is_polling = False

    def wait(self, seconds: float) -> None:
        if self._is_polling:
            time.sleep(min(seconds, POLL_SECONDS))
            return
        try:
            if self._connection is None:
                self._connection = self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")
                if is_pooled(self._connection):
                    self._is_polling = True
                    self.close()
                else:
                    self._connection.execute(text(f"LISTEN {self._channel}"))
                return  # notifications sent before LISTEN are lost, so the caller must check for work
            driver = _get_driver_connection(self._connection)
            if wait_readable([driver.fileno()], seconds):  # psycopg's wait polls ten times a second
                list(driver.notifies(timeout=0))
        except DBAPIError, psycopg.OperationalError:
            self.close()
            time.sleep(min(seconds, MAX_RETRY_SECONDS))

    def close(self) -> None:
        if self._connection:
            self._connection.invalidate()  # if returned to the pool, it would keep queueing notifications
            self._connection.close()
            self._connection = None


def build_lock_key(table: Table) -> str:
    """Return SQL for an advisory lock key that is unique to `table`, and so differs between schemas."""
    return f"CAST(CAST('{table.name}' AS regclass) AS bigint)"


def try_advisory_lock(connection: Connection, table: Table) -> bool:
    return bool(connection.scalar(text(f"SELECT pg_try_advisory_xact_lock({build_lock_key(table)})")))


def is_transient(error: DBAPIError) -> bool:
    # SQLSTATE class 54 (program limit exceeded) would recur on a retry.
    is_over_limit = (getattr(error.orig, "sqlstate", None) or "").startswith("54")
    return error.connection_invalidated or (isinstance(error.orig, psycopg.OperationalError) and not is_over_limit)


def summarize_error(error: DBAPIError) -> str:
    return str(error.orig).partition("\n")[0]


def encode_json(rows: object) -> str:
    """Encode `rows` as one JSON parameter, for json_populate_recordset and similar functions."""
    return msgspec.json.encode(rows).decode()


def bind_ids(ids: Iterable[str]) -> dict[str, object]:
    return {"ids": encode_json(list(ids))}


def match_ids(column: ColumnElement[str], ids: Iterable[str]) -> ColumnElement[bool]:
    """Return `column = ANY(ids)`, which has one parameter where `in_` has one for each id."""
    return column == any_(literal(list(ids), ARRAY(Text)))


def copy_rows(connection: Connection, table: Table, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Insert `rows` with a binary COPY, the fastest insert method. Raises the same exceptions as `execute`."""
    statement = f"COPY {table.name} ({', '.join(columns)}) FROM STDIN (FORMAT binary)"
    # Strip the COLLATE clause that a compiled type name may end with.
    types = [table.c[name].type.compile(connection.dialect).partition(" COLLATE")[0].lower() for name in columns]
    try:
        with _get_driver_connection(connection).cursor() as cursor, cursor.copy(statement) as copy:
            copy.set_types(types)
            for row in rows:
                copy.write_row(row)
    except psycopg.Error as error:
        raise DBAPIError.instance(statement, None, error, psycopg.Error, dialect=connection.dialect) from error


def _get_driver_connection(connection: Connection) -> psycopg.Connection[Any]:
    return cast("psycopg.Connection[Any]", connection.connection.driver_connection)
