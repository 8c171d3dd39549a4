"""Migrate a database to this release's schema, or verify that its schema is current."""

from importlib.resources import files

from sqlalchemy import Connection, inspect, text
from sqlalchemy.schema import CreateSchema

from threadcred.stream.database import get_schema_name
from threadcred.stream.errors import InputError

_MIGRATION_LOCK = 0x7468726561640002
_SCRIPT_DIRECTORY = files("threadcred.migrations")
# Every command checks the schema, and Alembic is slow to import. So each file's name starts with its revision.
REVISIONS = sorted(file.name[:4] for file in (_SCRIPT_DIRECTORY / "versions").iterdir() if file.name[:4].isdecimal())


def migrate(connection: Connection) -> None:
    """Upgrade the schema to the latest revision. Idempotent, and safe to run from several processes concurrently."""
    connection.execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"))
    # Check first, because even CREATE SCHEMA IF NOT EXISTS requires the CREATE privilege.
    if (name := get_schema_name(connection.engine)) and not inspect(connection).has_schema(name):
        connection.execute(CreateSchema(name))
    if not _is_current(connection):
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(_SCRIPT_DIRECTORY).replace("%", "%%"))
        command.upgrade(config, "head")


def require_current_schema(connection: Connection) -> None:
    if not _is_current(connection):
        raise InputError("the database's schema is missing or out of date; run `threadcred migrate`")


def _is_current(connection: Connection) -> bool:
    has_version_table = inspect(connection).has_table("alembic_version")
    revision = connection.scalar(text("SELECT version_num FROM alembic_version")) if has_version_table else None
    if revision and revision not in REVISIONS:
        raise InputError(f"the database has schema {revision}, from a later release or another program")
    return bool(revision == REVISIONS[-1])
