"""Reads of the view `shown_badges` for the desk and the dashboard."""

from sqlalchemy import Connection, RowMapping, text

_SELECT_BADGE = text("SELECT * FROM shown_badges WHERE id = :id")
_COUNT_BY_LEVEL = text("SELECT level, count(*) FROM shown_badges GROUP BY level")


def get_badge_row(connection: Connection, story_id: str) -> RowMapping | None:
    """Return every column of the view for `story_id`, including `history`, or None if it has no badge."""
    return connection.execute(_SELECT_BADGE, {"id": story_id}).mappings().first()


def count_badges_by_level(connection: Connection) -> dict[str, int]:
    """Return the number of badges at each level. This scans the whole table."""
    return dict(connection.execute(_COUNT_BY_LEVEL).all())
