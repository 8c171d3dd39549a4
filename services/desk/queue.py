"""The review queue. The worker stores every strategy's score for each entry, so any order takes one small query."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, Row, text

from threadcred.services.desk import assignments

Strategy = Literal["spread", "selector", "entropy", "random"]
Weighting = Literal["speed", "reach", "both", "neither"]

MAX_ENTRIES = 50
WEIGHT_COLUMNS: dict[Weighting, tuple[str, ...]] = {
    "speed": ("speed",),
    "reach": ("reach",),
    "both": ("speed", "reach"),
    "neither": (),
}

# An entry that was just rated is excluded immediately, before the worker next rebuilds the queue.
_ENTRIES = """
    SELECT entry.*, cardinality(members) AS stories, post.text, badge.level, (
        SELECT reviewer FROM holds WHERE expires_at > now() AND holds.story_id = ANY(members) LIMIT 1) AS holder
    FROM (
        SELECT *, {priority} AS priority FROM queue WHERE (
            SELECT 1 FROM verdicts
            WHERE story_id = ANY(members) AND state = 'standing' AND made_at > now() - interval '1 minute' LIMIT 1
        ) IS NULL
        ORDER BY priority DESC, story_id LIMIT :limit) entry
    JOIN posts post ON post.id = entry.story_id JOIN shown_badges badge ON badge.id = entry.story_id
    WHERE post.text IS NOT NULL ORDER BY priority DESC, entry.story_id
"""


class QueueOrder(NamedTuple):
    """The default is the best order in `python -m benchmarks desk`."""

    strategy: Strategy = "spread"
    weigh: Weighting = "speed"

    @property
    def factors(self) -> tuple[str, ...]:
        """The columns whose product is an entry's priority. "spread" uses only the weight columns, and no model."""
        return WEIGHT_COLUMNS[self.weigh] + ((self.strategy,) if self.strategy != "spread" else ()) or ("speed",)


def list_entries(connection: Connection, order: QueueOrder) -> Sequence[Row[Any]]:
    return connection.execute(text(_ENTRIES.format(priority=" * ".join(order.factors))), {"limit": MAX_ENTRIES}).all()


def assign_next_entry(connection: Connection, reviewer: str, order: QueueOrder, after: str | None) -> str | None:
    """Assign the first entry that no other reviewer has, or the first past the skipped story `after`.

    Returns its story id, or None if there is none.
    """
    assignments.lock_assignments(connection)
    available_ids = [entry.story_id for entry in list_entries(connection, order) if entry.holder in (None, reviewer)]
    if after in available_ids:
        available_ids = available_ids[available_ids.index(after) + 1 :]
    if not available_ids:
        assignments.release_assignment(connection, reviewer)
        return None
    assignments.assign_story(connection, reviewer, available_ids[0])
    return str(available_ids[0])
