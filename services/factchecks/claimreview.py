"""Parse and build schema.org ClaimReview: JSON-LD as a single object, a list, a feed, or embedded in an HTML page."""

import html
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from selectolax.lexbor import LexborHTMLParser

from threadcred.services.factchecks.ratings import parse_rating
from threadcred.services.factchecks.verdicts import Verdict
from threadcred.stream import addresses, links
from threadcred.stream.errors import InputError
from threadcred.stream.events import MAX_ID_BYTES, sanitize_text

MAX_BYTES = 400 * 2**20
MAX_TEXT_LENGTH = 2000
# `claimReviewed` is required, so this replaces an erased or hidden quotation. It is never imported as a claim.
WITHHELD_CLAIM = "The text of this post is no longer available."

_RATING_VALUES = {"false": 1, "misleading": 2, "true": 5}
_SPACE = re.compile(r"\s*")
# Only with its semicolon: `html.unescape` alone would also change "&copy=1" in a URL.
_ENTITY = re.compile(r"&(?:amp;)*(?:#\d{1,7}|#[xX][\da-fA-F]{1,6}|\w+);")
_HTML_TAG = re.compile(r"</?(?:a|b|br|div|em|i|p|span|strong|u)\b[^<>]*>")


class ParsedCheck(NamedTuple):
    verdict: Verdict
    story_ids: list[str]  # ids of the stories in which the claim appears


def parse_checks(data: bytes) -> Iterator[ParsedCheck | str]:
    """Yield each fact-check in `data`, or the reason why it is invalid. Raises InputError unless it is JSON or HTML."""
    try:
        document = data.decode("utf-8-sig")
        stack, errors = (
            _parse_page(document) if document.lstrip().startswith("<") else (list(_parse_json_values(document)), [])
        )
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8 text") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not JSON or a page with JSON-LD: {error}") from None
    yield from errors
    stack.reverse()
    while stack:
        value = stack.pop()
        if isinstance(value, dict) and ("claimReviewed" in value or "ClaimReview" in _to_list(value.get("@type"))):
            yield _parse_review(value)
        elif isinstance(value, dict) and "claimReview" in value:
            yield from (
                _parse_review(_convert_google_review(value, review))
                for review in _to_list(value["claimReview"])
                if isinstance(review, dict)
            )
        elif isinstance(value, dict | list):
            stack += reversed(value.values() if isinstance(value, dict) else value)


def build_claim_review(verdict: Verdict, story_ids: Sequence[str], created_at: datetime) -> dict[str, Any]:
    numeric_rating = (
        {"ratingValue": _RATING_VALUES[verdict.rating], "worstRating": 1, "bestRating": 5}
        if verdict.rating in _RATING_VALUES
        else {}
    )
    appearances = [
        {"url": url} if (url := addresses.get_url_from_id(story_id)) else {"identifier": story_id}
        for story_id in story_ids
    ]
    return {
        "@context": "https://schema.org",
        "@type": "ClaimReview",
        "url": verdict.url,
        "datePublished": created_at.date().isoformat(),
        "author": {"@type": "Organization", "name": verdict.publisher},
        "claimReviewed": verdict.claim or WITHHELD_CLAIM,
        "itemReviewed": {
            "@type": "Claim",
            "appearance": [{"@type": "CreativeWork", **appearance} for appearance in appearances],
        },
        "reviewRating": {
            "@type": "Rating",
            "alternateName": verdict.rating.title(),
            "ratingExplanation": verdict.reason,
            **numeric_rating,
        },
    }


def dump_json(reviews: Iterable[Mapping[str, Any]]) -> str:
    """A JSON array with no literal `<`, so that no text in it can close a page's `script` element."""
    return json.dumps(list(reviews), indent=1).replace("<", "\\u003c")


def _parse_page(page: str) -> tuple[list[Any], list[str]]:
    """The values of the JSON-LD blocks in `page`, and an error for each invalid block that mentions ClaimReview."""
    values: list[Any] = []
    errors = []
    for script in LexborHTMLParser(page).css('script[type^="application/ld+json" i]'):
        try:
            values += list(_parse_json_values(script.text()))
        except ValueError as error:
            if "claimreview" in script.text().lower():
                errors.append(f"a ClaimReview block is not valid JSON: {error}")
    return values, errors


def _parse_json_values(document: str) -> Iterator[Any]:
    """Yield each of the concatenated JSON values in `document`."""
    decoder, offset = json.JSONDecoder(strict=False), 0
    while (whitespace := _SPACE.match(document, offset)) and whitespace.end() < len(document):
        value, offset = decoder.raw_decode(document, whitespace.end())
        yield value


def _convert_google_review(claim: Mapping[str, Any], review: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a result of Google's Fact Check Tools API to ClaimReview's field names."""
    rating = {"alternateName": review.get("textualRating"), "ratingExplanation": review.get("title")}
    return {
        "claimReviewed": claim.get("text"),
        "url": review.get("url"),
        "author": review.get("publisher"),
        "reviewRating": rating,
        "datePublished": review.get("reviewDate"),
    }


def _parse_review(review: Mapping[str, Any]) -> ParsedCheck | str:
    claim = _extract_text(review.get("claimReviewed"))
    url = _extract_text(review.get("url"))
    review_rating = _get_first_object(review.get("reviewRating"))
    if not claim:
        return "no claimReviewed"
    if not links.is_http_url(url):
        return "no http or https url"
    rating_text = " ".join(
        _HTML_TAG.sub(" ", _extract_text(review_rating.get("alternateName") or review_rating.get("name"))).split()
    )
    value, worst, best = (_extract_text(review_rating.get(key)) for key in ("ratingValue", "worstRating", "bestRating"))
    rating = parse_rating(rating_text, value, worst, best)
    explanation = _extract_text(review_rating.get("ratingExplanation") or review.get("reviewBody"))
    reason = (explanation or rating_text) if rating else ": ".join(filter(None, [rating_text or value, explanation]))
    publisher = (
        _extract_text(_get_first_object(review.get("author")).get("name"))[:200]
        or urlsplit(links.canonicalize_url(url) or "").netloc
    )
    item = _get_first_object(review.get("itemReviewed"))
    # Exclude `sameAs` and the author's URL, which identify an outlet or a person, and the fact-check's own page.
    appearances = [*_to_list(item.get("firstAppearance")), *_to_list(item.get("appearance"))]
    appearances += [item] if item.get("@type") != "Claim" else []
    review_page_id = addresses.get_id_from_url(url)
    story_ids = {
        story_id for ids in map(_list_appearance_ids, appearances) if review_page_id not in ids for story_id in ids
    }
    times = filter(None, (_parse_time(_extract_text(review.get(key))) for key in ("datePublished", "dateModified")))
    verdict = Verdict(
        rating or "unknown",
        None if claim == WITHHELD_CLAIM else claim,
        reason,
        url,
        publisher,
        max(times, default=None),
    )
    return ParsedCheck(verdict, sorted(story_ids))


def _list_appearance_ids(appearance: object) -> list[str]:
    fields = appearance if isinstance(appearance, dict) else {"url": appearance}
    if not (url := _extract_text(fields.get("url"), links.MAX_RAW_URL_LENGTH + 1)):
        identifier = _extract_text(fields.get("identifier"))
        return [identifier] if 0 < len(identifier.encode()) <= MAX_ID_BYTES else []
    ids = addresses.list_story_ids(url)
    return [] if ids and re.fullmatch("https://[^/]+/", ids[0]) else ids  # a home page is not a story


def _parse_time(value: str) -> datetime | None:
    """ISO 8601, as schema.org specifies. A time with no offset is UTC."""
    with suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(value)
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    return None


def _to_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _get_first_object(value: object) -> Mapping[str, Any]:
    return next((item for item in _to_list(value) if isinstance(item, dict)), {})


def _extract_text(value: object, max_length: int = MAX_TEXT_LENGTH) -> str:
    """The text of a JSON-LD `value`, which may be a list or a language-tagged object, with HTML entities decoded."""
    first = next(iter(_to_list(value)), None)
    first = first.get("@value") if isinstance(first, dict) else first
    return clean_text(str(first), max_length) if isinstance(first, str | int | float) else ""


def clean_text(text: str, max_length: int = MAX_TEXT_LENGTH) -> str:
    """`text` as an import stores it. Entities that were escaped twice are decoded too."""
    return sanitize_text(_ENTITY.sub(lambda match: html.unescape(html.unescape(match[0])), text)).strip()[:max_length]
