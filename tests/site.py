"""The full API on a real database, with an account for each role, for a test client or a browser."""

import os
import shutil
from contextlib import contextmanager

from fastapi.testclient import TestClient
from playwright.sync_api import expect, sync_playwright

from threadcred.services.accounts import store
from threadcred.services.api.app import Options, create_app
from threadcred.stream.database import connect

ROLES = {"root": "admin", "ann": "reviewer", "bob": "reviewer", "watcher": "monitor"}
TIMEOUT_MS = 90_000  # it only ends a test that has already failed

expect.set_options(timeout=TIMEOUT_MS)


class Site:
    def __init__(self, engine, cluster, **options):
        self.engine = connect(engine.url.render_as_string(hide_password=False))  # without worker settings
        self.app = create_app(self.engine, cluster, Options(**options))
        with engine.begin() as connection:
            self.secrets = {name: store.add_account(connection, name, role) for name, role in ROLES.items()}

    def create_client(self, name=None, address="127.0.0.1"):
        """Return a test client at `address` that sends the token of the account `name`, if one is given."""
        headers = {"Authorization": f"Bearer {self.secrets[name].token}"} if name else {}
        return TestClient(self.app, headers=headers, follow_redirects=False, client=(address, 1))

    def post(self, name, path, status=None, /, **body):
        response = self.create_client(name).post(path, json=body)
        assert response.status_code == status if status else response.is_success, response.text
        return response.json() if response.content else None

    def log_in(self, page, url, name):
        page.goto(f"{url}/login")
        page.get_by_label("Name").fill(name)
        page.get_by_label("Password").fill(self.secrets[name].password)
        page.keyboard.press("Enter")
        page.get_by_role("button", name=f"Log out {name}").wait_for()


def find_chromium(playwright):
    """Return THREADCRED_CHROMIUM, else the `chromium` on PATH, else Playwright's download, which may not exist."""
    return os.environ.get("THREADCRED_CHROMIUM") or shutil.which("chromium") or playwright.chromium.executable_path


@contextmanager
def launch_browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(playwright), args=["--no-proxy-server"])
        yield browser
        browser.close()
