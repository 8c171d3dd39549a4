"""Real Chromium with the built extension loaded, restricted to the loopback interface."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import BrowserContext, Locator, Page, sync_playwright

from tests.extension import markup
from tests.site import find_chromium

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
BUILD_DIRECTORY = REPOSITORY_ROOT / "extension" / "dist" / "chrome"
BADGE_SELECTOR = "[data-threadcred-level]"


@contextmanager
def launch_extension_browser(server_url: str, profile_directory: Path | str) -> Iterator[BrowserContext]:
    """Launch Chromium with the extension configured for `server_url`, which must be on 127.0.0.1."""
    if not (BUILD_DIRECTORY / "manifest.json").is_file():
        raise FileNotFoundError(f"No extension in {BUILD_DIRECTORY}: run `make extension`.")

    with sync_playwright() as playwright:
        context = playwright.chromium.launch_persistent_context(
            profile_directory,
            executable_path=find_chromium(playwright),
            headless=True,
            args=[
                f"--disable-extensions-except={BUILD_DIRECTORY}",
                f"--load-extension={BUILD_DIRECTORY}",
                "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
                "--enable-unsafe-extension-debugging",  # for click_toolbar_button
                # A proxy would resolve names itself, bypassing the resolver rule above.
                "--no-proxy-server",
            ],
        )
        try:
            welcome_page = next((page for page in context.pages[1:]), None) or context.wait_for_event("page")
            welcome_page.wait_for_url("**/welcome.html")
            welcome_page.close()
            configure_server(context, server_url)
            yield context
        finally:
            context.close()


def configure_server(context: BrowserContext, server_url: str) -> None:
    with open_extension_page(context) as page:
        page.evaluate("server => chrome.storage.local.set({server, off: []})", server_url)


def open_extension_page(context: BrowserContext, name: str = "options") -> Page:
    """Open the extension page `name`.html in a new tab."""
    worker = context.service_workers[0] if context.service_workers else context.wait_for_event("serviceworker")
    page = context.new_page()
    page.goto(f"chrome-extension://{urlsplit(worker.url).netloc}/{name}.html")
    return page


def open_timeline(context: BrowserContext, posts: Iterable[tuple[str | int, str]]) -> Page:
    """Open a synthetic x.com timeline of (status id, text) `posts`. Only those near the viewport get a badge."""
    return open_page(context, "".join(markup.render_post(status_id, text) for status_id, text in posts))


def open_page(
    context: BrowserContext, content: str, *, theme: str = "light", site: str = "x.com", path: str = "/home"
) -> Page:
    html, headers = markup.render_document(content, theme), {"Content-Security-Policy": markup.CONTENT_SECURITY_POLICY}
    # The most recently added route takes precedence, so each page gets its own content.
    context.route(
        f"https://{site}/**", lambda route: route.fulfill(content_type="text/html", body=html, headers=headers)
    )
    page = context.new_page()
    page.goto(f"https://{site}{path}")
    return page


def open_popup(page: Page) -> Page:
    """Open the popup in a background tab, so that it reports on `page`."""
    popup = open_extension_page(page.context, "popup")
    page.bring_to_front()
    popup.reload()
    return popup


def click_toolbar_button(page: Page) -> None:
    """Grant `activeTab` and open the real popup. Playwright cannot access it, so inspect it with `open_popup`."""
    page.bring_to_front()
    session = page.context.browser.new_browser_cdp_session()
    tabs = session.send("Target.getTargets", {"filter": [{"type": "tab"}]})["targetInfos"]
    [target_id] = [tab["targetId"] for tab in tabs if tab["url"] == page.url]
    extension_id = urlsplit(page.context.service_workers[0].url).netloc
    session.send("Extensions.triggerAction", {"id": extension_id, "targetId": target_id})
    session.detach()


def open_dispute_window(dialog: Locator) -> Page:
    with dialog.page.context.expect_page() as page_info:
        dialog.get_by_role("button", name="This is wrong").click()
    return page_info.value


def get_badge_labels(page: Page) -> list[tuple[str, str]]:
    """Return (id of the nearest ancestor that has one, label) for each badge."""
    # Use one script: a locator finds and reads elements in separate steps, and a badge can be removed in between.
    script = """badge => [...document.querySelectorAll(badge)]
        .map(host => [host.closest("[id]").id, host.shadowRoot.querySelector("button").textContent])"""
    return list(map(tuple, page.evaluate(script, BADGE_SELECTOR)))


def find_accessibility_violations(page: Page, within: str = "html") -> list[str]:
    """Return the accessibility violations that axe reports under the selector `within`."""
    page.evaluate((REPOSITORY_ROOT / "extension" / "node_modules" / "axe-core" / "axe.min.js").read_text("utf-8"))
    result = page.evaluate("within => axe.run(within)", within)
    assert result["passes"]
    return [f"{violation['id']}: {violation['nodes'][0]['html']}" for violation in result["violations"]]


def locate_badge(page: Page, status_id: str | int) -> Locator:
    """Locate the shadow host of a post's badge, whose `data-threadcred-level` attribute is the level."""
    return page.locator(f"#post-{status_id} {BADGE_SELECTOR}[data-threadcred-about=post]")


def run_in_content_script(page: Page, script: str) -> None:
    """Run `script` in the content script's isolated world, which `page.evaluate` cannot access."""
    session = page.context.new_cdp_session(page)
    worlds = []
    session.on("Runtime.executionContextCreated", lambda event: worlds.append(event["context"]))
    session.send("Runtime.enable")
    [world] = [world for world in worlds if world["origin"].startswith("chrome-extension://")]
    result = session.send("Runtime.evaluate", {"expression": script, "contextId": world["id"]})
    session.detach()
    assert "exceptionDetails" not in result, result


def advance_clock(page: Page, seconds: float) -> None:
    """Advance the content script's clock by `seconds` and freeze it, so that timing is independent of machine load."""
    run_in_content_script(page, f"{{ const now = performance.now() + {1000 * seconds}; performance.now = () => now }}")
