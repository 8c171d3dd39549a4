"""A client for X's API that keeps each endpoint within its rate limit."""

from typing import Any

import aiohttp
from yarl import URL

from threadcred.stream.connectors.rate_limiting import RateLimiter
from threadcred.stream.errors import InputError

FIELDS = {
    "tweet.fields": (
        "author_id,conversation_id,created_at,entities,lang,note_tweet,public_metrics,referenced_tweets,withheld"
    ),
    "user.fields": "public_metrics,verified",
    "expansions": "author_id,referenced_tweets.id,referenced_tweets.id.author_id",
}
# Requests that an app may make in 15 minutes.
RATE_LIMITS = {
    "GET tweets/search/stream": 50,
    "GET tweets/search/stream/rules": 450,
    "POST tweets/search/stream/rules": 100,
    "GET tweets/search/recent": 450,
    "GET tweets": 3500,
    "GET users/by": 300,
    "POST compliance/jobs": 150,
    "GET compliance/jobs": 150,
}
MAX_BATCH_SIZE = 100
STREAM_TIMEOUT = aiohttp.ClientTimeout(sock_connect=30, sock_read=30)  # X sends a blank line every 20 seconds


class Api:
    def __init__(self, session: aiohttp.ClientSession, url: str, token: str) -> None:
        self.session, self.url, self.headers = session, f"{url.rstrip('/')}/2/", {"Authorization": f"Bearer {token}"}
        self.limiters = {
            endpoint: RateLimiter(f"X's {endpoint}", 900 / limit) for endpoint, limit in RATE_LIMITS.items()
        }

    async def call_endpoint(self, endpoint: str, path_suffix: str = "", **options: Any) -> Any:
        method, path = endpoint.split()
        return await self.limiters[endpoint].request_json(
            self.session, method, self.url + path + path_suffix, headers=self.headers, **options
        )

    async def transfer_file(self, method: str, url: str, data: bytes | None = None) -> bytes:
        """Upload `data` to, or download from, a `url` that X returned. The token is sent only to X's API host."""
        try:
            signed_url = URL(
                url, encoded=True
            )  # aiohttp would otherwise normalize the escapes that the signature covers
        except ValueError as error:
            raise InputError(f"X returned an invalid URL for a compliance file: {error}") from None
        headers = {"Content-Type": "text/plain"} | (self.headers if url.startswith(self.url) else {})

        async def send_request() -> bytes:
            async with self.session.request(
                method, signed_url, data=data, headers=headers, timeout=STREAM_TIMEOUT
            ) as response:
                return await response.read()

        return await RateLimiter("X's compliance file", 0).call_with_retries(send_request)


def to_native_id(id_: str) -> str:
    """Convert a ThreadCred post or author id to X's id."""
    return id_.removeprefix("x:")
