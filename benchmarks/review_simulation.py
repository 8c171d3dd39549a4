"""Replay one event chronologically through the desk's queue and matching. Its labels serve as the verdicts."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from threadcred.models.aa_hgnn import queue_ranking
from threadcred.models.aa_hgnn.queue_ranking import QueueRanker, QueueStory
from threadcred.models.arrays import Array
from threadcred.models.matching import rules
from threadcred.models.matching.rules import CandidateVerdict, MatchInput, MatchThresholds
from threadcred.models.matching.similarity import TextEmbedding, compute_similarity_matrix
from threadcred.models.matching.stance import EntailmentModel
from threadcred.services.badges import reply_rates
from threadcred.services.desk.queue import QueueOrder
from threadcred.stream.datasets.samples import Label

REVIEW_MINUTES = 15  # from the start of a review until its verdict is published
READ_DELAY_MINUTES = 60  # from posting until a story's badge is read


class ReplayStory(NamedTuple):
    label: Label
    embedding: TextEmbedding
    author: str | None
    minute: float
    reply_minutes: list[float]  # ascending
    p_rumour: float  # before any reply, from a model that never saw the event, as are the next two
    p_false: float
    is_likely_false: bool  # when its badge is read

    @property
    def rating(self) -> str:
        if self.label.rumour and self.label.false is None:
            return "inconclusive"
        return "false" if self.label.false else "true"


class Review(NamedTuple):
    row: int
    published_minute: float


class EventReplay:
    def __init__(self, items: Sequence[ReplayStory]) -> None:
        self.items = sorted(items, key=lambda item: item.minute)
        embeddings = [item.embedding for item in self.items]
        self._similarity = compute_similarity_matrix(embeddings, embeddings)
        self._vectors = np.stack([embedding.vector for embedding in embeddings])
        self.is_false = np.array([item.rating == "false" for item in self.items])

    def simulate_reviews(self, order: QueueOrder, interval: int, seed: int) -> list[Review]:
        """Review the first entry of the queue after every `interval` stories, and return the reviews."""
        torch.manual_seed(seed)
        ranker, reviews = QueueRanker(seed, learning_enabled=order.strategy in ("selector", "entropy")), list[Review]()
        is_same, is_open = self._similarity >= rules.SAME_CLAIM_SIMILARITY, np.ones(len(self.items), bool)
        for last_row in range(interval - 1, len(self.items), interval):
            now, rows = (
                self.items[last_row].minute,
                np.flatnonzero(is_open[: last_row + 1])[-queue_ranking.MAX_LATEST_STORIES :],
            )
            reviewed_rows = [row for row, published_minute in reviews if published_minute <= now][
                -queue_ranking.MAX_LABELED_STORIES :
            ]
            labeled_stories = [
                self._build_story(row, now)._replace(false=bool(self.is_false[row])) for row in reviewed_rows
            ]
            stories = [self._build_story(row, now) for row in rows.tolist()]
            if entries := ranker.rank_stories(stories, labeled_stories, is_same[np.ix_(rows, rows)]):
                top_entry = max(entries, key=lambda entry: math.prod(getattr(entry, name) for name in order.factors))
                reviews.append(Review(row := int(top_entry.members[0]), now + REVIEW_MINUTES))
                is_open &= ~is_same[row]
                is_open[row] = False
        return reviews

    def get_flagged_mask(self, reviews: Sequence[Review], reader: EntailmentModel, limits: MatchThresholds) -> Array:
        """Return a mask of the stories whose level is `matches_false` or `likely_false` when their badge is read."""
        rows, published_minutes = (
            np.array([review.row for review in reviews], int),
            np.array([review.published_minute for review in reviews]),
        )
        cases = {}
        for row, item in enumerate(self.items):
            published = np.flatnonzero(published_minutes <= item.minute + READ_DELAY_MINUTES)
            # Skip stories that are not similar to any false verdict, as matching would reject them.
            if (
                self._similarity[row, rows[published]] * self.is_false[rows[published]] >= rules.RELATED_SIMILARITY
            ).any():
                nearest = published[
                    np.argsort(-self._vectors[rows[published]] @ self._vectors[row])[: rules.CANDIDATE_COUNT]
                ]
                candidates = [
                    CandidateVerdict(index, self.items[rows[index]].embedding, self.items[rows[index]].rating, True)
                    for index in nearest
                ]
                cases[row] = MatchInput(item.embedding, item.embedding.text, candidates)
        is_flagged = np.array([item.is_likely_false for item in self.items])
        is_flagged[list(cases)] |= np.array(
            [result.matches for result in rules.match_stories(list(cases.values()), reader.predict_entailment, limits)],
            bool,
        )
        return is_flagged

    def get_unreviewed_mask(self, reviews: Sequence[Review]) -> Array:
        return ~np.isin(np.arange(len(self.items)), [review.row for review in reviews])

    def _build_story(self, row: int, now: float) -> QueueStory:
        item = self.items[row]
        replies = item.reply_minutes[: bisect_right(item.reply_minutes, now)]
        reply_rate = (
            sum(math.exp((minute - now) / reply_rates.TIME_CONSTANT_MINUTES) for minute in replies[-50:])
            / reply_rates.TIME_CONSTANT_MINUTES
        )
        return QueueStory(
            str(row),
            item.embedding,
            item.author,
            item.p_rumour,
            item.p_false,
            now - item.minute,
            len(replies),
            reply_rate,
        )
