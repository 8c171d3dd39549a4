"""Full retraining: run the training pipeline on a data set plus the desk's verdicts."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress, islice

from sqlalchemy import Connection, Engine, text

from threadcred.models.gcal.config import ModelConfig
from threadcred.models.scoring.ensemble import Weights
from threadcred.models.scoring.inference import Model, Score
from threadcred.models.training.pipeline import TrainingContext
from threadcred.models.training.splits import select_hardest_split
from threadcred.services.scorer.offline import run_model
from threadcred.services.training import model_updates
from threadcred.services.training.train import encode_samples, train_models
from threadcred.services.training.training_data import find_restricted_stories
from threadcred.stream.database import run_transaction
from threadcred.stream.datasets import sources
from threadcred.stream.datasets.samples import Label, Sample, build_sample_stories
from threadcred.stream.errors import InputError
from threadcred.stream.graph import reads

MAX_COMMENTS = 200  # per story
MAX_PSEUDO_LABELS = 2000

_PSEUDO_LABELS = text("""
    SELECT badge.id, level = 'unconfirmed' AS is_rumour, post.body IS NOT NULL AS is_article
    FROM badges badge JOIN filed ON filed.story_id = badge.id LEFT JOIN posts post ON post.id = badge.id
    WHERE level IN ('unconfirmed', 'no_flags') AND open
    ORDER BY hash
""")


def retrain_model(
    engine: Engine,
    dataset_samples: Sequence[Sample],
    build_context: Callable[[ModelConfig], TrainingContext],
    train_on: Sequence[str],
    seed: int,
) -> model_updates.PromotionResult:
    """Train a new model, and promote it if it is no worse. May raise TooFewVerdictsError.

    `train_on` filters stored stories, not `dataset_samples`.
    """
    verdict_labels = run_transaction(engine, partial(model_updates.load_labels, train_on=train_on))
    is_held_out = model_updates.split_labels(verdict_labels)
    active_model = run_transaction(engine, model_updates.load_active_model)
    reviewed = _load_samples(engine, verdict_labels, train_on)
    held_out_samples = list(compress(reviewed, is_held_out))
    # Verdicts carry no rumour label. Without a data set, the active model's badges serve as pseudo-labels for it.
    extra_samples = dataset_samples or _load_samples(
        engine, run_transaction(engine, partial(_load_pseudo_labels, train_on=train_on)), train_on
    )
    reviewed_ids = {sample.label.story_id for sample in reviewed}
    samples = [
        *compress(reviewed, ~is_held_out),
        *(sample for sample in extra_samples if sample.label.story_id not in reviewed_ids),
    ]

    context = build_context(active_model[0].gcal.config)
    [candidate] = train_models(
        context,
        samples,
        encode_samples(context, samples),
        select_hardest_split([sample.label for sample in samples]),
        [seed],
    )
    if not dataset_samples:  # reliability would measure only agreement with the active model
        candidate = candidate._replace(thresholds=replace(candidate.thresholds, reliability={}))

    def score_held_out(weights: Weights) -> list[Score]:
        return [
            scored.score
            for scored in run_model(Model(weights, "", context.encoders), build_sample_stories(held_out_samples))
        ]

    return model_updates.evaluate_and_promote(engine, "full", verdict_labels, active_model, candidate, score_held_out)


def _load_pseudo_labels(connection: Connection, train_on: Sequence[str]) -> list[Label]:
    with connection.execute(_PSEUDO_LABELS.execution_options(yield_per=1000)) as result:
        allowed_rows = (row for row in result if sources.is_allowed(row.id, row.is_article, train_on))
        rows = list(islice(allowed_rows, MAX_PSEUDO_LABELS))
    restricted_ids = find_restricted_stories(connection, [row.id for row in rows], train_on)
    return [Label(row.id, "desk", row.is_rumour, None) for row in rows if row.id not in restricted_ids]


def _load_samples(engine: Engine, labels: Sequence[Label], train_on: Sequence[str]) -> list[Sample]:
    samples = []
    with engine.connect().execution_options(isolation_level="REPEATABLE READ") as connection:
        roots = reads.get_comments(connection, [label.story_id for label in labels])
        for label in labels:
            if not ((root := roots.get(label.story_id)) and root.is_live):
                raise InputError("a story was deleted just as it was being read; run this again")
            comments = reads.get_opening_comments(connection, root.id, MAX_COMMENTS)
            thread = [root, *(comment for comment in comments if sources.is_allowed(comment.id, False, train_on))]
            samples.append(Sample(label, [post.to_post() for post in thread], root.body))
    return samples
