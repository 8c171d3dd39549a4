"""Group open stories into one queue entry per claim, with every score that the queue can be ordered by."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.stats import rankdata
from sklearn.preprocessing import normalize

from threadcred.models.aa_hgnn.active_learning import HGATClassifier, compute_entropy, train_selector
from threadcred.models.aa_hgnn.hgat import NeighborNodes, NewsGraph, build_link_matrix
from threadcred.models.arrays import Array
from threadcred.models.matching.similarity import TextEmbedding

MAX_LATEST_STORIES, MAX_FASTEST_STORIES = 500, 200  # open stories that are ranked
MAX_LABELED_STORIES = 500  # verdicts that are trained on
HALF_LIFE_MINUTES = 20
REPLY_RATE_PER_POST = 30  # the replies per minute that weigh as much as one new post of the claim
STEPS_PER_REFRESH = 3  # training steps
MIN_PER_CLASS = 2

_HASHTAG = re.compile(r"#(\w+)")


class QueueStory(NamedTuple):
    id: str
    embedding: TextEmbedding
    creator: str | None  # its author, or its publisher
    p_rumour: float
    p_false: float
    age_minutes: float  # since it was indexed
    reply_count: int
    reply_rate: float  # replies per minute
    false: bool | None = None  # its verdict, if it has had one
    is_trainable: bool = True  # if false it is ranked, but no weight depends on it


class QueueEntry(NamedTuple):
    """A row of `queue`. `selector`, `entropy` and `random` are normalized ranks in (0, 1]."""

    members: list[str]  # story ids; the first is the one to review
    replies: int
    reach: float
    speed: float
    selector: float
    entropy: float
    random: float


class QueueRanker:
    """Keeps AA-HGNN's classifier and selector between calls, and trains them for STEPS_PER_REFRESH steps in each."""

    def __init__(self, seed: int = 0, *, learning_enabled: bool = True) -> None:
        self._rng, self._learning_enabled = np.random.default_rng(seed), learning_enabled
        self._networks: tuple[HGATClassifier, HGATClassifier] | None = None

    def rank_stories(
        self, stories: Sequence[QueueStory], labeled: Sequence[QueueStory], is_same: Array
    ) -> list[QueueEntry]:
        """Return one entry per claim. `is_same[i, j]` is whether `stories[i]` and `stories[j]` make the same claim."""
        if not stories:
            return []
        replies = np.array([story.reply_count for story in stories])
        # A claim that is being posted now is likely to be posted again, and a verdict's value is in those posts.
        speed = np.array(
            [
                story.p_rumour
                * (0.5 ** (story.age_minutes / HALF_LIFE_MINUTES) + story.reply_rate / REPLY_RATE_PER_POST)
                for story in stories
            ]
        )
        claims = group_by_claim(is_same, speed)
        scores = [*self._score_informativeness(stories, labeled, claims), self._rng.random(len(claims))]
        ranks = (rankdata(scores, "max", axis=1) / len(claims)).T.tolist()
        reach = np.log2(2 + replies)
        return [
            QueueEntry(
                [stories[row].id for row in claim_rows],
                int(replies[claim_rows].sum()),
                float(reach[claim_rows].sum()),
                float(speed[claim_rows].sum()),
                *rank,
            )
            for claim_rows, rank in zip(claims, ranks, strict=True)
        ]

    def _score_informativeness(
        self, stories: Sequence[QueueStory], labeled: Sequence[QueueStory], claims: Sequence[Array]
    ) -> tuple[Array, Array]:
        labeled = [story for story in labeled if story.is_trainable]
        targets = np.array([story.false for story in labeled], bool)
        if not self._learning_enabled or min(targets.sum(), (~targets).sum()) < MIN_PER_CLASS:
            return np.ones(len(claims)), np.ones(len(claims))
        classifier, selector = self._train_networks(stories, labeled, claims, targets)
        graph = _build_graph([*stories, *labeled], claims).extract_subgraph(np.array([rows[0] for rows in claims]))
        probabilities = classifier.predict_probabilities(graph)
        return 1 - selector.predict_probabilities(graph, probabilities.round()), compute_entropy(probabilities)

    def _train_networks(
        self, stories: Sequence[QueueStory], labeled: Sequence[QueueStory], claims: Sequence[Array], targets: Array
    ) -> tuple[HGATClassifier, HGATClassifier]:
        """The training graph omits untrainable stories, which would affect the weights through shared neighbors."""
        is_trainable = np.array([story.is_trainable for story in stories])
        new_index = np.cumsum(is_trainable) - 1
        claims = [new_index[rows[is_trainable[rows]]] for rows in claims if is_trainable[rows].any()]
        stories = [story for story in stories if story.is_trainable]
        graph, labeled_rows = _build_graph([*stories, *labeled], claims), len(stories) + np.arange(len(labeled))
        classifier, selector = self._networks = self._networks or (
            HGATClassifier(graph),
            HGATClassifier(graph, uses_label=True),
        )
        classifier.train_steps(graph.extract_subgraph(labeled_rows), targets, STEPS_PER_REFRESH)
        if claims:
            first_rows = np.array([rows[0] for rows in claims])
            labels = np.concatenate([np.zeros(len(stories)), targets])
            labels[first_rows] = classifier.predict_probabilities(graph.extract_subgraph(first_rows)).round()
            train_selector(selector, graph, labels, labeled_rows, first_rows, STEPS_PER_REFRESH, self._rng)
        return classifier, selector


def group_by_claim(is_same: Array, weights: Array) -> list[Array]:
    """Return each claim's rows. The first has the most matching weight, and every other row matches it in `is_same`."""
    is_same = is_same | np.eye(len(weights), dtype=bool)
    is_unassigned, claims = np.ones(len(weights), bool), []
    for row in np.argsort(-np.dot(is_same, weights), kind="stable"):
        if is_unassigned[row]:
            is_unassigned[row] = False
            claims.append(np.append(row, np.flatnonzero(is_same[row] & is_unassigned)))
            is_unassigned[claims[-1]] = False
    return claims


def _build_graph(stories: Sequence[QueueStory], claims: Sequence[Array]) -> NewsGraph:
    """Build the graph. A creator's or subject's features are the mean of its stories'; it has no score of its own."""
    features = np.column_stack(
        [[story.embedding.vector for story in stories], [(story.p_rumour, story.p_false) for story in stories]]
    )
    subjects = [_HASHTAG.findall(story.embedding.text.lower()) for story in stories]
    for claim_index, claim_rows in enumerate(claims):
        for row in claim_rows if len(claim_rows) > 1 else ():
            subjects[row].append(f"claim {claim_index}")
    types = {}
    for name, names in (("creator", [filter(None, [story.creator]) for story in stories]), ("subject", subjects)):
        links, node_names = build_link_matrix(names)
        means = normalize(links.T, "l1") if node_names else sparse.csr_matrix(links.T)
        types[name] = NeighborNodes(means @ features, links)
    return NewsGraph(features, types)
