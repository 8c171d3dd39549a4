"""Accuracy of ThreadCred and baseline methods, with the folds and metrics of `threadcred evaluate`."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from benchmarks.baselines.networks import NETWORKS
from threadcred.models.encoders.encoder import choose_device
from threadcred.models.gcal.config import DEFAULT_CONFIG
from threadcred.models.training.cache import Cache
from threadcred.models.training.pipeline import TrainingConfig, TrainingContext
from threadcred.models.training.splits import build_truth_matrix
from threadcred.services.cli.intake import EventReader, create_progress_bar
from threadcred.services.cli.training import DEFAULT_CACHE, SPLITS
from threadcred.services.training import evaluate, figures, report_page
from threadcred.stream.datasets.loading import load_dataset
from threadcred.stream.datasets.samples import Sample, build_sample_stories

TRAINING_CONFIGS = {
    **{
        name: TrainingConfig(replace(DEFAULT_CONFIG, channels=False), None, network, calibrated=False)
        for name, network in NETWORKS.items()
    },
    "ThreadCred": TrainingConfig(DEFAULT_CONFIG),
}
METHODS = ("TF-IDF", *TRAINING_CONFIGS)


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.option("--method", type=click.Choice(METHODS), multiple=True, default=METHODS)
@click.option("--split", type=click.Choice(SPLITS), multiple=True)
@click.option("--part", type=click.Choice(["all", "dev", "test"]), default="test", show_default=True)
def accuracy(path: Path, method: Sequence[str], split: Sequence[Any], part: evaluate.Part) -> None:
    """Compare methods on the labelled data set PATH, with one seed."""
    samples = load_dataset(path, EventReader().filter_events)
    plans = [plan._replace(probe=False) for plan in evaluate.plan_experiments(samples, split, None, [0], part)]
    results = {}
    for name in method:
        with create_progress_bar(desc=name) as bar:
            if name == "TF-IDF":
                experiments = [_evaluate_tf_idf(samples, plan) for plan in plans]
            else:
                context = TrainingContext(
                    TRAINING_CONFIGS[name], choose_device(), "auto", Cache(DEFAULT_CACHE), bar.update
                )
                experiments = [evaluate.run_experiment(context, samples, plan, bar.set_postfix_str) for plan in plans]
        click.echo(f"{name}\n{report_page.format_summary({'experiments': experiments})}\n")
        results[name] = {
            f"{experiment['split']}/{task}": {
                key: metric and metric["mean"] for key, metric in task_result["figures"].items()
            }
            for experiment in experiments
            for task, task_result in experiment["tasks"].items()
        }
    click.echo(json.dumps(results))


def _evaluate_tf_idf(samples: Sequence[Sample], plan: evaluate.Experiment) -> dict[str, Any]:
    """Evaluate class-balanced logistic regression on the unigrams and bigrams of each story's text."""
    samples, folds = evaluate.build_experiment_folds(samples, plan)
    labels = [sample.label for sample in samples]
    texts, truth = [story.root.story_text for story in build_sample_stories(samples)], build_truth_matrix(labels)
    predictions = []
    for fold_index, fold in enumerate(folds):
        probabilities = np.full((len(fold.test), len(figures.REPLY_COUNTS), 2), 0.5)
        for output in (0, 1):
            rows = fold.train[~np.isnan(truth[fold.train, output])]
            if len(set(truth[rows, output])) == 2:
                model = make_pipeline(
                    TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True),
                    LogisticRegression(alpha=0.1, class_weight="balanced", solver="newton-cg"),
                ).fit([texts[row] for row in rows], truth[rows, output])
                probabilities[:, :, output] = model.predict_proba([texts[row] for row in fold.test])[:, 1:]
        test_rows = zip(fold.test, probabilities, strict=True)
        predictions += [
            figures.Prediction(labels[row], 0, fold_index, row_probabilities, "unrated")
            for row, row_probabilities in test_rows
        ]
    return {"split": plan.split} | figures.summarize_predictions(predictions, labels, plan.split)
