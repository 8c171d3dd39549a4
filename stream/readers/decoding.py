"""Decode bytes to JSON values, with size and nesting limits."""

import json
import math
import re
from pathlib import Path
from typing import Any

import msgspec

from threadcred.stream.errors import InputError

MAX_DOCUMENT_BYTES = 64 * 2**20
MAX_DEPTH = 1000  # the decoders stop only when the C stack is full, at a depth that varies by platform
TOO_LARGE_MESSAGE = f"one JSON value is over {MAX_DOCUMENT_BYTES // 2**20} MB; write one event per line"
TOO_DEEP_MESSAGE = f"JSON nested more than {MAX_DEPTH:,} levels deep"

STRING_PATTERN = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_SKIPPED_DEPTH = 6
_MISSING = object()


class MalformedValueError(InputError):
    def __init__(self, reason: str, index: int) -> None:
        super().__init__(reason)
        self.index = index  # the byte offset at which the scan stopped


def _compile_skip_pattern(depth: int) -> re.Pattern[bytes]:
    """Match scalars, and complete arrays and objects nested at most `depth` levels. It never backtracks."""
    nested = rb"|[\[{]%b[\]}]" % _compile_skip_pattern(depth - 1).pattern if depth else b""
    return re.compile(rb'[^"\[\]{}]*+(?:(?:%b%b)[^"\[\]{}]*+)*+' % (STRING_PATTERN, nested))


_FLAT_CONTENTS, SHALLOW_CONTENTS = _compile_skip_pattern(0), _compile_skip_pattern(_SKIPPED_DEPTH)
_CONTAINER_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?=[\[{])")


def parse_json(data: bytes) -> Any:
    """Decode all of `data`, omitting NaN and infinite numbers. Raises InputError with a user-facing message."""
    if len(data) > MAX_DEPTH:
        if len(data) > MAX_DOCUMENT_BYTES:
            raise InputError(TOO_LARGE_MESSAGE)
        if data.count(b"[") + data.count(b"{") > MAX_DEPTH and (prefix := _CONTAINER_START.match(data)):
            find_container_end(data, prefix.end())
    try:
        return msgspec.json.decode(data)
    except ValueError, RecursionError, msgspec.DecodeError:
        pass
    try:
        # Several times slower, but it accepts pandas' NaN, and the lone surrogate that a truncated tweet may contain.
        value = json.loads(
            data, object_hook=_omit_missing_fields, parse_float=_parse_finite_float, parse_constant=_parse_finite_float
        )
    except RecursionError:
        raise InputError(TOO_DEEP_MESSAGE) from None
    except UnicodeDecodeError:
        raise InputError("not UTF-8 text") from None
    except ValueError as error:
        raise InputError(f"not JSON: {error}") from None
    return None if value is _MISSING else _omit_missing_items(value)


def find_container_end(data: bytes | bytearray, start: int) -> int | None:
    """Return the index after the array or object at `start`, or None if `data` ends first.

    It matches brackets and decodes nothing. Raises MalformedValueError past MAX_DEPTH.
    """
    index, depth = start, 0
    while index < len(data) and data[index] in b"[]{}":
        depth += 1 if data[index] in b"[{" else -1
        if depth == 0:
            return index + 1
        if depth > MAX_DEPTH:
            raise MalformedValueError(TOO_DEEP_MESSAGE, index)
        index = skip_match(SHALLOW_CONTENTS if depth + _SKIPPED_DEPTH <= MAX_DEPTH else _FLAT_CONTENTS, data, index + 1)
    return None


def skip_match(pattern: re.Pattern[bytes], data: bytes | bytearray, start: int) -> int:
    """Return the index after the match of `pattern` at `start`, or `start` if there is none."""
    match = pattern.match(data, start)
    return match.end() if match else start


def read_object(file: Path) -> dict[str, Any]:
    """Read a data set's JSON file. Raises InputError that names `file` unless it contains a JSON object."""
    try:
        value = parse_json(file.read_bytes())
    except ValueError as error:
        raise InputError(f"{file}: {error}") from None
    if not isinstance(value, dict):
        raise InputError(f"{file} must hold a JSON object")
    return value


def _parse_finite_float(literal: str) -> object:
    number = float(literal)
    return number if math.isfinite(number) else _MISSING


def _omit_missing_fields(fields: dict[str, Any]) -> object:
    """Drop missing values from `fields`. If all are missing, as for an unknown author, return _MISSING."""
    present = {key: _omit_missing_items(value) for key, value in fields.items() if value is not _MISSING}
    return present if present or not fields else _MISSING


def _omit_missing_items(value: Any) -> Any:
    return [item for item in value if item is not _MISSING] if type(value) is list else value
