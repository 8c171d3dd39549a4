"""Convert JSON in any supported format to items. The format is detected separately for each payload.

The readers never raise on invalid input. They yield it as `Unreadable`, and still read the records around it.
"""

import base64
import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

import msgspec

from threadcred.stream.errors import InputError
from threadcred.stream.events import Article, Item, Unreadable, parse_event
from threadcred.stream.readers import cells, columns, documents
from threadcred.stream.readers.decoding import MAX_DOCUMENT_BYTES, TOO_DEEP_MESSAGE
from threadcred.stream.readers.mapping import REQUIRED_FIELDS, Mapping
from threadcred.stream.readers.platforms import bluesky, mastodon, reddit, twitter_v1, x_v2
from threadcred.stream.readers.records import (
    MAX_EAGER_BYTES,
    OVERSIZED_MESSAGE,
    LazyArray,
    OversizedValue,
    is_json_object,
    parse_record,
)
from threadcred.stream.readers.times import DateOrder, parse_time

# A platform's `read_payload` returns items and nested payloads. Each nested payload is then read in the same way.
_PLATFORMS = (twitter_v1, reddit, bluesky, mastodon, x_v2)
ROW_KEY, DEAD_LETTER_KEY = "threadcred_row", "threadcred_unreadable"
_NON_NATIVE_KEYS = frozenset({ROW_KEY, DEAD_LETTER_KEY}.union(*(platform.KEYS for platform in _PLATFORMS)))
_VALUE_ERRORS = (ValueError, ArithmeticError, RecursionError, OSError, msgspec.ValidationError)
_SCHEMA_ERRORS = (AttributeError, LookupError, TypeError)
_NATIVE_KEYS = frozenset(("id", "text", "delete", "delete_author", "hide", "hide_author"))
_ARRAY_START = re.compile(rb"\s*+\[")


class Formats(NamedTuple):
    """Parsing options that cannot be detected from a payload."""

    mapping: Mapping | None = None
    date_order: DateOrder | None = None


DEFAULT_FORMATS = Formats()


def read_document(data: bytes, source: str = "", formats: Formats = DEFAULT_FORMATS) -> Iterator[Item]:
    """Read a Kafka record or a small file: a single JSON value with any formatting, or JSON Lines."""
    try:
        value = parse_record(data)
    except ValueError as error:
        if _is_splittable_array(data):
            yield from _split_array(data, source, formats)
        elif any(map(is_json_object, io.BytesIO(data))):
            yield from read_lines(io.BytesIO(data), source, formats)
        elif data and not data.isspace():
            yield Unreadable(data, str(error), source)
    else:
        yield from _read_parsed(value, data, source, formats)


def read_lines(lines: Iterable[bytes], source: str, formats: Formats) -> Iterator[Item]:
    for line_number, line in enumerate(lines, 1):
        if line := line.strip():
            yield from read_segment(line, f"{source}:{line_number}", formats)


def read_segment(data: bytes, location: str, formats: Formats, split_error: str = "") -> Iterable[Item]:
    """Read exactly one JSON value. If `split_error` is set, return `data` as an Unreadable with that reason."""
    if split_error:
        return [Unreadable(data, split_error, location)]
    try:
        value = parse_record(data)
    except ValueError as error:
        if _is_splittable_array(data):
            return _split_array(data, location, formats)
        return [Unreadable(data, str(error), location)]
    return _read_parsed(value, data, location, formats)


def read_value(value: Any, raw: bytes | None, location: str, formats: Formats) -> Iterator[Item]:
    """Yield the items in the decoded `value`, depth first. `raw` is its source JSON, if available."""
    ancestors: list[tuple[Any, Iterator[Any]]] = []  # the enclosing payloads, each with its unread contents
    payload, contents = value, None
    while True:
        try:
            if contents is None:
                contents = iter(payload if isinstance(payload, list) else _expand_payload(payload, formats))
            for child in contents:
                if not isinstance(child, msgspec.Struct):
                    ancestors.append((payload, contents))
                    payload, contents = child, None
                    break
                yield child  # type: ignore[misc]
            if contents is None:
                continue
        except (*_VALUE_ERRORS, *_SCHEMA_ERRORS) as error:
            yield Unreadable(
                raw if raw and payload is value else _encode_payload(payload, raw), _describe_error(error), location
            )
        if not ancestors:
            return
        payload, contents = ancestors.pop()


def encode_dead_letter(item: Unreadable, max_bytes: int) -> bytes:
    """Encode `item` as a record that decodes to the same Unreadable, whatever formats the consumer supports.

    The payload is truncated so that the record fits in `max_bytes`.
    """
    envelope = {
        DEAD_LETTER_KEY: base64.b64encode(item.payload[: max_bytes // 2]).decode(),
        "reason": item.reason[:1000],
    }
    return _encode_payload(envelope)


def _read_parsed(value: Any, data: bytes, location: str, formats: Formats) -> Iterator[Item]:
    if isinstance(value, LazyArray):  # not validated yet, so it may have a malformed item
        return _split_array(data, location, formats)
    return read_value(value, data, location, formats)


def _split_array(data: bytes, location: str, formats: Formats) -> Iterator[Item]:
    """Read each item of an array separately, so that a malformed one does not affect the others."""
    for segment in documents.split_values(io.BytesIO(data)):
        yield from read_segment(segment.data, location, formats, segment.error)


def _is_splittable_array(data: bytes) -> bool:
    """Whether `data`, which does not parse as a whole, is an array with an item that does."""
    if len(data) > MAX_DOCUMENT_BYTES or not _ARRAY_START.match(data):
        return False
    return any(is_json_object(segment.data) for segment in documents.split_values(io.BytesIO(data)))


def _expand_payload(payload: Any, formats: Formats) -> Iterable[Any]:
    """Return the items and nested payloads in `payload`. The mapping takes precedence over the built-in formats."""
    if not isinstance(payload, dict):
        raise InputError(OVERSIZED_MESSAGE if isinstance(payload, OversizedValue) else "an event must be a JSON object")
    mapping = formats.mapping
    if mapping is None:
        return _expand_known_format(payload, formats)
    if (records := mapping.find_records(payload)) is not None:
        return records
    if not (missing_paths := mapping.find_missing_paths(payload)):
        return [mapping.read_record(payload, formats.date_order)]
    try:
        return _expand_known_format(payload, formats)
    except (*_VALUE_ERRORS, *_SCHEMA_ERRORS):
        has_known_keys = not payload.keys().isdisjoint(_NON_NATIVE_KEYS | {*REQUIRED_FIELDS})
        if len(missing_paths) == len(REQUIRED_FIELDS) and has_known_keys:
            raise
        raise InputError(f"the mapping finds nothing at `{missing_paths[0]}`") from None


def _expand_known_format(payload: dict[str, Any], formats: Formats) -> Iterable[Any]:
    if not _NON_NATIVE_KEYS.isdisjoint(payload):
        if DEAD_LETTER_KEY in payload:
            return [Unreadable(base64.b64decode(payload[DEAD_LETTER_KEY]), str(payload["reason"]))]
        if ROW_KEY in payload:
            return [cells.read_row(payload[ROW_KEY], formats.date_order)]
        for platform in _PLATFORMS:
            if platform.matches_payload(payload):
                contents = iter(platform.read_payload(payload))
                # Start the reader here, so that a payload with the wrong schema raises in the caller.
                return chain(list(islice(contents, 1)), contents)
    try:
        event = parse_event(payload)
    except msgspec.ValidationError as error:
        if _NATIVE_KEYS.isdisjoint(payload):
            raise InputError(f"not a format that ThreadCred knows ({error}); a mapping file can describe it") from None
        event = parse_event(_normalize_fields(payload, formats.date_order))
    if type(event) is Article:
        columns.check_article(event, payload)
    return [event]


def _normalize_fields(payload: dict[str, Any], date_order: DateOrder | None) -> dict[str, Any]:
    """Accept pandas' output: null or "nan" for an empty cell, and 1.0 and 0.0 in a nullable boolean column."""
    fields = _drop_empty_fields(payload)
    if "id" in fields:  # a required field stays, so that the error names its value
        fields = {key: payload[key] for key in REQUIRED_FIELDS if key in payload} | fields
    if isinstance(fields.get("author"), dict):
        author = fields["author"] = _drop_empty_fields(fields["author"])
        if author.get("verified") in (0.0, 1.0):
            author["verified"] = bool(author["verified"])
    return fields | _parse_time_fields(fields, date_order)


def _drop_empty_fields(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in fields.items()
        if value is not None and not (key in cells.NUMERIC_FIELDS and cells.is_missing_number(value))
    }


def _parse_time_fields(payload: dict[str, Any], date_order: DateOrder | None) -> dict[str, Any]:
    times = {}
    for name in ("created_at", "updated_at"):
        if type(payload.get(name)) in (str, int, float):
            try:
                times[name] = parse_time(str(payload[name]), date_order) if payload[name] != "" else None
            except ValueError as error:
                raise InputError(f"`{name}` {error}") from None
    return times


def _describe_error(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"the payload lacks `{error.args[0]}`"
    if isinstance(error, _SCHEMA_ERRORS):
        return f"the payload is not in its platform's shape: {error}"
    if isinstance(error, RecursionError):
        return TOO_DEEP_MESSAGE
    return re.sub(r"`[\w.]*(OversizedValue|LazyArray)`", OVERSIZED_MESSAGE, str(error))


def _encode_payload(payload: object, record: bytes | None = None) -> bytes:
    """Encode `payload`, or return the `record` that contains it if it is too large or too deep to encode."""
    encoded = bytearray()
    with suppress(RecursionError, TypeError, InputError):
        for chunk in json.JSONEncoder().iterencode(payload):
            encoded += chunk.encode()
            if record and len(encoded) > MAX_EAGER_BYTES:
                return record
        return bytes(encoded)
    return record or TOO_DEEP_MESSAGE.encode()
