"""The paper's explainability test: compare a model's top-ranked sentences with the most check-worthy ones."""

from collections.abc import Mapping, Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from threadcred.models.arrays import Array
from threadcred.models.scoring.text_channel import count_ngrams

CUTOFFS = (5, 10)
TOLERANCES = range(5)


class CheckWorthinessRanker:
    """A substitute for the ClaimBuster service: logistic regression on ClaimBuster's training sentences."""

    def __init__(self, labelled_sentences: Mapping[str, bool]) -> None:
        self._ranker = LogisticRegression(alpha=0.1, solver="newton-cg")
        self._ranker.fit(normalize(count_ngrams(list(labelled_sentences))), list(labelled_sentences.values()))

    def score_sentences(self, sentences: Sequence[str]) -> Array:
        scores: Array = self._ranker.decision_function(normalize(count_ngrams(sentences)))
        return scores


def compute_average_precisions(scores: Array, reference: Array) -> dict[str, float]:
    """Return AP@k of the ranking by `scores`, keyed by "k n".

    A sentence is a hit if its index is within n of one of the top k by `reference`. A story of at most k sentences has
    no entry for k, because any ranking of it would be perfect.
    """
    precisions = {}
    for cutoff in CUTOFFS:
        if len(scores) > cutoff:
            predicted, expected = (np.argsort(-ranking, kind="stable")[:cutoff] for ranking in (scores, reference))
            distances = np.abs(predicted[:, None] - expected).min(1)
            for tolerance in TOLERANCES:
                hits = distances <= tolerance
                precisions[f"{cutoff} {tolerance}"] = float((hits * hits.cumsum() / np.arange(1, cutoff + 1)).mean())
    return precisions
