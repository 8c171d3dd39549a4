"""Dead letters: unreadable records, stored with the reason until they are retried, dropped or erased."""

import hashlib
import re
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from itertools import islice
from typing import Any

from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    Column,
    Connection,
    DateTime,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    func,
    text,
)
from sqlalchemy.dialects.postgresql import insert

from threadcred.stream.database import Id, force_index_scans, metadata
from threadcred.stream.events import MAX_ID_BYTES, Unreadable, sanitize_text
from threadcred.stream.graph import reads
from threadcred.stream.readers.mapping import Mapping
from threadcred.stream.readers.platforms.bluesky import POST_COLLECTION
from threadcred.stream.records import Record

MAX_REASON_LENGTH = 500
MAX_ID_MATCHES = 2000
EXPIRY_BATCH_SIZE = 500

dead_letters_table = Table(
    "dead_letters",
    metadata,
    Column("sha256", LargeBinary, primary_key=True),  # of the whole payload, so duplicates share one row
    Column("payload", LargeBinary),  # null once erased, as is `reason`
    Column("reason", Text),
    Column("topic", Text, nullable=False),
    Column("partition", Integer, nullable=False),
    Column("offset", BigInteger, nullable=False),
    Column("received_at", DateTime(timezone=True), nullable=False, server_default=func.now()),
    Column("names", ARRAY(Id), nullable=False),  # the possible ids of its post and author
    Column("truncated", Boolean, nullable=False, server_default="false"),  # so it cannot be retried
    Index("dead_letters_names", "names", postgresql_using="gin"),
    Index("dead_letters_received", "received_at"),
)

_ID_KEYS = ("id", "id_str", "author", "author_id", "did", "rkey", "uri", "url")
_ID_PREFIXES = ("", "x:", "mastodon:", "reddit:", "reddit:t1_", "reddit:t3_")

_ERASE = text("""
    UPDATE dead_letters SET payload = NULL, reason = NULL, names = '{}' WHERE names && CAST(:names AS text[])
""")
_EXPIRE = text("""
    DELETE FROM dead_letters WHERE sha256 = ANY(ARRAY(
        SELECT sha256 FROM dead_letters WHERE received_at < :before ORDER BY received_at LIMIT :limit))
""")


def write_dead_letters(
    connection: Connection, rejected: Sequence[tuple[Record, Unreadable]], mapping: Mapping | None
) -> set[str]:
    """Insert a dead letter for each of `rejected`. Returns their candidate ids, for `erase_payloads` after commit."""
    rows: dict[bytes, dict[str, Any]] = {
        (key := record.truncation.sha256 if record.truncation else hashlib.sha256(unreadable.payload).digest()): {
            "sha256": key,
            "payload": unreadable.payload,
            "reason": sanitize_text(unreadable.reason[:MAX_REASON_LENGTH]),
            "topic": record.topic,
            "partition": record.partition,
            "offset": record.offset,
            "names": _extract_candidate_ids(unreadable.payload, mapping),
            "truncated": record.truncation is not None,
        }
        for record, unreadable in rejected
    }
    if rows:
        connection.execute(insert(dead_letters_table).on_conflict_do_nothing(), [rows[key] for key in sorted(rows)])
    return {id_ for row in rows.values() for id_ in row["names"]}


def erase_payloads(connection: Connection, deleted_ids: Collection[str], candidate_ids: Collection[str]) -> None:
    """Erase the dead letters that refer to `deleted_ids`, or to any of `candidate_ids` that is already deleted.

    `deleted_ids` are newly deleted posts and authors, and `candidate_ids` come from newly written dead letters. Both
    must be committed: if one worker has the dead letter and another the deletion, at least one then sees both.
    """
    if ids := [*deleted_ids, *reads.filter_deleted_ids(connection, candidate_ids)]:
        force_index_scans(connection, allow_bitmap_scans=True)  # for many ids, the planner would scan the table
        connection.execute(_ERASE, {"names": ids})


def delete_expired(connection: Connection, before: datetime) -> int:
    """Delete up to EXPIRY_BATCH_SIZE dead letters received before `before`. Returns the row count."""
    return connection.execute(_EXPIRE, {"before": before, "limit": EXPIRY_BATCH_SIZE}).rowcount


def _extract_candidate_ids(payload: bytes, mapping: Mapping | None) -> list[str]:
    """Find possible post and author ids by regex, as `payload` may not be JSON. Extra matches only erase more."""
    keys = "|".join(map(re.escape, (*_ID_KEYS, *(mapping.id_keys if mapping else ()))))
    payload_text = sanitize_text(payload.decode(errors="replace")).replace('\\"', '"').replace("\\/", "/")
    matches = re.finditer(rf'"({keys})"\s*:\s*"?([^"\s,{{}}\\]{{1,{MAX_ID_BYTES}}})', payload_text)
    pairs = [(match[1], match[2]) for match in islice(matches, MAX_ID_MATCHES)]
    fields = dict(pairs)
    if "did" in fields:  # any `uri` in a Jetstream frame is that of another post
        return [fields["did"], f"at://{fields['did']}/{POST_COLLECTION}/{fields.get('rkey')}"]
    prefixes: Iterable[str] = (*_ID_PREFIXES, *([mapping.prefix] if mapping else ()))
    return sorted({prefix + value for _, value in pairs for prefix in prefixes if len(value.encode()) <= MAX_ID_BYTES})
