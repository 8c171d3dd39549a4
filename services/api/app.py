"""The FastAPI application."""

from asyncio import Semaphore
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import NamedTuple

from fastapi import FastAPI
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles
from sqlalchemy import Engine
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from threadcred.services.accounts import routes as accounts
from threadcred.services.api import errors, health
from threadcred.services.badges import routes as badges
from threadcred.services.dashboard import pages as dashboard_pages
from threadcred.services.dashboard import routes as dashboard
from threadcred.services.demo import routes as demo_page
from threadcred.services.desk import pages as desk_pages
from threadcred.services.desk import public_routes as disputes
from threadcred.services.desk import routes as desk
from threadcred.services.runtime.connection_pool import Pool
from threadcred.services.web import requests
from threadcred.services.web.limits import RateLimitMiddleware
from threadcred.services.web.pages import STATIC_DIRECTORY
from threadcred.stream.cluster import Cluster
from threadcred.stream.readers.payloads import DEFAULT_FORMATS, Formats

MAX_BODY_BYTES = 2**20


class Options(NamedTuple):
    demo: bool = False
    rate_limit: int = 0  # requests per minute per client address; 0 disables the limit
    publisher: str = "ThreadCred"
    formats: Formats = DEFAULT_FORMATS  # for retrying dead letters


def create_app(engine: Engine, cluster: Cluster | None, options: Options = Options()) -> FastAPI:  # noqa: B008
    """Create the application. If `cluster` is None, it has only the public routes and needs only Postgres."""
    pool = Pool(engine)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with pool.connections:
            yield

    app = FastAPI(
        title="ThreadCred",
        summary="Credibility badges for stories on social media",
        version=version("threadcred"),
        redoc_url=None,
        lifespan=lifespan,
    )
    app.state.engine, app.state.transaction_semaphore = engine, Semaphore(requests.MAX_CONCURRENT_TRANSACTIONS)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)
    app.add_middleware(RateLimitMiddleware, per_minute=options.rate_limit)
    errors.register_error_handlers(app)
    for routes in (badges.create_router(pool), disputes.build_router(), health.create_router(engine, cluster)):
        app.include_router(routes)
    if cluster:
        app.mount(
            "/static", StaticFiles(directory=STATIC_DIRECTORY, follow_symlink=True)
        )  # editable installs use symlinks
        for routes in (
            accounts.create_router(),
            dashboard.create_router(engine, options.formats),
            desk.build_router(options.publisher),
        ):
            app.include_router(routes)
        app.include_router(dashboard_pages.routes)
        app.include_router(desk_pages.routes)
    if options.demo:
        app.include_router(demo_page.create_router(engine))

    @app.get("/", include_in_schema=False)
    async def redirect_to_start_page() -> RedirectResponse:
        return RedirectResponse("demo/" if options.demo else "home" if cluster else "docs")

    return app
