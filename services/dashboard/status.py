"""Counts of the stored data and of each backlog."""

from contextlib import closing
from typing import NamedTuple

from sqlalchemy import Engine, text

from threadcred.stream.cluster import Cluster
from threadcred.stream.ingest import ledger
from threadcred.stream.topics import TopicReader

# SQL fragments shared with the dashboard: the stories that wait for a scorer, and a column for each backlog.
PENDING_STORIES = "stories WHERE pending_since IS NOT NULL AND id NOT IN (SELECT story_id FROM leases WHERE aside)"
BACKLOG_COLUMNS = f"""
    (SELECT count(*) FROM dead_letters WHERE payload IS NOT NULL) AS dead_letters,
    (SELECT count(*) FROM outbox) AS unsent,
    (SELECT count(*) FROM (SELECT id FROM {PENDING_STORIES} UNION SELECT story_id FROM quote_checks) stale) AS pending,
    (SELECT count(*) FROM leases WHERE aside) AS set_aside,
    (SELECT count(*) FROM inbox) + (SELECT count(*) FROM verdicts WHERE NOT spread) AS unfiled
"""
_COUNTS = text(f"""
    SELECT
        count(*) FILTER (WHERE anchor_id IS NULL) AS stories,
        count(*) FILTER (WHERE anchor_id IS NOT NULL AND story_id IS NOT NULL) AS comments,
        (SELECT count(*) FROM (SELECT DISTINCT author_id FROM posts WHERE author_id IS NOT NULL) authors) AS users,
        count(*) FILTER (WHERE story_id IS NULL) AS waiting,
        count(*) FILTER (WHERE body IS NOT NULL) AS articles,
        (SELECT coalesce(sum(ignored), 0)::bigint FROM offsets) AS ignored,
        coalesce((SELECT total FROM totals WHERE name = 'expired'), 0) AS expired,
        {BACKLOG_COLUMNS}
    FROM posts WHERE text IS NOT NULL
""")


class Status(NamedTuple):
    stories: int
    comments: int
    users: int
    waiting: int
    articles: int
    ignored: int
    expired: int
    dead_letters: int
    lag: int
    pending: int
    unsent: int
    set_aside: int
    unfiled: int
    lost: int


FIELD_DESCRIPTIONS = {
    "stories": "root posts and articles",
    "comments": "replies in a story",
    "users": "authors of stored posts",
    "waiting": "replies with no story yet",
    "articles": "those of the stories that are articles",
    "ignored": "platform notices of no use here",
    "expired": "posts removed for their age",
    "dead_letters": "unreadable records, kept with the reason",
    "lag": "Kafka records not yet stored",
    "pending": "stories not yet scored",
    "unsent": "changed badges not yet on their topic",
    "set_aside": "stories that the model fails on",
    "unfiled": "stories and verdicts that the desk has yet to match",
    "lost": "Kafka records removed before they were stored",
}


def read_status(engine: Engine, cluster: Cluster) -> Status:
    """Return the counts. If `lag` and `pending` are 0, they and the badges reflect every record sent earlier."""
    with engine.connect().execution_options(isolation_level="REPEATABLE READ") as connection:
        entries = ledger.read_entries(connection)
        counts = connection.execute(_COUNTS).mappings().one()
    with closing(TopicReader(cluster)) as reader:  # read after the ledger, so that the ledger is never ahead
        states = reader.get_states()
    lost = sum(entry.lost_count for entry in entries.values())
    lost += ledger.count_pending_losses(entries, states, cluster.input_topics)
    return Status(lag=sum(map(len, ledger.get_unstored_offsets(entries, states).values())), lost=lost, **counts)
