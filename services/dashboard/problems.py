"""Health checks for the dashboard. Each problem includes its remedy. `alerts.yml` uses the same thresholds."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from threadcred.services.dashboard.system_metrics import Sample
from threadcred.services.runtime.heartbeats import Worker
from threadcred.services.web.pages import format_duration

STALLED_SECONDS = 60
HIGH_LAG = 10_000
HIGH_BACKLOG = 10_000
MAX_SAMPLE_AGE = timedelta(minutes=1)
RECENT_LOSS_SECONDS = 86_400

_OUTAGE_EFFECTS = {
    "ingest": "events wait in Kafka",
    "scorer": "badges do not change",
    "desk": "verdicts reach no other story and the queue does not change",
}


class Problem(NamedTuple):
    component: str
    message: str
    details_url: str | None = None
    is_error: bool = True  # False for a warning: it needs attention, but the pipeline still works


def is_ingest_stalled(latest: Sample | None) -> bool:
    """Return whether a partition is stalled and no events are being stored, which excludes one long batch."""
    if latest is None or datetime.now(UTC) - latest[0] > MAX_SAMPLE_AGE:
        return False
    return latest[1].stalled_seconds > STALLED_SECONDS and not latest[1].events_per_second


def find_problems(latest: Sample | None, workers: Sequence[Worker]) -> Iterator[Problem]:
    for role, effect in _OUTAGE_EFFECTS.items():
        if not any(worker.role == role and worker.is_working for worker in workers):
            yield Problem(
                role, f"No worker is making progress, so {effect}. Start `threadcred {role}`, or read its log."
            )
    if latest is None:
        return
    measured_at, measured = latest
    if datetime.now(UTC) - measured_at > MAX_SAMPLE_AGE:
        yield Problem("dashboard", "Its measurements have stopped, so the charts are out of date. Read the API's log.")
        return
    if measured.lag is None:
        yield Problem("Kafka", "It is not answering. Badges are still served, and ingest goes on once it is back.")
    elif measured.stalled_seconds > STALLED_SECONDS:
        slowest_partition = max(measured.lag, key=measured.lag.__getitem__)
        yield Problem(
            "ingest",
            f"It has been stuck for {format_duration(measured.stalled_seconds)}; "
            f"{slowest_partition} lags most. Restart it.",
        )
    elif (lag := sum(measured.lag.values())) > HIGH_LAG:
        yield Problem("ingest", f"It is {lag:,} records behind. If that keeps growing, start another worker.")
    if measured.lost:
        advice = "Send them again, and keep topics for longer than ingest may be down."
        is_recent = measured.lost_age_seconds < RECENT_LOSS_SECONDS
        age_text = "" if is_recent else f", the latest {format_duration(measured.lost_age_seconds)} ago"
        message = f"Records that Kafka removed before they were stored: {measured.lost:,}{age_text}. {advice}"
        yield Problem("lost records", message, is_error=is_recent)
    if measured.pending_seconds > STALLED_SECONDS:
        wait_text = format_duration(measured.pending_seconds)
        yield Problem(
            "scorer", f"A story has waited {wait_text} for its score. If that keeps growing, start another scorer."
        )
    if measured.unfiled > HIGH_BACKLOG:
        yield Problem(
            "desk", f"{measured.unfiled:,} stories have yet to be compared with the verdicts.", is_error=False
        )
    if measured.set_aside:
        yield Problem(
            "scorer", f"Stories set aside, as the model fails on them: {measured.set_aside:,}.", "/ops/faults", False
        )
    if measured.dead_letters:
        yield Problem(
            "dead letters", f"Records that could not be read: {measured.dead_letters:,}.", "/ops/faults", False
        )
