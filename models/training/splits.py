"""Cross-validation splits: random, by claim and by event. The split by event matches a live feed."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedGroupKFold, StratifiedShuffleSplit

from threadcred.models.errors import ModelInputError

Split = Literal["random", "claims", "events"]
RowIndices = NDArray[np.intp]

TEST_FOLDS = 5
MIN_STORIES_PER_CLASS = 20  # an event's AUC is too noisy with fewer


class Label(Protocol):
    @property
    def story_id(self) -> str: ...
    @property
    def event(self) -> str: ...
    @property
    def claim(self) -> str | None: ...
    @property
    def rumour(self) -> bool | None: ...
    @property
    def false(self) -> bool | None: ...


class Fold(NamedTuple):
    train: RowIndices
    test: RowIndices


def build_truth_matrix(labels: Sequence[Label]) -> NDArray[np.float64]:
    """Return the labels as (stories, 2): rumour, and false given rumour. NaN means unknown."""
    return np.array([(label.rumour, label.false) for label in labels], float).reshape(-1, 2)


def get_claim_id(label: Label) -> str:
    return label.claim or label.story_id


def build_outer_folds(labels: Sequence[Label], split: Split) -> list[Fold]:
    """Return the evaluation folds. They depend only on `labels` and `split`, so all methods get the same folds."""
    if split == "random":  # the paper's protocol
        splitter = StratifiedShuffleSplit(TEST_FOLDS, test_size=0.25, random_state=0)
        return [Fold(np.sort(train), np.sort(test)) for train, test in splitter.split(labels, _get_strata(labels, 2))]
    return build_folds(labels, split, TEST_FOLDS)


def build_folds(labels: Sequence[Label], split: Split, max_folds: int) -> list[Fold]:
    """Return at most `max_folds` folds that test each story once. Raises ModelInputError if there are not 2 groups."""
    groups = [
        {"random": label.story_id, "claims": get_claim_id(label), "events": label.event}[split] for label in labels
    ]
    sizes = Counter(groups)
    if len(sizes) < 2:
        raise ModelInputError(
            f"holding out {'stories' if split == 'random' else split} needs at least 2; found {len(sizes)}"
        )
    if split != "events":
        fold_count = min(max_folds, len(sizes), Counter(_get_strata(labels, 1)).most_common(1)[0][1])
        splitter = StratifiedGroupKFold(max(2, fold_count), shuffle=True, random_state=0)
        folds = splitter.split(labels, _get_strata(labels, splitter.n_splits), groups)
        return [Fold(train, test) for train, test in folds if len(train) and len(test)]
    # Assign the large events that have both classes first, then the rest, each to the smallest fold so far.
    two_class_events = find_two_class_events(labels, 0) | find_two_class_events(labels, 1)
    members: list[set[str]] = [
        set() for _ in range(min(max_folds, len(two_class_events) if len(two_class_events) > 1 else len(sizes)))
    ]
    for event in sorted(sizes, key=lambda event: (event not in two_class_events, -sizes[event], event)):
        min(members, key=lambda fold: sum(sizes[member] for member in fold)).add(event)
    test_masks = (np.isin(groups, list(fold)) for fold in members)
    return [Fold(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in test_masks]


def find_two_class_events(labels: Sequence[Label], output: int) -> set[str]:
    """Return the events that have at least MIN_STORIES_PER_CLASS stories of each class for `output`."""
    counts = Counter((label.event, (label.rumour, label.false)[output]) for label in labels)
    return {event for event, _ in counts if min(counts[event, True], counts[event, False]) >= MIN_STORIES_PER_CLASS}


def select_hardest_split(labels: Sequence[Label]) -> Split:
    """Return the split closest to a live feed that `labels` support."""
    if max(len(find_two_class_events(labels, output)) for output in (0, 1)) > 1:
        return "events"
    return "claims" if len({label.claim for label in labels} - {None}) > 1 else "random"


def is_development(label: Label) -> bool:
    """Return whether the story is in the fixed 25% development set. Tune on it only, so the rest is a valid test."""
    return hashlib.sha256(label.story_id.encode()).digest()[0] < 64


def _get_strata(labels: Sequence[Label], min_count: int) -> list[str]:
    """Return the classes to stratify by. A class with fewer than `min_count` stories is merged into the largest."""
    classes = [f"{label.rumour} {label.false}" for label in labels]
    counts = Counter(classes)
    return [name if counts[name] >= min_count else counts.most_common(1)[0][0] for name in classes]
