"""Import published fact-checks, and export reviewers' verdicts."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, text

from threadcred.services.factchecks import claimreview, tables, verdicts
from threadcred.services.factchecks.claimreview import ParsedCheck
from threadcred.services.factchecks.verdicts import Verdict
from threadcred.stream import addresses
from threadcred.stream.database import build_lock_key, copy_rows, encode_json
from threadcred.stream.errors import InputError
from threadcred.stream.graph.moderation.visibility import build_quotable_condition

BATCH_SIZE = 2000

_TARGET_NAMES = "ARRAY(SELECT name FROM targets WHERE verdict_id = verdicts.id) AS names"
_VERDICTS_BY_KEY = text(f"""
    SELECT key, id, rating, reason, state, published_at, {_TARGET_NAMES}
    FROM verdicts WHERE key = ANY(:keys) ORDER BY key, id
""")
_INSERT_VERDICTS = text("""
    INSERT INTO verdicts (rating, claim, reason, url, publisher, published_at, key, replaces, quotes)
    SELECT rating, claim, reason, url, publisher, published_at, key, replaces, false
    FROM json_populate_recordset(NULL::verdicts, :rows)
    RETURNING key, id
""")
_SET_PUBLISHED_AT = text("""
    UPDATE verdicts SET published_at = new.published_at
    FROM json_populate_recordset(NULL::verdicts, :rows) new WHERE verdicts.id = new.id
""")
_EXPORTED_VERDICTS = text(f"""
    SELECT rating, CASE
            WHEN NOT quotes OR (SELECT {build_quotable_condition("post")} FROM posts post WHERE id = verdicts.story_id)
            THEN claim END,
        reason, url, publisher, {_TARGET_NAMES}, made_at
    FROM verdicts WHERE reviewer IS NOT NULL AND state = 'standing' AND rating <> 'inconclusive' ORDER BY id
""")
# An undone verdict can be restored from an export, unless that would restore an erased quotation.
_REVIEWER_VERDICTS = text(f"""
    SELECT url, rating, claim, {_TARGET_NAMES} FROM verdicts
    WHERE reviewer IS NOT NULL AND (state <> 'undone' OR claim IS NULL)
""")


# By URL, rating and story id (None for a verdict on no story): the claims, with None for an erased one.
type OwnVerdicts = dict[tuple[str, str, str | None], set[str | None]]


class ImportResult(NamedTuple):
    added: int  # new, or with a new rating or appearance
    known: int
    skipped: Counter[str]  # by reason
    unrated: Counter[str]  # of those added or known, by the start of the rating that is not understood


def import_checks(connection: Connection, account: str, parsed: Iterable[ParsedCheck | str]) -> ImportResult:
    """Store `parsed`. Raises InputError if it is empty. The desk's own exported verdicts count as known."""
    own_verdicts = _load_own_verdicts(connection)
    entries: dict[str, list[ParsedCheck]] = defaultdict(list)
    skipped: Counter[str] = Counter()
    own_count = 0
    for entry in parsed:
        if isinstance(entry, str):
            skipped[entry] += 1
        elif _is_own_export(entry, own_verdicts):
            own_count += 1
        else:
            entries[_compute_key(entry)].append(entry)
    if not (entries or skipped or own_count):
        raise InputError("it holds no ClaimReview")
    checks = {key: _merge_entries(same_check) for key, same_check in entries.items()}
    connection.execute(text(f"SELECT pg_advisory_xact_lock({build_lock_key(tables.targets)})"))
    ids = [
        id_
        for batch in batched(checks.items(), BATCH_SIZE, strict=False)
        for id_ in _upsert_checks(connection, dict(batch))
    ]
    if ids:
        verdicts.apply_verdicts(connection, ids)  # last, as it locks badges that the scorers need
        verdicts.record_history(connection, account, f"imported {len(ids):,} fact-checks")
    unrated = Counter(verdict.reason[:40] for verdict, _ in checks.values() if verdict.rating == "unknown")
    return ImportResult(len(ids), own_count + len(checks) - len(ids), skipped, unrated)


def export_checks(connection: Connection) -> Iterator[dict[str, Any]]:
    for *fields, story_ids, made_at in connection.execute(_EXPORTED_VERDICTS):
        yield claimreview.build_claim_review(Verdict(*fields), story_ids, made_at)


def _load_own_verdicts(connection: Connection) -> OwnVerdicts:
    """The reviewers' verdicts, normalized as they would be by an export and an import."""
    own_verdicts: OwnVerdicts = defaultdict(set)
    for url, rating, claim, story_ids in connection.execute(_REVIEWER_VERDICTS):
        exported_ids = [
            id_ for story_id in story_ids for id_ in addresses.list_story_ids(addresses.get_url_from_id(story_id) or "")
        ]
        for story_id in (None, *story_ids, *exported_ids):
            own_verdicts[claimreview.clean_text(url), rating, story_id].add(claim and claimreview.clean_text(claim))
    return own_verdicts


def _is_own_export(check: ParsedCheck, own_verdicts: OwnVerdicts) -> bool:
    """The claim may have been erased or hidden on either side, and then the story identifies the verdict."""
    verdict = check.verdict

    def is_reviewed(story_id: str | None) -> bool:
        claims = own_verdicts.get((verdict.url, verdict.rating, story_id), set())
        return verdict.claim in claims or bool(story_id and claims and (None in claims or verdict.claim is None))

    return all(map(is_reviewed, check.story_ids)) if check.story_ids else is_reviewed(None)


def _compute_key(check: ParsedCheck) -> str:
    """Entries with one key are versions of one fact-check. Keys are stored, so the formula must not change."""
    return hashlib.sha256(f"{check.verdict.url} {check.verdict.claim or check.story_ids}".encode()).hexdigest()


def _merge_entries(entries: Sequence[ParsedCheck]) -> ParsedCheck:
    """The latest rating, with every entry's appearances. Conflicting ratings with no date order give "unknown"."""
    latest_time = max(filter(None, (entry.verdict.published_at for entry in entries)), default=None)
    latest = [verdict for verdict, _ in entries if verdict.published_at in (latest_time, None)]
    verdict = latest[-1]._replace(published_at=latest_time)
    if len({version.rating for version in latest}) > 1:
        reason = " / ".join(sorted({version.reason for version in latest}))
        verdict = verdict._replace(rating="unknown", reason=reason[: claimreview.MAX_TEXT_LENGTH])
    return ParsedCheck(verdict, sorted({story_id for entry in entries for story_id in entry.story_ids}))


def _upsert_checks(connection: Connection, checks: dict[str, ParsedCheck]) -> list[int]:
    """Returns the ids of the verdicts that are new or have gained an appearance."""
    versions = defaultdict(list)
    for row in connection.execute(_VERDICTS_BY_KEY, {"keys": list(checks)}):
        versions[row.key].append(row)
    new_rows, story_ids_by_key, new_times = [], {}, []
    new_targets: dict[int, set[str]] = {}
    for key, (verdict, story_ids) in checks.items():
        latest = versions[key][-1] if key in versions else None
        # After an undo, the standing version is not the latest.
        standing = next((row for row in versions[key] if row.state == "standing"), None)
        stored_ids = set(standing.names if standing else ())
        if latest is None or _is_superseding(verdict, latest):
            new_rows.append({"key": key, "replaces": standing and standing.id, **verdict._asdict()})
            story_ids_by_key[key] = stored_ids.union(story_ids)
            continue
        if standing and (added_ids := set(story_ids) - stored_ids):
            new_targets[standing.id] = added_ids
        if verdict.published_at and (not latest.published_at or verdict.published_at > latest.published_at):
            new_times.append({"id": latest.id, "published_at": verdict.published_at})
    new_targets |= {
        id_: story_ids_by_key[key] for key, id_ in connection.execute(_INSERT_VERDICTS, {"rows": encode_json(new_rows)})
    }
    targets = ((story_id, id_) for id_, story_ids in new_targets.items() for story_id in story_ids)
    copy_rows(connection, tables.targets, ("name", "verdict_id"), targets)
    connection.execute(_SET_PUBLISHED_AT, {"rows": encode_json(new_times)})
    verdicts.set_state(connection, [row["replaces"] for row in new_rows if row["replaces"]], "replaced")
    return list(new_targets)


def _is_superseding(verdict: Verdict, stored: Row[Any]) -> bool:
    """Whether `verdict` has a different rating from `stored`, and is not dated before it."""
    if verdict.published_at and stored.published_at and verdict.published_at < stored.published_at:
        return False
    return bool(verdict.rating != stored.rating or (verdict.rating == "unknown" and verdict.reason != stored.reason))
