"""Convert a table row, in which every value is a string, to an event."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from threadcred.stream.errors import InputError
from threadcred.stream.events import AUTHOR_FIELDS, Article, Event, Post, parse_event
from threadcred.stream.readers import columns
from threadcred.stream.readers.decoding import parse_json
from threadcred.stream.readers.times import DateOrder, parse_time

ROUNDED_ID_HINT = "which a spreadsheet has rounded; export again, with that column formatted as text"

_ACTION_FIELDS = ("delete", "delete_author", "hide", "hide_author")
_ACTION_COLUMNS = frozenset((*_ACTION_FIELDS, "hidden", "reason"))
_ID_FIELDS = ("id", "parent_id", "root_id", "author", *_ACTION_FIELDS)
_COUNT_FIELDS = ("followers", "following", "posts", "likes", "reposts", "replies")
NUMERIC_FIELDS = frozenset((*_COUNT_FIELDS, "verified", "updated_at"))
_FIELD_BY_COLUMN = {
    **{name: name for name in (*_ID_FIELDS, *_COUNT_FIELDS, "verified", "created_at", "updated_at", "urls", "aliases")},
    **{name: name for name in ("text", "lang", "url", "title", "hidden", "reason", "link_id")},
    **{f"author_{name}": name for name in AUTHOR_FIELDS},
    "author_id": "author",
}
_NULL_VALUES = frozenset(("", "null", "none", "nan", "n/a", "#n/a", "na", "<na>", "nat", "-"))
_MISSING_NUMBERS = _NULL_VALUES | {"inf", "-inf", "infinity", "-infinity"}
_BOOLEAN_VALUES = dict.fromkeys(("true", "yes", "y", "1", "1.0"), True) | dict.fromkeys(
    ("false", "no", "n", "0", "0.0"), False
)
_SPREADSHEET_TEXT_MARKER = re.compile(r"""^'(?=\d+$)|^="(?=\d+"$)|(?<=\d)"$""")
_GROUPED_INTEGER = re.compile(r"-?\d{1,3}([,.' \xa0\u202f])\d{3}(\1\d{3})*")
_SCIENTIFIC_NOTATION = re.compile(r"\d([.,]\d+)?[eE]\+?\d\d?")
_INTEGER = re.compile(r"(-?\d+)([.,]0+)?")


def is_header(names: Collection[str]) -> bool:
    column_names = set(columns.rename_columns(dict.fromkeys(names, "")))
    return ("text" in column_names and not column_names.isdisjoint(("id", "url"))) or not column_names.isdisjoint(
        _ACTION_FIELDS
    )


def is_missing_number(value: object) -> bool:
    """Return whether `value` is a string that represents a missing number, such as `nan`, `inf` or `N/A`."""
    return isinstance(value, str) and value.lower() in _MISSING_NUMBERS


def is_rounded(id_: str) -> bool:
    """Return whether `id_` is a number that was rounded to a float, such as `5.5E+17`."""
    return bool(re.fullmatch(r"\d([.,]\d+)?E\+\d+|\d[.,]\d+E\d+|\d{16,}[.,]0+", id_, re.IGNORECASE))


def read_row(cells: Mapping[str, str], date_order: DateOrder | None) -> Event:
    """Convert `cells`, keyed by column name, to an event. Raises InputError that names the invalid column."""
    row = {
        column: cell
        for column, cell in columns.rename_columns(cells).items()
        if column in ("text", "title") or cell.lower() not in _NULL_VALUES
    }
    if "id" in row and not _ACTION_COLUMNS.isdisjoint(row):
        _drop_action_columns(row)
    fields: dict[str, Any] = {}
    for column, cell in row.items():
        if (name := _FIELD_BY_COLUMN.get(column)) and not (name in NUMERIC_FIELDS and is_missing_number(cell)):
            try:
                fields[name] = _parse_cell(name, cell, date_order)
            except ValueError as error:
                raise InputError(f"`{column}` {error}") from None
    if "id" in fields:
        fields = columns.convert_platform_fields(fields, cells)
    author = {name: fields.pop(name) for name in AUTHOR_FIELDS if name in fields}
    event = parse_event(fields | ({"author": author | {"id": fields["author"]}} if "author" in fields else {}))
    if isinstance(event, Article):
        columns.check_article(event, row)
    elif isinstance(event, Post) and "parent_id" not in cells and event.anchor_id is None:
        columns.check_root_post(row)
    return event


def _drop_action_columns(row: dict[str, str]) -> None:
    """Remove the delete and hide columns from a post's `row`, where they are user-defined flags and not ids.

    Raises InputError if `delete` or `delete_author` is not false.
    """
    for column in ("hide", "hide_author", "hidden", "reason"):
        row.pop(column, None)
    for column in ("delete", "delete_author"):
        if column in row and (row[column].lower() in _BOOLEAN_VALUES or row.get("text")):
            cell = row.pop(column)
            if _BOOLEAN_VALUES.get(cell.lower(), True):
                raise InputError(f"`{column}` is {cell[:40]!r} in a post's row; a deletion needs a row with no `id`")


def _parse_cell(name: str, cell: str, date_order: DateOrder | None) -> object:
    if name in _ID_FIELDS:
        if cell.isdigit() or ":" in cell:  # common id formats, which none of the patterns below matches
            return cell
        if name in _ACTION_FIELDS and cell.lower() in _BOOLEAN_VALUES:
            raise InputError(f"must be an id, not {cell!r}")
        if is_rounded(cell):
            raise InputError(f"is {cell}, {ROUNDED_ID_HINT}")
        # pandas writes 19 as 19.0 in an integer column that has missing values.
        return cell.removesuffix(".0") if _INTEGER.fullmatch(cell) else _SPREADSHEET_TEXT_MARKER.sub("", cell)
    if name in _COUNT_FIELDS:
        if cell.isascii() and cell.isdigit():
            return int(cell)
        if grouped := _GROUPED_INTEGER.fullmatch(cell):
            return int(cell.replace(grouped[1], ""))
        if integer := _INTEGER.fullmatch(cell):
            return int(integer[1])
        if _SCIENTIFIC_NOTATION.fullmatch(cell):  # a rounded count is acceptable, unlike a rounded id
            return round(float(cell.replace(",", ".")))
        raise InputError(f"must be a whole number, not {cell[:40]!r}")
    if name in ("verified", "hidden"):
        if cell.lower() not in _BOOLEAN_VALUES:
            raise InputError(f"must be true or false, not {cell[:40]!r}")
        return _BOOLEAN_VALUES[cell.lower()]
    if name in ("urls", "aliases"):
        return parse_json(cell.replace("'", '"').encode()) if cell.startswith("[") else cell.split()
    return parse_time(cell, date_order) if name.endswith("_at") else cell
