"""A text encoder's configuration, which is saved in the model file."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EncoderConfig:
    name: str  # a Hugging Face hub repository or a local directory
    revision: str | None = None  # a commit on the hub, so that a new upload cannot change scores
    max_tokens: int = 64
    layers: int | None = None  # run only this many layers; None runs all


DEFAULT_ENCODER = EncoderConfig("sentence-transformers/all-MiniLM-L6-v2")
# MiniLM is trained to represent a text's topic, which does not transfer to unseen events. The middle layers of a cased
# language model represent writing style, which does.
DEFAULT_STYLE_ENCODER = EncoderConfig("FacebookAI/roberta-base", layers=7)
