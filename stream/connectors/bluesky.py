"""The Bluesky Jetstream connector. Its cursor is a timestamp, which both versions and all servers accept."""

import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime
from urllib.parse import urlsplit

import aiohttp

from threadcred.stream.connectors.appview import MAX_BATCH_SIZE, AppView
from threadcred.stream.connectors.rate_limiting import RateLimiter, open_session
from threadcred.stream.connectors.runner import Job, fetch_roots
from threadcred.stream.connectors.state import State
from threadcred.stream.connectors.thread_tracking import ThreadFollower
from threadcred.stream.connectors.watch import Watch
from threadcred.stream.errors import InputError
from threadcred.stream.events import RefreshAuthor, Unreadable
from threadcred.stream.producer import Producer
from threadcred.stream.readers.decoding import parse_json
from threadcred.stream.readers.payloads import DEFAULT_FORMATS, read_document, read_value
from threadcred.stream.readers.platforms import bluesky

log = logging.getLogger(__name__)

REWIND_MICROSECONDS = 5 * 10**6  # as Jetstream recommends, to allow for clock skew between its servers
MIN_CURSOR = 11 * 10**14  # Jetstream reads a cursor under 10**15 as a sequence number
PING_SECONDS = 30
CONNECT_INTERVAL_SECONDS = 1.0
MAX_PARSED_BYTES = 8 * 2**20  # a record has at most 1 MB, and JSON's escapes can make it six times as long
MAX_FRAME_BYTES = 32 * 2**20  # aiohttp closes the connection on a larger frame, without buffering it


@asynccontextmanager
async def open_feed(
    url: str, api_url: str | None, watch: Watch, state: State, producer: Producer
) -> AsyncIterator[tuple[ThreadFollower, Iterable[Job]]]:
    """Yield the follower and jobs for the Jetstream server at `url`.

    If `api_url` is None, missing roots are not fetched, and `watch.accounts` must be DIDs.
    """
    async with open_session() as session, AppView(api_url or "") as appview:
        if not api_url and (handle := next((name for name in watch.accounts if not name.startswith("did:")), None)):
            raise InputError(f"finding the account {handle} needs --bluesky-api")
        watch = replace(watch, accounts=tuple([await appview.resolve_did(account) for account in watch.accounts]))
        follower = ThreadFollower(state, producer, watch, keep_all=not watch)
        jetstream = _Jetstream(session, url, follower, has_watch=bool(watch))

        async def fetch_posts(uris: list[str]) -> None:
            follower.process_items(read_value(await appview.get_posts(uris), None, "", DEFAULT_FORMATS))

        stream_job = RateLimiter("Jetstream", CONNECT_INTERVAL_SECONDS).consume_stream(
            jetstream.read_frames, jetstream.handle_frame
        )
        yield follower, [stream_job, *([fetch_roots(follower, MAX_BATCH_SIZE, fetch_posts)] if api_url else ())]


class _Jetstream:
    def __init__(self, session: aiohttp.ClientSession, url: str, follower: ThreadFollower, *, has_watch: bool) -> None:
        self._session, self._url, self._follower, self._has_watch = session, url, follower, has_watch
        self._is_v1 = urlsplit(url).path.rstrip("/").endswith("/subscribe")
        self._cursor: int = follower.state.get_value("cursor", 0)
        self._overflow_count = 0  # consecutive connections that ended on one frame over MAX_FRAME_BYTES
        self._expects_replay = False  # whether the next frame should be one that was already read

    async def read_frames(self) -> AsyncIterator[bytes]:
        """Yield one connection's frames. After an overflow, the server omits large frames until that one is passed."""
        first_cursor, next_cursor = self._cursor, 0
        self._expects_replay = bool(first_cursor) and self._get_cursor_offset() <= 0
        async with self._session.ws_connect(
            self._url,
            params=self._build_query(),
            protocols=() if self._is_v1 else ("xrpc.v1.json",),
            heartbeat=PING_SECONDS,
            max_msg_size=MAX_FRAME_BYTES,
            decode_text=False,  # invalid UTF-8 would also close the connection
        ) as socket:
            log.info("Connected to Jetstream")
            async for message in socket:
                if message.type is aiohttp.WSMsgType.TEXT:
                    yield message.data
                    if self._overflow_count and self._cursor > first_cursor:
                        self._overflow_count, next_cursor = 1, next_cursor or self._cursor
                        if self._cursor - REWIND_MICROSECONDS > next_cursor:
                            self._overflow_count = 0  # the server skips silently, so reconnect without the size limit
                            return
                elif getattr(message.data, "code", None) == aiohttp.WSCloseCode.MESSAGE_TOO_BIG:
                    self._record_overflow(has_advanced=self._cursor > first_cursor)

    def handle_frame(self, frame: bytes) -> None:
        if len(frame) > MAX_PARSED_BYTES:
            self._follower.process_items([Unreadable(frame, f"a Jetstream frame of {len(frame):,} bytes is too large")])
            return
        try:
            value = parse_json(frame)
        except InputError:
            self._follower.process_items(read_document(frame))
            return
        self._follower.process_items(read_value(value, frame, "", DEFAULT_FORMATS))
        if not (isinstance(value, dict) and isinstance(event := value.get("payload", value), dict)):
            return
        if event.get("name") == "OutdatedCursor":
            self._report_gap("the start of its window")
        try:
            arrived_at = bluesky.get_arrival_time(value)
        except InputError, TypeError:  # a malformed time does not move the cursor
            return
        if arrived_at:
            # An operator's import can give a frame any time, so the cursor never decreases or enters the future.
            self._advance_cursor(round(min(arrived_at, datetime.now(UTC)).timestamp() * 10**6))

    def _advance_cursor(self, cursor: int) -> None:
        # Version 1 does not report an outdated cursor, but with a valid one it first replays the last frame read.
        if self._expects_replay and cursor > self._cursor + REWIND_MICROSECONDS:
            self._report_gap(_format_cursor(cursor))
        self._expects_replay, self._cursor = False, max(cursor, self._cursor, MIN_CURSOR)
        self._follower.state.set_value("cursor", self._cursor)

    def _report_gap(self, end_description: str) -> None:
        self._expects_replay = False
        self._follower.report_loss(
            f"Jetstream no longer has its events from {_format_cursor(self._cursor)} to {end_description}"
        )
        if self._has_watch:  # ingest then detects the posts that were deleted during the gap
            self._follower.process_items(
                RefreshAuthor(did, posts=True) for did in self._follower.get_sent_ids("author")
            )

    def _build_query(self) -> list[tuple[str, str | int]]:
        parameter = "wantedCollections" if self._is_v1 else "collections"
        query: list[tuple[str, str | int]] = [
            (parameter, bluesky.POST_COLLECTION),
            (parameter, bluesky.PROFILE_COLLECTION),
        ]
        if self._overflow_count:
            query.append(("maxMessageSizeBytes", MAX_FRAME_BYTES - 1))
        if self._cursor:
            query.append(("cursor", self._cursor + self._get_cursor_offset()))
        return query

    def _get_cursor_offset(self) -> int:
        """Return the microseconds to add to the cursor when connecting.

        If the server ignores `maxMessageSizeBytes`, the oversized frame is skipped by time: the offset starts at one
        millisecond and doubles with each attempt.
        """
        if self._overflow_count < 2:
            return 0 if self._overflow_count else -REWIND_MICROSECONDS
        return 1000 << (self._overflow_count - 2)

    def _record_overflow(self, *, has_advanced: bool) -> None:
        self._overflow_count = 1 if has_advanced else self._overflow_count + 1
        description = f"a Jetstream frame of over {MAX_FRAME_BYTES // 2**20} MiB after {_format_cursor(self._cursor)}"
        if self._overflow_count == 1:
            self._follower.report_loss(f"Skipped {description}")
        elif self._overflow_count == 2:
            self._follower.report_loss(f"The server cannot omit {description}; the frames next to it may be lost too")


def _format_cursor(cursor: int) -> str:
    return f"{datetime.fromtimestamp(cursor / 10**6, UTC):%Y-%m-%d %H:%M:%S.%f} UTC" if cursor else "connecting"
