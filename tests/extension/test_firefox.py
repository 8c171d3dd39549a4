"""An operator's build in stock Firefox, driven over WebDriver BiDi because Playwright requires a patched Firefox."""

import asyncio
import json
import os
import shutil
import subprocess
import zipfile
from itertools import count

import aiohttp
import pytest

from tests.checks import run_cli, wait_until
from tests.extension import markup
from tests.extension.browser import REPOSITORY_ROOT
from tests.extension.server import make_badge
from threadcred.services.local.kafka import is_listening
from threadcred.services.publishing.extension_build import build_extension
from threadcred.services.runtime import programs
from threadcred.services.runtime.processes import find_free_port
from threadcred.stream.errors import InputError

READ_BADGE_SCRIPT = """(() => {
    const pill = document.querySelector("[data-threadcred-level]")?.shadowRoot.querySelector("button");
    return pill ? `${pill.textContent} ${getComputedStyle(pill).borderRadius}` : "";
})()"""


async def read_badge_in_firefox(port, package, html):
    async with aiohttp.ClientSession() as session, session.ws_connect(f"ws://127.0.0.1:{port}/session") as socket:
        command_ids = count()

        async def send_command(method, **parameters):
            await socket.send_json({"id": (command_id := next(command_ids)), "method": method, "params": parameters})
            return command_id

        async def run_command(method, **parameters):
            command_id = await send_command(method, **parameters)
            while (message := await socket.receive_json()).get("id") != command_id:
                if message.get("params", {}).get("isBlocked"):
                    response = {"statusCode": 200, "body": {"type": "string", "value": html}}
                    headers = [{"name": "Content-Type", "value": {"type": "string", "value": "text/html"}}]
                    await send_command(
                        "network.provideResponse",
                        request=message["params"]["request"]["request"],
                        headers=headers,
                        **response,
                    )
            assert message["type"] == "success", message
            return message["result"]

        await run_command("session.new", capabilities={})
        await run_command("webExtension.install", extensionData={"type": "archivePath", "path": str(package)})
        await run_command("session.subscribe", events=["network.beforeRequestSent"])
        await run_command(
            "network.addIntercept", phases=["beforeRequestSent"], urlPatterns=[{"type": "pattern", "hostname": "x.com"}]
        )
        tab = await run_command("browsingContext.create", type="window")
        await run_command("browsingContext.navigate", context=tab["context"], url="https://x.com/home", wait="complete")
        while not (
            badge_description := (
                await run_command("script.evaluate", expression=READ_BADGE_SCRIPT, target=tab, awaitPromise=False)
            )["result"]["value"]
        ):
            await asyncio.sleep(0.2)
        return badge_description


def test_a_build_with_a_preset_server_shows_a_badge_in_firefox(server, tmp_path):
    run_cli("extension", "--out", tmp_path / "out", "--server", server.url)
    manifest = json.loads(zipfile.ZipFile(tmp_path / "out" / "threadcred-chrome.zip").read("manifest.json"))
    assert manifest["host_permissions"] == ["http://127.0.0.1/*"]
    server.publish(make_badge(1, "unconfirmed"))

    # Loopback is reached directly. All other traffic goes to a proxy port with no listener.
    proxy_settings = {
        "type": 1,
        "http": "127.0.0.1",
        "ssl": "127.0.0.1",
        "http_port": find_free_port(),
        "ssl_port": find_free_port(),
    }
    proxy_settings |= {"failover_direct": False, "allow_bypass": False}
    lines = (f'user_pref("network.proxy.{name}", {json.dumps(value)});' for name, value in proxy_settings.items())
    (tmp_path / "user.js").write_text("\n".join(lines))
    firefox = (
        shutil.which("firefox-esr")
        or shutil.which("firefox")
        or programs.install_conda_packages("firefox") / "bin" / "firefox"
    )
    port = find_free_port()
    with subprocess.Popen(
        [firefox, "--headless", "--profile", tmp_path, "--remote-debugging-port", str(port)]
    ) as process:
        try:
            wait_until(lambda: is_listening(f"127.0.0.1:{port}"))
            coroutine = read_badge_in_firefox(
                port, tmp_path / "out" / "threadcred-firefox.zip", markup.render_document(markup.render_post(1))
            )
            assert asyncio.run(asyncio.wait_for(coroutine, 90)) == "Unconfirmed 9px"
        finally:
            process.terminate()


def test_a_build_rejects_an_unrelated_output_directory_and_an_invalid_server(tmp_path):
    (tmp_path / "chrome").mkdir()
    assert "not an earlier build" in run_cli("extension", "--out", tmp_path, check=False).stderr
    assert "must look like" in run_cli("extension", "--server", "example.org", check=False).stderr


def test_a_build_rejects_a_remote_http_server(tmp_path):
    for address in ("http://badges.test", "HTTP://127.0.0.1.test", r"http://badges.test\@localhost"):
        with pytest.raises(InputError, match="must use https://"):
            build_extension(tmp_path / "out", address)
    assert not (tmp_path / "out").exists()

    environment = os.environ | {"THREADCRED_SERVER": "http://badges.test"}
    environment["PATH"] = os.pathsep.join([str(programs.find_node_directory()), *os.get_exec_path()])
    result = subprocess.run(
        ["npm", "run", "zip"], cwd=REPOSITORY_ROOT / "extension", env=environment, capture_output=True
    )
    assert result.returncode != 0
    assert b"http:// is allowed only for 127.0.0.1" in result.stdout + result.stderr
