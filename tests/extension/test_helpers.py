"""The shared helpers fail, or report a difference, when the page or the server has a wrong value."""

from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.extension import markup, waiting
from tests.extension.browser import (
    find_accessibility_violations,
    get_badge_labels,
    locate_badge,
    open_page,
    run_in_content_script,
)
from tests.extension.waiting import expect_level, expect_no_badge, wait_until
from tests.site import TIMEOUT_MS


@contextmanager
def expect_assertion_error():
    """Shorten Playwright's assertion timeout, since the assertion is expected to fail."""
    expect.set_options(timeout=300)
    try:
        with pytest.raises(AssertionError):
            yield
    finally:
        expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture
def timeline(context, server):
    """Post 1 has a badge, post 2 has none, and post 3 has only its linked article's badge."""
    url = "https://e.org/a"
    server.replace_badges({1: "satire", url: "no_flags"})
    page = open_page(
        context,
        markup.render_post(1) + markup.render_post(2) + markup.render_post(3, quoting=markup.render_short_link(url)),
    )
    expect_level(page, 1, "satire")
    return page


def test_expect_level_fails_on_a_wrong_missing_or_duplicate_badge(timeline):
    for status_id in (1, 2, 3):
        with expect_assertion_error():
            expect_level(timeline, status_id, "no_flags")
    # The content script removes a cloned badge, so duplicate it on a page that has no content script.
    html = locate_badge(timeline, 1).evaluate("host => host.outerHTML")
    page = open_page(timeline.context, f'<div id="post-1">{html * 2}</div>', site="e.org")
    with expect_assertion_error():
        expect_level(page, 1, "satire")


def test_expect_no_badge_fails_on_a_badge_or_a_missing_post(timeline):
    expect_no_badge(timeline, 2)
    for status_id in (1, 4):
        with expect_assertion_error():
            expect_no_badge(timeline, status_id)


def test_wait_until_fails_on_a_false_condition(timeline, monkeypatch):
    monkeypatch.setattr(waiting, "time", SimpleNamespace(monotonic=count(step=30).__next__))
    with pytest.raises(AssertionError):
        wait_until(timeline, lambda: False)


def test_a_content_script_exception_fails_the_test(timeline):
    with pytest.raises(AssertionError, match="injected"):
        run_in_content_script(timeline, "throw new Error('injected')")


def test_inspection_helpers_report_the_actual_state(timeline, server):
    assert get_badge_labels(timeline) == [("post-1", "Satire"), ("post-3", "Link: No flags")]
    assert server.get_requests_for(1)
    assert not server.get_requests_for(4)
    page = open_page(timeline.context, "<button></button>", site="e.org")
    assert "button-name: <button></button>" in find_accessibility_violations(page)
