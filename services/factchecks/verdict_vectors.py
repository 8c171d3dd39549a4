"""The matcher's queries on `verdicts`: claims' vectors, and the progress of propagating each verdict to stories."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Row, text

from threadcred.services.factchecks.tables import format_bytea
from threadcred.stream.database import encode_json

_PENDING_VERDICTS = text("""
    SELECT id, state, CASE WHEN rating <> 'unknown' THEN claim END AS claim, vector, xmin::text AS version
    FROM verdicts WHERE NOT spread AND scan_cursor IS NULL ORDER BY id DESC LIMIT :limit
""")
_MARK_PROPAGATED = text("""
    UPDATE verdicts SET (vector, scan_cursor, spread) = (new.vector, new.scan_cursor, new.scan_cursor IS NULL)
    FROM json_to_recordset(:rows) new (id bigint, version text, vector bytea, scan_cursor text)
    WHERE verdicts.id = new.id AND verdicts.xmin::text = new.version
""")
_SCANNING_VERDICTS = text("""
    SELECT id, vector, scan_cursor FROM verdicts WHERE scan_cursor = (SELECT max(scan_cursor) FROM verdicts)
    LIMIT :limit
""")
_ADVANCE_CURSOR = text("""
    UPDATE verdicts SET scan_cursor = CAST(:next AS text), spread = CAST(:next AS text) IS NULL
    WHERE id = ANY(CAST(:ids AS bigint[])) AND scan_cursor IS NOT NULL
""")
_VECTOR_PAGE = text("""
    SELECT id, vector FROM verdicts WHERE id > :after AND id <= :last AND state = 'standing' AND vector IS NOT NULL
    ORDER BY id LIMIT :limit
""")
_BY_IDS = text("""
    SELECT id, claim, vector, rating, story_id IS NOT NULL AS has_story FROM verdicts
    WHERE id = ANY(CAST(:ids AS bigint[])) AND state = 'standing' AND vector IS NOT NULL
""")
_BY_FINGERPRINTS = text("""
    SELECT id, rating, fingerprint FROM verdicts
    WHERE fingerprint IS NOT NULL AND fingerprint[1] = ANY(CAST(:hashes AS bigint[])) AND state = 'standing'
""")


def list_pending_verdicts(connection: Connection, limit: int) -> Sequence[Row[Any]]:
    """Return `id`, `state`, `claim`, `vector` and `version` of up to `limit` unpropagated verdicts, newest first."""
    return connection.execute(_PENDING_VERDICTS, {"limit": limit}).all()


def mark_propagated(
    connection: Connection, versions: Mapping[int, str], vectors: Mapping[int, bytes], *, needs_scan: bool
) -> None:
    """Store `vectors`, and mark the verdicts in `versions` as propagated. Both are keyed by verdict id.

    With `needs_scan`, a verdict that has a vector starts a scan of the stored stories instead. No lock is held after
    `list_pending_verdicts`: a verdict that has changed since has another `version`, and stays pending.
    """
    scan_cursor = "" if needs_scan else None
    rows = [
        {"id": id_, "version": version}
        | ({"vector": format_bytea(vectors[id_]), "scan_cursor": scan_cursor} if id_ in vectors else {})
        for id_, version in versions.items()
    ]
    connection.execute(_MARK_PROPAGATED, {"rows": encode_json(rows)})


def list_scanning_verdicts(connection: Connection, limit: int) -> Sequence[Row[Any]]:
    """Return `id`, `vector` and `scan_cursor` of up to `limit` verdicts that share the highest cursor.

    The most advanced scan finishes first, so that a stream of new verdicts cannot starve it.
    """
    return connection.execute(_SCANNING_VERDICTS, {"limit": limit}).all()


def advance_scan_cursor(connection: Connection, verdict_ids: Collection[int], next_cursor: str | None) -> None:
    """A `next_cursor` of None ends the scan. A verdict that changed meanwhile has no cursor, and starts again."""
    connection.execute(_ADVANCE_CURSOR, {"ids": list(verdict_ids), "next": next_cursor})


def read_vector_page(connection: Connection, after_id: int, last_id: int, limit: int) -> Sequence[Row[Any]]:
    """Return `id` and `vector` of the first `limit` standing verdicts with `after_id` < id <= `last_id`."""
    return connection.execute(_VECTOR_PAGE, {"after": after_id, "last": last_id, "limit": limit}).all()


def get_candidates(connection: Connection, verdict_ids: Collection[int]) -> Sequence[Row[int, str, bytes, str, bool]]:
    """Return `id`, `claim`, `vector`, `rating` and `has_story` of the standing `verdict_ids` that have a vector."""
    return connection.execute(_BY_IDS, {"ids": list(verdict_ids)}).all()


def find_by_fingerprints(connection: Connection, word_hashes: Collection[int]) -> Sequence[Row[Any]]:
    """Return `id`, `rating` and `fingerprint` of the standing verdicts whose erased quotation is in `word_hashes`."""
    return connection.execute(_BY_FINGERPRINTS, {"hashes": list(word_hashes)}).all()
