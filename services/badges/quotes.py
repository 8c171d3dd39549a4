"""Restrict a badge's evidence to text that may be shown: not deleted, edited, moved to another story or hidden."""

from collections.abc import Mapping

from sqlalchemy import Connection, text

from threadcred.services.badges.schemas import Evidence
from threadcred.stream.database import encode_json
from threadcred.stream.graph.moderation.visibility import build_quotable_condition

# A row for each live post that is still the story's root, or a member of it or of a thread that links it.
_CURRENT_TEXTS = text(f"""
    SELECT quote ->> 0, quote ->> 1, current.text FROM json_array_elements(:quotes) quote, LATERAL (
        SELECT CASE WHEN {build_quotable_condition("post")} THEN coalesce(post.body, post.text) END AS text
        FROM posts post
        WHERE post.id = quote ->> 1 AND post.text IS NOT NULL
            AND quote ->> 0 IN (post.story_id, (SELECT article_id FROM posts WHERE id = post.story_id))
        LIMIT 1) current
""")


def remove_quotes(evidence: Evidence | None, story_id: str, texts: Mapping[str, str | None]) -> Evidence | None:
    """Return `evidence` without the quotes that are not in `texts`, which maps a post id to its quotable text."""
    return evidence and Evidence(
        sentences=[sentence for sentence in evidence.sentences if _contains_quote(texts.get(story_id), sentence.text)],
        replies=[reply for reply in evidence.replies if _contains_quote(texts.get(reply.id), reply.text)],
    )


def check_quotes(connection: Connection, evidence_by_id: Mapping[str, Evidence | None]) -> dict[str, Evidence | None]:
    """Return `evidence_by_id` without quotes that may no longer be shown. Omit a story whose root is gone.

    The caller holds the stories' row locks until it has written the result, so that no later check is overwritten.
    """
    quotes = [(id_, id_) for id_ in evidence_by_id]
    quotes += [(id_, reply.id) for id_, evidence in evidence_by_id.items() if evidence for reply in evidence.replies]
    texts: dict[str, dict[str, str | None]] = {id_: {} for id_ in evidence_by_id}
    for story_id, post_id, current_text in connection.execute(_CURRENT_TEXTS, {"quotes": encode_json(quotes)}):
        texts[story_id][post_id] = current_text
    return {
        id_: remove_quotes(evidence, id_, texts[id_]) for id_, evidence in evidence_by_id.items() if id_ in texts[id_]
    }


def _contains_quote(current_text: str | None, quote: str) -> bool:
    return current_text is not None and quote in current_text
