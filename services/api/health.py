"""Liveness, readiness and feed status routes."""

from typing import Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field
from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from threadcred.services.dashboard import problems, system_metrics
from threadcred.services.runtime import heartbeats
from threadcred.stream import topics
from threadcred.stream.cluster import Cluster
from threadcred.stream.ingest import ledger


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Readiness(BaseModel):
    status: Literal["ok", "not ready"]
    checks: dict[str, bool] = Field(examples=[{"postgres": True, "kafka": True, "ingest": True, "scorer": False}])


class Feed(BaseModel):
    working: bool = Field(description="Whether an ingest worker and a scorer are making progress.")
    quiet_seconds: float | None = Field(description="Since the last record came in. Null if none has.")


def create_router(engine: Engine, cluster: Cluster | None) -> APIRouter:
    """Create the health routes. If `cluster` is None, the API serves only badges, and readiness needs only Postgres."""
    routes = APIRouter(tags=["health"])  # each route's `name` determines its OpenAPI operation id

    @routes.get("/healthz", name="health", summary="The process is alive")
    async def get_health() -> Health:
        return Health()

    @routes.get("/v1/feed", name="feed", summary="Whether badges are being kept up to date")
    def get_feed_status() -> Feed:
        with engine.connect() as connection:
            working = heartbeats.get_working_roles(connection) >= set(heartbeats.PIPELINE_ROLES)
            return Feed(working=working, quiet_seconds=ledger.get_idle_seconds(connection))

    @routes.get(
        "/readyz",
        name="readiness",
        summary="Events can flow from Kafka to a badge",
        responses={503: {"model": Readiness}},
    )
    def get_readiness(response: Response) -> Readiness:
        try:
            with engine.connect() as connection:
                roles = heartbeats.get_working_roles(connection)
                if cluster and problems.is_ingest_stalled(system_metrics.read_latest_sample(connection)):
                    roles.discard("ingest")
        except SQLAlchemyError:
            roles = None
        checks = {"postgres": roles is not None}
        if cluster:
            checks["kafka"] = topics.has_input_topic(cluster)
            checks |= {role: role in (roles or ()) for role in heartbeats.PIPELINE_ROLES}
        response.status_code = 200 if all(checks.values()) else 503
        return Readiness(status="ok" if all(checks.values()) else "not ready", checks=checks)

    return routes
