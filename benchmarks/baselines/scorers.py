"""The same model with none of ThreadCred's serving code: stock transformers in float32, and whole-story passes.

These baselines keep all state in memory and write no badges, which favors them in the comparison.
"""

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import transformers
from torch import Tensor

from threadcred.models.arrays import Array, Floats
from threadcred.models.encoders import preprocessing
from threadcred.models.encoders.config import EncoderConfig
from threadcred.models.encoders.encoder import Encoder
from threadcred.models.encoders.token_table import DistilledEncoder
from threadcred.models.gcal.inputs import Node, NodeView, build_graph, build_views, collect_texts
from threadcred.models.scoring import text_channel
from threadcred.models.scoring.ensemble import Weights


class Arrival(NamedTuple):
    """A new post: the id of its story, and the graph node that it adds."""

    story_id: str
    node: Node


class StockEncoder:
    def __init__(self, config: EncoderConfig, device: torch.device, batch_size: int = 32) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        depth = {} if config.layers is None else {"num_hidden_layers": config.layers}
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(config.name, revision=config.revision)
        self._model = transformers.AutoModel.from_pretrained(config.name, revision=config.revision, **depth)
        self._model.to(device).eval()
        self._max_tokens, self._batch_size = config.max_tokens, batch_size

    def embed_tokens(self, texts: Sequence[str]) -> dict[str, Tensor]:
        return {
            content: rows
            for batch, hidden, mask in self._encode_batches(texts)
            for content, rows in zip(batch, hidden[mask].split(mask.sum(1).tolist()), strict=True)
        }

    def embed_texts(self, texts: Sequence[str]) -> dict[str, Floats]:
        vectors: dict[str, Floats] = {}
        for batch, hidden, mask in self._encode_batches(texts):
            means = (hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
            vectors.update(zip(batch, means.cpu().numpy(), strict=True))
        return vectors

    @torch.inference_mode()
    def _encode_batches(self, texts: Sequence[str]) -> Iterator[tuple[list[str], Tensor, Tensor]]:
        if not texts:
            return
        ids = self._tokenizer(list(texts), truncation=True, max_length=self._max_tokens)["input_ids"]
        order = sorted(range(len(texts)), key=lambda row: len(ids[row]))
        for start in range(0, len(order), self._batch_size):
            rows = order[start : start + self._batch_size]
            inputs = self._tokenizer.pad({"input_ids": [ids[row] for row in rows]}, return_tensors="pt")
            inputs = inputs.to(self._model.device)
            yield [texts[row] for row in rows], self._model(**inputs).last_hidden_state, inputs["attention_mask"].bool()


class StockScorer:
    """A baseline scorer. Call `score_batch` with each batch of arrivals, or `rescore_thread` for each reply."""

    def __init__(
        self, weights: Weights, device: torch.device, batch_size: int = 32, *, distilled: bool = False
    ) -> None:
        """With `distilled`, replies are encoded by ThreadCred's distilled encoder."""
        self._weights, self._config, self._device = weights, weights.gcal.config, device
        self._gcal = copy.deepcopy(weights.gcal).to(device).eval()
        assert self._config.style_encoder
        self._main_encoder, self._style_encoder = (
            StockEncoder(config, device, batch_size) for config in (self._config.encoder, self._config.style_encoder)
        )
        self._reply_encoder = (
            DistilledEncoder(Encoder(self._config.encoder, device, "float32")) if distilled else self._main_encoder
        )
        self._clear_state()

    def rescore_thread(self, thread: Sequence[Arrival]) -> Array:
        """Encode and score the whole `thread` from scratch, as the paper does."""
        self._clear_state()
        return self.score_batch(thread)

    @torch.inference_mode()
    def score_batch(self, arrivals: Sequence[Arrival]) -> Array:
        """Encode only the new texts in `arrivals`, then rescore every changed story in full, in one batch."""
        views = build_views((arrival.node for arrival in arrivals), self._config)
        self._vectors |= self._reply_encoder.embed_texts(
            [content for content in collect_texts(views) if content not in self._vectors]
        )
        self._encode_roots({id_: node.comment.text or "" for id_, node in arrivals if node.comment.depth == 0})
        for arrival, view, terms in zip(arrivals, views, self._weights.thread.compute_terms(views), strict=True):
            self._views[arrival.story_id].append(view)
            self._terms[arrival.story_id] = self._terms.get(arrival.story_id, 0) + terms
        changed_ids = sorted({arrival.story_id for arrival in arrivals} & self._tokens.keys())
        graph = build_graph([view for id_ in changed_ids for view in self._views[id_]], self._vectors).to(self._device)
        node_counts = torch.tensor([len(self._views[id_]) for id_ in changed_ids])
        story_indices = torch.repeat_interleave(node_counts).to(self._device)
        logits = [
            self._gcal([self._tokens[id_] for id_ in changed_ids], graph, story_indices).cpu().numpy(),
            np.array([self._logits[id_] for id_ in changed_ids]),
            self._weights.thread.compute_logits(np.array([self._terms[id_] for id_ in changed_ids])),
        ]
        return self._weights.stack.compute_probabilities(np.dstack(logits)).cumprod(1)

    def _encode_roots(self, roots: dict[str, str]) -> None:
        if not roots:
            return
        sentences = [
            list(map(preprocessing.clean_text, preprocessing.split_sentences(content, self._config.max_sentences)))
            for content in roots.values()
        ]
        tokens = self._main_encoder.embed_tokens(
            list({sentence for story_sentences in sentences for sentence in story_sentences})
        )
        style_vectors = self._style_encoder.embed_texts(list(set(map(preprocessing.clean_text, roots.values()))))
        self._tokens |= {
            id_: [tokens[sentence] for sentence in story_sentences]
            for id_, story_sentences in zip(roots, sentences, strict=True)
        }
        mean_vectors = [
            torch.stack([token_vectors.mean(0) for token_vectors in self._tokens[id_]]).mean(0) for id_ in roots
        ]
        features = text_channel.TextFeatures(
            text_channel.count_ngrams([" ".join(story_sentences) for story_sentences in sentences]),
            torch.stack(mean_vectors).cpu().numpy(),
            np.array([style_vectors[preprocessing.clean_text(content)] for content in roots.values()]),
        )
        self._logits.update(zip(roots, self._weights.text.compute_logits(features)[:, :2], strict=True))

    def _clear_state(self) -> None:
        self._vectors: dict[str, Floats] = {}
        self._tokens: dict[str, list[Tensor]] = {}
        self._logits: dict[str, Array] = {}
        self._terms: dict[str, Array] = {}
        self._views: defaultdict[str, list[NodeView]] = defaultdict(list)
