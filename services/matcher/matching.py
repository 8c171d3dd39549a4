"""Match in both directions: changed verdicts against stored stories, and new stories against stored verdicts."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from sqlalchemy import Connection, Engine, Row, text

from threadcred.models.encoders.encoder import Encoder
from threadcred.models.matching import rules, similarity, stance
from threadcred.models.matching.rules import CandidateVerdict, MatchInput, MatchThresholds
from threadcred.models.matching.similarity import TextEmbedding, decode_vector, encode_vector
from threadcred.models.matching.stance import EntailmentModel
from threadcred.services.badges import match_queue
from threadcred.services.factchecks import badge_overrides, indexed_stories, verdict_vectors, verdicts
from threadcred.services.factchecks.fingerprints import hash_words
from threadcred.services.factchecks.indexed_stories import IndexedStory
from threadcred.services.matcher import previews, story_index
from threadcred.services.matcher.quotations import update_quotations
from threadcred.services.matcher.verdict_index import VerdictIndex
from threadcred.services.runtime import metrics
from threadcred.stream.database import run_transaction
from threadcred.stream.graph.story_queries import TEXT_VERSION_SQL

STORY_BATCH_SIZE, VERDICT_BATCH_SIZE = 256, 256
CONTEXT_LENGTH = 1500  # characters of an article

# The planner does not infer the condition on `badge.id` from the join, and would scan `badges` without it.
_STORIES = text(f"""
    SELECT post.id, post.text, coalesce(left(post.body, {CONTEXT_LENGTH}), post.text) AS context,
        {TEXT_VERSION_SQL} AS text_version, filed.vector
    FROM posts post JOIN badges badge ON badge.id = post.id
        LEFT JOIN filed ON filed.story_id = post.id AND filed.wording = {TEXT_VERSION_SQL}
    WHERE post.id = ANY(:ids) AND badge.id = ANY(:ids) AND post.text IS NOT NULL ORDER BY post.id
""")


class Matcher:
    """Caches vectors in memory, so only one may be active at a time. Each step returns whether it found work."""

    def __init__(
        self, engine: Engine, encoder: Encoder, entailment_model: EntailmentModel, report_progress: Callable[[], object]
    ) -> None:
        """`report_progress` is called between the parts of a long step."""
        self._engine = engine
        self._encoder = encoder
        self._entailment_model = entailment_model
        self._report_progress = report_progress
        self._stories, self._verdicts = run_transaction(engine, story_index.load_cache), VerdictIndex(engine)

    def propagate_verdicts(self) -> bool:
        """Queue the cached stories near each new or changed verdict, and start a scan if others are stored."""
        rows = run_transaction(self._engine, partial(verdict_vectors.list_pending_verdicts, limit=VERDICT_BATCH_SIZE))
        if not rows:
            return False
        rows_with_claim = [row for row in rows if row.claim is not None]
        claims = self._get_embeddings([(row.claim, row.vector) for row in rows_with_claim])
        vectors = {row.id: claim.vector for row, claim in zip(rows_with_claim, claims, strict=True)}
        for row in reversed(rows):  # oldest first, which is the order of eviction
            self._verdicts.update_verdict(row.id, vectors.get(row.id) if row.state == "standing" else None)
        near_ids = self._stories.find_all_near(list(vectors.values()))
        needs_scan = self._stories.max_evicted_key is not None
        versions = {row.id: row.version for row in rows}
        encoded_vectors = {id_: encode_vector(vector) for id_, vector in vectors.items()}

        def save_results(connection: Connection) -> None:
            ids = [row.id for row in rows]
            copy_ids = indexed_stories.find_copies_of_erased(connection, ids)
            # The queue is last in, first out, so the nearest stories are enqueued last.
            match_queue.enqueue_stories(
                connection,
                reversed(dict.fromkeys([*verdicts.find_affected_stories(connection, ids), *copy_ids, *near_ids])),
            )
            previews.invalidate_previews(connection)
            verdict_vectors.mark_propagated(connection, versions, encoded_vectors, needs_scan=needs_scan)

        run_transaction(self._engine, save_results)
        return True

    def index_stories(self) -> bool:
        """Embed a batch of stories from the match queue, match them, and update their badge overrides."""
        if not (batch := run_transaction(self._engine, partial(match_queue.peek_stories, limit=STORY_BATCH_SIZE))):
            return False
        rows = self._load_stories(batch)
        embeddings = self._get_embeddings([(row.text, row.vector) for row in rows])
        self._report_progress()
        cases = self._build_cases(rows, embeddings)
        results = rules.match_stories(cases, self._entailment_model.predict_entailment, MatchThresholds())
        contested_ids = [row.id for row, case in zip(rows, cases, strict=True) if _is_contested(case)]
        index_rows = [
            IndexedStory(
                story_id=row.id,
                text_version=row.text_version,
                vector=encode_vector(embedding.vector),
                fingerprint=hash_words(row.text),
                match_id=result.verdict_id if result.matches else None,
                is_open=not result.is_covered,
            )
            for row, embedding, result in zip(rows, embeddings, results, strict=True)
        ]
        removed_ids = list(batch.keys() - {row.id for row in rows})

        def save_results(connection: Connection) -> None:
            indexed_stories.upsert_stories(connection, index_rows, contested_ids)
            badge_overrides.update_badge_overrides(connection, batch)
            indexed_stories.close_overridden_stories(connection, batch)
            update_quotations(connection, batch)
            match_queue.acknowledge_stories(connection, batch)

        run_transaction(self._engine, save_results)
        for row, embedding in zip(rows, embeddings, strict=True):
            self._stories.add_vector(row.id, embedding.vector)
        for id_ in removed_ids:
            self._stories.remove_vector(id_)
        metrics.INDEXED_STORIES.inc(len(rows))
        return True

    def compute_preview(self) -> bool:
        """Compute one pending preview: match the nearest stories as if its claim had just been rated false."""
        if not (preview := run_transaction(self._engine, previews.get_pending_preview)):
            return False
        [claim] = similarity.embed_texts(self._encoder, [preview.claim])
        rows = self._load_stories(self._stories.search_nearest([claim.vector], previews.MAX_STORIES)[0])
        embeddings = self._get_embeddings([(row.text, row.vector) for row in rows])
        hypothetical = CandidateVerdict(2**63, claim, "false", False)
        results = rules.match_stories(
            self._build_cases(rows, embeddings, hypothetical),
            self._entailment_model.predict_entailment,
            MatchThresholds(),
        )
        preview_rows = [
            {
                "id": row.id,
                "likeness": similarity.compute_similarity(embedding, claim),
                "matches": result.matches and result.verdict_id == hypothetical.id,
                "why": result.reason if result.verdict_id == hypothetical.id else "nearer_another",
            }
            for row, embedding, result in zip(rows, embeddings, results, strict=True)
        ]
        run_transaction(self._engine, partial(previews.save_preview, key=preview.key, results=preview_rows))
        return True

    def _load_stories(self, ids: Iterable[str]) -> Sequence[Row[Any]]:
        return run_transaction(self._engine, lambda connection: connection.execute(_STORIES, {"ids": list(ids)}).all())

    def _get_embeddings(self, pairs: Sequence[tuple[str, bytes | None]]) -> list[TextEmbedding]:
        """Embed each (text, stored vector) in `pairs`. Only texts whose vector is None are encoded."""
        computed = iter(similarity.embed_texts(self._encoder, [content for content, vector in pairs if vector is None]))
        return [
            next(computed) if vector is None else TextEmbedding(content, decode_vector(vector))
            for content, vector in pairs
        ]

    def _build_cases(
        self, rows: Sequence[Row[Any]], embeddings: Sequence[TextEmbedding], *hypothetical: CandidateVerdict
    ) -> list[MatchInput]:
        candidates = self._verdicts.find_candidates(embeddings, self._report_progress)
        return [
            MatchInput(embedding, row.context, [*hypothetical, *verdict_candidates])
            for row, embedding, verdict_candidates in zip(rows, embeddings, candidates, strict=True)
        ]


def _is_contested(case: MatchInput) -> bool:
    """Whether a related claim, other than a debunk, has a rating that conflicts with "false"."""
    return any(
        candidate.rating in ("true", "misleading", "satire")
        and similarity.compute_similarity(case.embedding, candidate.embedding) >= rules.RELATED_SIMILARITY
        and not stance.is_denial(candidate.embedding.text, case.embedding.text)
        for candidate in case.candidates
    )
