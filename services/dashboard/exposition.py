"""One Prometheus scrape for the whole deployment: the system metrics, and each working process's, with its labels."""

from collections.abc import Iterator, Sequence
from typing import get_args

from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from threadcred.services.dashboard.system_metrics import Sample
from threadcred.services.runtime.heartbeats import Role, Worker

_GAUGES = {
    "stalled_seconds": "The longest that a partition has had lag and no progress",
    "lost": "Kafka records removed before they were stored",
    "lost_age_seconds": "Since the latest such loss",
    "pending": "Stories not yet scored",
    "pending_seconds": "How long the oldest of those has waited",
    "set_aside": "Stories that the model fails on",
    "dead_letters": "Distinct unreadable records",
    "unsent": "Changed badges not yet on their topic",
    "unfiled": "Stories not yet compared with the verdicts",
    "database_bytes": "The size of the database",
}


class DeploymentCollector(Collector):
    def __init__(self, latest: Sample | None, workers: Sequence[Worker]) -> None:
        self._latest, self._workers = latest, [worker for worker in workers if worker.is_working]

    def render_text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        worker_gauge = GaugeMetricFamily("threadcred_workers", "Workers that are making progress", labels=["role"])
        for role in get_args(Role):
            worker_gauge.add_metric([role], sum(worker.role == role for worker in self._workers))
        yield worker_gauge
        yield from self._collect_system_metrics()
        merged: dict[str, Metric] = {}
        for worker in self._workers:
            worker_labels = {"role": worker.role, "worker": f"{worker.host}-{worker.id.hex[:8]}"}
            for family in worker.metrics:
                metric = merged.setdefault(family.name, Metric(family.name, family.documentation, family.metric_type))
                for name, labels, value in family.samples:
                    metric.add_sample(name, labels | worker_labels, value)
        yield from merged.values()

    def _collect_system_metrics(self) -> Iterator[Metric]:
        if self._latest is None:
            return
        measured_at, measured = self._latest
        yield GaugeMetricFamily(
            "threadcred_measured_timestamp_seconds", "When the gauges were measured", measured_at.timestamp()
        )
        yield GaugeMetricFamily("threadcred_kafka_up", "Whether Kafka answered", measured.lag is not None)
        for name, documentation in _GAUGES.items():
            yield GaugeMetricFamily(f"threadcred_{name}", documentation, getattr(measured, name))
        lag = GaugeMetricFamily("threadcred_lag", "Kafka records not yet stored", labels=["topic", "partition"])
        for partition, record_count in (measured.lag or {}).items():
            lag.add_metric(partition.split("/"), record_count)
        badges = GaugeMetricFamily("threadcred_badges", "Stories at each level", labels=["level"])
        for level, count in measured.levels.items():
            badges.add_metric([level], count)
        yield from (lag, badges)
