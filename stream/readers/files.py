"""Read files and directories as streams of items."""

import codecs
import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO

from threadcred.stream.events import Item, Unreadable
from threadcred.stream.readers import cells, columns, documents, pheme, tables
from threadcred.stream.readers.decoding import MAX_DOCUMENT_BYTES
from threadcred.stream.readers.payloads import DEFAULT_FORMATS, ROW_KEY, Formats, read_lines, read_segment, read_value
from threadcred.stream.readers.records import is_json_object

TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
SUFFIXES = (".json", ".jsonl", ".ndjson", *TABLE_SUFFIXES)
PEEK_BYTES = 2**18
ROUNDING_SAMPLE_SIZE = 20  # rows inspected to detect ids that a spreadsheet has rounded

ARCHIVE_SUFFIXES = (".zst", ".zstd", ".zip", ".bz2", ".xz", ".lz4", ".7z", ".rar", ".tar", ".tgz")

# Files without posts: documentation, Windows system files, RumourEval's answer keys and PHEME's script.
_METADATA_FILE = re.compile(
    r"(readme|licen[cs]e|copying|citation)(\.(md|txt|rst|pdf|html|cff))?|thumbs\.db|desktop\.ini"
    r"|(train|dev|test|final-eval)-key\.json|convert_veracity_annotations\.py",
    re.IGNORECASE,
)


class UnreadFile(Unreadable):
    """A file from which no record was read. Its `payload` is empty, because the file may be unrelated and private."""


def read_path(path: Path, formats: Formats = DEFAULT_FORMATS, exclude: Iterable[Path] = ()) -> Iterator[Item]:
    """Read the file `path`, or every file and PHEME thread under the directory `path`, in name order.

    In a directory, the mapping file and the files in `exclude` are skipped. Any other file that is not read yields an
    UnreadFile.
    """
    if not path.is_dir():
        yield from _read_file(path, formats)
        return
    excluded = {file.resolve() for file in (*exclude, formats.mapping and formats.mapping.path) if file}
    for directory, names in walk_directories(path):
        if is_thread := pheme.is_thread(directory):
            yield from pheme.read_thread(directory)
        for file in pheme.find_extra_files(directory) if is_thread else (directory / name for name in names):
            if _METADATA_FILE.fullmatch(file.name) or (excluded and file.resolve() in excluded):
                continue
            if is_thread:
                yield _reject_file(file, "it is in a thread's directory, but is not one of its posts")
            elif file.name.lower().removesuffix(".gz").endswith(SUFFIXES + ARCHIVE_SUFFIXES):
                yield from _read_file(file, formats)
            else:
                yield _reject_file(file, f"its extension is none of {', '.join(SUFFIXES)}")


def walk_directories(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield each directory under `root` once, with the names of its non-hidden files.

    Follows symbolic links. Does not descend into a PHEME thread's subdirectories.
    """

    def raise_error(error: OSError) -> None:
        raise error  # os.walk would skip an unreadable directory silently

    visited: set[Path] = set()
    for name, subdirectories, files in os.walk(root, onerror=raise_error, followlinks=True):
        directory = Path(name)
        is_new = (target := directory.resolve()) not in visited
        subdirectories[:] = _list_visible(subdirectories) if is_new and not pheme.is_thread(directory) else []
        if is_new:
            visited.add(target)
            yield directory, _list_visible(files)


def _list_visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith("."))


def _reject_file(path: Path, reason: str) -> UnreadFile:
    return UnreadFile(b"", f"not read: {reason}", str(path))


def _read_file(path: Path, formats: Formats) -> Iterator[Item]:
    name, source = path.name.lower(), str(path)
    if name.removesuffix(".gz").endswith(ARCHIVE_SUFFIXES):
        yield _reject_file(path, "the only compression that is supported is gzip, of one file; extract it first")
        return
    try:
        with io.BufferedReader(gzip.GzipFile(path) if name.endswith(".gz") else io.FileIO(path), PEEK_BYTES) as file:
            head = file.peek().removeprefix(codecs.BOM_UTF8).lstrip()
            first_line, *other_lines = head.split(b"\n", tables.HEADER_SEARCH_LINES)
            has_json_lines = any(line.startswith(b"{") and is_json_object(line) for line in (first_line, *other_lines))
            is_document = head.startswith(b"[") or (head.startswith(b"{") and not is_json_object(first_line))
            if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                yield _reject_file(path, "it is UTF-16 text; save it as UTF-8")
            elif name.removesuffix(".gz").endswith(TABLE_SUFFIXES) or not (is_document or has_json_lines or not head):
                yield from _read_table(_open_as_text(file), source, formats)
            elif is_document and (head.startswith(b"[") or not has_json_lines):
                for segment in documents.split_values(file):
                    yield from read_segment(segment.data, f"{source}:{segment.line}", formats, segment.error)
            else:
                yield from read_lines(_iter_lines(file), source, formats)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        yield Unreadable(source.encode(), f"damaged gzip file: {error}", source)
    except (FileNotFoundError, PermissionError) as error:
        yield _reject_file(path, str(error.strerror))
    except tables.MissingHeaderError:
        reason = "neither JSON nor a table whose header has `id` and `text`"
        yield _reject_file(path, f"{reason}; if it seems to be one, {tables.SAVE_AS_CSV_HINT}")


def _open_as_text(file: IO[bytes]) -> IO[str]:
    return io.TextIOWrapper(file, tables.TEXT_DECODING["encoding"], tables.TEXT_DECODING["errors"])


def _read_table(file: IO[str], source: str, formats: Formats) -> Iterator[Item]:
    rows = tables.iter_rows(file, cells.is_header)
    first_rows = list(islice(rows, ROUNDING_SAMPLE_SIZE))
    # A spreadsheet keeps 15 significant digits, and can write the remaining digits as zeros.
    ids = (columns.rename_columns(row.cells).get("id", "") for row in first_rows)
    long_ids = [id_ for id_ in ids if id_.isdigit() and len(id_) > 16]
    is_rounded = len(long_ids) > 2 and all(12 < len(id_.rstrip("0")) <= 15 for id_ in long_ids)
    for line, row, error in chain(first_rows, rows):
        location = f"{source}:{line}"
        if error := f"every `id` ends in zeros, {cells.ROUNDED_ID_HINT}" if is_rounded else error:
            yield Unreadable(json.dumps({"place": location, "row": row}).encode(), error, location)
        else:
            yield from read_value({ROW_KEY: row}, None, location, formats._replace(mapping=None))


def _iter_lines(file: IO[bytes]) -> Iterator[bytes]:
    """Yield lines of bounded length. An oversized line is truncated just past the limit, so it is rejected once."""
    while line := file.readline(MAX_DOCUMENT_BYTES + 2):
        yield line
        while line and not line.endswith(b"\n"):
            line = file.readline(2**20)
