"""Inference with a trained model, split into the steps of incremental scoring. Inputs and outputs are numpy arrays."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.numpy import load, save
from scipy.special import expit
from torch import Tensor

from threadcred.models.arrays import Floats
from threadcred.models.encoders.batching import AdaptiveBatcher
from threadcred.models.encoders.encoder import Encoder, Precision, Progress, choose_device
from threadcred.models.gcal.inputs import NodeView, build_graph, collect_texts
from threadcred.models.scoring import thread_channel
from threadcred.models.scoring.ensemble import Weights
from threadcred.models.scoring.story_encoding import EncodedTexts, Encoders

STORY_BATCH_SIZE = 64
COMMENT_BATCH_SIZE = 512
BATCH_SCALE = {"cpu": 1, "cuda": 16}  # multiplies both batch sizes

Sums = NDArray[np.float64]  # the thread channel's sums, then co-attention's

# The safetensors key of each StoryEncoding field, in order. Encodings are stored, so the keys must not change.
_ENCODING_KEYS = ("sentences", "pushes", "logits", "english")


class StoryEncoding(NamedTuple):
    """The encoding of a story's text. It is computed once, whatever the number of replies."""

    sentences: Floats  # S, (N, size)
    contributions: Floats  # (N): each sentence's contribution to the rumour logit, minus the story's mean
    logits: Floats  # (3): the text channel's logits
    english: bool

    def encode(self) -> bytes:
        return save({key: np.asarray(value, order="C") for key, value in zip(_ENCODING_KEYS, self, strict=True)})

    @classmethod
    def decode(cls, data: bytes) -> Self:
        arrays = load(data)
        return cls(arrays["sentences"], arrays["pushes"], arrays["logits"], bool(arrays["english"]))


class Score(NamedTuple):
    p_rumour: float
    p_false: float
    p_claim: float  # the probability that the text makes a factual claim
    english: bool


class ScoredStory(NamedTuple):
    score: Score
    encoding: StoryEncoding
    comments: list[Floats]


class Model:
    """A trained model. Each step runs in bounded batches, and results are batch-independent up to rounding error."""

    def __init__(self, weights: Weights, name: str, encoders: Encoders) -> None:
        self.name, self.config, self.thresholds = name, weights.gcal.config, weights.thresholds
        self.trunk = weights.trunk or name
        self.encoders, self.device = encoders, encoders.main.device
        self._weights, self.scale = weights, BATCH_SCALE[self.device.type]
        self._story_batcher = AdaptiveBatcher(STORY_BATCH_SIZE * self.scale)
        self._comment_batcher = AdaptiveBatcher(COMMENT_BATCH_SIZE * self.scale)
        self._gcal = copy.deepcopy(weights.gcal).to(self.device).requires_grad_(False)
        # The gradient of the final rumour logit with respect to S and C', through GCAL's last layer.
        self._rumour_gradient = self._gcal.last_layer.weight[0].cpu().numpy() * weights.stack.weight[0, 0]
        # Terms recomputed from the same stored vectors must cancel, which needs more precision than float32.
        self._gcal.coattention.double()
        self._gcal.output.double()

    @classmethod
    def load(cls, path: Path | None = None, device: str = "auto", precision: Precision = "auto") -> Self:
        # Imported lazily, so that in-memory models do not need msgspec.
        from threadcred.models.scoring.checkpoints import SHIPPED_MODEL, load_model

        torch_device = choose_device(device)
        weights, name = load_model(path or SHIPPED_MODEL)
        return cls(
            weights, name, Encoders.load(weights.gcal.config, lambda config: Encoder(config, torch_device, precision))
        )

    def encode_stories(self, stories: Sequence[str], progress: Progress | None = None) -> list[StoryEncoding]:
        batches = self._story_batcher.map(lambda batch: self._encode_story_batch(batch, progress), stories)
        return [encoding for batch in batches for encoding in batch]

    def encode_comments(
        self, views: Sequence[NodeView], vectors: Mapping[str, Floats], progress: Progress | None = None
    ) -> list[Floats]:
        """Return the vector of each of `views`: the thread channel's terms, then C'."""

        def run_batch(batch: Sequence[NodeView]) -> Floats:
            nodes = self._gcal.comments(build_graph(batch, vectors).to(self.device))
            terms = self._weights.thread.compute_terms(batch)  # overlaps with the GPU's work
            if progress:
                progress(len(batch))
            return np.hstack([terms, nodes.cpu().numpy()])

        return [row for rows in self._comment_batcher.map(run_batch, views) for row in rows]

    def get_contribution(self, reply_vector: Floats) -> float:
        """Return a reply's contribution to the rumour logit.

        It depends only on `reply_vector`, so it can be stored and indexed.
        """
        thread_contribution = (
            self._weights.stack.weight[0, 2] * reply_vector[thread_channel.TERM_COUNT // 2 + 1]
            if self.config.channels
            else 0
        )
        return float(
            thread_contribution + reply_vector[thread_channel.TERM_COUNT :] @ self._rumour_gradient[self.config.size :]
        )

    def sum_terms(self, encodings: Sequence[StoryEncoding], comments: Sequence[Sequence[Floats]]) -> list[Sums]:
        """Return, for each story, the sum of the terms of its `comments`. Sums can be added and subtracted."""
        coattention, offset = self._gcal.coattention, thread_channel.TERM_COUNT
        totals = [np.zeros(offset + coattention.get_sums_width(len(encoding.sentences))) for encoding in encodings]
        pairs = [(story, row) for story, rows in enumerate(comments) for row in rows]
        # Sort by sentence count to minimize the padding in each batch.
        pairs.sort(key=lambda pair: len(encodings[pair[0]].sentences))

        def run_batch(batch: Sequence[tuple[int, Floats]]) -> Iterable[tuple[int, Sums]]:
            stories, index = np.unique([story for story, _ in batch], return_inverse=True)
            rows = torch.from_numpy(np.array([row for _, row in batch])).to(self.device).double()
            story_index = torch.from_numpy(index).to(self.device)
            attention_sums = coattention.sum_terms(
                self._pad_arrays([encodings[story].sentences for story in stories]), rows[:, offset:], story_index
            )
            thread_sums = rows.new_zeros(len(stories), offset).index_add_(0, story_index, rows[:, :offset])
            return zip(stories.tolist(), torch.cat([thread_sums, attention_sums], 1).cpu().numpy(), strict=True)

        for story, row in chain.from_iterable(self._comment_batcher.map(run_batch, pairs)):
            totals[story] += row[: len(totals[story])]
        return totals

    @staticmethod
    def count_comments(sums: Sums) -> int:
        """Return the number of comments included in `sums`."""
        return round(float(sums[thread_channel.TERM_COUNT]))

    def predict(self, encodings: Sequence[StoryEncoding], sums: Sequence[Sums]) -> list[Score]:
        batches = self._story_batcher.map(self._predict_batch, list(zip(encodings, sums, strict=True)))
        return [score for batch in batches for score in batch]

    def compute_head_inputs(self, encodings: Sequence[StoryEncoding], sums: Sequence[Sums]) -> Sums:
        """Return the features in which the P(false | rumour) logit is linear: [ŝ ‖ ĉ], then each channel's logit."""
        batches = self._story_batcher.map(self._compute_member_outputs, list(zip(encodings, sums, strict=True)))
        return np.vstack(
            [
                np.column_stack([pooled.cpu(), *(logits[:, 1] for logits in channel_logits)])
                for pooled, channel_logits in batches
            ]
        )

    def screen_stories(self, stories: Sequence[str], texts: EncodedTexts) -> list[Score]:
        """Compute only `p_claim` and `english`, which decide whether a story is rated. The other fields are 0."""
        claim_probabilities = expit(self._weights.text.compute_logits(texts.features)[:, 2]).tolist()
        return [
            Score(0.0, 0.0, p_claim, self.encoders.is_english(story))
            for story, p_claim in zip(stories, claim_probabilities, strict=True)
        ]

    def compute_attention(self, encoding: StoryEncoding, sums: Sums) -> list[float]:
        """Return co-attention's weight for each sentence, which the paper uses as the explanation."""
        weights: list[float] = self._gcal.coattention.compute_attention(
            *self._build_attention_inputs([encoding], [sums])
        )[0, :, 0].tolist()
        return weights

    def score_stories(self, stories: Sequence[tuple[str, Sequence[NodeView]]]) -> list[ScoredStory]:
        """Score complete stories. Each of `stories` is a pair of its text and its node views."""
        views = [node for _, nodes in stories for node in nodes]
        encodings = self.encode_stories([story for story, _ in stories])
        rows = iter(self.encode_comments(views, self.encoders.reply.embed_texts(collect_texts(views))))
        comments = [[next(rows) for _ in nodes] for _, nodes in stories]
        return list(map(ScoredStory, self.predict(encodings, self.sum_terms(encodings, comments)), encodings, comments))

    def _predict_batch(self, stories: Sequence[tuple[StoryEncoding, Sums]]) -> list[Score]:
        pooled, channel_logits = self._compute_member_outputs(stories)
        member_logits = [self._gcal.output(pooled).cpu().numpy(), *channel_logits]
        encodings = [encoding for encoding, _ in stories]
        # A false story is a rumour, so p_false never exceeds p_rumour.
        probabilities = self._weights.stack.compute_probabilities(np.stack(member_logits, 2)).cumprod(1)
        claim_probabilities = expit([encoding.logits[2] for encoding in encodings])
        rows = zip(probabilities.tolist(), claim_probabilities.tolist(), encodings, strict=True)
        return [Score(p_rumour, p_false, p_claim, encoding.english) for (p_rumour, p_false), p_claim, encoding in rows]

    def _compute_member_outputs(self, stories: Sequence[tuple[StoryEncoding, Sums]]) -> tuple[Tensor, list[Sums]]:
        """Return the input of GCAL's last layer, and each channel's logits."""
        encodings, sums = zip(*stories, strict=True)
        pooled = self._gcal.coattention(*self._build_attention_inputs(encodings, sums))
        if not self.config.channels:
            return pooled, []
        thread_logits = self._weights.thread.compute_logits(
            np.array([row[: thread_channel.TERM_COUNT] for row in sums])
        )
        return pooled, [np.array([encoding.logits[:2] for encoding in encodings]), thread_logits]

    def _encode_story_batch(self, stories: Sequence[str], progress: Progress | None) -> list[StoryEncoding]:
        texts = self.encoders.encode_stories(stories, self.config.max_sentences, progress)
        padded, counts = self._gcal.sentences(texts.tokens)
        logits = self._weights.text.compute_logits(texts.features).astype(np.float32)
        text_contributions = np.zeros(int(counts.sum()))
        if self.config.channels:
            sentence_logits = self._weights.text.compute_sentence_logits(
                [sentence for sentences in texts.sentences for sentence in sentences], np.vstack(texts.sentence_vectors)
            )
            text_contributions = self._weights.stack.weight[0, 1] * sentence_logits[:, 0]
        contributions_by_story = np.split(text_contributions, counts.cumsum(0).tolist()[:-1])
        encodings = []
        for story, rows, story_logits, text_contribution in zip(
            stories, padded.cpu().numpy(), logits, contributions_by_story, strict=True
        ):
            contributions = (
                text_contribution + rows[: len(text_contribution)] @ self._rumour_gradient[: self.config.size]
            )
            english = self.encoders.is_english(story)
            encodings.append(
                StoryEncoding(
                    rows[: len(text_contribution)],
                    (contributions - contributions.mean()).astype(np.float32),
                    story_logits,
                    english,
                )
            )
        return encodings

    def _build_attention_inputs(
        self, encodings: Sequence[StoryEncoding], sums: Sequence[Sums]
    ) -> tuple[Tensor, Tensor, Tensor]:
        counts = torch.tensor([len(encoding.sentences) for encoding in encodings], device=self.device)
        sentences = self._pad_arrays([encoding.sentences for encoding in encodings])
        return sentences, counts, self._pad_arrays([row[thread_channel.TERM_COUNT :] for row in sums])

    def _pad_arrays(self, arrays: Sequence[Floats | Sums]) -> Tensor:
        padded = np.zeros((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]))
        for row, array in zip(padded, arrays, strict=True):
            row[: len(array)] = array
        return torch.from_numpy(padded).to(self.device)
