"""The public API's badge queries. Postgres builds the JSON, so no Python object is created per badge."""

import asyncio
from collections.abc import Collection, Sequence
from typing import Any

import msgspec

from threadcred.services.runtime.connection_pool import Pool
from threadcred.stream import links
from threadcred.stream.database import encode_json

# More URL text than this is canonicalized in a thread, so that the event loop serves other requests meanwhile.
MAX_INLINE_URL_LENGTH = 16_384

# The badge as JSON, its age in seconds, and its story id.
_BADGE_COLUMNS = "convert_to(row_to_json(badge)::text, 'UTF8'), round(extract(epoch FROM now() - scored_at))::int, id"
_BADGES_QUERY = f"""
    WITH requested AS (SELECT ARRAY(SELECT json_array_elements_text(%s::json)) AS ids)
    SELECT id, {_BADGE_COLUMNS} FROM story_badges badge WHERE id = ANY(CAST((TABLE requested) AS text[]))
    UNION ALL
    SELECT name, aliased.*
    FROM badge_names, LATERAL (SELECT {_BADGE_COLUMNS} FROM story_badges badge WHERE id = story_id LIMIT 1) aliased
    WHERE name = ANY(CAST((TABLE requested) AS text[]))
"""
# Neither a hash nor a level contains a character that JSON escapes. The order keeps the ETag stable.
_BUCKETS_QUERY = """
    SELECT convert_to(concat('{"levels":{', string_agg('"' || hash || '":"' || level || '"', ','), '}}'), 'UTF8')
    FROM json_array_elements_text(%s::json) prefix, LATERAL (
        (SELECT hash, level FROM shown_badges WHERE hash >= prefix AND hash < prefix || 'g' ORDER BY hash)
        UNION ALL (
            SELECT hash, (SELECT level FROM shown_badges WHERE id = story_id) FROM badge_names
            WHERE hash >= prefix AND hash < prefix || 'g' ORDER BY hash)
    ) bucket
"""
_HISTORY_QUERY = "SELECT history FROM badges WHERE id = %s"


async def fetch_badges(pool: Pool, ids: Sequence[str]) -> bytes:
    rows = await _fetch_badge_rows(pool, ids)
    badges = dict.fromkeys(ids) | {id_: msgspec.Raw(row[1]) for id_, row in rows.items()}
    ages = {"age_seconds": {id_: row[2] for id_, row in rows.items()}} if rows else {}
    return msgspec.json.encode({"badges": badges, **ages})


async def fetch_buckets(pool: Pool, prefixes: Sequence[str]) -> bytes:
    """Return JSON with the level of every story or alias whose hash starts with one of `prefixes` (lower-case hex)."""
    # Drop any prefix that extends another one: it is redundant, and would return its hashes twice.
    shortest_prefixes = sorted(
        {prefix for prefix in prefixes if not any(prefix != other and prefix.startswith(other) for other in prefixes)}
    )
    [[body]] = await pool.fetch(_BUCKETS_QUERY, encode_json(shortest_prefixes))
    return bytes(body)


async def fetch_reasons(pool: Pool, id_: str) -> dict[str, Any] | None:
    row = (await _fetch_badge_rows(pool, [id_])).get(id_)
    history = await pool.fetch(_HISTORY_QUERY, row[3]) if row else []
    return {"badge": msgspec.json.decode(row[1]), "history": history[0][0]} if row and history else None


async def _fetch_badge_rows(pool: Pool, ids: Sequence[str]) -> dict[str, tuple[Any, ...]]:
    """Map each of `ids` that has a badge to its row. An id may be a story id, an alias, or any form of a URL."""
    valid_ids = [id_ for id_ in ids if "\x00" not in id_]
    raw_urls = {id_ for id_ in valid_ids if id_[:4].lower() == "http" and not links.has_oversized_authority(id_)}
    is_small = sum(map(len, raw_urls)) <= MAX_INLINE_URL_LENGTH
    canonical_urls = _canonicalize_urls(raw_urls) if is_small else await asyncio.to_thread(_canonicalize_urls, raw_urls)
    rows = {row[0]: row for row in await pool.fetch(_BADGES_QUERY, encode_json([*valid_ids, *canonical_urls.values()]))}
    return {id_: row for id_ in ids if (row := rows.get(id_) or rows.get(canonical_urls.get(id_)))}


def _canonicalize_urls(raw_urls: Collection[str]) -> dict[str, str]:
    return {raw_url: url for raw_url in raw_urls if (url := links.canonicalize_url(raw_url))}
