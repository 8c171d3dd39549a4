"""Propagate scored nodes from threads to articles. An article's comments are the threads whose root links it first.

A batch that changes a thread's stored nodes queues the same changes for its article. The batch that scores the article
then compares the article's copies with the thread's nodes.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, select, text

from threadcred.services.scorer.tables import node_vectors, story_sums
from threadcred.stream.database import match_ids
from threadcred.stream.graph import membership, reads
from threadcred.stream.graph.changes import Change, enqueue_selected_posts

# A thread scored by another model is included only after it is rescored, which propagates all of its nodes.
_THREAD_NODES = text("""
    SELECT requested.article, node.*
    FROM unnest(CAST(:articles AS text[]), CAST(:posts AS text[])) requested (article, post),
    LATERAL (
        SELECT post.id, post.text, stored.fingerprint, stored.vector FROM posts post
        JOIN story_sums thread ON thread.story_id = post.story_id
        JOIN node_vectors stored ON stored.story_id = post.story_id AND stored.post_id = requested.post
        WHERE post.id = requested.post AND post.text IS NOT NULL AND post.shared
            AND coalesce(thread.article_id, '') = requested.article AND thread.model = :model
        LIMIT 1) node
""")


class ArticleLink(NamedTuple):
    """The article that a thread links, and the number of comments that the thread contributes to it."""

    article_id: str | None = None
    comment_count: int = 0


class ThreadChange(NamedTuple):
    """A thread's article link before and after a batch, and the posts whose nodes the batch changed."""

    before: ArticleLink
    after: ArticleLink
    post_ids: Collection[str]


def get_thread_nodes(
    connection: Connection, pairs: Sequence[tuple[str, str]], trunk_id: str
) -> dict[tuple[str, str], Row[Any]]:
    """Map each (article id, post id) in `pairs` to the node stored by one of the article's threads, if there is one."""
    if not pairs:
        return {}
    parameters = {
        "articles": [article_id for article_id, _ in pairs],
        "posts": [post_id for _, post_id in pairs],
        "model": trunk_id,
    }
    return {(row.article, row.id): row for row in connection.execute(_THREAD_NODES, parameters)}


def enqueue_thread_nodes(connection: Connection, article_ids: Sequence[str]) -> None:
    """Queue every node of the threads that link `article_ids`, to rescore those articles from scratch."""
    if article_ids:
        query = select(story_sums.c.article_id, node_vectors.c.post_id).where(
            node_vectors.c.story_id == story_sums.c.story_id, match_ids(story_sums.c.article_id, article_ids)
        )
        enqueue_selected_posts(connection, query)


def get_linked_article_ids(thread_changes: Mapping[str, ThreadChange]) -> set[str]:
    return {
        id_ for change in thread_changes.values() for id_ in (change.before.article_id, change.after.article_id) if id_
    }


def propagate_changes(connection: Connection, thread_changes: Mapping[str, ThreadChange]) -> list[Change]:
    """Update the articles' comment counts from `thread_changes`, and return the changes to queue for the articles.

    The caller holds the row locks of the stories that `get_linked_article_ids` returns. An article that arrives later
    finds these nodes when it is first scored.
    """
    if not (ids := get_linked_article_ids(thread_changes)):
        return []
    deltas: Counter[str | None] = Counter()
    for before, after, _ in thread_changes.values():
        deltas[before.article_id] -= before.comment_count
        deltas[after.article_id] += after.comment_count
    membership.add_shared_counts(connection, {id_: deltas[id_] for id_ in ids if deltas[id_]})
    existing_ids = reads.get_article_ids(connection, ids)
    return [
        Change(article_id, post_id)
        for root_id, (before, after, post_ids) in thread_changes.items()
        for article_id in existing_ids.intersection((before.article_id, after.article_id))
        # Always include the root: its flood flag may have flipped, and the article's badge must show the new count.
        for post_id in {root_id, *post_ids}
    ]
