"""Recall and precision of warnings on false stories when a tenth of stories are reviewed, on held-out events."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from shutil import unpack_archive
from typing import NamedTuple

import click
import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_curve

from benchmarks import data
from benchmarks.report import print_report
from benchmarks.review_simulation import READ_DELAY_MINUTES, EventReplay, ReplayStory, Review
from threadcred.models.arrays import Array
from threadcred.models.encoders.cpu_threads import limit_torch_threads
from threadcred.models.gcal.config import DEFAULT_CONFIG
from threadcred.models.matching import similarity
from threadcred.models.matching.rules import MatchThresholds
from threadcred.models.matching.stance import EntailmentModel
from threadcred.models.scoring.inference import Model
from threadcred.models.training import splits
from threadcred.models.training.cache import Cache
from threadcred.models.training.pipeline import TrainingConfig, TrainingContext
from threadcred.services.cli.intake import EventReader
from threadcred.services.cli.training import DEFAULT_CACHE
from threadcred.services.desk.queue import QueueOrder
from threadcred.services.scorer.offline import build_story_badge, run_model
from threadcred.services.training.train import encode_samples, train_models
from threadcred.stream.datasets.loading import load_dataset
from threadcred.stream.datasets.samples import Sample, build_sample_stories
from threadcred.stream.graph.comments import Comment

TARGET_PRECISION = 0.9
ALL_FALSE_EVENT = "prince-toronto"
REVIEW_INTERVAL, REVIEW_INTERVALS = 10, (40, 20, 10)  # stories per review
RANDOM_ORDER = QueueOrder("random", "neither")
ORDERS = {
    "Spread, by speed": QueueOrder("spread", "speed"),
    "Selector, by speed": QueueOrder("selector", "speed"),
    "Entropy, by speed": QueueOrder("entropy", "speed"),
    "Selector": QueueOrder("selector", "neither"),
    "Entropy": QueueOrder("entropy", "neither"),
    "Random": RANDOM_ORDER,
}
LIMITS_GRID = [MatchThresholds(*values) for values in product((0.06, 0.1, 0.15), (0.35, 0.4, 0.5))]


class RunOutcome(NamedTuple):
    """The outcome of one run on one event. Each array has one element per unreviewed story."""

    is_false: Array
    is_flagged: Array
    claims: Array


Runs = Sequence[Sequence[RunOutcome]]  # by event, then by seed


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path), default=data.DATA_DIRECTORY / "pheme.tar.xz")
@click.option("--seeds", default=5, show_default=True)
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), default="desk.png", show_default=True)
def desk(path: Path, seeds: int, plot: Path) -> None:
    """PATH is PHEME, or an archive of it. Each event's queue order and match limits are selected on the others."""
    events, reader = _build_events(_load_samples(path)), EntailmentModel()
    reviews: dict[tuple[str, QueueOrder, int], list[list[Review]]] = {}

    def simulate_runs(
        name: str, order: QueueOrder, limits: MatchThresholds, interval: int = REVIEW_INTERVAL
    ) -> list[RunOutcome]:
        event = events[name]
        if (name, order, interval) not in reviews:
            with limit_torch_threads(1):
                seed_count = 1 if order.strategy == "spread" else seeds
                reviews[name, order, interval] = [
                    event.simulate_reviews(order, interval, seed) for seed in range(seed_count)
                ]
        claims = np.array([splits.get_claim_id(item.label) for item in event.items])
        outcomes = [
            RunOutcome(
                *(
                    column[event.get_unreviewed_mask(run_reviews)]
                    for column in (event.is_false, event.get_flagged_mask(run_reviews, reader, limits), claims)
                )
            )
            for run_reviews in reviews[name, order, interval]
        ]
        return outcomes * (seeds // len(outcomes))

    grid_results: dict[tuple[QueueOrder, MatchThresholds], dict[str, list[RunOutcome]]] = {}
    for title, order in ORDERS.items():
        click.echo(f"Replaying: {title}", err=True)
        grid_results |= {
            (order, limits): {name: simulate_runs(name, order, limits) for name in events} for limits in LIMITS_GRID
        }

    def select_settings(orders: Iterable[QueueOrder], excluded_event: str | None) -> tuple[QueueOrder, MatchThresholds]:
        """Select the order and limits with the highest recall at TARGET_PRECISION, or else the highest precision.

        `excluded_event` is ignored. Any rule is precise on a mostly false event, so precision is measured on the rest.
        """

        def compute_objective(settings: tuple[QueueOrder, MatchThresholds]) -> tuple[float, float]:
            others = {name: outcomes for name, outcomes in grid_results[settings].items() if name != excluded_event}
            mixed_events = [outcomes for name, outcomes in others.items() if events[name].is_false.mean() < 0.5]
            precision = _compute_recall_and_precision(mixed_events).mean(0)[1]
            recall = _compute_recall_and_precision(list(others.values())).mean(0)[0]
            return min(precision, TARGET_PRECISION), recall

        return max(product(orders, LIMITS_GRID), key=compute_objective)

    selected = {name: select_settings(ORDERS.values(), name) for name in events}
    curves = {}
    for title, order in ORDERS.items():
        click.echo(f"With fewer reviews: {title}", err=True)
        limits = {name: select_settings([order], name)[1] for name in events}
        curves[title] = np.array(
            [
                _compute_recall_and_precision([simulate_runs(name, order, limits[name], interval) for name in events])
                for interval in REVIEW_INTERVALS
            ]
        )
        recall, precision = curves[title][-1].mean(0)
        click.echo(f"{title:<20} recall {recall:.2f} ± {curves[title][-1, :, 0].std():.2f}, precision {precision:.2f}")
    _plot_curves(curves, plot)
    for name, (order, event_limits) in selected.items():
        recall, precision = _compute_recall_and_precision([grid_results[order, event_limits][name]]).mean(0)
        click.echo(f"{name:<20} recall {recall:.2f}, precision {precision:.2f}, with {order} and {event_limits}")
    click.echo(f"On all the events: {select_settings(ORDERS.values(), None)}")

    results = {name: grid_results[settings][name] for name, settings in selected.items()}
    recall, precision = _compute_recall_and_precision(list(results.values())).mean(0)
    mixed_scores = _compute_recall_and_precision(
        [outcomes for name, outcomes in results.items() if name != ALL_FALSE_EVENT]
    ).mean(0)
    half_budget_scores = _compute_recall_and_precision(
        [simulate_runs(name, *settings, 2 * REVIEW_INTERVAL) for name, settings in selected.items()]
    ).mean(0)
    baseline = [
        _evaluate_tf_idf(events, {name: reviews[name, RANDOM_ORDER, REVIEW_INTERVAL][seed] for name in events})
        for seed in range(seeds)
    ]
    metrics = {
        "recall": recall,
        "precision": precision,
        "recall_without_prince": mixed_scores[0],
        "precision_without_prince": mixed_scores[1],
    }
    metrics |= {
        "recall_over_claims": np.mean(
            [_compute_recall_over_claims(outcomes) for outcomes in zip(*results.values(), strict=True)]
        )
    }
    metrics |= {
        "recall_with_half_the_reviews": half_budget_scores[0],
        "precision_with_half_the_reviews": half_budget_scores[1],
    }
    metrics |= {"random_queue_recall": curves["Random"][-1, :, 0].mean()}
    metrics |= zip(("tf_idf_recall", "tf_idf_recall_without_prince"), np.mean(baseline, 0), strict=True)
    print_report({name: float(value) for name, value in metrics.items()}, decimals=3)


def _load_samples(path: Path) -> list[Sample]:
    with tempfile.TemporaryDirectory() as directory:
        if path.is_file():
            unpack_archive(path, directory, filter="data")
        return load_dataset(Path(directory) if path.is_file() else path, EventReader().filter_events)


def _build_events(samples: Sequence[Sample]) -> dict[str, EventReplay]:
    items: defaultdict[str, list[ReplayStory]] = defaultdict(list)
    for item in _score_held_out_stories(samples):
        items[item.label.event].append(item)
    return {name: EventReplay(event_items) for name, event_items in sorted(items.items())}


def _score_held_out_stories(samples: Sequence[Sample]) -> Iterator[ReplayStory]:
    def get_minute(comment: Comment) -> float:
        assert comment.created_at
        return comment.created_at.timestamp() / 60

    context = TrainingContext(
        TrainingConfig(DEFAULT_CONFIG), torch.device("cpu"), "auto", Cache(DEFAULT_CACHE), lambda _: None
    )
    texts, encoder = encode_samples(context, samples), similarity.load_encoder()
    for fold in splits.build_outer_folds([sample.label for sample in samples], "events"):
        click.echo("Training a model without the next events", err=True)
        [weights] = train_models(
            context, [samples[row] for row in fold.train], texts.select_rows(fold.train), "events", [0]
        )
        model, test_samples = Model(weights, "held out", context.encoders), [samples[row] for row in fold.test]
        stories = build_sample_stories(test_samples)
        visible_stories = [
            story._replace(
                nodes=[
                    node
                    for node in story.nodes
                    if get_minute(node.comment) <= get_minute(story.root) + READ_DELAY_MINUTES
                ]
            )
            for story in stories
        ]
        scored = list(run_model(model, visible_stories))
        encodings = [story.encoding for story in scored]
        initial_scores = model.predict(encodings, model.sum_terms(encodings, [story.comments[:1] for story in scored]))
        for row, embedding in enumerate(similarity.embed_texts(encoder, [story.root.story_text for story in stories])):
            root, reply_minutes = stories[row].root, [get_minute(node.comment) for node in stories[row].nodes[1:]]
            is_warned = build_story_badge(model, visible_stories[row], scored[row]).level == "likely_false"
            yield ReplayStory(
                test_samples[row].label,
                embedding,
                root.author_id,
                get_minute(root),
                reply_minutes,
                *initial_scores[row][:2],
                is_warned,
            )


def _compute_recall_and_precision(runs: Runs) -> Array:
    """Return recall and precision over the events in `runs`, with shape (seeds, 2)."""
    rows = []
    for outcomes in zip(*runs, strict=True):
        is_false, is_flagged = (np.concatenate([outcome[column] for outcome in outcomes]) for column in (0, 1))
        rows.append(
            (
                (is_false & is_flagged).sum() / max(1, is_false.sum()),
                (is_false & is_flagged).sum() / max(1, is_flagged.sum()),
            )
        )
    return np.array(rows)


def _compute_recall_over_claims(outcomes: Sequence[RunOutcome]) -> float:
    flags_by_claim = (
        outcome.is_flagged[outcome.is_false & (outcome.claims == claim)]
        for outcome in outcomes
        for claim in set(outcome.claims[outcome.is_false])
    )
    return float(np.mean([flags.mean() for flags in flags_by_claim]))


def _evaluate_tf_idf(events: Mapping[str, EventReplay], reviews: Mapping[str, Sequence[Review]]) -> tuple[float, float]:
    """Return the recall of a TF-IDF model that is refitted after each verdict, with one oracle threshold.

    The second value is the recall without ALL_FALSE_EVENT, at the same threshold.
    """
    truth, probabilities = [], []
    for name, event in events.items():
        features = TfidfVectorizer(sublinear_tf=True).fit_transform(
            [similarity.normalize_text(item.embedding.text) for item in event.items]
        )
        rows = np.array([review.row for review in reviews[name]], int)
        verdict_counts = np.searchsorted(
            [review.published_minute for review in reviews[name]],
            [item.minute + READ_DELAY_MINUTES for item in event.items],
            "right",
        )
        event_probabilities = np.zeros(len(verdict_counts))
        for count in np.unique(verdict_counts[verdict_counts > 0]):
            labels = event.is_false[rows[:count]]
            event_probabilities[verdict_counts == count] = (
                LogisticRegression(alpha=1 / 30, solver="newton-cg")
                .fit(features[rows[:count]], labels)
                .predict_proba(features[verdict_counts == count])[:, 1]
                if 0 < labels.sum() < count
                else labels.sum() / (count + 1)
            )
        truth.append(event.is_false[event.get_unreviewed_mask(reviews[name])])
        probabilities.append(event_probabilities[event.get_unreviewed_mask(reviews[name])])
    precisions, recalls, thresholds = precision_recall_curve(np.concatenate(truth), np.concatenate(probabilities))
    best_index = np.argmax(precisions >= TARGET_PRECISION)
    mixed_probabilities = [
        event_probabilities[is_false]
        for name, is_false, event_probabilities in zip(events, truth, probabilities, strict=True)
        if name != ALL_FALSE_EVENT
    ]
    threshold = np.append(thresholds, np.inf)[best_index]
    return float(recalls[best_index]), float((np.concatenate(mixed_probabilities) >= threshold).mean())


def _plot_curves(curves: Mapping[str, Array], path: Path) -> None:
    figure = Figure((9, 3.6), layout="constrained")
    for column, (axes, name) in enumerate(zip(figure.subplots(1, 2), ("Recall", "Precision"), strict=True)):
        for (title, curve), marker in zip(curves.items(), "osD^vx", strict=True):
            values = curve[:, :, column]
            axes.errorbar(
                [100 / interval for interval in REVIEW_INTERVALS],
                values.mean(1),
                values.std(1),
                marker=marker,
                capsize=3,
                label=title,
            )
        axes.set(xlabel="Reviews for each 100 stories", ylabel=name, ylim=(0, 1), xlim=(0, 11))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)
