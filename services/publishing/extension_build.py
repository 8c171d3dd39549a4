"""Build the browser extension from the sources bundled in the package."""

import logging
import os
import shutil
import tempfile
from pathlib import Path

import ada_url

from threadcred.services.runtime import programs
from threadcred.services.runtime.processes import run_command
from threadcred.stream.errors import InputError

log = logging.getLogger(__name__)

PACKAGE_DIRECTORY = Path(__file__).parents[2]
BROWSERS = ("chrome", "firefox")
LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "[::1]")  # as in extension/src/server/url.ts
_SHARED_FILES = ("services/badges/levels.json", "stream/links.json")  # also read by the Python code


def build_extension(output_directory: Path, server: str | None) -> None:
    """Write each browser's unpacked build and zip to `output_directory`, with the source zip that Mozilla requires.

    `server` is the extension's default server address. With None, it is the local server.
    """
    if server is not None:
        _validate_server(server)
    for browser_directory in (output_directory / browser for browser in BROWSERS):
        if browser_directory.exists() and b"ThreadCred" not in b"".join(
            map(Path.read_bytes, browser_directory.glob("manifest.json"))
        ):
            raise InputError(f"{browser_directory} exists and is not an earlier build; give another --out")
    environment = {name: value for name, value in os.environ.items() if name != "THREADCRED_SERVER"}
    environment |= {"PATH": os.pathsep.join([str(programs.find_node_directory()), *os.get_exec_path()])}
    environment |= {"THREADCRED_SERVER": server} if server else {}
    output_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        build_root = Path(temporary_directory)
        ignore_artifacts = shutil.ignore_patterns("node_modules", "dist", ".wxt")
        source_directory = shutil.copytree(
            PACKAGE_DIRECTORY / "extension", build_root / "extension", ignore=ignore_artifacts
        )
        for name in _SHARED_FILES:
            (build_root / name).parent.mkdir(parents=True)
            shutil.copyfile(PACKAGE_DIRECTORY / name, build_root / name)
        shutil.make_archive(str(output_directory / "threadcred-sources"), "zip", build_root)
        log.info("Installing the build tools with npm")
        run_command(
            "npm", ["npm", "ci", "--omit=dev", "--no-audit", "--no-fund"], cwd=source_directory, env=environment
        )
        run_command("The build", ["npm", "run", "zip"], cwd=source_directory, env=environment)
        for browser in BROWSERS:
            shutil.rmtree(output_directory / browser, ignore_errors=True)
            shutil.move(source_directory / "dist" / browser, output_directory)
            shutil.copy(source_directory / "dist" / f"threadcred-{browser}.zip", output_directory)


def _validate_server(server: str) -> None:
    """Raise InputError for a `server` that the build would refuse, before its tools are downloaded."""
    url = (
        ada_url.URL(server)
        if server.lower().startswith(("http://", "https://")) and ada_url.check_url(server)
        else None
    )
    if url is None or url.username or url.password or url.search or url.hash:
        raise InputError("the server's address must look like https://badges.example.org, with no password or query")
    if url.protocol == "http:" and url.hostname not in LOOPBACK_HOSTS:
        raise InputError(
            f"the server at {url.host} must use https://, as anyone on the network path can read and modify http://"
            f" traffic; http:// is allowed only for {', '.join(LOOPBACK_HOSTS)}"
        )
