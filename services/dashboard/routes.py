"""The operators' API routes, and the Prometheus endpoint."""

import logging
from collections import Counter
from itertools import islice

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel, Field
from sqlalchemy import Engine

from threadcred.services.accounts.access import REQUIRE_ADMIN, REQUIRE_MONITOR, Admin
from threadcred.services.badges import warning_switch
from threadcred.services.dashboard import system_metrics
from threadcred.services.dashboard.exposition import DeploymentCollector
from threadcred.services.runtime import heartbeats
from threadcred.services.scorer import leases, model_registry
from threadcred.services.web.requests import Database, IdOrUrl
from threadcred.stream.ingest import retry
from threadcred.stream.readers.payloads import Formats

log = logging.getLogger(__name__)

MAX_RETRY_PAGES = 100


class Warnings(BaseModel):
    withdrawn: bool


class Letter(BaseModel):
    id: str = Field(pattern="^[0-9a-f]{64}$")


class Letters(BaseModel):
    id: str = Field(default="", pattern="^([0-9a-f]{64})?$", description="Without it, the oldest 10,000.")


class Retried(BaseModel):
    read: int
    unreadable: int


class StoryId(BaseModel):
    id: IdOrUrl


class InUse(BaseModel):
    model: str


def create_router(engine: Engine, formats: Formats) -> APIRouter:
    routes = APIRouter(tags=["operations"])  # a route's `name` determines its OpenAPI operation id

    @routes.get(
        "/metrics", name="metrics", summary="For Prometheus", response_class=Response, dependencies=[REQUIRE_MONITOR]
    )
    def get_metrics(connection: Database) -> Response:
        collector = DeploymentCollector(
            system_metrics.read_latest_sample(connection), heartbeats.list_recent_workers(connection)
        )
        return Response(collector.render_text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @routes.post(
        "/v1/ops/warnings",
        name="warnings",
        status_code=204,
        summary="Withdraw every automatic warning, or show them again",
    )
    def set_warnings(body: Warnings, admin: Admin, connection: Database) -> None:
        warning_switch.set_switch(connection, withdrawn=body.withdrawn, changed_by=admin.name)
        log.warning("%s %s the warnings", admin.name, "withdrew" if body.withdrawn else "restored")

    @routes.post(
        "/v1/ops/dead-letters/retry",
        name="retry_letters",
        summary="Read dead letters again",
        dependencies=[REQUIRE_ADMIN],
    )
    def retry_dead_letters(body: Letters) -> Retried:
        pages = islice(retry.iter_pages(engine, body.id), MAX_RETRY_PAGES)
        counts = sum((retry.retry_page(engine, page, formats) for page in pages), Counter[str]())
        return Retried(read=counts["read"], unreadable=counts["kept"])

    @routes.post(
        "/v1/ops/dead-letters/drop", name="drop_letter", status_code=204, summary="Delete a dead letter for good"
    )
    def drop_dead_letter(body: Letter, admin: Admin, connection: Database) -> None:
        retry.drop_page(connection, next(retry.iter_pages(engine, body.id), []))
        log.info("%s dropped the dead letter %s", admin.name, body.id[:12])

    @routes.post(
        "/v1/ops/set-aside/retry", status_code=204, summary="Score a story again", dependencies=[REQUIRE_ADMIN]
    )
    def retry_story(body: StoryId, connection: Database) -> None:
        leases.retry_story(connection, body.id)

    @routes.post("/v1/ops/model/rollback", name="rollback", summary="Go back to the model before the one in use")
    def roll_back_model(admin: Admin, connection: Database) -> InUse:
        name = model_registry.roll_back_model(connection)
        log.warning("%s rolled back to %s", admin.name, name)
        return InUse(model=name)

    return routes
