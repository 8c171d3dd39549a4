"""Declarations of the options that commands share. Each is read from its flag, or else its THREADCRED_* variable."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any, get_args

import click
from click.core import ParameterSource

from threadcred.stream.cluster import Cluster, Mechanism, SecurityProtocol, StartOffset

DEFAULT_BLUESKY_API = "https://public.api.bsky.app"

Decorator = Callable[[Callable[..., None]], Callable[..., None]]
_EXISTING_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True)


def declare_option(flag: str, **attributes: Any) -> Decorator:
    """Declare the option `flag`, with the environment variable that is derived from its name."""
    variable = "THREADCRED_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, envvar=variable, show_envvar=True, **attributes)


def combine_options(*decorators: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


def _resolve_home(context: click.Context, _: click.Parameter, value: Path | None) -> Path | None:
    """Return the absolute home. A --home before the subcommand overrides the variable, but not a later --home."""
    if context.get_parameter_source("home") is not ParameterSource.COMMANDLINE:
        value = context.find_root().params.get("home") or value
    return value and value.expanduser().absolute()


home = declare_option(
    "--home",
    type=click.Path(file_okay=False, path_type=Path),
    callback=_resolve_home,
    help="A local stack's directory.",
)
database = combine_options(
    declare_option("--database-url", metavar="URL", help="Postgres, in place of a local stack's."),
    declare_option("--schema", metavar="NAME", help="The Postgres schema that holds the tables."),
)
kafka = combine_options(
    declare_option("--brokers", metavar="HOST:PORT,…", help="Kafka, in place of a local stack's."),
    *(declare_option(f"--{name}-topic", metavar="NAME|none") for name in ("tweets", "comments", "articles", "badges")),
    declare_option(
        "--kafka-protocol", type=click.Choice(get_args(SecurityProtocol), False), help="By default, from the rest."
    ),
    declare_option(
        "--kafka-mechanism", type=click.Choice(get_args(Mechanism), False), help="SASL's. By default PLAIN."
    ),
    declare_option("--kafka-username", metavar="NAME"),
    declare_option("--kafka-password", help="Use the variable: a flag shows in `ps`."),
    declare_option("--kafka-ca-file", type=_EXISTING_FILE, help="In place of the machine's certificate authorities."),
    declare_option("--kafka-cert-file", type=_EXISTING_FILE, help="This client's own certificate."),
    declare_option("--kafka-key-file", type=_EXISTING_FILE),
)
_consumer = combine_options(
    declare_option("--consumer-group", metavar="NAME", help=f"By default {Cluster.consumer_group}."),
    declare_option(
        "--start-offset",
        type=click.Choice(get_args(StartOffset), False),
        help="Where to start in a topic that has not been read before. By default earliest.",
    ),
)
formats = combine_options(
    declare_option("--map", type=_EXISTING_FILE, help="A mapping file, for JSON of another shape."),
    declare_option("--date-order", type=click.Choice(["dmy", "mdy"], False), help="For dates such as 01/02/2024."),
)
bluesky_api = declare_option(
    "--bluesky-api",
    metavar="URL|none",
    default=DEFAULT_BLUESKY_API,
    callback=lambda _, __, url: None if url == "none" else url,
    help="Where Bluesky's handles and missing roots are looked up. By default, its public API.",
)
_DAY_COUNT = click.FloatRange(0, 36500, min_open=True)
_retention = combine_options(
    declare_option(
        "--retention-days", type=_DAY_COUNT, help="Remove a story this long after it last grew. By default, never."
    ),
    declare_option(
        "--waiting-days",
        type=_DAY_COUNT,
        default=8,
        show_default=True,
        help="Remove replies whose root has not come by then.",
    ),
)
ingest = combine_options(database, kafka, _consumer, formats, _retention, bluesky_api)
api = combine_options(
    declare_option(
        "--rate-limit",
        type=click.IntRange(0),
        default=1200,
        show_default=True,
        help="Requests a minute from one address, or 0 for any number. This machine's own are not limited.",
    ),
    declare_option(
        "--trusted-proxies",
        metavar="ADDRESS|NETWORK,…",
        default="127.0.0.1,::1",
        show_default=True,
        help="Those whose X-Forwarded-For and X-Forwarded-Proto are believed.",
    ),
    declare_option(
        "--publisher", metavar="NAME", default="ThreadCred", help="Who readers are told gave the desk's verdicts."
    ),
)
no_learning = declare_option("--no-learning", is_flag=True, help="Do not update the model as verdicts land.")
train_on = declare_option(
    "--train-on",
    metavar="SOURCE,…",
    callback=lambda _, __, sources: tuple((sources or "").lower().replace(",", " ").split()),
    help="Learn only from these: x, bluesky, mastodon, reddit, articles, your own ids' prefix, or all. "
    "By default, everything in PATH, and all stored stories but X's.",
)
model = declare_option(
    "--model",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A file from `threadcred train`, in place of the shipped model.",
)
device = declare_option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda"]),
    default="auto",
    help="By default, CUDA if there is a GPU.",
)
precision = declare_option(
    "--precision",
    type=click.Choice(["auto", "float32"]),
    default="auto",
    help="The text encoders'. By default, int8 on an x86 CPU and float16 on a GPU.",
)
