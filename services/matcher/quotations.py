"""Erase or withhold a verdict's quotation of a post. It needs no model, so any process can call it."""

from collections.abc import Collection

from sqlalchemy import Connection

from threadcred.services.badges.match_queue import CHANNEL
from threadcred.services.factchecks import badge_overrides, indexed_stories, quoted_claims, verdicts
from threadcred.services.matcher import previews
from threadcred.stream.database import notify_listeners
from threadcred.stream.graph import story_queries


def update_quotations(connection: Connection, story_ids: Collection[str]) -> None:
    """Apply the deletion, hiding or unhiding of these stories' roots to the desk's tables and to every badge.

    It is idempotent, and the stories need not have badges. A story whose root is unchanged costs two index lookups.
    """
    if not story_ids:
        return
    verdict_ids = quoted_claims.update_visibility(connection, story_ids)
    stale_badge_ids: list[str] = []
    if deleted_ids := story_queries.find_deleted_roots(connection, story_ids):
        verdict_ids += quoted_claims.erase_quotations(connection, deleted_ids)
        stale_badge_ids += indexed_stories.delete_stories(connection, deleted_ids)
        previews.delete_previews(connection, deleted_ids)
    if verdict_ids:
        stale_badge_ids += verdicts.find_affected_stories(connection, verdict_ids)
        notify_listeners(connection, CHANNEL)
    badge_overrides.update_badge_overrides(connection, stale_badge_ids)
