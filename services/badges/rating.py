"""Build a story's badge and evidence from its score. Used by live scoring, `threadcred score` and evaluation."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple, Self

from threadcred.models.encoders import preprocessing
from threadcred.models.scoring.inference import Model, Score, StoryEncoding
from threadcred.services.badges.policy import PolicyInputs, StoryKind, select_rule
from threadcred.services.badges.schemas import (
    MAX_EVIDENCE_ITEMS,
    MAX_QUOTE_LENGTH,
    Badge,
    Evidence,
    Level,
    Reply,
    Sentence,
)
from threadcred.stream.graph.comments import OPENING_COMMENTS, Comment
from threadcred.stream.graph.memory import Story

PROBABILITY_DECIMALS = 7  # so that floating-point noise, which depends on the batch, does not count as a change


class ThreadSummary(NamedTuple):
    """The properties of a story that its badge depends on, other than the score."""

    root: Comment
    comment_count: int
    opening_authors: Sequence[str | None]
    previous_level: Level | None = None

    @classmethod
    def from_story(cls, story: Story) -> Self:
        return cls(story.root, story.comments, [node.comment.author_id for node in story.nodes[:OPENING_COMMENTS]])

    @property
    def kind(self) -> StoryKind:
        return "post" if not self.root.is_article else "title" if self.root.body == self.root.text else "article"

    @property
    def replier_count(self) -> int:
        """The number of distinct reply authors, excluding the story's author and unknown authors."""
        return len(set(self.opening_authors) - {self.root.author_id, None})


class ReplyContribution(NamedTuple):
    """A reply, and its contribution to the rumour score."""

    contribution: float
    id: str
    text: str


def build_badge(
    model: Model, thread: ThreadSummary, score: Score, encoding: StoryEncoding, replies: Iterable[ReplyContribution]
) -> Badge:
    """Build the badge for `thread`. `replies` must include the MAX_EVIDENCE_ITEMS highest and lowest contributions."""
    rule = select_rule(PolicyInputs(score, model.thresholds, thread.replier_count, thread.previous_level, thread.kind))
    is_rated, is_warning = rule.level != "unrated", rule.level != "no_flags"
    return Badge(
        id=thread.root.id,
        level=rule.level,
        reason=rule.reason,
        rule=rule.name,
        p_false=round(score.p_false, PROBABILITY_DECIMALS),
        p_rumour=round(score.p_rumour, PROBABILITY_DECIMALS),
        comments=thread.comment_count,
        evidence=select_evidence(thread.root.story_text, encoding, replies, raises_score=is_warning)
        if is_rated
        else None,
        reliability=model.thresholds.reliability.get(rule.level) if thread.kind == "post" else None,
        model=model.name,
        scored_at=datetime.now(UTC),
    )


def select_evidence(
    story_text: str, encoding: StoryEncoding, replies: Iterable[ReplyContribution], *, raises_score: bool
) -> Evidence:
    """Select the sentences and replies that raised the score most, strongest first.

    If `raises_score` is false, select those that lowered it most.
    """
    sign = -1 if raises_score else 1
    sentences = preprocessing.split_sentences(story_text, len(encoding.contributions))
    order = sorted(range(len(sentences)), key=lambda index: sign * encoding.contributions[index])
    strongest = sorted(set(replies), reverse=raises_score)
    return Evidence(
        # Omit the weakest of several sentences, so that the evidence is never the whole story.
        sentences=[
            Sentence(index=index, text=sentences[index][:MAX_QUOTE_LENGTH])
            for index in (order[:-1] or order)[:MAX_EVIDENCE_ITEMS]
        ],
        replies=[Reply(id=reply.id, text=reply.text[:MAX_QUOTE_LENGTH]) for reply in strongest[:MAX_EVIDENCE_ITEMS]],
    )
