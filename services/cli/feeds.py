"""Commands that send a live feed to Kafka."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import click

from threadcred.services.cli import options
from threadcred.services.cli.servers import resolve_cluster
from threadcred.services.cli.settings import ServerSettings, pass_settings
from threadcred.services.local.home import DEFAULT_HOME
from threadcred.stream.connectors.x_budget import DEFAULT_DAILY_LIMIT

if TYPE_CHECKING:
    from threadcred.stream.connectors.runner import Feed
    from threadcred.stream.connectors.watch import Watch

JETSTREAM_URL = "wss://jetstream.us-east.bsky.network/xrpc/network.bsky.jetstream.subscribeEvents"
X_API_URL = "https://api.x.com"

_connector_options = options.combine_options(
    click.option("--word", "words", multiple=True, metavar="TEXT", help="A word or phrase, in any letter case."),
    click.option("--hashtag", "hashtags", multiple=True, metavar="TAG"),
    click.option("--account", "accounts", multiple=True, metavar="NAME", help="Its own posts."),
    click.option("--domain", "domains", multiple=True, metavar="HOST", help="Posts that link it or a subdomain."),
    options.declare_option(
        "--state",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Where the cursor and the followed threads are kept. By default, in the home.",
    ),
    options.declare_option(
        "--metrics-port", type=click.IntRange(1, 65535), help="Serve /metrics here, for Prometheus."
    ),
    options.declare_option("--metrics-host", default="127.0.0.1", help="By default 127.0.0.1."),
    options.declare_option(
        "--metrics-token", help="What Prometheus must send. Use the variable: a flag shows in `ps`."
    ),
    options.home,
    options.kafka,
)


@dataclass(frozen=True)
class ConnectorSettings:
    servers: ServerSettings
    words: tuple[str, ...]
    hashtags: tuple[str, ...]
    accounts: tuple[str, ...]
    domains: tuple[str, ...]
    state: Path | None
    metrics_port: int | None
    metrics_host: str
    metrics_token: str | None = field(repr=False)


def _validate_url(_: click.Context, __: click.Parameter, url: str) -> str:
    try:
        urlsplit(url)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    return url


@click.group()
def connect() -> None:
    """Send a live feed to Kafka, until stopped.

    A watch (--word, --hashtag, --account, --domain, each as often as you like) picks root posts. All their
    replies and deletions are then kept too. Started again, it goes on from where it stopped.
    """


@connect.command()
@_connector_options
@click.option(
    "--url",
    default=JETSTREAM_URL,
    callback=_validate_url,
    help="A Jetstream server. A path of /subscribe means its first version.",
)
@options.bluesky_api
@pass_settings
def bluesky(url: str, bluesky_api: str | None, settings: ConnectorSettings) -> None:
    """Bluesky, which needs no key. With no watch, every post is kept."""
    from threadcred.stream.connectors.bluesky import open_feed

    _start_connector("bluesky", lambda watch: partial(open_feed, url, bluesky_api, watch), settings)


@connect.command()
@_connector_options
@click.option("--url", default=X_API_URL, show_default=True)
@options.declare_option(
    "--x-token", required=True, help="Your app's bearer token. Use the variable: a flag shows in `ps`."
)
@options.declare_option(
    "--x-daily-limit",
    type=click.IntRange(0),
    default=DEFAULT_DAILY_LIMIT,
    show_default=True,
    metavar="POSTS",
    help="Stop reading until 00:00 UTC after this many billed posts. With 0, only deletions are applied.",
)
@pass_settings
def x(url: str, x_token: str, x_daily_limit: int, settings: ConnectorSettings) -> None:
    """X's filtered stream. X charges for each post that it sends."""
    from threadcred.stream.connectors.x import open_feed

    if not (settings.words or settings.hashtags or settings.accounts or settings.domains):
        raise click.UsageError("X sends only what is asked for: give --word, --hashtag, --account or --domain")
    _start_connector(
        "x", lambda watch: partial(open_feed, url, x_token.strip(), watch, daily_limit=x_daily_limit), settings
    )


def _start_connector(name: str, create_feed: Callable[[Watch], Feed], settings: ConnectorSettings) -> None:
    from threadcred.stream.connectors import runner
    from threadcred.stream.connectors.exporter import Exporter
    from threadcred.stream.connectors.watch import Watch

    exporter = None
    if settings.metrics_port:
        if not settings.metrics_token:
            raise click.UsageError("--metrics-port needs THREADCRED_METRICS_TOKEN")
        exporter = Exporter(settings.metrics_host, settings.metrics_port, settings.metrics_token)
    state_file = settings.state or (settings.servers.home or DEFAULT_HOME) / f"connect-{name}.sqlite"
    watch = Watch.from_terms(settings.words, settings.hashtags, settings.accounts, settings.domains)
    runner.run_connector(create_feed(watch), partial(resolve_cluster, settings.servers), state_file, exporter)


COMMANDS = (connect,)
