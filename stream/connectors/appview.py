"""A client for Bluesky's public AppView, which needs no API key."""

from collections.abc import Collection
from itertools import batched
from typing import Any, NamedTuple, Self

from threadcred.stream.connectors.rate_limiting import RateLimiter, RequestRefusedError, open_session
from threadcred.stream.errors import InputError
from threadcred.stream.readers.platforms.bluesky import has_opt_out_label

MAX_BATCH_SIZE = 25  # the API's limit, for both posts and profiles
REQUEST_INTERVAL_SECONDS = 0.2  # Bluesky publishes no limit for this host; its others allow 10 requests a second


class Profile(NamedTuple):
    handle: str | None  # None if the handle does not resolve to the account
    is_opted_out: bool  # of being shown to logged-out readers


class AppView:
    """An async context manager. Its methods retry for the duration of any outage."""

    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")
        self._limiter = RateLimiter("Bluesky's API", REQUEST_INTERVAL_SECONDS)

    async def __aenter__(self) -> Self:
        self._session = open_session()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def get_posts(self, uris: Collection[str]) -> list[Any]:
        """Fetch the post views for `uris`. Posts that the AppView lacks are omitted."""
        return await self._fetch_views("app.bsky.feed.getPosts", "uris", "posts", uris)

    async def get_profiles(self, dids: Collection[str]) -> dict[str, Profile]:
        """Fetch the profiles for `dids`, keyed by DID. Inactive accounts are omitted."""
        profiles = {}
        for batch in batched(dids, MAX_BATCH_SIZE, strict=False):
            for view in await self._fetch_views("app.bsky.actor.getProfiles", "actors", "profiles", batch):
                handle = None if view["handle"] == "handle.invalid" else view["handle"].lower()
                profiles[view["did"]] = Profile(handle, has_opt_out_label(view.get("labels")))
        return profiles

    async def resolve_did(self, account: str) -> str:
        """Return the DID of `account`, a handle or DID. Raises InputError if no account has that handle."""
        if account.startswith("did:"):
            return account
        if not (profiles := await self._fetch_views("app.bsky.actor.getProfiles", "actors", "profiles", [account])):
            raise InputError(f"Bluesky has no account {account}; give a whole handle, such as name.bsky.social")
        return str(profiles[0]["did"])

    async def _fetch_views(
        self, method: str, parameter: str, response_key: str, identifiers: Collection[str]
    ) -> list[Any]:
        """Call the XRPC `method` with `identifiers` as `parameter`, and return the list at `response_key`.

        One malformed identifier makes the API refuse the whole request, so each is then requested separately.
        """
        try:
            query = [(parameter, identifier) for identifier in sorted(identifiers)]
            return list(
                (await self._limiter.request_json(self._session, "GET", f"{self._url}/xrpc/{method}", params=query))[
                    response_key
                ]
            )
        except RequestRefusedError as error:
            if error.status != 400:
                raise
        if len(identifiers) == 1:
            return []
        return [
            view
            for identifier in identifiers
            for view in await self._fetch_views(method, parameter, response_key, [identifier])
        ]
