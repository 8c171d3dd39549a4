"""The graph of a finite set of events, built in memory for scoring files and for training."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from threadcred.stream.events import DeleteAuthor, Event, Version
from threadcred.stream.graph import aliases, floods
from threadcred.stream.graph.comments import (
    AUTHOR_NEIGHBORS,
    AUTHOR_WINDOW,
    THREAD_NEIGHBORS,
    Comment,
    Node,
    merge_event,
)
from threadcred.stream.graph.moderation.visibility_states import get_latest_states
from threadcred.stream.graph.threads import assign_stories


class Story(NamedTuple):
    root: Comment
    nodes: list[Node]  # the root is first
    comments: int  # the number of stored replies, including those that GCAL does not read
    hidden_ids: frozenset[str] = frozenset()  # ids of the nodes whose text may not be quoted


def build_stories(events: Iterable[Event]) -> list[Story]:
    """Build every story in `events` whose root is present and not deleted, in id order."""
    events = list(events)
    rows = _merge_events(events)
    live_rows = [row for row in rows if row.is_live and row.story_id is not None]
    histories = _build_histories(live_rows)
    threads: defaultdict[str | None, list[Comment]] = defaultdict(list)
    for row in sorted(live_rows, key=lambda row: (row.story_id, row.place, row.id)):
        threads[row.story_id].append(row)
    stories = [
        Story(thread[0], _build_nodes(thread, histories), len(thread) - 1)
        for thread in threads.values()
        if thread[0].is_root
    ]
    stories_by_article: defaultdict[str | None, list[Story]] = defaultdict(list)
    for story in stories:
        stories_by_article[story.root.article_id].append(story)
    stories = [
        attach_threads(story, stories_by_article[story.root.id]) if story.root.is_article else story
        for story in stories
    ]
    if hidden_ids := _find_hidden_ids(events, live_rows):
        return [story._replace(hidden_ids=hidden_ids & {node.comment.id for node in story.nodes}) for story in stories]
    return stories


def attach_threads(article: Story, threads: Sequence[Story]) -> Story:
    """Return `article` with the nodes of `threads`, which link it, appended in order."""
    unshared_ids = floods.compute_excluded_ids(
        "shared", [replace(thread.root, article_id=article.root.id) for thread in threads]
    )
    nodes = [node for thread in threads for node in thread.nodes if node.comment.id not in unshared_ids]
    return Story(article.root, article.nodes + nodes, article.comments + sum(1 + thread.comments for thread in threads))


def resolve_story_ids(events: Iterable[Event]) -> dict[str, str]:
    """Map the id of each post that has a story, including deleted posts, to its story id."""
    return {row.id: row.story_id for row in _merge_events(events) if row.story_id}


def _merge_events(events: Iterable[Event]) -> list[Comment]:
    event_list = list(events)
    deleted_authors = {event.delete_author for event in event_list if isinstance(event, DeleteAuthor)}
    versions = [event for event in event_list if isinstance(event, Version)]
    known_aliases = aliases.collect_aliases(versions)
    rows: dict[str, Comment] = {}
    for event in aliases.resolve_events(versions, known_aliases):
        rows[event.post_id] = merge_event(rows.get(event.post_id), event, deleted_authors)
    merged = [aliases.resolve_anchor(row, known_aliases) for row in rows.values()]
    reply_ids = {row.id for row in merged if row.anchor_id}
    for row in merged:
        row.rooted = row.rooted and row.anchor_id not in reply_ids
    assign_stories(merged, {})
    return merged


def _find_hidden_ids(events: Sequence[Event], rows: Sequence[Comment]) -> frozenset[str]:
    states = [state for state in get_latest_states(events) if state.hidden]
    known_aliases = aliases.collect_aliases(event for event in events if isinstance(event, Version)) if states else {}
    author_ids = {state.id for state in states if state.is_author}
    post_ids = {known_aliases.get(state.id, state.id) for state in states if not state.is_author}
    return frozenset(post_ids.union(row.id for row in rows if row.author_id in author_ids))


def _build_histories(rows: list[Comment]) -> dict[str, list[Comment]]:
    history_by_author: defaultdict[str, list[Comment]] = defaultdict(list)
    histories = {}
    for row in sorted(rows, key=lambda row: (row.created_at, row.id)):
        if row.author_id and row.created_at:
            window_start = row.created_at - AUTHOR_WINDOW
            recent = [
                previous
                for previous in history_by_author[row.author_id]
                if previous.created_at and previous.created_at >= window_start
            ]
            histories[row.id] = history_by_author[row.author_id] = [*recent, row][-AUTHOR_NEIGHBORS:]
    return histories


def _build_nodes(thread: list[Comment], histories: dict[str, list[Comment]]) -> list[Node]:
    unread_ids = floods.compute_excluded_ids("read", thread)
    read_rows = [row for row in thread if row.id not in unread_ids]
    return [
        Node(row, read_rows[max(0, index - THREAD_NEIGHBORS) : index], histories.get(row.id, []))
        for index, row in enumerate(read_rows)
    ]
