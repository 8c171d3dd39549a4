import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from playwright.sync_api import expect
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from tests.checks import query_scalar
from tests.claims import CLAIM, COPY, DEBUNK, PARAPHRASE, UNRELATED
from tests.extension.browser import (
    find_accessibility_violations,
    launch_extension_browser,
    locate_badge,
    open_dispute_window,
    open_timeline,
)
from tests.extension.server import make_badge, serve_app
from tests.extension.waiting import expect_level
from tests.samples import START, make_post
from tests.services.desk_harness import SOURCE_URL
from threadcred.services.badges import store
from threadcred.services.desk import public_routes, ranking, worker
from threadcred.stream.events import Delete

LATER = START + timedelta(days=1)


def test_verdict_applies_to_earlier_and_later_stories_until_undone(harness):
    harness.send_events(rated=CLAIM, earlier=PARAPHRASE, debunk=DEBUNK, other=UNRELATED)
    before, id_ = harness.get_badges(), harness.post_verdict("rated", reason="Le pont tient toujours. الجسر قائم")
    assert harness.get_badge_overrides() == {"rated": "checked_false"}
    harness.send_events(make_post("reply", "earlier"), later=COPY)
    assert harness.get_badge_overrides() == {
        "rated": "checked_false",
        "earlier": "matches_false",
        "later": "matches_false",
    }
    check = {
        "publisher": "ThreadCred",
        "url": SOURCE_URL,
        "claim": CLAIM,
        "reason": "Le pont tient toujours. الجسر قائم",
    }
    assert (
        harness.get_badges()["earlier"].items()
        >= {"fact_check": check, "rule": "same_claim", "reason": None, "comments": 1}.items()
    )
    assert harness.get_queue() == [["other"]]

    harness.site.post("bob", "/v1/desk/undo", 409, id=id_)
    harness.site.post("ann", "/v1/desk/undo", id=id_)
    assert harness.get_badge_overrides() == {}
    harness.run_workers()
    assert (harness.get_badge_overrides(), harness.get_badges()["rated"]) == ({}, before["rated"])
    assert sorted(id_ for members in harness.get_queue() for id_ in members) == [
        "debunk",
        "earlier",
        "later",
        "other",
        "rated",
    ]


@pytest.mark.parametrize(
    ("rating", "level"),
    [("true", "checked_true"), ("misleading", "checked_misleading"), ("satire", "satire"), ("inconclusive", None)],
)
def test_other_ratings_override_only_the_rated_story_and_close_its_claim(harness, rating, level):
    harness.send_events(rated=CLAIM, copy=COPY, french="Le maire a démissionné ce matin après le vote")
    assert sorted(harness.get_queue()) == [["copy", "rated"], ["french"]]
    for id_ in ("rated", "french"):
        harness.post_verdict(id_, rating)
    assert harness.get_queue() == []
    harness.run_workers()
    assert (harness.get_badge_overrides(), harness.get_queue()) == (
        {"rated": level, "french": level} if level else {},
        [],
    )


def test_new_verdict_replaces_previous_and_undo_restores_it(harness):
    harness.send_events(rated=CLAIM, copy=COPY)
    first = harness.post_verdict("rated")
    harness.post_verdict("rated", "true", "bob", 409)
    second = harness.post_verdict("rated", "true", "bob", replaces=first)
    harness.run_workers()
    assert harness.get_badge_overrides() == {"rated": "checked_true"}
    harness.site.post("root", "/v1/desk/undo", id=second)
    harness.run_workers()
    assert harness.get_badge_overrides() == {"rated": "checked_false", "copy": "matches_false"}
    history = query_scalar(harness.engine, "SELECT array_agg(account || ' ' || action ORDER BY id) FROM history")
    assert history == ["ann rated", "bob rated", "root undid"]
    for change in ("DELETE FROM history", "UPDATE history SET account = 'cy'", "TRUNCATE history"):
        with pytest.raises(DBAPIError, match="only be added to"):
            query_scalar(harness.engine, change)


def test_verdict_requires_reason_and_http_url(harness):
    harness.send_events(rated=CLAIM)
    for invalid_fields in ({"reason": " "}, {"url": ""}, {"url": "javascript:alert(1)"}):
        harness.post_verdict("rated", status=422, **invalid_fields)
    harness.post_verdict("absent", status=409)
    harness.post_verdict("rated", "inconclusive", reason="", url="")


def test_a_detached_story_stays_detached(harness):
    harness.send_events(rated=CLAIM, wrong=PARAPHRASE)
    harness.post_verdict("rated")
    harness.run_workers()
    harness.site.post("bob", "/v1/desk/detach", id="wrong")
    assert "wrong" not in harness.get_badge_overrides()
    harness.post_verdict(None, claim=PARAPHRASE)
    harness.run_workers()
    assert "wrong" not in harness.get_badge_overrides()
    harness.site.post("bob", "/v1/desk/detach", id="wrong", detached=False)
    assert harness.get_badge_overrides()["wrong"] == "matches_false"


def test_edited_post_loses_its_badge_override(harness):
    harness.send_events(rated=CLAIM, copy=COPY)
    text_version = query_scalar(harness.engine, "SELECT wording FROM filed WHERE story_id = 'copy'")
    harness.post_verdict("rated")
    harness.run_workers()
    harness.send_events(*(make_post(id_, text=DEBUNK, updated_at=LATER) for id_ in ("rated", "copy")))
    assert harness.get_badge_overrides() == {}
    harness.post_verdict("copy", status=409, wording=text_version)


def test_deleting_rated_post_erases_its_text_and_keeps_its_matches(harness):
    harness.send_events(rated=CLAIM, again=PARAPHRASE)
    harness.post_verdict("rated")
    harness.run_workers()
    harness.send_events(Delete("rated"))
    assert harness.get_badge_overrides() == {"again": "matches_false"}
    for table in ("verdicts", "badges", "history", "previews", "filed"):
        assert "collapsed" not in query_scalar(
            harness.engine, f"SELECT coalesce(string_agg(record::text, ''), '') FROM {table} record"
        )
    assert query_scalar(harness.engine, "SELECT count(vector) FROM verdicts") == 0


@pytest.mark.parametrize("seed", range(3))
def test_badge_overrides_do_not_depend_on_order_or_restarts(harness, seed):
    rng, texts = random.Random(seed), {"copy": COPY, "again": PARAPHRASE, "debunk": DEBUNK, "other": UNRELATED}
    steps = [
        *(lambda id_=id_, text=text: harness.send_events(**{id_: text}) for id_, text in texts.items()),
        lambda: harness.post_verdict(None, claim=CLAIM),
        lambda: harness.post_verdict(None, "true", claim=UNRELATED),
        lambda: harness.site.post(
            "ann", "/v1/desk/undo", id=harness.post_verdict(None, claim="Mill Lane library is to open on Sundays")
        ),
        lambda: setattr(harness, "desk", worker.DeskWorker(harness.engine, learning_enabled=False)),
    ]
    for step in rng.sample(steps, len(steps)):
        step()
    harness.run_workers()
    assert harness.get_badge_overrides() == {"copy": "matches_false", "again": "matches_false"}


def test_claim_is_assigned_to_at_most_one_reviewer(harness):
    harness.send_events(a=CLAIM, b=COPY, c=UNRELATED)
    with ThreadPoolExecutor(3) as pool:
        reviewers_by_story = dict(
            pool.map(lambda name: (harness.site.post(name, "/v1/desk/next")["id"], name), ("ann", "bob", "root"))
        )
    assert reviewers_by_story.keys() in ({"a", "c", None}, {"b", "c", None})
    for id_ in "abc":
        harness.site.post(reviewers_by_story[None], "/v1/desk/hold", 409, id=id_)
        harness.post_verdict(id_, reviewer=reviewers_by_story[None], status=409)
    query_scalar(harness.engine, "UPDATE holds SET expires_at = now() RETURNING 1")
    harness.post_verdict("a", reviewer=reviewers_by_story[None])


def test_queue_supports_every_order(harness):
    harness.desk = worker.DeskWorker(harness.engine, learning_enabled=True)
    texts = {
        f"s{n}": f"{subject} was closed by police tonight #town"
        for n, subject in enumerate(("A zoo", "The airport", "Our school", "Lake Tarn"))
    }
    harness.send_events(
        *(make_post(f"r{n}", "big", author=f"u{n}") for n in range(40)), big=UNRELATED, a=CLAIM, b=COPY, c=COPY, **texts
    )
    for number, id_ in enumerate(texts):
        harness.post_verdict(id_, ["true", "false"][number % 2])
    harness.send_events(late="Storm warning issued for the north coast")
    query_scalar(harness.engine, "WITH deleted AS (DELETE FROM paces) SELECT 1")
    harness.run_workers()
    assert harness.get_queue()[0] == ["a", "b", "c"]
    assert harness.get_queue(weigh="reach")[:2] == [["big"], ["a", "b", "c"]]
    for strategy in ("selector", "entropy", "random"):
        top_ids = query_scalar(harness.engine, f"SELECT array_agg(story_id) FROM queue WHERE {strategy} = 1")
        assert len(top_ids) == 1
        assert top_ids[0] in harness.get_queue(strategy=strategy, weigh="neither")[0]


def test_disputes_are_rate_limited_and_change_no_badge(harness):
    harness.send_events(**{"x:1": CLAIM})
    before = harness.get_badges()

    def post_dispute(address, id_="x:1"):
        return (
            harness.site.create_client(address=address)
            .post("/v1/disputes", json={"id": id_, "note": "Not so"})
            .status_code
        )

    assert [post_dispute("192.0.2.1") for _ in range(public_routes.DISPUTES_PER_HOUR + 1)] == [
        204
    ] * public_routes.DISPUTES_PER_HOUR + [429]
    assert (post_dispute("192.0.2.2"), post_dispute("192.0.2.2", "absent")) == (204, 404)
    assert query_scalar(harness.engine, "SELECT ARRAY[count, cardinality(notes)] FROM disputes") == [11, 5]
    assert harness.get_badges() == before
    harness.site.post("ann", "/v1/desk/dismiss", id="x:1")
    assert "Disputed" not in harness.site.create_client("ann").get("/desk").text


def test_verdict_in_browser_changes_badge_of_paraphrase_but_not_of_debunk(harness, tmp_path):
    posts = [(1, CLAIM), (2, PARAPHRASE), (3, DEBUNK)]
    replies = [make_post(f"r{n}", "x:1", text=f"Is that so, number {n}?", author=f"u{n}") for n in range(9)]
    harness.send_events(*replies, **{f"x:{number}": text for number, text in posts})
    with serve_app(harness.site.app) as url, launch_extension_browser(url, tmp_path) as browser:
        desk = browser.new_page()
        harness.site.log_in(desk, url, "ann")
        desk.get_by_role("link", name="New check").click()
        expect(desk.get_by_label("or a claim")).to_be_focused()
        desk.keyboard.type("The Harbour Street bridge collapsed, killing 12\n")
        expect(desk.locator("#near")).to_contain_text("Looking")
        harness.run_workers()
        expect(desk.get_by_role("row", name=PARAPHRASE)).to_contain_text("Yes")
        expect(desk.get_by_role("row", name=DEBUNK)).to_contain_text("Denies it")
        assert (harness.get_badge_overrides(), find_accessibility_violations(desk)) == ({}, [])

        desk.get_by_role("link", name="Queue").click()
        desk.get_by_role("button", name="Review the next").wait_for()
        desk.keyboard.press("n")
        expect(desk.locator(".words mark")).to_have_text(CLAIM)
        harness.run_workers()
        expect(desk.locator("#near")).to_contain_text(PARAPHRASE)
        for scheme in ("dark", "light"):
            desk.emulate_media(color_scheme=scheme)
            assert find_accessibility_violations(desk) == []
        desk.keyboard.type("f<b>It stands</b>")
        desk.keyboard.press("Control+Enter")
        expect(desk.get_by_role("alert")).to_contain_text("needs a reason and a source link")
        desk.keyboard.press("Tab")
        desk.keyboard.type(f"{SOURCE_URL}\n")
        expect(desk.locator("main")).to_contain_text("You rated false")
        harness.run_workers()

        timeline = open_timeline(browser, posts)
        for number, level in ((1, "checked_false"), (2, "matches_false"), (3, "unrated")):
            expect_level(timeline, number, level)
        locate_badge(timeline, 2).get_by_role("button").click()
        dialog = timeline.get_by_role("dialog")
        expect(dialog).to_contain_text("<b>It stands</b>")
        expect(dialog.get_by_role("link")).to_have_attribute("href", SOURCE_URL)
        form = open_dispute_window(dialog)
        form.get_by_role("textbox").fill("That is another bridge")
        form.get_by_role("button", name="Send").click()
        expect(form.get_by_role("status")).to_contain_text("Thank you")
        timeline.keyboard.press("Escape")

        for path in ("desk/history", "desk/verdict?id=1", "desk"):
            desk.goto(f"{url}/{path}")
            assert find_accessibility_violations(desk) == [], path
        desk.get_by_role("row", name="That is another bridge").get_by_role("link").click()
        desk.get_by_role("button", name="Detach").click()
        expect(desk.get_by_role("button", name="Attach again")).to_be_visible()
        desk.keyboard.press("u")
        expect(desk.locator("main")).not_to_contain_text("You rated")
        assert harness.get_badge_overrides() == {}


def test_queue_query_cost_does_not_grow_with_closed_stories(harness, engine):
    harness.send_events(**{f"s{n}": f"Bridge number {n} has collapsed" for n in range(30)})

    def count_rows_read():
        with engine.begin() as connection:
            plan = connection.scalar(text(f"EXPLAIN (ANALYZE, FORMAT JSON) {ranking._OPEN_STORIES.text}"))
        nodes = [plan[0]["Plan"]]
        for node in nodes:
            nodes += node.get("Plans", [])
        return sum(node["Actual Rows"] * node["Actual Loops"] for node in nodes)

    before = count_rows_read()
    with engine.begin() as connection:
        store.publish_badges(connection, [make_badge(f"old{n}", "no_flags", comments=0) for n in range(2000)])
        connection.execute(text("ANALYZE"))
    assert 0 < count_rows_read() <= 1.2 * before


def test_desk_key_share_lock_does_not_block_scoring(harness, engine):
    harness.send_events(a="The bridge has collapsed")
    with engine.begin() as desk, engine.begin() as scorer:
        desk.execute(text("SELECT FROM badges FOR KEY SHARE"))
        scorer.execute(text("SET LOCAL lock_timeout = '5s'"))
        store.publish_badges(scorer, [make_badge("a", "unconfirmed").model_copy(update={"id": "a"})])
    assert harness.get_badges()["a"]["level"] == "unconfirmed"
