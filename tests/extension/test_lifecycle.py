"""The browser stops service workers and unloads extensions while tabs are open."""

from tests.extension import markup
from tests.extension.browser import launch_extension_browser, open_extension_page, open_page
from tests.extension.waiting import expect_level, expect_no_badge, wait_until


def test_badges_survive_a_stopped_worker_and_are_removed_when_the_extension_unloads(server, tmp_path):
    server.replace_badges({1: "unconfirmed"})
    server.failure = "hang"
    with launch_extension_browser(server.url, tmp_path) as context:
        options = open_extension_page(context)
        devtools = context.new_cdp_session(options)
        states = []
        devtools.on(
            "ServiceWorker.workerVersionUpdated",
            lambda event: states.extend(version["runningStatus"] for version in event["versions"]),
        )
        devtools.send("ServiceWorker.enable")
        page = open_page(context, markup.render_post(1))
        wait_until(page, lambda: server.requests)

        states.clear()
        devtools.send("ServiceWorker.stopAllWorkers")
        wait_until(page, lambda: "stopped" in states)
        server.failure = None
        expect_level(page, 1, "unconfirmed")

        options.evaluate("() => { setTimeout(() => chrome.runtime.reload(), 100) }")
        expect_no_badge(page, 1)


def test_two_windows_update_their_badges_independently(context, server):
    server.replace_badges({1: "unconfirmed", 2: "satire"})
    first_page = open_page(context, markup.render_post(1))
    options = open_extension_page(context)
    second_page = open_page(context, markup.render_post(1) + markup.render_post(2), path="/other")
    window_count = options.evaluate(
        """async () => {
            const [tab] = await chrome.tabs.query({active: true});
            await chrome.windows.create({tabId: tab.id});
            return (await chrome.windows.getAll()).length;
        }"""
    )
    assert window_count == 2
    expect_level(second_page, 2, "satire")
    server.replace_badges({1: "checked_true"})
    for page in (first_page, second_page):
        expect_level(page, 1, "checked_true")
    expect_no_badge(second_page, 2)
