"""The queue of stories whose badge may quote text that has since been deleted, edited, moved or hidden."""

from collections.abc import Collection

from sqlalchemy import BigInteger, Boolean, Column, Connection, Identity, Table, text

from threadcred.stream.database import IDS, Id, bind_ids, metadata, notify_listeners

CHANNEL = "threadcred_quote_checks"

quote_checks = Table(
    "quote_checks",
    metadata,
    Column("number", BigInteger, Identity(), primary_key=True),
    Column("story_id", Id, nullable=False),
    Column("rescore", Boolean, nullable=False),  # a quote may be allowed again, and only the scorer can restore it
)

_ENQUEUE = text(f"INSERT INTO quote_checks (story_id, rescore) SELECT unnest({IDS}), :rescore")
_DEQUEUE = text("""
    DELETE FROM quote_checks WHERE number = ANY(ARRAY(
        SELECT number FROM quote_checks ORDER BY number LIMIT :limit FOR UPDATE SKIP LOCKED))
    RETURNING story_id, rescore, (SELECT article_id FROM posts WHERE id = quote_checks.story_id)
""")


def enqueue_stories(connection: Connection, story_ids: Collection[str], *, rescore: bool = False) -> None:
    if story_ids:
        connection.execute(_ENQUEUE, bind_ids(story_ids) | {"rescore": rescore})
        notify_listeners(connection, CHANNEL)


def dequeue_stories(connection: Connection, limit: int) -> dict[str, bool]:
    """Remove up to `limit` entries, and return `rescore` by story id for their stories and linked articles.

    A rollback restores the entries.
    """
    entries: dict[str, bool] = {}
    for story_id, rescore, article_id in connection.execute(_DEQUEUE, {"limit": limit}):
        for id_ in filter(None, (story_id, article_id)):
            entries[id_] = rescore or entries.get(id_, False)
    return entries
