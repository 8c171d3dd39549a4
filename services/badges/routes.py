"""Public routes: badges by id, and levels by hash prefix for clients that do not disclose the id."""

import hashlib
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Path, Response
from pydantic import BaseModel, Field

from threadcred.services.badges import lookups
from threadcred.services.badges.schemas import Badge, Level, Reasons
from threadcred.services.runtime.connection_pool import Pool
from threadcred.stream.links import MAX_RAW_URL_LENGTH

MAX_IDS = 1000
MAX_PREFIXES = 64
_PREFIXES_PATTERN = f"^[0-9a-fA-F]{{3,8}}(,[0-9a-fA-F]{{3,8}}){{0,{MAX_PREFIXES - 1}}}$"


class BadgeRequest(BaseModel):
    ids: list[Annotated[str, Field(max_length=MAX_RAW_URL_LENGTH)]] = Field(max_length=MAX_IDS, examples=[["x:20"]])


class ReasonsRequest(BaseModel):
    id: str = Field(max_length=MAX_RAW_URL_LENGTH, examples=["x:20"])


class Badges(BaseModel):
    badges: dict[str, Badge | None] = Field(description="Null for an id that is not a scored story's.")
    age_seconds: dict[str, int] = Field(
        default={}, description="Since each badge that was found last changed its score."
    )


class Bucket(BaseModel):
    levels: dict[str, Level] = Field(
        description="By the SHA-256 of each story's id, and of each of its aliases, in hex."
    )


def create_router(pool: Pool) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["badges"])

    @routes.post(
        "/badges", operation_id="badges_v1_badges_post", summary="The badges of these stories", response_model=Badges
    )
    async def get_badges(request: BadgeRequest) -> Response:
        return Response(await lookups.fetch_badges(pool, request.ids), media_type="application/json")

    # The id is in the request body, so that it does not appear in proxy access logs.
    @routes.post(
        "/reasons",
        operation_id="reasons_v1_reasons_post",
        summary="A badge, with how its score moved",
        responses={404: {"description": "No badge"}},
    )
    async def get_reasons(request: ReasonsRequest) -> Reasons:
        if reasons := await lookups.fetch_reasons(pool, request.id):
            return Reasons(**reasons)
        raise HTTPException(404, "No story with this id has a badge.")

    @routes.get(
        "/buckets/{prefixes}",
        operation_id="bucket_v1_buckets__prefixes__get",
        summary="The level of every story whose id's SHA-256 starts with one of these prefixes",
        response_model=Bucket,
        responses={304: {"description": "No level has changed since the ETag in If-None-Match"}},
    )
    async def get_buckets(
        prefixes: Annotated[
            str, Path(pattern=_PREFIXES_PATTERN, description=f"Up to {MAX_PREFIXES}, with commas between.")
        ],
        if_none_match: Annotated[str, Header()] = "",
    ) -> Response:
        body = await lookups.fetch_buckets(pool, prefixes.lower().split(","))
        etag = f'"{hashlib.sha256(body).hexdigest()[:24]}"'
        headers = {"ETag": etag, "Cache-Control": "no-cache"}
        if etag in if_none_match:  # a substring test also matches a list of ETags, or one that a proxy marked weak
            return Response(status_code=304, headers=headers)
        return Response(body, media_type="application/json", headers=headers)

    return routes
