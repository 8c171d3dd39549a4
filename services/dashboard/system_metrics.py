"""System metrics, sampled every few seconds and retained for a week. The charts and `/metrics` read them."""

from datetime import datetime, timedelta

import msgspec
from sqlalchemy import JSON, Column, Connection, DateTime, Table, text

from threadcred.stream.database import encode_json, metadata

SAMPLE_INTERVAL = timedelta(seconds=10)
DOWNSAMPLED_INTERVAL = timedelta(minutes=5)  # between the samples that are older than an hour
SAMPLE_RETENTION = timedelta(days=7)

vitals = Table(
    "vitals",
    metadata,
    Column("at", DateTime(timezone=True), primary_key=True),
    Column("measured", JSON, nullable=False),
)

# If there are several API processes, the first insert in each interval wins.
_SAVE = text("INSERT INTO vitals VALUES (date_bin(:sample_interval, now(), 'epoch'), :measured) ON CONFLICT DO NOTHING")
_DOWNSAMPLE = text("""
    DELETE FROM vitals
    WHERE at < now() - :retention
        OR (at < now() - interval '1 hour' AND at <> date_bin(:downsampled_interval, at, 'epoch'))
""")
_SINCE = text("""
    SELECT DISTINCT ON (date_bin(:step, at, 'epoch')) at, measured::text FROM vitals
    WHERE at > now() - :span ORDER BY date_bin(:step, at, 'epoch'), at DESC
""")
_LATEST = text("SELECT at, measured::text FROM vitals ORDER BY at DESC LIMIT 1")


class SystemMetrics(msgspec.Struct, kw_only=True):
    """None means unknown. The field names are stored JSON keys, and a new field needs a default for older rows."""

    lag: dict[str, int] | None = None  # by "topic/partition"; None while Kafka is unreachable
    stalled_seconds: float = 0  # the longest that a partition has had lag and no progress
    lost: int = 0  # records that Kafka removed before they were stored
    lost_age_seconds: float = 0  # since the latest such loss
    pending: int = 0
    pending_seconds: float = 0  # the age of the oldest pending story
    set_aside: int = 0  # quarantined stories
    dead_letters: int = 0
    unsent: int = 0
    unfiled: int = 0  # stories and verdicts that wait to be matched
    database_bytes: int = 0
    levels: dict[str, int] = {}
    events_per_second: float | None = None
    median_delay: float | None = None  # seconds from Kafka to the badge, as is `slow_delay`
    slow_delay: float | None = None  # the 95th percentile
    scores: list[float] = []  # histogram of the stories' first p_rumour, in ten bins


Sample = tuple[datetime, SystemMetrics]


def save_sample(connection: Connection, measured: SystemMetrics) -> None:
    connection.execute(_SAVE, {"sample_interval": SAMPLE_INTERVAL, "measured": encode_json(measured)})


def downsample_history(connection: Connection) -> None:
    connection.execute(_DOWNSAMPLE, {"retention": SAMPLE_RETENTION, "downsampled_interval": DOWNSAMPLED_INTERVAL})


def read_samples(connection: Connection, span: timedelta, step: timedelta) -> list[Sample]:
    """Return the last sample in each `step` of the past `span`, oldest first."""
    return [
        (measured_at, _decode_metrics(measured))
        for measured_at, measured in connection.execute(_SINCE, {"span": span, "step": step})
    ]


def read_latest_sample(connection: Connection) -> Sample | None:
    return next(
        ((measured_at, _decode_metrics(measured)) for measured_at, measured in connection.execute(_LATEST)), None
    )


def _decode_metrics(measured: str) -> SystemMetrics:
    return msgspec.json.decode(measured, type=SystemMetrics)
