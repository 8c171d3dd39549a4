"""Preview what a claim would match. The API has no encoder, so it sends requests to the worker through a table."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import JSON, BigInteger, Column, Connection, Row, Table, Text, text

from threadcred.services.badges.match_queue import CHANNEL
from threadcred.services.factchecks.tables import build_timestamp_column
from threadcred.stream.database import Id, encode_json, metadata, notify_listeners
from threadcred.stream.events import compute_digest

MAX_STORIES = 100

previews = Table(
    "previews",
    metadata,
    Column("key", BigInteger, primary_key=True, autoincrement=False),
    Column("claim", Text, nullable=False),
    Column("found", JSON),  # null until the worker has computed the results
    build_timestamp_column("asked_at"),
    Column("story_id", Id),  # set if the claim is this story's text
)

_DELETE_EXPIRED = text(
    "DELETE FROM previews WHERE asked_at < now() - interval '30 seconds' AND (found IS NOT NULL OR key <> :key)"
)
_INSERT_REQUEST = text(
    "INSERT INTO previews (key, claim, story_id) VALUES (:key, :claim, :story_id) ON CONFLICT DO NOTHING"
)
_STORED_RESULTS = text("SELECT found::text FROM previews WHERE key = :key")
_RESULTS_WITH_STORIES = text("""
    SELECT result.*, post.text, badge.level
    FROM json_to_recordset(CAST(:found AS json)) result (id text, likeness float8, why text, matches boolean)
    JOIN posts post ON post.id = result.id COLLATE "C" JOIN shown_badges badge ON badge.id = post.id
    WHERE post.text IS NOT NULL ORDER BY matches DESC, likeness DESC
""")
_PENDING_REQUEST = text("SELECT key, claim FROM previews WHERE found IS NULL ORDER BY asked_at DESC LIMIT 1")
_SAVE_RESULTS = text("UPDATE previews SET found = CAST(:found AS json), claim = '', asked_at = now() WHERE key = :key")


def request_preview(connection: Connection, claim: str, story_id: str | None = None) -> Sequence[Row[Any]] | None:
    """The stories nearest to `claim`, or None until the worker has computed them.

    `story_id` is the story that `claim` quotes, if any.
    """
    parameters = {"key": compute_digest(claim), "claim": claim, "story_id": story_id}
    connection.execute(_DELETE_EXPIRED, parameters)
    if connection.execute(_INSERT_REQUEST, parameters).rowcount:
        notify_listeners(connection, CHANNEL)
    results = connection.scalar(_STORED_RESULTS, parameters)
    return None if results is None else connection.execute(_RESULTS_WITH_STORIES, {"found": results}).all()


def get_pending_preview(connection: Connection) -> Row[Any] | None:
    return connection.execute(_PENDING_REQUEST).first()


def save_preview(connection: Connection, key: int, results: Sequence[dict[str, object]]) -> None:
    connection.execute(_SAVE_RESULTS, {"key": key, "found": encode_json(results)})


def delete_previews(connection: Connection, story_ids: list[str]) -> None:
    connection.execute(text("DELETE FROM previews WHERE story_id = ANY(:ids)"), {"ids": story_ids})


def invalidate_previews(connection: Connection) -> None:
    connection.execute(text("DELETE FROM previews WHERE found IS NOT NULL"))
