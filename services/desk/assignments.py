"""Assign each claim to at most one reviewer. An assignment of a story covers every member of its queue entry."""

from datetime import timedelta

from sqlalchemy import Connection, text

from threadcred.services.desk.tables import assignments
from threadcred.stream.errors import InputError

ASSIGNMENT_TTL = timedelta(minutes=3)  # an open page renews it each minute

_OTHER_ASSIGNEE = text("""
    SELECT reviewer FROM holds WHERE reviewer <> :reviewer AND expires_at > now() AND (
        story_id = :id OR EXISTS (SELECT FROM queue WHERE :id = ANY(members) AND holds.story_id = ANY(members)))
""")
_UPSERT_ASSIGNMENT = text("""
    INSERT INTO holds VALUES (:reviewer, :id, now() + :ttl)
    ON CONFLICT (reviewer) DO UPDATE SET story_id = excluded.story_id, expires_at = excluded.expires_at
""")


def lock_assignments(connection: Connection) -> None:
    """Lock the table until commit. Reviewers write rarely, so serializing their writes costs nothing."""
    connection.execute(text("LOCK holds IN EXCLUSIVE MODE"))


def find_other_assignee(connection: Connection, reviewer: str, story_id: str) -> str | None:
    assignee: str | None = connection.scalar(_OTHER_ASSIGNEE, {"reviewer": reviewer, "id": story_id})
    return assignee


def assign_story(connection: Connection, reviewer: str, story_id: str) -> None:
    """Assign `story_id` to `reviewer`. Raises InputError if its claim is assigned to another reviewer."""
    lock_assignments(connection)
    if assignee := find_other_assignee(connection, reviewer, story_id):
        raise InputError(f"this claim is with {assignee}, who is reviewing it now")
    connection.execute(_UPSERT_ASSIGNMENT, {"reviewer": reviewer, "id": story_id, "ttl": ASSIGNMENT_TTL})


def release_assignment(connection: Connection, reviewer: str) -> None:
    connection.execute(assignments.delete().where(assignments.c.reviewer == reviewer))
