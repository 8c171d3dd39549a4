"""A model of the shipped shape with random weights, and synthetic threads for it. Neither needs a download."""

import random
from collections import defaultdict, deque
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from benchmarks.baselines.scorers import Arrival
from threadcred.models.encoders.encoder import Encoder, Precision
from threadcred.models.encoders.synthetic_posts import load_synthetic_posts
from threadcred.models.gcal.config import DEFAULT_CONFIG
from threadcred.models.gcal.inputs import build_views
from threadcred.models.gcal.network import GCAL
from threadcred.models.scoring import text_channel, thread_channel
from threadcred.models.scoring.ensemble import Stack, Thresholds, Weights
from threadcred.models.scoring.inference import Model
from threadcred.models.scoring.story_encoding import Encoders
from threadcred.models.training import logistic_regression

MINILM = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
ROBERTA = transformers.RobertaConfig(num_hidden_layers=7)
REPLIES_PER_STORY = 16  # as in PHEME
ACTIVE_STORY_COUNT = 200
NEIGHBOR_COUNT = 10


class Comment(NamedTuple):
    id: str
    text: str
    created_at: datetime
    depth: int
    followers: int
    following: int = 300
    posts: int = 5000
    verified: bool = False


class Node(NamedTuple):
    comment: Comment
    earlier: list[Comment]
    history: list[Comment]


def generate_arrivals(count: int) -> list[Arrival]:
    """Generate `count` tweet-length posts in chronological order, spread over ACTIVE_STORY_COUNT threads at a time."""
    rng, words = random.Random(0), " ".join(load_synthetic_posts()).split()
    threads: deque[list[Comment]] = deque(maxlen=ACTIVE_STORY_COUNT)
    by_author: defaultdict[int, list[Comment]] = defaultdict(list)
    results = []
    for index in range(count):
        if is_root := index % (REPLIES_PER_STORY + 1) == 0:
            threads.append([])
        thread, author = threads[-1] if is_root else rng.choice(threads), rng.randrange(1 + count // 2)
        text = " ".join(rng.choices(words, k=rng.randint(10 if is_root else 3, 26)))
        created_at = datetime(2020, 1, 1, tzinfo=UTC) + timedelta(seconds=index)
        comment = Comment(str(index), text, created_at, min(len(thread), 2), author)
        by_author[author].append(comment)
        node = Node(comment, thread[-NEIGHBOR_COUNT:], by_author[author][-NEIGHBOR_COUNT:])
        thread.append(comment)
        results.append(Arrival(thread[0].id, node))
    return results


def save_encoder(config: transformers.PreTrainedConfig, directory: Path) -> str:
    """Save a randomly initialized encoder and its tokenizer in `directory`. Returns its name for an EncoderConfig."""
    tokenizer = Tokenizer(models.WordLevel(unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.train_from_iterator(load_synthetic_posts(), trainers.WordLevelTrainer(special_tokens=["[UNK]", "[PAD]"]))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]").save_pretrained(directory)
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(directory)
    return str(directory)


def create_weights(directory: Path) -> Weights:
    """Create random model weights, and save their encoders in `directory`."""
    assert DEFAULT_CONFIG.style_encoder
    config = replace(
        DEFAULT_CONFIG,
        encoder=replace(DEFAULT_CONFIG.encoder, name=save_encoder(MINILM, directory / "main")),
        style_encoder=replace(DEFAULT_CONFIG.style_encoder, name=save_encoder(ROBERTA, directory / "style")),
        text_size=MINILM.hidden_size,
    )

    def generate_noise(*shape: int) -> np.ndarray:
        return np.random.default_rng(shape).normal(0, 0.05, shape).astype(np.float32)

    bucket_count, dense_size = 2 * text_channel.BUCKETS, MINILM.hidden_size + ROBERTA.hidden_size
    text = text_channel.TextChannel(
        np.ones(bucket_count, np.float32),
        generate_noise(bucket_count, 2),
        generate_noise(dense_size, 3),
        generate_noise(3),
    )
    sample_features = np.array(
        [
            thread_channel.extract_features(view)
            for view in build_views((arrival.node for arrival in generate_arrivals(99)), config)
        ]
    )
    center, scale = (np.stack([row, row]) for row in logistic_regression.fit_scaler(sample_features, np.nanmean))
    thread = thread_channel.ThreadChannel(center, scale, 20 * generate_noise(*scale.shape, 2), generate_noise(2))
    return Weights(GCAL(config).eval(), text, thread, Stack(1 + generate_noise(2, 3), generate_noise(2)), Thresholds())


def build_model(model_weights: Weights, device: torch.device, precision: Precision) -> Model:
    encoders = Encoders.load(
        model_weights.gcal.config, lambda config: Encoder(config, device, precision), lambda _: True
    )
    return Model(model_weights, "stand-in", encoders)
