"""Assign posts to stories: a root to its own, a reply to that of its `root_id`, or otherwise to its anchor's."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from threadcred.stream.graph.comments import Comment


def assign_stories(rows: Collection[Comment], story_by_anchor: Mapping[str, str]) -> None:
    """Set `story_id` on each of `rows` that reaches a story through the other rows or through `story_by_anchor`.

    The traversal is iterative and starts at the roots, so it never enters a cycle and has no recursion limit.
    """
    waiting_by_anchor: defaultdict[str, list[Comment]] = defaultdict(list)
    for row in rows:
        if row.is_root:
            row.story_id = row.id
        elif row.rooted:
            row.story_id = row.anchor_id
        elif row.story_id is None and row.anchor_id:
            waiting_by_anchor[row.anchor_id].append(row)
    if not waiting_by_anchor:
        return
    stack = [*story_by_anchor.items(), *((row.id, row.story_id) for row in rows if row.story_id)]
    while stack:
        anchor_id, story_id = stack.pop()
        for row in waiting_by_anchor.pop(anchor_id, ()):
            row.story_id = story_id
            stack.append((row.id, story_id))
