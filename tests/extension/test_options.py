"""The options page, and the permissions that the extension holds."""

import pytest
from playwright.sync_api import expect

from tests.extension import markup
from tests.extension.browser import (
    advance_clock,
    find_accessibility_violations,
    get_badge_labels,
    open_extension_page,
    open_page,
    open_popup,
)
from tests.extension.server import run_server
from tests.extension.waiting import expect_level, wait_until


def submit_address(page, address: str, button: str, expected: str) -> None:
    page.get_by_role("status").evaluate("status => status.textContent = ''")
    page.get_by_label("Server address").fill(address)
    page.get_by_role("button", name=button).click()
    expect(page.get_by_role("status")).to_contain_text(expected)


def get_saved_server(page) -> str:
    return page.evaluate("chrome.storage.local.get('server')")["server"]


def test_a_fresh_install_has_the_default_server_and_few_permissions(context):
    page = open_extension_page(context)
    page.evaluate("chrome.storage.local.clear()")
    page.reload()

    expect(page.get_by_label("Server address")).to_have_value("http://127.0.0.1:8000")
    granted = page.evaluate("chrome.permissions.getAll()")
    assert sorted(granted["permissions"]) == ["activeTab", "storage"]
    assert set(granted["origins"]) == {
        "http://127.0.0.1/*",
        "http://localhost/*",
        "https://twitter.com/*",
        "https://x.com/*",
        "https://bsky.app/*",
        *(f"https://{name}reddit.com/*" for name in ("", "www.", "old.", "sh.")),
    }


def test_badges_come_from_the_saved_server(context, server):
    with run_server(server.engine) as other_server:
        other_server.replace_badges({1: "satire"})
        page = open_extension_page(context)
        submit_address(page, f" {other_server.url}/ ", "Save", "Saved")

        assert get_saved_server(page) == other_server.url
        expect_level(open_page(context, markup.render_post(1)), 1, "satire")
        assert not server.requests


def test_the_connection_test_detects_a_threadcred_server_and_saves_nothing(context, server):
    page = open_extension_page(context)
    with run_server(server.engine) as other_server:
        submit_address(page, other_server.url, "Test connection", "Connected")
        other_server.failure = 200, b"<html>Another program</html>"
        submit_address(page, other_server.url, "Test connection", "No ThreadCred server answered")

    assert get_saved_server(page) == server.url


def test_an_invalid_address_is_not_saved(context, server):
    page = open_extension_page(context)
    host = server.url.removeprefix("http://")
    for address in (
        "",
        host,
        f"ftp://{host}",
        f"http://me:secret@{host}",
        f"{server.url}?a=1",
        "https://*.test",
    ):
        submit_address(page, address, "Save", "Enter an address like")

    expect(page.get_by_label("Server address")).to_have_attribute("aria-invalid", "true")
    assert get_saved_server(page) == server.url


def test_a_remote_http_server_is_refused_and_one_stored_earlier_is_not_contacted(context, server):
    page = open_extension_page(context)
    for button in ("Save", "Test connection"):
        submit_address(page, "http://badges.test", button, "must use https://")
    assert get_saved_server(page) == server.url

    page.evaluate("chrome.storage.local.set({server: 'http://badges.test'})")
    page.reload()
    expect(page.get_by_role("status")).to_contain_text("This address is not being used")
    worker = context.service_workers[0]
    worker.evaluate("self.realFetch = fetch; self.urls = []; self.fetch = async url => void urls.push(url); 0")
    levels = page.evaluate("chrome.runtime.sendMessage({kind: 'levels', ids: ['x:1']})")
    assert (levels, worker.evaluate("self.fetch = realFetch; urls")) == (None, [])
    expect(open_popup(page).locator("#server")).to_contain_text("Enter its https:// address")


def test_a_remote_server_is_saved_only_with_permission_for_its_host(context, server):
    page = open_extension_page(context)
    # A test cannot click the browser's own prompt, so mock the permissions API. Saving sends no request.
    page.evaluate(
        """() => {
            window.granted = [];
            const getAll = chrome.permissions.getAll;
            Object.assign(chrome.permissions, {
                request: async ({origins}) => window.allow && granted.push(...origins) > 0,
                getAll: async () => ({origins: [...(await getAll()).origins, ...granted]}),
                remove: async ({origins}) => { granted = granted.filter(origin => !origins.includes(origin)) },
            });
        }"""
    )

    submit_address(page, "https://badges.test:8443/api", "Save", "needs your permission")
    assert get_saved_server(page) == server.url

    page.evaluate("window.allow = true")
    submit_address(page, "https://badges.test:8443/api", "Save", "Saved")
    assert get_saved_server(page) == "https://badges.test:8443/api"
    assert page.evaluate("granted") == ["https://badges.test/*"]

    submit_address(page, server.url, "Save", "Saved")
    assert page.evaluate("granted") == []


def test_each_setting_takes_effect_on_an_open_page(context, server):
    url = "https://e.org/a"
    server.replace_badges({1: "no_flags", 2: "unrated", 3: "satire", url: "unconfirmed"})
    page = open_page(
        context,
        markup.render_post(1) + markup.render_post(2) + markup.render_post(3, quoting=markup.render_short_link(url)),
    )
    options, expected_labels = open_extension_page(context), ["No flags", "Not rated", "Satire", "Link: Unconfirmed"]
    for checkbox_name, removed_label in (
        ("No flags", "No flags"),
        ("Not rated", "Not rated"),
        ("post links", expected_labels[3]),
        ("X", "Satire"),
    ):
        wait_until(page, lambda: [label for _, label in get_badge_labels(page)] == expected_labels)
        # A checkbox is checked only after the settings have loaded.
        options.get_by_role("checkbox", name=checkbox_name, exact=checkbox_name == "X", checked=True).click()
        expected_labels.remove(removed_label)
    wait_until(page, lambda: not get_badge_labels(page))
    request_count = len(server.requests)
    for _ in range(3):
        advance_clock(page, 3)
        page.wait_for_timeout(500)  # There is no event to wait for.
    assert len(server.requests) <= request_count + 1  # One may have been in flight.


@pytest.mark.parametrize("name", ["options", "popup", "welcome"])
def test_the_extensions_own_pages_pass_axe_in_light_and_dark(context, name):
    page = open_extension_page(context, name)
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert find_accessibility_violations(page) == []
    if name == "welcome":
        expect(page.get_by_role("button", name="ThreadCred: Unconfirmed")).to_be_visible()
