"""The connector for X's filtered stream.

The stream sends only posts that match a rule, so each followed thread is added to a rule. It has no cursor and sends no
deletions: recent search fills each gap, and a compliance job detects deleted posts.
"""

import asyncio
import logging
import time
import uuid
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from aiohttp.http_exceptions import LineTooLong

from threadcred.stream.connectors import x_rules
from threadcred.stream.connectors.rate_limiting import open_session
from threadcred.stream.connectors.runner import Job, fetch_roots
from threadcred.stream.connectors.state import State
from threadcred.stream.connectors.thread_tracking import ThreadFollower
from threadcred.stream.connectors.watch import Watch
from threadcred.stream.connectors.x_api import FIELDS, MAX_BATCH_SIZE, STREAM_TIMEOUT, Api, to_native_id
from threadcred.stream.connectors.x_batches import run_compliance_jobs
from threadcred.stream.connectors.x_budget import DEFAULT_DAILY_LIMIT, Budget
from threadcred.stream.connectors.x_gaps import GapQueue
from threadcred.stream.errors import InputError
from threadcred.stream.events import Unreadable
from threadcred.stream.producer import Producer
from threadcred.stream.readers.decoding import parse_json
from threadcred.stream.readers.payloads import DEFAULT_FORMATS, read_document, read_value
from threadcred.stream.readers.platforms import x_v2

log = logging.getLogger(__name__)

TAG = "threadcred"  # rules with another tag are never changed
FOLLOW_SECONDS = 86400  # after a thread's last reply
REWIND_SECONDS = 60
IDLE_SECONDS = 5.0
POSTS_PER_RESULT = 3  # the result, and in `includes` the posts that it replies to and quotes
MIN_SEARCH_RESULTS = 10


@asynccontextmanager
async def open_feed(
    url: str, token: str, watch: Watch, state: State, producer: Producer, *, daily_limit: int = DEFAULT_DAILY_LIMIT
) -> AsyncIterator[tuple[ThreadFollower, Iterable[Job]]]:
    async with open_session() as session:
        api, budget = Api(session, url, token), Budget(state, daily_limit)
        watch = replace(watch, accounts=await _resolve_author_ids(api, watch.accounts))
        # X bills every post that it sends, including those in `includes`, so all are kept.
        follower = ThreadFollower(state, producer, watch, keep_all=True)
        stream = _Stream(api, follower, watch, budget)
        jobs = (
            stream.consume_stream(),
            stream.sync_rules(),
            stream.fill_gaps(),
            fetch_roots(follower, MAX_BATCH_SIZE, stream.fetch_posts),
        )
        with budget.save_on_exit():
            yield follower, [*jobs, run_compliance_jobs(api, follower)]


class _Stream:
    def __init__(self, api: Api, follower: ThreadFollower, watch: Watch, budget: Budget) -> None:
        self._api, self._follower, self._state, self._watch = api, follower, follower.state, watch
        self._budget, self._gaps = budget, GapQueue(follower)

    async def consume_stream(self) -> None:
        async def read_lines() -> AsyncIterator[bytes]:
            await self._budget.wait_until_available()
            url = self._api.url + "tweets/search/stream"
            async with self._api.session.get(
                url, params=FIELDS, headers=self._api.headers, timeout=STREAM_TIMEOUT
            ) as response:
                log.info("Connected to X")
                if since := self._state.get_value("cursor"):
                    queries = x_rules.build_watch_rules(self._watch, x_rules.MAX_QUERY_LENGTH)
                    queries += x_rules.build_thread_rules(
                        self._get_thread_ids(time.time() - since), x_rules.MAX_QUERY_LENGTH
                    )
                    self._gaps.add_gaps(queries, since - REWIND_SECONDS)
                while self._budget.get_remaining():
                    try:
                        if not (line := await response.content.readline()):
                            return
                        yield line
                    except LineTooLong as error:
                        self._follower.process_items([Unreadable(error.args[0], "a line of X's stream is too long")])

        def handle_line(line: bytes) -> None:
            if line.strip():
                try:
                    self._budget.record_posts(x_v2.get_post_ids(parse_json(line)))
                except InputError:  # the post's id is unreadable, but it may have been billed
                    self._budget.record_posts([uuid.uuid4().hex])
            if line.endswith(b"\n"):  # otherwise the line was truncated, and search recovers its post
                self._follower.process_items(read_document(line))
                self._state.set_value("cursor", time.time())

        await self._api.limiters["GET tweets/search/stream"].consume_stream(read_lines, handle_line)

    async def sync_rules(self) -> None:
        """Keep the stream's rules in sync with the watch and the followed threads, forever."""
        existing_rules = await self._read_rules()
        while True:
            thread_ids = self._get_thread_ids()
            planned_rules = x_rules.plan_rules(self._watch, thread_ids, existing_rules)
            # Add before deleting, so that every thread always has a rule.
            if added_rules := [{"value": rule, "tag": TAG} for rule in sorted(planned_rules - existing_rules.keys())]:
                response = await self._api.call_endpoint("POST tweets/search/stream/rules", json={"add": added_rules})
                for error in response.get("errors", ()):
                    if error.get("title") != "DuplicateRule":
                        raise InputError(f"X refused a rule: {error!a}")
                    existing_rules[error["value"]] = ""  # another client's identical rule matches the same posts
                existing_rules |= {rule["value"]: rule["id"] for rule in response.get("data", ())}
            if new_thread_ids := thread_ids.difference(self._state.get_value("threads", ())):
                self._gaps.add_gaps(
                    x_rules.build_thread_rules(new_thread_ids, x_rules.MAX_QUERY_LENGTH), 0
                )  # replies that predate the rule
                self._state.set_value("threads", sorted(thread_ids))
            if obsolete_rule_ids := [
                id_ for rule in existing_rules.keys() - planned_rules if (id_ := existing_rules.pop(rule))
            ]:
                await self._api.call_endpoint(
                    "POST tweets/search/stream/rules", json={"delete": {"ids": obsolete_rule_ids}}
                )
            await asyncio.sleep(IDLE_SECONDS)

    async def fill_gaps(self) -> None:
        while True:
            result_count = max(await self._wait_for_result_count(), MIN_SEARCH_RESULTS)
            if not await self._gaps.search_next(partial(self._read_posts, "GET tweets/search/recent"), result_count):
                await asyncio.sleep(IDLE_SECONDS)

    async def fetch_posts(self, ids: list[str]) -> None:
        while ids:
            result_count = await self._wait_for_result_count()
            await self._read_posts("GET tweets", {"ids": ",".join(map(to_native_id, ids[:result_count]))})
            ids = ids[result_count:]

    async def _wait_for_result_count(self) -> int:
        """Wait until the daily limit allows a request, and return the number of results that it may ask for."""
        return min(max(await self._budget.wait_until_available() // POSTS_PER_RESULT, 1), MAX_BATCH_SIZE)

    async def _read_posts(self, endpoint: str, parameters: dict[str, Any]) -> Any:
        page = await self._api.call_endpoint(endpoint, params=FIELDS | parameters)
        self._budget.record_posts(x_v2.get_post_ids(page))
        self._follower.process_items(read_value(page, None, "", DEFAULT_FORMATS))
        return page

    async def _read_rules(self) -> dict[str, str]:
        page = await self._api.call_endpoint("GET tweets/search/stream/rules", params={"max_results": 1000})
        return {rule["value"]: rule["id"] for rule in page.get("data", ()) if rule.get("tag") == TAG}

    def _get_thread_ids(self, seconds_ago: float = 0) -> set[str]:
        """Return X's ids of the threads that were followed at any time in the last `seconds_ago` seconds."""
        return set(
            map(to_native_id, self._follower.get_followed_roots(FOLLOW_SECONDS + seconds_ago, x_rules.MAX_THREADS))
        )


async def _resolve_author_ids(api: Api, names: tuple[str, ...]) -> tuple[str, ...]:
    ids_by_name: dict[str, str] = {}
    for start in range(0, len(names), MAX_BATCH_SIZE):
        page = await api.call_endpoint(
            "GET users/by", params={"usernames": ",".join(names[start : start + MAX_BATCH_SIZE])}
        )
        ids_by_name |= {user["username"].lower(): f"x:{user['id']}" for user in page.get("data", ())}
    if unknown_names := [name for name in names if name.lower() not in ids_by_name]:
        raise InputError(f"X has no account {unknown_names[0]}")
    return tuple(sorted(ids_by_name.values()))
