"""A badge can be looked up by any id that a page has: an article's URL, an edit's id, or a Bluesky handle."""

import asyncio
import hashlib
import json
from datetime import UTC, datetime
from importlib.resources import files

import pytest
from alembic import command
from alembic.config import Config
from fastapi.testclient import TestClient

from tests.checks import get_live_badges, query_scalar
from tests.payloads import make_post_uri
from tests.samples import START, make_post, make_thread
from tests.services.scorer.test_worker import assert_live_equals_offline, drain_scorer
from tests.stream.connectors.fake_servers import FakeBluesky, serve_app
from threadcred.services.api.app import create_app
from threadcred.services.factchecks import badge_overrides
from threadcred.services.factchecks.claimreview import ParsedCheck
from threadcred.services.factchecks.import_export import import_checks
from threadcred.services.factchecks.verdicts import Verdict
from threadcred.services.maintenance import bluesky_lookups
from threadcred.services.runtime import schema
from threadcred.services.scorer.worker import Scorer
from threadcred.stream.connectors.appview import AppView
from threadcred.stream.database import connect
from threadcred.stream.events import Article, Delete, DeleteAuthor, HideAuthor, RefreshAuthor
from threadcred.stream.ingest.store import store_events

URL = "https://e.org/a"
ARTICLE = Article(URL, "The bridge was closed after an explosion on Monday. Police gave no reason.", "Bridge closed")


@pytest.fixture
def find_badge(engine, model):
    """A function that stores and scores `events`, then returns the badge for `name`, checked against its bucket."""
    scorer = Scorer(engine, model)

    def find_badge(name, *events):
        store_events(engine, events)
        drain_scorer(scorer)
        badge = client.post("/v1/badges", json={"ids": [name]}).json()["badges"][name]
        name_hash = hashlib.sha256((name if name[:4] != "http" else URL).encode()).hexdigest()
        assert client.get(f"/v1/buckets/{name_hash[:3]}").json()["levels"].get(name_hash) == (badge and badge["level"])
        return badge

    with TestClient(create_app(engine, None)) as client:
        yield find_badge


def test_article_is_a_separate_story_built_from_the_threads_that_share_it(engine, model, find_badge):
    link = "http://m.e.org/a/amp?utm_source=x"
    events = [make_post("share", text="This is a hoax", author="ann", urls=[link]), *make_thread("share", 3)[1:]]
    events += [
        make_post("second link", urls=["https://e.org/other", URL]),
        make_post("reply", "second link", urls=[URL]),
    ]
    assert find_badge(link, *events) is None
    share_badge = find_badge("share")
    assert find_badge(link, Article(URL, "", "Only a card"))["rule"] == "no_text"
    events.append(Article(ARTICLE.url, ARTICLE.text, ARTICLE.title, events[0].created_at))
    badge = find_badge(link, *events)
    assert (badge["id"], badge["comments"], len(badge["evidence"]["replies"]), find_badge("share")) == (
        URL,
        4,
        3,
        share_badge,
    )
    assert_live_equals_offline(engine, model, events)
    assert find_badge(link, DeleteAuthor("ann"))["comments"] == 0
    assert "hoax" not in json.dumps(get_live_badges(engine))
    assert find_badge(link, Delete(link), ARTICLE) is None


@pytest.mark.parametrize(("account_count", "posts_per_account"), [(1, 60), (50, 1)])
def test_flood_of_shares_leaves_the_article_score_unchanged(find_badge, account_count, posts_per_account):
    before = find_badge(URL, ARTICLE, make_post("share", author="ann", urls=[URL]), *make_thread("share", 3)[1:])
    flood = [
        make_post(
            f"f{index}", text=f"FAKE {index % posts_per_account}", author=f"bot{index % account_count}", urls=[URL]
        )
        for index in range(account_count * posts_per_account)
    ]
    assert find_badge(URL, *flood[:2])["p_rumour"] != before["p_rumour"]
    after = find_badge(URL, *flood)
    assert (after["p_rumour"], after["comments"]) == (
        pytest.approx(before["p_rumour"], abs=1e-6),
        4 + account_count * posts_per_account,
    )


def test_alias_from_a_superseded_version_finds_the_badge(find_badge):
    newer = make_post("x:1", updated_at=make_post("a").created_at)
    assert find_badge("x:2", newer) is None
    assert find_badge("x:2", make_post("x:1", aliases=["x:2"]))["id"] == "x:1"
    assert find_badge("x:2", Delete("x:2")) is None


def run_checks(engine, bluesky, *, days_later=0):
    """Run every check that is due, after moving the stored times back by `days_later`."""

    async def drain_checks():
        async with serve_app(bluesky.create_app) as url, AppView(url) as appview:
            while await bluesky_lookups.run_due_checks(engine, appview):
                pass

    for table in ("account_checks", "post_checks"):
        shift = f"interval '{days_later} days'"
        query_scalar(
            engine, f"UPDATE {table} SET due_at = due_at - {shift}, changed_at = changed_at - {shift} RETURNING 1"
        )
    asyncio.run(drain_checks())


def get_hidden_reasons(engine):
    return set(query_scalar(engine, "SELECT array_agg(id || ' ' || reason) FROM visibility WHERE hidden") or ())


def test_a_bluesky_post_is_found_by_its_authors_current_handle(engine, find_badge):
    bluesky, uri_template = FakeBluesky(), "at://{}/app.bsky.feed.post/k"
    bluesky.handles = {"did:plc:ann": "Ann.example", "did:plc:bob": "handle.invalid"}
    find_badge(
        "none",
        *(make_post(make_post_uri(account, "k")) for account in ("ann", "bob", "malformed")),
        make_post(make_post_uri("cy", "k"), "no badge"),
    )
    run_checks(engine, bluesky)
    assert find_badge(uri_template.format("ann.example"))["id"] == make_post_uri("ann", "k")
    assert (query_scalar(engine, "SELECT count(*) FROM badge_names"), "cy" in str(bluesky.requests)) == (1, False)

    # An identity event renames a story that is otherwise unchanged. One for an unrelated account adds no row.
    bluesky.handles["did:plc:ann"] = "new.example"
    find_badge("none", RefreshAuthor("did:plc:ann"), RefreshAuthor("did:plc:unrelated", "other.example"))
    run_checks(engine, bluesky)
    assert (find_badge(uri_template.format("ann.example")), find_badge(uri_template.format("new.example"))["id"]) == (
        None,
        make_post_uri("ann", "k"),
    )
    assert "unrelated" not in str(bluesky.requests)

    # The handle passes to another account with the same record key, and then to one with no stored post.
    bluesky.handles = {"did:plc:ann": "handle.invalid", "did:plc:bob": "new.example"}
    find_badge("none", RefreshAuthor("did:plc:bob"))
    run_checks(engine, bluesky)
    assert find_badge(uri_template.format("new.example"))["id"] == make_post_uri("bob", "k")
    bluesky.handles = {"did:plc:bob": "handle.invalid"}
    find_badge("none", RefreshAuthor("did:plc:unrelated", "new.example"))
    run_checks(engine, bluesky)
    assert find_badge(uri_template.format("new.example")) is None

    # With no event, the daily check finds the change.
    bluesky.handles = {"did:plc:ann": "last.example"}
    run_checks(engine, bluesky, days_later=1)
    assert find_badge(uri_template.format("last.example"))["id"] == make_post_uri("ann", "k")
    assert find_badge(uri_template.format("last.example"), Delete(make_post_uri("ann", "k"))) is None
    run_checks(engine, bluesky, days_later=1)
    assert query_scalar(engine, "SELECT count(*) FROM badge_names") == 0
    assert query_scalar(engine, "SELECT count(*) FROM account_checks WHERE id = 'did:plc:ann'") == 0


@pytest.mark.parametrize("is_named_first", [False, True])
def test_fact_check_by_handle_stays_with_the_account_after_a_rename(engine, find_badge, is_named_first):
    bluesky, uri_template = FakeBluesky(), "at://{}/app.bsky.feed.post/k"
    bluesky.handles = {"did:plc:ann": "old.example"}
    find_badge("none", make_post(make_post_uri("ann", "k")), make_post(make_post_uri("bob", "k")))
    if is_named_first:
        run_checks(engine, bluesky)
    verdict = Verdict("false", "The bridge is closed", "", "https://checks.example/1", "Checks")
    with engine.begin() as connection:
        import_checks(connection, "admin", [ParsedCheck(verdict, [uri_template.format("old.example")])])
    run_checks(engine, bluesky)
    assert find_badge(uri_template.format("old.example"))["level"] == "checked_false"

    bluesky.handles = {"did:plc:ann": "new.example", "did:plc:bob": "old.example"}
    run_checks(engine, bluesky, days_later=1)
    with engine.begin() as connection:
        badge_overrides.update_badge_overrides(connection, [make_post_uri("ann", "k"), make_post_uri("bob", "k")])
    assert [find_badge(uri_template.format(handle))["level"] for handle in ("new.example", "old.example")] == [
        "checked_false",
        "unrated",
    ]


def test_reply_authors_are_hidden_and_restored_from_appview_profiles(engine):
    bluesky, names = FakeBluesky(), ["ann", "opted", "gone", "missed", *(f"u{index}" for index in range(30))]
    bluesky.handles = {f"did:plc:{account}": f"{account}.example" for account in names if account != "gone"}
    bluesky.opted_out = {"did:plc:opted"}
    store_events(
        engine, [make_post(make_post_uri(account, "k"), "root", author=f"did:plc:{account}") for account in names]
    )
    store_events(engine, [HideAuthor("did:plc:missed", reason="inactive", updated_at=START)])
    run_checks(engine, bluesky)
    assert get_hidden_reasons(engine) == {
        "did:plc:opted no-unauthenticated",
        "did:plc:gone inactive",
        "did:plc:missed inactive",
    }

    # A recent frame takes precedence over the AppView's response.
    store_events(engine, [HideAuthor("did:plc:ann", reason="inactive", updated_at=datetime.now(UTC))])
    bluesky.handles["did:plc:gone"], bluesky.opted_out = "back.example", set()
    run_checks(engine, bluesky, days_later=1)
    assert (get_hidden_reasons(engine), query_scalar(engine, "SELECT count(*) FROM visibility")) == (
        {"did:plc:ann inactive"},
        4,
    )


def test_an_upgrade_schedules_a_check_of_each_stored_bluesky_author(empty_database):
    engine = connect(empty_database)
    with engine.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(files("threadcred.migrations")))
        command.upgrade(config, "0002")
        connection.exec_driver_sql("INSERT INTO users (id) VALUES ('did:plc:ann'), ('x:1')")
        schema.migrate(connection)
    assert query_scalar(engine, "SELECT array_agg(id) FROM account_checks WHERE due_at <= now()") == ["did:plc:ann"]
    engine.dispose()


def test_post_missing_from_a_replaced_repository_is_hidden_and_later_erased(engine):
    bluesky, (kept, late, removed) = FakeBluesky(), (make_post_uri("ann", key) for key in ("kept", "late", "removed"))
    bluesky.handles, bluesky.posts = {"did:plc:ann": "ann.example"}, {kept: {"uri": kept}}
    posts = [make_post(id_, author="did:plc:ann") for id_ in (kept, late, removed)]
    store_events(engine, [*posts, RefreshAuthor("did:plc:ann", posts=True)])
    run_checks(engine, bluesky)
    assert get_hidden_reasons(engine) == {f"{late} missing", f"{removed} missing"}
    bluesky.posts[late] = {"uri": late}
    run_checks(engine, bluesky, days_later=1)
    deleted_ids_query = "SELECT array_agg(id) FROM posts WHERE deleted"
    assert (get_hidden_reasons(engine), query_scalar(engine, deleted_ids_query)) == ({f"{removed} missing"}, None)
    run_checks(engine, bluesky, days_later=30)
    run_checks(engine, bluesky, days_later=1)
    assert (query_scalar(engine, deleted_ids_query), query_scalar(engine, "SELECT count(*) FROM post_checks")) == (
        [removed],
        0,
    )
