"""Limits on the comments that GCAL reads: it skips an author's later comments in a thread, and duplicate texts.

The same limits apply to the root posts that link an article, because they are that article's comments.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from operator import attrgetter
from typing import NamedTuple

from threadcred.stream.graph.comments import ROOT_SORT_KEY, Comment

GroupKey = tuple[str, str | int]  # a story or article id, and an author id or text hash
Member = tuple[int, str]  # a comment's sort key and id


class FloodLimit(NamedTuple):
    column: str
    max_read: int  # the number of a group's members that are read
    flood_size: int  # a group of this size is excluded entirely, so it does not change the story's score
    scope: str = "story_id"

    def group_rows(self, rows: Iterable[Comment]) -> dict[GroupKey, list[Member]]:
        """Group `rows` by their values of `scope` and `column`. Each row must be live and have a story."""
        groups: defaultdict[GroupKey, list[Member]] = defaultdict(list)
        scoped_rows = filter(attrgetter(self.scope), rows)
        for scope_id, value, sort_key, id_ in map(attrgetter(self.scope, self.column, "place", "id"), scoped_rows):
            if value is not None:
                groups[scope_id, value].append((sort_key, id_))
        return groups

    def get_excluded_ids(self, group: Collection[Member]) -> list[str]:
        """Return the ids in `group` that exceed this limit. A root is never excluded from its own thread."""
        excluded = sorted(group)[self.max_read if len(group) < self.flood_size else 0 :]
        return [id_ for sort_key, id_ in excluded if sort_key != ROOT_SORT_KEY or self.scope != "story_id"]


AUTHOR_LIMIT = FloodLimit("author_id", max_read=3, flood_size=20)
TEXT_LIMIT = FloodLimit("echo", max_read=1, flood_size=10)
# Maps each flag column of `posts` to the limits that set it to false.
FLAGS = {
    "read": (AUTHOR_LIMIT, TEXT_LIMIT),
    "shared": (AUTHOR_LIMIT._replace(scope="article_id"), TEXT_LIMIT._replace(scope="article_id")),
}


def compute_excluded_ids(flag: str, rows: Collection[Comment]) -> set[str]:
    """Return the ids of the `rows` for which `flag` is false."""
    return {
        id_
        for limit in FLAGS[flag]
        for group in limit.group_rows(rows).values()
        for id_ in limit.get_excluded_ids(group)
    }
