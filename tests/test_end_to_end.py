import asyncio
import json
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event

import pytest
from playwright.sync_api import expect

from tests.checks import run_cli
from tests.extension import markup
from tests.extension.browser import launch_extension_browser, locate_badge, open_page, open_timeline
from tests.extension.waiting import expect_level, expect_no_badge
from tests.payloads import make_post_frame, make_post_uri
from tests.samples import make_tweet
from tests.services.local_stack import run_stack
from tests.stream.connectors.fake_servers import FakeBluesky, serve_app

STORY = "BREAKING: Reports of several people trapped after an explosion at the Harbour Street station, witnesses say"
REPLIES = ("Is this confirmed by anyone?", "Where did you hear that?", "Police have not said anything yet")


@pytest.fixture
def fake_bluesky_api(monkeypatch):
    """A fake Bluesky API that resolves one handle. THREADCRED_BLUESKY_API points the stack at it."""
    bluesky, url_future = FakeBluesky(), Future()
    bluesky.handles = {"did:plc:ann": "ann.example"}

    async def serve_api():
        async with serve_app(bluesky.create_app) as url:
            url_future.set_result(url)
            await asyncio.to_thread(stop_event.wait)

    with ThreadPoolExecutor(1) as pool:
        stop_event = Event()
        pool.submit(asyncio.run, serve_api())
        monkeypatch.setenv("THREADCRED_BLUESKY_API", url_future.result(60))
        yield
        stop_event.set()


def test_a_reply_sent_to_kafka_changes_the_badge_in_the_browser(tmp_path, fake_bluesky_api):
    home = tmp_path / "home"

    def produce_payloads(*payloads):
        (tmp_path / "tweets.json").write_text(json.dumps(payloads))
        run_cli("produce", tmp_path / "tweets.json", "--home", home)

    replies = [make_tweet(101 + n, text, reply_to=100) for n, text in enumerate(REPLIES)]
    with run_stack("demo", home) as stack, launch_extension_browser(stack.url, tmp_path / "profile") as browser:
        page = open_timeline(browser, [(100, STORY), (200, "A post that the server has never seen")])
        produce_payloads(make_tweet(100, STORY), *replies[:2])
        expect_level(page, 100, "unrated")
        produce_payloads(replies[2])
        expect_level(page, 100, "unconfirmed")
        expect_no_badge(page, 200)
        locate_badge(page, 100).get_by_role("button").click()
        for expected_text in (REPLIES[0], "3 replies", "with this badge were indeed unverified"):
            expect(page.get_by_role("dialog")).to_contain_text(expected_text)
        produce_payloads({"delete": {"status": {"id_str": "100"}}})
        expect_no_badge(page, 100)

        # Jetstream identifies accounts by DID, but Bluesky's pages identify them by handle.
        produce_payloads(
            make_post_frame("ann", "k", STORY),
            *(make_post_frame(f"u{n}", "r", text, make_post_uri("ann", "k")) for n, text in enumerate(REPLIES)),
        )
        page = open_page(browser, markup.render_bluesky_post("ann.example", "k"), site="bsky.app")
        expect_level(page, "k", "unconfirmed")

        # Meanwhile the demo's synthetic stream has been running.
        page.goto(stack.url)
        for level in ("unrated", "unconfirmed", "no_flags"):
            expect(page.locator(f"main .badge[data-level={level}]").first).to_be_visible()
