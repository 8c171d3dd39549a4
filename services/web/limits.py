"""Per-process rate limiting. Behind a trusted proxy, uvicorn has already set the client's address in the scope."""

import ipaddress
import math
import time
from collections import Counter
from threading import Lock

from fastapi import HTTPException
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from threadcred.services.runtime import metrics

LOOPBACK_KEY = "loopback"
MAX_KEYS = 200_000


# The `limits` library is not used: its MemoryStorage scans every key each 10 ms. With limits 5.8, the CPU time of a
# request rose by about 0.08 ms with 100 keys, 0.24 ms with 10,000 and 1.5 ms with 199,000, at up to 1,000 requests/s.
class RateLimiter:
    """A thread-safe fixed-window rate limiter: `limit` requests for each key in every `window_seconds`."""

    def __init__(self, limit: int, window_seconds: float) -> None:
        self._limit, self._window_seconds = limit, window_seconds
        self._counts: Counter[str] = Counter()
        self._window_end, self._lock = 0.0, Lock()

    def acquire(self, key: str) -> None:
        """Count one request for `key`. Raise HTTPException 429, with Retry-After, if `key` has reached the limit."""
        with self._lock:
            if (now := time.monotonic()) >= self._window_end:
                self._counts, self._window_end = Counter(), now + self._window_seconds
            if len(self._counts) >= MAX_KEYS and key not in self._counts:
                key = ""  # keys beyond MAX_KEYS share one counter, which bounds memory
            if self._counts[key] >= self._limit:
                retry_seconds = math.ceil(self._window_end - now)
                raise HTTPException(
                    429,
                    f"Too many requests. Try again in {retry_seconds} seconds.",
                    {"Retry-After": str(retry_seconds)},
                )
            self._counts[key] += 1

    def refund(self, key: str) -> None:
        """Subtract one request from the count for `key`, unless it is zero."""
        with self._lock:
            if self._counts[key]:
                self._counts[key] -= 1


def get_client_key(scope: Scope) -> str:
    """Return the client's rate limit key. IPv6 addresses are grouped by /64, the allocation of one subscriber."""
    host: str = (scope["client"] or ("",))[0]
    try:
        address = ipaddress.ip_address(host)
    except ValueError:  # a proxy may forward an arbitrary string
        return host[:64]
    if isinstance(address, ipaddress.IPv6Address):
        address = address.ipv4_mapped or address
    if address.is_loopback:
        return LOOPBACK_KEY
    return str(address) if address.version == 4 else address.packed[:8].hex()


class RateLimitMiddleware:
    """Limit each non-loopback client to `per_minute` requests (0 for no limit), and count responses by status."""

    def __init__(self, app: ASGIApp, per_minute: int) -> None:
        self._app, self._limiter = app, RateLimiter(per_minute, 60) if per_minute else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_and_count(message: Message) -> None:
            if message["type"] == "http.response.start":
                metrics.REQUESTS.labels(message["status"]).inc()
            await send(message)

        handler = self._app
        if scope["type"] == "http" and self._limiter and (address := get_client_key(scope)) != LOOPBACK_KEY:
            try:
                self._limiter.acquire(address)
            except HTTPException as error:
                handler = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
        await handler(scope, receive, send_and_count)
