"""Outside the supported sites, only a click on the toolbar button causes a request."""

from playwright.sync_api import expect

from tests.extension.browser import click_toolbar_button, open_extension_page, open_page, open_popup
from tests.extension.server import hash_story_id
from tests.extension.waiting import wait_until

ARTICLE = "https://e.org/news/a-story"


def list_bucket_paths(server):
    return {request.path for request in server.requests if "buckets" in request.path}


def test_browsing_causes_no_request_until_the_toolbar_button_is_clicked(context, server):
    """The `context` fixture stores the options as version 0.1 did, with every feature enabled."""
    server.replace_badges({ARTICLE: "checked_false"})
    options = open_extension_page(context)
    other_page = open_page(context, "Another article", site="e.org", path="/news/another")
    page = open_page(context, "An article", site="m.e.org", path="/news/a-story?fbclid=1")
    other_page.bring_to_front()
    other_page.evaluate("history.pushState(null, '', '/news/a-third')")
    page.bring_to_front()
    page.wait_for_timeout(1000)  # There is no event to wait for.
    assert server.requests == []
    assert "e.org" not in str(options.evaluate("chrome.tabs.query({})"))

    click_toolbar_button(page)
    wait_until(page, lambda: server.get_requests_for(ARTICLE))
    popup = open_popup(page)
    expect(popup.locator("#page")).to_contain_text("Fact-checked: false")
    assert list_bucket_paths(server) == {f"/v1/buckets/{hash_story_id(ARTICLE)[:3]}"}
    assert "/v1/reasons" not in [request.path for request in server.requests]

    popup.get_by_role("button", name="Show the reasons").dispatch_event("click")
    expect(popup.locator(".reasons")).to_contain_text("Who decided")


def test_a_click_sends_no_request_for_a_home_page_or_a_private_host_or_when_disabled(context, server):
    for site, path, disabled_features, expected in (
        ("e.org", "/", [], "not looking at this page"),
        ("wiki.internal", "/a", [], "not looking at this page"),
        ("e.org", "/news/a-story", ["toolbar"], "switched off"),
    ):
        context.service_workers[0].evaluate("off => chrome.storage.local.set({off})", disabled_features)
        page = open_page(context, "A page", site=site, path=path)
        click_toolbar_button(page)
        with open_popup(page) as popup:
            expect(popup.locator("#page")).to_contain_text(expected)
    assert list_bucket_paths(server) == set()
