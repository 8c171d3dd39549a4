"""Forward the roots that match a watch, and then all their replies, deletions and visibility changes.

Many replies belong to a root that was posted before the connector started. They are buffered until the root arrives, or
until REPLIERS_TO_FETCH authors have replied and the root is fetched.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from datetime import UTC, datetime

import msgspec

from threadcred.stream.connectors.state import State
from threadcred.stream.connectors.watch import Watch
from threadcred.stream.events import (
    Delete,
    DeleteAuthor,
    Hide,
    HideAuthor,
    Ignored,
    Item,
    Post,
    RefreshAuthor,
    Unreadable,
    Visibility,
)
from threadcred.stream.producer import Producer

log = logging.getLogger(__name__)

REPLIERS_TO_FETCH = 3
BUFFER_TTL_SECONDS = 6 * 3600
# By root status. An expired root is fetched again if its thread gets new replies.
ROOT_TTL_SECONDS = {"followed": 30 * 86400, "passed": 86400, "missing": BUFFER_TTL_SECONDS}

# Only the latest replies count, because a bot can add any number of replies to one thread.
_COUNT_REPLIERS = (
    "SELECT count(DISTINCT author) FROM (SELECT author FROM held WHERE root = ? ORDER BY rowid DESC LIMIT 100)"
)
_SET_VISIBILITY = """
    INSERT INTO visibility VALUES (?, ?, ?, ?, ?, ?)
    ON CONFLICT DO UPDATE SET (hidden, updated_at, seen) = (excluded.hidden, excluded.updated_at, excluded.seen)
        WHERE (excluded.updated_at, excluded.hidden) > (updated_at, hidden)
"""
_SELECT_HIDDEN = "SELECT reason, updated_at FROM visibility WHERE kind = ? AND id = ? AND hidden"
_EVENT_TYPES: dict[str, type[Visibility]] = {"id": Hide, "author": HideAuthor}


class ThreadFollower:
    """Filters items by `watch`. With `keep_all`, every post is sent, and `watch` only selects the roots to follow."""

    def __init__(
        self, state: State, producer: Producer, watch: Watch, *, keep_all: bool, now: Callable[[], float] = time.time
    ) -> None:
        self.state, self._execute, self._producer = state, state.execute, producer
        self._watch, self._keep_all, self._now = watch, keep_all, now
        self.counts = Counter[str](state.get_value("counts", {}))
        if state.get_value("watch") != repr(watch):
            self._execute("DELETE FROM roots WHERE fate = 'passed'")
            state.set_value("watch", repr(watch))

    def process_items(self, items: Iterable[Item]) -> None:
        for item in items:
            if isinstance(item, Post):
                (self._process_reply if item.anchor_id else self._process_root)(item)
            elif isinstance(item, Delete):
                self._process_deletion(item, "id", item.delete)
            elif isinstance(item, DeleteAuthor):
                self._process_deletion(item, "author", item.delete_author)
            elif isinstance(item, Hide):
                self._process_visibility(item, "id", item.hide)
            elif isinstance(item, HideAuthor):
                self._process_visibility(item, "author", item.hide_author)
            elif isinstance(item, RefreshAuthor):
                # An unrelated account may have taken over the handle of an author that was sent.
                self._forward_change(
                    item, self._keep_all or bool(item.handle) or self._was_sent("author", item.refresh_author)
                )
            elif isinstance(item, Unreadable):
                self._producer.send_unreadable(item)
                self.counts["unreadable"] += 1
            elif isinstance(item, Ignored):
                self.counts["notices"] += 1

    def report_loss(self, message: str) -> None:
        """Log and count posts that cannot be recovered. The dead letter shows on the dashboard and raises an alert."""
        log.warning("%s", message)
        self._producer.send_unreadable(Unreadable(message.encode(), message))
        self.counts["gaps"] += 1

    def get_missing_roots(self, limit: int) -> list[str]:
        """Return up to `limit` root ids to fetch. Pass the posts to `process_items`, then call `finish_fetch`."""
        return self._get_roots("missing", 0, limit)

    def finish_fetch(self, root_ids: Collection[str]) -> None:
        """Mark the `root_ids` that are still missing as unavailable, and discard their buffered replies."""
        for id_ in root_ids:
            if self._get_root_status(id_) == "missing":
                self._resolve_root(id_, "passed", "expired")

    def get_followed_roots(self, max_age_seconds: float, limit: int) -> list[str]:
        """Return up to `limit` followed roots that were active within `max_age_seconds`, most recent first."""
        return self._get_roots("followed", self._now() - max_age_seconds, limit)

    def get_sent_ids(self, kind: str) -> list[str]:
        """Return the ids that were sent to Kafka. `kind` is "id" for posts, or "author"."""
        return [id_ for (id_,) in self._execute("SELECT id FROM sent WHERE kind = ?", [kind])]

    def get_hidden_posts(self) -> set[tuple[str, str]]:
        """Return a (post id, reason) pair for each reason for which a post is hidden."""
        return set(self._execute("SELECT id, reason FROM visibility WHERE kind = 'id' AND hidden"))

    def save_checkpoint(self) -> None:
        """Save the state, including the cursor, once Kafka has acknowledged every event. Raises KafkaError."""
        self._producer.flush()
        expired_rows = self._execute(
            "DELETE FROM held WHERE seen < ? RETURNING post", [self._now() - BUFFER_TTL_SECONDS]
        )
        self.counts["expired"] += sum(encoded_post is not None for (encoded_post,) in expired_rows)
        for status, ttl_seconds in ROOT_TTL_SECONDS.items():
            self._execute("DELETE FROM roots WHERE fate = ? AND seen < ?", [status, self._now() - ttl_seconds])
        self._execute("DELETE FROM visibility WHERE NOT hidden AND seen < ?", [self._now() - BUFFER_TTL_SECONDS])
        self.state.set_value("counts", self.counts)
        self.state.commit_changes()

    def _process_root(self, post: Post) -> None:
        is_followed = self._get_root_status(post.id) == "followed" or self._watch.matches(post)
        if is_followed or self._keep_all:
            self._send_post(post)
        else:
            self.counts["not watched"] += 1
        for id_ in (post.id, *(post.aliases or ())):
            self._resolve_root(id_, "followed" if is_followed else "passed", "not watched")

    def _process_reply(self, post: Post) -> None:
        root_id = post.anchor_id or ""
        status = self._get_root_status(root_id)
        if status == "followed" or self._keep_all:
            self._send_post(post)
        elif status == "passed":
            self.counts["not watched"] += 1
        if status == "followed":
            self._set_root_status(root_id, status)
        elif status != "passed":
            row = (
                post.id,
                root_id,
                post.author and post.author.id,
                None if self._keep_all else msgspec.json.encode(post),
            )
            self._execute("INSERT OR REPLACE INTO held VALUES (?, ?, ?, ?, ?)", [*row, self._now()])
            if status is None and self._execute(_COUNT_REPLIERS, [root_id]).fetchone()[0] >= REPLIERS_TO_FETCH:
                self._set_root_status(root_id, "missing")

    def _process_deletion(self, event: Delete | DeleteAuthor, kind: str, id_: str) -> None:
        self._execute(f"DELETE FROM held WHERE {kind} = ?", [id_])
        self._execute("DELETE FROM visibility WHERE kind = ? AND id = ?", [kind, id_])
        if self._execute("DELETE FROM sent WHERE kind = ? AND id = ?", [kind, id_]).rowcount or self._keep_all:
            self._producer.send(event)
            self.counts["deletions"] += 1

    def _process_visibility(self, event: Visibility, kind: str, id_: str) -> None:
        """Record `event`. For an unrelated id it is not forwarded until `_mark_sent` is called with that id."""
        was_hidden = event.reason in dict(self._execute(_SELECT_HIDDEN, [kind, id_]))
        row = [kind, id_, event.reason, event.hidden, event.updated_at.timestamp(), self._now()]
        is_latest = self._execute(_SET_VISIBILITY, row).rowcount > 0
        # With no watch, a state file from an earlier release does not list the authors that were sent.
        is_related = self._was_sent(kind, id_) or (self._keep_all and (event.hidden or was_hidden))
        self._forward_change(event, is_latest and is_related)

    def _forward_change(self, event: Visibility | RefreshAuthor, is_needed: bool) -> None:
        if is_needed:
            self._producer.send(event)
        self.counts["status changes" if is_needed else "notices"] += 1

    def _resolve_root(self, root_id: str, status: str, discard_counter: str) -> None:
        """Set the root's `status`. Send its buffered replies if it is followed, or count them in `discard_counter`."""
        self._set_root_status(root_id, status)
        for (encoded_post,) in self._execute("DELETE FROM held WHERE root = ? RETURNING post", [root_id]).fetchall():
            if encoded_post and status == "followed":
                self._send_post(msgspec.json.decode(encoded_post, type=Post))
            elif encoded_post:
                self.counts[discard_counter] += 1

    def _send_post(self, post: Post) -> None:
        if self._watch:  # with no watch, every deletion is forwarded, so post ids need no record
            self._mark_sent("id", post.id)
        if post.author:
            self._mark_sent("author", post.author.id)
        self._producer.send(post)
        self.counts["posts"] += 1

    def _mark_sent(self, kind: str, id_: str) -> None:
        if self._execute("INSERT OR IGNORE INTO sent VALUES (?, ?)", [kind, id_]).rowcount:
            for reason, updated_at in self._execute(_SELECT_HIDDEN, [kind, id_]).fetchall():
                event = _EVENT_TYPES[kind](id_, reason=reason, updated_at=datetime.fromtimestamp(updated_at, UTC))
                self._forward_change(event, is_needed=True)

    def _was_sent(self, kind: str, id_: str) -> bool:
        return bool(self._execute("SELECT 1 FROM sent WHERE kind = ? AND id = ?", [kind, id_]).fetchone())

    def _get_root_status(self, root_id: str) -> str | None:
        row = self._execute("SELECT fate FROM roots WHERE id = ?", [root_id]).fetchone()
        return row[0] if row else None

    def _set_root_status(self, root_id: str, status: str) -> None:
        self._execute("INSERT OR REPLACE INTO roots VALUES (?, ?, ?)", [root_id, status, self._now()])

    def _get_roots(self, status: str, since: float, limit: int) -> list[str]:
        query = "SELECT id FROM roots WHERE fate = ? AND seen >= ? ORDER BY seen DESC LIMIT ?"
        return [id_ for (id_,) in self._execute(query, [status, since, limit])]
