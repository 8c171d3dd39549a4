"""Erase or withhold the claims that quote a post. The caller updates the affected badges."""

from collections.abc import Collection

from sqlalchemy import Connection, text

from threadcred.services.factchecks.fingerprints import compute_fingerprint
from threadcred.stream.database import encode_json
from threadcred.stream.graph.moderation.visibility import build_quotable_condition

_QUOTATIONS = text("SELECT id, claim FROM verdicts WHERE story_id = ANY(:ids) AND quotes AND claim IS NOT NULL")
# `spread = false` makes the worker refresh these verdicts' badges again, including any that it is writing now.
_ERASE_QUOTATIONS = text("""
    UPDATE verdicts
    SET claim = NULL, vector = NULL, fingerprint = erased.fingerprint, spread = false, scan_cursor = NULL
    FROM json_populate_recordset(NULL::verdicts, :rows) erased WHERE verdicts.id = erased.id
""")
_UPDATE_VISIBILITY = text(f"""
    UPDATE verdicts SET quotation_hidden = NOT quotation_hidden, spread = false, scan_cursor = NULL
    WHERE story_id = ANY(:ids) AND quotes AND claim IS NOT NULL
        AND quotation_hidden = (SELECT {build_quotable_condition("post")} FROM posts post WHERE id = verdicts.story_id)
    RETURNING id
""")


def update_visibility(connection: Connection, story_ids: Collection[str]) -> list[int]:
    """Hide or show each quotation of `story_ids` to match its root, and return the ids of the changed verdicts."""
    return list(connection.scalars(_UPDATE_VISIBILITY, {"ids": list(story_ids)}))


def erase_quotations(connection: Connection, story_ids: Collection[str]) -> list[int]:
    """Replace each claim that quotes one of `story_ids` with its fingerprint, and return the verdicts' ids."""
    quotations = connection.execute(_QUOTATIONS, {"ids": list(story_ids)}).all()
    if quotations:
        rows = [{"id": row.id, "fingerprint": compute_fingerprint(row.claim)} for row in quotations]
        connection.execute(_ERASE_QUOTATIONS, {"rows": encode_json(rows)})
    return [row.id for row in quotations]
