"""Update a story's comment count, flood flags and work queues when posts are added to it or removed from it."""

from collections.abc import Container, Mapping, Sequence

from msgspec.structs import astuple
from sqlalchemy import Connection, text

from threadcred.stream.database import copy_rows, encode_json
from threadcred.stream.graph import flags, tables
from threadcred.stream.graph.changes import Change, enqueue_changes
from threadcred.stream.graph.comments import Comment
from threadcred.stream.graph.floods import FLAGS
from threadcred.stream.graph.moderation import quote_checks

# A null delta only locks the row.
_UPDATE_STORIES = text("""
    INSERT INTO stories AS story (id, comments, grew_at, pending_since)
    SELECT key, coalesce(value::bigint, 0), now(), CASE WHEN value IS NOT NULL THEN now() END
    FROM json_each_text(:deltas) ORDER BY key COLLATE "C"
    ON CONFLICT (id) DO UPDATE SET
        comments = story.comments + excluded.comments,
        grew_at = CASE WHEN :extend_expiry THEN now() ELSE story.grew_at END,
        pending_since = coalesce(story.pending_since, excluded.pending_since)
""")
_ADD_SHARED_COUNTS = text("""
    UPDATE stories
    SET shared = shared + value::bigint, grew_at = CASE WHEN value::bigint > 0 THEN now() ELSE grew_at END
    FROM json_each_text(:deltas) WHERE id = key
""")


def update_membership(
    connection: Connection,
    removed: Sequence[Comment],
    added: Sequence[Comment],
    new: Sequence[Comment] = (),
    *,
    extend_expiry: bool = True,
) -> None:
    """Record that the `removed` rows left their stories, and that the `added` and `new` rows joined theirs.

    Call it last in the transaction that wrote the rows. For an edit, the old version is in `removed` and the new
    version is in `added`. The `new` rows are inserted here, once their flags are known, because updating a flag
    afterwards would cost as much as the insert.

    It locks the stories, and the articles that they link, in id order until commit, so only one worker at a time sets
    their flags. If `extend_expiry` is false, the change does not postpone their expiry.
    """
    before, after = _filter_members(removed), _filter_members([*added, *new])
    deltas = _compute_count_deltas(before, after)
    # A story that has only tombstones also needs a row, so that it can expire.
    locked_ids = (row.article_id if row.story_id and row.is_live else row.story_id for row in (*removed, *added, *new))
    if story_deltas := dict.fromkeys(filter(None, locked_ids)) | deltas:
        _update_stories(connection, story_deltas, extend_expiry)
    quoting_ids = (id_ for row in before for id_ in (row.story_id, row.article_id))
    quote_checks.enqueue_stories(connection, set(filter(None, quoting_ids)))
    excluded_ids = {flag: flags.find_excluded_ids(connection, flag, after) for flag in FLAGS}
    if new:
        _insert_posts(connection, new, excluded_ids["read"], excluded_ids["shared"])
    flipped = []
    for flag, ids in excluded_ids.items():
        flipped += flags.set_flag(connection, flag, ids.difference(row.id for row in new) if ids else ids, value=False)
        flipped += flags.set_flag(connection, flag, flags.find_restored_ids(connection, flag, before), value=True)
    if other_deltas := {change.story_id: 0 for change in flipped if change.story_id not in deltas}:
        _update_stories(connection, other_deltas, extend_expiry=False)  # other threads that link the same article
    if changes := [
        Change(row.story_id, row.id, row.place, row.author_id, row.created_at)
        for row in (*before, *after)
        if row.story_id
    ]:
        enqueue_changes(connection, dict.fromkeys(changes + flipped) if before else changes + flipped)


def add_shared_counts(connection: Connection, deltas: Mapping[str, int]) -> None:
    """Add `deltas`, by article id, to `stories.shared`. An increase postpones the article's expiry.

    The caller holds the row locks.
    """
    connection.execute(_ADD_SHARED_COUNTS, {"deltas": encode_json(deltas)})


def _filter_members(rows: Sequence[Comment]) -> list[Comment]:
    return [row for row in rows if row.story_id is not None and row.text is not None]


def _compute_count_deltas(removed: Sequence[Comment], added: Sequence[Comment]) -> dict[str, int]:
    """Return the change in each story's reply count. It is 0 if only the root has changed."""
    deltas: dict[str, int] = {}
    for rows, increment in ((removed, -1), (added, 1)):
        for row in rows:
            if row.story_id:
                deltas[row.story_id] = deltas.get(row.story_id, 0) + (0 if row.anchor_id is None else increment)
    return deltas


def _insert_posts(
    connection: Connection, new: Sequence[Comment], unread_ids: Container[str], unshared_ids: Container[str]
) -> None:
    rows = (
        (*astuple(row), row.text is not None and row.id not in unread_ids, row.id not in unshared_ids) for row in new
    )
    copy_rows(connection, tables.posts, tables.POST_COLUMNS, rows)


def _update_stories(connection: Connection, deltas: Mapping[str, int | None], extend_expiry: bool) -> None:
    """Lock the stories in `deltas`, creating any that are missing, and add each delta to the comment count."""
    connection.execute(_UPDATE_STORIES, {"deltas": encode_json(deltas), "extend_expiry": extend_expiry})
