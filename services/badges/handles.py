"""Name badged Bluesky posts by their author's handle, as Bluesky's pages do. Events give only a DID."""

from collections.abc import Collection, Mapping

from sqlalchemy import Connection, text

from threadcred.services.badges import store
from threadcred.stream.graph.moderation.bluesky_checks import CLAIM_TIMEOUT

_CLAIM_DUE_STORIES = text(f"""
    UPDATE handle_checks SET due_at = now() + interval '{CLAIM_TIMEOUT}' WHERE story_id = ANY(ARRAY(
        SELECT story_id FROM handle_checks WHERE due_at <= now() ORDER BY due_at LIMIT :limit FOR UPDATE SKIP LOCKED))
    RETURNING story_id
""")
_FINISH_CHECKS = text("UPDATE handle_checks SET due_at = NULL WHERE story_id = ANY(:ids)")
_SELECT_STORIES_BY_AUTHORS = text("""
    SELECT story.* FROM unnest(CAST(:dids AS text[])) did, LATERAL (
        SELECT story_id FROM handle_checks
        WHERE story_id > 'at://' || did || '/' AND story_id < 'at://' || did || '0' OFFSET 0) story
""")


def get_did(uri: str) -> str:
    return uri.split("/")[2]


def claim_unnamed_stories(connection: Connection, limit: int) -> list[str]:
    return list(connection.scalars(_CLAIM_DUE_STORIES, {"limit": limit}))


def get_stories_by_authors(connection: Connection, dids: Collection[str]) -> list[str]:
    return list(connection.scalars(_SELECT_STORIES_BY_AUTHORS, {"dids": list(dids)}))


def name_stories(connection: Connection, story_ids: Collection[str], handles: Mapping[str, str | None]) -> None:
    """Rename `story_ids` from `handles`, which is keyed by DID. A story whose author has no handle loses its name."""
    names: dict[str, str | None] = {}
    for id_ in story_ids:
        handle = handles.get(did := get_did(id_))
        names[id_] = handle and id_.replace(did, handle, 1)
    store.set_handle_names(connection, names)
    connection.execute(_FINISH_CHECKS, {"ids": list(story_ids)})
