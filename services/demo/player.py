"""Replay the sample stream in a loop, with new post and user ids on each iteration."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from kafka.errors import KafkaError
from msgspec.structs import replace

from threadcred.stream.cluster import Cluster
from threadcred.stream.events import Post
from threadcred.stream.producer import Producer, replay_events
from threadcred.stream.readers.files import read_path

log = logging.getLogger(__name__)

SAMPLE_PATH = Path(__file__).with_name("sample.jsonl")
DEMO_ID_PREFIX = "demo:"
PAUSE_SECONDS = 15.0
JOIN_TIMEOUT_SECONDS = 4.0


@contextmanager
def replay_sample_stream(cluster: Cluster) -> Iterator[None]:
    """Replay in a background thread. Exit this context before Kafka stops, or the producer blocks at exit."""
    stop_event = threading.Event()

    def run_replay_loop() -> None:
        while not stop_event.is_set():
            try:
                with Producer(cluster) as producer:
                    for event in replay_events(_generate_posts(datetime.now(UTC)), 1.0, producer.flush):
                        if stop_event.is_set():
                            return
                        producer.send(event)
            except KafkaError as error:
                log.warning("Kafka: %s; the sample stream will start again", error)
            stop_event.wait(PAUSE_SECONDS)

    thread = threading.Thread(target=run_replay_loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join(JOIN_TIMEOUT_SECONDS)


def _generate_posts(now: datetime) -> Iterator[Post]:
    """Yield the sample's posts, shifted in time to start at `now`, with ids that include `now`."""

    def make_unique_id(id_: str) -> str:
        return f"{DEMO_ID_PREFIX}{now:%Y%m%d%H%M%S}-{id_.removeprefix(DEMO_ID_PREFIX)}"

    posts = [post for post in read_path(SAMPLE_PATH) if isinstance(post, Post)]
    time_offset = now - min(post.created_at for post in posts)
    for post in posts:
        yield replace(
            post,
            id=make_unique_id(post.id),
            parent_id=post.parent_id and make_unique_id(post.parent_id),
            created_at=post.created_at + time_offset,
            author=post.author and replace(post.author, id=make_unique_id(post.author.id)),
        )
