"""Find the stories that a new or changed verdict may apply to, and add them to the match queue."""

from functools import partial

from sqlalchemy import Connection, Engine

from threadcred.models.matching.similarity import VectorIndex, decode_vector
from threadcred.services.badges import match_queue
from threadcred.services.factchecks import indexed_stories, verdict_vectors
from threadcred.stream.database import run_transaction

CACHED_STORIES = 250_000  # 1.5 kB of memory each; older ones are reached by `scan_page`
PAGE_SIZE = 20_000
VERDICTS_PER_SCAN = 1024


def load_cache(connection: Connection) -> VectorIndex[str]:
    """The latest stories' vectors. One extra row is read, so that `max_evicted_key` tells whether any is left out."""
    cache = VectorIndex[str](CACHED_STORIES)
    for story_id, vector in indexed_stories.stream_latest_vectors(connection, CACHED_STORIES + 1):
        cache.add_vector(story_id, decode_vector(vector))
    return cache


def scan_page(engine: Engine) -> bool:
    """Compare one page of all stored stories with the verdicts that have a `scan_cursor`. False if none has.

    The cursor is stored, so a scan survives a restart, and a verdict counts as `unfiled` until its scan ends.
    """
    if not (
        verdicts := run_transaction(engine, partial(verdict_vectors.list_scanning_verdicts, limit=VERDICTS_PER_SCAN))
    ):
        return False
    page = run_transaction(
        engine, partial(indexed_stories.read_vector_page, after_id=verdicts[0].scan_cursor, limit=PAGE_SIZE)
    )
    story_ids = VectorIndex[str].from_stored(page).find_all_near([decode_vector(row.vector) for row in verdicts])

    def save_progress(connection: Connection) -> None:
        match_queue.enqueue_stories(connection, reversed(story_ids))
        next_cursor = page[-1].story_id if len(page) == PAGE_SIZE else None
        verdict_vectors.advance_scan_cursor(connection, [row.id for row in verdicts], next_cursor)

    run_transaction(engine, save_progress)
    return True
