"""Story lists: search results, and the stories with the highest reply rate."""

from typing import NamedTuple

from sqlalchemy import Connection, text

from threadcred.services.badges import reply_rates
from threadcred.stream import addresses, links
from threadcred.stream.graph import story_queries

MAX_RESULTS = 50
MAX_CANDIDATES = 1000  # of the stories that match the query

_SUMMARY_TEMPLATE = f"""
    SELECT post.id, post.text, badge.level, story.comments, {reply_rates.build_rate_sql("post.id")} AS reply_rate
    FROM ({{}}) matched JOIN posts post USING (id) JOIN stories story USING (id) LEFT JOIN shown_badges badge USING (id)
    WHERE post.text IS NOT NULL ORDER BY {{}} DESC, post.id LIMIT {MAX_RESULTS}
"""
_BY_NAMES = text("""
    SELECT story_id FROM posts WHERE story_id IS NOT NULL
        AND id = ANY(CAST(:names AS text[]) || ARRAY(SELECT post_id::text FROM aliases WHERE alias = ANY(:names)))
    UNION SELECT story_id FROM badge_names WHERE name = ANY(:names)
""")
_BY_IDS = text(_SUMMARY_TEMPLATE.format('SELECT unnest(CAST(:ids AS text[])) COLLATE "C" AS id', "story.comments"))
_FASTEST = text(
    _SUMMARY_TEMPLATE.format(
        f"SELECT story_id AS id FROM paces WHERE {reply_rates.IS_RECENT} "
        f"ORDER BY {reply_rates.CURRENT_RATE} DESC LIMIT {2 * MAX_RESULTS}",
        "reply_rate",
    )
)


class StorySummary(NamedTuple):
    id: str
    text: str
    level: str | None
    comments: int
    reply_rate: float


def resolve_story_id(connection: Connection, query: str) -> str | None:
    """Return the id of the story that `query` identifies, or of the story that contains the reply it identifies."""
    story_id: str | None = connection.scalar(
        _BY_NAMES, {"names": [query, f"x:{query}", *addresses.list_story_ids(query)]}
    )
    return story_id


def search_stories(connection: Connection, query: str) -> list[StorySummary]:
    """Search by id, by URL (including the stories that link to it), or else by the words of the root's text."""
    ids = list(filter(None, [resolve_story_id(connection, query)]))
    if url := links.canonicalize_url(query):
        ids += story_queries.find_roots_linking_article(connection, url, MAX_CANDIDATES)
    elif not ids:
        ids += story_queries.find_roots_by_words(connection, query[:200], MAX_CANDIDATES)
    return [StorySummary(*row) for row in connection.execute(_BY_IDS, {"ids": list(set(ids))})]


def list_fastest_stories(connection: Connection) -> list[StorySummary]:
    return [StorySummary(*row) for row in connection.execute(_FASTEST)]
