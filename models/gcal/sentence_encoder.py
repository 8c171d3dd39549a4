"""The story text encoder: word attention and a Bi-GRU over sentences (GCAL, section 4.1)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_sequence, pad_packed_sequence
from torch_geometric.nn.aggr import AttentionalAggregation


class SentenceEncoder(nn.Module):
    def __init__(self, text_size: int, size: int, dropout: float) -> None:
        super().__init__()
        importance = nn.Sequential(nn.Tanh(), nn.Linear(text_size, 1, bias=False))  # eqs. 3 and 4
        self.words = AttentionalAggregation(importance)  # eq. 2
        self.dropout = nn.Dropout(dropout)
        self.gru = nn.GRU(text_size, size // 2, bidirectional=True)  # eqs. 5 and 6

    def forward(self, stories: Sequence[Sequence[Tensor]]) -> tuple[Tensor, Tensor]:
        """Return S and each story's sentence count. Each sentence in `stories` is (tokens, text_size).

        S is (stories, N, size), zero-padded after each story's last sentence.
        """
        sentences = [sentence for story in stories for sentence in story]
        tokens = torch.cat(sentences).to(next(self.parameters()))
        lengths = torch.tensor([len(sentence) for sentence in sentences], device=tokens.device)
        vectors = self.dropout(self.words(tokens, torch.repeat_interleave(lengths), dim_size=len(sentences)))
        packed = pack_sequence(vectors.split([len(story) for story in stories]), enforce_sorted=False)
        padded, counts = pad_packed_sequence(self.gru(packed)[0], batch_first=True)
        return padded, counts.to(tokens.device)
