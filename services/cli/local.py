"""Commands that run a whole stack on this machine."""

import shlex
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

from threadcred.services.cli import options
from threadcred.services.cli.servers import build_cluster
from threadcred.services.cli.settings import (
    ApiSettings,
    DeskSettings,
    IngestSettings,
    ScorerSettings,
    ServerSettings,
    pass_settings,
)
from threadcred.services.local.home import ADMIN_FILE, DEFAULT_HOME, DEMO_HOME, KAFKA_CLIENT_FILE
from threadcred.stream.cluster import Cluster

if TYPE_CHECKING:
    from threadcred.services.local.stack import Stack

_port_option = options.declare_option(
    "--port",
    type=click.IntRange(0, 65535),
    help="The API's port. By default 8000, or a free one if that is taken.",
)


@click.command()
@options.home
@_port_option
@options.ingest
@options.model
@options.device
@options.precision
@options.api
@options.no_learning
@options.train_on
@pass_settings
def up(
    servers: ServerSettings,
    port: int | None,
    scorer: ScorerSettings,
    ingest: IngestSettings,
    api: ApiSettings,
    desk: DeskSettings,
) -> None:
    """Run Postgres, Kafka, ingest, the scorer, the desk and the API.

    It stays in the foreground, listens only on loopback, and restarts any process that dies.
    Ctrl-C or SIGTERM stops them all. The data stays in --home.
    """
    ingest.formats.load_formats()  # report an invalid mapping file before anything starts
    flags = {
        "scorer": scorer.format_flags(),
        "ingest": ingest.format_flags(),
        "api": api.format_flags(),
        "desk": desk.format_flags(),
    }
    home, cluster = servers.home or DEFAULT_HOME, build_cluster(servers.kafka)
    with _run_stack(home, port, flags, servers.database_url, cluster, servers.schema) as (stack, address):
        click.echo(f"Ready. The dashboard is at {address}/ops")
        stack.supervise_processes()


@click.command()
@options.home
@_port_option
@options.model
@options.device
@options.precision
@pass_settings
def demo(home: Path | None, port: int | None, scorer: ScorerSettings) -> None:
    """Run a stack with a made-up stream, and a page to watch it on.

    It always starts servers of its own, and by default in a home of its own.
    """
    from threadcred.services.demo.player import replay_sample_stream

    with (
        _run_stack(home or DEMO_HOME, port, {"scorer": scorer.format_flags(), "api": ["--demo"]}) as (stack, address),
        replay_sample_stream(stack.servers.cluster),
    ):
        click.echo(f"Ready. Open {address}/demo/ for the badges, and /ops or /desk to log in")
        stack.supervise_processes()


@click.command()
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), default="threadcred-extension", show_default=True
)
@click.option(
    "--server", metavar="URL", help="The server that it asks until a reader changes it. By default, this machine."
)
def extension(out: Path, server: str | None) -> None:
    """Build the browser extension, for Chrome and Firefox.

    Each comes as a directory to load, and as a zip for its store. It fetches Node and the build tools if need be.
    """
    from threadcred.services.publishing.extension_build import build_extension

    build_extension(out.absolute(), server)
    click.echo(f"Chrome:  open chrome://extensions, turn on Developer mode, and Load unpacked {out / 'chrome'}")
    click.echo(f"Firefox: open about:debugging, and Load Temporary Add-on {out / 'threadcred-firefox.zip'}")


@contextmanager
def _run_stack(
    home: Path,
    port: int | None,
    flags: Mapping[str, Sequence[str]],
    database_url: str | None = None,
    cluster: Cluster | None = None,
    schema_name: str | None = None,
) -> Iterator[tuple[Stack, str]]:
    from threadcred.services.local.stack import choose_port, create_initial_admin, run_servers, run_services
    from threadcred.services.runtime.processes import LOOPBACK

    stop_signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def handle_stop_signal(*_: object) -> None:
        for signal_number in stop_signals:  # a second Ctrl-C must not interrupt the shutdown
            signal.signal(signal_number, signal.SIG_IGN)
        sys.exit(0)

    for signal_number in stop_signals:
        if signal.getsignal(signal_number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(signal_number, handle_stop_signal)
    # Validate the port and the dependencies before the servers start, which is slow.
    choose_port(port)
    if missing_module := next((name for name in ("faust", "fastapi", "torch") if not find_spec(name)), None):
        raise ModuleNotFoundError(name=missing_module)
    with run_servers(home, database_url, cluster, schema_name) as servers:
        create_initial_admin(home, servers.servers)
        port = choose_port(port)
        with run_services(servers, port, flags) as stack:
            click.echo(f"Other commands find this stack with --home {shlex.quote(str(home))}")
            click.echo(f"Kafka's address and credentials, for `kcat -F`, are in {home / KAFKA_CLIENT_FILE}")
            if (home / ADMIN_FILE).exists():
                click.echo(f"The first account's name, password and token are in {home / ADMIN_FILE}")
            yield stack, f"http://{LOOPBACK}:{port}"


COMMANDS = (up, demo, extension)
