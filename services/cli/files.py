"""Commands that read a file or a directory."""

import json
import sys
from pathlib import Path

import click

from threadcred.services.cli import options
from threadcred.services.cli.servers import resolve_cluster
from threadcred.services.cli.settings import FormatSettings, ScorerSettings, ServerSettings, pass_settings
from threadcred.services.runtime import tuning

_path_argument = click.argument("path", type=click.Path(exists=True, path_type=Path))


@click.command()
@_path_argument
@options.home
@options.kafka
@options.formats
@click.option(
    "--speed",
    type=click.FloatRange(0, min_open=True),
    metavar="N",
    help="Send posts in time order, at N times real time, instead of at the maximum rate.",
)
@pass_settings
def produce(path: Path, servers: ServerSettings, formats: FormatSettings, speed: float | None) -> None:
    """Send the events in PATH to Kafka.

    PATH is a file or directory of ThreadCred events (JSON or CSV), payloads of X, Bluesky, Mastodon or Reddit,
    or PHEME threads. Sending it twice is idempotent. Unreadable records are reported and sent to the dead letters.
    """
    from threadcred.services.cli.intake import EventReader
    from threadcred.stream.producer import Producer, replay_events

    with Producer(resolve_cluster(servers)) as producer:
        reader = EventReader(producer.send_unreadable)
        events = reader.read_events(path, formats.load_formats(), "Reading" if speed else "Sending")
        for event in replay_events(events, speed, producer.flush) if speed else events:
            producer.send(event)
    ignored_summary = f", and left out {reader.ignored_count:,} platform notices" if reader.ignored_count else ""
    click.echo(f"Sent {reader.event_count:,} events{ignored_summary}.")
    reader.raise_on_errors("sent to the dead letters")


@click.command()
@_path_argument
@options.formats
@pass_settings
def convert(path: Path, formats: FormatSettings) -> None:
    """Print PATH as ThreadCred events, one per line."""
    import msgspec

    from threadcred.services.cli.intake import EventReader
    from threadcred.stream.graph.aliases import canonicalize_ids

    reader = EventReader()
    sys.stdout.buffer.writelines(
        msgspec.json.encode(event) + b"\n"
        for event in canonicalize_ids(reader.read_events(path, formats.load_formats()))
    )
    sys.stdout.flush()
    if reader.ignored_count:
        click.echo(f"Left out {reader.ignored_count:,} platform notices.", err=True)
    reader.raise_on_errors()


@click.command()
@_path_argument
@options.formats
@options.model
@options.device
@options.precision
@pass_settings
def score(path: Path, formats: FormatSettings, settings: ScorerSettings) -> None:
    """Print a badge for each story in PATH, one per line. It needs no server."""
    tuning.configure_before_loading()
    from threadcred.models.scoring.inference import Model
    from threadcred.services.cli.intake import EventReader, create_progress_bar
    from threadcred.services.scorer.offline import score_stories
    from threadcred.stream.graph.memory import build_stories

    reader = EventReader()
    if stories := build_stories(reader.read_events(path, formats.load_formats())):
        loaded_model = Model.load(settings.model, settings.device, settings.precision)
        tuning.configure_after_loading()
        badges = score_stories(loaded_model, stories)
        for badge in create_progress_bar(badges, desc="Scoring", total=len(stories), unit=" stories"):
            click.echo(badge.model_dump_json().encode())
    else:
        click.echo(f"{path} holds no story: a story starts with a post that is not a reply.", err=True)
    reader.raise_on_errors()


@click.command("event-schema")
def event_schema() -> None:
    """Print the JSON Schema of ThreadCred's own events."""
    from threadcred.stream.events import build_json_schema

    click.echo(json.dumps(build_json_schema(), indent=2))


COMMANDS = (produce, convert, score, event_schema)
