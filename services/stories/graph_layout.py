"""Radial layout of a story's user-comment graph: the root at the center, replies by depth, and authors outermost."""

import math
from collections import defaultdict
from typing import NamedTuple

from threadcred.services.stories.story_details import StoryView

REPLIES_RADIUS, USERS_RADIUS = 140, 185

Point = tuple[float, float]


class Node(NamedTuple):
    position: Point
    kind: str  # story, comment, evidence or user
    label: str


class GraphLayout(NamedTuple):
    nodes: list[Node]
    reply_edges: list[tuple[Point, Point]]
    author_edges: list[tuple[Point, Point]]


def compute_layout(story: StoryView) -> GraphLayout:
    root = story.root
    posts = {comment.id: comment for comment in (root, *story.comments)}
    # A comment whose parent is not shown, or is timestamped after it, is attached to the root.
    depths, parents, children = {root.id: 0}, {}, defaultdict(list)
    for comment in story.comments:
        parent = parents[comment.id] = next(
            (id_ for id_ in (comment.parent_id, comment.story_id) if id_ in depths), root.id
        )
        depths[comment.id] = depths[parent] + 1
        children[parent].append(comment.id)
    order, stack = [], [root.id]
    while stack:  # depth first, so that each subtree occupies one sector
        order.append(stack.pop())
        stack += reversed(children[order[-1]])
    angles = {id_: math.tau * index / len(order) for index, id_ in enumerate(order)}
    max_depth = max(1, *depths.values())
    points = {id_: _to_cartesian(angles[id_], REPLIES_RADIUS * math.sqrt(depths[id_] / max_depth)) for id_ in order}
    # Each user is placed at the angle of their first post.
    users = {
        author: _to_cartesian(angles[id_], USERS_RADIUS) for id_ in reversed(order) if (author := posts[id_].author_id)
    }
    evidence_ids = (
        {reply.id for reply in story.badge.evidence.replies} if story.badge and story.badge.evidence else set()
    )
    kinds = dict.fromkeys(evidence_ids, "evidence") | {root.id: "story"}
    nodes = [Node(points[id_], kinds.get(id_, "comment"), (posts[id_].text or "")[:200]) for id_ in order]
    return GraphLayout(
        nodes + [Node(position, "user", author) for author, position in users.items()],
        [(points[parent], points[id_]) for id_, parent in parents.items()],
        [(users[comment.author_id], points[comment.id]) for comment in posts.values() if comment.author_id],
    )


def _to_cartesian(angle: float, radius: float) -> Point:
    return round(radius * math.sin(angle), 1), round(-radius * math.cos(angle), 1)
