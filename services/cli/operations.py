"""Operator commands: accounts, backups, fact-check import and export, and model rollback."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from threadcred.services.cli import options
from threadcred.services.cli.servers import get_external_database_url, open_database, resolve_database_url
from threadcred.services.cli.settings import ServerSettings, pass_settings
from threadcred.services.local.home import DEFAULT_HOME
from threadcred.stream.errors import InputError

if TYPE_CHECKING:
    from threadcred.services.accounts.store import Role

CLI_ACCOUNT_NAME = "command line"  # in the desk's history, in place of an account
MAX_REASONS_SHOWN = 10

_database_options = options.combine_options(options.home, options.database)
_name_argument = click.argument("name", type=str.lower)
_existing_file = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.group()
def accounts() -> None:
    """Who may log in. Secrets are printed once, and only their hashes are kept."""


@accounts.command()
@_name_argument
@click.option(
    "--role", type=click.Choice(["reviewer", "admin", "monitor"], False), default="reviewer", show_default=True
)
@_database_options
@pass_settings
def add(name: str, role: Role, servers: ServerSettings) -> None:
    """Add one, and print its password and token."""
    from threadcred.services.accounts import store

    with open_database(servers).begin() as connection:
        credentials = store.add_account(connection, name, role)
    click.echo(str(credentials))


@accounts.command()
@_name_argument
@_database_options
@pass_settings
def reset(name: str, servers: ServerSettings) -> None:
    """Give one a new password and token, and enable it."""
    from threadcred.services.accounts import store

    with open_database(servers).begin() as connection:
        credentials = store.reset_account(connection, name)
    click.echo(str(credentials))


@accounts.command()
@_name_argument
@_database_options
@pass_settings
def disable(name: str, servers: ServerSettings) -> None:
    """Shut one out. Its verdicts stand."""
    from threadcred.services.accounts import store

    with open_database(servers).begin() as connection:
        store.disable_account(connection, name)
    click.echo(f"Disabled {name}.")


@accounts.command("list")
@_database_options
@pass_settings
def list_(servers: ServerSettings) -> None:
    """Show each with its role."""
    from threadcred.services.accounts import store

    with open_database(servers).begin() as connection:
        for account in store.list_accounts(connection):
            click.echo(f"{account.name:<32}{account.role}{'' if account.enabled else ', disabled'}")


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@_database_options
@pass_settings
def backup(file: Path, servers: ServerSettings) -> None:
    """Copy the database to FILE, while everything runs."""
    from threadcred.services.maintenance import backups

    backups.create_backup(open_database(servers), file)
    click.echo(f"Wrote {file}")


@click.command()
@click.argument("file", type=_existing_file)
@_database_options
@pass_settings
def restore(file: Path, servers: ServerSettings) -> None:
    """Load a backup into an empty database, or into a home that has none.

    Ingest then reads Kafka again from where the backup stood.
    """
    from threadcred.services.local.stack import run_postgres
    from threadcred.services.maintenance import backups
    from threadcred.stream.database import connect

    if get_external_database_url(servers):
        backups.restore_backup(connect(resolve_database_url(servers)), file)
    else:
        with run_postgres(servers.home or DEFAULT_HOME, servers.schema) as url:
            backups.restore_backup(connect(url), file)
    click.echo("Restored. Start the services, and they catch up from Kafka.")


@click.group("fact-checks")
def fact_checks() -> None:
    """Published fact-checks in, and the desk's verdicts out, as ClaimReview."""


@fact_checks.command("import")
@click.argument("file", type=_existing_file)
@_database_options
@pass_settings
def import_(file: Path, servers: ServerSettings) -> None:
    """Read FILE: JSON-LD, a feed of it, a saved page, or an answer of Google's Fact Check Tools API."""
    from threadcred.services.factchecks import claimreview, import_export

    if file.stat().st_size > claimreview.MAX_BYTES:
        raise InputError(f"{file} is over {claimreview.MAX_BYTES // 2**20} MB; split it")
    with open_database(servers).begin() as connection:
        try:
            added_count, known_count, skipped, unrated = import_export.import_checks(
                connection, CLI_ACCOUNT_NAME, claimreview.parse_checks(file.read_bytes())
            )
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
    for reason, count in skipped.most_common(MAX_REASONS_SHOWN):
        click.echo(f"Skipped {count:,}: {reason}", err=True)
    for rating_text, count in unrated.most_common(MAX_REASONS_SHOWN):
        click.echo(f"Kept {count:,} with no verdict: the rating {rating_text!r} is not understood", err=True)
    if unrated:
        click.echo(f"Kept with no verdict, in all: {unrated.total():,}", err=True)
    click.echo(f"Added {added_count:,}; already here: {known_count:,}; skipped: {skipped.total():,}.")
    if skipped:
        raise click.exceptions.Exit(1)


@fact_checks.command()
@_database_options
@pass_settings
def export(servers: ServerSettings) -> None:
    """Print the reviewers' standing verdicts, as one JSON array."""
    from threadcred.services.factchecks import claimreview, import_export

    with open_database(servers).begin() as connection:
        click.echo(claimreview.dump_json(import_export.export_checks(connection)))


@click.command()
@_database_options
@pass_settings
def rollback(servers: ServerSettings) -> None:
    """Go back to the model before the one in use. Scorers switch as they run."""
    from threadcred.services.scorer import model_registry

    with open_database(servers).begin() as connection:
        name = model_registry.roll_back_model(connection)
    click.echo(f"Back to {name}.")


COMMANDS = (accounts, backup, restore, fact_checks, rollback)
