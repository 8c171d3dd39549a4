"""Planner settings last one transaction, and shared queries are index lookups whatever the statistics say."""

from functools import partial

import pytest
from sqlalchemy import text

from tests.checks import query_scalar
from tests.samples import make_post, make_thread
from threadcred.services.badges import match_queue
from threadcred.stream.database import connect, force_index_scans, run_transaction
from threadcred.stream.graph import reads
from threadcred.stream.ingest.store import store_events

VISITED_ROWS = text("""
    SELECT sum(pg_stat_get_xact_tuples_returned(oid) + pg_stat_get_xact_tuples_fetched(oid))::int
    FROM pg_class WHERE relnamespace = 'public'::regnamespace
""")


def get_sort_setting(connection):
    return connection.scalar(text("SHOW enable_sort"))


def execute_sql(engine, statement):
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.execute(text(statement))


def count_visited_rows(engine, callback):
    with engine.begin() as connection:
        count_before = connection.scalar(VISITED_ROWS)
        callback(connection)
        return connection.scalar(VISITED_ROWS) - count_before


def test_index_scans_can_be_forced_in_the_middle_of_a_transaction(engine):
    with engine.begin() as connection:
        assert get_sort_setting(connection) == "on"
        force_index_scans(connection)
        assert get_sort_setting(connection) == "off"
    assert run_transaction(engine, get_sort_setting) == "on"


def test_a_transaction_with_index_scans_rolls_back(engine):
    def enqueue_and_fail(connection):
        match_queue.enqueue_stories(connection, ["story"])
        raise LookupError

    with pytest.raises(LookupError):
        run_transaction(engine, enqueue_and_fail, index_scans=True)
    assert query_scalar(engine, "SELECT count(*) FROM inbox") == 0


def test_a_transaction_with_index_scans_is_retried_after_a_disconnect(engine, empty_database):
    pid, other_engine = query_scalar(engine, "SELECT pg_backend_pid()"), connect(empty_database)
    assert query_scalar(other_engine, f"SELECT pg_terminate_backend({pid}, 60000)")
    other_engine.dispose()
    assert run_transaction(engine, get_sort_setting, index_scans=True) == "off"


@pytest.mark.parametrize("has_statistics", [False, True])
def test_opening_comments_do_not_read_a_whole_viral_thread(engine, has_statistics):
    execute_sql(engine, "ALTER TABLE posts SET (autovacuum_enabled = false)")
    store_events(engine, [post for index in range(200) for post in make_thread(f"short{index}", 12)])
    if has_statistics:
        execute_sql(engine, "ANALYZE posts")
    store_events(engine, [*make_thread("viral", 3000), make_post("other")])
    assert 20 <= count_visited_rows(engine, partial(reads.get_opening_comments, story_id="viral", limit=20)) < 100
    assert 0 < count_visited_rows(engine, partial(reads.get_comments, ids=["viral", "other"])) < 10


@pytest.mark.parametrize("has_statistics", [False, True])
def test_the_match_queue_does_not_read_its_backlog(engine, has_statistics):
    execute_sql(engine, "ALTER TABLE inbox SET (autovacuum_enabled = false)")
    if has_statistics:
        execute_sql(engine, "ANALYZE inbox")  # of the empty table
    run_transaction(engine, partial(match_queue.enqueue_stories, story_ids=map(str, range(50_000))))
    peek = partial(match_queue.peek_stories, limit=64)
    assert 64 <= count_visited_rows(engine, peek) < 200
    acknowledge = partial(match_queue.acknowledge_stories, batch=run_transaction(engine, peek))
    assert 64 <= count_visited_rows(engine, acknowledge) < 400
    assert query_scalar(engine, "SELECT count(*) FROM inbox") == 50_000 - 64
