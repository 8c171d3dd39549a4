"""Apply verdicts and matches to badges. Each badge override is recomputed from scratch, so this is idempotent."""

from collections.abc import Collection

from sqlalchemy import Connection, text

from threadcred.services.badges import overrides
from threadcred.services.badges.overrides import BadgeOverride
from threadcred.stream.graph.story_queries import TEXT_VERSION_SQL

# A reviewer's verdict takes precedence over imported ones, which are ignored if they disagree on "true".
# This runs once per story. OFFSET 0 keeps each step an index lookup: until a large import has been analyzed, the
# planner expects thousands of targets per story, and a plain join would scan both tables for every story.
_DIRECT_VERDICT = f"""
    SELECT * FROM (
        SELECT verdict.*, bool_or(rating = 'true') OVER () <> bool_and(rating = 'true') OVER () AS is_disputed
        FROM (SELECT post.id AS name UNION ALL SELECT name FROM badge_names WHERE story_id = post.id) story,
            LATERAL (SELECT verdict_id FROM targets WHERE name = story.name OFFSET 0) target,
            LATERAL (SELECT * FROM verdicts WHERE id = verdict_id OFFSET 0) verdict
        WHERE state = 'standing' AND rating NOT IN ('inconclusive', 'unknown')
            AND coalesce(wording = {TEXT_VERSION_SQL}, true)) direct
    WHERE reviewer IS NOT NULL OR NOT is_disputed
    ORDER BY reviewer IS NULL, id DESC LIMIT 1
"""
_MATCHED_VERDICT = f"""
    SELECT verdict.* FROM filed JOIN verdicts verdict ON verdict.id = match_id
    WHERE filed.story_id = post.id AND NOT detached AND state = 'standing' AND filed.wording = {TEXT_VERSION_SQL}
"""
_FACT_CHECK_JSON = """json_build_object(
    'publisher', publisher, 'url', url, 'claim', CASE WHEN NOT quotation_hidden THEN claim END, 'reason', reason)"""
# LATERAL selects each story's first override: a direct verdict, or else a match.
_CHANGED_OVERRIDES = text(f"""
    SELECT post.id, computed.ruling, computed.fact_check::text
    FROM posts post JOIN badges badge ON badge.id = post.id LEFT JOIN LATERAL (
        SELECT CASE rating WHEN 'satire' THEN rating ELSE 'checked_' || rating END AS ruling,
            {_FACT_CHECK_JSON} AS fact_check
        FROM ({_DIRECT_VERDICT}) direct
        UNION ALL SELECT 'matches_false', {_FACT_CHECK_JSON} FROM ({_MATCHED_VERDICT}) matched
        LIMIT 1) computed ON true
    WHERE post.id = ANY(:ids) AND badge.id = ANY(:ids)
        AND (badge.ruling, badge.fact_check::text) IS DISTINCT FROM (computed.ruling, computed.fact_check::text)
""")


def update_badge_overrides(connection: Connection, story_ids: Collection[str]) -> None:
    if story_ids:
        # Lock first, so that the later of two concurrent writers sees the earlier one's changes.
        overrides.lock_badges(connection, story_ids)
        changed_rows = connection.execute(_CHANGED_OVERRIDES, {"ids": list(story_ids)})
        overrides.set_overrides(connection, [BadgeOverride(*row) for row in changed_rows])
