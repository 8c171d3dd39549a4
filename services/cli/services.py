"""Commands that run the services of a deployment, or report its status."""

import json
import signal
from datetime import timedelta

import click

from threadcred.services.cli import options
from threadcred.services.cli.servers import open_database, resolve_cluster, resolve_database_url
from threadcred.services.cli.settings import (
    ApiSettings,
    DeskSettings,
    IngestSettings,
    ScorerSettings,
    ServerSettings,
    pass_settings,
)
from threadcred.services.runtime import tuning
from threadcred.stream.shutdown import exit_process


@click.command()
@options.home
@options.ingest
@pass_settings
def ingest(servers: ServerSettings, settings: IngestSettings) -> None:
    """Store events from Kafka in the graph. Run as many as you like.

    It also sends badges back to Kafka, looks up Bluesky handles and applies retention.
    """
    from threadcred.services.maintenance import background_tasks
    from threadcred.services.maintenance.retention import RetentionPolicy
    from threadcred.services.runtime.heartbeats import Heartbeat
    from threadcred.stream.ingest import agent
    from threadcred.stream.topics import create_topics

    formats, cluster = settings.formats.load_formats(), resolve_cluster(servers)
    engine = open_database(servers, worker=True)
    topics = create_topics(cluster)
    retention = RetentionPolicy(
        timedelta(settings.waiting_days), timedelta(settings.retention_days) if settings.retention_days else None
    )
    background_tasks.start_background_tasks(
        engine, cluster if cluster.badges_topic in topics else None, settings.bluesky_api, retention
    )
    tuning.configure_after_loading()
    agent.run_ingest(engine, cluster, formats, Heartbeat(engine, "ingest").send_if_due)


@click.command()
@options.home
@options.database
@options.model
@options.device
@options.precision
@pass_settings
def scorer(servers: ServerSettings, settings: ScorerSettings) -> None:
    """Re-score stories as they change. Run as many as you like."""
    engine = open_database(servers, worker=True)
    _install_signal_handlers()
    tuning.configure_before_loading()
    from threadcred.models.scoring.checkpoints import SHIPPED_MODEL
    from threadcred.models.scoring.inference import Model
    from threadcred.services.scorer import model_registry
    from threadcred.services.scorer.worker import Scorer
    from threadcred.stream.database import run_transaction

    loaded_model = Model.load(settings.model, settings.device, settings.precision)
    run_transaction(
        engine,
        lambda connection: model_registry.register_base_model(
            connection, loaded_model.name, (settings.model or SHIPPED_MODEL).read_bytes()
        ),
    )
    worker = Scorer(engine, loaded_model)
    tuning.configure_after_loading()
    worker.run()


@click.command()
@options.home
@options.database
@options.no_learning
@options.train_on
@pass_settings
def desk(servers: ServerSettings, settings: DeskSettings) -> None:
    """Match stories with verdicts, keep the reviewers' queue, and learn from verdicts.

    One works at a time, and any others stand by.
    """
    engine = open_database(servers, worker=True)
    _install_signal_handlers()
    tuning.configure_before_loading()
    tuning.limit_to_one_thread()
    from threadcred.services.desk.worker import DeskWorker

    worker = DeskWorker(engine, learning_enabled=not settings.no_learning, train_on=settings.train_on)
    tuning.configure_after_loading()
    worker.run()


def _install_signal_handlers() -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: exit_process(0))


@click.command()
@options.home
@options.database
@options.kafka
@options.declare_option("--host", default="127.0.0.1", show_default=True)
@options.declare_option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
@options.declare_option("--public-only", is_flag=True, help="Serve only the public routes, which needs only Postgres.")
@options.api
@options.formats
@click.option("--demo", is_flag=True, hidden=True)
@pass_settings
def api(servers: ServerSettings, settings: ApiSettings, host: str, port: int, public_only: bool, demo: bool) -> None:
    """Serve badges, the dashboard, the desk's pages and the metrics."""
    from threadcred.services.api import serving
    from threadcred.services.api.app import Options, create_app

    engine, cluster = open_database(servers), None if public_only else resolve_cluster(servers)
    app_options = Options(
        demo=demo, rate_limit=settings.rate_limit, publisher=settings.publisher, formats=settings.formats.load_formats()
    )
    app = create_app(engine, cluster, app_options)
    with serving.create_listening_socket(host, port) as listener:
        if cluster and (credentials := serving.create_initial_admin(engine)):
            click.echo(f"Made the first account. This is shown once.\n{credentials}")
        serving.start_background_tasks(engine, cluster)
        serving.run_server(app, listener, settings.trusted_proxies)


@click.command()
@options.home
@options.database
@pass_settings
def migrate(servers: ServerSettings) -> None:
    """Create or upgrade the database's schema."""
    from threadcred.services.runtime import schema
    from threadcred.stream.database import connect

    with connect(resolve_database_url(servers)).begin() as connection:
        schema.migrate(connection)
    click.echo("The schema is up to date.")


@click.command()
@options.home
@options.database
@options.kafka
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@pass_settings
def status(servers: ServerSettings, as_json: bool) -> None:
    """Count what is stored, and what is still on its way."""
    from threadcred.services.dashboard.status import FIELD_DESCRIPTIONS, read_status

    counts = read_status(open_database(servers), resolve_cluster(servers))._asdict()
    table = (f"{name:<13}{count:>12,}  {FIELD_DESCRIPTIONS[name]}" for name, count in counts.items())
    click.echo(json.dumps(counts) if as_json else "\n".join(table))


@click.command()
@click.argument("role", type=click.Choice(["ingest", "scorer", "desk"]))
@options.home
@options.database
@pass_settings
def health(role: str, servers: ServerSettings) -> None:
    """Exit with 0 if a worker on this host is making progress.

    For a container's health check.
    """
    from threadcred.services.runtime.heartbeats import HEARTBEAT_TIMEOUT, get_working_roles

    with open_database(servers).connect() as connection:
        if role not in get_working_roles(connection, this_host=True):
            raise click.ClickException(
                f"no {role} worker on this host has reported for {HEARTBEAT_TIMEOUT.seconds} seconds"
            )


COMMANDS = (ingest, scorer, desk, api, migrate, status, health)
