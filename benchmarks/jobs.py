"""Duration of the long-running commands, on a small input and on one ten times as large."""

import asyncio
import csv
import os
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, count, islice
from pathlib import Path

import click
import msgspec
from aiohttp import web
from aiohttp.test_utils import TestServer

from benchmarks import data, database_seeding, stacks
from benchmarks.replay import COMMAND
from benchmarks.report import print_report
from threadcred.services.accounts.store import INITIAL_ADMIN_NAME
from threadcred.services.desk.reviews import rate_story
from threadcred.services.factchecks.verdicts import Verdict
from threadcred.services.local.stack import build_environment
from threadcred.services.runtime.processes import LOOPBACK
from threadcred.stream.events import Post
from threadcred.stream.readers.platforms.bluesky import POST_COLLECTION

FRAMES_PER_STORY = 100


@click.command()
@data.posts_option
@click.option("--stories", default=120, show_default=True, help="Stories in the small input.")
def jobs(posts: list[Post], stories: int) -> None:
    """Report seconds, including startup. Each training run has an empty cache, one epoch and synthetic labels."""
    metrics: defaultdict[str, list[float]] = defaultdict(list)
    for size in (stories, 10 * stories):
        with tempfile.TemporaryDirectory() as directory:
            timings = chain(
                _time_training(data.sample_stories(posts, size), Path(directory)),
                _time_feeds(posts, size, Path(directory)),
            )
            for name, seconds in timings:
                click.echo(f"{name}, {size:,} stories: {seconds:.0f} s", err=True)
                metrics[name].append(seconds)
    print_report({name: f"{small:.0f} -> {large:.0f}" for name, (small, large) in metrics.items()})


def _time_training(posts: Sequence[Post], directory: Path) -> Iterator[tuple[str, float]]:
    def time_command(name: str, *arguments: str, settings: Mapping[str, str]) -> tuple[str, float]:
        command, started = [*COMMAND, name, *arguments, "--epochs=1", f"--cache={name}"], time.perf_counter()
        result = subprocess.run(command, cwd=directory, env={**os.environ, **settings}, capture_output=True, text=True)
        if result.returncode:
            raise click.ClickException(result.stderr[-1000:])
        return name, time.perf_counter() - started

    is_false = {post.id: any(map(str.isdigit, post.text[:60])) for post in posts if post.anchor_id is None}
    (directory / "events.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(posts))
    with (directory / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("id", "label"), *is_false.items()])
    for name in ("train", "evaluate"):
        yield time_command(name, "events.jsonl", "--labels=labels.csv", settings={})

    with stacks.run_full_stack() as (bench, _):
        bench.time_pipeline(posts)
        bench.wait_until(lambda: not bench.query_scalar(database_seeding.MATCH_BACKLOG_QUERY), 0.2)
        bench.stop_process("desk")  # otherwise it would learn from the verdicts too
        for id_, label in is_false.items():
            with bench.engine.begin() as connection:
                verdict = Verdict("false" if label else "true", "", "Checked", "https://checks.example/", "Checks")
                rate_story(connection, INITIAL_ADMIN_NAME, verdict, id_, None, None)
        yield time_command("retrain", settings=build_environment(bench.stack.servers))


def _time_feeds(posts: Sequence[Post], stories: int, directory: Path) -> Iterator[tuple[str, float]]:
    post_stream = chain.from_iterable(data.copy_with_suffix(posts, f"r{number}") for number in count())
    frames = [_encode_frame(post) for post in islice(post_stream, stories * FRAMES_PER_STORY)]
    with stacks.run_benchmark_servers() as bench:
        for filter_flags in ([], ["--word=police"]):
            flags = [f"--state={directory / str(len(filter_flags))}", *filter_flags]
            seconds = asyncio.run(_time_connector(frames, flags, os.environ | build_environment(bench.stack.servers)))
            yield " ".join(["connect bluesky", *filter_flags]), seconds


async def _time_connector(frames: Sequence[str], flags: Sequence[str], environment: dict[str, str]) -> float:
    """Return the seconds until the connector has read `frames` from a fake Jetstream and stored them in Kafka."""

    async def stream_frames(request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(timeout=3600, compress=False)
        await socket.prepare(request)
        for frame in frames:
            await socket.send_str(frame)
        await socket.close()  # the client acknowledges the close only after the last frame
        connector.terminate()
        return socket

    app = web.Application()
    app.router.add_get("/subscribe", stream_frames)
    async with TestServer(app, host=LOOPBACK) as server:
        command = [*COMMAND, "connect", "bluesky", f"--url={server.make_url('/subscribe')}", "--bluesky-api=none"]
        started = time.perf_counter()
        connector = await asyncio.create_subprocess_exec(*command, *flags, env=environment)
        if await connector.wait():
            raise click.ClickException("the connector failed")
        return time.perf_counter() - started


def _encode_frame(post: Post) -> str:
    """Encode `post` as a Jetstream frame. All posts share one account, as a root's URI contains its author."""
    record: dict[str, object] = {"$type": POST_COLLECTION, "text": post.text, "createdAt": post.created_at}
    if post.anchor_id:
        root = {"uri": f"at://did:plc:all/{POST_COLLECTION}/{post.anchor_id}"}
        record["reply"] = {"root": root, "parent": root}
    commit = {"operation": "create", "collection": POST_COLLECTION, "rkey": post.id, "record": record}
    time_us = int(post.created_at.timestamp()) * 10**6
    return msgspec.json.encode({"did": "did:plc:all", "time_us": time_us, "kind": "commit", "commit": commit}).decode()
