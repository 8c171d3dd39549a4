"""Online learning: verdicts as labels, the quick update of the head, and the evaluation that gates promotion."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Literal, NamedTuple

import numpy as np
from sqlalchemy import Connection, Engine, text

from threadcred.models.arrays import Array
from threadcred.models.errors import ModelInputError
from threadcred.models.matching.similarity import TextEmbedding, decode_vector
from threadcred.models.scoring.checkpoints import deserialize_model, serialize_model
from threadcred.models.scoring.ensemble import Weights
from threadcred.models.scoring.inference import Model, Score, StoryEncoding
from threadcred.models.scoring.story_encoding import Encoders
from threadcred.models.training import online_learning
from threadcred.models.training.online_learning import ModelComparison
from threadcred.models.training.splits import Label as AnyLabel
from threadcred.services.scorer import model_registry, stored_sums
from threadcred.services.training.training_data import find_restricted_stories
from threadcred.stream.database import run_transaction
from threadcred.stream.datasets import sources
from threadcred.stream.datasets.samples import Label
from threadcred.stream.errors import InputError

log = logging.getLogger(__name__)

MAX_LABELS = 4000

_LABELS = text("""
    SELECT verdict.story_id, rating = 'false' AS is_false, post.text, post.body IS NOT NULL AS is_article, filed.vector
    FROM verdicts verdict JOIN filed ON filed.story_id = verdict.story_id AND filed.wording = verdict.wording
        JOIN posts post ON post.id = verdict.story_id AND post.text IS NOT NULL
    WHERE verdict.story_id IS NOT NULL AND state = 'standing' AND rating IN ('true', 'false') ORDER BY verdict.id DESC
""")


class TooFewVerdictsError(InputError):
    """There are not yet enough true and false verdicts to train a model and to evaluate it."""


class PromotionResult(NamedTuple):
    name: str
    comparison: ModelComparison
    is_promoted: bool

    def __str__(self) -> str:
        comparison = self.comparison
        return (
            f"{self.name} is {'promoted' if self.is_promoted else 'not promoted'}. On {comparison.held_out} held-out "
            f"verdicts its log loss is {comparison.loss_after:.3f}, against {comparison.loss_before:.3f}, and it calls "
            f"{comparison.wronged_after} true stories false, against {comparison.wronged_before}."
        )


def load_labels(connection: Connection, train_on: Sequence[str]) -> list[Label]:
    """Labels for the stories that a reviewer rated true or false and that are unedited since, oldest verdict first."""
    rows, excluded_count = [], 0
    with connection.execute(_LABELS.execution_options(yield_per=1000)) as result:
        for row in result:
            if not sources.is_allowed(row.story_id, row.is_article, train_on):
                excluded_count += 1
                continue
            rows.append(row)
            if len(rows) == MAX_LABELS:
                break
    rows.reverse()
    if excluded_count:
        log.warning(
            "Not training on %d rated stories: --train-on excludes their source (by default, X)", excluded_count
        )
    claims = online_learning.assign_claim_ids(
        [row.story_id for row in rows], [TextEmbedding(row.text, decode_vector(row.vector)) for row in rows]
    )
    # A verdict does not record whether its story was a rumour when it was posted.
    return [Label(row.story_id, "desk", None, row.is_false, claim) for row, claim in zip(rows, claims, strict=True)]


def split_labels(verdict_labels: Sequence[AnyLabel]) -> Array:
    """Return a mask of the labels to hold out. Raises TooFewVerdictsError if either part is too small."""
    try:
        return online_learning.compute_held_out_mask(verdict_labels)
    except ModelInputError as error:
        raise TooFewVerdictsError(str(error)) from error


def load_active_model(connection: Connection) -> tuple[Weights, str]:
    if (base_name := model_registry.get_base_model_name(connection)) is None:
        raise InputError("no scorer has run on this database yet, so there is no model to improve on")
    return deserialize_model(
        model_registry.get_model_file(connection, model_registry.get_active_model_name(connection, base_name))
    )


def run_quick_update(engine: Engine, encoders: Encoders, train_on: Sequence[str] = ()) -> PromotionResult:
    """Refit the head on stored sums, without encoding any text. May raise TooFewVerdictsError."""
    verdict_labels = run_transaction(engine, partial(load_labels, train_on=train_on))
    split_labels(verdict_labels)  # raises before any model is loaded
    active_weights, name = run_transaction(engine, load_active_model)
    trunk = active_weights.trunk or name
    # Start from the trunk's original head; otherwise each update would count the same verdicts again.
    trunk_weights, _ = deserialize_model(run_transaction(engine, partial(model_registry.get_model_file, name=trunk)))
    story_ids = [label.story_id for label in verdict_labels]
    rows = run_transaction(engine, partial(stored_sums.get_stored_sums, story_ids=story_ids, trunk=trunk))
    restricted_ids = run_transaction(engine, partial(find_restricted_stories, story_ids=rows.keys(), train_on=train_on))
    verdict_labels = [
        label for label in verdict_labels if label.story_id in rows and label.story_id not in restricted_ids
    ]
    is_held_out = split_labels(verdict_labels)

    def decode_rows(mask: Sequence[bool]) -> tuple[list[StoryEncoding], list[np.ndarray]]:
        selected_rows = [rows[label.story_id] for label in compress(verdict_labels, mask)]
        return [StoryEncoding.decode(row.encoding) for row in selected_rows], [
            np.frombuffer(row.sums, np.float64) for row in selected_rows
        ]

    inputs = Model(trunk_weights, trunk, encoders).compute_head_inputs(*decode_rows(list(~is_held_out)))
    candidate = online_learning.refit_head(
        trunk_weights, trunk, inputs, np.array([label.false for label in verdict_labels])[~is_held_out]
    )
    held_out_inputs = decode_rows(list(is_held_out))
    return evaluate_and_promote(
        engine,
        "quick",
        verdict_labels,
        (active_weights, name),
        candidate,
        lambda weights: Model(weights, "", encoders).predict(*held_out_inputs),
    )


def evaluate_and_promote(
    engine: Engine,
    kind: Literal["quick", "full"],
    verdict_labels: Sequence[AnyLabel],
    active_model: tuple[Weights, str],
    candidate: Weights,
    score_held_out: Callable[[Weights], list[Score]],
) -> PromotionResult:
    """Promote `candidate` if it is no worse on the held-out verdicts. The comparison is recorded in either case."""
    held_out_labels = list(compress(verdict_labels, split_labels(verdict_labels)))
    active_weights, baseline_name = active_model
    active_scores, candidate_scores = score_held_out(active_weights), score_held_out(candidate)
    candidate = candidate._replace(
        thresholds=online_learning.refit_thresholds(candidate.thresholds, held_out_labels, candidate_scores)
    )
    comparison = online_learning.compare_models(
        len(verdict_labels),
        held_out_labels,
        (active_weights.thresholds, active_scores),
        (candidate.thresholds, candidate_scores),
    )
    file = serialize_model(candidate)
    name, stored_file = deserialize_model(file)[1], file if comparison.is_no_worse else None
    record_model = partial(
        model_registry.register_candidate,
        name=name,
        file=stored_file,
        kind=kind,
        trial=comparison._asdict(),
        baseline_name=baseline_name,
    )
    return PromotionResult(name, comparison, run_transaction(engine, record_model) and comparison.is_no_worse)
