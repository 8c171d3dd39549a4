"""Maintain `posts.read` and `posts.shared` by the limits in `floods`. The caller holds the stories' row locks.

A comment that joins a group can only exclude other comments, and one that leaves can only restore them. In both cases
only the first few members of a group matter, so the cost does not grow with the thread's length.
"""

from collections.abc import Collection, Iterator, Sequence

from sqlalchemy import Connection, text

from threadcred.stream.database import IDS, bind_ids, encode_json
from threadcred.stream.graph import reads
from threadcred.stream.graph.changes import Change
from threadcred.stream.graph.comments import Comment
from threadcred.stream.graph.floods import FLAGS, FloodLimit, Member

_FIRST_MEMBERS = {
    limit: text(f"""
        SELECT number::int - 1, member.*
        FROM jsonb_array_elements(:groups) WITH ORDINALITY requested (key, number), LATERAL (
            SELECT place, id FROM posts
            WHERE {limit.scope} = key ->> 0 AND {limit.column} = CAST(key ->> 1 AS {sql_type})
            ORDER BY place, id LIMIT CAST(key ->> 2 AS int)) member
    """)
    for limits in FLAGS.values()
    for limit, sql_type in zip(limits, ("text", "bigint"), strict=True)
}
_SET_FLAG = {
    flag: text(
        f"UPDATE posts SET {flag} = :value WHERE id = ANY({IDS}) AND {flag} <> :value RETURNING story_id, id, place"
    )
    for flag in FLAGS
}


def find_excluded_ids(connection: Connection, flag: str, rows: Sequence[Comment]) -> set[str]:
    """Return the ids for which `flag` must be false, among `rows` and the stored comments that they displace.

    `rows` need not be stored yet.
    """
    return {
        id_
        for limit, group in _load_groups(connection, flag, rows, stored_only=False)
        for id_ in limit.get_excluded_ids(group)
    }


def find_restored_ids(connection: Connection, flag: str, removed_rows: Sequence[Comment]) -> set[str]:
    """Return the ids for which `flag` must be true, among the comments that `removed_rows` may have excluded."""
    groups = _load_groups(connection, flag, removed_rows, stored_only=True)
    candidate_ids = {id_ for limit, group in groups for _, id_ in sorted(group)[: limit.max_read]}
    return (
        candidate_ids
        - find_excluded_ids(connection, flag, list(reads.get_comments(connection, candidate_ids).values()))
        if candidate_ids
        else candidate_ids
    )


def set_flag(connection: Connection, flag: str, ids: Collection[str], *, value: bool) -> list[Change]:
    """Set `flag` to `value` on the posts in `ids`. Return a change for each post whose flag flipped."""
    return (
        [Change(*row) for row in connection.execute(_SET_FLAG[flag], bind_ids(ids) | {"value": value}).all()]
        if ids
        else []
    )


def _load_groups(
    connection: Connection, flag: str, rows: Sequence[Comment], *, stored_only: bool
) -> Iterator[tuple[FloodLimit, Collection[Member]]]:
    """Yield each group that `rows` belong to, with enough stored members to include all that were read before.

    Unless `stored_only` is true, a group also includes its members from `rows`.
    """
    for limit in FLAGS[flag]:
        if groups := limit.group_rows(rows):
            groups_json = encode_json([(*key, limit.flood_size + len(members)) for key, members in groups.items()])
            members = [[] if stored_only else group for group in groups.values()]
            for index, sort_key, id_ in connection.execute(_FIRST_MEMBERS[limit], {"groups": groups_json}).all():
                members[index].append((sort_key, id_))
            yield from ((limit, set(group)) for group in members if stored_only or len(group) > limit.max_read)
