"""The reasons dialog, the dispute form, and the popup's status messages."""

import pytest
from playwright.sync_api import expect

from tests.checks import keep_workers_alive, query_scalar
from tests.extension import markup
from tests.extension.browser import (
    BADGE_SELECTOR,
    find_accessibility_violations,
    locate_badge,
    open_dispute_window,
    open_page,
    open_popup,
)
from tests.extension.server import make_badge
from tests.extension.waiting import expect_level
from tests.samples import make_post
from threadcred.stream.ingest.store import store_events

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
EVIDENCE = {"sentences": [{"index": 0, "text": "The bridge fell."}], "replies": [{"id": "x:2", "text": MARKUP}]}


def open_reasons_dialog(context, theme="light"):
    page = open_page(context, markup.render_post(1), theme=theme)
    locate_badge(page, 1).get_by_role("button").click()
    expect(page.get_by_role("dialog")).not_to_contain_text("Loading")
    return page, page.get_by_role("dialog")


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_the_reasons_are_complete_are_escaped_and_pass_axe(context, server, theme):
    store_events(server.engine, [make_post("x:1", text="The bridge fell."), make_post("x:2", "x:1", text=MARKUP)])
    server.publish(make_badge(1, "no_flags", p_rumour=0.4, comments=3))
    server.publish(make_badge(1, "unconfirmed", p_rumour=0.81, comments=12, evidence=EVIDENCE, reliability=0.68))
    page, dialog = open_reasons_dialog(context, theme)
    for expected_text in (
        "not confirmed yet",
        "automatic model (m)",
        "The bridge fell.",
        MARKUP,
        "68% with this badge",
        "Scored",
    ):
        expect(dialog).to_contain_text(expected_text)
    assert [" ".join(row.split()) for row in dialog.get_by_role("row").all_inner_texts()] == [
        "3 replies 40%",
        "12 replies 81%",
    ]
    page.set_viewport_size({"width": 320, "height": 640})
    assert dialog.evaluate("dialog => dialog.scrollWidth <= dialog.clientWidth")
    assert (dialog.locator("img, b").count(), page.title()) == (0, "Timeline")
    assert find_accessibility_violations(page, "[data-threadcred-reasons]") == []
    dialog.get_by_role("button", name="Close").click()
    assert find_accessibility_violations(page, BADGE_SELECTOR) == []


@pytest.mark.parametrize(
    "url", ["https://checks.example/1", "javascript:alert(1)", " JaVa\nScript:alert(1)", "data:,a"]
)
def test_a_fact_check_is_linked_only_if_its_url_is_http(context, server, url):
    server.publish(make_badge(1, "checked_false", fact_check={"publisher": MARKUP, "url": url}))
    _, dialog = open_reasons_dialog(context)
    expect(dialog).to_contain_text(MARKUP)
    links = [link.get_attribute("href") for link in dialog.locator("a").all()]
    assert links == ([url] if url.startswith("https") else [])


def test_only_a_trusted_click_or_key_press_sends_the_story_id(context, server):
    server.publish(make_badge(1, "unrated", reason="no_factual_claim"))
    page = open_page(context, markup.render_post(1))
    expect_level(page, 1, "unrated")
    page.evaluate(
        "for (const type of ['click', 'keydown'])"
        " document.addEventListener(type, event => window.lastEvent = event.key ?? type)"
    )
    page.locator(BADGE_SELECTOR).evaluate("host => host.shadowRoot.querySelector('button').click()")
    page.locator("a:has(time)").focus()
    page.keyboard.press("Tab")
    server.publish(make_badge(1, "no_flags"))
    expect_level(page, 1, "no_flags")
    assert not [request for request in server.requests if "reasons" in request.path]

    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog", name="ThreadCred on this post")).to_contain_text("has not been measured")
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(locate_badge(page, 1).get_by_role("button")).to_be_focused()
    assert page.evaluate("window.lastEvent") == "Tab"


def test_the_dispute_form_is_isolated_from_the_site(context, server):
    store_events(server.engine, [make_post("x:1")])
    server.replace_badges({1: "satire"})
    page, dialog = open_reasons_dialog(context)
    page.evaluate("window.keys = []; addEventListener('keydown', event => keys.push(event.key), true)")
    dialog.get_by_role("button", name="This is wrong").dispatch_event("click")  # as the site's script would
    form = open_dispute_window(dialog)
    expect(form.get_by_role("textbox")).to_be_focused()
    expect(form.locator("main")).to_contain_text("Satire")
    assert find_accessibility_violations(form) == []
    form.keyboard.type("No joke")
    form.keyboard.press("Tab")
    form.keyboard.press("Enter")

    expect(form.get_by_role("status")).to_contain_text("Thank you")
    assert query_scalar(server.engine, "SELECT notes FROM disputes") == ["No joke"]
    assert page.evaluate("keys") == []
    assert [tab for tab in context.pages if "dispute.html" in tab.url] == [form]
    assert "x:1" not in form.url


@pytest.mark.parametrize("body", [b"<html>", b'{"badge": {"level": "satire", "evidence": {"replies": 7}}}'])
def test_a_malformed_reasons_response_shows_an_error(context, server, body):
    server.replace_badges({1: "satire"})
    page = open_page(context, markup.render_post(1))
    expect_level(page, 1, "satire")
    server.failure = 200, body
    locate_badge(page, 1).get_by_role("button").click()
    expect(page.get_by_role("dialog")).to_contain_text("could not be loaded")


def test_the_popup_counts_posts_and_reports_each_failure(context, server):
    server.replace_badges({1: "unconfirmed", 2: "no_flags", 3: "unrated"})
    page = open_page(context, "".join(map(markup.render_post, range(1, 6))))
    expect_level(page, 1, "unconfirmed")
    popup = open_popup(page)

    def expect_popup_text(expected_text):
        popup.reload()
        expect(popup.locator("main")).to_contain_text(expected_text)

    expect(popup.locator("dd")).to_have_text(["5", "2", "1"])
    expect_popup_text("has stopped scoring")
    keep_workers_alive(server.engine, "ingest", "scorer")
    expect_popup_text("has not received any posts")
    query_scalar(server.engine, "INSERT INTO offsets VALUES ('t', 0, 1, 0, 1, now() - interval '1 hour') RETURNING 1")
    expect_popup_text("no new post for 60 minutes")
    query_scalar(server.engine, "UPDATE offsets SET moved_at = now() RETURNING 1")
    expect_popup_text("The server is up")
    server.failure = 503, b""
    expect_popup_text("is not answering")
    page.locator("article").evaluate_all("all => all.forEach(post => post.dataset.testid = 'renamed')")
    expect_popup_text("layout is no longer recognised")
