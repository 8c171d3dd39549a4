"""The content and timing of requests, and the handling of failed or malformed responses."""

import json
import time

import pytest

from tests.extension import markup
from tests.extension.browser import BADGE_SELECTOR, advance_clock, open_extension_page, open_page, run_in_content_script
from tests.extension.server import hash_story_id
from tests.extension.waiting import expect_level, expect_no_badge, wait_until


def set_hidden(page, hidden: bool) -> None:
    """Playwright keeps every tab visible, so override `document.hidden` in the content script."""
    value = str(hidden).lower()
    run_in_content_script(page, f"Object.defineProperty(document, 'hidden', {{value: {value}, configurable: true}})")


def test_a_change_and_a_withdrawal_show_within_five_seconds(context, server):
    server.replace_badges({1: "unconfirmed", 2: "likely_false"})
    page = open_page(context, markup.render_post(1) + markup.render_post(2) + markup.render_post(3))
    expect_level(page, 1, "unconfirmed")
    expect_level(page, 2, "likely_false")

    advance_clock(page, 0)  # The worst case is a change immediately after a response.
    server.replace_badges({1: "checked_true", 3: "no_flags"})
    advance_clock(page, 3)  # The other 2 seconds allow for network latency.

    expect_level(page, 1, "checked_true")
    expect_no_badge(page, 2)
    expect_level(page, 3, "no_flags")


def test_the_server_receives_only_hash_prefixes_in_one_request_per_poll(context, server):
    first_id, second_id = 1_700_000_000_000_000_001, 1_700_000_000_000_000_002
    server.replace_badges({first_id: "satire", second_id: "no_flags"})
    context.add_cookies([{"name": "visitor", "value": "known", "url": server.url}])
    start_time = time.monotonic()
    page = open_page(context, markup.render_post(first_id) + markup.render_post(second_id))
    expect_level(page, first_id, "satire")
    expect_level(page, second_id, "no_flags")

    wait_until(page, lambda: any(request.status == 304 for request in server.requests))

    assert len(server.requests) <= 1 + (time.monotonic() - start_time) / 2
    for request in server.requests:
        assert request.path == "/v1/buckets/" + ",".join(
            sorted(hash_story_id(status_id)[:3] for status_id in (first_id, second_id))
        )
        assert not {"cookie", "referer"} & request.headers.keys()
        for private_value in (
            str(first_id),
            str(second_id),
            hash_story_id(first_id),
            hash_story_id(second_id),
            "x.com",
        ):
            assert private_value not in str(request.headers)
    expect_level(page, first_id, "satire")


def test_an_etag_is_not_returned_once_polling_has_stopped(context, server):
    server.replace_badges({1: "satire"})
    options = open_extension_page(context)
    context.unroute_all()  # Playwright turns the HTTP cache off while any route is set.

    def request_level():
        assert options.evaluate("chrome.runtime.sendMessage({kind: 'levels', ids: ['x:1']})") == ["satire"]
        return server.requests[-1].status, "if-none-match" in server.requests[-1].headers

    worker = context.service_workers[0]
    worker.evaluate("self.realNow = Date.now; self.fakeNow = Date.now(); Date.now = () => fakeNow; 0")
    request_level()
    assert request_level() == (304, True)
    worker.evaluate("fakeNow += 11_000")
    assert request_level() == (200, False)
    worker.evaluate("Date.now = realNow; 0")


def test_only_posts_near_the_viewport_of_a_visible_tab_are_requested(context, server):
    server.replace_badges({1: "satire", 2: "no_flags"})
    page = open_page(context, markup.render_post(1) + markup.render_spacer(screens=5) + markup.render_post(2))
    expect_level(page, 1, "satire")

    set_hidden(page, True)
    page.locator("#post-2").scroll_into_view_if_needed()
    advance_clock(page, 3)
    page.wait_for_timeout(1000)  # There is no event to wait for.
    assert not server.get_requests_for(2)

    request_count = len(server.get_requests_for(1))
    set_hidden(page, False)
    expect_level(page, 2, "no_flags")
    assert len(server.get_requests_for(1)) == request_count


def test_an_unknown_level_shows_no_badge(context, server):
    levels = {4: "from_a_newer_server", 5: "constructor", 6: "<b>false</b>", 7: ["checked_false"], 8: "no_flags"}
    server.failure = 200, json.dumps({"levels": {hash_story_id(name): level for name, level in levels.items()}})
    page = open_page(context, "".join(map(markup.render_post, levels)))
    expect_level(page, 8, "no_flags")
    assert page.locator(BADGE_SELECTOR).count() == 1


@pytest.mark.parametrize("failure", [(503, b"{}"), (200, b"<html>Sign in</html>"), (200, b'{"levels": 7}'), "hang"])
def test_a_badge_persists_through_a_short_outage_and_expires_in_a_long_one(context, server, failure):
    server.replace_badges({1: "likely_false"})
    page = open_page(context, markup.render_post(1))
    expect_level(page, 1, "likely_false")

    advance_clock(page, 0)
    server.failure, request_count = failure, len(server.requests)
    advance_clock(page, 3)
    wait_until(page, lambda: len(server.requests) > request_count)
    page.wait_for_timeout(1000)  # Long enough for a bug to remove the badge or to accumulate requests.
    assert page.locator(BADGE_SELECTOR).count() == 1
    assert len(server.requests) <= request_count + 2  # One may have been in flight.

    advance_clock(page, 60)
    expect_no_badge(page, 1)

    server.failure = None
    advance_clock(page, 3)
    expect_level(page, 1, "likely_false")
