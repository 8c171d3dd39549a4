"""Read Twitter API v1.1 payloads: tweets, and the notices on the same stream."""

import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from xml.sax.saxutils import unescape

import msgspec

from threadcred.stream.errors import InputError
from threadcred.stream.events import Author, Delete, Ignored, Item, Post
from threadcred.stream.readers.platforms import x_compliance, x_ids

_VISIBILITY_NOTICES = x_compliance.VISIBILITY_NOTICES.keys() - {"withheld"}  # which only v2 sends
_NOTICES = frozenset({"disconnect", "limit", "scrub_geo", "warning", "friends", *_VISIBILITY_NOTICES})
KEYS = _NOTICES | {"id_str", "in_reply_to_status_id", "delete", "user", "statuses"}
_TWITTER_DATE = re.compile(r"[A-Z][a-z]{2} [A-Z][a-z]{2} ")


class _Link(msgspec.Struct):
    url: str | None = None
    expanded_url: str | None = None


class _Entities(msgspec.Struct):
    urls: list[_Link] | None = None


class _Body(msgspec.Struct):
    text: str | None = None
    full_text: str | None = None
    entities: _Entities | None = None


class _Identified(msgspec.Struct):
    id_str: str | None = None
    id: int | float | str | None = None


class _User(_Identified):
    followers_count: int | None = None
    friends_count: int | None = None
    statuses_count: int | None = None
    verified: bool | None = None


class _History(msgspec.Struct):
    edit_tweet_ids: list[str] = []


class _Tweet(_Body, kw_only=True):
    created_at: str
    id_str: str | None = None
    id: int | float | str | None = None
    in_reply_to_status_id_str: str | None = None
    in_reply_to_status_id: int | float | str | None = None
    user: _User | None = None
    extended_tweet: _Body | None = None
    edit_history: _History | None = None
    lang: str | None = None
    favorite_count: int | None = None
    retweet_count: int | None = None
    reply_count: int | None = None


class _Deletion(msgspec.Struct):
    status: _Identified | None = None  # absent when a like or a direct message is deleted


def matches_payload(payload: dict[str, Any]) -> bool:
    return (
        "id_str" in payload
        or "in_reply_to_status_id" in payload
        or isinstance(payload.get("delete"), dict)
        or isinstance(payload.get("statuses"), list)
        or (len(payload) == 1 and not _NOTICES.isdisjoint(payload))
        or ("user" in payload and bool(_TWITTER_DATE.match(str(payload.get("created_at")))))
    )


def read_payload(payload: dict[str, Any]) -> list[Item | dict[str, Any]]:
    if "delete" in payload:
        status = msgspec.convert(payload["delete"], _Deletion).status
        return [Delete(_build_id(status.id_str, status.id)) if status else Ignored("delete")]
    if payload.keys() <= _NOTICES:
        kind, notice = next(iter(payload.items()))
        return [_read_visibility_notice(kind, notice) if kind in _VISIBILITY_NOTICES else Ignored(kind)]
    if "statuses" in payload:  # a page of search results
        return payload["statuses"] or [Ignored("empty")]
    # A retweet is not a story, so read the original tweet that it embeds. A quoted tweet is a separate story.
    original = payload.get("retweeted_status") or payload
    events = x_compliance.hide_withheld_post(read_tweet(original), original.get("withheld_in_countries"))
    return [*events, *([original["quoted_status"]] if original.get("quoted_status") else [])]


def _read_visibility_notice(kind: str, notice: dict[str, Any]) -> Item:
    """Read a notice. The compliance firehose gives its time under one of two keys; the public streams give none."""
    subject = msgspec.convert(notice.get("status") or notice.get("user") or notice, _Identified)
    if "timestampMs" in notice:
        updated_at = datetime.fromisoformat(notice["timestampMs"])
    else:
        updated_at = datetime.fromtimestamp(int(notice.get("timestamp_ms", 0)) / 1000, UTC)
    return x_compliance.read_visibility_notice(kind, _build_id(subject.id_str, subject.id), updated_at, notice)


def read_user(payload: dict[str, Any]) -> Author:
    return _build_author(msgspec.convert(payload, _User, strict=False))


def _build_author(user: _User) -> Author:
    counts = (user.followers_count, user.friends_count, user.statuses_count)
    return Author(_build_id(user.id_str, user.id), *counts, user.verified)


def read_tweet(payload: dict[str, Any]) -> Post:
    """Convert a tweet. Raises InputError or msgspec.ValidationError if `payload` is malformed."""
    tweet = msgspec.convert(payload, _Tweet, strict=False)
    body = tweet.extended_tweet or tweet
    text = body.text if body.full_text is None else body.full_text
    if text is None:
        raise InputError("the tweet has neither `text` nor `full_text`")
    parent_ids = (tweet.in_reply_to_status_id_str, tweet.in_reply_to_status_id)
    links = (body.entities.urls if body.entities else None) or []
    fields = {
        # Twitter escapes only &, < and >. html.unescape would also turn "&copy=1" in a link into "©=1".
        "text": unescape(text),
        "parent_id": _build_id(*parent_ids) if any(parent_ids) else None,
        "author": tweet.user and _build_author(tweet.user),
        "urls": [url for link in links if (url := link.expanded_url or link.url)],
        "lang": tweet.lang,
        "likes": tweet.favorite_count,
        "reposts": tweet.retweet_count,
        "replies": tweet.reply_count,
    }
    native_id, history = _build_id(tweet.id_str, tweet.id).removeprefix("x:"), tweet.edit_history or _History()
    version_fields = x_ids.build_version_fields(
        native_id, parsedate_to_datetime(tweet.created_at), history.edit_tweet_ids
    )
    return msgspec.convert(fields | version_fields, Post)


def _build_id(id_str: str | None, numeric_id: int | float | str | None) -> str:
    """Prefer `id_str`, because JavaScript intermediaries round `numeric_id`. Payloads before 2010 have no `id_str`."""
    if not id_str and (numeric_id is None or isinstance(numeric_id, float)):
        raise InputError("an id is missing or was rounded; `id_str` holds the exact one")
    return f"x:{id_str or numeric_id}"
