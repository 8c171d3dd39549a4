"""Query Bluesky's AppView for what frames omit: authors' handles, and which authors and posts may be quoted."""

import asyncio
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NoReturn

from sqlalchemy import Connection, Engine

from threadcred.services.badges import handles
from threadcred.services.factchecks.handle_targets import bind_to_story_ids
from threadcred.stream.connectors.appview import MAX_BATCH_SIZE, AppView, Profile
from threadcred.stream.database import run_transaction
from threadcred.stream.events import Delete, Event, Hide, HideAuthor
from threadcred.stream.graph.moderation import bluesky_checks as checks
from threadcred.stream.graph.transactions import store_batch
from threadcred.stream.readers.platforms.bluesky import APPVIEW_LAG, INACTIVE, NO_UNAUTHENTICATED

IDLE_SECONDS = 1.0
ERASE_MISSING_AFTER = timedelta(days=30)


def run_lookups(engine: Engine, url: str) -> NoReturn:
    """Run due checks against the AppView at `url`, forever."""

    async def poll_checks() -> NoReturn:
        async with AppView(url) as appview:
            while True:
                if not await run_due_checks(engine, appview):
                    await asyncio.sleep(IDLE_SECONDS)

    asyncio.run(poll_checks())


async def run_due_checks(engine: Engine, appview: AppView) -> bool:
    """Run one batch of each kind of check. If none is due, send no request and return False."""
    return any([await _check_accounts(engine, appview), await _check_posts(engine, appview)])


async def _check_accounts(engine: Engine, appview: AppView) -> bool:
    story_ids = run_transaction(engine, partial(handles.claim_unnamed_stories, limit=MAX_BATCH_SIZE), index_scans=True)
    dids, was_due = run_transaction(engine, partial(checks.claim_accounts, limit=MAX_BATCH_SIZE), index_scans=True)
    if dids := dids.union(map(handles.get_did, story_ids)):
        observed_at = datetime.now(UTC) - APPVIEW_LAG  # so that a recent frame takes precedence over the response
        profiles = await appview.get_profiles(dids)
        # Store the events first: if the process crashes in between, the claims expire and the check is repeated.
        events = run_transaction(
            engine, partial(_get_author_events, dids=dids, profiles=profiles, observed_at=observed_at), index_scans=True
        )
        if events:
            store_batch(engine, events)
        hidden_dids = {event.hide_author for event in events if event.hidden}
        run_transaction(
            engine,
            partial(_save_handles, story_ids=story_ids, dids=dids, profiles=profiles, hidden_dids=hidden_dids),
            index_scans=True,
        )
    return was_due or bool(story_ids)


def _get_author_events(
    connection: Connection, dids: Collection[str], profiles: Mapping[str, Profile], observed_at: datetime
) -> list[HideAuthor]:
    """Return events only where `profiles` differ from the stored state, so a never-hidden account gets no row."""
    checks.add_accounts(connection, dids)
    hidden_reasons, events = checks.get_hidden_reasons(connection, dids), []
    for account in checks.lock_accounts(connection, dids):
        # The AppView omits an account that is taken down, suspended, deactivated or deleted.
        profile = profiles.get(account.id)
        observed = {INACTIVE: False, NO_UNAUTHENTICATED: profile.is_opted_out} if profile else {INACTIVE: True}
        events += [
            HideAuthor(account.id, hidden=hidden, reason=reason, updated_at=observed_at)
            for reason, hidden in observed.items()
            # A first check only hides. It runs while the frames that brought the account may still be arriving.
            if hidden != ((account.id, reason) in hidden_reasons) and (hidden or account.checked_at)
        ]
    return events


def _save_handles(
    connection: Connection,
    story_ids: Collection[str],
    dids: Collection[str],
    profiles: Mapping[str, Profile],
    hidden_dids: Iterable[str],
) -> None:
    current_handles = {did: profiles[did].handle if did in profiles else None for did in dids}
    renamed_accounts = [
        account for account in checks.lock_accounts(connection, dids) if account.handle != current_handles[account.id]
    ]
    changed_dids = {account.id for account in renamed_accounts if account.handle}.union(hidden_dids)
    former_holders = checks.save_accounts(connection, current_handles, changed_dids)
    renamed_dids = [*(account.id for account in renamed_accounts), *former_holders]
    if story_ids := {*story_ids, *handles.get_stories_by_authors(connection, renamed_dids)}:
        bind_to_story_ids(connection, story_ids)  # the verdicts under the old names
        handles.name_stories(connection, story_ids, current_handles)
        bind_to_story_ids(connection, story_ids)


async def _check_posts(engine: Engine, appview: AppView) -> bool:
    """Hide each due post that the AppView lacks. Erasure is delayed, because a reversible takedown looks the same."""
    if not (uris := run_transaction(engine, partial(checks.claim_posts, limit=MAX_BATCH_SIZE), index_scans=True)):
        return False
    observed_at = datetime.now(UTC)
    existing_uris = {post["uri"] for post in await appview.get_posts(uris)}
    hidden_reasons = run_transaction(engine, partial(checks.get_hidden_reasons, ids=uris), index_scans=True)
    events: list[Event] = [
        Hide(uri, hidden=uri not in existing_uris, reason=checks.MISSING, updated_at=observed_at)
        for uri in uris
        if (uri not in existing_uris) != ((uri, checks.MISSING) in hidden_reasons)
    ]
    if events:
        store_batch(engine, events)
    pending_checks = run_transaction(
        engine, partial(checks.save_posts, uris=uris, existing_uris=existing_uris), index_scans=True
    )
    expired_uris = [row.id for row in pending_checks if row.age > ERASE_MISSING_AFTER and row.has_active_author]
    if deletions := [Delete(uri) for uri in expired_uris if uri not in existing_uris]:
        store_batch(engine, deletions)
    return True
