"""Charts of the system metrics over time: the health page's overview, and score drift."""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from threadcred.services.dashboard import system_metrics
from threadcred.services.dashboard.system_metrics import Sample, SystemMetrics
from threadcred.services.web.charts import Chart, build_chart
from threadcred.services.web.pages import LEVELS, format_bytes, format_duration, format_percent

Span = Literal["15m", "1h", "1d", "7d"]
SPANS: dict[Span, timedelta] = {
    "15m": timedelta(minutes=15),
    "1h": timedelta(hours=1),
    "1d": timedelta(days=1),
    "7d": system_metrics.SAMPLE_RETENTION,
}
MAX_POINTS = 120
MAX_PARTITIONS = 12  # those with the highest lag
RECENT_WINDOW = timedelta(hours=1)
MIN_SCORE_COUNT = 50
BIN_COUNT = 10


class Drift(NamedTuple):
    instability: float | None  # the population stability index; None with too few stories
    chart: Chart


def build_overview_charts(connection: Connection, span: Span) -> list[Chart]:
    length = SPANS[span]
    step = max(system_metrics.SAMPLE_INTERVAL, length / MAX_POINTS)
    x_positions, samples = _insert_gaps(system_metrics.read_samples(connection, length, step), length, step)
    x_labels = f"{format_duration(length.total_seconds())} ago", "now"

    def extract_series(get_value: Callable[[SystemMetrics], float | None]) -> list[float | None]:
        return [get_value(sample) if sample else None for sample in samples]

    def extract_series_by_key(
        get_value: Callable[[SystemMetrics], Mapping[str, int] | None],
    ) -> dict[str, list[float | None]]:
        mappings = [get_value(sample) if sample else None for sample in samples]
        keys = sorted({key for mapping in mappings for key in mapping or ()})
        return {key: [None if mapping is None else mapping.get(key, 0) for mapping in mappings] for key in keys}

    lag, levels = extract_series_by_key(lambda sample: sample.lag), extract_series_by_key(lambda sample: sample.levels)
    highest_lag = sorted(lag, key=lambda name: -max(value or 0 for value in lag[name]))[:MAX_PARTITIONS]
    lagging = {name: lag[name] for name in sorted(highest_lag) if any(lag[name])}
    total = extract_series(lambda sample: None if sample.lag is None else sum(sample.lag.values()))
    delays = {
        "Median": extract_series(lambda sample: sample.median_delay),
        "95%": extract_series(lambda sample: sample.slow_delay),
    }
    backlog = {
        "To score": extract_series(lambda sample: sample.pending),
        "To match": extract_series(lambda sample: sample.unfiled),
    }
    errors = {
        "Records": extract_series(lambda sample: sample.dead_letters),
        "Set aside": extract_series(lambda sample: sample.set_aside),
    }
    labels = {level: LEVELS[level]["label"] for level in levels}
    return [
        build_chart(
            "Events a second", x_positions, {"": extract_series(lambda sample: sample.events_per_second)}, x_labels
        ),
        build_chart(
            "Kafka lag, in records",
            x_positions,
            lagging or {"Every partition": total},
            x_labels,
            headline=_get_last_value(total),
        ),
        build_chart("Backlog, in stories", x_positions, backlog, x_labels),
        build_chart(
            "From reply to badge",
            x_positions,
            delays,
            x_labels,
            format_duration,
            headline=_get_last_value(delays["Median"]),
        ),
        build_chart("Dead letters", x_positions, errors, x_labels),
        build_chart(
            "Database size",
            x_positions,
            {"": extract_series(lambda sample: sample.database_bytes)},
            x_labels,
            format_bytes,
        ),
        build_chart(
            "Badges, by level",
            x_positions,
            {labels[level]: values for level, values in levels.items()},
            x_labels,
            css_classes={name: level for level, name in labels.items()},
        ),
    ]


def compute_drift(connection: Connection) -> Drift:
    """Compare the distribution of `p_rumour` in the last hour with that of the preceding week."""
    counts = {"Last hour": [0.0] * BIN_COUNT, "The week before": [0.0] * BIN_COUNT}
    start = datetime.now(UTC) - RECENT_WINDOW
    for measured_at, sample in system_metrics.read_samples(
        connection, system_metrics.SAMPLE_RETENTION, system_metrics.SAMPLE_INTERVAL
    ):
        for bin_index, count in enumerate(sample.scores):
            counts["Last hour" if measured_at > start else "The week before"][bin_index] += count
    fractions = {
        name: [count / sum(bin_counts) for count in bin_counts]
        for name, bin_counts in counts.items()
        if any(bin_counts)
    }
    stability_index = None
    if min(map(sum, counts.values())) >= MIN_SCORE_COUNT:
        # Smoothed, as an empty bin would make the index infinite.
        stability_index = sum(
            (new - old) * math.log((new + 0.005) / (old + 0.005)) for new, old in zip(*fractions.values(), strict=True)
        )
    x_positions = [(bin_index + 0.5) / BIN_COUNT for bin_index in range(BIN_COUNT)]
    drift_chart = build_chart("Share of stories, by p_rumour", x_positions, fractions, ("0", "1"), format_percent)
    return Drift(
        stability_index,
        drift_chart._replace(headline="", lines=[line._replace(last_value="") for line in drift_chart.lines]),
    )


def _insert_gaps(
    samples: Sequence[Sample], span: timedelta, step: timedelta
) -> tuple[list[float], list[SystemMetrics | None]]:
    """Return the x positions and values of `samples`, with a None in each gap, so that no line crosses an outage."""
    start, expected_interval = (
        datetime.now(UTC) - span,
        max(step, system_metrics.DOWNSAMPLED_INTERVAL) if span > RECENT_WINDOW else step,
    )
    x_positions: list[float] = []
    values: list[SystemMetrics | None] = []
    for measured_at, measured in samples:
        x_position = max(0.0, (measured_at - start) / span)
        if x_positions and x_position - x_positions[-1] > 3 * expected_interval / span:
            x_positions.append(x_position)
            values.append(None)
        x_positions.append(x_position)
        values.append(measured)
    return x_positions, values


def _get_last_value(values: Sequence[float | None]) -> float | None:
    return values[-1] if values else None
