"""Tutorial-style Faust agents. Each processes COUNT records, prints the elapsed seconds, and exits.

Run as `python -m benchmarks.baselines.agents empty|textbook COUNT`, with the servers in THREADCRED_* variables.
"""

import os
import sys
import tempfile
import time
from datetime import UTC, datetime
from typing import Any

import faust
import msgspec
import uvloop
from sqlalchemy import create_engine, make_url
from sqlalchemy.orm import DeclarativeBase, Mapped, Session

from threadcred.stream.cluster import Cluster
from threadcred.stream.events import Post
from threadcred.stream.graph import tables
from threadcred.stream.graph.comments import merge_event


class Base(DeclarativeBase):
    pass


class UserRow(Base):
    __table__ = tables.users


class PostRow(Base):
    __table__ = tables.posts
    story_id: Mapped[str]


class StoryRow(Base):
    __table__ = tables.stories
    comments: Mapped[int]
    pending_since: Mapped[datetime | None]


class ChangeRow(Base):
    __table__ = tables.changes


def store_post(session: Session, post: Post) -> None:
    """Insert `post` into ThreadCred's tables. Edits, deletions, floods and out-of-order replies are not handled."""
    if session.get(PostRow, post.id):
        return
    if post.author and not session.get(UserRow, post.author.id):
        session.add(UserRow(id=post.author.id))
    parent = post.parent_id and not post.root_id and session.get(PostRow, post.parent_id)
    row = merge_event(None, post, ())
    row.story_id = post.root_id or (parent.story_id if parent else post.id)
    session.add(PostRow(**msgspec.structs.asdict(row), read=True, shared=True))
    now = datetime.now(UTC)
    if story := session.get(StoryRow, row.story_id):
        story.comments, story.pending_since = story.comments + 1, story.pending_since or now
    else:
        session.add(StoryRow(id=row.story_id, comments=0, grew_at=now, pending_since=now))
    session.add(ChangeRow(story_id=row.story_id, post_id=post.id, place=row.place))


def main(kind: str, count: int) -> None:
    loop = uvloop.new_event_loop()
    engine = create_engine(make_url(os.environ["THREADCRED_DATABASE_URL"]).set(drivername="postgresql+psycopg"))
    broker = f"kafka://{os.environ['THREADCRED_BROKERS']}"
    credentials = faust.SASLCredentials(
        username=os.environ["THREADCRED_KAFKA_USERNAME"], password=os.environ["THREADCRED_KAFKA_PASSWORD"]
    )
    app = faust.App(
        kind, broker=broker, broker_credentials=credentials, loop=loop, datadir=tempfile.gettempdir(), web_enabled=False
    )

    @app.agent(app.topic(Cluster.comments_topic, value_serializer="raw"))
    async def consume_records(stream: Any) -> None:
        started, record_count = 0.0, 0
        async for value in stream:
            started = started or time.perf_counter()
            if kind == "textbook":
                with Session(engine, autoflush=False) as session, session.begin():
                    store_post(session, msgspec.json.decode(value, type=Post))
            if (record_count := record_count + 1) == count:
                print(time.perf_counter() - started, flush=True)
                os._exit(0)

    worker = faust.Worker(app, loop=loop, quiet=True, redirect_stdouts=False, loglevel="critical")
    worker.spinner = None
    worker.execute_from_commandline()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
