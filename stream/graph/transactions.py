"""The sequence of transactions that stores one batch of events. Every step is idempotent."""

from collections.abc import Sequence
from functools import partial

from sqlalchemy import Engine

from threadcred.stream.database import run_transaction
from threadcred.stream.events import Event
from threadcred.stream.graph.adoption import adopt_replies
from threadcred.stream.graph.false_roots import dissolve_false_roots
from threadcred.stream.graph.moderation.bluesky_checks import schedule_checks
from threadcred.stream.graph.moderation.visibility import store_states
from threadcred.stream.graph.moderation.visibility_states import get_latest_states
from threadcred.stream.graph.writes import RetryWrite, add_users, erase_posts_by, get_deleted_author_ids, write_batch


def store_batch(engine: Engine, events: Sequence[Event]) -> None:
    """Store `events`. On return they are committed, and the replies that waited for them are adopted."""
    run_transaction(engine, partial(add_users, events=events))
    is_exclusive = False
    while True:
        try:
            rows = run_transaction(
                engine, partial(write_batch, events=events, exclusive=is_exclusive), index_scans=True
            )
            break
        except RetryWrite as retry:
            is_exclusive = retry.exclusive
    if author_ids := get_deleted_author_ids(events):
        while run_transaction(engine, partial(erase_posts_by, author_ids=author_ids), index_scans=True):
            pass
    # Include unchanged rows: a replay must finish the steps that a crash interrupted.
    replies = [row for row in rows if row.anchor_id]
    dissolve_false_roots(engine, {row.id for row in replies} | {row.story_id for row in replies if row.story_id})
    adopt_replies(engine, {anchor_id for row in rows if (anchor_id := row.id if row.story_id else row.anchor_id)})
    store_states(engine, get_latest_states(events))
    schedule_checks(engine, events)
