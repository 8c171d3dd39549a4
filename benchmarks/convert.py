"""Throughput and peak memory of `threadcred convert` for each input format."""

import csv
import gzip
import json
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import msgspec
import psutil

from benchmarks import data
from benchmarks.replay import COMMAND
from benchmarks.report import print_report
from threadcred.stream.events import Post

INPUT_MEGABYTES = 60  # each platform's capture is repeated to this size
CAPTURES = {
    "twitter_v1": "twitter_v1/stream_tweets.jsonl",
    "x_v2": "x_v2/noflat.jsonl",
    "bluesky": "bluesky_jetstream/v1_window.jsonl",
    "mastodon": "mastodon/status_reply.jsonl",
    "reddit": "reddit/thread_with_more.json",
}
MAPPING = {
    "fields": {"id": "post.id", "text": "post.text", "created_at": "post.created_at", "author_id": "post.author.id"}
}


@click.command()
@data.posts_option
@click.option(
    "--wire", type=click.Path(exists=True, path_type=Path), default=data.DATA_DIRECTORY / "wire", help="Captures."
)
def convert(posts: list[Post], wire: Path) -> None:
    """Measure records per second, including startup. Platform notices count as records, as they are parsed too."""
    metrics: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as directory:
        for name, arguments in _write_inputs(posts, wire, Path(directory)):
            started = time.perf_counter()
            with subprocess.Popen(
                [*COMMAND, "convert", *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE
            ) as child:
                assert child.stdout and child.stderr
                record_count, peak_bytes = 0, 0
                while chunk := child.stdout.read(2**20):
                    record_count, peak_bytes = (
                        record_count + chunk.count(b"\n"),
                        max(peak_bytes, psutil.Process(child.pid).memory_info().rss),
                    )
                stderr = child.stderr.read().decode()
            if child.returncode:
                raise click.ClickException(stderr)
            record_count += sum(int(number.replace(",", "")) for number in re.findall(r"Left out ([\d,]+)", stderr))
            metrics |= {
                f"{name}_per_s": record_count / (time.perf_counter() - started),
                f"{name}_mb": peak_bytes // 2**20,
            }
    print_report(metrics)


def _write_inputs(posts: Sequence[Post], wire: Path, directory: Path) -> Iterator[tuple[str, list[str]]]:
    def write_file(name: str, content: bytes) -> str:
        (directory / name).write_bytes(content)
        return str(directory / name)

    lines = b"".join(msgspec.json.encode(post) + b"\n" for post in posts)
    yield "events", [write_file("events.jsonl", lines)]
    yield "events_10_times", [write_file("events.jsonl", lines * 10)]
    yield "gzip", [write_file("events.jsonl.gz", gzip.compress(lines, 1))]
    yield "array", [write_file("events.json", msgspec.json.encode(posts))]
    with (directory / "events.csv").open("w", newline="", encoding="utf-8") as file:
        rows = (
            (
                post.id,
                post.text,
                post.created_at,
                post.parent_id,
                post.root_id,
                post.author and post.author.id,
                post.likes,
            )
            for post in posts
        )
        csv.writer(file).writerows([("id", "text", "created_at", "parent_id", "root_id", "author_id", "likes"), *rows])
    yield "csv", [file.name]
    mapped = b"".join(msgspec.json.encode({"post": post}) + b"\n" for post in posts)
    yield "mapped", [write_file("events.jsonl", mapped), "--map", write_file("map.json", json.dumps(MAPPING).encode())]
    for name, capture in CAPTURES.items():
        content = (wire / capture).read_bytes().strip()
        line = (content if capture.endswith(".jsonl") else json.dumps(json.loads(content)).encode()) + b"\n"
        yield name, [write_file("events.jsonl", line * (INPUT_MEGABYTES * 2**20 // len(line)))]
