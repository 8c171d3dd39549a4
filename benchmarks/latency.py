"""Latency from the producer to a badge that the API serves."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import quantiles

import click
import httpx2

from benchmarks import data, stacks
from benchmarks.report import print_report
from threadcred.services.badges.routes import MAX_IDS
from threadcred.stream.events import Post
from threadcred.stream.graph.memory import resolve_story_ids
from threadcred.stream.producer import Producer

TICK_SECONDS = 0.05
TIMEOUT_SECONDS = 60


@click.command()
@data.posts_option
@click.option("--stories", default=1500, show_default=True)
def latency(posts: list[Post], stories: int) -> None:
    """Measure peak throughput, then send new posts at half that rate. Polling the API adds up to 50 ms."""
    posts = data.sample_stories(posts, stories)
    with stacks.run_full_stack() as (bench, port):
        peak_rate = len(posts) / bench.time_pipeline(posts)
        latencies = _measure_latencies(bench, port, list(data.copy_with_suffix(posts, "again")), peak_rate / 2)
    percentiles = quantiles(latencies, n=100)
    print_report(
        {
            "posts": len(latencies),
            "posts_per_s": peak_rate / 2,
            "p50_ms": percentiles[49],
            "p99_ms": percentiles[98],
            "max_ms": max(latencies),
        }
    )


def _measure_latencies(bench: stacks.BenchmarkStack, port: int, posts: Sequence[Post], rate: float) -> list[float]:
    """Send `posts` at `rate` per second. Return each one's milliseconds from its scheduled time to an updated badge."""
    story_id_by_post, counts = resolve_story_ids(posts), Counter[str]()
    expected = []
    for post in posts:
        counts[story_id_by_post[post.id]] += post.anchor_id is not None
        expected.append((story_id_by_post[post.id], counts[story_id_by_post[post.id]]))
    latencies: list[float] = []
    pending: defaultdict[str, deque[tuple[int, float]]] = defaultdict(deque)

    def get_due_count() -> int:
        return min(len(posts), int((time.perf_counter() - started) * rate) + 1)

    def send_posts() -> None:
        sent_count = 0
        while sent_count < len(posts):
            for post in posts[sent_count : (sent_count := get_due_count())]:
                producer.send(post)
            producer.flush()
            time.sleep(TICK_SECONDS)

    with (
        Producer(bench.cluster) as producer,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client,
        ThreadPoolExecutor(1) as pool,
    ):
        started, tracked_count = time.perf_counter(), 0
        send_future = pool.submit(send_posts)
        while len(latencies) < len(posts):
            if time.perf_counter() > started + len(posts) / rate + TIMEOUT_SECONDS:
                send_future.result()
                raise click.ClickException(f"{len(posts) - len(latencies)} posts never reached a badge")
            for index in range(tracked_count, tracked_count := get_due_count()):
                story_id, count = expected[index]
                pending[story_id].append((count, started + index / rate))
            badges = client.post("/v1/badges", json={"ids": list(pending)[:MAX_IDS]}).json()["badges"]
            now = time.perf_counter()
            for story_id, badge in badges.items():
                while badge and pending[story_id] and pending[story_id][0][0] <= badge["comments"]:
                    latencies.append(1000 * (now - pending[story_id].popleft()[1]))
                if not pending[story_id]:
                    del pending[story_id]
            time.sleep(TICK_SECONDS)
    return latencies
