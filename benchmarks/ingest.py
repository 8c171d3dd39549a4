"""Events per second from Kafka into the graph."""

import os
import subprocess
import sys
import tempfile
import time

import click
import msgspec
from sqlalchemy import text

from benchmarks import data, stacks
from benchmarks.report import print_report
from threadcred.services.local.stack import build_environment, start_service
from threadcred.stream.events import Post
from threadcred.stream.producer import Producer

TEXTBOOK_EVENTS = 5000


@click.command()
@data.posts_option
def ingest(posts: list[Post]) -> None:
    """Compare one `threadcred ingest` process with two plain Faust agents. Kafka is filled beforehand."""
    with stacks.run_benchmark_servers() as bench:
        bench.send_events(posts)
        packed_rate = _measure_ingest(bench, len(posts))
    with stacks.run_benchmark_servers() as bench:
        with Producer(bench.cluster) as producer:
            for post in posts:
                producer.send_raw(msgspec.json.encode(post))
        single_rate, empty_rate = _measure_ingest(bench, len(posts)), _measure_baseline(bench, "empty", len(posts))
        with bench.engine.begin() as connection:
            connection.execute(text("TRUNCATE posts, users, stories, changes"))
        textbook_rate = _measure_baseline(bench, "textbook", min(TEXTBOOK_EVENTS, len(posts)))
    print_report(
        {
            "events": len(posts),
            "packed_per_s": packed_rate,
            "one_a_record_per_s": single_rate,
            "textbook_per_s": textbook_rate,
            "empty_per_s": empty_rate,
            "vs_textbook": single_rate / textbook_rate,
            "packed_vs_textbook": packed_rate / textbook_rate,
            "packed_vs_empty": packed_rate / empty_rate,
        }
    )


def _measure_ingest(bench: stacks.BenchmarkStack, event_count: int) -> float:
    """Return ingest's events per second, timed from its first record as for the baselines.

    Each batch starts by inserting into `users`, so a lock on that table blocks it until timing starts.
    """
    is_stored = bench.create_stored_predicate()
    with bench.engine.connect() as lock_connection:
        lock_connection.execute(text("LOCK users IN SHARE MODE"))
        with bench.run_process(start_service("ingest", bench.stack.servers)):
            bench.wait_until(lambda: bench.query_scalar("SELECT count(*) FROM pg_locks WHERE NOT granted"), 0.005)
            started = time.perf_counter()
            lock_connection.rollback()
            bench.wait_until(is_stored, 0.05)
            seconds = time.perf_counter() - started
    if (stored_count := bench.query_scalar("SELECT count(*) FROM posts")) != event_count:
        raise click.ClickException(f"{stored_count} posts were stored, not {event_count}")
    return event_count / seconds


def _measure_baseline(bench: stacks.BenchmarkStack, kind: str, event_count: int) -> float:
    command = [sys.executable, "-m", "benchmarks.baselines.agents", kind, str(event_count)]
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | build_environment(bench.stack.servers) | {"TMPDIR": directory}
        return event_count / float(subprocess.check_output(command, env=environment, timeout=600))
