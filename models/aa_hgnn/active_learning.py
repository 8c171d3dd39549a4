"""AA-HGNN's classifier and adversarial selector, and the active learning loop that trains them alternately."""

import copy
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np
import torch
from scipy.special import entr
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from threadcred.models.aa_hgnn.hgat import HGAT, NODE_SIZE, NewsGraph
from threadcred.models.arrays import Array

Strategy = Literal["selector", "entropy", "random"]

WEIGHT_DECAY = 1e-3
# Adam's (learning rate, epsilon). With the default epsilon, a rare word's weight changes as fast as a common word's,
# which suits a few online steps but overfits in a full fit.
ONLINE_ADAM, FULL_FIT_ADAM = (0.01, 1e-8), (0.03, 0.01)
# The loss has an initial plateau, which is longest on the hard articles that the entropy strategy selects.
MIN_STEPS, MAX_STEPS = 100, 240
MAX_CHECKS_WITHOUT_IMPROVEMENT, STEPS_PER_CHECK = 3, 10
SELECTOR_STEPS = 30


class HGATClassifier(nn.Module):
    """HGAT followed by logistic regression. With `uses_label` it is the selector, whose input is z = [r ‖ y]."""

    def __init__(
        self, graph: NewsGraph, *, uses_label: bool = False, adam_settings: tuple[float, float] = ONLINE_ADAM
    ) -> None:
        super().__init__()
        self.hgat = HGAT(graph)
        self.output = nn.Linear(NODE_SIZE + uses_label, 1)
        self._optimizer = torch.optim.Adam(
            self.parameters(), adam_settings[0], eps=adam_settings[1], weight_decay=WEIGHT_DECAY, fused=True
        )

    def forward(self, graph: NewsGraph, labels: Array | None = None) -> Tensor:
        label_columns = [] if labels is None else [torch.as_tensor(labels, dtype=torch.float32)[:, None]]
        logits: Tensor = self.output(torch.cat([self.hgat(graph), *label_columns], 1))
        return logits[:, 0]

    def train_steps(self, graph: NewsGraph, targets: Array, steps: int, labels: Array | None = None) -> None:
        """Run `steps` optimizer steps on `targets`, continuing from the current weights and optimizer state."""
        self.train()
        for _ in range(steps):
            self._optimizer.zero_grad()
            binary_cross_entropy_with_logits(
                self(graph, labels), torch.as_tensor(targets, dtype=torch.float32)
            ).backward()
            self._optimizer.step()

    @torch.no_grad()
    def predict_probabilities(self, graph: NewsGraph, labels: Array | None = None) -> Array:
        probabilities: Array = self.eval()(graph, labels).sigmoid().numpy()
        return probabilities


def compute_entropy(probabilities: Array) -> Array:
    bits: Array = (entr(probabilities) + entr(1 - probabilities)) / np.log(2)
    return bits


def compute_selector_scores(
    selector: HGATClassifier,
    graph: NewsGraph,
    labels: Array,
    labeled_rows: Array,
    pool_rows: Array,
    steps: int,
    rng: np.random.Generator,
) -> Array:
    """For each row of `pool_rows`, the selector's probability that its (article, label) pair is not a labeled one.

    The selector is trained first. At `pool_rows`, `labels` holds predicted labels.
    """
    train_selector(selector, graph, labels, labeled_rows, pool_rows, steps, rng)
    return 1 - selector.predict_probabilities(graph.extract_subgraph(pool_rows), labels[pool_rows])


def train_selector(
    selector: HGATClassifier,
    graph: NewsGraph,
    labels: Array,
    labeled_rows: Array,
    pool_rows: Array,
    steps: int,
    rng: np.random.Generator,
) -> None:
    """Train `selector` to distinguish `labeled_rows` from an equal number of `pool_rows`."""
    sample_size = min(len(labeled_rows), len(pool_rows))
    rows = np.concatenate(
        [rng.choice(candidates, sample_size, replace=False) for candidates in (labeled_rows, pool_rows)]
    )
    selector.train_steps(graph.extract_subgraph(rows), np.repeat([1, 0], sample_size), steps, labels[rows])


def fit_classifier(graph: NewsGraph, targets: Array, labeled_rows: Array, validation_rows: Array) -> HGATClassifier:
    """Train a new classifier with early stopping, and restore the weights with the lowest validation loss."""
    classifier = HGATClassifier(graph, adam_settings=FULL_FIT_ADAM)
    train_graph = graph.extract_subgraph(labeled_rows)
    validation_graph = graph.extract_subgraph(validation_rows)
    best_state, best_loss, checks_without_improvement = classifier.state_dict(), np.inf, 0
    for step in range(0, MAX_STEPS, STEPS_PER_CHECK):
        classifier.train_steps(train_graph, targets[labeled_rows], STEPS_PER_CHECK)
        if (
            loss := ((classifier.predict_probabilities(validation_graph) - targets[validation_rows]) ** 2).mean()
        ) < best_loss:
            best_state, best_loss, checks_without_improvement = copy.deepcopy(classifier.state_dict()), loss, 0
        else:
            checks_without_improvement += 1
            if checks_without_improvement >= MAX_CHECKS_WITHOUT_IMPROVEMENT and step >= MIN_STEPS:
                break
    classifier.load_state_dict(best_state)
    return classifier


class ActiveLearningRound(NamedTuple):
    label_count: int
    classifier: HGATClassifier


def run_active_learning(
    graph: NewsGraph,
    query_labels: Callable[[Array], Array],
    initial_rows: Array,
    pool_rows: Array,
    validation_rows: Array,
    query_counts: list[int],
    strategy: Strategy,
    rng: np.random.Generator,
) -> Iterator[ActiveLearningRound]:
    """The paper's Algorithm 1.

    Labels come only from `query_labels`. Each round queries the next of `query_counts` rows from `pool_rows`.
    """
    labels, labeled_rows = np.zeros(graph.articles.shape[0]), initial_rows
    labels[initial_rows], labels[validation_rows] = query_labels(initial_rows), query_labels(validation_rows)
    for query_count in query_counts:
        classifier = fit_classifier(graph, labels, labeled_rows, validation_rows)
        yield ActiveLearningRound(len(labeled_rows), classifier)
        probabilities = classifier.predict_probabilities(graph.extract_subgraph(pool_rows))
        labels[pool_rows] = probabilities.round()
        if strategy == "selector":
            scores = compute_selector_scores(
                HGATClassifier(graph, uses_label=True), graph, labels, labeled_rows, pool_rows, SELECTOR_STEPS, rng
            )
        else:
            scores = compute_entropy(probabilities) if strategy == "entropy" else rng.random(len(pool_rows))
        queried_rows, pool_rows = np.split(pool_rows[np.argsort(-scores, kind="stable")], [query_count])
        labels[queried_rows], labeled_rows = query_labels(queried_rows), np.concatenate([labeled_rows, queried_rows])
    yield ActiveLearningRound(len(labeled_rows), fit_classifier(graph, labels, labeled_rows, validation_rows))
