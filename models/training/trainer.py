"""Fit GCAL's weights to labelled stories whose texts are already encoded."""

import random
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from threadcred.models.arrays import Array, Floats
from threadcred.models.encoders.encoder import Progress
from threadcred.models.gcal.inputs import NodeView, build_graph
from threadcred.models.gcal.network import GCAL
from threadcred.models.training.logistic_regression import Targets

STORY_BATCH_SIZE = 32
LEARNING_RATE = 2e-3
WEIGHT_DECAY = 0.05
MAX_TRAINING_COMMENTS = 100
ATTRIBUTE_DROPOUT = 0.2  # many feeds omit follower counts
AUTHOR_DROPOUT = 0.1  # some feeds omit the author


class Example(NamedTuple):
    tokens: Sequence[Tensor]
    nodes: Sequence[NodeView]


def fit_gcal(
    gcal: GCAL,
    examples: Sequence[Example],
    targets: Targets,
    vectors: Mapping[str, Floats],
    epochs: int,
    seed: int,
    progress: Progress,
) -> GCAL:
    """Train `gcal` for exactly `epochs` epochs. There is no early stopping, so held-out stories have no influence."""
    rng = random.Random(seed)
    truth, weights = (torch.tensor(array, dtype=torch.float32, device=gcal.device) for array in targets)
    weighted_rows = [row for row, weight in enumerate(targets.weights) if weight.any()]
    optimizer = torch.optim.AdamW(gcal.train().parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
    starts = range(0, len(weighted_rows), STORY_BATCH_SIZE)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, epochs * len(starts))
    for _ in range(epochs):
        rng.shuffle(weighted_rows)
        for start in starts:
            rows = weighted_rows[start : start + STORY_BATCH_SIZE]
            logits = _compute_logits(gcal, [_augment_example(examples[row], rng) for row in rows], vectors)
            optimizer.zero_grad()
            binary_cross_entropy_with_logits(logits, truth[rows], weights[rows]).backward()  # eq. 17
            torch.nn.utils.clip_grad_norm_(gcal.parameters(), 1.0)
            optimizer.step()
            scheduler.step()
            progress(len(rows))
    return gcal.eval()


@torch.no_grad()
def predict_logits(gcal: GCAL, examples: Sequence[Example], vectors: Mapping[str, Floats]) -> Array:
    truncated = [example._replace(nodes=example.nodes[: 10 * MAX_TRAINING_COMMENTS]) for example in examples]
    starts = range(0, len(truncated), STORY_BATCH_SIZE)
    return (
        torch.cat([_compute_logits(gcal, truncated[start : start + STORY_BATCH_SIZE], vectors) for start in starts])
        .cpu()
        .numpy()
    )


def _compute_logits(gcal: GCAL, batch: Sequence[Example], vectors: Mapping[str, Floats]) -> Tensor:
    graph = build_graph([node for example in batch for node in example.nodes], vectors).to(gcal.device)
    story_index = torch.repeat_interleave(torch.tensor([len(example.nodes) for example in batch], device=gcal.device))
    logits: Tensor = gcal([example.tokens for example in batch], graph, story_index)
    return logits


def _augment_example(example: Example, rng: random.Random) -> Example:
    """Simulate a live feed: randomly truncate the thread of `example`, and mask its authors or their attributes.

    The graph is causal, so a prefix of the nodes is exactly the thread at an earlier time.
    """
    nodes = example.nodes[:MAX_TRAINING_COMMENTS]
    if rng.random() < 0.5:
        nodes = nodes[: rng.randint(1, len(nodes))]
    if rng.random() < AUTHOR_DROPOUT:
        return example._replace(nodes=[node._replace(history=()) for node in nodes])
    keep_mask = [rng.random() >= ATTRIBUTE_DROPOUT for _ in nodes[0].author]
    if rng.random() < ATTRIBUTE_DROPOUT:
        keep_mask = [False] * len(keep_mask)
    masked = [node._replace(author=tuple(map(int.__mul__, node.author, keep_mask))) for node in nodes]
    return example._replace(nodes=masked)
