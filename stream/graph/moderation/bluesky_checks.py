"""The schedule of Bluesky accounts and posts to look up on the AppView.

Frames carry neither an author's handle nor a label that was set before the stream began. Every stored author is
therefore looked up when first seen, when an event reports an account change, and once a day.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from sqlalchemy import Column, Connection, DateTime, Engine, Index, Row, Table, text

from threadcred.stream.database import Id, encode_json, metadata, run_transaction
from threadcred.stream.events import Event, HideAuthor, Post, RefreshAuthor
from threadcred.stream.readers.platforms.bluesky import APPVIEW_LAG

MISSING = "missing"  # the `reason` that hides a post which is absent after its repository was replaced
CLAIM_TIMEOUT = "5 minutes"  # after this, another worker can claim the rows of one that crashed
EARLIEST_DUE_AT = "'-infinity'"  # a `due_at` that precedes every routine check

account_checks = Table(
    "account_checks",
    metadata,
    Column("id", Id, primary_key=True),  # a DID
    Column("due_at", DateTime(timezone=True), nullable=False),
    Column("changed_at", DateTime(timezone=True)),
    Column("checked_at", DateTime(timezone=True)),
    Column("handle", Id),
    Index("account_checks_due", "due_at"),
    Index("account_checks_handle", "handle"),
)

# The posts of accounts whose repository was replaced, until the AppView confirms that each still exists.
post_checks = Table(
    "post_checks",
    metadata,
    Column("id", Id, primary_key=True),
    Column("due_at", DateTime(timezone=True), nullable=False),
    Column("changed_at", DateTime(timezone=True), nullable=False),
    Index("post_checks_due", "due_at"),
)

# The AppView may lag behind a change, so the interval starts short after one, and doubles up to a day.
_NEXT_DUE = "now() + least(coalesce(now() - {}, interval '1 day') + interval '30 seconds', interval '1 day')"
_IDS = "unnest(CAST(:ids AS text[]))"

_ADD_ACCOUNTS = text(f"INSERT INTO account_checks (id, due_at) SELECT {_IDS}, {EARLIEST_DUE_AT} ON CONFLICT DO NOTHING")
_REFRESH_ACCOUNTS = text(f"""
    UPDATE account_checks SET due_at = {EARLIEST_DUE_AT}, changed_at = now() WHERE id = ANY(CAST(:ids AS text[])
        || ARRAY(SELECT id FROM account_checks WHERE handle = ANY(:handles))
        || ARRAY(SELECT id FROM account_checks WHERE id = ANY(:unhidden) AND handle IS NULL AND checked_at IS NOT NULL))
""")
_ADD_POSTS = text("""
    INSERT INTO post_checks SELECT id, now(), now() FROM posts WHERE author_id = ANY(:ids) AND starts_with(id, 'at://')
    ON CONFLICT (id) DO UPDATE SET due_at = now(), changed_at = now()
""")
_CLAIM_DUE_ROWS = f"""
    UPDATE {{0}} SET due_at = now() + interval '{CLAIM_TIMEOUT}' WHERE id = ANY(ARRAY(
        SELECT id FROM {{0}} WHERE due_at <= now() ORDER BY due_at LIMIT :limit FOR UPDATE SKIP LOCKED))
    RETURNING id
"""
# "0" follows "/", so the range holds the ids of the account's posts.
_REMOVE_UNUSED_ACCOUNTS = text("""
    DELETE FROM account_checks account WHERE id = ANY(:ids) AND (
        SELECT 1 FROM posts WHERE author_id = account.id
        UNION ALL SELECT 1 FROM posts
            WHERE id > 'at://' || account.id || '/' AND id < 'at://' || account.id || '0' AND NOT deleted
        LIMIT 1) IS NULL
    RETURNING id
""")
_LOCK_ACCOUNTS = text("SELECT id, handle, checked_at FROM account_checks WHERE id = ANY(:ids) ORDER BY id FOR UPDATE")
_RELEASE_HANDLES = text(f"""
    UPDATE account_checks SET handle = NULL, due_at = {EARLIEST_DUE_AT}, changed_at = now()
    WHERE handle = ANY(:handles) AND id <> ALL(:ids) RETURNING id
""")
_CHANGED_AT = "CASE WHEN id = ANY(:changed) THEN now() ELSE changed_at END"
_SAVE_ACCOUNTS = text(f"""
    UPDATE account_checks SET handle = CAST(:handles AS jsonb) ->> id, checked_at = now(),
        changed_at = {_CHANGED_AT}, due_at = {_NEXT_DUE.format(_CHANGED_AT)}
    WHERE id = ANY(:ids)
""")
_CONFIRM_POSTS = text("""
    DELETE FROM post_checks pending WHERE id = ANY(:ids) AND (
        (id = ANY(:existing) AND changed_at < now() - :lag)
        OR (SELECT deleted FROM posts WHERE id = pending.id) IS NOT FALSE)
""")
_POSTPONE_POSTS = text(f"""
    UPDATE post_checks pending
    SET due_at = CASE WHEN id = ANY(:existing) THEN changed_at + :lag ELSE {_NEXT_DUE.format("changed_at")} END
    WHERE id = ANY(:ids)
    RETURNING id, now() - changed_at AS age,
        (SELECT handle FROM account_checks WHERE id = split_part(pending.id, '/', 3)) IS NOT NULL AS has_active_author
""")
_SELECT_HIDDEN = text("SELECT id, reason FROM visibility WHERE id = ANY(:ids) AND hidden")


def schedule_checks(engine: Engine, events: Sequence[Event]) -> None:
    """Schedule look-ups for committed `events`. An event about an account with no stored post adds no row."""
    authors = {event.author.id for event in events if isinstance(event, Post) and event.author}
    if dids := [author for author in authors if author.startswith("did:")]:
        run_transaction(engine, partial(add_accounts, dids=dids))
    refreshes = [event for event in events if isinstance(event, RefreshAuthor)]
    unhidden_dids = [event.hide_author for event in events if isinstance(event, HideAuthor) and not event.hidden]
    if refreshes or unhidden_dids:
        refresh = partial(_refresh_accounts, refreshes=refreshes, unhidden_dids=unhidden_dids)
        run_transaction(engine, refresh, index_scans=True)


def add_accounts(connection: Connection, dids: Collection[str]) -> None:
    connection.execute(_ADD_ACCOUNTS, {"ids": sorted(dids)})


def claim_accounts(connection: Connection, limit: int) -> tuple[set[str], bool]:
    """Return up to `limit` due DIDs, and whether any row was due. Accounts with no remaining post are deleted."""
    dids = _claim_due_rows(connection, account_checks, limit)
    unused_dids = connection.scalars(_REMOVE_UNUSED_ACCOUNTS, {"ids": dids}).all() if dids else ()
    return set(dids).difference(unused_dids), bool(dids)


def claim_posts(connection: Connection, limit: int) -> list[str]:
    return _claim_due_rows(connection, post_checks, limit)


def lock_accounts(connection: Connection, dids: Collection[str]) -> Sequence[Row[Any]]:
    return connection.execute(_LOCK_ACCOUNTS, {"ids": list(dids)}).all()


def save_accounts(
    connection: Connection, handles: Mapping[str, str | None], changed_dids: Collection[str]
) -> list[str]:
    """Store each DID's handle and schedule its next check. Returns the other DIDs that lose one of these handles."""
    dids, valid_handles = list(handles), list(filter(None, handles.values()))
    connection.execute(_SAVE_ACCOUNTS, {"ids": dids, "handles": encode_json(handles), "changed": list(changed_dids)})
    return list(connection.scalars(_RELEASE_HANDLES, {"ids": dids, "handles": valid_handles}))


def save_posts(connection: Connection, uris: Collection[str], existing_uris: Collection[str]) -> Sequence[Row[Any]]:
    """Finish or postpone the check of each of `uris`. Returns the rows of those that will be checked again."""
    parameters: dict[str, list[str] | timedelta] = {
        "ids": list(uris),
        "existing": list(existing_uris),
        "lag": APPVIEW_LAG,
    }
    connection.execute(_CONFIRM_POSTS, parameters)
    return connection.execute(_POSTPONE_POSTS, parameters).all()


def get_hidden_reasons(connection: Connection, ids: Collection[str]) -> set[tuple[str, str]]:
    """Return an (id, reason) pair for each reason for which one of `ids`, posts or authors, is hidden."""
    return {(id_, reason) for id_, reason in connection.execute(_SELECT_HIDDEN, {"ids": list(ids)})}


def _claim_due_rows(connection: Connection, table: Table, limit: int) -> list[str]:
    return list(connection.scalars(text(_CLAIM_DUE_ROWS.format(table.name)), {"limit": limit}))


def _refresh_accounts(connection: Connection, refreshes: Sequence[RefreshAuthor], unhidden_dids: list[str]) -> None:
    """Make accounts due: those in `refreshes`, holders of their handles, and `unhidden_dids` that lack a handle.

    A reactivated account needs its handle restored, and the holder of a claimed handle may have lost it.
    """
    dids, handles = [event.refresh_author for event in refreshes], [event.handle for event in refreshes if event.handle]
    connection.execute(_REFRESH_ACCOUNTS, {"ids": dids, "handles": handles, "unhidden": unhidden_dids})
    if resynced_dids := [event.refresh_author for event in refreshes if event.posts]:
        connection.execute(_ADD_POSTS, {"ids": resynced_dids})
