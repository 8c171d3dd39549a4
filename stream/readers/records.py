"""Decode a record in memory proportional to its size in bytes.

Decoded JSON can be 25 times larger than its text. So a record over MAX_EAGER_BYTES is decoded in part: its large
arrays one item at a time, and the large fields that no reader uses not at all.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from threadcred.stream.errors import InputError
from threadcred.stream.readers.decoding import (
    MAX_DOCUMENT_BYTES,
    STRING_PATTERN,
    TOO_LARGE_MESSAGE,
    parse_json,
    skip_match,
)
from threadcred.stream.readers.documents import find_value_end

MAX_EAGER_BYTES = 2 * 2**20  # above the largest valid event
MAX_LAZY_DEPTH = 16  # each level scans its whole value
BYTES_PER_KEY = 100  # the minimum that each key of an object deducts from the budget
OVERSIZED_MESSAGE = f"a value too large to decode (the limit is {MAX_EAGER_BYTES // 2**20} MB per post)"

_WHITESPACE = re.compile(rb"(?:\A\xef\xbb\xbf)?\s*+")
_KEY = re.compile(rb"(%b)\s*+:\s*+" % STRING_PATTERN)


class OversizedValue:
    """Replaces a string or an object that was not decoded. It fails validation in every field that is read."""


class LazyArray(list[Any]):
    """An array that decodes each item as it is iterated, and raises InputError at a malformed one.

    It subclasses `list` for the readers' and JMESPath's type checks. Code that bypasses `__iter__`, as msgspec does,
    finds one OversizedValue.
    """

    def __init__(self, data: bytes, span: range, depth: int) -> None:
        super().__init__([OversizedValue()])
        self._data, self._span, self._depth = data, span, depth

    def __iter__(self) -> Iterator[Any]:
        for _, span in _find_members(self._data, self._span):
            yield _decode_span(self._data, span, MAX_EAGER_BYTES, self._depth + 1)


def parse_record(data: bytes) -> Any:
    """Like `parse_json`, but the result for large `data` may contain a LazyArray or an OversizedValue."""
    if len(data) <= MAX_EAGER_BYTES:
        return parse_json(data)
    if len(data) > MAX_DOCUMENT_BYTES:
        raise InputError(TOO_LARGE_MESSAGE)
    start = skip_match(_WHITESPACE, data, 0)
    if not data.startswith((b"{", b"["), start):
        raise InputError(f"not JSON, or {OVERSIZED_MESSAGE}")
    return _decode_span(data, range(start, len(data)), MAX_EAGER_BYTES, 0)


def is_json_object(line: bytes) -> bool:
    try:
        return isinstance(parse_record(line), dict)
    except ValueError:
        return False


def _decode_span(data: bytes, span: range, budget: int, depth: int) -> Any:
    """Decode at most `budget` bytes of the value at `span`."""
    if len(span) <= budget:
        return parse_json(data[span.start : span.stop])
    if depth > MAX_LAZY_DEPTH:
        raise InputError(f"{OVERSIZED_MESSAGE}, nested more than {MAX_LAZY_DEPTH} levels deep")
    if data[span.start] == ord("["):
        return LazyArray(data, span, depth)
    if data[span.start] != ord("{"):
        return OversizedValue()
    max_keys = budget // BYTES_PER_KEY
    members = list(islice(_find_members(data, span), max_keys + 1))
    if len(members) > max_keys or sum(len(key) for key, _ in members) > budget:
        return OversizedValue()
    fields = {}
    # Smallest first, each with an equal share of the remaining budget, so a large field cannot starve a small one.
    members = sorted(dict(members).items(), key=lambda member: len(member[1]))
    for index, (key, value_span) in enumerate(members):
        share = budget // (len(members) - index)
        budget -= min(share, len(value_span))
        if (value := _decode_span(data, value_span, share, depth + 1)) is not None:
            fields[parse_json(key)] = value
    return fields


def _find_members(data: bytes, container: range) -> Iterator[tuple[bytes, range]]:
    """Yield the key, if any, and the span of each value in the array or object at `container`."""
    is_object = data[container.start] == ord("{")
    closing_bracket = b"}" if is_object else b"]"
    index = skip_match(_WHITESPACE, data, container.start + 1)
    while not data.startswith(closing_bracket, index):
        key = _KEY.match(data, index) if is_object else None
        if is_object and not key:
            raise InputError(f"not JSON: expected a key at byte {index}")
        span = _find_span(data, key.end() if key else index)
        yield key[1] if key else b"", span
        index = skip_match(_WHITESPACE, data, span.stop)
        if data.startswith(b",", index):
            index = skip_match(_WHITESPACE, data, index + 1)
        elif not data.startswith(closing_bracket, index):
            raise InputError(f"not JSON: expected a comma at byte {index}")
    if skip_match(_WHITESPACE, data, index + 1) < container.stop:
        raise InputError(f"not JSON: extra data after byte {index}")


def _find_span(data: bytes, start: int) -> range:
    end = find_value_end(data, start)
    if end is None:
        raise InputError(f"not JSON: the value at byte {start} is incomplete")
    return range(start, end)
