import json
import logging
import re
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import get_args

import httpx2
import pytest
from kafka import KafkaProducer
from playwright.sync_api import expect

from tests.checks import (
    get_live_badges,
    get_topic_badges,
    get_view_badges,
    keep_workers_alive,
    query_scalar,
    wait_until,
)
from tests.extension.browser import find_accessibility_violations
from tests.extension.server import make_badge, serve_app
from tests.samples import make_post, make_thread, make_tweet
from tests.services.scorer.test_worker import assert_live_equals_offline, drain_scorer
from tests.site import Site, launch_browser
from threadcred.services.badges import outbox, store
from threadcred.services.dashboard import problems, system_metrics, trends
from threadcred.services.dashboard.sampler import Sampler
from threadcred.services.dashboard.status import read_status
from threadcred.services.dashboard.system_metrics import SystemMetrics
from threadcred.services.maintenance import erasure
from threadcred.services.runtime import heartbeats, logs, metrics, programs
from threadcred.services.runtime.processes import Process, find_free_port, stop_processes
from threadcred.services.scorer import incremental_update, leases
from threadcred.services.scorer.worker import Scorer
from threadcred.services.stories import search
from threadcred.stream import metrics as stream_metrics
from threadcred.stream.cluster import Cluster
from threadcred.stream.database import run_transaction
from threadcred.stream.events import Article, Delete
from threadcred.stream.ingest.store import RecordStore, store_events
from threadcred.stream.producer import Producer
from threadcred.stream.records import Record
from threadcred.stream.topics import create_topics

ALERTS = Path(__file__).parents[3] / "alerts.yml"
MARKUP = '<img src=x onerror="document.title=1"> Reports say the ferry sank.'


@pytest.fixture
def cluster(shared_servers, engine):
    """A cluster with topics that belong to this test."""
    names = {f"{kind}_topic": f"{kind}-{engine.url.database}" for kind in ("tweets", "badges")}
    test_cluster = replace(shared_servers.cluster, comments_topic="none", articles_topic="none", **names)
    create_topics(test_cluster)
    return test_cluster


def take_fresh_sample(sampler, engine):
    query_scalar(engine, "WITH deleted_rows AS (DELETE FROM vitals) SELECT 1")
    sampler.take_sample()
    with engine.connect() as connection:
        return system_metrics.read_latest_sample(connection), heartbeats.list_recent_workers(connection)


def test_the_health_page_names_the_failing_components(engine, cluster, monkeypatch):
    sampler = Sampler(engine, cluster)

    def get_failing_components(active_sampler=sampler):
        return [
            problem.component
            for problem in problems.find_problems(*take_fresh_sample(active_sampler, engine))
            if problem.is_error
        ]

    assert get_failing_components() == ["ingest", "scorer", "desk"]
    keep_workers_alive(engine, "ingest", "scorer", "desk")
    assert get_failing_components() == []
    # Both workers send heartbeats, but neither makes progress.
    with Producer(cluster) as producer:
        producer.send(make_post("r"))
    store_events(engine, [make_post("waits")])
    assert get_failing_components() == []
    monkeypatch.setattr(problems, "STALLED_SECONDS", 0)
    assert get_failing_components() == ["ingest", "scorer"]
    monkeypatch.setattr(Cluster.get_client_options, "__defaults__", (200,))
    assert get_failing_components(Sampler(engine, Cluster(f"127.0.0.1:{find_free_port()}"))) == ["Kafka", "scorer"]


def test_readiness_fails_when_ingest_sends_heartbeats_but_stores_nothing(engine, site):
    def get_ingest_check(**measured):
        with engine.begin() as connection:
            connection.exec_driver_sql("DELETE FROM vitals")
            system_metrics.save_sample(connection, SystemMetrics(lag={"tweets/0": 5}, **measured))
        return client.get("/readyz").json()["checks"]["ingest"]

    keep_workers_alive(engine, "ingest", "scorer")
    with site.create_client() as client:
        assert get_ingest_check(stalled_seconds=10, events_per_second=0)
        assert get_ingest_check(stalled_seconds=70, events_per_second=900)
        assert not get_ingest_check(stalled_seconds=70, events_per_second=0)


def test_rates_and_delays_come_from_the_workers_counters(engine, cluster, monkeypatch):
    monkeypatch.setattr(heartbeats, "HEARTBEAT_SECONDS", 0)
    heartbeat, sampler = heartbeats.Heartbeat(engine, "ingest"), Sampler(engine, cluster)
    heartbeat.send_if_due()
    query_scalar(engine, "UPDATE workers SET beat_at = beat_at - interval '400 seconds' RETURNING 1")
    take_fresh_sample(sampler, engine)
    stream_metrics.STORED_EVENTS.inc(20_000)
    for _ in range(10):
        stream_metrics.INGEST_DELAY.observe(0.2)
        metrics.SCORE_DELAY.observe(0.7)
        metrics.P_RUMOUR.observe(0.65)
    heartbeat.send_if_due()
    (_, measured), _ = take_fresh_sample(sampler, engine)
    assert measured.events_per_second == pytest.approx(50, rel=0.1)
    assert (measured.median_delay, measured.scores) == (pytest.approx(0.175 + 0.75), [0] * 6 + [10, 0, 0, 0])


def test_drift_compares_the_last_hour_with_the_week_before(engine):
    def get_instability(recent):
        query_scalar(engine, "WITH deleted_rows AS (DELETE FROM vitals) SELECT 1")
        with engine.begin() as connection:
            system_metrics.save_sample(connection, SystemMetrics(scores=[10] * 10))
            connection.exec_driver_sql("UPDATE vitals SET at = at - interval '1 day'")
            system_metrics.save_sample(connection, SystemMetrics(scores=recent))
            return trends.compute_drift(connection).instability

    assert (get_instability([1] * 10), get_instability([20] * 10)) == (None, 0)
    assert get_instability([0] * 8 + [40, 40]) > 0.25


def test_prometheus_scrapes_with_a_token_and_each_alert_fires(engine, site, tmp_path):
    def save_metrics(measured, seconds_ago=-3600):
        with engine.begin() as connection:
            connection.exec_driver_sql("DELETE FROM vitals")
            system_metrics.save_sample(connection, measured)
            connection.exec_driver_sql(f"UPDATE vitals SET at = now() - interval '{seconds_ago} s'")

    def query_prometheus(query):
        with suppress(httpx2.TransportError, ValueError):
            response = httpx2.get(f"http://{address}/api/v1/query", params={"query": query}, trust_env=False)
            return [series["metric"] for series in response.json()["data"]["result"]]
        return []

    def get_firing_alerts():
        return {series["alertname"].removeprefix("ThreadCred") for series in query_prometheus("ALERTS")}

    address = f"127.0.0.1:{find_free_port()}"
    keep_workers_alive(engine, *get_args(heartbeats.Role))
    save_metrics(SystemMetrics(lag={"tweets/0": 5}, dead_letters=3))
    with serve_app(site.app) as url:
        job = {"job_name": "threadcred", "static_configs": [{"targets": [url.removeprefix("http://")]}]}
        job["authorization"] = {"credentials": site.secrets["watcher"].token}
        intervals = dict.fromkeys(("scrape_interval", "evaluation_interval"), "300ms")
        (tmp_path / "config").write_text(
            json.dumps({"global": intervals, "rule_files": [str(ALERTS)], "scrape_configs": [job]})
        )
        command = [
            programs.install_conda_packages("prometheus") / "bin" / "prometheus",
            "--config.file=config",
            f"--web.listen-address={address}",
        ]
        prometheus = Process("Prometheus", command, tmp_path / "log", cwd=tmp_path)
        try:
            wait_until(lambda: len(query_prometheus("process_resident_memory_bytes{worker != ''}")) == 4)
            assert get_firing_alerts() == set()
            save_metrics(
                SystemMetrics(
                    lag={"tweets/0": 20_000}, stalled_seconds=70, pending_seconds=70, dead_letters=4, set_aside=1
                )
            )
            wait_until(
                lambda: get_firing_alerts() >= {"Lag", "IngestStalled", "ScoringStalled", "DeadLetters", "SetAside"}
            )
            save_metrics(SystemMetrics(lag={}, lost=30))
            wait_until(lambda: "RecordsLost" in get_firing_alerts())
            save_metrics(SystemMetrics(), 90)
            query_scalar(engine, "DELETE FROM workers RETURNING 1")
            wait_until(lambda: get_firing_alerts() >= {"Down", "KafkaDown", "NoWorker"})
        finally:
            stop_processes([prometheus])


def test_the_switch_withdraws_warnings_everywhere_and_leaves_verdicts(engine, cluster, site, shared_servers):
    levels = {"a": "unconfirmed", "b": "likely_false", "c": "no_flags", "d": "unconfirmed", "e": "no_flags"}
    with engine.begin() as connection:
        store.publish_badges(connection, [make_badge(id_, level) for id_, level in levels.items()])
        connection.exec_driver_sql("UPDATE badges SET ruling = 'checked_false' WHERE id = 'd'")
        connection.exec_driver_sql("UPDATE badges SET ruling = 'matches_false' WHERE id = 'e'")
    with site.create_client() as client, closing(KafkaProducer(**cluster.get_client_options())) as kafka:

        def get_served_levels():
            badges = client.post("/v1/badges", json={"ids": list(levels)}).json()["badges"]
            prefixes = query_scalar(engine, "SELECT string_agg(left(hash, 3), ',') FROM badges")
            in_buckets = client.get(f"/v1/buckets/{prefixes}").json()["levels"].values()
            assert sorted(in_buckets) == sorted(served["level"] for served in badges.values())
            while outbox.Relay(engine, cluster).step(kafka):
                pass
            assert get_topic_badges(shared_servers._replace(cluster=cluster)) == badges
            return [served["level"] for served in badges.values()]

        before = get_served_levels()
        assert before == ["unconfirmed", "likely_false", "no_flags", "checked_false", "matches_false"]
        site.post("root", "/v1/ops/warnings", withdrawn=True)
        assert get_served_levels() == ["unrated", "unrated", "no_flags", "checked_false", "unrated"]
        site.post("root", "/v1/ops/warnings", withdrawn=False)
        assert get_served_levels() == before


class SimulatedKill(BaseException):
    """Simulates a killed process: nothing catches it, and its lease is left to expire."""


@pytest.mark.parametrize("error_type", [ZeroDivisionError, SimulatedKill])
def test_a_story_that_crashes_the_model_is_quarantined_and_the_others_are_scored(
    engine, cluster, site, model, monkeypatch, error_type
):
    events, apply = (
        [event for name in ("a", "poison", "z") for event in make_thread(name, 3)],
        incremental_update.apply_changes,
    )

    def apply_or_crash(model, snapshot, *rest):
        if any(update.story_id == "poison" for update in snapshot.updates):
            raise error_type
        return apply(model, snapshot, *rest)

    store_events(engine, events)
    monkeypatch.setattr(incremental_update, "apply_changes", apply_or_crash)
    for _ in range(leases.QUARANTINE_AFTER_ATTEMPTS + 1):
        try:
            drain_scorer(Scorer(engine, model))
        except SimulatedKill:
            query_scalar(engine, "UPDATE leases SET expires_at = now() WHERE NOT aside RETURNING 1")
    assert sorted(row["id"] for row in get_live_badges(engine)) == ["a", "z"]
    run_transaction(engine, erasure.erase_batch)
    status = read_status(site.engine, cluster)
    assert (status.pending, status.set_aside) == (0, 1)
    page = site.create_client("root").get("/ops/faults").text
    assert "id=poison" in page
    assert ("ZeroDivisionError at test_dashboard.py" if error_type is ZeroDivisionError else "died or hung") in page

    monkeypatch.setattr(incremental_update, "apply_changes", apply)
    site.post("root", "/v1/ops/set-aside/retry", id="poison")
    drain_scorer(Scorer(engine, model))
    assert_live_equals_offline(engine, model, events)


def test_search_finds_a_story_by_id_url_or_words(engine, site):
    url = "https://news.example/ferry"
    story = make_post("x:1", text="The ferries were cancelled", urls=[url], aliases=["x:9"])
    events = [
        story,
        make_post("x:2", "x:1", text="walrus"),
        Article(url, "No crossing today.", "Harbour"),
        make_post("gone", text="ferry"),
    ]
    store_events(engine, [*events, Delete("gone")])
    with site.engine.connect() as connection:
        for query in ("x:1", "1", "x:2", "x:9", "https://twitter.com/ann/status/1?s=20", "FERRY cancel"):
            assert [summary.id for summary in search.search_stories(connection, query)] == ["x:1"], query
        assert [
            summary.id for summary in search.search_stories(connection, "http://www.news.example/ferry/?utm_source=x")
        ] == [
            "x:1",
            url,
        ]
        assert [summary.id for summary in search.search_stories(connection, "crossing")] == [url]
        assert search.search_stories(connection, "walrus") == search.search_stories(connection, "gone") == []


def test_stories_are_ranked_by_current_reply_rate(engine, site, model):
    scorer = Scorer(engine, model)
    store_events(engine, make_thread("old", 12))
    drain_scorer(scorer)
    query_scalar(engine, "UPDATE paces SET at = now() - interval '30 minutes' RETURNING 1")
    store_events(engine, make_thread("new", 3) + make_thread("silent", 0))
    drain_scorer(scorer)
    with site.engine.connect() as connection:
        assert [(summary.id, round(summary.reply_rate, 2)) for summary in search.list_fastest_stories(connection)] == [
            ("new", 0.3),
            ("old", 0.06),
        ]


def test_logs_are_json_and_omit_exception_messages(capsys, monkeypatch):
    for hook in ("sys.excepthook", "threading.excepthook"):
        monkeypatch.setattr(hook, None)
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    logs.configure_logging("scorer")
    logging.captureWarnings(False)
    try:
        float(MARKUP)
    except ValueError:
        logging.getLogger("threadcred.test").exception("It failed")
    output = capsys.readouterr().err
    assert json.loads(output).items() >= {"level": "error", "service": "scorer", "message": "It failed"}.items()
    assert "ValueError at" in output
    assert "ferry" not in output


def test_every_page_works_in_a_browser(engine, cluster, model):
    site, sampler = Site(engine, cluster), Sampler(engine, cluster)
    with serve_app(site.app) as url, launch_browser() as browser:
        page, errors = browser.new_page(), []
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", errors.append)
        page.clock.install()
        page.goto(f"{url}/ops")
        expect(page.get_by_role("heading", name="Log in")).to_be_visible()
        assert find_accessibility_violations(page) == []
        site.log_in(page, url, "root")
        expect(page.locator("#verdict")).to_contain_text("Not healthy: ingest, scorer, desk")
        expect(page.locator("#verdict")).to_contain_text("threadcred produce PATH")
        for path in ("ops/stories", "ops/faults", "ops/model", "desk", "desk/history"):
            page.goto(f"{url}/{path}")
            expect(page.locator("main")).to_contain_text("Non" if path == "ops/faults" else "threadcred ")

        page.goto(f"{url}/ops")
        events = make_thread("r", 6)
        store_events(engine, [make_post("r", text=MARKUP, author="op"), *events[1:]])
        RecordStore(engine, cluster).store_records([Record(cluster.tweets_topic, 0, 0, MARKUP.encode())])
        drain_scorer(Scorer(engine, model))
        keep_workers_alive(engine, "ingest", "desk")
        take_fresh_sample(sampler, engine)
        page.clock.fast_forward(6000)
        expect(page.get_by_role("heading", name="Healthy", exact=True)).to_be_visible()
        expect(page.locator("#workers")).to_contain_text("CPU")
        assert page.locator("#charts path.series").count() >= 6

        query_scalar(engine, "UPDATE offsets SET lost = 1230, lost_at = now() RETURNING 1")
        take_fresh_sample(sampler, engine)
        page.reload()
        expect(page.get_by_role("heading", name="Not healthy: lost records")).to_be_visible()
        expect(page.locator("#verdict")).to_contain_text("removed before they were stored: 1,230.")

        page.get_by_role("link", name="Stories").click()
        page.get_by_role("searchbox").fill("ferry")
        page.keyboard.press("Enter")
        page.get_by_role("link", name=MARKUP).click()
        expect(page.locator(".words")).to_have_text(MARKUP)
        expect(page.locator("svg circle")).to_have_count(14)
        expect(page.locator("main img")).to_have_count(0)

        # Simulate a later release that can read the payload.
        query_scalar(
            engine, "UPDATE dead_letters SET payload = :payload RETURNING 1", payload=json.dumps(make_tweet(5)).encode()
        )
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            for path in ("ops", "ops/stories", "ops/story?id=r", "ops/faults", "ops/model", "accounts"):
                page.goto(f"{url}/{path}")
                assert find_accessibility_violations(page) == [], (path, scheme)
        page.goto(f"{url}/ops/faults")
        page.get_by_role("button", name="Retry", exact=True).click()
        expect(page.get_by_role("alert")).to_contain_text("read: 1")
        expect(page.locator("#letters")).to_contain_text("None.")
        assert query_scalar(engine, "SELECT text FROM posts WHERE id = 'x:5'") == "hello"

        page.goto(f"{url}/ops/model")
        expect(page.locator("#model")).to_contain_text(model.name)
        page.get_by_role("button", name="Withdraw all warnings").click()
        expect(page.get_by_role("button", name="Show warnings again")).to_be_visible()
        assert "unconfirmed" not in [row["level"] for row in get_view_badges(engine)]

        page.goto(f"{url}/accounts")
        page.get_by_label("Name, in lower case").fill("cy")
        page.get_by_role("button", name="Add").click()
        expect(page.get_by_role("alert")).to_contain_text("password: ")
        page.get_by_role("button", name="Log out").click()
        expect(page.get_by_role("heading", name="Log in")).to_be_visible()
        assert errors == []


def test_the_alerts_and_the_dashboard_have_the_same_thresholds():
    limits = dict(re.findall(r"threadcred_(\w+)\)? > (\d\d+)", ALERTS.read_text()))
    assert {name: int(limit) for name, limit in limits.items()} == {
        "measured_timestamp_seconds": problems.MAX_SAMPLE_AGE.seconds,
        "stalled_seconds": problems.STALLED_SECONDS,
        "pending_seconds": problems.STALLED_SECONDS,
        "lag": problems.HIGH_LAG,
    }
    assert f"threadcred_lost_age_seconds < {problems.RECENT_LOSS_SECONDS}" in ALERTS.read_text()
