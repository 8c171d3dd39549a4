"""The model registry: each base model that a scorer was started with, and the models trained on top of it.

A scorer uses the latest promoted model in its base model's lineage, and checks for a new one before each batch.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    Connection,
    DateTime,
    Identity,
    Index,
    LargeBinary,
    Row,
    Table,
    Text,
    func,
    text,
)
from sqlalchemy.dialects.postgresql import insert

from threadcred.services.runtime import heartbeats
from threadcred.stream.database import metadata, notify_listeners
from threadcred.stream.errors import InputError
from threadcred.stream.graph.changes import PENDING_CHANNEL

MAX_QUICK_MODELS = 10  # kept as rollback targets

models = Table(
    "models",
    metadata,
    Column("name", Text, primary_key=True),
    Column("number", BigInteger, Identity(), nullable=False),
    Column("given", Text, nullable=False),  # the base model of its lineage
    Column("kind", Text, nullable=False),  # given, quick or full
    Column("state", Text, nullable=False),  # given, promoted, refused, rolled back or superseded
    Column("trial", JSON),
    Column("file", LargeBinary),  # null once it can no longer be used
    Column("made_at", DateTime(timezone=True), nullable=False, server_default=func.now()),
    Index("models_promoted", "given", "number", postgresql_where=text("state = 'promoted'")),
)

_ACTIVE_MODEL = text(
    "SELECT name FROM models WHERE given = :base_name AND state = 'promoted' ORDER BY number DESC LIMIT 1"
)
_SUPERSEDE = text(f"""
    UPDATE models SET state = 'superseded', file = NULL WHERE name IN (
        SELECT name FROM models WHERE given = :base_name AND state = 'promoted' AND kind = 'quick'
        ORDER BY number DESC OFFSET {MAX_QUICK_MODELS})
""")
_BASE_NAME_SQL = "coalesce(:base_name, (SELECT given FROM models ORDER BY number DESC LIMIT 1))"
_HISTORY = text(f"""
    SELECT name, kind, state, trial, made_at FROM models WHERE given = {_BASE_NAME_SQL} AND kind <> 'given'
    ORDER BY number DESC LIMIT 30
""")


def register_base_model(connection: Connection, name: str, file: bytes) -> None:
    """Store a base model, so that the desk can train on top of it and scorers can roll back to it."""
    row = {"name": name, "given": name, "kind": "given", "state": "given", "file": file}
    connection.execute(insert(models).values(row).on_conflict_do_nothing())


def get_base_model_name(connection: Connection) -> str | None:
    """Return the name of the scorers' base model or, if no scorer is running, that of the latest registered model."""
    base_name: str | None = connection.scalar(
        text(f"SELECT {_BASE_NAME_SQL}"), {"base_name": heartbeats.get_newest_model_name(connection)}
    )
    return base_name


def get_active_model_name(connection: Connection, base_name: str) -> str:
    """Return the name of the latest promoted model that derives from `base_name`, or `base_name` if there is none."""
    return connection.scalar(_ACTIVE_MODEL, {"base_name": base_name}) or base_name


def get_model_file(connection: Connection, name: str) -> bytes:
    file: bytes = connection.execute(text("SELECT file FROM models WHERE name = :name"), {"name": name}).scalar_one()
    return file


def register_candidate(
    connection: Connection,
    name: str,
    file: bytes | None,
    kind: Literal["quick", "full"],
    trial: Mapping[str, Any],
    baseline_name: str,
) -> bool:
    """Record the evaluation of a candidate model, and promote the model if `file` is not None.

    Return False if the model `baseline_name` is no longer active, or if `name` is already registered.
    """
    connection.execute(text("LOCK models IN SHARE ROW EXCLUSIVE MODE"))
    base_name = get_base_model_name(connection)
    if base_name is None or get_active_model_name(connection, base_name) != baseline_name:
        return False
    row = {"name": name, "given": base_name, "kind": kind, "state": "promoted" if file else "refused", "file": file}
    # Registering the same file again changes nothing, even if that model was rolled back.
    is_new = connection.scalar(
        insert(models).values(trial=trial, **row).on_conflict_do_nothing().returning(models.c.name)
    )
    connection.execute(_SUPERSEDE, {"base_name": base_name})
    notify_listeners(connection, PENDING_CHANNEL)
    return bool(is_new)


def roll_back_model(connection: Connection) -> str:
    """Roll back the active model, and return the name of its replacement. Raises InputError if it is the base model."""
    connection.execute(text("LOCK models IN SHARE ROW EXCLUSIVE MODE"))
    base_name = get_base_model_name(connection)
    if base_name is None or (name := get_active_model_name(connection, base_name)) == base_name:
        raise InputError("the scorers are on the model that they were started with, so there is nothing to roll back")
    connection.execute(models.update().where(models.c.name == name).values(state="rolled back"))
    notify_listeners(connection, PENDING_CHANNEL)
    return get_active_model_name(connection, base_name)


def list_trained_models(connection: Connection) -> Sequence[Row[Any]]:
    """Return the latest trained models of the current lineage, newest first."""
    return connection.execute(_HISTORY, {"base_name": heartbeats.get_newest_model_name(connection)}).all()
