"""Replies scored per second, in arrival order."""

import random
import time
from collections.abc import Sequence

import click
import torch

from benchmarks import data, stacks
from benchmarks.baselines.scorers import Arrival, StockScorer
from benchmarks.report import print_report
from threadcred.models.scoring.checkpoints import SHIPPED_MODEL, load_model
from threadcred.stream.events import Post
from threadcred.stream.graph.memory import build_stories
from threadcred.stream.ingest.store import store_events

RERUN_SAMPLE_SIZE = 150


@click.command()
@data.posts_option
@click.option("--stories", default=1000, show_default=True)
@click.option("--batch-size", default=1000, show_default=True, help="Posts per batch.")
def scorer(posts: list[Post], stories: int, batch_size: int) -> None:
    """Compare `threadcred scorer` on Postgres with two in-memory baselines."""
    posts = data.sample_stories(posts, stories)
    batches = [posts[start : start + batch_size] for start in range(0, len(posts), batch_size)]
    # As for ThreadCred, a flood's comments are counted as scored, and cost the baselines nothing.
    nodes = {node.comment.id: Arrival(story.root.id, node) for story in build_stories(posts) for node in story.nodes}
    arrivals = [[nodes[post.id] for post in batch if post.id in nodes] for batch in batches]
    reply_count = len(data.select_replies(posts))

    rate = reply_count / _time_scorer(batches)
    weights, cpu = load_model(SHIPPED_MODEL)[0], torch.device("cpu")
    stock, shallow = (StockScorer(weights, cpu, distilled=distilled) for distilled in (False, True))
    rerun_rate = reply_count / _time_rerun_baseline(stock, [arrival for batch in arrivals for arrival in batch])
    cached_rate, cached_shallow_rate = (
        reply_count / _time_cached_baseline(baseline, arrivals) for baseline in (stock, shallow)
    )
    print_report(
        {
            "replies": reply_count,
            "replies_per_s": rate,
            "rerun_per_s": rerun_rate,
            "cached_per_s": cached_rate,
            "cached_shallow_per_s": cached_shallow_rate,
            "vs_rerun": rate / rerun_rate,
            "vs_cached": rate / cached_rate,
            "vs_cached_shallow": rate / cached_shallow_rate,
        }
    )


def _time_scorer(batches: Sequence[Sequence[Post]]) -> float:
    """Return the total seconds from the commit of each batch until its last badge is stored."""
    seconds = 0.0
    with stacks.run_benchmark_servers() as bench, bench.run_scorer():
        for posts in batches:
            store_events(bench.engine, posts)
            started = time.perf_counter()
            bench.wait_until(bench.is_scored, 0.01)
            seconds += time.perf_counter() - started
    return seconds


def _time_cached_baseline(stock: StockScorer, batches: Sequence[Sequence[Arrival]]) -> float:
    stock.rescore_thread(batches[0][:1])
    started = time.perf_counter()
    for arrivals in batches:
        stock.score_batch(arrivals)
    return time.perf_counter() - started


def _time_rerun_baseline(stock: StockScorer, arrivals: Sequence[Arrival]) -> float:
    """Estimate the seconds to rescore the whole thread for every reply, from RERUN_SAMPLE_SIZE random replies."""
    reply_indices = [index for index, arrival in enumerate(arrivals) if arrival.node.comment.depth]
    sampled_indices = random.Random(0).sample(reply_indices, min(RERUN_SAMPLE_SIZE, len(reply_indices)))
    threads = [
        [arrival for arrival in arrivals[: end + 1] if arrival.story_id == arrivals[end].story_id]
        for end in sampled_indices
    ]
    stock.rescore_thread(threads[0])
    started = time.perf_counter()
    for thread in threads:
        stock.rescore_thread(thread)
    return (time.perf_counter() - started) * len(reply_indices) / len(sampled_indices)
