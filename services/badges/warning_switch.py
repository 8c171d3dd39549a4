"""The switch that withdraws every automatic warning. It is a single row, which the badge views read."""

from typing import Any

from sqlalchemy import Boolean, Column, Connection, DateTime, Row, Table, Text, func

from threadcred.services.badges import outbox
from threadcred.stream.database import metadata, notify_listeners

switch = Table(
    "switch",
    metadata,
    Column("withdrawn", Boolean, nullable=False),
    Column("unsent", Boolean, nullable=False),  # the affected badges are not yet in the outbox
    Column("changed_by", Text),
    Column("changed_at", DateTime(timezone=True)),
)


def get_switch(connection: Connection) -> Row[Any]:
    return connection.execute(switch.select()).one()


def set_switch(connection: Connection, *, withdrawn: bool, changed_by: str) -> None:
    connection.execute(
        switch.update().values(withdrawn=withdrawn, unsent=True, changed_by=changed_by, changed_at=func.now())
    )
    notify_listeners(connection, outbox.CHANNEL)
