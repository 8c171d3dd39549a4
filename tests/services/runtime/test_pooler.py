"""ThreadCred through PgBouncer, whose server connections other clients share."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace

import psycopg
import pytest
from fastapi.testclient import TestClient
from sqlalchemy import text

from tests.checks import get_topic_badges, query_scalar
from tests.pgbouncer import run_pgbouncer
from tests.samples import make_thread
from tests.services.api.test_api import HASH, publish_badge
from tests.site import Site
from threadcred.services.api.app import create_app
from threadcred.services.dashboard.status import read_status
from threadcred.services.local.home import Servers
from threadcred.services.local.stack import start_service
from threadcred.services.maintenance import backups
from threadcred.services.runtime import pool_mode, schema
from threadcred.services.runtime.connection_pool import Pool
from threadcred.services.runtime.leader_election import LeaderLease
from threadcred.services.runtime.processes import stop_processes, wait_until
from threadcred.stream.database import (
    Listener,
    add_schema_to_url,
    connect,
    force_index_scans,
    get_connection_parameters,
    run_transaction,
)
from threadcred.stream.errors import InputError
from threadcred.stream.producer import Producer

SESSION_STATE_QUERY = """
    SELECT name || '=' || setting FROM pg_settings WHERE source <> 'default'
    UNION ALL SELECT 'prepared: ' || statement FROM pg_prepared_statements
    UNION ALL SELECT 'listening: ' || pg_listening_channels()
    UNION ALL SELECT 'advisory lock' FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
"""
SETTINGS_QUERY = "SELECT concat_ws(' ', current_setting('enable_sort'), current_setting('timezone'), current_schema())"


@pytest.fixture
def pools(empty_database):
    with psycopg.connect(empty_database) as admin:
        admin.execute(f"ALTER DATABASE {admin.info.dbname} SET timezone = 'Asia/Tokyo'")
    with run_pgbouncer(empty_database) as urls:
        yield urls


def get_session_state(url):
    """Return the session state that another client of the pool sees on its server connection."""
    with psycopg.connect(url) as other_client:
        return {line for (line,) in other_client.execute(SESSION_STATE_QUERY)}


def migrate_schema(url, *, worker=False):
    engine = connect(add_schema_to_url(url, "cred"), worker=worker)
    with engine.begin() as connection:
        schema.migrate(connection)
    return engine


@pytest.mark.parametrize("pool_name", ["direct", "session", "transaction"])
def test_settings_and_schema_apply_to_every_transaction(pools, empty_database, pool_name):
    engine = migrate_schema(pools.get(pool_name, empty_database), worker=True)

    async def fetch_settings():
        pool = Pool(engine)
        async with pool.connections:
            return [await pool.fetch(SETTINGS_QUERY) for _ in range(8)]

    assert asyncio.run(fetch_settings()) == [[("off UTC cred",)]] * 8
    with engine.connect().execution_options(isolation_level="REPEATABLE READ") as connection:
        for end_transaction in (connection.rollback, connection.commit, connection.rollback):
            assert connection.scalar(text(SETTINGS_QUERY)) == "on UTC cred"
            end_transaction()
            force_index_scans(connection)
            assert connection.scalar(text(SETTINGS_QUERY)) == "off UTC cred"
            assert connection.scalar(text("SHOW transaction_isolation")) == "repeatable read"
            end_transaction()
    for index_scans, expected in ((True, "off UTC cred"), (False, "on UTC cred")):
        assert (
            run_transaction(engine, lambda connection: connection.scalar(text(SETTINGS_QUERY)), index_scans=index_scans)
            == expected
        )
    assert query_scalar(engine, "SELECT to_regclass('public.posts')") is None
    engine.dispose()


def test_concurrent_public_requests_succeed_in_transaction_mode(pools):
    engine = migrate_schema(pools["transaction"])
    publish_badge(engine)
    with TestClient(create_app(engine, None)) as client, ThreadPoolExecutor(8) as executor:

        def request_badge(_):
            badge = client.post("/v1/badges", json={"ids": ["x:20"]}).json()["badges"]["x:20"]
            levels = client.get(f"/v1/buckets/{HASH[:3]}").json()["levels"]
            return badge["level"], badge["scored_at"][-6:], levels[HASH], client.get("/v1/feed").status_code

        assert set(executor.map(request_badge, range(40))) == {("no_flags", "+00:00", "no_flags", 200)}
    engine.dispose()


def test_the_api_recovers_when_the_pooler_drops_its_connections(pools, empty_database):
    engine = migrate_schema(pools["session"])  # in this mode, a client is disconnected with its server connection
    terminate = "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = %s AND pid <> %s"
    with TestClient(create_app(engine, None)) as client, psycopg.connect(empty_database, autocommit=True) as admin:
        for _ in range(2):
            assert [client.get(path).status_code for path in ("/v1/buckets/abc", "/v1/feed")] == [200, 200]
            admin.execute(terminate, [admin.info.dbname, admin.info.backend_pid])
    engine.dispose()


def test_every_service_works_on_one_shared_connection_and_leaves_no_state(pools, shared_servers, tmp_path):
    url, topic = pools["transaction_single"], tmp_path.name
    cluster = replace(
        shared_servers.cluster,
        **dict.fromkeys(("tweets_topic", "comments_topic", "articles_topic", "consumer_group"), topic),
        badges_topic=f"{topic}-badges",
    )
    expected_state = get_session_state(url)
    engine = migrate_schema(url)
    servers, events = Servers(add_schema_to_url(url, "cred"), cluster), make_thread("r", 4)

    def get_comment_count():
        return get_topic_badges(servers).get("r", {}).get("comments")

    with ExitStack() as stack, Producer(cluster) as producer:
        workers = [start_service(name, servers) for name in ("ingest", "scorer", "desk")]
        stack.callback(stop_processes, workers)
        for comment_count, batch in ((3, events[:4]), (4, events[4:])):
            for event in batch:
                producer.send(event)
            producer.flush()
            wait_until(lambda count=comment_count: get_comment_count() == count, workers)
        wait_until(lambda: query_scalar(engine, "SELECT count(*) FROM filed") == 1, workers)
        assert read_status(engine, cluster).comments == 4
        site = Site(engine, cluster)
        with site.create_client("root") as client:
            for _ in range(8):  # psycopg prepares a statement at its sixth use
                assert client.post("/v1/badges", json={"ids": ["r"]}).json()["badges"]["r"]["comments"] == 4
            for path in ("/readyz", "/ops", "/desk", "/accounts", "/metrics"):
                assert client.get(path).status_code == 200, path
            assert get_session_state(url) == expected_state
    site.engine.dispose()
    engine.dispose()


def test_a_listener_polls_through_a_pooler(pools):
    engine = connect(pools["transaction_single"])
    with closing(Listener(engine, "channel")) as listener, ThreadPoolExecutor(1) as executor:
        for _ in range(3):
            executor.submit(listener.wait, 200).result(60)
    engine.dispose()


def test_backup_and_restore_need_session_mode(pools, empty_database, tmp_path, monkeypatch):
    monkeypatch.setattr(pool_mode, "TIMEOUT_SECONDS", 0.5)
    url, backup_file = pools["transaction_single"], tmp_path / "backup"
    expected_state = get_session_state(url)
    shared_engine, session_engine = migrate_schema(url), connect(add_schema_to_url(pools["session"], "cred"))
    publish_badge(shared_engine)
    with pytest.raises(InputError, match=r"pg_dump .* transaction mode"):
        backups.create_backup(shared_engine, backup_file)
    with monkeypatch.context() as patch:
        patch.setattr(pool_mode, "TIMEOUT_SECONDS", 60)
        backups.create_backup(session_engine, backup_file)
    with psycopg.connect(empty_database) as admin:
        admin.execute("DROP SCHEMA cred CASCADE")
    with pytest.raises(InputError, match=r"pg_restore .* transaction mode"):
        backups.restore_backup(shared_engine, backup_file)
    monkeypatch.setattr(pool_mode, "TIMEOUT_SECONDS", 60)
    backups.restore_backup(session_engine, backup_file)
    assert query_scalar(shared_engine, "SELECT level FROM story_badges") == "no_flags"
    assert get_session_state(url) == expected_state
    shared_engine.dispose()


@pytest.mark.parametrize("round_robin", [0, 1])
def test_the_pool_mode_is_detected_with_any_number_of_idle_connections(empty_database, round_robin):
    with run_pgbouncer(empty_database, server_round_robin=round_robin) as pools:
        for name, idle_count in (("transaction", 1), ("transaction", 3), ("session", 3), ("session_single", 1)):
            with ExitStack() as stack:
                for _ in range(idle_count):
                    stack.enter_context(psycopg.connect(pools[name])).execute("SELECT")
            is_session_mode = pool_mode.is_session_mode(get_connection_parameters(connect(pools[name])))
            assert is_session_mode == name.startswith("session"), (name, idle_count)


def test_the_leader_lease_is_exclusive_across_direct_and_pooled_connections(engine, pools):
    pooled_engine = connect(pools["transaction_single"], worker=True)
    with closing(LeaderLease(engine, "desk")) as direct, closing(LeaderLease(pooled_engine, "desk")) as pooled:
        with closing(LeaderLease(pooled_engine, "desk")) as first:
            assert (first.acquire(), pooled.acquire(), direct.acquire(), first.renew()) == (True, False, False, True)
        assert pooled.acquire(), "a closed lease is released"
        query_scalar(engine, "UPDATE leaders SET renewed_at = now() - interval '61 seconds' RETURNING 1")
        assert (direct.acquire(), pooled.renew(), pooled.acquire()) == (True, False, False)
        query_scalar(engine, "SELECT pg_terminate_backend(backend_pid, 60000) FROM leaders")
        assert pooled.acquire(), "a lease ends with its direct connection"
    pooled_engine.dispose()
