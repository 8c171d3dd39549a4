"""Train on each fold and score its held-out stories with the code that serves badges."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from threadcred.models.arrays import Array
from threadcred.models.scoring.inference import Model, ScoredStory
from threadcred.models.training import splits
from threadcred.models.training.explanation import CheckWorthinessRanker
from threadcred.models.training.pipeline import TrainingContext, check_labels
from threadcred.models.training.splits import Fold, Split
from threadcred.services.scorer.offline import build_story_badge, run_model
from threadcred.services.training import figures, probes
from threadcred.services.training.figures import REPLY_COUNTS, Prediction
from threadcred.services.training.train import encode_samples, train_models
from threadcred.stream.datasets import claimbuster
from threadcred.stream.datasets.samples import Sample, build_sample_stories
from threadcred.stream.errors import InputError

Task = Literal["rumour", "false"]
Part = Literal["all", "dev", "test"]


class Experiment(NamedTuple):
    split: Split
    task: Task | None = None  # if set, use only the stories that have this label
    seeds: Sequence[int] = (0,)
    part: Part = "all"
    probe: bool = True
    ranker: CheckWorthinessRanker | None = None


def plan_experiments(
    samples: Sequence[Sample],
    requested_splits: Sequence[Split],
    task: Task | None,
    seeds: Sequence[int],
    part: Part,
    claimbuster_path: Path | None = None,
) -> list[Experiment]:
    """Return an experiment for each of `requested_splits`, or for every supported split if it is empty.

    Raises InputError for a requested split that the labels do not support.
    """
    labels = [sample.label for sample in samples]
    is_supported: dict[Split, bool] = {
        "random": True,
        "claims": len({label.claim for label in labels} - {None}) > 1,
        "events": len({label.event for label in labels}) > 1,
    }
    if unsupported := [split for split in requested_splits if not is_supported[split]]:
        raise InputError(f"holding out {unsupported[0]} needs labels that name at least two of them")
    if claimbuster_path and not samples[0].article:
        raise InputError("the explanation test ranks the sentences of articles, and this data set has none")
    ranker = CheckWorthinessRanker(claimbuster.read_labels(claimbuster_path)) if claimbuster_path else None
    # The paper's task is true versus false, on the stories that have either label.
    default_task: Task = "false" if {label.false for label in labels} >= {True, False} else "rumour"
    return [
        Experiment(split, task or (None if split == "events" else default_task), seeds, part, ranker=ranker)
        for split in dict.fromkeys(requested_splits or [split for split in is_supported if is_supported[split]])
    ]


def build_experiment_folds(samples: Sequence[Sample], experiment: Experiment) -> tuple[list[Sample], list[Fold]]:
    """Return the samples that `experiment` uses and its folds, with test rows limited to `experiment.part`."""
    selected = [
        sample for sample in samples if experiment.task is None or getattr(sample.label, experiment.task) is not None
    ]
    labels = [sample.label for sample in selected]
    check_labels(labels)
    is_scored = np.array(
        [experiment.part in ("all", "dev" if splits.is_development(label) else "test") for label in labels]
    )
    folds = (Fold(train, test[is_scored[test]]) for train, test in splits.build_outer_folds(labels, experiment.split))
    return selected, [fold for fold in folds if len(fold.test)]


def run_experiment(
    context: TrainingContext, samples: Sequence[Sample], experiment: Experiment, report_status: Callable[[str], object]
) -> dict[str, Any]:
    """Run `experiment` and return its report. Each fold's training and test stories form separate graphs."""
    samples, folds = build_experiment_folds(samples, experiment)
    labels = [sample.label for sample in samples]
    has_non_rumours = any(label.rumour is False for label in labels)
    report_status("encoding")
    texts = encode_samples(context, samples)
    predictions: list[Prediction] = []
    probe_rows: defaultdict[str, list[Any]] = defaultdict(list)
    for fold_index, fold in enumerate(folds):
        report_status(f"{experiment.split}, fold {fold_index + 1} of {len(folds)}")
        train_samples, test_samples = ([samples[row] for row in rows] for rows in fold)
        inner_split = experiment.split if _can_hold_out(train_samples, experiment.split) else "random"
        models = train_models(context, train_samples, texts.select_rows(fold.train), inner_split, experiment.seeds)
        stories = build_sample_stories(test_samples)
        for seed, weights in zip(experiment.seeds, models, strict=True):
            model = Model(weights, "evaluated", context.encoders)
            scored = list(run_model(model, stories))
            for sample, story, result, probabilities in zip(
                test_samples, stories, scored, _predict_by_reply_count(model, scored), strict=True
            ):
                predictions.append(
                    Prediction(
                        sample.label, seed, fold_index, probabilities, build_story_badge(model, story, result).level
                    )
                )
            # The evidence and flood probes test badges, which depend on p_rumour.
            if seed == experiment.seeds[0] and experiment.probe and (experiment.ranker or has_non_rumours):
                for name, rows in probes.run_probes(model, test_samples, stories, scored, experiment.ranker).items():
                    probe_rows[name] += rows
    summary = {
        "split": experiment.split,
        "stories": len(samples),
        "folds": len(folds),
        "seeds": list(experiment.seeds),
        "part": experiment.part,
    }
    return (
        summary
        | figures.summarize_predictions(predictions, labels, experiment.split)
        | probes.summarize_probes(probe_rows)
    )


def _can_hold_out(samples: Sequence[Sample], split: Split) -> bool:
    groups = {sample.label.event if split == "events" else splits.get_claim_id(sample.label) for sample in samples}
    return len(groups) > 1


def _predict_by_reply_count(model: Model, scored: Sequence[ScoredStory]) -> Array:
    """Return P(rumour) and P(false | rumour) at each of REPLY_COUNTS, shape (stories, reply counts, 2).

    The graph is causal, so an earlier state of a thread is a prefix of its comment vectors.
    """
    encodings = [result.encoding for result in scored]
    prefix_sums = (
        model.sum_terms(encodings, [result.comments[: 1 + count] for result in scored])
        for count in REPLY_COUNTS[:-1]
        if count is not None
    )
    stages = [*(model.predict(encodings, sums) for sums in prefix_sums), [result.score for result in scored]]
    return np.array(
        [[(score.p_rumour, score.p_false / score.p_rumour) for score in stage] for stage in stages]
    ).swapaxes(0, 1)
