"""The demo's page and its posts. The page gets its badges from the public route, as any client would."""

from pathlib import Path
from typing import Literal

from fastapi import APIRouter
from fastapi.responses import FileResponse
from pydantic import BaseModel
from sqlalchemy import Engine

from threadcred.services.demo.player import DEMO_ID_PREFIX
from threadcred.stream.graph import story_queries

_DIRECTORY = Path(__file__).parent
_HEADERS = {"Content-Security-Policy": "default-src 'self'; img-src data:", "Cache-Control": "no-cache"}

MAX_STORIES, MAX_REPLIES = 6, 2


class Story(BaseModel):
    id: str
    text: str
    replies: list[str]  # newest first


def create_router(engine: Engine) -> APIRouter:
    routes = APIRouter(prefix="/demo", include_in_schema=False)

    @routes.get("/")
    def get_page() -> FileResponse:
        return FileResponse(_DIRECTORY / "page.html", headers=_HEADERS)

    @routes.get("/stories")
    def list_stories() -> list[Story]:
        # Select only the sample's posts: the page is public, and must not expose real posts sent to this stack.
        with engine.connect() as connection:
            rows = story_queries.list_stories_by_prefix(connection, DEMO_ID_PREFIX, MAX_STORIES, MAX_REPLIES)
        return [Story(**row) for row in rows]

    @routes.get("/levels.json")
    def get_levels() -> FileResponse:
        return FileResponse(_DIRECTORY.parent / "badges" / "levels.json", headers=_HEADERS)

    @routes.get("/{name}")
    def get_asset(name: Literal["page.css", "page.js"]) -> FileResponse:
        return FileResponse(_DIRECTORY / name, headers=_HEADERS)

    return routes
