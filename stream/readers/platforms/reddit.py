"""Read Reddit listings, submissions and comments, with or without their envelopes."""

from collections.abc import Iterator
from typing import Any
from xml.sax.saxutils import unescape

import msgspec

from threadcred.stream.events import Delete, Ignored, Item, Post

KEYS = frozenset({"kind", "json", "created_utc"})

PLACEHOLDERS = ("[deleted]", "[removed]", "[ Removed by Reddit ]")
_DELETED_BY_AUTHOR = ("deleted", "author")  # values of `removed_by_category`


class _Thing(msgspec.Struct):
    """A submission or a comment. "Thing" is the Reddit API's term."""

    id: str
    created_utc: float
    author: str | None = None
    body: str | None = None
    title: str | None = None
    selftext: str | None = None
    url: str | None = None
    is_self: bool | None = None
    parent_id: str | None = None
    link_id: str | None = None
    edited: bool | float | None = None  # true instead of a timestamp on old posts
    score: int | None = None
    num_comments: int | None = None
    removed_by_category: str | None = None


def matches_payload(payload: dict[str, Any]) -> bool:
    return (
        ("kind" in payload and isinstance(payload.get("data"), dict))
        or ("json" in payload and len(payload) == 1)
        or ("created_utc" in payload and ("body" in payload or "title" in payload))
    )


def read_payload(payload: dict[str, Any]) -> Iterator[Item | dict[str, Any]]:
    if "created_utc" in payload:
        yield _read_thing(payload)
    elif "json" in payload:
        yield from payload["json"]["data"]["things"] or [Ignored("empty")]
    elif payload["kind"] == "Listing":
        yield from payload["data"]["children"]
    elif payload["kind"] in ("t1", "t3") and not payload["data"].get("was_comment"):  # set on inbox messages
        fields = dict(payload["data"])
        replies = fields.pop("replies", None)  # "" or a listing
        yield fields if "created_utc" in fields else _read_thing(fields)
        if isinstance(replies, dict):
            yield replies
    else:
        yield Ignored(str(payload["kind"]))  # such as `more`, a stub for replies that were never fetched


def _read_thing(fields: dict[str, Any]) -> Item:
    if fields.get("subreddit_type") == "private":
        return Ignored("not public")
    thing = msgspec.convert(fields, _Thing, strict=False)
    id_ = f"reddit:{'t3' if thing.body is None else 't1'}_{thing.id}"
    has_author = thing.author not in (None, *PLACEHOLDERS)
    # A link post has no text for Reddit to replace, so only `removed_by_category` shows that it was deleted.
    is_removed = thing.removed_by_category or (thing.selftext if thing.body is None else thing.body) in PLACEHOLDERS
    if thing.removed_by_category in _DELETED_BY_AUTHOR or (is_removed and not has_author):
        return Delete(id_)
    selftext = "" if thing.selftext in PLACEHOLDERS else thing.selftext or ""
    post = {
        "id": id_,
        # Without `raw_json`, Reddit escapes &, < and >. Its pages render both forms identically.
        "text": unescape(f"{thing.title or ''}\n{selftext}".strip() if thing.body is None else thing.body),
        "created_at": thing.created_utc,
        "updated_at": thing.edited if thing.edited and thing.edited > 1 else None,
        "parent_id": thing.parent_id and f"reddit:{thing.parent_id}",
        "root_id": thing.link_id and f"reddit:{thing.link_id}",
        # Identified by username, because older posts have no account id.
        "author": {"id": f"reddit:{thing.author}"} if has_author else None,
        "urls": [unescape(thing.url)] if thing.url and not thing.is_self else None,
        "likes": thing.score,
        "replies": thing.num_comments,
    }
    return msgspec.convert(post, Post, strict=False)
