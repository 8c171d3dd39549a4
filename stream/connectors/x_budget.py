"""The daily limit on billed posts. X bills a post once per UTC day, regardless of how often it sends it."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from threadcred.stream.connectors.state import State

log = logging.getLogger(__name__)

DEFAULT_DAILY_LIMIT = 5_000
POLL_SECONDS = 5.0


class Budget:
    def __init__(self, state: State, daily_limit: int, now: Callable[[], float] = time.time) -> None:
        self._state, self._daily_limit, self._now = state, daily_limit, now
        self._day, self._warned_day = self._get_day(), -1
        self._billed_ids = {id_ for (id_,) in state.execute("SELECT id FROM billed WHERE day = ?", [self._day])}

    def get_remaining(self) -> int:
        self._start_new_day()
        return max(0, self._daily_limit - len(self._billed_ids))

    def record_posts(self, post_ids: Collection[str]) -> None:
        self._start_new_day()
        self._billed_ids.update(post_ids)
        self._insert_billed_ids(post_ids)

    async def wait_until_available(self) -> int:
        """Wait until the number of posts that may still be read today is positive, and return it."""
        while not (remaining := self.get_remaining()):
            if self._warned_day != self._day:
                self._warned_day = self._day
                log.warning(
                    "Reached the daily limit of %s posts from X. Reading resumes at 00:00 UTC, when search fills the "
                    "gap; deletions are still applied. To raise the limit, set --x-daily-limit or "
                    "THREADCRED_X_DAILY_LIMIT",
                    f"{self._daily_limit:,}",
                )
            await asyncio.sleep(POLL_SECONDS)
        return remaining

    @contextmanager
    def save_on_exit(self) -> Iterator[None]:
        """On exit, discard the changes since the last checkpoint, but save the billed ids: X has charged for them."""
        try:
            yield
        finally:
            self._state.discard_changes()
            self._insert_billed_ids(self._billed_ids)
            self._state.commit_changes()

    def _get_day(self) -> int:
        return int(self._now() // 86400)

    def _start_new_day(self) -> None:
        if (day := self._get_day()) > self._day:
            self._day, self._billed_ids = day, set()

    def _insert_billed_ids(self, post_ids: Collection[str]) -> None:
        self._state.execute("DELETE FROM billed WHERE day < ?", [self._day])
        for id_ in post_ids:
            self._state.execute("INSERT OR IGNORE INTO billed VALUES (?, ?)", [self._day, id_])
