"""Commands that list, retry and drop dead letters."""

import json
import re
from collections import Counter
from functools import partial
from itertools import chain, islice

import click

from threadcred.services.cli import options
from threadcred.services.cli.servers import open_database
from threadcred.services.cli.settings import FormatSettings, ServerSettings, pass_settings

PREVIEW_LENGTH = 100
ID_DIGITS = 12


def _validate_id_prefix(_: click.Context, __: click.Parameter, value: str | None) -> str:
    if value is not None and not re.fullmatch("[0-9a-fA-F]{4,64}", value):
        raise click.BadParameter("give at least four digits of an id from `threadcred dead-letters list`")
    return value or ""


_id_argument = click.argument("id_", metavar="[ID]", required=False, callback=_validate_id_prefix)
_database_options = options.combine_options(options.home, options.database)


@click.group("dead-letters")
def dead_letters() -> None:
    """List, retry or drop the records that could not be read."""


@dead_letters.command("list")
@_id_argument
@_database_options
@click.option("--json", "as_json", is_flag=True, help="One object a line, with the whole payload.")
@click.option("--limit", type=click.IntRange(1), help="By default 50, and all with --json.")
@pass_settings
def list_(id_: str, servers: ServerSettings, as_json: bool, limit: int | None) -> None:
    """Show them with their reasons, oldest first."""
    from threadcred.stream.ingest.retry import iter_pages

    rows = chain.from_iterable(iter_pages(open_database(servers), id_))
    shown_count = 0
    for row in islice(rows, limit or (None if as_json else 50)):
        shown_count += 1
        short_id, payload = row.sha256.hex()[:ID_DIGITS], row.payload.decode(errors="backslashreplace")
        if as_json:
            fields = {key: getattr(row, key) for key in ("topic", "partition", "offset", "reason", "truncated")}
            click.echo(
                json.dumps({"id": short_id, "received_at": row.received_at.isoformat(), **fields, "payload": payload})
            )
        else:  # escaped, so that a payload cannot send commands to the terminal
            location = f"{row.topic}[{row.partition}]@{row.offset}"
            click.echo(f"{short_id}  {row.received_at:%Y-%m-%d %H:%M}  {location}  {repr(row.reason)[1:-1]}")
            click.echo(f"    {repr(payload[:PREVIEW_LENGTH])[1:-1]}")
    if next(rows, None):
        click.echo("There are more; give a higher --limit.", err=True)
    elif not shown_count:
        click.echo("There is no such dead letter." if id_ else "There are no dead letters.", err=True)


@dead_letters.command()
@_id_argument
@_database_options
@options.formats
@pass_settings
def retry(id_: str, servers: ServerSettings, formats: FormatSettings) -> None:
    """Read one, or all, again, and store what can now be read."""
    from threadcred.stream.ingest import retry as dead_letter_retry

    engine, loaded_formats = open_database(servers), formats.load_formats()
    counts = sum(
        (
            dead_letter_retry.retry_page(engine, page, loaded_formats)
            for page in dead_letter_retry.iter_pages(engine, id_)
        ),
        Counter[str](),
    )
    click.echo(f"Read {counts['read']:,}; still unreadable: {counts['kept']:,}.")


@dead_letters.command()
@_id_argument
@_database_options
@click.option("--all", "drop_all", is_flag=True)
@pass_settings
def drop(id_: str, servers: ServerSettings, drop_all: bool) -> None:
    """Delete one, or --all, for good."""
    from threadcred.stream.database import run_transaction
    from threadcred.stream.ingest import retry as dead_letter_retry

    if bool(id_) == drop_all:
        raise click.UsageError("give either an ID or --all")
    engine, dropped_count = open_database(servers), 0
    for page in dead_letter_retry.iter_pages(engine, id_):
        run_transaction(engine, partial(dead_letter_retry.drop_page, page=page))
        dropped_count += len(page)
    click.echo(f"Dropped {dropped_count:,}.")


COMMANDS = (dead_letters,)
