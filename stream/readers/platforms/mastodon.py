"""Read Mastodon statuses, status contexts and streaming API frames.

A status's id is its `uri`. Replies and deletions reference it by a numeric id that is local to the source server, so
that local id is one of its aliases.
"""

import re
from collections.abc import Iterator
from datetime import datetime
from itertools import chain
from typing import Any

import msgspec
from selectolax.lexbor import LexborHTMLParser

from threadcred.stream.errors import InputError
from threadcred.stream.events import Delete, Ignored, Item, Post
from threadcred.stream.readers.decoding import parse_json

KEYS = frozenset({"account", "event", "ancestors"})
MAX_TAGS = 5000

_STATUS_URL = re.compile(r"(https?://[^/]+/)@[^/]+/\d+")


class _Account(msgspec.Struct):
    uri: str | None = None  # absent before Mastodon 4.2
    url: str | None = None
    followers_count: int | None = None
    following_count: int | None = None
    statuses_count: int | None = None


class _Card(msgspec.Struct):
    url: str


class _Status(msgspec.Struct):
    id: str
    uri: str
    created_at: datetime
    content: str
    visibility: str
    account: _Account
    url: str | None = None
    in_reply_to_id: str | None = None
    edited_at: datetime | None = None
    spoiler_text: str = ""
    language: str | None = None
    card: _Card | None = None
    favourites_count: int | None = None
    reblogs_count: int | None = None
    replies_count: int | None = None


def matches_payload(payload: dict[str, Any]) -> bool:
    is_frame = "event" in payload and "id" not in payload and ("stream" in payload or "payload" in payload)
    return is_frame or "ancestors" in payload or ("account" in payload and "uri" in payload)


def read_payload(payload: dict[str, Any]) -> Iterator[Item | dict[str, Any]]:
    if "ancestors" in payload:
        ancestors, descendants = payload["ancestors"], payload["descendants"]
        yield from chain(ancestors, descendants) if ancestors or descendants else [Ignored("empty")]
    elif "uri" not in payload:
        yield _read_frame(payload["event"], payload.get("payload"))
    elif payload.get("visibility") != "public":  # an unlisted status has opted out of collection
        yield Ignored("not public")
    elif payload.get("reblog"):
        yield payload["reblog"]
    else:
        yield _convert_status(msgspec.convert(payload, _Status, strict=False))
        if quoted := (payload.get("quote") or {}).get("quoted_status"):
            yield quoted


def _read_frame(event: str, payload: Any) -> Item | dict[str, Any]:
    if event == "delete" and payload:
        return Delete(_format_local_id(payload))
    if event not in ("update", "status.update"):
        return Ignored(str(event))
    status: dict[str, Any] = parse_json(payload.encode(errors="surrogatepass")) if isinstance(payload, str) else payload
    return status


def _convert_status(status: _Status) -> Post:
    text, links = _parse_html(status.content)
    account, url_match = status.account, _STATUS_URL.fullmatch(status.url or "")
    counts = {"followers": account.followers_count, "following": account.following_count}
    fields = {
        "id": status.uri,
        "text": f"{status.spoiler_text}\n\n{text}".strip(),
        "created_at": status.created_at,
        "updated_at": status.edited_at,
        "parent_id": status.in_reply_to_id and _format_local_id(status.in_reply_to_id),
        "author": {"id": account.uri or account.url, "posts": account.statuses_count, **counts},
        "urls": links or ([status.card.url] if status.card else []),
        "lang": status.language,
        "likes": status.favourites_count,
        "reposts": status.reblogs_count,
        "replies": status.replies_count,
        # Any server can send any `url`, so it is an alias only if it has the same origin as `uri`.
        "aliases": [
            _format_local_id(status.id),
            *([url_match[0]] if url_match and status.uri.startswith(url_match[1]) else []),
        ],
    }
    return msgspec.convert(fields, Post)


def _parse_html(content: str) -> tuple[str, list[str]]:
    """Return the plain text of `content`, and its links other than mentions and hashtags."""
    if content.count("<") > MAX_TAGS:
        raise InputError(f"`content` has more than {MAX_TAGS:,} tags")
    tree = LexborHTMLParser(content.encode(errors="replace"))
    for node in tree.css("script, style, .quote-inline"):
        node.remove()
    for node in tree.css("br, li, p, blockquote, pre, h1, h2, h3, h4"):
        node.insert_after("\n" if node.tag in ("br", "li") else "\n\n")
    links = (node.attributes.get("href") for node in tree.css("a:not(.mention, .hashtag, [rel~=tag])"))
    return tree.text().strip(), [link for link in links if link]


def _format_local_id(local_id: object) -> str:
    return f"mastodon:{local_id}"
