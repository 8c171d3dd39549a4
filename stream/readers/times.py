"""Parse timestamps in human and spreadsheet formats. An ambiguous timestamp is rejected, never guessed."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from dateutil import parser

from threadcred.stream.errors import InputError

DateOrder = Literal["dmy", "mdy"]

MAX_LENGTH = 100
SPREADSHEET_SERIAL_RANGE = (20_000, 80_000)  # 1954 to 2119 as serial dates; 1 January 1970 as Unix times
MIN_MILLISECOND_TIMESTAMP = 10**11  # the year 5138 in seconds, and 1973 in milliseconds

_NUMBER = re.compile(r"(?!(19|20)\d{6}$)-?\d+(\.\d+)?")
_NUMERIC_DATE = re.compile(r"\b(?<![:.-])(\d\d?)([/.-])(\d\d?)\2(\d\d|\d{4})\b")
_ZONE_AND_OFFSET = re.compile(r"\b(GMT|UTC)(?=[+-]\d)")  # dateutil would invert the offset's sign, as POSIX does
_DEFAULT_DATES = datetime(2000, 1, 1), datetime(2004, 3, 3)  # noqa: DTZ001


def parse_time(text: str, date_order: DateOrder | None = None) -> datetime:
    """Parse `text` as a timestamp. Raises InputError with a message that does not include the field name."""
    text = text.strip()
    if len(text) > MAX_LENGTH:
        raise InputError("is too long for a time")
    if _NUMBER.fullmatch(text):
        return _parse_unix_time(float(text))
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if date_match := _NUMERIC_DATE.search(text):
        first, second = int(date_match[1]), int(date_match[3])
        date_order = date_order or ("dmy" if date_match[2] == "." or first > 12 or first == second else None)
        if date_order is None and second <= 12:
            raise InputError(f"{text!r} could have its day or its month first; give --date-order dmy or mdy")
        if (second if date_order == "dmy" else first) > 12:
            raise InputError(f"{text!r} has no month {'second' if date_order == 'dmy' else 'first'}")
    normalized, day_first = _ZONE_AND_OFFSET.sub("", text), bool(date_match) and date_order == "dmy"
    try:
        # dateutil fills missing components from `default`, so the two results differ if any is missing.
        parsed, alternative = (
            parser.parse(normalized, default=default, dayfirst=day_first, tzinfos=_resolve_utc_offset)
            for default in _DEFAULT_DATES
        )
    except ValueError, OverflowError:
        raise InputError(f"{text!r} is not a time; write it as 2015-01-07T11:06:08+01:00") from None
    if parsed != alternative:
        raise InputError(f"{text!r} lacks a year, a month or a day")
    return parsed


def _parse_unix_time(number: float) -> datetime:
    if SPREADSHEET_SERIAL_RANGE[0] < number < SPREADSHEET_SERIAL_RANGE[1]:
        raise InputError(f"{number:g} looks like a spreadsheet's day number; format the column as a date and time")
    try:
        return datetime.fromtimestamp(number / 1000 if number >= MIN_MILLISECOND_TIMESTAMP else number, UTC)
    except ValueError, OverflowError, OSError:
        raise InputError(f"{number:g} is out of range for a Unix time") from None


def _resolve_utc_offset(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise InputError("a name such as CST or IST stands for several zones")
    return offset
