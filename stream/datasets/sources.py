"""Restrict training data to the sources that an operator may train on. A platform's terms can forbid it, as X's do."""

import re
from collections.abc import Collection, Sequence

from threadcred.stream.datasets.samples import Sample
from threadcred.stream.errors import InputError
from threadcred.stream.events import Article, Event, Post

OPT_IN_SOURCES = ("x", "twitter", "tweet")  # X's data, under our id prefix and those that users' own ids often have

_X_URL = re.compile(r"https?://(?:\w+\.)?(?:x|twitter)\.com/", re.IGNORECASE)


def get_source(id_: str, *, is_article: bool) -> str:
    """`articles`, `bluesky`, `mastodon`, or the prefix of the id, such as `x` or `reddit`."""
    if _X_URL.match(id_):
        return "x"
    if is_article:
        return "articles"
    prefix, colon, _ = id_.lower().partition(":")
    return {"at": "bluesky", "http": "mastodon", "https": "mastodon"}.get(prefix, prefix) if colon else "other"


def is_allowed(id_: str, is_article: bool, allowed: Collection[str]) -> bool:
    """`allowed` names sources, or has `all`. If it is empty, every source but OPT_IN_SOURCES is allowed."""
    source = get_source(id_, is_article=is_article)
    return source in allowed or "all" in allowed if allowed else source not in OPT_IN_SOURCES


def filter_samples(samples: Sequence[Sample], allowed: Collection[str]) -> list[Sample]:
    """The stories from `allowed` sources, without posts from other sources. Raises InputError if there are none."""

    def get_event_source(event: Post | Article) -> str:
        return get_source(event.post_id, is_article=isinstance(event, Article))

    def is_event_allowed(event: Event) -> bool:
        return not isinstance(event, Post | Article) or is_allowed(event.post_id, isinstance(event, Article), allowed)

    def find_root(sample: Sample) -> Post | Article:
        versions = (event for event in sample.events if isinstance(event, Post | Article))
        return next(event for event in versions if event.post_id == sample.label.story_id)

    allowed_samples = [
        sample._replace(events=list(filter(is_event_allowed, sample.events)))
        for sample in samples
        if is_event_allowed(find_root(sample))
    ]
    if not allowed_samples:
        available_sources = sorted({get_event_source(find_root(sample)) for sample in samples})
        raise InputError(
            f"no labelled story is from {', '.join(allowed)}; they are from {', '.join(available_sources)}"
        )
    return allowed_samples
