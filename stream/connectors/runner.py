"""Run a connector. After a Kafka error it restarts from the last checkpoint, so no event is skipped."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import AbstractAsyncContextManager, closing, nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import Any, cast

from kafka.errors import KafkaError
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_fixed

from threadcred.stream.cluster import Cluster
from threadcred.stream.connectors.exporter import Exporter
from threadcred.stream.connectors.state import State
from threadcred.stream.connectors.thread_tracking import ThreadFollower
from threadcred.stream.errors import InputError
from threadcred.stream.producer import Producer

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 0.5
CHECKPOINTS_PER_REPORT = 60
FETCH_SECONDS = 1.0
KAFKA_RETRY_SECONDS = 5.0

Job = Coroutine[Any, Any, None]
Feed = Callable[[State, Producer], AbstractAsyncContextManager[tuple[ThreadFollower, Iterable[Job]]]]


def run_connector(feed: Feed, find_cluster: Callable[[], Cluster], state_file: Path, exporter: Exporter | None) -> None:
    """Run `feed` until SIGINT or SIGTERM.

    Raises InputError if the service refuses a request, and KafkaError if the first connection to Kafka fails.
    """

    async def run_until_signal() -> None:
        task = asyncio.create_task(run_feed(feed, find_cluster, state_file))
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signal_number, task.cancel)
        async with exporter.serve_metrics() if exporter else nullcontext():
            with suppress(asyncio.CancelledError):
                await task

    asyncio.run(run_until_signal())


async def run_feed(feed: Feed, find_cluster: Callable[[], Cluster], state_file: Path) -> None:
    """Run `feed` until canceled. After the first connection to Kafka, each KafkaError restarts it from `state_file`."""
    cluster, has_started = find_cluster(), False
    task = cast(asyncio.Task[None], asyncio.current_task())  # a KafkaError during cancellation must not restart it
    retrying = AsyncRetrying(
        retry=retry_if_exception(lambda error: has_started and isinstance(error, KafkaError) and not task.cancelling()),
        wait=wait_fixed(KAFKA_RETRY_SECONDS),
        before_sleep=_log_restart,
    )
    async for attempt in retrying:
        if has_started:
            with suppress(InputError):  # a local stack restarts on other ports, and cannot be found while it is down
                cluster = find_cluster()
        with attempt, closing(State(state_file)) as state, Producer(cluster) as producer:
            has_started = True
            async with feed(state, producer) as (follower, jobs):
                await _run_jobs(follower, jobs)


async def fetch_roots(
    follower: ThreadFollower, batch_size: int, fetch_posts: Callable[[list[str]], Awaitable[object]]
) -> None:
    """Pass the ids of missing roots to `fetch_posts`, up to `batch_size` at a time, forever."""
    while True:
        if root_ids := follower.get_missing_roots(batch_size):
            await fetch_posts(root_ids)
            follower.finish_fetch(root_ids)
        await asyncio.sleep(FETCH_SECONDS)


async def _run_jobs(follower: ThreadFollower, jobs: Iterable[Job]) -> None:
    """Run `jobs` with periodic checkpoints. No job may await between sending a frame and advancing the cursor."""

    async def save_checkpoints() -> None:
        for checkpoint_count in count(1):
            await asyncio.sleep(CHECKPOINT_SECONDS)
            follower.save_checkpoint()
            if checkpoint_count % CHECKPOINTS_PER_REPORT == 0:
                _log_counts(follower)

    try:
        async with asyncio.TaskGroup() as group:
            for job in (*jobs, save_checkpoints()):
                group.create_task(job)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    except asyncio.CancelledError:
        follower.save_checkpoint()
        _log_counts(follower)
        raise


def _log_restart(retry_state: RetryCallState) -> None:
    error = retry_state.outcome and retry_state.outcome.exception()
    log.warning("Kafka: %s; restarting from the last acknowledged cursor", error)


def _log_counts(follower: ThreadFollower) -> None:
    counts = ", ".join(f"{total:,} {name}" for name, total in sorted(follower.counts.items()) if total)
    log.info("So far: %s", counts or "nothing")
