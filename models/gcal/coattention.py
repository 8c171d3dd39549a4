"""Sentence-comment co-attention (GCAL, section 4.3), written as sums over comments.

A comment's row of F and its attention logit e depend only on that comment and the sentences. A thread
therefore reduces to four sums, concatenated into one vector per story:

    K                    1
    Σ exp(e)             1
    Σ exp(e)·C'          2 * size
    Σ F ⊗ (Wc·C')        N * attention_size, in sentence-major order

A new comment's terms are added and a deleted comment's are subtracted. Training sums all terms in one pass.
"""

import torch
from torch import Tensor, nn
from torch_geometric.utils import scatter

# Bounds the ratio of any two exp(e) by e^16, so that a term can be subtracted from a float64 sum accurately.
MAX_LOGIT = 8.0


class CoAttention(nn.Module):
    def __init__(self, size: int, attention_size: int) -> None:
        super().__init__()
        self.w_i = nn.Linear(size, 2 * size, bias=False)
        self.w_s = nn.Linear(size, attention_size, bias=False)
        self.w_c = nn.Linear(2 * size, attention_size, bias=False)
        self.w_hs = nn.Linear(attention_size, 1, bias=False)
        self.w_hc = nn.Linear(attention_size, 1, bias=False)

    def get_sums_width(self, sentence_count: int) -> int:
        """Return the length of a story's sums vector. In a batch with longer stories, it is zero-padded."""
        return 2 + self.w_c.in_features + sentence_count * self.w_c.out_features

    def compute_terms(self, sentences: Tensor, comments: Tensor, story_index: Tensor) -> Tensor:
        """Return each comment's terms, shape (K, sums width): eqs. 9, 11 and 13, and the summand of eq. 10.

        `sentences` is S, (stories, N, size), zero-padded. `comments` is C', (K, 2 * size). `story_index` (K) is the
        story of each comment.
        """
        affinity = torch.einsum("kc,knc->kn", comments, self.w_i(sentences)[story_index]).tanh()  # eq. 9
        projected = self.w_c(comments)
        # Eq. 11. The paper prints it with S and C' swapped, where the shapes do not agree.
        hidden = (projected + torch.einsum("kn,kna->ka", affinity, self.w_s(sentences)[story_index])).tanh()
        weight = (MAX_LOGIT * (self.w_hc(hidden) / MAX_LOGIT).tanh()).exp()  # eq. 13's numerator
        evidence = (affinity[:, :, None] * projected[:, None, :]).flatten(1)  # for eq. 10
        return torch.cat([torch.ones_like(weight), weight, weight * comments, evidence], 1)

    def sum_terms(self, sentences: Tensor, comments: Tensor, story_index: Tensor) -> Tensor:
        """Sum the result of `compute_terms` by story: shape (stories, sums width)."""
        result: Tensor = scatter(
            self.compute_terms(sentences, comments, story_index), story_index, dim_size=len(sentences)
        )
        return result

    def forward(self, sentences: Tensor, sentence_counts: Tensor, sums: Tensor) -> Tensor:
        """Return [ŝ ‖ ĉ], shape (stories, 3 * size). Each story's `sums` must include at least one comment."""
        _, weight_sum, weighted_sum, _ = sums.tensor_split([1, 2, self.get_sums_width(0)], 1)
        attended = (self.compute_attention(sentences, sentence_counts, sums) * sentences).sum(1)
        return torch.cat([attended, weighted_sum / weight_sum], 1)  # eqs. 14 and 15

    def compute_attention(self, sentences: Tensor, sentence_counts: Tensor, sums: Tensor) -> Tensor:
        """Return each sentence's attention weight (eq. 12), shape (stories, N, 1)."""
        story_count, max_sentence_count, _ = sentences.shape
        # Eq. 10, divided by K: the unnormalized sum saturates tanh on a long thread.
        evidence = sums[:, self.get_sums_width(0) :] / sums[:, :1]
        logits: Tensor = self.w_hs((self.w_s(sentences) + evidence.reshape(story_count, max_sentence_count, -1)).tanh())
        padding = torch.arange(max_sentence_count, device=sentence_counts.device) >= sentence_counts[:, None]
        return logits.masked_fill(padding[..., None], -torch.inf).softmax(1)  # eq. 12
