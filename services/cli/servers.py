"""Resolve server settings to a database and a Kafka cluster: those that options name, or else a local stack's."""

from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from threadcred.services.cli.settings import KafkaSettings, ServerSettings
from threadcred.services.local.home import DEFAULT_HOME, Servers, find_servers
from threadcred.stream.cluster import Cluster

if TYPE_CHECKING:
    from sqlalchemy import Engine


def get_external_database_url(settings: ServerSettings) -> str | None:
    """Return --database-url if it is set and takes precedence over the home."""
    return settings.database_url if settings.database_url and _overrides_home(settings, "database_url") else None


def resolve_database_url(settings: ServerSettings) -> str:
    """Return the database URL, including the schema. Raises InputError if it needs a stack and none is running."""
    from threadcred.stream.database import add_schema_to_url

    url = get_external_database_url(settings) or _find_local_servers(settings).database_url
    return add_schema_to_url(url, settings.schema)


def open_database(settings: ServerSettings, *, worker: bool = False) -> Engine:
    """Create an engine. Fails immediately if Postgres is unreachable or not migrated; later outages are retried."""
    from threadcred.services.runtime.schema import require_current_schema
    from threadcred.stream.database import connect

    engine = connect(resolve_database_url(settings), worker=worker)
    with engine.connect() as connection:
        require_current_schema(connection)
    return engine


def resolve_cluster(settings: ServerSettings) -> Cluster:
    """Return the Kafka cluster. Raises InputError if it needs a stack and none is running."""
    if settings.kafka.brokers and _overrides_home(settings, "brokers"):
        return build_cluster(settings.kafka)
    # The --kafka-* credentials belong to an external cluster, so they do not apply to the local broker.
    return _apply_topic_settings(_find_local_servers(settings).cluster, settings.kafka)


def build_cluster(kafka: KafkaSettings) -> Cluster:
    """Build a cluster from `kafka` alone, ignoring any local stack. Its `brokers` is empty if that option is unset."""
    cluster = Cluster(
        kafka.brokers or "",
        kafka_protocol=kafka.kafka_protocol,
        kafka_mechanism=kafka.kafka_mechanism or Cluster.kafka_mechanism,
        kafka_username=kafka.kafka_username,
        kafka_password=kafka.kafka_password,
        kafka_ca_file=kafka.kafka_ca_file,
        kafka_cert_file=kafka.kafka_cert_file,
        kafka_key_file=kafka.kafka_key_file,
    )
    return _apply_topic_settings(cluster, kafka)


def _apply_topic_settings(cluster: Cluster, kafka: KafkaSettings) -> Cluster:
    """Return `cluster` with the topics, consumer group and start offset that are set in `kafka`."""

    def coalesce(value: str | None, default: str) -> str:
        return default if value is None else value

    return replace(
        cluster,
        tweets_topic=coalesce(kafka.tweets_topic, cluster.tweets_topic),
        comments_topic=coalesce(kafka.comments_topic, cluster.comments_topic),
        articles_topic=coalesce(kafka.articles_topic, cluster.articles_topic),
        badges_topic=coalesce(kafka.badges_topic, cluster.badges_topic),
        consumer_group=coalesce(kafka.consumer_group, cluster.consumer_group),
        start_offset=kafka.start_offset or cluster.start_offset,
    )


def _overrides_home(settings: ServerSettings, option_name: Literal["database_url", "brokers"]) -> bool:
    """A server option takes precedence over the home, unless it is a variable and --home is on the command line."""
    return option_name in settings.explicit_options or "home" not in settings.explicit_options


def _find_local_servers(settings: ServerSettings) -> Servers:
    return find_servers(settings.home or DEFAULT_HOME)
