"""The trained components of a model."""

from dataclasses import dataclass, field
from typing import NamedTuple

from scipy.special import expit

from threadcred.models.arrays import Array
from threadcred.models.gcal.network import GCAL
from threadcred.models.scoring.text_channel import TextChannel
from threadcred.models.scoring.thread_channel import ThreadChannel


class Stack(NamedTuple):
    """The stacking layer: one logistic regression over the ensemble members' logits for each output."""

    weight: Array  # (2, members)
    bias: Array  # (2)

    def compute_probabilities(self, logits: Array) -> Array:
        """Map `logits` (stories, 2, members) to P(rumour) and P(false | rumour), shape (stories, 2)."""
        probabilities: Array = expit((logits * self.weight).sum(2) + self.bias)
        return probabilities


@dataclass(frozen=True)
class Thresholds:
    unconfirmed: float | None = None  # of p_rumour
    likely_false: float | None = None  # of p_false
    reliability: dict[str, float] = field(default_factory=dict)  # each level's held-out precision


class Weights(NamedTuple):
    """The output of training. The stack's members are GCAL, then both channels if `config.channels` is set."""

    gcal: GCAL
    text: TextChannel
    thread: ThreadChannel
    stack: Stack
    thresholds: Thresholds
    # The name of a model that differs only in its head, so its stored sums are valid for this one.
    trunk: str | None = None
