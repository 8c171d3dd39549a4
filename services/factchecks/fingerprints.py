"""One-way hashes by which a copy of a post is recognized after the post's text has been erased.

Letter case, spacing, links and most punctuation are ignored. Whatever can negate a text or change its subject is
hashed: question marks, symbols and emoji, punctuation in a number or after "no", and mentions inside a sentence.
Fingerprints are stored, so these rules must not change.
"""

import re
import unicodedata
from typing import NamedTuple

from threadcred.stream.events import compute_digest

MIN_CAPTION_BYTES = 20  # a shorter text with a link, such as "look at this", makes no claim of its own

_LINK = re.compile(r"https?://\S+", re.IGNORECASE)
_MENTION = r"@\w+(?:[.@-]\w+)*+"
_ANY_MENTION = re.compile(rf"(?<!\w){_MENTION}")
# A leading mention followed by a lower-case word may be the subject, as in "@mayor was arrested".
_ADDRESSEES = re.compile(rf"^[\s.]*+(?:(?i:rt)\s+)?(?:{_MENTION}(?::|\s++(?![a-z]))\s*+)+")
_ATTRIBUTION = re.compile(rf"(?:(?<=[.!?])|\b(?i:via|cc)\b:?)(?:\s++{_MENTION})++")
_IGNORED_CHARACTERS = re.compile("['\u2019\u200b\ufe0f]")
_SIGNIFICANT_PUNCTUATION = re.compile(
    r"(?<=\d)[.,](?=\d)|(?<![\w-])-(?=\d)|(?:(?<=\bno)|(?<=\bnon)|(?<=\bnot)|(?<=\bn\u00e3o))\s*+[,.!:;\u2014-]"
)


class Fingerprint(NamedTuple):
    words: int  # with every mention removed
    words_and_mentions: int  # with the mentions that are part of a sentence

    def matches_original(self, original: Fingerprint) -> bool:
        """A copy may add mentions to an `original` that has none, and must otherwise have the same ones."""
        return original.words_and_mentions in self


def compute_fingerprint(text: str) -> Fingerprint | None:
    """None if `text` is empty, or is only the short caption of a link."""
    text, link_count = _LINK.subn(" ", unicodedata.normalize("NFKC", text))
    text = _ADDRESSEES.sub("", _ATTRIBUTION.sub(" ", text))
    words = _normalize_text(_ANY_MENTION.sub(" ", text))
    if len(words.encode()) < (MIN_CAPTION_BYTES if link_count else 1):
        return None
    return Fingerprint(compute_digest(words), compute_digest(_normalize_text(text)))


def hash_words(text: str) -> int | None:
    """`Fingerprint.words`, or None if `text` has no fingerprint."""
    fingerprint = compute_fingerprint(text)
    return fingerprint.words if fingerprint else None


def _normalize_text(text: str) -> str:
    text = _SIGNIFICANT_PUNCTUATION.sub("|", _IGNORED_CHARACTERS.sub("", text.casefold()))
    separators = {
        ord(character): " ? " if character in "?\u00bf\u061f" else " "
        for character in set(text)
        if unicodedata.category(character).startswith("P") and character != "%"
    }
    return " ".join(text.translate(separators).split())
