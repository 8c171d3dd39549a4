"""Locate the programs that the stack and the build need: the system's if recent enough, otherwise conda-forge's.

As a script, it prints the directory of `node`, or with a version such as 3.14 the path of conda-forge's Python. The
Makefile runs it before the project is installed, so it imports nothing from the project and works on any Python.
"""

import asyncio
import fcntl
import hashlib
import logging
import os
import re
import shutil
import ssl
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import platformdirs

log = logging.getLogger(__name__)

Version = tuple[int, ...]

POSTGRES_MAJOR = 18
JAVA_MAJOR = 25
NODE_MAJOR = 26
MIN_MAVEN = (3, 10)


def find_postgres_directory(major: int | None, user_options: dict[str, Any]) -> Path:
    """Return the directory of `initdb` and `postgres`.

    `major` is the version of existing data, which no other major version can open, or None for new data.
    `user_options` holds Popen's arguments for the account that must be able to run the programs.
    """
    # Debian installs them outside PATH, in one directory per version.
    candidates = [*_search_path("postgres"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"))[::-1]]
    for program in candidates:
        program_major = _get_version(program, **user_options)[0]
        is_compatible = program_major == major if major else program_major >= POSTGRES_MAJOR
        if is_compatible and program.with_name("initdb").exists():
            return program.parent
    return install_conda_packages(f"postgresql {major or POSTGRES_MAJOR}.*") / "bin"


def find_java() -> Path:
    return _find_program("java", (JAVA_MAJOR,)) or (_install_jdk() / "java").resolve()


def find_maven() -> Path:
    return _find_program("mvn", MIN_MAVEN) or _install_jdk() / "mvn"


def find_node_directory() -> Path:
    """Return the directory of `node` and `npm`, at a version that extension/package.json accepts."""
    program = _find_program("node", (NODE_MAJOR,))
    return (
        program.parent if program and shutil.which("npm") else install_conda_packages(f"nodejs {NODE_MAJOR}.*") / "bin"
    )


def fetch_python(version: str) -> Path:
    """Return conda-forge's Python `version`, such as "3.14". The build string excludes the free-threaded build."""
    return install_conda_packages(f"python {version}.* *_cp{version.replace('.', '')}") / "bin" / "python"


def install_conda_packages(*specs: str, post_install: Callable[[Path], None] = lambda _: None) -> Path:
    """Return a cached prefix with the conda-forge packages `specs`. `post_install` runs once, on a new prefix."""

    async def install_packages(prefix: Path) -> None:
        import rattler  # needed only when a program is missing

        records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, execute_link_scripts=False, show_progress=False)

    def populate_prefix(prefix: Path) -> None:
        log.info("Fetching %s from conda-forge, once", " and ".join(specs))
        try:
            asyncio.run(install_packages(prefix))
        except Exception as error:  # rattler's errors have no common base class
            raise OSError(f"could not fetch {specs[0]} from conda-forge; install it yourself: {error}") from error
        post_install(prefix)

    return get_cached_directory("-".join(re.findall(r"[\w-]+", " ".join(specs))), populate_prefix)


def get_cached_directory(name: str, populate: Callable[[Path], None]) -> Path:
    """Return the cache directory `name`. `populate` fills it once, even when several processes call concurrently."""
    # As root, Postgres runs under another account, which cannot read root's user cache.
    is_root = os.geteuid() == 0
    cache = platformdirs.site_cache_path("threadcred") if is_root else platformdirs.user_cache_path("threadcred")
    cache.mkdir(parents=True, exist_ok=True)
    directory, marker_file = cache / name, cache / f"{name}.done"
    with (cache / f"{name}.lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        if not (marker_file.exists() and directory.exists()):
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            populate(directory)
            marker_file.touch()
    return directory


def _install_jdk() -> Path:
    # Maven is conda-forge's latest, as that channel has no 3.10 yet. It only downloads Kafka's jars.
    return install_conda_packages(f"openjdk {JAVA_MAJOR}.*", "maven", post_install=_import_system_certificates) / "bin"


def _import_system_certificates(prefix: Path) -> None:
    """Add the system's CA certificates to the JDK's trust store, so that Maven works behind a TLS proxy."""
    store = (prefix / "bin" / "java").resolve().parents[1] / "lib" / "security" / "cacerts"
    Path(shutil.copy(store, store.with_suffix(".copy"))).replace(store)  # break the hard link into conda's cache
    keytool = [str(prefix / "bin" / "keytool"), "-cacerts", "-storepass", "changeit"]
    listing = subprocess.run([*keytool, "-list"], capture_output=True, check=True).stdout
    for certificate in ssl.create_default_context().get_ca_certs(binary_form=True):
        fingerprint = hashlib.sha256(certificate).digest().hex(":").upper()
        if fingerprint.encode() not in listing:
            command = [*keytool, "-importcert", "-noprompt", "-alias", fingerprint]
            subprocess.run(
                command, input=certificate, capture_output=True, check=False
            )  # it may reject an old certificate


def _find_program(name: str, min_version: Version) -> Path | None:
    return next((program for program in _search_path(name) if _get_version(program) >= min_version), None)


def _search_path(name: str) -> list[Path]:
    return [Path(path).resolve()] if (path := shutil.which(name)) else []


def _get_version(program: Path, **user_options: Any) -> Version:
    """Return the version that `program --version` prints, or (0,) if the program fails."""
    try:
        output = subprocess.run([program, "--version"], capture_output=True, check=True, cwd="/", **user_options).stdout
    except (OSError, subprocess.CalledProcessError):
        return (0,)
    match = re.search(rb"\d+(\.\d+)*", output)
    return tuple(map(int, match[0].split(b"."))) if match else (0,)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    print(fetch_python(sys.argv[1]) if sys.argv[1:] else find_node_directory())
