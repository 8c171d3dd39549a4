"""Count the replies whose parent is not in a stream of events, in any order and in bounded memory."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator

import msgspec

from threadcred.stream.events import Article, Delete, Event, Post

BATCH_SIZE = 10_000

_SCHEMA = """
    CREATE TABLE id_batches (ids TEXT);
    CREATE TABLE unresolved (id TEXT, reply_count INTEGER);
"""
_COUNT_ORPHANS = """
    SELECT coalesce(sum(reply_count), 0), min(id) FROM unresolved
    WHERE id NOT IN (SELECT value FROM id_batches, json_each(ids) WHERE value IN (SELECT id FROM unresolved))
"""


class OrphanCounter:
    """An orphan is a reply whose `root_id`, or `parent_id` if it has none, is no post's id or alias.

    Most replies are resolved within their batch. The ids then go to a temporary SQLite database, which spills to disk.
    """

    def __init__(self) -> None:
        self.reply_count = 0
        self._ids: list[str] = []
        self._anchor_ids: list[str] = []
        self._database = sqlite3.connect("")
        self._database.executescript(_SCHEMA)

    def observe_events(self, events: Iterable[Event]) -> Iterator[Event]:
        """Yield `events` unchanged."""
        ids, anchor_ids = self._ids, self._anchor_ids
        for event in events:
            if isinstance(event, Post):
                ids.append(event.id)
                if event.aliases:
                    ids += event.aliases
                if anchor_id := event.anchor_id:
                    anchor_ids.append(anchor_id)
            elif isinstance(event, Article | Delete):
                ids.append(event.post_id)
            if len(ids) >= BATCH_SIZE:
                self._flush_batch()
            yield event

    def count_orphans(self) -> tuple[int, str | None]:
        """Return the number of orphans so far, and one of the ids that they name."""
        self._flush_batch()
        orphan_count, missing_id = self._database.execute(_COUNT_ORPHANS).fetchone()
        return orphan_count, missing_id

    def close(self) -> None:
        self._database.close()

    def _flush_batch(self) -> None:
        known_ids = set(self._ids)
        unresolved = Counter([id_ for id_ in self._anchor_ids if id_ not in known_ids])
        with self._database:
            self._database.execute("INSERT INTO id_batches VALUES (?)", [msgspec.json.encode(self._ids).decode()])
            self._database.executemany("INSERT INTO unresolved VALUES (?, ?)", unresolved.items())
        self.reply_count += len(self._anchor_ids)
        self._ids.clear()
        self._anchor_ids.clear()
