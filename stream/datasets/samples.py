"""Labelled stories with their events, and the construction of their graph."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from threadcred.stream.events import Event, Item, Post
from threadcred.stream.graph.memory import Story, attach_threads, build_stories

# Yields the items that are events, and reports the other items.
EventFilter = Callable[[Iterable[Item]], Iterator[Event]]


class Label(NamedTuple):
    """A story's labels; None means unknown. A false story is a rumour. An unverified rumour has `false` None."""

    story_id: str
    event: str
    rumour: bool | None
    false: bool | None
    claim: str | None = None


class Sample(NamedTuple):
    label: Label
    events: list[Event]
    article: str | None = None  # its title and text. The story is then every thread in `events`.


def build_sample_stories(samples: Sequence[Sample]) -> list[Story]:
    """Build each sample's story in a graph of only `samples`, so that no other post is a neighbor."""
    threads = {story.root.id: story for story in build_stories(event for sample in samples for event in sample.events)}
    return [
        _build_article_story(sample, threads) if sample.article else threads[sample.label.story_id]
        for sample in samples
    ]


def has_root_post(sample: Sample) -> bool:
    """Return whether the sample contains its root post. It does not if the root was unreadable."""
    return any(isinstance(event, Post) and event.id == sample.label.story_id for event in sample.events)


def _build_article_story(sample: Sample, threads: dict[str, Story]) -> Story:
    """Merge an article's threads into one story. The title is its first comment, like a thread's root post."""
    article_story = threads[sample.label.story_id]
    ids = dict.fromkeys(
        event.id for event in sample.events if isinstance(event, Post) and event.id != article_story.root.id
    )
    story = attach_threads(article_story, [threads[id_] for id_ in ids if id_ in threads])
    # Sort by time, so that a prefix of the nodes is an earlier state of the story.
    nodes = sorted(story.nodes[1:], key=lambda node: (node.comment.created_at, node.comment.id))
    return Story(replace(article_story.root, body=sample.article), story.nodes[:1] + nodes, story.comments)
