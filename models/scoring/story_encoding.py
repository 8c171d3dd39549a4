"""Encode story text with the frozen encoders. The output does not depend on trained weights, so it can be cached."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from threadcred.models.arrays import Array
from threadcred.models.encoders import preprocessing
from threadcred.models.encoders.config import EncoderConfig
from threadcred.models.encoders.encoder import Encoder, Progress, compute_segment_means
from threadcred.models.encoders.token_table import DistilledEncoder
from threadcred.models.gcal.config import ModelConfig
from threadcred.models.scoring import text_channel
from threadcred.models.scoring.text_channel import TextFeatures

STORY_BATCH_SIZE = 256


class EncodedTexts(NamedTuple):
    """Encoded story texts. Each list has one entry per story."""

    sentences: list[list[str]]  # cleaned
    tokens: list[list[Tensor]]
    sentence_vectors: list[Array]  # (sentences, text_size)
    features: TextFeatures

    def select_rows(self, rows: Array) -> Self:
        sentences, tokens = [self.sentences[row] for row in rows], [self.tokens[row] for row in rows]
        return type(self)(
            sentences, tokens, [self.sentence_vectors[row] for row in rows], self.features.select_rows(rows)
        )


class Encoders(NamedTuple):
    """The frozen pretrained models that produce the trained model's inputs."""

    main: Encoder
    style: Encoder | None
    reply: Encoder | DistilledEncoder
    is_english: Callable[[str], bool]

    @classmethod
    def load(
        cls,
        config: ModelConfig,
        create_encoder: Callable[[EncoderConfig], Encoder],
        is_english: Callable[[str], bool] | None = None,
    ) -> Self:
        if is_english is None:  # imported lazily, as a GPU machine may lack py3langid
            from threadcred.models.encoders import language

            is_english = language.is_english
        main = create_encoder(config.encoder)
        reply = main if config.reply_layers is None else create_encoder(config.reply_encoder)
        style = create_encoder(config.style_encoder) if config.style_encoder else None
        return cls(main, style, DistilledEncoder(main) if config.distilled else reply, is_english)

    def encode_stories(
        self, stories: Sequence[str], max_sentences: int, progress: Progress | None = None
    ) -> EncodedTexts:
        sentences = [
            [preprocessing.clean_text(sentence) for sentence in preprocessing.split_sentences(story, max_sentences)]
            for story in stories
        ]
        tokens = self.main.embed_sentence_tokens(sentences, progress)
        batches = (tokens[start : start + STORY_BATCH_SIZE] for start in range(0, len(tokens), STORY_BATCH_SIZE))
        sentence_vectors = [vectors for batch in batches for vectors in _pool_sentences(batch)]
        style = np.zeros((len(stories), 0), np.float32)
        if self.style:
            cleaned_texts = [preprocessing.clean_text(story) for story in stories]
            vectors = self.style.embed_texts(list(dict.fromkeys(cleaned_texts)), progress)
            style = np.stack([vectors[cleaned] for cleaned in cleaned_texts])
        counts = text_channel.count_ngrams([" ".join(story_sentences) for story_sentences in sentences])
        return EncodedTexts(
            sentences,
            tokens,
            sentence_vectors,
            TextFeatures(counts, np.stack([rows.mean(0) for rows in sentence_vectors]), style),
        )


def _pool_sentences(stories: Sequence[Sequence[Tensor]]) -> list[Array]:
    sentences = [sentence for story in stories for sentence in story]
    vectors = compute_segment_means(torch.cat(sentences).float(), [len(sentence) for sentence in sentences])
    return np.split(vectors, np.cumsum([len(story) for story in stories[:-1]], dtype=int))
