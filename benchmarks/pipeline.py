"""Throughput from Kafka to the stored badge, compared with a program that only embeds the replies."""

import time

import click
import torch

from benchmarks import data, stacks
from benchmarks.baselines.scorers import StockEncoder
from benchmarks.report import print_report
from threadcred.models.encoders.config import DEFAULT_ENCODER
from threadcred.models.encoders.preprocessing import clean_text
from threadcred.stream.events import Post


@click.command()
@data.posts_option
@click.option("--stories", default=1500, show_default=True)
def pipeline(posts: list[Post], stories: int) -> None:
    """Measure replies per second with the producer, Kafka, Postgres, ingest, the scorer and the API on one machine."""
    posts = data.sample_stories(posts, stories)
    # Strip links and account names, as ThreadCred does. They make up a third of the tokens.
    texts = [clean_text(post.text) for post in data.select_replies(posts)]
    with stacks.run_full_stack() as (bench, _):
        rate = len(texts) / bench.time_pipeline(posts)
        badge_count = bench.query_scalar("SELECT count(*) FROM badges")

    encoder = StockEncoder(DEFAULT_ENCODER, torch.device("cpu"))
    encoder.embed_texts(texts[:32])
    started = time.perf_counter()
    encoder.embed_texts(texts)
    embedding_rate = len(texts) / (time.perf_counter() - started)
    print_report(
        {
            "replies": len(texts),
            "badges": badge_count,
            "replies_per_s": rate,
            "embedding_only_per_s": embedding_rate,
            "vs_embedding_only": rate / embedding_rate,
        }
    )
