"""Detect English, the only language that the model supports. Platforms' language tags are often wrong."""

import re

import py3langid

from threadcred.models.encoders.preprocessing import MAX_CHARACTERS

# Names and headline grammar bias short texts towards other languages, so a text counts as English if its English score
# is within MARGIN of the highest.
MARGIN = 2.0

# The uppercase keywords appear in every language.
_NON_WORDS = re.compile(r"https?://\S+|[@#]\w+|[\d_]+|\b(BREAKING|RT|UPDATE|VIDEO)\b")

py3langid.rank("")  # load the model now: lazy loading would delay the first badge by a second


def is_english(text: str) -> bool:
    words = " ".join(_NON_WORDS.sub(" ", text[:MAX_CHARACTERS]).split()).lower()
    if not any(map(str.isalpha, words)):
        return True  # a text with no letters is not in another language
    scores = dict(py3langid.rank(words))
    return bool(scores["en"] >= max(scores.values()) - MARGIN)
