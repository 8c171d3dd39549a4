"""Split a JSON stream of any size and layout into values: the items of an array, or concatenated objects."""

import json
import re
from collections.abc import Iterator
from typing import IO

import msgspec

from threadcred.stream.readers.decoding import (
    MAX_DEPTH,
    MAX_DOCUMENT_BYTES,
    SHALLOW_CONTENTS,
    STRING_PATTERN,
    TOO_DEEP_MESSAGE,
    TOO_LARGE_MESSAGE,
    MalformedValueError,
    find_container_end,
    skip_match,
)

CHUNK_BYTES = 2**18
MAX_NESTED_SIBLINGS = 100  # the lookahead that distinguishes objects nested in a malformed item from later items
UNCLOSED_ARRAY_MESSAGE = "not JSON: the input ends before its array's closing `]`, so it may be truncated"

_WINDOW_SIZES = (2**12, 2**15, 2**18)
_MAX_LITERAL_LENGTH = 12  # the decoder reports a truncated literal or escape sequence at its start
_MAX_ERROR_LAG = 256  # how far into the next item the decoder may read before it reports an error
_DECODER = json.JSONDecoder(parse_int=len)  # values are discarded, and `int` refuses very long numbers
_SEPARATORS = re.compile(rb"(?:\xef\xbb\xbf)?[\s,\[\]]*+")
_SHALLOW_OBJECT = re.compile(rb"([\s,]*+)(\{%b\})" % SHALLOW_CONTENTS.pattern)
_VALIDATOR = msgspec.json.Decoder(msgspec.Raw)
_SCALAR = re.compile(rb'%b|[^\s,\]}"]++' % STRING_PATTERN)
_COMMA = re.compile(rb"\s*+,\s*+")
_NESTED_ARRAY_END = re.compile(rb'\s*+\][\s\]]*+(?:\}|,\s*+")')


class Segment(msgspec.Struct, gc=False):
    line: int
    data: bytes
    error: str = ""  # set only for an error that parsing `data` would not detect


def split_values(file: IO[bytes]) -> Iterator[Segment]:
    """Yield each value with the line that it starts on. A malformed value extends to the start of the next item."""
    buffer = _Buffer(file)
    line, indent, depth, has_error = 1, 0, 0, False
    while True:
        for separators, data in buffer.consume_objects():
            line, indent = _advance_position(line, indent, separators)
            yield Segment(line, data)
            line += data.count(b"\n")
        for separators in buffer.consume_separators():
            line, indent = _advance_position(line, indent, separators)
            if depth <= MAX_DEPTH < depth + separators.count(b"[") and _exceeds_max_depth(separators, depth):
                has_error = True
                yield Segment(line, separators, TOO_DEEP_MESSAGE)
            depth += separators.count(b"[") - separators.count(b"]")
        data, is_complete = buffer.consume_value(indent)
        if not data:
            break
        has_error = has_error or not is_complete
        yield Segment(line, data, TOO_LARGE_MESSAGE if len(data) > MAX_DOCUMENT_BYTES else "")
        line += data.count(b"\n")
    if depth > 0 and not has_error:  # a malformed segment may contain the closing bracket
        yield Segment(line, b"[", UNCLOSED_ARRAY_MESSAGE)


class _Buffer:
    """The unread part of a file: a few chunks, or one large value of up to MAX_DOCUMENT_BYTES."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._data, self._at_eof = file, bytearray(), False
        self._failed_scan_length = 0  # how much of the buffer the scan of an earlier, malformed value has covered

    def consume_objects(self) -> Iterator[tuple[bytes, bytes]]:
        """The fast path: consume a run of small, valid objects. Yield each with the separators before it."""
        start = 0
        while match := _SHALLOW_OBJECT.match(self._data, start, start + _WINDOW_SIZES[1]):
            separators, data = match.groups()
            if not _is_valid(data):
                break
            start = match.end()
            yield separators, data
        self._consume(start)

    def consume_separators(self) -> Iterator[bytes]:
        """Consume the whitespace, commas and array brackets before the next value."""
        while True:
            if len(self._data) < CHUNK_BYTES:
                self._fill_buffer()
            yield self._consume(skip_match(_SEPARATORS, self._data, 0))
            if self._data or self._at_eof:
                return

    def consume_value(self, indent: int) -> tuple[bytes, bool]:
        """Consume and return the next segment (empty at the end of the file), and whether it is a complete value."""
        while self._data:
            is_final = self._at_eof or len(self._data) > MAX_DOCUMENT_BYTES
            try:
                end = find_value_end(self._data, 0)
            except MalformedValueError as error:
                error_index = error.index
            else:
                # A malformed item can begin with a scalar, such as the key of an object that lacks its `{`.
                if end and (self._data[0] == ord("{") or self._data[end : end + 1] in b",] \t\r\n"):
                    return self._consume(end), True
                if end is None and not is_final:
                    self._fill_buffer()
                    continue
                error_index = end or len(self._data)
            # An unclosed item absorbs the items after it, so search from its start, but only once for the same bytes.
            is_rescan = self._failed_scan_length > _MAX_ERROR_LAG
            end = _find_next_item(self._data, max(0, error_index - _MAX_ERROR_LAG) if is_rescan else 0, indent)
            if end or is_final:
                self._failed_scan_length = max(self._failed_scan_length, error_index)
                return self._consume(end or len(self._data)), False
            self._fill_buffer()
        return b"", True

    def _consume(self, length: int) -> bytes:
        consumed = bytes(memoryview(self._data)[:length])
        del self._data[:length]  # in constant time: a bytearray moves its start
        self._failed_scan_length -= length
        return consumed

    def _fill_buffer(self) -> None:
        if not self._at_eof:
            size = len(self._data)
            # Grow geometrically, so that a long value is not scanned once for each chunk.
            self._data += self._file.read(max(CHUNK_BYTES, min(size, MAX_DOCUMENT_BYTES - size)))
            self._at_eof = len(self._data) == size


def find_value_end(data: bytes | bytearray, start: int) -> int | None:
    """Return the index after the value at `start`, or None if `data` ends first.

    Raises MalformedValueError if it is malformed. Past the largest of _WINDOW_SIZES, only its brackets are checked.
    """
    for size in _WINDOW_SIZES:
        window = data[start : start + size].decode("latin-1")  # one character per byte, so indexes are equal
        try:
            return start + _DECODER.raw_decode(window)[1]
        except RecursionError:
            raise MalformedValueError(TOO_DEEP_MESSAGE, start + len(window)) from None
        except json.JSONDecodeError as error:
            if error.pos < len(window) - _MAX_LITERAL_LENGTH and not error.msg.startswith("Unterminated string"):
                reason = f"not JSON: {error.msg}, at byte {start + error.pos}"
                raise MalformedValueError(reason, start + error.pos) from None
        if len(window) < size:
            return None
    if data[start] in b"[{":
        return find_container_end(data, start)
    return end if (end := skip_match(_SCALAR, data, start)) > start else None


def _advance_position(line: int, indent: int, separators: bytes) -> tuple[int, int]:
    """Return the line number and that line's indentation after `separators`."""
    return (
        (line + separators.count(b"\n"), len(separators.rpartition(b"\n")[2]))
        if b"\n" in separators
        else (line, indent)
    )


def _is_valid(data: bytes) -> bool:
    try:
        _VALIDATOR.decode(data)
    except msgspec.DecodeError:
        return False
    return True


def _exceeds_max_depth(separators: bytes, depth: int) -> bool:
    return any((depth := depth + (byte == ord("[")) - (byte == ord("]"))) > MAX_DEPTH for byte in separators)


def _find_next_item(buffer: bytearray, start: int, indent: int) -> int | None:
    """Find an object that starts a line and is indented no further, or follows a comma or a brace on its line."""
    # It starts with a character class, which `re` searches for much faster than for an alternation.
    separator = re.compile(
        rb'[\n,}](?:(?<=\n)[ \t]{0,%d}(?=\{)|(?<!\n)[ \t]*+(?=\{\s*+"[^"\n]{0,200}+"\s*+:))' % indent
    )
    while match := separator.search(buffer, start + 1):
        array_end = None if match[0].startswith(b"\n") else _find_nested_array_end(buffer, match.end())
        if array_end is None:
            return match.start() + match[0].startswith(b"}")
        start = array_end
    return None


def _find_nested_array_end(buffer: bytearray, start: int) -> int | None:
    """If the value at `start` is in an array that is an object's field, return the index after the last item."""
    for _ in range(MAX_NESTED_SIBLINGS):
        try:
            end = find_value_end(buffer, start)
        except MalformedValueError:
            return None
        if end is None or _NESTED_ARRAY_END.match(buffer, end):
            return end
        if (start := skip_match(_COMMA, buffer, end)) == end:
            return None
    return None
