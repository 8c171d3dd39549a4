"""User-supplied events, with a CSV file of labels: `id`, `label`, and optionally `event` and `claim`."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from threadcred.stream import links
from threadcred.stream.datasets.samples import Label, Sample
from threadcred.stream.errors import InputError
from threadcred.stream.events import DeleteAuthor, Event, Post, Version
from threadcred.stream.graph import aliases
from threadcred.stream.graph.memory import build_stories, resolve_story_ids
from threadcred.stream.readers import cells
from threadcred.stream.readers.tables import read_rows

# Each normalized label, with its values of `Label.rumour` and `Label.false`.
_LABEL_VALUES: dict[str, tuple[bool, bool | None]] = {
    **dict.fromkeys(("false", "fake"), (True, True)),
    **dict.fromkeys(("true", "real"), (True, False)),
    **dict.fromkeys(("unverified", "rumour", "rumor"), (True, None)),
    **dict.fromkeys(("nonrumour", "nonrumor", "notrumour", "notrumor"), (False, None)),
}


def read_samples(events: Iterable[Event], labels_file: Path) -> Iterator[Sample]:
    """Return a sample per labelled story. Raises InputError with line numbers for an invalid label or unknown id."""
    all_events = list(events)
    versions = [event for event in all_events if isinstance(event, Version)]
    alias_targets, story_id_by_post = aliases.collect_aliases(versions), resolve_story_ids(all_events)
    roots = {target_id.root.id: target_id.root for target_id in build_stories(all_events)}
    labels = _read_labels(
        labels_file, lambda id_: id_ if id_ in roots else alias_targets.get(id_) or links.canonicalize_url(id_) or id_
    )
    if unknown_ids := [(line, label.story_id) for line, label in labels.values() if label.story_id not in roots]:
        line, id_ = unknown_ids[0]
        raise InputError(
            f"{labels_file}: {len(unknown_ids)} of {len(labels)} ids name no story in the events. "
            f"The first is {id_!r} on line {line}{_format_hint(id_, roots, story_id_by_post)}"
        )
    events_by_story: defaultdict[str | None, list[Event]] = defaultdict(list)
    author_deletions = {event.delete_author: event for event in all_events if isinstance(event, DeleteAuthor)}
    for event in aliases.resolve_events(versions, alias_targets):
        story_id = story_id_by_post.get(event.post_id)
        article_id = roots[story_id].article_id if story_id in roots else None
        for target_id in (story_id, *([article_id] if article_id in roots and roots[article_id].is_article else ())):
            events_by_story[target_id].append(event)
            if isinstance(event, Post) and event.author and event.author.id in author_deletions:
                events_by_story[target_id].append(author_deletions[event.author.id])
    return (Sample(label, events_by_story[id_]) for id_, (_, label) in sorted(labels.items()))


def _read_labels(path: Path, resolve_story_id: Callable[[str], str]) -> dict[str, tuple[int, Label]]:
    labels: dict[str, tuple[int, Label]] = {}
    for line, row in read_rows(path, ("id", "label")):
        if not row["label"]:  # listed, but not labelled yet
            continue
        values = _LABEL_VALUES.get(re.sub(r"[\s_-]", "", row["label"].lower()))
        if values is None:
            raise InputError(f"{path}:{line}: the label {row['label']!r} is not true, false, unverified or non-rumour")
        event, claim = (_normalize_name(row.get(column, "")) for column in ("event", "claim"))
        label = Label(resolve_story_id(row["id"]), event, *values, claim or None)
        first_line, first_label = labels.setdefault(label.story_id, (line, label))
        if first_label != label:
            raise InputError(f"{path}: lines {first_line} and {line} disagree about {label.story_id!r}")
    if not labels:
        raise InputError(f"{path} has a header but no labels")
    return labels


def _normalize_name(name: str) -> str:
    """Normalize an event or claim name. Two spellings would go to different folds and inflate the metrics."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(" .!")


def _format_hint(id_: str, roots: Collection[str], story_id_by_post: dict[str, str]) -> str:
    if story_id_by_post.get(id_, id_) != id_:
        return f", which is a reply; label its root, {story_id_by_post[id_]!r}"
    if id_ in story_id_by_post:
        return ", which was deleted"
    if cells.is_rounded(id_):
        return f", {cells.ROUNDED_ID_HINT}"
    suggestion = next(
        (root for root in sorted(roots) if id_.casefold() in (root.casefold(), root.partition(":")[2])), None
    )
    return f"; did you mean {suggestion!r}?" if suggestion else ""
