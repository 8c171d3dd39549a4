"""URL canonicalization. An article's canonical URL is its stored id, so the rules must not change.

URL normalization libraries for crawlers also drop parameters such as `sid` and `ref`, which identify articles on some
sites. Merging two articles is worse than splitting one, so only parameters that are known to be irrelevant are removed.
"""

import json
import re
from collections.abc import Iterable
from functools import cache
from itertools import filterfalse
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

import ada_url

# The extension reads the same file, and implements the same algorithm in extension/src/links.ts.
_RULES = json.loads(Path(__file__).with_name("links.json").read_bytes())
MAX_URL_BYTES: int = _RULES["max_bytes"]  # once canonical; two of them must fit one entry of a Postgres index
MAX_RAW_URL_LENGTH: int = _RULES["max_spelling"]  # before canonicalization, including tracking parameters
MAX_AUTHORITY_LENGTH = 300  # a DNS name has at most 253 characters

_IGNORED_PARAMETER = re.compile(f"{_RULES['noise']}|({'|'.join(_RULES['tracking'])})(=.*)?", re.IGNORECASE)
_AMP_CACHE = re.compile(_RULES["amp_cache"])
_EDITION_PREFIX = re.compile(_RULES["edition"])  # does not match if only a public suffix, such as co.uk, would remain
_AMP_PREFIX = re.compile(_RULES["amp_prefix"])
_REVERSED_AMP_SUFFIX: re.Pattern[str] = re.compile(_RULES["reversed_amp_suffix"])
_ESCAPE = re.compile(f"({_RULES['escape']})")  # also characters that browsers escape inconsistently
_SOCIAL_URL = re.compile(_RULES["social"])
_OVERSIZED_AUTHORITY = re.compile(rf"[^:]*:[/\\\t\n\r]*+[^/\\?#]{{{MAX_AUTHORITY_LENGTH + 1}}}")
_URL_IN_TEXT = re.compile(r"https?://[^\s<>\"\]]*[^\s<>\"\].,;:!?)']")


def canonicalize_url(url: str) -> str | None:
    """Return the canonical form of `url`, or None if it is not a valid HTTP(S) URL within the length limits."""
    if len(url) > MAX_RAW_URL_LENGTH:
        return None
    try:
        parts = ada_url.parse_url(url, ("protocol", "host", "pathname", "search", "hash"))
    except ValueError:
        return None
    if parts["protocol"] not in ("http:", "https:"):
        return None
    host, path, query, fragment = parts["host"], parts["pathname"], parts["search"], parts["hash"]
    if cache_prefix := _AMP_CACHE.match(host + path):
        origin_url = (host + path)[cache_prefix.end() :]
        return None if _AMP_CACHE.match(origin_url) else canonicalize_url(f"https://{origin_url}{query}")
    host = _EDITION_PREFIX.sub("", host.removesuffix(":443").rstrip("."))
    path = _remove_amp_markers(_normalize_escapes(path).rstrip("/"))
    pairs = filterfalse(_IGNORED_PARAMETER.fullmatch, filter(None, _normalize_escapes(query[1:]).split("&")))
    mobile_pairs = ("m=0", "m=1") if ".blogspot." in host else ()
    parameters = sorted((pair for pair in pairs if pair not in mobile_pairs), key=lambda pair: pair.partition("=")[0])
    route = fragment if fragment.startswith(("#!", "#/")) and fragment[2:] else ""  # client-side routing
    canonical_url = f"https://{host}{path or '/'}{'?' if parameters else ''}{'&'.join(parameters)}{route}"
    return canonical_url if host and len(canonical_url) <= MAX_URL_BYTES else None


def is_http_url(url: str) -> bool:
    """Whether `url` is a valid HTTP(S) URL exactly as written, with nothing before its scheme."""
    return url.lower().startswith(("http://", "https://")) and canonicalize_url(url) is not None


def has_oversized_authority(url: str) -> bool:
    """Whether the user name, host and port of `url` exceed MAX_AUTHORITY_LENGTH together.

    The parser's Unicode normalization is quadratic in a host's combining marks, so public routes check this first.
    """
    return bool(_OVERSIZED_AUTHORITY.match(url))


def find_first_article_url(urls: Iterable[str] | None, text: str) -> str | None:
    """Return the first of `urls` outside the social platforms, canonicalized. If `urls` is empty, search `text`."""
    links = map(canonicalize_url, urls or (match[0] for match in _URL_IN_TEXT.finditer(text)))
    return next((link for link in links if link and not _SOCIAL_URL.match(link)), None)


def _remove_amp_markers(path: str) -> str:
    """Remove each leading "/amp", each trailing "/amp" or ".amp", and each ".amp" before a final ".html".

    The suffix is matched at the start of the reversed path. A search would retry at every "amp", in quadratic time.
    """
    prefix = _AMP_PREFIX.match(path)
    return _REVERSED_AMP_SUFFIX.sub(r"\1", path[::-1])[::-1][prefix.end() if prefix else 0 :]


def _normalize_escapes(component: str) -> str:
    parts = _ESCAPE.split(component)  # the odd indexes hold the escapes
    parts[1::2] = map(_normalize_escape, parts[1::2])
    return "".join(parts)


@cache  # _ESCAPE matches fewer than 500 distinct strings
def _normalize_escape(escape: str) -> str:
    return quote(unquote_to_bytes(escape), safe="")
