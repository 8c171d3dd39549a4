"""Sample the system metrics from Postgres, from Kafka's offsets, and from the increase in each worker's counters."""

import time
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise, zip_longest
from typing import NoReturn
from uuid import UUID

from kafka.errors import KafkaError
from sqlalchemy import Connection, Engine, text

from threadcred.services.badges import shown_badges
from threadcred.services.dashboard import status, system_metrics
from threadcred.services.dashboard.system_metrics import SystemMetrics
from threadcred.services.runtime import heartbeats, metrics
from threadcred.services.runtime.heartbeats import Worker
from threadcred.stream.cluster import Cluster
from threadcred.stream.ingest import ledger
from threadcred.stream.metrics import DELAY_BUCKETS
from threadcred.stream.records import Partition
from threadcred.stream.topics import TopicReader

# Counting a million badges is slow, so the slow queries run at intervals of this many times their duration.
SLOW_QUERY_INTERVAL_FACTOR = 300

_COUNTS = text(f"""
    SELECT {status.BACKLOG_COLUMNS}, pg_database_size(current_database()) AS database_bytes,
        coalesce((SELECT extract(epoch FROM now() - min(pending_since))::float8 FROM {status.PENDING_STORIES}), 0)
            AS pending_seconds
""")


class Sampler:
    def __init__(self, engine: Engine, cluster: Cluster) -> None:
        self._engine, self._cluster = engine, cluster
        self._reader: TopicReader | None = None
        self._workers: dict[UUID, Worker] = {}
        self._stalled: dict[Partition, tuple[int, float]] = {}  # the offset, and the time that it was first seen
        self._levels: dict[str, int] = {}
        self._next_slow_query_time = 0.0

    def run(self) -> NoReturn:
        interval_seconds = system_metrics.SAMPLE_INTERVAL.total_seconds()
        while True:
            self.take_sample()
            # Sleep until one second into the next interval.
            time.sleep(interval_seconds - (time.time() - 1) % interval_seconds)

    def take_sample(self) -> None:
        """Take and save one sample. Raises DBAPIError while Postgres is down."""
        with self._engine.begin() as connection:
            self._run_slow_queries(connection)
            measured = SystemMetrics(levels=self._levels, **connection.execute(_COUNTS).mappings().one())
            self._measure_workers(measured, heartbeats.list_recent_workers(connection))
            entries = ledger.read_entries(connection)
        measured.lost = sum(entry.lost_count for entry in entries.values())
        loss_ages = (entry.seconds_since_loss for entry in entries.values() if entry.seconds_since_loss is not None)
        measured.lost_age_seconds = min(loss_ages, default=0)
        try:
            self._reader = self._reader or TopicReader(self._cluster)
            states = self._reader.get_states()
        except KafkaError:
            self._stalled, states = {}, {}
        else:
            self._measure_lag(measured, ledger.get_unstored_offsets(entries, states))
            if pending_count := ledger.count_pending_losses(entries, states, self._cluster.input_topics):
                measured.lost, measured.lost_age_seconds = measured.lost + pending_count, 0
        with self._engine.begin() as connection:
            ledger.record_end_offsets(connection, states)  # ingest does so too, while it runs
            system_metrics.save_sample(connection, measured)

    def _run_slow_queries(self, connection: Connection) -> None:
        if (start_time := time.monotonic()) >= self._next_slow_query_time:
            self._levels = shown_badges.count_badges_by_level(connection)
            system_metrics.downsample_history(connection)
            self._next_slow_query_time = start_time + SLOW_QUERY_INTERVAL_FACTOR * (time.monotonic() - start_time)

    def _measure_lag(self, measured: SystemMetrics, unstored: dict[Partition, range]) -> None:
        now = time.monotonic()
        # The ledger rewinds for a re-created topic, which also counts as progress.
        self._stalled = {
            partition: previous
            if (previous := self._stalled.get(partition)) and previous[0] == offsets.start
            else (offsets.start, now)
            for partition, offsets in unstored.items()
            if offsets
        }
        measured.lag = {f"{topic}/{index}": len(offsets) for (topic, index), offsets in sorted(unstored.items())}
        measured.stalled_seconds = max((now - since for _, since in self._stalled.values()), default=0)

    def _measure_workers(self, measured: SystemMetrics, recent_workers: Sequence[Worker]) -> None:
        pairs = [
            (old, new) for new in recent_workers if (old := self._workers.get(new.id)) and new.beat_at > old.beat_at
        ]
        if self._workers:
            measured.events_per_second = sum(
                sum(_sum_increases([(old, new)], "threadcred_events_total"))
                / (new.beat_at - old.beat_at).total_seconds()
                for old, new in pairs
            )
        self._workers = {worker.id: worker for worker in recent_workers}
        stages = [_sum_increases(pairs, f"threadcred_{stage}_delay_seconds_bucket") for stage in ("ingest", "score")]
        if any(map(any, stages)):
            # No reply is traced through both stages, so their percentiles are summed.
            measured.median_delay, measured.slow_delay = (
                sum(_estimate_quantile(stage, quantile) for stage in stages if any(stage)) for quantile in (0.5, 0.95)
            )
        measured.scores = [
            high - low for low, high in pairwise([0.0, *_sum_increases(pairs, "threadcred_p_rumour_bucket")])
        ]


def _sum_increases(pairs: Sequence[tuple[Worker, Worker]], name: str) -> list[float]:
    """Return the increase in each value of the metric `name`, summed over `pairs` of old and new heartbeats."""
    increases = (
        [
            after - before
            for before, after in zip_longest(
                *(metrics.get_sample_values(worker.metrics, name) for worker in pair), fillvalue=0
            )
        ]
        for pair in pairs
    )
    return [sum(column) for column in zip_longest(*increases, fillvalue=0)]


def _estimate_quantile(cumulative_counts: Sequence[float], quantile: float) -> float:
    """Estimate `quantile` from `cumulative_counts` by linear interpolation within a bucket, as Prometheus does."""
    counts, bounds = [0, *cumulative_counts], [0, *DELAY_BUCKETS, DELAY_BUCKETS[-1]]
    rank = quantile * cumulative_counts[-1]
    high = bisect_left(counts, rank)
    fraction = (rank - counts[high - 1]) / (counts[high] - counts[high - 1])
    return bounds[high - 1] + fraction * (bounds[high] - bounds[high - 1])
