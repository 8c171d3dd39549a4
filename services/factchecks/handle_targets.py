"""Verdicts that name a Bluesky post by its author's handle, which can change or pass to another account."""

from collections.abc import Collection

from sqlalchemy import Connection, text

from threadcred.services.factchecks import badge_overrides

# OFFSET 0 and ARRAY keep these index lookups; a join scans `targets` for each batch unless it has been analyzed.
_BIND_TARGETS = text("""
    WITH aliases AS (
        SELECT alias.* FROM unnest(CAST(:ids AS text[])) id, LATERAL (
            SELECT name, story_id FROM badge_names WHERE story_id = id AND starts_with(name, 'at://') OFFSET 0) alias
    ), removed AS (DELETE FROM targets WHERE name = ANY(ARRAY(SELECT name FROM aliases)) RETURNING name, verdict_id)
    INSERT INTO targets (name, verdict_id)
    SELECT (SELECT story_id FROM badge_names WHERE name = removed.name), verdict_id FROM removed
    ON CONFLICT DO NOTHING RETURNING name
""")


def bind_to_story_ids(connection: Connection, story_ids: Collection[str]) -> None:
    """Replace the handle-based targets of `story_ids` with the ids themselves, and update the badge overrides."""
    badge_overrides.update_badge_overrides(
        connection, connection.scalars(_BIND_TARGETS, {"ids": list(story_ids)}).all()
    )
