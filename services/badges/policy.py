"""The badge policy: named rules that map a score to a level. The first rule that applies decides.

It abstains unless there is something to rate, and shows a warning only above a threshold that was validated on held-out
stories. Labeling a true story as false is the worst error that a badge can make.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

from threadcred.models.scoring.ensemble import Thresholds
from threadcred.models.scoring.inference import Score
from threadcred.services.badges.schemas import Level, Reason

MIN_REPLIERS = 3
MIN_CLAIM_PROBABILITY = 0.6
# A warning is kept until the score falls this far below its threshold, so that a badge does not flap.
HYSTERESIS = 0.05

StoryKind = Literal["post", "article", "title"]  # "title" is an article that has no body text


class PolicyInputs(NamedTuple):
    score: Score
    thresholds: Thresholds
    replier_count: int
    previous_level: Level | None = None
    kind: StoryKind = "post"


class Rule(NamedTuple):
    name: str
    level: Level
    applies: Callable[[PolicyInputs], bool]
    reason: Reason | None = None


def _is_false(inputs: PolicyInputs) -> bool:
    """The threshold is validated only on posts, so it does not apply to articles."""
    threshold = inputs.thresholds.likely_false
    return inputs.kind == "post" and threshold is not None and inputs.score.p_false >= threshold


def _is_rumour(inputs: PolicyInputs, margin: float = 0) -> bool:
    return inputs.thresholds.unconfirmed is not None and inputs.score.p_rumour >= inputs.thresholds.unconfirmed - margin


RULES = (
    Rule("no_text", "unrated", lambda inputs: inputs.kind == "title", "too_little_evidence"),
    Rule("other_language", "unrated", lambda inputs: not inputs.score.english, "language_not_covered"),
    Rule("no_claim", "unrated", lambda inputs: inputs.score.p_claim < MIN_CLAIM_PROBABILITY, "no_factual_claim"),
    Rule("few_repliers", "unrated", lambda inputs: inputs.replier_count < MIN_REPLIERS, "too_little_evidence"),
    # No hysteresis: the validation holds at the threshold, and does not cover the stories below it.
    Rule("proven_false", "likely_false", _is_false),
    Rule("rumour", "unconfirmed", _is_rumour),
    Rule(
        "still_rumour",
        "unconfirmed",
        lambda inputs: inputs.previous_level == "unconfirmed" and _is_rumour(inputs, HYSTERESIS),
    ),
    Rule("nothing_found", "no_flags", lambda _: True),
)


def select_rule(inputs: PolicyInputs) -> Rule:
    """Return the first rule in RULES that applies to `inputs`."""
    return next(rule for rule in RULES if rule.applies(inputs))
