"""Throughput, memory and disk usage as the database grows, and the idle stack's CPU usage."""

import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, wait

import click
import psutil

from benchmarks import data, database_seeding, stacks
from benchmarks.report import print_report
from threadcred.stream.database import connect
from threadcred.stream.events import Post

IDLE_SECONDS = 30


@click.command()
@data.posts_option
@click.option("--times", default=10, show_default=True, help="How often to send the data, as new posts each time.")
def growth(posts: list[Post], times: int) -> None:
    """Send the data repeatedly through one stack, and compare the last pass with the first."""
    rates, peaks = [], []
    with stacks.run_full_stack() as (bench, _):
        for pass_index in range(times):
            seconds, peak = _run_pass(bench, data.copy_with_suffix(posts, f"pass{pass_index}"))
            rates.append(len(data.select_replies(posts)) / seconds)
            peaks.append(peak)
            click.echo(f"pass {pass_index + 1}: {rates[-1]:.0f} replies/s; peak MB {dict(peak)}")
        comments = bench.query_scalar("SELECT sum(comments) FROM stories")
        database_bytes = bench.query_scalar("SELECT pg_database_size(current_database())")
        database_seeding.vacuum_and_checkpoint(
            connect(bench.stack.servers.database_url)
        )  # or autovacuum would inflate idle CPU
        idle = _measure_idle_cpu(bench)
    memory = {
        f"{name}_{label}_mb": peak[name]
        for name in ("scorer", "ingest", "api")
        for label, peak in (("first", peaks[0]), ("last", peaks[-1]))
    }
    throughput = {"first_per_s": rates[0], "last_per_s": rates[-1], "throughput_ratio": rates[-1] / rates[0]}
    print_report({"comments": comments, **throughput, **memory, "bytes_a_comment": database_bytes // comments, **idle})


def _run_pass(bench: stacks.BenchmarkStack, posts: Iterable[Post]) -> tuple[float, Counter[str]]:
    peak: Counter[str] = Counter()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(bench.time_pipeline, posts)
        while wait([future], 1).not_done:
            peak |= stacks.measure_memory_mb(process for process in bench.stack.processes if process.name.islower())
        return future.result(), peak


def _measure_idle_cpu(bench: stacks.BenchmarkStack) -> dict[str, float]:
    def get_cpu_seconds() -> dict[str, float]:
        """Return each server's and service's CPU seconds. A parent's time includes that of its exited children."""
        parents = {process.name.lower(): psutil.Process(process.child.pid) for process in bench.stack.processes}
        return {
            name: sum(sum(member.cpu_times()[:4]) for member in (parent, *parent.children()))
            for name, parent in parents.items()
        }

    before = get_cpu_seconds()
    time.sleep(IDLE_SECONDS)
    percentages = {
        f"idle_{name}_percent": 100 * (after - before[name]) / IDLE_SECONDS for name, after in get_cpu_seconds().items()
    }
    return percentages | {"idle_percent": sum(percentages.values())}
