"""A post's alternative ids, such as those of its edits on X. The graph stores each link under the canonical id.

An alias must identify exactly one post, and must not be the id of a post that has aliases itself.
"""

from collections.abc import Iterable, Iterator, Mapping

from cachetools import FIFOCache
from msgspec.structs import replace

from threadcred.stream import links
from threadcred.stream.events import Delete, Event, Post, Version
from threadcred.stream.graph.comments import Comment

MAX_RECENT_ALIASES = 100_000

Aliases = Mapping[str, str]  # maps an alias to its post's canonical id


def collect_aliases(events: Iterable[Version]) -> dict[str, str]:
    """Map each alias that a post in `events` declares to that post's id."""
    return {alias: post.id for post in events if isinstance(post, Post) and post.aliases for alias in post.aliases}


def resolve_events(events: Iterable[Version], aliases: Aliases) -> Iterator[Version]:
    """Yield `events`, with each deletion under its canonical id. Skip a post whose id is an alias."""
    for event in events:
        if isinstance(event, Delete):
            ids = {aliases.get(event.delete, event.delete), links.canonicalize_url(event.delete)}
            yield from (Delete(id_) for id_ in sorted(filter(None, ids)))
        elif event.post_id not in aliases:
            yield event


def resolve_anchor(row: Comment, aliases: Aliases) -> Comment:
    """Return a copy of `row` that links to the canonical id if its anchor is an alias, otherwise `row` itself."""
    anchor_id = aliases.get(row.anchor_id or "", row.id)
    if anchor_id == row.id:
        return row
    return replace(row, anchor_id=anchor_id, parent_id=anchor_id if row.parent_id == row.anchor_id else row.parent_id)


def canonicalize_ids(events: Iterable[Event]) -> Iterator[Event]:
    """Yield `events` for display, with aliases in `parent_id` and `root_id` replaced by canonical ids.

    Only the last MAX_RECENT_ALIASES aliases that precede a reply in `events` are resolved.
    """
    recent_aliases: FIFOCache[str | None, str] = FIFOCache(MAX_RECENT_ALIASES)
    for event in events:
        if isinstance(event, Post):
            if recent_aliases and (event.parent_id in recent_aliases or event.root_id in recent_aliases):
                parent_id, root_id = (recent_aliases.get(id_, id_) for id_ in (event.parent_id, event.root_id))
                event = event if parent_id == event.id else replace(event, parent_id=parent_id, root_id=root_id)
            for alias in event.aliases or ():
                recent_aliases[alias] = event.id
        yield event
