"""Read files for a command: show progress, report invalid records and unread files, and then fail if any exist."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from threadcred.stream.errors import InputError
from threadcred.stream.events import Event, Ignored, Item, Unreadable
from threadcred.stream.readers.files import UnreadFile, read_path
from threadcred.stream.readers.orphans import OrphanCounter
from threadcred.stream.readers.payloads import Formats

MAX_REPORTED_ERRORS = 20
_CLEAR_LINE = "\r\x1b[K" if sys.stderr.isatty() else ""


class EventReader:
    def __init__(self, on_unreadable: Callable[[Unreadable], object] = lambda _: None) -> None:
        self._on_unreadable = on_unreadable
        self.event_count = self.ignored_count = self.unreadable_count = self.unread_file_count = 0

    def read_events(self, path: Path, formats: Formats, description: str = "Reading") -> Iterator[Event]:
        """Yield the events in `path`. Raises InputError at the end if `path` is a directory with no items."""
        items = create_progress_bar(read_path(path, formats), desc=description, unit=" events")
        with closing(OrphanCounter()) as counter:
            yield from counter.observe_events(self.filter_events(items))
            orphan_count, missing_id = counter.count_orphans()
        if orphan_count:
            _print_line(
                f"Warning: {orphan_count:,} of {counter.reply_count:,} replies found no parent. They name posts that "
                f"are not in {path}, such as {missing_id!r}, and join no story without them. "
                "Check that `id` and `parent_id` have the same format, and that neither was rounded."
            )
        item_count = self.event_count + self.ignored_count + self.unreadable_count + self.unread_file_count
        if not item_count and path.is_dir():
            raise InputError(f"{path} holds no events: it has no JSON, JSON Lines, CSV or TSV file with any")

    def filter_events(self, items: Iterable[Item]) -> Iterator[Event]:
        """Yield the events in `items`. Count the other items, and report the unreadable ones on stderr."""
        for item in items:
            if isinstance(item, Ignored):
                self.ignored_count += 1
            elif isinstance(item, UnreadFile):
                self.unread_file_count += 1
                _print_line(f"{item.location}: {item.reason}")
            elif isinstance(item, Unreadable):
                self.unreadable_count += 1
                self._on_unreadable(item)
                if self.unreadable_count <= MAX_REPORTED_ERRORS:
                    _print_line(f"{item.location}: {item.reason}")
            else:
                self.event_count += 1
                yield item

    def raise_on_errors(self, disposition: str = "left out") -> None:
        """Raise ClickException if a file or record was unreadable. `disposition` says what was done with records."""
        errors = [f"files not read: {self.unread_file_count:,}"] if self.unread_file_count else []
        if self.unreadable_count:
            truncation_note = (
                f" (the first {MAX_REPORTED_ERRORS} are named above)"
                if self.unreadable_count > MAX_REPORTED_ERRORS
                else ""
            )
            record_count = self.event_count + self.ignored_count + self.unreadable_count
            errors.append(
                f"unreadable and {disposition}: {self.unreadable_count:,} of {record_count:,} records{truncation_note}"
            )
        if errors:
            raise click.ClickException("; ".join(errors))


def _print_line(message: str) -> None:
    click.echo(_CLEAR_LINE + (message if message.isprintable() else ascii(message)), err=True)


def create_progress_bar(items: Iterable[Any] | None = None, **options: Any) -> tqdm[Any]:
    # A log file retains every update, so update less often when stderr is not a terminal.
    return tqdm(items, delay=2, mininterval=0.1 if sys.stderr.isatty() else 10.0, **options)
