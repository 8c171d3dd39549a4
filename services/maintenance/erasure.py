"""Remove deleted and hidden text from badges. It runs no model, so it does not depend on a scorer or the desk."""

import time
from contextlib import closing
from typing import NoReturn

from sqlalchemy import Connection, Engine

from threadcred.services.badges import match_queue
from threadcred.services.badges import store as badges
from threadcred.services.matcher.quotations import update_quotations
from threadcred.services.scorer import quarantine
from threadcred.stream.database import Listener, run_transaction
from threadcred.stream.graph.changes import Change, lock_stories, requeue_stories
from threadcred.stream.graph.moderation import quote_checks

BATCH_SIZE = 200
IDLE_SECONDS = 30.0  # an entry that a dead worker had taken sends no notification
LINGER_SECONDS = 0.1  # after a notification, so that a stream of deletions is handled in batches


def run_erasure(engine: Engine) -> NoReturn:
    """Process the queue of quote checks indefinitely. Any number of workers can share a database."""
    with closing(Listener(engine, quote_checks.CHANNEL)) as listener:
        while True:
            if not run_transaction(engine, erase_batch, index_scans=True):
                listener.wait(IDLE_SECONDS)
                time.sleep(LINGER_SECONDS)


def erase_batch(connection: Connection) -> int:
    """Check the next batch of stories in the queue. Return the number of stories checked."""
    if not (entries := quote_checks.dequeue_stories(connection, BATCH_SIZE)):
        return 0
    lock_stories(connection, entries)
    withdrawn_ids = badges.redact_badges(connection, entries)
    update_quotations(connection, entries)
    match_queue.enqueue_stories(connection, withdrawn_ids)
    quarantine.erase_deleted_vectors(connection, entries)
    requeue_stories(connection, (), [Change(id_, id_) for id_, rescore in entries.items() if rescore])
    return len(entries)
