"""Erase the vectors of deleted posts in quarantined stories, where no scoring batch would remove them."""

from collections.abc import Collection

from sqlalchemy import Connection, text

# The rows are kept, so that the next batch propagates their removal to an article. The sums can no longer be updated by
# subtraction, so their key is cleared, and that batch rescores the story from scratch.
_ERASE = text("""
    WITH erased AS (
        UPDATE node_vectors SET vector = ''
        WHERE story_id = ANY(ARRAY(SELECT story_id FROM leases WHERE story_id = ANY(:ids) AND aside FOR UPDATE))
            AND vector <> '' AND (SELECT 1 FROM posts WHERE id = post_id AND text IS NOT NULL) IS NULL
        RETURNING story_id, post_id
    ), cached AS (
        DELETE FROM text_vectors WHERE post_id = ANY(ARRAY(SELECT post_id FROM erased))
    )
    UPDATE story_sums SET key = 0, reading = '', sums = '' WHERE story_id = ANY(ARRAY(SELECT story_id FROM erased))
""")


def erase_deleted_vectors(connection: Connection, story_ids: Collection[str]) -> None:
    connection.execute(_ERASE, {"ids": list(story_ids)})
