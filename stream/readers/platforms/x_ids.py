"""Decode the ids of both X APIs: a post's creation time, and the original post of an edit."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

SNOWFLAKE_EPOCH = datetime(2010, 11, 4, 1, 42, 54, 657_000, UTC)


def get_snowflake_time(native_id: str) -> datetime | None:
    """Return the time in `native_id`, or None. Since November 2010, an id's high bits count milliseconds."""
    if not (native_id.isascii() and native_id.isdigit() and 14 < len(native_id) < 20):
        return None
    return SNOWFLAKE_EPOCH + timedelta(milliseconds=int(native_id) >> 22)


def was_created_at(native_id: str, time: datetime) -> bool:
    """Whether the time in `native_id` is within a minute of `time`."""
    snowflake_time = get_snowflake_time(native_id)
    return snowflake_time is not None and abs(snowflake_time.timestamp() - time.timestamp()) < 60


def build_version_fields(native_id: str, created_at: datetime, history: Sequence[str]) -> dict[str, Any]:
    """Return a post's id, times and aliases. An edit has a new id, but is a later version of the first in `history`."""
    original_id, *edit_ids = history or [native_id]
    fields = {"id": f"x:{original_id}", "created_at": created_at, "aliases": [f"x:{edit_id}" for edit_id in edit_ids]}
    if native_id != original_id:
        original_time = get_snowflake_time(original_id) if was_created_at(native_id, created_at) else None
        fields |= {
            "created_at": original_time.replace(microsecond=0) if original_time else created_at,
            "updated_at": created_at,
        }
    return fields
