import pytest

from tests.extension.browser import configure_server, launch_extension_browser
from tests.extension.server import run_server
from threadcred.services.runtime.processes import find_free_port


@pytest.fixture
def server(engine):
    with run_server(engine) as server:
        yield server


# At most module scope: Playwright's event loop would conflict with other tests in the same thread.
@pytest.fixture(scope="module")
def shared_browser(tmp_path_factory):
    with launch_extension_browser(
        f"http://127.0.0.1:{find_free_port()}", tmp_path_factory.mktemp("profile")
    ) as context:
        yield context


@pytest.fixture
def context(shared_browser, server):
    """The module's browser, with every feature enabled, configured for this test's server."""
    configure_server(shared_browser, server.url)
    yield shared_browser
    for page in shared_browser.pages[1:]:
        page.close()
