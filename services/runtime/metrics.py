"""Prometheus metrics of the scorer, the desk and the API, and the JSON form in which heartbeats carry metrics."""

from collections.abc import Sequence
from typing import NamedTuple

from prometheus_client import REGISTRY, Counter, Histogram

from threadcred.stream.metrics import DELAY_BUCKETS

SCORED_COMMENTS = Counter("threadcred_scored_comments", "Comments added to their story's score")
SCORE_DELAY = Histogram(
    "threadcred_score_delay_seconds", "From a story's change being stored to its badge", buckets=DELAY_BUCKETS
)
P_RUMOUR = Histogram(
    "threadcred_p_rumour", "Each story's p_rumour when it is first rated", buckets=[n / 10 for n in range(1, 10)]
)
INDEXED_STORIES = Counter("threadcred_filed_stories", "Stories that the desk has compared with its verdicts")
REQUESTS = Counter("threadcred_requests", "HTTP requests, by the status of their answer", ["status"])


class Family(NamedTuple):
    name: str
    metric_type: str
    documentation: str
    samples: list[tuple[str, dict[str, str], float]]


def collect_metrics() -> list[Family]:
    """Return this process's metrics. Those that are all zero are omitted, as they belong to another role."""
    families = []
    for family in REGISTRY.collect():
        samples = [
            (sample.name, sample.labels, sample.value) for sample in family.samples if "_created" not in sample.name
        ]
        if family.name.startswith(("threadcred_", "process_")) and any(value for _, _, value in samples):
            families.append(Family(family.name, family.type, family.documentation, samples))
    return families


def get_sample_values(families: Sequence[Family], name: str) -> list[float]:
    """Return the values of the samples called `name`: one for a counter, or a histogram's cumulative buckets."""
    return [value for family in families for sample_name, _, value in family.samples if sample_name == name]
