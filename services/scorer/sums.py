"""Delete the sums of expired stories. Unlike `results`, it imports no model, so ingest's retention can call it."""

from collections.abc import Collection

from sqlalchemy import Connection, delete

from threadcred.services.scorer.tables import story_sums
from threadcred.stream.database import match_ids


def delete_sums(connection: Connection, story_ids: Collection[str]) -> None:
    connection.execute(delete(story_sums).where(match_ids(story_sums.c.story_id, story_ids)))
