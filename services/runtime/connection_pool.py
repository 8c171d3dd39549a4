"""An asynchronous connection pool for low-latency reads: one round trip each, with no transaction and no ping."""

import asyncio
from typing import Any

from psycopg import AsyncConnection, AsyncCursor, OperationalError
from psycopg_pool import AsyncConnectionPool, PoolTimeout
from sqlalchemy import Engine

from threadcred.stream.database import (
    INDEX_SCAN_SETTINGS,
    IS_POOLED_QUERY,
    format_settings,
    get_connection_parameters,
    get_settings,
)

MAX_CONNECTIONS = 4
TIMEOUT_SECONDS = 3


class Pool:
    """A pool of connections to the database of `engine`. Open `connections` with `async with`."""

    def __init__(self, engine: Engine) -> None:
        timeouts = {"connect_timeout": TIMEOUT_SECONDS, "tcp_user_timeout": 1000 * TIMEOUT_SECONDS}
        self._connection_parameters: dict[str, Any] = {
            **get_connection_parameters(engine),
            **timeouts,
            "autocommit": True,
            "client_encoding": "utf8",
        }
        # Index scans only, so a plan that was prepared while a table was tiny stays efficient after it grows.
        settings = get_settings(engine) | INDEX_SCAN_SETTINGS | {"plan_cache_mode": "force_generic_plan"}
        self._session_settings = format_settings(settings, "SESSION")
        # SET LOCAL would need a transaction block, and a pipeline takes only one statement a query.
        calls = (f"set_config('{name}', '{value}', true)" for name, value in settings.items())
        self._local_settings = f"SELECT {', '.join(calls)}"
        self._is_up = False
        self._probe_task: asyncio.Task[None] | None = None
        self.connections: AsyncConnectionPool[AsyncConnection[Any]] = AsyncConnectionPool(
            kwargs=self._connection_parameters,
            configure=self._configure_connection,
            open=False,
            min_size=1,
            max_size=MAX_CONNECTIONS,
            timeout=TIMEOUT_SECONDS,
            # Stop reconnecting early and let the next request retry, because the pool's retries back off exponentially.
            reconnect_timeout=TIMEOUT_SECONDS,
        )

    async def fetch(self, query: str, *parameters: str) -> list[tuple[Any, ...]]:
        """Run `query` with `parameters` and return all rows. Raises OperationalError while Postgres is down."""
        # Not tenacity: it adds about 65 microseconds of CPU time to a call, and a bucket request takes about 440.
        while True:
            if not self._is_up:
                await self._probe_server()
            try:
                async with self.connections.connection() as connection:
                    return await (await self._execute_query(connection, query, parameters)).fetchall()
            except PoolTimeout:
                self._is_up = False
                raise
            except OperationalError:
                # After a restart of Postgres, each pooled connection fails once and is replaced.
                if not connection.closed:
                    raise
                self._is_up = False

    async def _configure_connection(self, connection: AsyncConnection[Any]) -> None:
        cursor = await connection.execute(IS_POOLED_QUERY, [connection.info.backend_pid])
        if await cursor.fetchone() == (True,):
            connection.prepare_threshold = None  # also tells `_execute_query` that a pooler is in use
        else:
            await connection.execute(self._session_settings)

    async def _execute_query(
        self, connection: AsyncConnection[Any], query: str, parameters: tuple[str, ...]
    ) -> AsyncCursor[Any]:
        if connection.prepare_threshold is not None:
            return await connection.execute(query, parameters, binary=True)
        async with connection.pipeline():  # one round trip, and one implicit transaction for the local settings
            await connection.execute(self._local_settings)
            return await connection.execute(query, parameters, binary=True)

    async def _probe_server(self) -> None:
        """Fail fast during an outage: a new connection is refused at once, where the pool would wait for a timeout."""
        # Concurrent requests share one probe.
        if self._probe_task is None or self._probe_task.done():
            self._probe_task = asyncio.create_task(self._connect_once())
        await asyncio.shield(self._probe_task)

    async def _connect_once(self) -> None:
        await (await AsyncConnection.connect(**self._connection_parameters)).close()
        self._is_up = True
