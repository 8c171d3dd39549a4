"""Write a batch's results atomically: its nodes, sums and badges."""

from collections.abc import Sequence

from sqlalchemy import Connection, TextClause, text

from threadcred.services.badges import match_queue
from threadcred.services.badges import store as badges
from threadcred.services.badges.quotes import check_quotes
from threadcred.services.badges.schemas import Badge
from threadcred.services.runtime import metrics
from threadcred.services.scorer import articles, leases
from threadcred.services.scorer.snapshot import Snapshot, StoryUpdate
from threadcred.services.scorer.text_vectors import TextVectorCache
from threadcred.stream.graph import changes

# Rows are looked up individually and deleted by ctid, so that no query plan can scan a whole thread's rows.
_REMOVE_NODES = text("""
    DELETE FROM node_vectors WHERE ctid = ANY(ARRAY(
        SELECT (SELECT ctid FROM node_vectors WHERE story_id = pair.story AND post_id = pair.key)
        FROM unnest(CAST(:c0 AS text[]), CAST(:c1 AS text[])) pair (story, key)))
""")
_ADD_NODES = text("""
    INSERT INTO node_vectors (story_id, post_id, fingerprint, vector, push)
    SELECT * FROM unnest(
        CAST(:c0 AS text[]), CAST(:c1 AS text[]), CAST(:c2 AS bigint[]), CAST(:c3 AS bytea[]), CAST(:c4 AS float8[]))
""")
_SET_SUMS = text("""
    INSERT INTO story_sums (story_id, key, model, article_id, shared, reading, sums)
    SELECT * FROM unnest(
        CAST(:c0 AS text[]), CAST(:c1 AS bigint[]), CAST(:c2 AS text[]), CAST(:c3 AS text[]), CAST(:c4 AS bigint[]),
        CAST(:c5 AS bytea[]), CAST(:c6 AS bytea[]))
    ON CONFLICT (story_id) DO UPDATE SET (key, model, article_id, shared, reading, sums)
        = (excluded.key, excluded.model, excluded.article_id, excluded.shared, excluded.reading, excluded.sums)
""")
_REMOVE_ALL_NODES = text("DELETE FROM node_vectors WHERE story_id = ANY(:ids) RETURNING story_id, post_id")


def save_results(
    connection: Connection,
    lease: leases.Lease,
    snapshot: Snapshot,
    new_badges: Sequence[Badge],
    text_cache: TextVectorCache,
) -> Sequence[float] | None:
    """Write the batch's results, and return the number of seconds for which each of `new_badges` was pending.

    Write nothing and return None if another scorer has taken over a story, or if the batch is already committed.
    """
    if not leases.release_lease(connection, lease):
        return None
    updates = snapshot.updates
    changed_ids = {update.story_id: {*update.removed_nodes, *update.added_nodes} for update in updates}
    if reset_ids := [update.story_id for update in updates if update.needs_reset]:
        changes.enqueue_story_posts(connection, reset_ids)
        for story_id, post_id in connection.execute(_REMOVE_ALL_NODES, {"ids": reset_ids}):
            changed_ids[story_id].add(post_id)
    _execute_with_arrays(
        connection, _REMOVE_NODES, [(update.story_id, id_) for update in updates for id_ in update.removed_nodes]
    )
    _execute_with_arrays(connection, _ADD_NODES, [row for update in updates for row in _build_node_rows(update)])
    _execute_with_arrays(connection, _SET_SUMS, [_build_sums_row(update, snapshot.trunk) for update in updates])
    articles.enqueue_thread_nodes(
        connection, [update.story_id for update in updates if update.needs_reset and update.is_article]
    )
    changes.delete_changes(
        connection, [(update.story_id, number) for update in updates for number in update.change_numbers]
    )
    text_cache.delete_stale_vectors(connection, snapshot.changed_post_ids)
    thread_changes = {
        update.story_id: articles.ThreadChange(update.saved_link, update.current_link, changed_ids[update.story_id])
        for update in updates
    }
    external_ids = (change.story_id for change in snapshot.external_changes)
    changes.lock_stories(connection, {*lease.ids, *articles.get_linked_article_ids(thread_changes), *external_ids})
    badges.publish_badges(connection, _remove_stale_quotes(connection, new_badges))
    if removed_ids := [update.story_id for update in updates if update.thread is None]:
        badges.withdraw_badges(connection, removed_ids)
    match_queue.enqueue_stories(connection, [update.story_id for update in updates if _needs_matching(update)])
    pending_seconds = changes.get_pending_seconds(connection, [badge.id for badge in new_badges])
    changes.requeue_stories(
        connection, lease.ids, snapshot.external_changes + articles.propagate_changes(connection, thread_changes)
    )
    return pending_seconds


def record_metrics(
    updates: Sequence[StoryUpdate], new_badges: Sequence[Badge], pending_seconds: Sequence[float]
) -> None:
    """Record the batch's metrics. Call it after the batch is committed."""
    metrics.SCORED_COMMENTS.inc(sum(len(update.added_nodes) for update in updates))
    for seconds in pending_seconds:
        metrics.SCORE_DELAY.observe(seconds)
    unrated_ids = {
        update.story_id for update in updates if update.thread and update.thread.previous_level in (None, "unrated")
    }
    for badge in new_badges:
        if badge.level != "unrated" and badge.id in unrated_ids:
            metrics.P_RUMOUR.observe(badge.p_rumour)


def _remove_stale_quotes(connection: Connection, new_badges: Sequence[Badge]) -> list[Badge]:
    """Drop the quotes, and the badges, whose posts were deleted or hidden."""
    evidence = check_quotes(connection, {badge.id: badge.evidence for badge in new_badges})
    return [badge.model_copy(update={"evidence": evidence[badge.id]}) for badge in new_badges if badge.id in evidence]


def _needs_matching(update: StoryUpdate) -> bool:
    """Return whether the story was removed, may have been edited, or had no badge."""
    return update.thread is None or update.needs_reset or update.thread.previous_level is None


def _build_node_rows(update: StoryUpdate) -> list[tuple[object, ...]]:
    return [
        (
            update.story_id,
            post_id,
            node.fingerprint,
            update.vectors[post_id].tobytes(),
            update.contributions.get(post_id),
        )
        for post_id, node in update.added_nodes.items()
    ]


def _build_sums_row(update: StoryUpdate, trunk: str) -> tuple[object, ...]:
    row = update.story_id, update.key, trunk, *update.current_link
    if update.encoding is None or update.sums is None:
        return *row, b"", b""
    return *row, update.encoding.encode(), update.sums.tobytes()


def _execute_with_arrays(connection: Connection, statement: TextClause, rows: Sequence[tuple[object, ...]]) -> None:
    """Execute `statement` with `rows` as one array parameter per column: c0, c1 and so on."""
    if rows:
        columns = zip(*rows, strict=True)
        connection.execute(statement, {f"c{index}": list(column) for index, column in enumerate(columns)})
