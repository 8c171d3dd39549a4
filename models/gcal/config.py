"""A model's hyperparameters and encoders. They are stored in the model file with its weights."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from threadcred.models.encoders.config import DEFAULT_ENCODER, DEFAULT_STYLE_ENCODER, EncoderConfig
from threadcred.models.errors import ModelInputError


@dataclass(frozen=True)
class ModelConfig:
    encoder: EncoderConfig = DEFAULT_ENCODER
    # Encodes the first tokens of the story text.
    style_encoder: EncoderConfig | None = DEFAULT_STYLE_ENCODER
    # The number of encoder layers that encode a comment; None for all. 0 gives the mean of its token embeddings.
    reply_layers: int | None = None
    distilled: bool = False  # encode replies with `encoders/token_table.py` instead
    text_size: int = 0  # the encoder's hidden size, set by training
    size: int = 100  # the paper's d
    attention_size: int = 40
    max_sentences: int = 50
    user_attributes: tuple[str, ...] = ("followers", "following", "posts", "verified")
    # The paper also uses like, repost and reply counts. Data sets record them days later, while a live stream sends
    # zeros, so training on them would cause training-serving skew.
    comment_attributes: tuple[str, ...] = ()
    channels: bool = True  # include the text and thread channels in the ensemble
    comments: bool = True  # this and `users` are false in the paper's ablations
    users: bool = True

    @property
    def reply_encoder(self) -> EncoderConfig:
        return self.encoder if self.reply_layers is None else replace(self.encoder, layers=self.reply_layers)


DEFAULT_CONFIG = ModelConfig(distilled=True)
PAPER_CONFIG = ModelConfig(
    style_encoder=None,
    size=200,
    attention_size=80,
    comment_attributes=("likes", "reposts", "replies"),
    channels=False,
)


def build_config(
    paper: bool, without: Collection[str], encoder: str | None, style_encoder: str | None, reply_layers: str | None
) -> ModelConfig:
    """Build a configuration from command-line options. Raises ModelInputError for an invalid `reply_layers`."""
    config = replace(
        PAPER_CONFIG if paper else DEFAULT_CONFIG, comments="comments" not in without, users="users" not in without
    )
    if encoder:
        config = replace(config, encoder=EncoderConfig(encoder))
    if style_encoder:
        config = replace(config, style_encoder=None if style_encoder == "none" else EncoderConfig(style_encoder))
    if reply_layers:
        if reply_layers != "all" and not reply_layers.isdecimal():
            raise ModelInputError(f"--reply-layers must be a whole number or `all`, not `{reply_layers}`")
        config = replace(config, distilled=False, reply_layers=None if reply_layers == "all" else int(reply_layers))
    return config
