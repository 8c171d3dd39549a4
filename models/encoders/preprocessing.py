"""Text cleaning and sentence splitting, applied before encoding."""

import re
from functools import lru_cache
from itertools import islice

MAX_CHARACTERS = 1000  # well above the encoder's token limit; bounds tokenization time

_LINK = re.compile(r"https?://\S+")
_MENTION = re.compile(r"(?<!\w)@\w+")
_LEADING_MENTIONS = re.compile(r"^\W?(@\w+\s+)+")
# A period after an initial or a short title, as in "U.S." and "Mrs.", does not end a sentence.
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[DMS][rst]\.)(?<!\bMrs\.)\s+(?=[A-Z0-9\"“#])|\n")


def clean_text(text: str) -> str:
    """Remove URLs and account names. A model would overfit to them, and scores are for stories, not users."""
    return _clean_truncated_text(text[:MAX_CHARACTERS])


def split_sentences(text: str, limit: int) -> list[str]:
    """Return the first `limit` sentences of `text`, uncleaned. An empty text gives [""], so it can be encoded."""
    parts = (part.strip() for part in _SENTENCE_END.split(text))
    return list(islice(filter(None, parts), limit)) or [""]


@lru_cache(maxsize=8192)  # a comment is cleaned again as a neighbor of later comments
def _clean_truncated_text(text: str) -> str:
    return " ".join(_MENTION.sub("@", _LINK.sub("link", _LEADING_MENTIONS.sub("", text))).split())


# The prefix of a text that DistilledEncoder must pass to the full encoder; no cleaned text starts with it.
FULL_ENCODER_PREFIX = " "
