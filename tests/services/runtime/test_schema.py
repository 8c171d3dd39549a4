import pkgutil
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from tests.checks import query_scalar, run_cli
from threadcred.services.runtime import schema
from threadcred.stream.database import metadata


def test_migrations_match_the_declared_tables(engine):
    for package in ("threadcred.services", "threadcred.stream"):  # importing a module declares its tables
        for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
            if not module.name.endswith("__main__"):
                import_module(module.name)
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_concurrent_migrations_both_succeed(empty_database):
    result = run_cli("api", "--public-only", "--database-url", empty_database, check=False)
    assert "run `threadcred migrate`" in result.stderr
    with ThreadPoolExecutor(2) as pool:
        outputs = list(pool.map(lambda _: run_cli("migrate", "--database-url", empty_database).stdout, range(2)))
    assert outputs == ["The schema is up to date.\n"] * 2


def test_migrate_rejects_a_schema_from_a_later_release(engine):
    query_scalar(engine, "UPDATE alembic_version SET version_num = '9999' RETURNING 1")
    with engine.begin() as connection, pytest.raises(ValueError, match="later release"):
        schema.migrate(connection)
