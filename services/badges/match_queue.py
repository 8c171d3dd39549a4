"""The match queue: stories that are new, edited, deleted or similar to a changed verdict, and must be matched again."""

from collections.abc import Iterable, Mapping

from sqlalchemy import BigInteger, Column, Connection, Identity, Index, Table, text

from threadcred.stream.database import Id, force_index_scans, metadata, notify_listeners

CHANNEL = "threadcred_desk"

match_queue = Table(
    "inbox",
    metadata,
    Column("story_id", Id, primary_key=True),
    Column("number", BigInteger, Identity(), nullable=False),  # a sequence number, renewed on each enqueue
    Index("inbox_number", "number"),
)

_ENQUEUE = text("""
    INSERT INTO inbox (story_id) SELECT unnest(CAST(:ids AS text[]))
    ON CONFLICT (story_id) DO UPDATE SET number = excluded.number
""")
_NEWEST_ENTRIES = text("SELECT story_id, number FROM inbox ORDER BY number DESC LIMIT :limit")
# The primary key gives an index lookup even without statistics. `number` alone is not known to be unique.
_ACKNOWLEDGE = text("DELETE FROM inbox WHERE story_id = ANY(:ids) AND number = ANY(CAST(:numbers AS bigint[]))")


def enqueue_stories(connection: Connection, story_ids: Iterable[str]) -> None:
    """Add `story_ids` to the queue, which is last in, first out."""
    if ids := list(dict.fromkeys(story_ids)):
        connection.execute(_ENQUEUE, {"ids": ids})
        notify_listeners(connection, CHANNEL)


def peek_stories(connection: Connection, limit: int) -> dict[str, int]:
    """Up to `limit` story ids with their sequence numbers, newest first.

    A new story, or a new verdict's matches, therefore go ahead of any backlog. It calls `force_index_scans`, which
    lasts for the rest of the transaction.
    """
    force_index_scans(connection)
    return dict(connection.execute(_NEWEST_ENTRIES, {"limit": limit}).all())


def acknowledge_stories(connection: Connection, batch: Mapping[str, int]) -> None:
    """Remove a `batch` from `peek_stories`. A story that was enqueued again in the meantime stays queued."""
    connection.execute(_ACKNOWLEDGE, {"ids": list(batch), "numbers": list(batch.values())})
