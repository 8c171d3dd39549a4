from sqlalchemy import text

from tests.checks import query_scalar
from tests.samples import make_thread
from threadcred.services.maintenance import backups
from threadcred.services.runtime.heartbeats import Heartbeat
from threadcred.stream.ingest.store import store_events


def test_a_restore_omits_ephemeral_rows_but_not_those_of_another_schema(engine, tmp_path):
    store_events(engine, make_thread("story", 3))
    Heartbeat(engine, "ingest").send_if_due()
    with engine.begin() as connection:
        connection.execute(text("CREATE SCHEMA other; CREATE TABLE other.workers AS SELECT 1 AS id"))
    backups.create_backup(engine, tmp_path / "backup")
    with engine.begin() as connection:
        connection.execute(text("DROP SCHEMA public, other CASCADE; CREATE SCHEMA public"))
    backups.restore_backup(engine, tmp_path / "backup")
    tables = ("posts", "workers", "other.workers")
    assert [query_scalar(engine, f"SELECT count(*) FROM {table}") for table in tables] == [4, 0, 1]
