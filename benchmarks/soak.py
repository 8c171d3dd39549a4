"""A soak test: a steady stream with retention enabled, so that any resource that keeps growing indicates a leak."""

import time
from itertools import chain, count, islice
from statistics import mean

import click

from benchmarks import data, stacks
from benchmarks.report import print_report
from threadcred.stream.events import Post
from threadcred.stream.producer import Producer

RETENTION_MINUTES = 2
QUEUE_TABLES = ("changes", "leases", "outbox", "inbox", "queue", "workers")


@click.command()
@data.posts_option
@click.option("--minutes", default=30, type=click.IntRange(3), show_default=True)
@click.option("--rate", default=100, show_default=True, help="Posts per second.")
def soak(posts: list[Post], minutes: int, rate: int) -> None:
    """Compare the last third of the run with the middle third. The first fills the database and the caches."""
    posts = data.sample_stories(posts, 500)
    stream = chain.from_iterable(data.copy_with_suffix(posts, f"pass{n}") for n in count())
    retention_flags = [f"--{name}-days={RETENTION_MINUTES / 1440}" for name in ("retention", "waiting")]
    samples: list[dict[str, float]] = []
    with stacks.run_full_stack({"ingest": retention_flags}) as (bench, _), Producer(bench.cluster) as producer:
        started = time.monotonic()
        for second in range(1, 60 * minutes + 1):
            for post in islice(stream, rate):
                producer.send(post)
            producer.flush()
            bench.wait_until(lambda: time.monotonic() > started + second)  # noqa: B023 (it is called at once)
            if second % 20 == 0:
                samples.append(_sample_resource_usage(bench))
            if second % 60 == 0:
                click.echo(f"minute {second // 60}: {samples[-1]}", err=True)
    third = len(samples) // 3
    parts = {"middle": samples[-2 * third : -third], "last": samples[-third:]}
    metrics = {
        f"{name}_{part}": float(mean(sample[name] for sample in part_samples))
        for name in samples[0]
        for part, part_samples in parts.items()
    }
    print_report({"posts": 60 * minutes * rate, **metrics})


def _sample_resource_usage(bench: stacks.BenchmarkStack) -> dict[str, float]:
    queue_size_sql = " + ".join(f"pg_total_relation_size('{name}')" for name in QUEUE_TABLES)
    backlog_sql = " + ".join(f"(SELECT count(*) FROM {name})" for name in ("changes", "inbox", "outbox"))
    return {f"{name}_mb": megabytes for name, megabytes in stacks.measure_memory_mb(bench.stack.processes).items()} | {
        "database_mb": bench.query_scalar("SELECT pg_database_size(current_database())") // 2**20,
        "queue_tables_kb": bench.query_scalar(f"SELECT {queue_size_sql}") // 2**10,
        "stored_posts": bench.query_scalar("SELECT count(*) FROM posts"),
        "backlog": bench.query_scalar(f"SELECT {backlog_sql}"),
    }
