"""Map a publisher's rating to one of ours.

`ratings.json` lists, for each language, rating terms and the words that modify them. They are parsed in combination,
so "mostly accurate" or "this claim is not true" needs no entry. Only a clause that consists entirely of listed words
can give "false" or "true": in free prose, those words may describe anything.
"""

import json
import re
import unicodedata
from functools import lru_cache
from pathlib import Path

from threadcred.services.factchecks.verdicts import Rating

MAX_PHRASE_WORDS = 5
MAX_LABEL_WORDS = 3  # a longer rating is prose

_CLAUSE_END = re.compile(r"[.:!](?=\s|$)|[,;()\u2013\u2014\u060c\u3002\uff0c]|\s-\s|\s(?=(?:and|but)\s)")
# Capitals mark the rating in "The claim that … is FALSE", where a lower-case word could be part of the claim.
_RESTATED_CLAIM = re.compile(r"^(?:The|A) (?:claim|report|message)s? [^.]*? (?:is|are) (?=[A-Z]{4,}(?:[.,;]|$))")
# Apostrophes, and the optional marks of Latin, Greek, Cyrillic, Arabic and Devanagari text.
_IGNORED_CHARACTERS = re.compile("['\u2019\u0300-\u036f\u064b-\u0652\u093c]")
_NEGATIVE_TERMS = frozenset({"false", "misleading", "satire", "inconclusive"})
_QUALIFIERS = _NEGATIVE_TERMS | {"mostly", "partly", "hedge", "negation", "contrast"}


def split_words(text: str) -> list[str]:
    """Lower-case words without accents. A question mark or symbol is kept, so it makes its clause unparsable."""
    text = _IGNORED_CHARACTERS.sub("", unicodedata.normalize("NFKD", text.casefold().replace("\u0131", "i")))
    is_separator = {character: unicodedata.category(character)[0] in "PC" for character in set(text) - {"?"}}
    return "".join(" " if is_separator.get(character) else character for character in text).split()


# Keys have no spaces, as publishers also write "Partlyfalse" and "PantsOnFire".
_CATEGORIES: dict[str, str] = {
    "".join(split_words(phrase)): category
    for language in json.loads(Path(__file__).with_name("ratings.json").read_bytes()).values()
    for category, phrases in language.items()
    for phrase in phrases
}
_DEGREE_WORDS = [word for word, category in _CATEGORIES.items() if category in ("mostly", "partly")]


@lru_cache(maxsize=1024)
def parse_rating(rating_text: str, value: str = "", worst: str = "", best: str = "") -> Rating | None:
    """The rating for `alternateName`, `ratingValue`, `worstRating` and `bestRating`. None if it is not understood.

    Words decide before numbers: some publishers give every rating the same value, or give "imprecise" the best one.
    """
    if rating_text in ("", value):
        return _rate_position(_compute_position(value, worst or "1", best))
    parts = _CLAUSE_END.split(_RESTATED_CLAIM.sub("", rating_text))
    clauses = [tags for part in parts if (tags := _tag_words(part) - {"filler"})]
    rating = (_rate_clauses(clauses[0], clauses[1:]) or _rate_free_text(rating_text, clauses)) if clauses else None
    if _compute_position(value, worst, best) != 0:
        return rating
    if rating == "true":  # the words and the number contradict each other
        return None
    # The publisher's own worst rating, in words of which none is listed: probably another language.
    return (
        "false"
        if rating is None and "?" not in rating_text and all(tags == {"unlisted"} for tags in clauses)
        else rating
    )


def _tag_words(clause: str) -> set[str]:
    """The categories of its phrases, matched longest first, and `unlisted` if any word is in none."""
    words, tags, start = split_words(clause), set[str](), 0
    while start < len(words):
        for end in range(min(start + MAX_PHRASE_WORDS, len(words)), start, -1):
            if category := _CATEGORIES.get("".join(words[start:end])):
                tags.add("unlisted" if category == "negation" and category in tags else category)
                break
        else:
            tags |= _tag_compound(words[start])
        start = end
    return tags


def _tag_compound(word: str) -> set[str]:
    for prefix in _DEGREE_WORDS:
        if word.startswith(prefix) and (category := _CATEGORIES.get(word.removeprefix(prefix))):
            return {_CATEGORIES[prefix], category}
    return {"unlisted"}


def _rate_clauses(first: set[str], others: list[set[str]]) -> Rating | None:
    """The first clause gives the rating. The others, such as "But…", can only weaken it."""
    rating = _rate_clause(first)
    if rating == "true" and any(tags & _QUALIFIERS for tags in others):
        return "inconclusive"
    if rating == "false" and others and others[0] <= {"mostly", "partly", "true", "misleading"}:
        return "misleading"  # "False (partly)", "False and misleading"
    return rating


def _rate_free_text(text: str, clauses: list[set[str]]) -> Rating | None:
    """For a rating whose first clause has unlisted words. The result is never "false" or "true"."""
    tags, words = set[str]().union(*clauses), split_words(text)
    is_label = len(words) <= MAX_LABEL_WORDS and "?" not in text
    if is_label and tags & {"false", "misleading"} and tags <= {"false", "misleading", "unlisted"}:
        return "misleading"  # "Bogus study", "Wrong caption"
    opening_tags = (_tag_words(word) for word in words)
    is_qualified_true = next((word_tags for word_tags in opening_tags if word_tags != {"filler"}), None) == {"true"}
    return "inconclusive" if is_qualified_true or "inconclusive" in tags else None  # "Correct up to May"


def _rate_clause(tags: set[str]) -> Rating | None:
    terms, is_partial = tags & (_NEGATIVE_TERMS | {"true"}), bool(tags & {"mostly", "partly"})
    if "inconclusive" in terms:
        return "inconclusive"
    if not terms or "unlisted" in tags:
        return None
    if tags & {"hedge", "contrast"}:
        return "inconclusive"
    if "negation" in tags:
        if terms != {"true"}:
            return None
        return "misleading" if is_partial or "fully" in tags else "false"
    if "satire" in terms:
        return "satire"
    if terms == {"true"}:
        return "misleading" if "partly" in tags else "inconclusive" if is_partial else "true"
    return "false" if terms == {"false"} and not is_partial else "misleading"


def _compute_position(value: str, worst: str, best: str) -> float | None:
    """`value` on the scale from `worst` (0) to `best` (1). None unless all three are numbers and it is within them."""
    try:
        position = (float(value) - float(worst)) / (float(best) - float(worst))
    except ValueError, ZeroDivisionError:
        return None
    return position if 0 <= position <= 1 else None


def _rate_position(position: float | None) -> Rating | None:
    """On the usual scale of 1 to 5: false, mostly false, half true, mostly true, true."""
    if position is None:
        return None
    return (
        "false" if position == 0 else "true" if position == 1 else "misleading" if position <= 0.5 else "inconclusive"
    )
