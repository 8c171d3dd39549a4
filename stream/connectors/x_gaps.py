"""Recover the posts that X's stream missed, with recent search. A gap is queued until filled or reported as lost."""

import asyncio
import json
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from threadcred.stream.connectors.rate_limiting import RequestRefusedError
from threadcred.stream.connectors.thread_tracking import ThreadFollower

log = logging.getLogger(__name__)

SEARCH_WINDOW_SECONDS = 6.9 * 86400  # X refuses a `start_time` that is seven days old
OVERLAP_SECONDS = 60  # a new rule or connection does not deliver posts immediately
INDEXING_SECONDS = 30  # search omits newer posts, and refuses an `end_time` within the last 10 seconds
REFUSALS_BEFORE_BACKOFF = 3

Search = Callable[[dict[str, Any]], Awaitable[Any]]

_SELECT_NEXT_GAP = "SELECT rowid, query, since, until, page FROM gaps WHERE due <= ? ORDER BY rowid LIMIT 1"
_EXTEND_GAP = "UPDATE gaps SET until = ?, due = 0 WHERE query = ? AND since <= ? AND page IS NULL AND rowid <> ?"


class _Gap(NamedTuple):
    query: str
    since: float  # 0 means the earliest time that X allows
    until: float
    page: str | None = None  # the parameters for the next page, as JSON


class GapQueue:
    def __init__(self, follower: ThreadFollower, now: Callable[[], float] = time.time) -> None:
        self._follower, self._execute, self._now = follower, follower.state.execute, now
        self._refusal_count = self._active_rowid = 0
        for query, since, _ in follower.state.get_value("gaps", ()):  # release 0.1.0 stored gaps under this key
            self.add_gaps([query], since)
        follower.state.set_value("gaps", [])

    def add_gaps(self, queries: Iterable[str], since: float) -> None:
        until = self._now() + OVERLAP_SECONDS
        for query in queries:
            if not self._execute(_EXTEND_GAP, [until, query, since, self._active_rowid]).rowcount:
                self._enqueue_gap(_Gap(query, since, until))

    async def search_next(self, search: Search, result_count: int) -> bool:
        """Request one page of the first due gap, and requeue its remainder. Returns False if no gap is due."""
        if not (row := self._execute(_SELECT_NEXT_GAP, [self._now()]).fetchone()):
            return False
        self._active_rowid, gap = row[0], _Gap(*row[1:])
        if (gap.since or gap.until) < (earliest := self._now() - SEARCH_WINDOW_SECONDS):
            self._report_expired(gap, earliest)
        else:
            await self._search_page(gap, search, result_count)
        self._execute("DELETE FROM gaps WHERE rowid = ?", [self._active_rowid])
        self._active_rowid = 0
        return True

    def _report_expired(self, gap: _Gap, earliest: float) -> None:
        period = f"from {_format_time(gap.since)} " if gap.since else ""
        period += f"until {_format_time(min(gap.until, earliest))}"
        self._follower.report_loss(f"X's search no longer has the posts {period} for {gap.query}; they may be lost")
        if gap.until >= earliest:
            self._enqueue_gap(_Gap(gap.query, 0, gap.until))

    async def _search_page(self, gap: _Gap, search: Search, result_count: int) -> None:
        indexed_until = self._now() - INDEXING_SECONDS
        parameters = json.loads(gap.page) if gap.page else _build_parameters(gap, indexed_until)
        try:
            response = await search(parameters | {"max_results": result_count})
        except RequestRefusedError as error:
            await self._back_off(str(error))
            self._enqueue_gap(gap._replace(page=None) if error.status == 400 else gap)  # `next_token` may be stale
            return
        if "errors" in response and not response.keys() & {"data", "meta"}:
            await self._back_off(f"X's search failed with {response['errors']!a:.300}")
            self._enqueue_gap(gap)
            return
        self._refusal_count = 0
        if token := response.get("meta", {}).get("next_token"):
            self._enqueue_gap(gap._replace(page=json.dumps(parameters | {"next_token": token})))
        if not gap.page and gap.until > indexed_until:  # the gap's last posts are not indexed yet
            self._enqueue_gap(gap._replace(since=indexed_until - OVERLAP_SECONDS), due=gap.until + INDEXING_SECONDS)

    async def _back_off(self, cause: str) -> None:
        """Log `cause`, and sleep from the third consecutive refusal, so one refused query does not delay the others."""
        self._refusal_count += 1
        log.warning("%s; the gap is kept, and will be searched again", cause)
        if (exponent := self._refusal_count - REFUSALS_BEFORE_BACKOFF) >= 0:
            await asyncio.sleep(60 * 2 ** min(exponent, 4))

    def _enqueue_gap(self, gap: _Gap, due: float = 0) -> None:
        self._execute("INSERT INTO gaps VALUES (?, ?, ?, ?, ?)", [*gap, due])


def _build_parameters(gap: _Gap, indexed_until: float) -> dict[str, str]:
    """Build the search parameters. `end_time` keeps a delayed search from paying for posts already streamed."""
    parameters = {"query": gap.query} | ({"start_time": _format_time(gap.since)} if gap.since else {})
    return parameters | ({"end_time": _format_time(gap.until)} if gap.until <= indexed_until else {})


def _format_time(timestamp: float) -> str:
    return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%dT%H:%M:%SZ}"
