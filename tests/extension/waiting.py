"""Wait for conditions rather than fixed durations, so that machine load does not cause failures."""

import time
from collections.abc import Callable

from playwright.sync_api import Page, expect

from tests.extension.browser import locate_badge
from tests.site import TIMEOUT_MS


def wait_until(page: Page, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT_MS / 1000
    while not condition():
        assert time.monotonic() < deadline, f"The condition was still false after {TIMEOUT_MS} ms."
        page.wait_for_timeout(25)


def expect_level(page: Page, status_id: int, level: str) -> None:
    """Wait until the post has exactly one badge, and that badge has `level`."""
    expect(locate_badge(page, status_id)).to_have_attribute("data-threadcred-level", level)


def expect_no_badge(page: Page, status_id: int) -> None:
    """Wait until the post has no badge. Fail if the post is missing, so that a wrong `status_id` cannot pass."""
    expect(page.locator(f"#post-{status_id}")).to_have_count(1)
    expect(locate_badge(page, status_id)).to_have_count(0)
