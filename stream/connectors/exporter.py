"""Serve a connector's metrics on a separate port. Unlike the other processes, it has no database to store them in."""

import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web
from prometheus_client import generate_latest


class Exporter(NamedTuple):
    host: str
    port: int
    token: str

    @asynccontextmanager
    async def serve_metrics(self) -> AsyncIterator[None]:
        """Serve /metrics to requests with the bearer `token`, for the duration of the context."""

        async def handle_scrape(request: web.Request) -> web.Response:
            authorization = request.headers.get("Authorization", "").encode(errors="replace")
            if not hmac.compare_digest(authorization, f"Bearer {self.token}".encode()):
                raise web.HTTPUnauthorized(headers={"WWW-Authenticate": "Bearer"})
            return web.Response(body=generate_latest(), content_type="text/plain")

        app = web.Application()
        app.router.add_get("/metrics", handle_scrape)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, self.host, self.port).start()
            yield
        finally:
            await runner.cleanup()
