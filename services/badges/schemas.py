"""The schema of a badge, as the API and `threadcred score` return it."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

Level = Literal[
    "checked_false",
    "checked_misleading",
    "checked_true",
    "satire",
    "matches_false",
    "likely_false",
    "unconfirmed",
    "no_flags",
    "unrated",
]
VERDICTS: tuple[Level, ...] = ("checked_false", "checked_misleading", "checked_true", "satire")
WARNINGS: tuple[Level, ...] = ("matches_false", "likely_false", "unconfirmed")  # automatic levels
Reason = Literal["too_little_evidence", "no_factual_claim", "language_not_covered", "warnings_withdrawn"]

MAX_EVIDENCE_ITEMS = 3
MAX_QUOTE_LENGTH = 300


class Sentence(BaseModel):
    index: int = Field(description="Its place in the story's text, from 0.")
    text: str


class Reply(BaseModel):
    id: str
    text: str


class Evidence(BaseModel):
    """What weighed most towards the badge's level, strongest first. Long texts are cut."""

    sentences: list[Sentence]
    replies: list[Reply]


class FactCheck(BaseModel):
    publisher: str
    url: str = Field(description="As it was given. Make it a link only if it is http or https.")
    claim: str | None = Field(default=None, description="What was checked. Null if it quoted a post that is deleted.")
    reason: str | None = Field(default=None, description="The fact-checker's own words, in any language.")


class Badge(BaseModel):
    id: str = Field(description="The story's id, which is its root post's, or an article's canonical URL.")
    level: Level
    reason: Reason | None = Field(description="Why the story is unrated; null at other levels.")
    rule: str = Field(description="The policy rule that chose the level.")
    p_false: float = Field(description="The chance that the story is a rumour and false.")
    p_rumour: float = Field(description="The chance that it was unverified when posted. Many prove true.")
    comments: int = Field(description="Replies stored; for an article, the posts in the threads that share it.")
    evidence: Evidence | None = Field(description="Null for an unrated story, and under a verdict.")
    reliability: float | None = Field(
        default=None,
        description="How often this level was right on the model's held-out posts. Null where it was not measured.",
    )
    fact_check: FactCheck | None = Field(default=None, description="The check behind a verdict.")
    model: str
    scored_at: datetime


class Moment(BaseModel):
    level: Level
    p_rumour: float
    comments: int
    scored_at: datetime


class Reasons(BaseModel):
    badge: Badge
    history: list[Moment] = Field(description="Its first score, and the latest that moved it, oldest first.")
