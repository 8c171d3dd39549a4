"""Train a calibrated model from labelled stories. All model selection uses folds within the training stories."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from threadcred.models.arrays import Array
from threadcred.models.encoders.cpu_threads import limit_torch_threads
from threadcred.models.encoders.encoder import Precision, Progress
from threadcred.models.encoders.synthetic_posts import load_synthetic_posts
from threadcred.models.errors import ModelInputError
from threadcred.models.gcal.config import ModelConfig
from threadcred.models.gcal.inputs import Node, build_views, collect_texts
from threadcred.models.gcal.network import GCAL
from threadcred.models.scoring.checkpoints import export_state, restore_state
from threadcred.models.scoring.ensemble import Stack, Thresholds, Weights
from threadcred.models.scoring.story_encoding import EncodedTexts, Encoders
from threadcred.models.scoring.text_channel import TextChannel
from threadcred.models.scoring.thread_channel import ThreadChannel
from threadcred.models.training import threshold_selection, trainer
from threadcred.models.training.cache import Cache, CachedEncoder, compute_fingerprint
from threadcred.models.training.calibration import build_reweighted_targets, build_targets, fit_stack
from threadcred.models.training.logistic_regression import has_both_classes
from threadcred.models.training.splits import Label, Split, build_folds
from threadcred.models.training.text_channel_fit import fit_text_channel
from threadcred.models.training.thread_channel_fit import fit_thread_channel

INNER_FOLDS = {"random": 3, "claims": 3, "events": 5}
TARGET_STORY_COUNT = 8000  # the default epoch count processes about this many stories
MAX_EPOCHS = 12

# Cache keys include a hash of the fitting code, so that a result computed by other code is not reused.
_FITTING_PACKAGES = ("encoders", "gcal", "scoring", "training")
_CODE_FINGERPRINT = compute_fingerprint(
    [
        path.read_bytes()
        for path in sorted(Path(__file__).parents[1].glob("*/*.py"))
        if path.parent.name in _FITTING_PACKAGES
    ]
)


class TrainingConfig(NamedTuple):
    config: ModelConfig
    epochs: int | None = None
    network: Callable[[ModelConfig], GCAL] = GCAL
    calibrated: bool = True  # false evaluates the network alone, on its raw logits


class TrainingResult(NamedTuple):
    weights: Weights  # without thresholds: see `fit_thresholds`
    held_out: Array  # (stories, 2): out-of-fold p_rumour and p_false


class TrainingContext:
    """The configuration, encoders and cache that all fits on one data set share."""

    def __init__(
        self,
        training_config: TrainingConfig,
        device: torch.device,
        precision: Precision,
        cache: Cache,
        progress: Progress,
    ) -> None:
        self.encoders = Encoders.load(
            training_config.config, lambda config: CachedEncoder(config, device, precision, cache)
        )
        main, style = self.encoders.main, self.encoders.style
        style_config = style.config if style else None
        config = replace(training_config.config, encoder=main.config, style_encoder=style_config, text_size=main.size)
        self.training_config, self.cache, self.progress = training_config._replace(config=config), cache, progress
        self.identity = (
            _CODE_FINGERPRINT,
            [encoder.identity for encoder in (main, style) if isinstance(encoder, CachedEncoder)],
        )

    def encode_stories(self, stories: Sequence[str]) -> EncodedTexts:
        return self.encoders.encode_stories(stories, self.training_config.config.max_sentences, self.progress)

    @cached_property
    def synthetic_texts(self) -> EncodedTexts:
        return self.encode_stories(list(load_synthetic_posts()))


def check_labels(labels: Sequence[Label]) -> None:
    """Raise ModelInputError if `labels` have only one class, or number fewer than 8."""
    truth, weights = build_targets(labels, "random")
    if not any(map(has_both_classes, truth.T, weights.T)):
        raise ModelInputError(
            f"the {len(labels)} labelled stories are all of one class; "
            "a model needs both true and false ones, or both rumours and non-rumours"
        )
    if len(labels) < 8:
        raise ModelInputError(f"{len(labels)} labelled stories are too few to hold any out; give at least 8")


class TrainingPipeline:
    """Fits one set of training stories with any number of seeds. `split` is the kind of generalization to aim for."""

    def __init__(
        self,
        context: TrainingContext,
        labels: Sequence[Label],
        texts: EncodedTexts,
        threads: Sequence[Sequence[Node]],
        split: Split,
    ) -> None:
        self._context, self._training_config, self._texts = context, context.training_config, texts
        self._views = [build_views(nodes, self._training_config.config) for nodes in threads]
        self._examples = list(map(trainer.Example, texts.tokens, self._views))
        self._vectors = context.encoders.reply.embed_texts(
            collect_texts(view for views in self._views for view in views), context.progress
        )
        self._labels, self._split = labels, split
        self._targets = build_targets(labels, split)
        self._folds = build_folds(labels, split, INNER_FOLDS[split])
        targets_and_folds = [array.tolist() for array in (*self._targets, *(fold.test for fold in self._folds))]
        self._text_key = compute_fingerprint(
            (context.identity, texts.sentences, targets_and_folds, split, self._training_config.config.channels)
        )
        self._key = compute_fingerprint(
            (self._text_key, [compute_fingerprint(views) for views in self._views], self._training_config.config)
        )

    @limit_torch_threads(1)  # parallel gradient accumulation is not deterministic
    def fit(self, seed: int) -> TrainingResult:
        (text, text_logits), (thread, thread_logits) = self._text_channel, self._thread_channel
        gcal = self._fit_network(np.arange(len(self._examples)), seed).cpu()
        logits = np.zeros((len(self._examples), 2, 1))
        for fold in self._folds if self._training_config.calibrated else ():
            held_out = [self._examples[row] for row in fold.test]
            logits[fold.test, :, 0] = trainer.predict_logits(
                self._fit_network(fold.train, seed), held_out, self._vectors
            )
        if self._training_config.config.channels:
            logits = np.dstack([logits, text_logits, thread_logits])
        stack = Stack(np.ones((2, 1)), np.zeros(2))
        if self._training_config.calibrated:
            stack = fit_stack(logits, self._labels, self._split)
        return TrainingResult(
            Weights(gcal, text, thread, stack, Thresholds()), stack.compute_probabilities(logits).cumprod(1)
        )

    def _fit_network(self, rows: Array, seed: int) -> GCAL:
        training_config = self._training_config
        epochs = training_config.epochs or min(MAX_EPOCHS, max(2, math.ceil(TARGET_STORY_COUNT / len(self._examples))))
        torch.manual_seed(seed)
        gcal = training_config.network(training_config.config).to(self._context.encoders.main.device)

        def fit_arrays() -> dict[str, Array]:
            examples, targets = [self._examples[row] for row in rows], self._targets.select_rows(rows)
            return export_state(
                trainer.fit_gcal(gcal, examples, targets, self._vectors, epochs, seed, self._context.progress)
            )

        layers = list(map(repr, gcal.modules()))  # the network's repr omits some layers' submodules
        return restore_state(
            gcal,
            self._context.cache.get_or_compute_arrays((self._key, layers, rows.tolist(), epochs, seed), fit_arrays),
        )

    @cached_property
    def _text_channel(self) -> tuple[TextChannel, Array]:
        def fit_arrays() -> dict[str, Array]:
            synthetic_features = self._context.synthetic_texts.features
            # With `channels` off, zero the sample weights so that only the claim classifier is fitted.
            targets = self._targets._replace(weights=self._targets.weights * self._training_config.config.channels)
            channel, logits = fit_text_channel(
                self._texts.features, targets, self._folds, self._split, synthetic_features
            )
            return channel._asdict() | {"votes": logits}

        arrays = self._context.cache.get_or_compute_arrays((self._text_key, load_synthetic_posts()), fit_arrays)
        logits = arrays.pop("votes")
        return TextChannel(**arrays), logits

    @cached_property
    def _thread_channel(self) -> tuple[ThreadChannel, Array]:
        return fit_thread_channel(self._views, self._targets, self._folds)


def fit_thresholds(
    trained: TrainingResult, labels: Sequence[Label], is_rated: Mapping[str, bool], split: Split
) -> Weights:
    """Return the trained weights with thresholds selected on the out-of-fold scores of the rated stories."""
    # An unrated story is never flagged, so zero its scores.
    p_rumour, p_false = trained.held_out.T * [is_rated[label.story_id] for label in labels]
    truth, weights = build_reweighted_targets(labels, split)
    unconfirmed = threshold_selection.select_unconfirmed_threshold(truth[:, 0], weights[:, 0], p_rumour)
    likely_false = threshold_selection.select_likely_false_threshold(labels, p_false) if split == "events" else None
    thresholds = Thresholds(unconfirmed, likely_false)
    # Live stories come from unseen events, and other splits are poor estimates for those.
    if split == "events":
        measured = threshold_selection.measure_reliability(labels, np.column_stack([p_rumour, p_false]), thresholds)
        thresholds = replace(thresholds, reliability=measured)
    return trained.weights._replace(thresholds=thresholds)
