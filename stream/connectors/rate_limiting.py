"""Rate limiting and retries for requests to a service. The backoff delays are those that X documents."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from importlib.metadata import version
from typing import Any

import aiohttp
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_exponential, wait_incrementing

from threadcred.stream.errors import InputError

log = logging.getLogger(__name__)

REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=30)
MAX_RESET_SECONDS = 24 * 3600

_TRANSIENT_ERRORS = (aiohttp.ClientError, TimeoutError)
_NETWORK_BACKOFF = wait_incrementing(start=0.25, increment=0.25, max=16)
_SERVER_BACKOFF = wait_exponential(multiplier=5, max=320)
_RATE_LIMIT_BACKOFF = wait_exponential(multiplier=60, max=960)


class RequestRefusedError(InputError):
    """The service returned a 4xx `status` that a retry would not change."""

    def __init__(self, name: str, error: aiohttp.ClientResponseError) -> None:
        super().__init__(f"{name} was refused with {error.status}: {error.message}")
        self.status = error.status


def open_session() -> aiohttp.ClientSession:
    """Create a session that raises on an error status, with the start of the response body as the message."""

    async def check_status(response: aiohttp.ClientResponse) -> None:
        if not response.ok:
            response.reason = ascii((await response.content.read(300)).decode(errors="replace"))
            response.raise_for_status()

    headers = {"User-Agent": f"ThreadCred/{version('threadcred')}"}
    return aiohttp.ClientSession(
        headers=headers, raise_for_status=check_status, timeout=REQUEST_TIMEOUT, trust_env=True, read_bufsize=2**22
    )


class RateLimiter:
    """One rate limit: attempts start at least `interval_seconds` apart. `name` labels its logs and errors."""

    def __init__(self, name: str, interval_seconds: float) -> None:
        self._name, self._interval_seconds = name, interval_seconds
        self._cooldown: asyncio.Task[None] | None = None

    async def call_with_retries[T](self, operation: Callable[[], Awaitable[T]]) -> T:
        """Call `operation` until it succeeds, with backoff after each transient error. Raises RequestRefusedError."""
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(_TRANSIENT_ERRORS), wait=_get_backoff_seconds, before_sleep=self._log_retry
        )
        return await retrying(self._call_once, operation)

    async def request_json(self, session: aiohttp.ClientSession, method: str, url: str, **options: Any) -> Any:
        """Send a request, with retries, and decode its body. Raises InputError if it is refused or is not JSON."""

        async def send_request() -> Any:
            async with session.request(method, url, **options) as response:
                if reset_seconds := _get_reset_seconds(response.headers):
                    self._cooldown = asyncio.create_task(asyncio.sleep(reset_seconds))
                try:
                    return await response.json()
                except ValueError as error:
                    raise InputError(f"{self._name} returned invalid JSON: {error}") from None

        return await self.call_with_retries(send_request)

    async def consume_stream(
        self, read_frames: Callable[[], AsyncIterator[bytes]], handle_frame: Callable[[bytes], object]
    ) -> None:
        """Pass each frame to `handle_frame`, forever. A connection that delivered a frame reopens with no backoff."""

        async def consume_connection() -> None:
            has_received_frame = False
            try:
                async for frame in read_frames():
                    has_received_frame = True
                    handle_frame(frame)
            except _TRANSIENT_ERRORS:
                if not has_received_frame:
                    raise
            if not has_received_frame:
                raise aiohttp.ClientConnectionError("the connection closed before its first frame")
            log.info("%s closed the connection; reconnecting", self._name)

        while True:
            await self.call_with_retries(consume_connection)

    async def _call_once[T](self, operation: Callable[[], Awaitable[T]]) -> T:
        while self._cooldown and not self._cooldown.done():
            await self._cooldown
        self._cooldown = asyncio.create_task(asyncio.sleep(self._interval_seconds))
        try:
            return await operation()
        except aiohttp.ClientResponseError as error:
            if 400 <= error.status < 500 and error.status not in (408, 409, 429):
                raise RequestRefusedError(self._name, error) from None
            raise

    def _log_retry(self, retry_state: RetryCallState) -> None:
        error = retry_state.outcome and retry_state.outcome.exception()
        # The text of a response error includes the URL, which may contain a token.
        cause = f"HTTP {error.status}" if isinstance(error, aiohttp.ClientResponseError) else str(error)
        log.warning("%s: %s; trying again in %g s", self._name, cause or "no response", retry_state.upcoming_sleep)


def _get_backoff_seconds(retry_state: RetryCallState) -> float:
    """Choose the backoff by the latest error. Consecutive failures of every kind share one attempt count."""
    error = retry_state.outcome and retry_state.outcome.exception()
    if not isinstance(error, aiohttp.ClientResponseError):
        return _NETWORK_BACKOFF(retry_state)
    backoff = _RATE_LIMIT_BACKOFF if error.status == 429 else _SERVER_BACKOFF
    return max(backoff(retry_state), _get_reset_seconds(error.headers or {}))


def _get_reset_seconds(headers: Mapping[str, str]) -> float:
    """Return the delay that `headers` request, or 0. X and Bluesky both give the end of the window in Unix time."""
    if (seconds := headers.get("retry-after", "")).isdecimal():
        return min(int(seconds), MAX_RESET_SECONDS)
    for prefix in ("x-rate-limit-", "ratelimit-"):
        if headers.get(prefix + "remaining") == "0" and (reset := headers.get(prefix + "reset", "")).isdecimal():
            return min(max(0, int(reset) - time.time()), MAX_RESET_SECONDS)
    return 0
