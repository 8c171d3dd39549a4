"""Heartbeats. A worker sends them only while it makes progress, so a hung worker is treated like a dead one.

Each heartbeat carries the process's metrics, so no worker needs its own port.
"""

import os
import socket
import time
import uuid
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from sqlalchemy import JSON, Column, Connection, DateTime, Engine, Table, Text, Uuid, delete, func, select
from sqlalchemy.dialects.postgresql import insert

from threadcred.services.runtime import metrics
from threadcred.stream.database import metadata, run_transaction

Role = Literal["ingest", "scorer", "desk", "api"]
PIPELINE_ROLES: tuple[Role, ...] = ("ingest", "scorer")  # the roles that an event passes through to reach its badge

HEARTBEAT_SECONDS = 6.0
HEARTBEAT_TIMEOUT = timedelta(seconds=20)
RECENT_WINDOW = timedelta(minutes=10)  # a worker is listed for this long after its last heartbeat
HEARTBEAT_RETENTION = timedelta(days=1)

workers = Table(
    "workers",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("role", Text, nullable=False),
    Column("host", Text, nullable=False),
    Column("model", Text),  # the model that a scorer was started with
    Column("started_at", DateTime(timezone=True), nullable=False, server_default=func.now()),
    Column("beat_at", DateTime(timezone=True), nullable=False, server_default=func.now()),
    Column("details", JSON, nullable=False, server_default="{}"),
    Column("metrics", JSON, nullable=False, server_default="[]"),
)

_IS_WORKING = workers.c.beat_at > func.now() - HEARTBEAT_TIMEOUT
_NEWEST_MODEL = (
    select(workers.c.model)
    .where(_IS_WORKING, workers.c.role == "scorer")
    .order_by(workers.c.started_at.desc())
    .limit(1)
)
_UPSERT_HEARTBEAT = insert(workers)
_UPSERT_HEARTBEAT = _UPSERT_HEARTBEAT.on_conflict_do_update(
    index_elements=["id"],
    set_={
        "beat_at": func.now(),
        "details": _UPSERT_HEARTBEAT.excluded.details,
        "metrics": _UPSERT_HEARTBEAT.excluded.metrics,
    },
)


class Worker(NamedTuple):
    id: uuid.UUID
    role: Role
    host: str
    model: str | None
    started_at: datetime
    beat_at: datetime
    details: dict[str, Any]
    metrics: list[metrics.Family]
    is_working: bool


class Heartbeat:
    """Writes one worker's row in `workers`."""

    def __init__(self, engine: Engine, role: Role, model: str | None = None) -> None:
        self._engine = engine
        self._next_write_time = 0.0
        self._row = {"id": uuid.uuid4(), "role": role, "host": socket.gethostname(), "model": model}
        self.details: Mapping[str, object] = {}  # for the dashboard
        delete_expired = delete(workers).where(workers.c.beat_at < func.now() - HEARTBEAT_RETENTION)
        run_transaction(engine, lambda connection: connection.execute(delete_expired))

    def send_if_due(self) -> None:
        """Write a heartbeat, at most once every HEARTBEAT_SECONDS, so it is cheap to call often."""
        if time.monotonic() >= self._next_write_time:
            row = self._row | {"details": {"pid": os.getpid(), **self.details}, "metrics": metrics.collect_metrics()}
            run_transaction(self._engine, lambda connection: connection.execute(_UPSERT_HEARTBEAT, row))
            self._next_write_time = time.monotonic() + HEARTBEAT_SECONDS


def list_recent_workers(connection: Connection) -> list[Worker]:
    """Return the workers with a heartbeat within RECENT_WINDOW, including those that have since stopped."""
    query = select(workers, _IS_WORKING).where(workers.c.beat_at > func.now() - RECENT_WINDOW)
    rows = (Worker(*row) for row in connection.execute(query.order_by(workers.c.role, workers.c.started_at.desc())))
    return [worker._replace(metrics=[metrics.Family(*family) for family in worker.metrics]) for worker in rows]


def get_working_roles(connection: Connection, *, this_host: bool = False) -> set[str]:
    query = select(workers.c.role).where(_IS_WORKING)
    return set(connection.scalars(query.where(workers.c.host == socket.gethostname()) if this_host else query))


def get_newest_model_name(connection: Connection) -> str | None:
    """Return the name of the model that the newest working scorer was started with."""
    model: str | None = connection.scalar(_NEWEST_MODEL)
    return model


def delete_heartbeats(connection: Connection) -> None:
    """Delete every worker's row. For a stack that owns its database and is about to start all its workers."""
    connection.execute(delete(workers))
