"""Run an encoder on concatenated texts (sequence packing), so that no computation is spent on padding.

Only attention needs the text boundaries. Texts of equal length are adjacent and attended to as one batch with no mask,
so a text's output does not depend on the other texts.
"""

from collections.abc import Sequence
from itertools import chain, groupby
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from threadcred.models.encoders.batching import SIZE_MULTIPLE

_ATTENTION = "threadcred_packed"
# These accept explicit position ids, and mix tokens only in attention.
MODEL_TYPES = ("bert", "roberta", "xlm-roberta")


def enable_packing(model: Any) -> None:
    """Switch `model`, one of MODEL_TYPES, to packed attention, and fuse each layer's key and value into `query`."""
    model.pooler = None
    model.set_attn_implementation(_ATTENTION)
    for layer in model.encoder.layer:
        attention = layer.attention.self
        projections = attention.query, attention.key, attention.value
        for name in ("weight", "bias"):
            getattr(attention.query, name).data = torch.cat([getattr(projection, name) for projection in projections])
        attention.key = attention.value = nn.Identity()


def copy_mapped_weights(model: nn.Module) -> None:
    """Copy the remaining weights into memory, or the whole file would stay mapped, including replaced layers."""
    for weight in model.parameters():
        weight.data = weight.data.clone()


@torch.inference_mode()
def encode_packed(model: Any, texts: Sequence[Sequence[int]]) -> Tensor:
    """Return the token vectors (tokens, size) of all `texts`, which the caller should sort by length."""
    if model.config.model_type not in MODEL_TYPES:
        length_groups = (torch.tensor(list(group), device=model.device) for _, group in groupby(texts, len))
        return torch.cat([model(input_ids=ids).last_hidden_state.flatten(0, 1) for ids in length_groups])
    token_count = sum(map(len, texts))
    padded = [*texts, [0] * (-token_count % SIZE_MULTIPLE)]
    lengths = np.array([len(ids) for ids in padded])
    # RoBERTa's position ids start at its padding token's id plus 1.
    first_position = getattr(model.embeddings, "padding_idx", -1) + 1
    positions = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths) + first_position
    ids, position_ids = torch.from_numpy(np.stack([np.fromiter(chain(*padded), np.int64), positions])).to(model.device)
    runs = [(len(list(group)), length) for length, group in groupby(lengths.tolist()) if length]
    hidden: Tensor = model(input_ids=ids[None], position_ids=position_ids[None], runs=runs).last_hidden_state
    return hidden[0, :token_count]


def _compute_packed_attention(
    _: nn.Module, heads: Tensor, *__: object, scaling: float, runs: Sequence[tuple[int, int]], **___: object
) -> tuple[Tensor, None]:
    """Attend within each text. `heads` is (1, 3 * heads, tokens, size); each of `runs` is (text count, length)."""
    segments = heads[0].transpose(0, 1).split([count * length for count, length in runs])
    attended = []
    for shape, segment in zip(runs, segments, strict=True):
        query, key, value = segment.view(*shape, 3, -1, segment.shape[-1]).permute(2, 0, 3, 1, 4)
        attended.append(scaled_dot_product_attention(query, key, value, scale=scaling).transpose(1, 2).flatten(0, 1))
    return torch.cat(attended)[None], None


transformers.AttentionInterface.register(_ATTENTION, _compute_packed_attention)
