"""Stream the rows of a CSV or TSV file, as exported by a spreadsheet or written by hand."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

from threadcred.stream.errors import InputError

SEPARATORS = ",;\t|"
HEADER_SEARCH_LINES = 50  # the maximum number of lines searched for the header
MAX_ROW_LENGTH = 2**20  # in characters, over all of its lines
# With surrogateescape, a byte that is not UTF-8 invalidates only its own row.
TEXT_DECODING = {"encoding": "utf-8-sig", "errors": "surrogateescape"}
SAVE_AS_CSV_HINT = "save it as CSV UTF-8"

_NOT_UTF8 = re.compile("[\udc80-\udcff]")


class Row(NamedTuple):
    line: int
    cells: dict[str, str]  # by column name, in lower case and with underscores between words
    error: str = ""


class MissingHeaderError(InputError):
    pass


class _LineReader(Iterator[str]):
    """Counts lines, and raises csv.Error once a row is over MAX_ROW_LENGTH. Iteration can resume at the next line."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self.line_count = self.row_length = 0

    def __next__(self) -> str:
        line = self._file.readline(MAX_ROW_LENGTH + 1)
        if not line:
            raise StopIteration
        self.line_count += 1
        self.row_length += len(line)
        if self.row_length > MAX_ROW_LENGTH:
            while line and not line.endswith("\n"):
                line = self._file.readline(MAX_ROW_LENGTH)
            raise csv.Error(f"the row is over {MAX_ROW_LENGTH:,} characters")
        return line


def iter_rows(file: IO[str], is_header: Callable[[Collection[str]], bool]) -> Iterator[Row]:
    """Yield each non-empty row. Raises MissingHeaderError if no line satisfies `is_header`.

    The header is the first line that satisfies it, and determines the separator.
    """
    lines = _LineReader(file)
    with suppress(csv.Error):
        for line in islice(lines, HEADER_SEARCH_LINES):
            for separator in SEPARATORS:
                if is_header(_normalize_column_names(line.split(separator))):
                    header = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                    names = _normalize_column_names(header)
                    if duplicates := [name for name, count in Counter(names).items() if name and count > 1]:
                        yield Row(lines.line_count, {}, f"two columns are named `{duplicates[0]}`")
                    else:
                        yield from _iter_data_rows(lines, separator, names)
                    return
    raise MissingHeaderError


def read_rows(path: Path, required: Collection[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's line number and cells, for a file that must be entirely valid.

    Raises InputError at the first invalid row, or if no header has the `required` columns.
    """
    with path.open(encoding=TEXT_DECODING["encoding"], errors=TEXT_DECODING["errors"]) as file:
        try:
            for line, cells, error in iter_rows(file, set(required).issubset):
                if error:
                    raise InputError(f"{path}:{line}: {error}")
                yield line, cells
        except MissingHeaderError:
            columns = " and ".join(required)
            raise InputError(
                f"{path} has no header with the columns {columns}; if it seems to, {SAVE_AS_CSV_HINT}"
            ) from None


def _normalize_column_names(cells: Iterable[str]) -> list[str]:
    return [re.sub(r"\W+", "_", cell.lower()).strip("_") for cell in cells]


def _iter_data_rows(lines: _LineReader, separator: str, names: list[str]) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        line, lines.row_length = lines.line_count + 1, 0
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            yield Row(line, {}, f"not CSV from here to line {lines.line_count}: {error}")
            continue
        reason = ""
        if any(cells[len(names) :]):
            reason = f"more cells than the header; quote text that holds {separator!r}"
        elif _NOT_UTF8.search("".join(cells)):
            reason = f"not UTF-8 text; {SAVE_AS_CSV_HINT}"
        if any(cells):
            yield Row(line, dict.fromkeys(names, "") | dict(zip(names, cells, strict=False)), reason)
