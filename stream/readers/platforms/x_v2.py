"""Read X API v2 payloads: pages, stream frames, bare posts and compliance notices.

X's OpenAPI file uses `post` where its documentation and older captures use `tweet`, so both are accepted.
"""

from collections.abc import Iterator
from datetime import datetime
from itertools import chain
from typing import Any
from xml.sax.saxutils import unescape

import msgspec

from threadcred.stream.errors import InputError
from threadcred.stream.events import Ignored, Item, Post
from threadcred.stream.readers.platforms import x_compliance, x_ids

_POST_KEYS = frozenset(
    {"conversation_id", "public_metrics"}
    | {name.format(noun) for name in ("edit_history_{}_ids", "referenced_{}s", "note_{}") for noun in ("tweet", "post")}
)
KEYS = _POST_KEYS | {"data", "meta", "errors", "action", "author_id", "connection_issue"}


class _Link(msgspec.Struct):
    url: str | None = None
    expanded_url: str | None = None
    unwound_url: str | None = None


class _Entities(msgspec.Struct):
    urls: list[_Link] = []


class _Body(msgspec.Struct):
    text: str
    entities: _Entities | None = None


class _Reference(msgspec.Struct):
    type: str
    id: str


class _User(msgspec.Struct):
    id: str
    public_metrics: dict[str, int | None] = {}
    verified: bool | None = None


class _Post(_Body, kw_only=True):
    id: str
    created_at: datetime | None = None
    author_id: str | None = None
    author: _User | None = None  # joined from `includes`, here or by twarc
    conversation_id: str | None = None
    lang: str | None = None
    public_metrics: dict[str, int | None] = {}
    note_tweet: _Body | None = None
    note_post: _Body | None = None
    referenced_tweets: list[_Reference] = []
    referenced_posts: list[_Reference] = []
    edit_history_tweet_ids: list[str] = []
    edit_history_post_ids: list[str] = []
    withheld: Any = None


def matches_payload(payload: dict[str, Any]) -> bool:
    if "id" not in payload:
        return isinstance(payload.get("data"), dict | list) or (
            not payload.keys().isdisjoint(("meta", "errors", "connection_issue")) and "text" not in payload
        )
    native_id = str(payload["id"])
    is_batch_result = "action" in payload and "text" not in payload
    is_post = not _POST_KEYS.isdisjoint(payload) or (
        "author_id" in payload and x_ids.get_snowflake_time(native_id) is not None
    )
    return native_id.isdigit() and (is_batch_result or is_post)


def read_payload(payload: dict[str, Any]) -> Iterator[Item | dict[str, Any]]:
    if "id" in payload:
        is_post = "text" in payload or "action" not in payload
        yield from _read_post(payload) if is_post else x_compliance.read_batch_result(payload)
        return
    data, includes = payload.get("data") or [], payload.get("includes") or {}
    if isinstance(data, dict) and "id" not in data:
        yield x_compliance.read_stream_notice(data)
        return
    users = {
        user["id"]: {name: user[name] for name in _User.__struct_fields__ if name in user}
        for user in includes.get("users", ())
    }
    seen_ids = set()
    for post in _iterate_posts(payload):
        if post["id"] not in seen_ids:
            seen_ids.add(post["id"])
            # Yield each separately, so that a malformed post is its own dead letter. `public_metrics` identifies X.
            yield {"public_metrics": {}, "author": users.get(post.get("author_id"))} | post
    # Errors that accompany data only describe expansions that could not be included.
    if not seen_ids:
        yield Ignored("errors" if "errors" in payload else "empty")


def get_post_ids(page: Any) -> set[str]:
    """Return the id of every post in a page or frame, including reposts and malformed posts. X bills each one."""
    try:
        return {str(post["id"]) for post in _iterate_posts(page) if isinstance(post, dict) and "id" in post}
    except AttributeError, TypeError:
        return set()


def _iterate_posts(page: dict[str, Any]) -> Iterator[Any]:
    """A large page decodes its arrays lazily, so they are not copied into a list."""
    data, includes = page.get("data") or [], page.get("includes") or {}
    return chain(data if isinstance(data, list) else [data], includes.get("tweets", ()), includes.get("posts", ()))


def _read_post(payload: dict[str, Any]) -> Iterator[Item | dict[str, Any]]:
    if "username" in payload and "text" not in payload:
        yield Ignored("user")
        return
    post = msgspec.convert(payload, _Post, strict=False)
    references = {reference.type: reference.id for reference in post.referenced_tweets + post.referenced_posts}
    if references.keys() & {"retweeted", "reposted"}:
        yield Ignored("repost")
    else:
        yield from x_compliance.hide_withheld_post(_build_post(post, references), post.withheld)
    # twarc's flattened format embeds the referenced posts.
    yield from (
        {"public_metrics": {}} | reference for reference in payload.get("referenced_tweets", ()) if "text" in reference
    )


def _build_post(post: _Post, references: dict[str, str]) -> Post:
    created_at = post.created_at or x_ids.get_snowflake_time(post.id)
    if created_at is None:
        raise InputError("the post has no `created_at`; ask X for that field")
    history = post.edit_history_tweet_ids or post.edit_history_post_ids
    body, counts = post.note_tweet or post.note_post or post, post.public_metrics
    links = body.entities.urls if body.entities else []
    is_root = post.conversation_id in (None, post.id, *history)
    fields = {
        "text": unescape(body.text),
        "parent_id": f"x:{references['replied_to']}" if "replied_to" in references else None,
        "root_id": None if is_root else f"x:{post.conversation_id}",
        "author": _build_author(post.author or _User(post.author_id)) if post.author_id else None,
        "urls": [url for link in links if (url := link.unwound_url or link.expanded_url or link.url)],
        "lang": post.lang,
        "likes": counts.get("like_count"),
        "reposts": counts.get("retweet_count", counts.get("repost_count")),
        "replies": counts.get("reply_count"),
    }
    return msgspec.convert(fields | x_ids.build_version_fields(post.id, created_at, history), Post)


def _build_author(user: _User) -> dict[str, Any]:
    counts = user.public_metrics
    return {
        "id": f"x:{user.id}",
        "followers": counts.get("followers_count"),
        "following": counts.get("following_count"),
        "posts": counts.get("tweet_count", counts.get("post_count")),
        "verified": user.verified,
    }
