"""GCAL, the Graph Comment-user Advanced Learning model: one trunk and two outputs."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch_geometric.data import HeteroData

from threadcred.models.gcal.coattention import CoAttention
from threadcred.models.gcal.config import ModelConfig
from threadcred.models.gcal.news_gnn import NewsGNN
from threadcred.models.gcal.sentence_encoder import SentenceEncoder

DROPOUT = 0.3


class GCAL(nn.Module):
    """Outputs two logits, for P(rumour) and P(false | rumour).

    Each implements eq. 16's two-class softmax, which is equivalent to a sigmoid of one logit.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.sentences = SentenceEncoder(config.text_size, config.size, DROPOUT)
        self.comments: nn.Module = NewsGNN(config, DROPOUT)
        self.coattention = CoAttention(config.size, config.attention_size)
        self.output = nn.Sequential(nn.Dropout(DROPOUT), nn.Linear(3 * config.size, 2))

    @property
    def last_layer(self) -> nn.Linear:
        return cast(nn.Linear, self.output[-1])

    @property
    def device(self) -> torch.device:
        return self.last_layer.weight.device

    def forward(self, tokens: Sequence[Sequence[Tensor]], graph: HeteroData, story_index: Tensor) -> Tensor:
        """Return the logits (stories, 2) of complete stories. `story_index` is the story of each comment in `graph`."""
        sentences, sentence_counts = self.sentences(tokens)
        return self.compute_logits(
            sentences, sentence_counts, self.coattention.sum_terms(sentences, self.comments(graph), story_index)
        )

    def compute_logits(self, sentences: Tensor, sentence_counts: Tensor, sums: Tensor) -> Tensor:
        result: Tensor = self.output(self.coattention(sentences, sentence_counts, sums))
        return result
