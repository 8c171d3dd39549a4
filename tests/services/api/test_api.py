import hashlib
from datetime import timedelta

import psycopg
import pytest
from fastapi.testclient import TestClient

from tests.checks import keep_workers_alive, query_scalar, wait_until
from tests.extension.server import make_badge
from tests.samples import make_post
from threadcred.services.api.app import Options, create_app
from threadcred.services.badges import store
from threadcred.services.badges.schemas import Badge
from threadcred.services.runtime.processes import find_free_port
from threadcred.stream.cluster import Cluster
from threadcred.stream.database import connect
from threadcred.stream.ingest.store import store_events

HASH = hashlib.sha256(b"x:20").hexdigest()


def publish_badge(engine, id_="x:20", level="no_flags", p_rumour=0.25):
    store_events(engine, [make_post(id_)])  # a badge is stored only if its story's root exists
    with engine.begin() as connection:
        store.publish_badges(connection, [make_badge(id_, level, p_rumour=p_rumour)])


@pytest.fixture
def client(engine):
    with TestClient(create_app(engine, None)) as client:
        yield client


def test_every_id_gets_its_badge_or_null(engine, client):
    publish_badge(engine)
    unknown = ["x:21", "", "x:20'; DROP TABLE badges; --", "a\x00b", "é😀"]
    badges = client.post("/v1/badges", json={"ids": ["x:20", *unknown, "x:20"]}).json()["badges"]
    badge = badges.pop("x:20")
    assert badges == dict.fromkeys(unknown)
    assert badge.keys() == Badge(**badge).model_dump().keys()
    assert Badge(**badge).scored_at.utcoffset() == timedelta(0)
    assert (badge["level"], badge["p_rumour"], badge["comments"]) == ("no_flags", 0.25, 4)
    query_scalar(engine, "UPDATE badges SET scored_at = now() - interval '1 hour' RETURNING 1")
    assert client.post("/v1/badges", json={"ids": ["x:20"]}).json()["age_seconds"] == {
        "x:20": pytest.approx(3600, abs=60)
    }
    assert client.post("/v1/badges", json={"ids": []}).json() == {"badges": {}}


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b'{"ids": [20]}', 422),
        (b'{"ids": ["\\ud800"]}', 422),
        (b'{"ids": "x:20"}', 422),
        (b"{", 422),
        (b'{"ids": [' + b'"a",' * 1000 + b'"a"]}', 422),
        (b" " * 2**21, 413),
    ],
    ids=["number", "lone surrogate", "no list", "not JSON", "too many", "too large"],
)
def test_a_bad_request_gets_a_short_error(client, body, status):
    response = client.post("/v1/badges", content=body, headers={"Content-Type": "application/json"})
    assert response.status_code == status
    assert len(response.content) < 500


def test_a_buckets_etag_changes_only_with_a_level(engine, client):
    assert client.get(f"/v1/buckets/{HASH[:3]}").json() == {"levels": {}}
    publish_badge(engine)
    publish_badge(engine, "x:21")
    first = client.get(f"/v1/buckets/{HASH[:3].upper()}")
    assert first.json() == {"levels": {HASH: "no_flags"}}

    def get_with_etag():
        return client.get(f"/v1/buckets/{HASH[:3]}", headers={"If-None-Match": first.headers["ETag"]})

    publish_badge(engine, p_rumour=0.5)
    assert get_with_etag().status_code == 304
    publish_badge(engine, level="unconfirmed")
    assert get_with_etag().json() == {"levels": {HASH: "unconfirmed"}}
    assert [client.get(f"/v1/buckets/{prefix}").status_code for prefix in ("ab", "xyz", "ab%25", HASH)] == [422] * 4


def test_readiness_reports_each_failed_check(engine, shared_servers):
    client = TestClient(create_app(engine, shared_servers.cluster))

    def get_failed_checks():
        response = client.get("/readyz")
        return response.status_code, [name for name, ok in response.json()["checks"].items() if not ok]

    assert get_failed_checks() == (503, ["ingest", "scorer"])
    keep_workers_alive(engine, "ingest", "scorer")
    assert get_failed_checks() == (200, [])
    query_scalar(engine, "UPDATE workers SET beat_at = now() - interval '1 minute' WHERE role = 'scorer' RETURNING 1")
    assert get_failed_checks() == (503, ["scorer"])


def test_the_api_is_live_but_not_ready_while_its_servers_are_down():
    app = create_app(connect(f"postgresql://127.0.0.1:{find_free_port()}"), Cluster(f"127.0.0.1:{find_free_port()}"))
    with TestClient(app) as client:
        assert client.get("/healthz").json() == {"status": "ok"}
        assert not any(client.get("/readyz").json()["checks"].values())
        assert client.post("/v1/badges", json={"ids": ["x:20"]}).status_code == 503


def test_the_api_recovers_after_a_postgres_outage(engine, client, shared_servers):
    def get_status_code():
        return client.get("/v1/buckets/abc").status_code

    with psycopg.connect(shared_servers.database_url, autocommit=True) as admin:
        name = engine.url.database
        terminate_connections = (
            f"SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = '{name}'"
        )
        assert get_status_code() == 200
        admin.execute(terminate_connections)
        assert get_status_code() == 200
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false; {terminate_connections}")
        assert (get_status_code(), get_status_code()) == (503, 503)
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    wait_until(lambda: get_status_code() == 200)


def test_openapi_describes_the_routes(client):
    document = client.get("/openapi.json").json()
    assert document["paths"].keys() == {
        "/v1/badges",
        "/v1/buckets/{prefixes}",
        "/v1/reasons",
        "/v1/feed",
        "/v1/disputes",
        "/healthz",
        "/readyz",
    }
    assert "p_rumour" in document["components"]["schemas"]["Badge"]["required"]


def test_the_demo_route_is_opt_in_and_lists_only_demo_posts(engine, client):
    store_events(
        engine, [make_post("demo:1"), make_post("demo:2", "demo:1"), make_post("x:1"), make_post("x:2", "demo:1")]
    )
    assert client.get("/demo/stories").status_code == 404
    stories = TestClient(create_app(engine, None, Options(demo=True))).get("/demo/stories").json()
    assert stories == [{"id": "demo:1", "text": "post demo:1", "replies": ["post demo:2"]}]


def test_one_response_contains_several_buckets(engine, client):
    ids = {hashlib.sha256(id_.encode()).hexdigest(): id_ for id_ in ("x:20", "x:21", "x:22")}
    for id_ in ids.values():
        publish_badge(engine, id_)
    first, second, _ = ids
    response = client.get(f"/v1/buckets/{first[:3]},{second[:3].upper()},{first[:5]}")
    assert (response.json()["levels"].keys(), response.text.count(first)) == ({first, second}, 1)
    assert client.get("/v1/buckets/" + ",".join(["abc"] * 65)).status_code == 422


def test_history_keeps_the_first_score_and_the_latest_significant_changes(engine, client):
    for probability in (0.1, 0.11, 0.125, *(n / 40 for n in range(10, 40))):
        publish_badge(engine, p_rumour=probability)
        if probability == 0.125:
            early_history = client.post("/v1/reasons", json={"id": "x:20"}).json()["history"]
    late_history = client.post("/v1/reasons", json={"id": "x:20"}).json()["history"]
    assert [entry["p_rumour"] for entry in early_history] == [0.1, 0.125]
    assert [entry["p_rumour"] for entry in late_history] == [0.1, *(n / 40 for n in range(21, 40))]
    assert client.post("/v1/reasons", json={"id": "x:\x00"}).status_code == 404
