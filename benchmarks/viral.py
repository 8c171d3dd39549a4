"""The cost of one incremental change on a very long thread, compared with a short one."""

import time
from collections import defaultdict
from statistics import median

import click
from msgspec.structs import replace

from benchmarks import data, stacks
from benchmarks.report import print_report
from threadcred.models.scoring.inference import Model
from threadcred.services.scorer.worker import Scorer
from threadcred.stream.events import Delete, Event, Post
from threadcred.stream.ingest.store import store_events

SHORT_LENGTH = 50
TRIAL_COUNT = 40


@click.command()
@data.posts_option
@click.option("--length", default=50_000, show_default=True)
def viral(posts: list[Post], length: int) -> None:
    """Measure the median milliseconds to store a change in Postgres and update its badge."""
    long_thread = data.build_thread(posts, "long", length + 2 * TRIAL_COUNT)
    # A short thread for each trial, so that it stays short.
    short_threads = [data.build_thread(posts, f"short{trial}", SHORT_LENGTH + 2) for trial in range(TRIAL_COUNT)]
    times: defaultdict[str, list[float]] = defaultdict(list)
    with stacks.run_benchmark_servers() as bench:
        scorer = Scorer(bench.engine, Model.load())

        def time_update(*events: Event) -> float:
            started = time.perf_counter()
            store_events(bench.engine, events)
            while scorer.step():
                pass
            return 1000 * (time.perf_counter() - started)

        time_update(
            *long_thread[: length + 1], *(post for thread in short_threads for post in thread[: SHORT_LENGTH + 1])
        )
        for trial, short_thread in enumerate(short_threads):
            for size, thread, end, middle in (
                ("short", short_thread, SHORT_LENGTH + 1, SHORT_LENGTH // 2),
                ("long", long_thread, length + 1 + 2 * trial, length * (trial + 1) // (TRIAL_COUNT + 2)),
            ):
                times[f"reply_{size}_ms"].append(time_update(thread[end]))
                times[f"late_{size}_ms"].append(
                    time_update(replace(thread[end + 1], created_at=thread[middle].created_at))
                )
                times[f"deletion_{size}_ms"].append(time_update(Delete(thread[middle - 12].id)))
    medians = {name: median(durations) for name, durations in sorted(times.items())}
    reply_ratio, late_ratio, deletion_ratio = (
        medians[f"{kind}_long_ms"] / medians[f"{kind}_short_ms"] for kind in ("reply", "late", "deletion")
    )
    print_report(
        {"length": length, **medians, "cost_ratio": reply_ratio, "late_ratio": max(late_ratio, deletion_ratio)}
    )
