"""Readers' anonymous reports of a wrong badge. A dispute lists the story for reviewers, and changes no badge."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, text

from threadcred.services.desk.tables import disputes

MAX_NOTES = 5
MAX_LISTED = 10

_ADD_DISPUTE = text(f"""
    INSERT INTO disputes SELECT id, 1, array_remove(ARRAY[CAST(:note AS text)], '') FROM badges WHERE id = :id
    FOR KEY SHARE
    ON CONFLICT (story_id) DO UPDATE
        SET count = disputes.count + 1, notes = (excluded.notes || disputes.notes)[1:{MAX_NOTES}]
""")
_MOST_DISPUTED = text(f"""
    SELECT dispute.story_id, count, notes, first_at, post.text, badge.level
    FROM (SELECT * FROM disputes ORDER BY count DESC, first_at LIMIT {MAX_LISTED}) dispute
    JOIN posts post ON post.id = dispute.story_id JOIN shown_badges badge ON badge.id = post.id
    ORDER BY count DESC, first_at
""")


def add_dispute(connection: Connection, story_id: str | None, note: str) -> bool:
    """Record a dispute of `story_id`. Returns False if the story has no badge."""
    return bool(connection.execute(_ADD_DISPUTE, {"id": story_id, "note": note}).rowcount)


def list_most_disputed(connection: Connection) -> Sequence[Row[Any]]:
    return connection.execute(_MOST_DISPUTED).all()


def get_dispute(connection: Connection, story_id: str) -> Row[Any] | None:
    return connection.execute(disputes.select().where(disputes.c.story_id == story_id)).first()


def close_dispute(connection: Connection, story_id: str) -> bool:
    return bool(connection.execute(disputes.delete().where(disputes.c.story_id == story_id)).rowcount)
