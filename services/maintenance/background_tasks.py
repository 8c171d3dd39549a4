"""An ingest worker's background tasks: erasure, publishing badges to Kafka, Bluesky look-ups, and retention."""

from functools import partial

from sqlalchemy import Engine

from threadcred.services.badges import outbox
from threadcred.services.maintenance import bluesky_lookups, erasure, retention
from threadcred.services.runtime.periodic_tasks import start_periodic_task
from threadcred.stream.cluster import Cluster

RETRY_SECONDS = 5.0
MIN_SWEEP_SECONDS, MAX_SWEEP_SECONDS = 1.0, 3600.0  # bounds on the interval between retention sweeps


def start_background_tasks(
    engine: Engine, badge_cluster: Cluster | None, bluesky_api: str | None, retention_policy: retention.RetentionPolicy
) -> None:
    """Start each task in a thread that runs until the process exits. An error in one stops no other, nor ingest."""
    start_periodic_task("Erasure", partial(erasure.run_erasure, engine), RETRY_SECONDS)
    if badge_cluster:
        start_periodic_task("Sending badges", outbox.Relay(engine, badge_cluster).run, RETRY_SECONDS)
    if bluesky_api:
        start_periodic_task(
            "Looking up Bluesky accounts", partial(bluesky_lookups.run_lookups, engine, bluesky_api), RETRY_SECONDS
        )
    shortest_period = min(retention_policy.waiting_ttl, retention_policy.story_ttl or retention_policy.waiting_ttl)
    sweep_interval = min(max(shortest_period.total_seconds() / 4, MIN_SWEEP_SECONDS), MAX_SWEEP_SECONDS)
    start_periodic_task("Retention", partial(retention.sweep_expired, engine, retention_policy), sweep_interval)
