"""Read the encodings and sums that scorers have stored, from which a new head can be fitted without encoding text."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, text

_SELECT_SUMS = text(
    "SELECT story_id, reading, sums FROM story_sums WHERE story_id = ANY(:ids) AND model = :trunk AND sums <> ''"
)


class StoredSums(NamedTuple):
    encoding: bytes  # a StoryEncoding, in safetensors
    sums: bytes  # float64


def get_stored_sums(connection: Connection, story_ids: Collection[str], trunk: str) -> dict[str, StoredSums]:
    """Return the sums of those of `story_ids` that were last scored with `trunk`."""
    rows = connection.execute(_SELECT_SUMS, {"ids": list(story_ids), "trunk": trunk})
    return {story_id: StoredSums(encoding, sums) for story_id, encoding, sums in rows}
