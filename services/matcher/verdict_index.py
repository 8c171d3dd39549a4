"""Find the standing verdicts that a story is compared with."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from sqlalchemy import Connection, Engine, Row

from threadcred.models.arrays import Floats
from threadcred.models.matching.rules import CANDIDATE_COUNT, CandidateVerdict
from threadcred.models.matching.similarity import TextEmbedding, VectorIndex, decode_vector
from threadcred.services.factchecks import verdict_vectors
from threadcred.services.factchecks.fingerprints import Fingerprint, compute_fingerprint, hash_words
from threadcred.stream.database import run_transaction

CACHED_VERDICTS = 500_000  # 1.5 kB of memory each; older ones are read from Postgres for each search
PAGE_SIZE = 20_000


class VerdictIndex:
    """The caller reports every change of a verdict through `update_verdict`."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._cache = VectorIndex[int](CACHED_VERDICTS)
        for page in self._read_pages(2**63 - 1):
            for row in page:
                self._cache.add_vector(row.id, decode_vector(row.vector))

    def update_verdict(self, verdict_id: int, vector: Floats | None) -> None:
        """`vector` is None if the verdict no longer stands, or has no claim to compare."""
        if vector is None:
            self._cache.remove_vector(verdict_id)
        else:
            self._cache.add_vector(verdict_id, vector)

    def find_candidates(
        self, stories: Sequence[TextEmbedding], report_progress: Callable[[], object]
    ) -> list[list[CandidateVerdict]]:
        """For each story, the nearest verdicts, and those whose erased quotation it is a copy of."""
        nearest_ids = self._find_nearest_ids([story.vector for story in stories], report_progress)

        def load_candidates(connection: Connection) -> list[list[CandidateVerdict]]:
            rows = verdict_vectors.get_candidates(connection, {id_ for ids in nearest_ids for id_ in ids})
            by_id = {
                id_: CandidateVerdict(id_, TextEmbedding(claim, decode_vector(vector)), rating, has_story)
                for id_, claim, vector, rating, has_story in rows
            }
            return [
                _combine_candidates(story, [by_id[id_] for id_ in ids if id_ in by_id], erased)
                for story, ids, erased in zip(
                    stories, nearest_ids, _find_erased_verdicts(connection, stories), strict=True
                )
            ]

        return run_transaction(self._engine, load_candidates)

    def _find_nearest_ids(self, vectors: Sequence[Floats], report_progress: Callable[[], object]) -> list[list[int]]:
        results = self._cache.search_nearest(vectors, CANDIDATE_COUNT)
        if vectors and self._cache.max_evicted_key is not None:
            for page in self._read_pages(self._cache.max_evicted_key):
                for index, cosines in enumerate(
                    VectorIndex[int].from_stored(page).search_nearest(vectors, CANDIDATE_COUNT)
                ):
                    merged = results[index] | cosines
                    results[index] = dict(sorted(merged.items(), key=lambda item: -item[1])[:CANDIDATE_COUNT])
                report_progress()
        return [list(cosines) for cosines in results]

    def _read_pages(self, last_id: int) -> Iterator[Sequence[Row[Any]]]:
        read_page = partial(verdict_vectors.read_vector_page, last_id=last_id, limit=PAGE_SIZE)
        after_id = 0
        while page := run_transaction(self._engine, partial(read_page, after_id=after_id)):
            yield page
            after_id = page[-1].id


def _combine_candidates(
    story: TextEmbedding, nearest: list[CandidateVerdict], erased: list[CandidateVerdict]
) -> list[CandidateVerdict]:
    """`erased` verdicts have a similarity of 1 with `story`, so another verdict on the same words must have too."""
    if not erased:
        return nearest
    story_hash = hash_words(story.text)
    return erased + [
        candidate._replace(embedding=story) if hash_words(candidate.embedding.text) == story_hash else candidate
        for candidate in nearest
    ]


def _find_erased_verdicts(connection: Connection, stories: Sequence[TextEmbedding]) -> list[list[CandidateVerdict]]:
    """A copy's text substitutes for the erased claim, so that the usual matching rules decide."""
    fingerprints = [compute_fingerprint(story.text) for story in stories]
    verdicts_by_hash = defaultdict(list)
    word_hashes = [fingerprint.words for fingerprint in fingerprints if fingerprint]
    for row in verdict_vectors.find_by_fingerprints(connection, word_hashes):
        verdicts_by_hash[row.fingerprint[0]].append(row)
    return [
        [
            CandidateVerdict(row.id, story, row.rating, True)
            for row in verdicts_by_hash[fingerprint.words]
            if fingerprint.matches_original(Fingerprint(*row.fingerprint))
        ]
        if fingerprint
        else []
        for story, fingerprint in zip(stories, fingerprints, strict=True)
    ]
