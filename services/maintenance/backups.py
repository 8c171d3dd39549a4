"""Backup and restore, with pg_dump and pg_restore.

Kafka's committed offsets are ahead of any backup. Ingest resumes from the offsets stored in the database instead, so
restoring those offsets rewinds it.
"""

import os
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from psycopg.conninfo import make_conninfo
from sqlalchemy import Engine, inspect, text

from threadcred.services.badges import outbox
from threadcred.services.runtime import pool_mode, programs, schema
from threadcred.services.runtime.processes import run_command
from threadcred.stream.database import get_connection_parameters, get_schema_name, is_pooled
from threadcred.stream.errors import InputError

# Their rows belong to processes and login sessions that no longer exist after a restore.
_EPHEMERAL_TABLES = {"workers", "leases", "sessions", "holds", "previews"}
# Every release has these. They identify ThreadCred's schema in a backup that also has other applications' tables.
_GRAPH_TABLES = {"posts", "stories", "changes"}
_TABLE_DATA_ENTRY = re.compile(r"^\d+; \d+ \d+ TABLE DATA (\S+) (\S+) .*$", re.MULTILINE)  # schema, table, owner


def create_backup(engine: Engine, file: Path) -> None:
    temporary_file = file.with_name(f"{file.name}.partial")
    temporary_file.touch(0o600)  # it contains every post, and the accounts' credential hashes
    try:
        schema_flags = [f"--schema={name}"] if (name := get_schema_name(engine)) else []
        _run_client_program(
            engine, "pg_dump", "--format=custom", "--compress=1", f"--file={temporary_file}", *schema_flags
        )
        temporary_file.replace(file)
    finally:
        temporary_file.unlink(missing_ok=True)


def restore_backup(engine: Engine, file: Path) -> None:
    """Restore the backup `file` in one transaction. Raises InputError if the database has ThreadCred's tables."""
    with engine.connect() as connection:
        if inspect(connection).has_table("posts"):
            raise InputError(
                "the database is not empty; restore into a new one, or move the home's `postgres` directory away"
            )
    with TemporaryDirectory() as directory:
        contents_file = Path(directory, "contents")
        program = _find_client_program(engine, "pg_restore")
        run_command("pg_restore", [program, "--list", f"--file={contents_file}", file.absolute()])
        contents_file.write_text(_omit_ephemeral_data(contents_file.read_text(errors="replace")))
        flags = ["--single-transaction", "--no-owner", "--no-privileges", f"--use-list={contents_file}"]
        _run_client_program(engine, "pg_restore", *flags, str(file.absolute()))
    with engine.begin() as connection:
        if not inspect(connection).has_table("posts"):
            raise InputError("the backup was restored, but its tables are in another schema; name that with --schema")
        schema.migrate(connection)
        outbox.enqueue_all_badges(connection)  # the topic may show verdicts that came after the backup
        connection.execute(text("ANALYZE posts, stories, badges"))
    engine.dispose()


def _omit_ephemeral_data(contents: str) -> str:
    """Return `contents`, the output of `pg_restore --list`, without the entries for the ephemeral tables' rows."""
    tables = set(_TABLE_DATA_ENTRY.findall(contents))
    schemas = {name for name, _ in tables if all((name, table) in tables for table in _GRAPH_TABLES)}
    return _TABLE_DATA_ENTRY.sub(
        lambda entry: "" if entry[1] in schemas and entry[2] in _EPHEMERAL_TABLES else entry[0], contents
    )


def _find_client_program(engine: Engine, program: str) -> Path:
    with engine.connect() as connection:
        major = int(connection.execute(text("SHOW server_version_num")).scalar_one()) // 10_000
    return programs.find_postgres_directory(major, {}) / program


def _run_client_program(engine: Engine, program: str, *arguments: str) -> None:
    path = _find_client_program(engine, program)
    with engine.connect() as connection:
        has_pooler = is_pooled(connection)
    engine.dispose()  # in session mode, an idle connection keeps one of the pooler's server connections
    parameters = get_connection_parameters(engine)
    if has_pooler and not pool_mode.is_session_mode(parameters):
        raise InputError(
            f"{program} changes session settings, which a pooler in transaction mode would pass to its other clients; "
            "give --database-url the address of Postgres itself, or of a pool in session mode"
        )
    # Pass the password in the environment, because any user can read a command line.
    password_environment = {"PGPASSWORD": parameters.pop("password")} if "password" in parameters else {}
    command = [path, f"--dbname={make_conninfo(**parameters)}", *arguments]
    run_command(program, [*map(str, command)], env=os.environ | password_environment)
