"""Read the inputs of one scoring batch from a single snapshot of the graph. The amount read is bounded."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, text

from threadcred.models.arrays import Floats
from threadcred.models.gcal.inputs import NodeView, build_views, is_model_input
from threadcred.models.scoring.inference import Model, StoryEncoding, Sums
from threadcred.services.badges import store as badges
from threadcred.services.badges.rating import ReplyContribution, ThreadSummary
from threadcred.services.badges.schemas import MAX_EVIDENCE_ITEMS
from threadcred.services.scorer import articles
from threadcred.services.scorer.articles import ArticleLink
from threadcred.stream.events import compute_digest
from threadcred.stream.graph import reads
from threadcred.stream.graph.changes import Change, get_oldest_changes
from threadcred.stream.graph.comments import Comment

CHANGES_PER_BATCH = 2048  # divided evenly among the batch's stories

_STORIES = text("""
    SELECT id, comments, stories.shared, key, reading AS encoding, sums, article_id,
        coalesce(story_sums.shared, 0) AS credited
    FROM stories LEFT JOIN story_sums ON story_id = id WHERE id = ANY(:ids)
""")
_STORED_NODES = text("""
    SELECT node.* FROM unnest(CAST(:stories AS text[]), CAST(:posts AS text[])) requested (story, post), LATERAL (
        SELECT story_id, post_id, fingerprint, vector FROM node_vectors
        WHERE story_id = requested.story AND post_id = requested.post LIMIT 1) node
""")
_EXTREMES_TEMPLATE = """(
    SELECT push, post_id FROM node_vectors WHERE story_id = story AND push IS NOT NULL
    ORDER BY push {0}, post_id {0} LIMIT depth)"""
_STRONGEST_REPLIES = text(f"""
    SELECT story, push, post_id, (SELECT text FROM posts WHERE id = post_id)
    FROM unnest(CAST(:ids AS text[]), CAST(:depths AS int[])) requested (story, depth),
        LATERAL ({_EXTREMES_TEMPLATE.format("ASC")} UNION ALL {_EXTREMES_TEMPLATE.format("DESC")}) node
""")


class NewNode(NamedTuple):
    fingerprint: int
    view: NodeView | None  # None for an article's copy of a thread's node, which comes with its vector
    text: str


@dataclass
class StoryUpdate:
    """The changes that one batch makes to one story."""

    story_id: str
    key: int
    thread: ThreadSummary | None  # None while its root is absent, deleted, or itself a reply
    needs_reset: bool  # its sums are for another model or text, so this batch only requeues all of its nodes
    saved_link: ArticleLink
    encoding: StoryEncoding | None = None  # None, like `sums`, until first computed
    sums: Sums | None = None
    change_numbers: list[int] = field(default_factory=list)  # of the changes that this batch applies
    is_complete: bool = False  # the batch applies all of the story's changes in the snapshot
    removed_nodes: dict[str, Floats] = field(default_factory=dict)  # by post id, as are the next three
    added_nodes: dict[str, NewNode] = field(default_factory=dict)
    vectors: dict[str, Floats] = field(default_factory=dict)  # of the added nodes, once computed
    contributions: dict[str, float] = field(default_factory=dict)  # of the added nodes that are replies
    # The stored replies with the highest and lowest contributions, excluding removed nodes.
    strongest_replies: list[ReplyContribution] = field(default_factory=list)

    @property
    def is_article(self) -> bool:
        return self.thread is not None and self.thread.root.is_article

    @property
    def current_link(self) -> ArticleLink:
        if self.thread is None or self.thread.root.article_id is None:
            return ArticleLink()
        return ArticleLink(self.thread.root.article_id, 1 + self.thread.comment_count)


class Snapshot(NamedTuple):
    trunk: str
    updates: list[StoryUpdate]
    external_changes: list[Change]  # nodes in other stories whose author's history has changed
    changed_post_ids: set[str]  # the posts that the applied changes refer to
    sources: dict[str, Comment]  # maps each text that the added nodes read to a post that contains it


def read_snapshot(connection: Connection, story_ids: Sequence[str], model: Model) -> Snapshot:
    """Read the snapshot for `story_ids`. This must be the first query of its transaction."""
    connection.execute(text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"))
    updates = _read_stories(connection, story_ids, model)
    changes = _select_changes(connection, updates, CHANGES_PER_BATCH * model.scale)
    affected = reads.find_affected_nodes(connection, changes)
    external_changes = [Change(*pair) for pair in affected if pair[0] not in updates]
    scored_ids = {id_ for id_, update in updates.items() if update.thread and not update.needs_reset}
    sources = _compare_nodes(connection, [pair for pair in affected if pair[0] in scored_ids], updates, model)
    _load_strongest_replies(connection, {id_: updates[id_] for id_ in scored_ids if updates[id_].encoding})
    return Snapshot(
        model.trunk, list(updates.values()), external_changes, {change.post_id for change in changes}, sources
    )


def _read_stories(connection: Connection, ids: Sequence[str], model: Model) -> dict[str, StoryUpdate]:
    roots = {id_: row for id_, row in reads.get_comments(connection, ids).items() if row.is_root and row.is_live}
    authors = reads.get_opening_authors(connection, roots.values())
    levels = badges.get_model_levels(connection, ids)
    updates = {}
    for row in connection.execute(_STORIES, {"ids": list(ids)}).all():
        id_, root = row.id, roots.get(row.id)
        is_article = bool(root and root.is_article)
        comment_count = row.comments + (row.shared if is_article else 0)
        thread = ThreadSummary(root, comment_count, authors[id_], levels.get(id_)) if root else None
        key = compute_digest(root and (model.trunk, root.story_text, root.article_id, is_article))
        # A new article needs a reset too, because its threads may have been scored already.
        needs_reset = row.key != key and (row.key is not None or is_article)
        update = updates[id_] = StoryUpdate(id_, key, thread, needs_reset, ArticleLink(row.article_id, row.credited))
        if thread and row.key == key:
            update.encoding = StoryEncoding.decode(row.encoding)
            update.sums = np.frombuffer(row.sums, np.float64)
    return updates


def _select_changes(connection: Connection, updates: dict[str, StoryUpdate], limit: int) -> list[Change]:
    """Return the oldest changes of each story, dividing `limit` evenly, and record their numbers in `updates`."""
    story_limit = limit // len(updates)
    ids = [id_ for id_, update in updates.items() if not update.needs_reset]
    queued = get_oldest_changes(connection, ids, story_limit + 1)
    for id_ in ids:
        updates[id_].change_numbers = list(queued[id_])[:story_limit]
        updates[id_].is_complete = len(queued[id_]) <= story_limit
    return [queued[id_][number] for id_ in ids for number in updates[id_].change_numbers]


def _compare_nodes(
    connection: Connection, pairs: list[tuple[str, str]], updates: dict[str, StoryUpdate], model: Model
) -> dict[str, Comment]:
    """Record in `updates` how the stored nodes differ from the graph. Return a source post for each text to encode."""
    parameters = {"stories": [story_id for story_id, _ in pairs], "posts": [post_id for _, post_id in pairs]}
    stored_nodes = {(row.story_id, row.post_id): row for row in connection.execute(_STORED_NODES, parameters)}
    thread_nodes = articles.get_thread_nodes(
        connection, [pair for pair in pairs if updates[pair[0]].is_article], model.trunk
    )
    direct_ids = [pair[1] for pair in pairs if pair not in thread_nodes]
    nodes = [node for node in reads.get_nodes(connection, direct_ids) if is_model_input(node, model.config)]
    current_nodes = {
        (node.comment.story_id, node.comment.id): (node, view)
        for node, view in zip(nodes, build_views(nodes, model.config), strict=True)
    }
    sources: dict[str, Comment] = {}
    for pair in pairs:
        update, stored_node = updates[pair[0]], stored_nodes.get(pair)
        if pair in current_nodes:
            node, view = current_nodes[pair]
            fingerprint = compute_digest(view)
            if stored_node and stored_node.fingerprint == fingerprint:
                continue
            update.added_nodes[pair[1]] = NewNode(fingerprint, view, node.comment.text or "")
            texts = (comment.text for comment in (view.comment, *view.earlier, *view.history))
            sources.update(zip(texts, (node.comment, *node.earlier, *node.history), strict=True))
        elif thread_node := thread_nodes.get(pair):
            if stored_node and (stored_node.fingerprint, stored_node.vector) == (
                thread_node.fingerprint,
                thread_node.vector,
            ):
                continue
            update.added_nodes[pair[1]] = NewNode(thread_node.fingerprint, None, thread_node.text)
            update.vectors[pair[1]] = np.frombuffer(thread_node.vector, np.float32)
        if stored_node:
            update.removed_nodes[pair[1]] = np.frombuffer(stored_node.vector, np.float32)
    return sources


def _load_strongest_replies(connection: Connection, updates: dict[str, StoryUpdate]) -> None:
    """Load each story's replies with the highest and lowest contributions into `strongest_replies`.

    It loads enough of them to fill a badge's evidence after the removed nodes are excluded.
    """
    depths = [MAX_EVIDENCE_ITEMS + len(update.removed_nodes) for update in updates.values()]
    for story_id, contribution, post_id, reply_text in connection.execute(
        _STRONGEST_REPLIES, {"ids": list(updates), "depths": depths}
    ).all():
        if reply_text is not None and post_id not in updates[story_id].removed_nodes:
            updates[story_id].strongest_replies.append(ReplyContribution(contribution, post_id, reply_text))
