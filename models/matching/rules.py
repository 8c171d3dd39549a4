"""Decide whether a story repeats a claim that was rated false. The first named rule that applies decides.

Similarity alone is not enough: a false report often differs from a true one in a single detail, and a debunk is more
similar to the claim than most paraphrases are.
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from threadcred.models.encoders.language import is_english
from threadcred.models.matching import stance
from threadcred.models.matching.similarity import TextEmbedding, compute_similarity, normalize_text
from threadcred.models.matching.stance import Entailment

CANDIDATE_COUNT = 16  # verdicts that a story is compared with
SAME_CLAIM_SIMILARITY = 0.7  # from this similarity, two texts count as the same claim
RELATED_SIMILARITY = 0.4  # below this similarity, nothing matches
ENTAILMENT_THRESHOLD = 0.5

MatchReason = Literal[
    "same_words", "entails", "near_copy", "corroborated", "unlike", "nearer_another", "other_language", "denies",
    "asks", "contradicts", "says_less",
]  # fmt: skip
MATCHING_REASONS: tuple[MatchReason, ...] = ("same_words", "entails", "near_copy", "corroborated")


class MatchThresholds(NamedTuple):
    """The defaults are those that `python -m benchmarks desk` chooses on all its events."""

    margin: float = 0.15  # by which a false claim's similarity must exceed that of any conflicting verdict
    second: float = 0.4  # the similarity that a second story rated false needs, to corroborate the first


class CandidateVerdict(NamedTuple):
    id: int  # increases with each verdict
    embedding: TextEmbedding
    rating: str
    is_story_verdict: bool  # a reviewer's verdict on a story of this feed, and not a claim from elsewhere


class MatchInput(NamedTuple):
    embedding: TextEmbedding
    context: str  # a post's full text, or an article's opening: a denial may come at the end
    candidates: Sequence[CandidateVerdict]


class MatchResult(NamedTuple):
    reason: MatchReason
    verdict_id: int | None  # of the nearest false claim
    similarity: float
    is_covered: bool  # a verdict already covers the story, so it need not be queued

    @property
    def matches(self) -> bool:
        return self.reason in MATCHING_REASONS


class _CandidateScores(NamedTuple):
    """A story's similarities to its candidate verdicts."""

    claim: CandidateVerdict | None
    similarity: float
    second: float
    rival: float
    nearest: float


def match_stories(
    cases: Sequence[MatchInput],
    predict_entailment: Callable[[Sequence[tuple[str, str]]], list[Entailment]],
    thresholds: MatchThresholds,
) -> list[MatchResult]:
    candidate_scores = [_score_candidates(case) for case in cases]
    reasons = {row: _apply_lexical_rules(case, candidate_scores[row], thresholds) for row, case in enumerate(cases)}
    # Run the entailment model only on the cases that the lexical rules leave undecided.
    pairs = {
        row: (cases[row].embedding.text, claim.embedding.text)
        for row in reasons
        if not reasons[row] and (claim := candidate_scores[row].claim)
    }
    for (row, pair), entailment in zip(pairs.items(), predict_entailment(list(pairs.values())), strict=True):
        reasons[row] = _apply_entailment_rules(*pair, entailment, candidate_scores[row], thresholds)
    return [
        MatchResult(
            reason or "unlike",
            scores.claim and scores.claim.id,
            scores.similarity,
            reason in MATCHING_REASONS or scores.nearest >= SAME_CLAIM_SIMILARITY,
        )
        for reason, scores in zip(reasons.values(), candidate_scores, strict=True)
    ]


def _score_candidates(case: MatchInput) -> _CandidateScores:
    near = sorted(
        ((compute_similarity(case.embedding, candidate.embedding), candidate) for candidate in case.candidates),
        key=lambda pair: -pair[0],
    )
    nearest, false = near[0][0] if near else 0.0, [pair for pair in near if pair[1].rating == "false"]
    if not false:
        return _CandidateScores(None, 0, 0, 0, nearest)
    (first, claim), *rest = false
    # Nearly all published fact-checks rate a claim false, so two near a story do not corroborate each other.
    second = next((value for value, candidate in rest if candidate.is_story_verdict and claim.is_story_verdict), 0.0)
    return _CandidateScores(
        claim, first, second, next((value for value, candidate in near if _is_rival(candidate, claim)), 0.0), nearest
    )


def _is_rival(other: CandidateVerdict, claim: CandidateVerdict) -> bool:
    """Whether `other` conflicts with the false `claim`. A debunk rated true or a superseded "inconclusive" does not."""
    is_settled = (
        other.rating == "inconclusive"
        and other.id < claim.id
        and compute_similarity(other.embedding, claim.embedding) >= SAME_CLAIM_SIMILARITY
    )
    is_debunk = other.rating == "true" and stance.is_denial(other.embedding.text, claim.embedding.text)
    return other.rating != "false" and not is_settled and not is_debunk


def _apply_lexical_rules(case: MatchInput, scores: _CandidateScores, thresholds: MatchThresholds) -> MatchReason | None:
    if scores.claim is None or scores.similarity < RELATED_SIMILARITY:
        return "unlike"
    claim = scores.claim.embedding.text
    if scores.similarity < scores.rival + thresholds.margin:
        return "nearer_another"
    if normalize_text(case.context).casefold() == normalize_text(claim).casefold() and not claim.rstrip().endswith("?"):
        return "same_words"
    if stance.is_denial(case.context, claim):
        return "denies"
    if stance.is_question(case.embedding.text, claim):
        return "asks"
    if stance.is_distanced(case.embedding.text, claim):
        return "says_less"
    # Denials are detected only in English.
    return None if is_english(case.embedding.text) and is_english(claim) else "other_language"


def _apply_entailment_rules(
    text: str, claim: str, entailment: Entailment, scores: _CandidateScores, thresholds: MatchThresholds
) -> MatchReason:
    if entailment.contradicts >= ENTAILMENT_THRESHOLD:
        return "contradicts"
    if entailment.entails >= ENTAILMENT_THRESHOLD:
        return "entails"
    if stance.has_different_polarity(text, claim):
        return "says_less"
    if scores.similarity >= SAME_CLAIM_SIMILARITY and not stance.is_missing_number(text, claim):
        return "near_copy"
    return "corroborated" if scores.second >= max(thresholds.second, scores.rival + thresholds.margin) else "says_less"
