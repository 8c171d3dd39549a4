"""The rule that reduces `Hide` and `HideAuthor` events, in any order, to one state for each id and reason."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from threadcred.stream.events import Event, Hide, Visibility


class VisibilityState(NamedTuple):
    """One row of `visibility`."""

    id: str
    is_author: bool
    reason: str
    hidden: bool
    updated_at: datetime


def get_latest_states(events: Iterable[Event]) -> list[VisibilityState]:
    """Return the latest state for each key in `events`, sorted by key so that two writers cannot deadlock."""
    states = [_to_state(event) for event in events if isinstance(event, Visibility)]
    states.sort(key=lambda state: (state.updated_at, state.hidden))
    return sorted({state[:3]: state for state in states}.values())


def _to_state(event: Visibility) -> VisibilityState:
    id_, is_author = (event.hide, False) if isinstance(event, Hide) else (event.hide_author, True)
    return VisibilityState(id_, is_author, event.reason, event.hidden, event.updated_at)
