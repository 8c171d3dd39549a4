"""The real API on a real database, behind an ASGI wrapper that records requests and can inject failures."""

import asyncio
import hashlib
import socket
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

import uvicorn
from sqlalchemy import text
from starlette.responses import Response

from tests.checks import wait_until
from tests.samples import make_post
from threadcred.services.api.app import create_app
from threadcred.services.badges import store
from threadcred.services.badges.schemas import Badge
from threadcred.stream.ingest.store import store_events


def get_story_id(name):
    """Return the story id for `name`. An integer is the status id of a post on X."""
    return f"x:{name}" if isinstance(name, int) else name


def hash_story_id(name):
    return hashlib.sha256(get_story_id(name).encode()).hexdigest()


def make_badge(name, level, **fields):
    defaults = {
        "reason": None,
        "rule": "r",
        "p_false": 0.1,
        "p_rumour": 0.7,
        "comments": 4,
        "evidence": None,
        "model": "m",
    }
    return Badge(id=get_story_id(name), level=level, scored_at=datetime.now(UTC), **defaults | fields)


@dataclass
class Request:
    path: str
    headers: dict[str, str]
    status: int | None = None


class Server:
    def __init__(self, engine):
        self.engine, self.url = engine, None
        self.requests = []
        self.failure = None  # "hang", or a (status, body) to return instead of calling the API
        self._app = create_app(engine, None)

    def replace_badges(self, levels):
        """Replace all stored badges with `levels`, a mapping from story to level."""
        self._store_missing_roots(map(get_story_id, levels))
        with self.engine.begin() as connection:
            connection.execute(text("DELETE FROM badges"))
            store.publish_badges(connection, [make_badge(name, level) for name, level in levels.items()])

    def publish(self, *badges):
        self._store_missing_roots(story_badge.id for story_badge in badges)
        with self.engine.begin() as connection:
            store.publish_badges(connection, badges)

    def _store_missing_roots(self, story_ids):
        """The badge store discards a badge whose root post is not stored."""
        with self.engine.connect() as connection:
            stored_ids = set(connection.scalars(text("SELECT id FROM posts")))
        if roots := [make_post(id_) for id_ in story_ids if id_ not in stored_ids]:
            store_events(self.engine, roots)

    def get_requests_for(self, name):
        return [
            request
            for request in self.requests
            if hash_story_id(name)[:3] in request.path.rpartition("/")[2].split(",")
        ]

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope["path"], {name.decode(): value.decode() for name, value in scope["headers"]})
        self.requests.append(request)

        async def send_and_record(message):
            request.status = message.get("status", request.status)
            await send(message)

        if self.failure == "hang":
            return await asyncio.sleep(60)
        return await (Response(self.failure[1], self.failure[0]) if self.failure else self._app)(
            scope, receive, send_and_record
        )


@contextmanager
def run_server(engine):
    server = Server(engine)
    with serve_app(server) as server.url:
        yield server


@contextmanager
def serve_app(app):
    """Serve `app` on a free loopback port in a background thread, and yield its URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        runner = uvicorn.Server(uvicorn.Config(app, log_config=None, interface="asgi3", timeout_graceful_shutdown=0))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=runner.run, args=([listener],), daemon=True)
        thread.start()
        try:
            wait_until(lambda: runner.started)
            yield url
        finally:
            runner.should_exit = True
            thread.join()
