"""Rebuild the review queue from the open stories that are newest or have the highest reply rate."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from sqlalchemy import Connection, Engine, Row, text

from threadcred.models.aa_hgnn import queue_ranking
from threadcred.models.aa_hgnn.queue_ranking import QueueRanker, QueueStory
from threadcred.models.matching.rules import SAME_CLAIM_SIMILARITY
from threadcred.models.matching.similarity import TextEmbedding, compute_similarity_matrix, decode_vector
from threadcred.services.badges import reply_rates
from threadcred.services.desk import tables
from threadcred.services.training.training_data import find_restricted_stories
from threadcred.stream.database import encode_json, run_transaction
from threadcred.stream.datasets import sources

# Age is measured from the newest story, so that the order is stable while the feed is idle.
# OFFSET 0 forces an index lookup per story. With plain joins, the planner hashes whole tables for these few thousand
# rows, so the cost of each rebuild would grow with the number of closed stories.
_STORIES = f"""
    SELECT post.id, post.text, vector, p_rumour, p_false, comments, {reply_rates.build_rate_sql("post.id")} AS pace,
        post.body IS NOT NULL AS is_article, selected.is_false,
        coalesce(post.author_id, substring(post.id FROM '^https://[^/]+')) AS creator,
        least(1e4, extract(epoch FROM max(filed_at) OVER () - filed_at)::float8 / 60) AS minutes
    FROM ({{}}) selected,
        LATERAL (SELECT * FROM filed WHERE story_id = selected.story_id OFFSET 0) filed,
        LATERAL (SELECT * FROM posts WHERE id = selected.story_id OFFSET 0) post,
        LATERAL (SELECT * FROM badges WHERE id = selected.story_id OFFSET 0) badge
    WHERE post.text IS NOT NULL AND (selected.is_false IS NOT NULL OR open)
"""
_OPEN_STORIES = text(
    _STORIES.format(f"""
        (SELECT story_id, NULL::boolean AS is_false
            FROM filed WHERE open ORDER BY filed_at DESC LIMIT {queue_ranking.MAX_LATEST_STORIES})
        UNION (SELECT story_id, NULL
            FROM paces WHERE {reply_rates.IS_RECENT}
            ORDER BY {reply_rates.CURRENT_RATE} DESC LIMIT {queue_ranking.MAX_FASTEST_STORIES})
    """)
)
# Not ordered by id, as that index scan would read every imported fact-check.
_LABELED_STORIES = text(
    _STORIES.format(f"""
        SELECT story_id, rating = 'false' AS is_false FROM verdicts WHERE story_id IS NOT NULL AND state = 'standing'
        ORDER BY made_at DESC LIMIT {queue_ranking.MAX_LABELED_STORIES}
    """)
)
_INSERT_ENTRIES = text("""
    INSERT INTO queue SELECT entry.* FROM json_populate_recordset(NULL::queue, :rows) entry
        JOIN badges badge ON badge.id = entry.story_id FOR KEY SHARE OF badge
""")


def rebuild_queue(engine: Engine, ranker: QueueRanker, train_on: Collection[str]) -> None:
    rows, rated_rows = run_transaction(
        engine, lambda connection: [connection.execute(query).all() for query in (_OPEN_STORIES, _LABELED_STORIES)]
    )
    trainable_ids = {row.id for row in (*rows, *rated_rows) if sources.is_allowed(row.id, row.is_article, train_on)}
    if any(row.id in trainable_ids for row in rated_rows):  # otherwise the ranker has no label, and does not train
        trainable_ids -= run_transaction(
            engine, partial(find_restricted_stories, story_ids=trainable_ids, train_on=train_on)
        )
    stories, labeled = _build_stories(rows, trainable_ids), _build_stories(rated_rows, trainable_ids)
    embeddings = [story.embedding for story in stories]
    entries = ranker.rank_stories(
        stories, labeled, compute_similarity_matrix(embeddings, embeddings) >= SAME_CLAIM_SIMILARITY
    )

    def save_entries(connection: Connection) -> None:
        connection.execute(tables.queue.delete())
        connection.execute(
            _INSERT_ENTRIES,
            {"rows": encode_json([{"story_id": entry.members[0], **entry._asdict()} for entry in entries])},
        )

    run_transaction(engine, save_entries)


def _build_stories(rows: Sequence[Row[Any]], trainable_ids: Collection[str]) -> list[QueueStory]:
    return [
        QueueStory(
            row.id,
            TextEmbedding(row.text, decode_vector(row.vector)),
            row.creator,
            row.p_rumour,
            row.p_false,
            row.minutes,
            row.comments,
            row.pace,
            row.is_false,
            row.id in trainable_ids,
        )
        for row in rows
    ]
