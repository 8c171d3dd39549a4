"""Read X's compliance notices and batch results. Only a deletion erases; every other state is reversible, and hides."""

from datetime import datetime, timedelta
from typing import Any

import msgspec

from threadcred.stream.errors import InputError
from threadcred.stream.events import Delete, DeleteAuthor, Hide, HideAuthor, Ignored, Item, Post, to_utc
from threadcred.stream.readers.platforms import x_ids

WITHHELD = "withheld"
# The `reason` and `hidden` of each notice. Reasons are spelled as in batch results, so either source clears them.
# X reverses a `user_delete` on request for 30 days, and then sends a `delete` for each of the account's posts.
VISIBILITY_NOTICES = {
    "drop": ("dropped", True),
    "undrop": ("dropped", False),
    "withheld": (WITHHELD, True),
    "status_withheld": (WITHHELD, True),
    "user_withheld": (WITHHELD, True),
    "user_delete": ("deactivated", True),
    "user_undelete": ("deactivated", False),
    "user_protect": ("protected", True),
    "user_unprotect": ("protected", False),
    "user_suspend": ("suspended", True),
    "user_unsuspend": ("suspended", False),
}


class BatchResult(msgspec.Struct):
    id: str
    action: str
    created_at: datetime | None = None
    redacted_at: datetime | None = None
    reason: str = "deleted"

    def to_event(self, updated_at: datetime, *, is_author: bool = False) -> Item:
        id_ = f"x:{self.id}"
        if self.action != "delete" or self.reason == "scrub_geo":
            return Ignored(self.reason if self.action == "delete" else self.action)
        if self.reason == "deleted":
            return DeleteAuthor(id_) if is_author else Delete(id_)
        return (HideAuthor if is_author else Hide)(id_, reason=self.reason, updated_at=updated_at)


def read_visibility_notice(kind: str, id_: str, updated_at: datetime, notice: dict[str, Any]) -> Item:
    """Convert a notice whose `kind` is a key of `VISIBILITY_NOTICES`.

    A reader's country is unknown, so content that is withheld in one country is hidden in all.
    """
    reason, hidden = VISIBILITY_NOTICES[kind]
    hidden = hidden and notice.get("withheld_in_countries") != []
    return (HideAuthor if kind.startswith("user_") else Hide)(id_, hidden=hidden, reason=reason, updated_at=updated_at)


def read_stream_notice(data: dict[str, Any]) -> Item:
    """Read the `data` of a frame from a v2 compliance stream."""
    kind, notice = next(iter(data.items()))
    if not isinstance(notice, dict) or "event_at" not in notice:
        raise InputError("`data` holds neither a post nor a compliance notice")
    subject = notice.get("user") if kind.startswith("user_") else notice.get("tweet") or notice.get("post")
    if kind == "delete" and subject:
        return Delete(f"x:{subject['id']}")
    if kind in VISIBILITY_NOTICES:
        if not subject:
            raise InputError(f"the `{kind}` notice names no post or account")
        return read_visibility_notice(kind, f"x:{subject['id']}", datetime.fromisoformat(notice["event_at"]), notice)
    return Ignored(kind)


def read_batch_result(payload: dict[str, Any]) -> list[Item]:
    """Read one result line. It does not say if it is about a post or an account, so infer that from its id and time."""
    result = msgspec.convert(payload, BatchResult)
    if result.created_at is None:
        raise InputError("the compliance result has no `created_at`, which tells a post's id from an account's")
    created_at = to_utc(result.created_at)
    post_event, account_event = (
        result.to_event(result.redacted_at or created_at, is_author=is_author) for is_author in (False, True)
    )
    if isinstance(post_event, Ignored):
        return [post_event]
    if x_ids.was_created_at(result.id, created_at):
        # Accounts have had snowflake ids since 2016. No post shares an id with an account, so one event is a no-op.
        return [post_event, account_event] if created_at.year >= 2016 else [post_event]
    if created_at < x_ids.SNOWFLAKE_EPOCH + timedelta(days=1):
        raise InputError("an id from before November 2010 can be a post's or an account's; send `delete` events")
    return [account_event]


def hide_withheld_post(post: Post, is_withheld: object) -> list[Item]:
    """Return `post`, followed by a `Hide` if `is_withheld` is truthy."""
    return [post, Hide(post.id, reason=WITHHELD, updated_at=post.created_at)] if is_withheld else [post]
