"""Read Bluesky payloads: Jetstream frames of both versions, and the AppView's post views."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import msgspec

from threadcred.stream.errors import InputError
from threadcred.stream.events import Delete, DeleteAuthor, HideAuthor, Ignored, Item, Post, RefreshAuthor, to_utc

KEYS = frozenset({"did", "$type", "indexedAt", "posts"})
POST_COLLECTION, PROFILE_COLLECTION = "app.bsky.feed.post", "app.bsky.actor.profile"
INACTIVE, NO_UNAUTHENTICATED = "inactive", "no-unauthenticated"  # the reasons for which an author is hidden
APPVIEW_LAG = timedelta(minutes=10)  # an allowance for the AppView's indexing and caching delays

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class _Link(msgspec.Struct):
    uri: str | None = None


class _Facet(msgspec.Struct):
    features: list[_Link] = []


class _Embed(msgspec.Struct):
    external: _Link | None = None
    media: _Embed | None = None  # set when the post also quotes another


class _Reference(msgspec.Struct):
    # Records are untrusted, and must not reference another platform's posts.
    uri: Annotated[str, msgspec.Meta(pattern="^at://")]


class _Reply(msgspec.Struct):
    root: _Reference
    parent: _Reference


class _Record(msgspec.Struct, rename="camel"):
    text: str
    created_at: Any = None
    reply: _Reply | None = None
    embed: _Embed | None = None
    facets: list[_Facet] | None = None
    langs: list[str] | None = None


def matches_payload(payload: dict[str, Any]) -> bool:
    return "id" not in payload and (
        "did" in payload or "$type" in payload or "indexedAt" in payload or isinstance(payload.get("posts"), list)
    )


def read_payload(payload: dict[str, Any]) -> Iterator[Item | dict[str, Any]]:
    if "posts" in payload:
        yield from payload["posts"] or [Ignored("empty")]
    elif "indexedAt" in payload:
        counts = {f"{name}s": payload.get(f"{name}Count") for name in ("like", "repost")}
        fields = counts | {"replies": payload.get("replyCount")}
        indexed_at = datetime.fromisoformat(payload["indexedAt"])
        yield _build_post(payload["uri"], payload["record"], indexed_at, fields)
        if has_opt_out_label(payload.get("author", {}).get("labels")):
            # The view has no timestamp, but it is no older than the post.
            yield HideAuthor(payload["uri"].split("/")[2], reason=NO_UNAUTHENTICATED, updated_at=indexed_at)
    else:
        yield _read_frame(payload)


def get_arrival_time(frame: dict[str, Any]) -> datetime | None:
    """Return the time at which Jetstream received the event, or None if `frame` has none.

    Raises InputError if the time is malformed or out of range, and TypeError if it has the wrong JSON type.
    """
    event = frame.get("payload", frame)
    try:
        if "time_us" in event:
            return _EPOCH + timedelta(microseconds=event["time_us"])
        arrived_at = datetime.fromisoformat(event["time"]) if "time" in event else None
    except (ValueError, OverflowError) as error:
        raise InputError(str(error)) from None
    return to_utc(arrived_at) if arrived_at else None


def has_opt_out_label(labels: list[dict[str, Any]] | None) -> bool:
    """Whether a profile's labels ask that the account not be shown to logged-out readers."""
    return any(label.get("val") == f"!{NO_UNAUTHENTICATED}" and not label.get("neg") for label in labels or ())


def _read_frame(frame: dict[str, Any]) -> Item:
    event = frame.get("payload", frame)
    if account := event.get("account"):
        # Every other account status is reversible, and erasure is not.
        if account.get("status") == "deleted":
            return DeleteAuthor(event["did"])
        return _build_hide_author(frame, INACTIVE, hidden=not account.get("active", "status" not in account))
    if "identity" in event:
        return msgspec.convert(
            {"refresh_author": event["did"], "handle": event["identity"].get("handle")}, RefreshAuthor
        )
    if "sync" in event:  # the repository was replaced, and a post that the new one lacks gets no frame
        return msgspec.convert({"refresh_author": event["did"], "posts": True}, RefreshAuthor)
    commit = event.get("commit") or event  # version 2 is flat
    if commit.get("collection") == PROFILE_COLLECTION and commit["rkey"] == "self":
        labels = commit.get("record", {}).get("labels") or {}
        return _build_hide_author(frame, NO_UNAUTHENTICATED, hidden=has_opt_out_label(labels.get("values")))
    if commit.get("collection") != POST_COLLECTION:
        if "did" not in event and frame.get("$type") not in ("message", "error"):
            raise InputError("a Bluesky record with no frame around it has no id and no author")
        return Ignored(str(commit.get("collection") or event.get("kind") or event["$type"]))
    uri = f"at://{event['did']}/{POST_COLLECTION}/{commit['rkey']}"
    if commit["operation"] == "delete":
        return Delete(uri)
    arrived_at = get_arrival_time(frame)
    return _build_post(
        uri, commit["record"], arrived_at, {"updated_at": arrived_at} if commit["operation"] == "update" else {}
    )


def _build_hide_author(frame: dict[str, Any], reason: str, *, hidden: bool) -> HideAuthor:
    """Build a HideAuthor ordered by Jetstream's time, because the account's host controls the other timestamps."""
    event = frame.get("payload", frame)
    updated_at = get_arrival_time(frame) or event.get("account", {}).get("time")
    fields = {"hide_author": event["did"], "hidden": hidden, "reason": reason, "updated_at": updated_at}
    return msgspec.convert(fields, HideAuthor)


def _build_post(uri: str, raw_record: object, arrived_at: datetime | None, extra_fields: dict[str, Any]) -> Post:
    record = msgspec.convert(raw_record, _Record)
    # The client sets `createdAt`. Bluesky itself uses the earlier of that and the arrival time.
    times = filter(None, [arrived_at, _parse_client_time(record.created_at)])
    card = record.embed and (record.embed.media or record.embed).external
    links = [*(link for facet in record.facets or () for link in facet.features), *([card] if card else [])]
    fields = {
        "id": uri,
        "text": record.text,
        "created_at": min(times, default=None),
        "parent_id": record.reply and record.reply.parent.uri,
        "root_id": record.reply and record.reply.root.uri,
        "author": {"id": uri.split("/")[2]},
        "urls": list(dict.fromkeys(link.uri for link in links if link.uri)),
        "lang": record.langs[0] if record.langs else None,
    }
    return msgspec.convert(fields | extra_fields, Post, strict=False)


def _parse_client_time(value: Any) -> datetime | None:
    """Parse a record's `createdAt`. Returns None if `value` is malformed or out of range."""
    try:
        created_at = datetime.fromisoformat(value)
    except TypeError, ValueError:
        return None
    with suppress(InputError):
        return to_utc(created_at)
    return None
