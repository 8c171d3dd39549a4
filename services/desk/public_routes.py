"""The desk's only public route: readers' disputes."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Request
from pydantic import BaseModel, Field

from threadcred.services.desk import disputes
from threadcred.services.stories.search import resolve_story_id
from threadcred.services.web.limits import RateLimiter, get_client_key
from threadcred.services.web.requests import Database, IdOrUrl, LongText

DISPUTES_PER_HOUR = 10  # per client address


class Dispute(BaseModel):
    id: IdOrUrl = Field(examples=["x:20"])
    note: Annotated[LongText, Field(max_length=500)] = ""


def build_router() -> APIRouter:
    routes, rate_limiter = APIRouter(tags=["badges"]), RateLimiter(DISPUTES_PER_HOUR, 3600)

    @routes.post("/v1/disputes", name="dispute", status_code=204, summary="Tell the reviewers that a badge is wrong")
    def create_dispute(body: Dispute, request: Request, connection: Database) -> None:
        rate_limiter.acquire(get_client_key(request.scope))
        if not disputes.add_dispute(connection, resolve_story_id(connection, body.id), body.note):
            raise HTTPException(404, "No story with this id has a badge.")

    return routes
