"""Extract the target from a redirect or web archive URL that contains it. No request is made."""

import re
from collections.abc import Callable
from urllib.parse import parse_qsl, unquote

import ada_url

MAX_NESTING = 5

# Host and path, and the query parameters that can hold the target.
_REDIRECTS = {
    re.compile(pattern): parameters
    for pattern, parameters in {
        r"(?:www\.)?google(?:\.com?)?(?:\.\w\w)?/url": ("q", "url"),
        r"(?:(?:lm?|www|m)\.)?(?:facebook|messenger)\.com/l\.php": ("u",),
        r"l\.(?:instagram\.com|threads\.(?:net|com))/|go\.bsky\.app/redirect": ("u",),
        r"(?:(?:www|m)\.)?youtube\.com/redirect": ("q",),
        r"(?:www\.)?linkedin\.com/(?:redir/redirect|safety/go)/?": ("url",),
        r"out\.reddit\.com/\w*|slack-redir\.net/link|\w{1,63}\.safelinks\.protection\.outlook\.com/": ("url",),
        r"(?:(?:away|m)\.)?vk\.com/away\.php": ("to",),
        r"t\.umblr\.com/redirect": ("z",),
        r"duckduckgo\.com/l/": ("uddg",),
    }.items()
}
# The archived URL follows the timestamp. An archive may collapse its `//`, or omit its scheme.
_ARCHIVE = re.compile(
    r"https?://(?:(?:(?:web|wayback|www)\.)?archive\.org/web(?:/[\d*]{1,15}(?:[a-z]{2}_)?)?"
    r"|archive\.(?:today|ph|is|li|md|vn|fo)/(?:[\d.-]{4,20}|newest|oldest|latest))/(.+)",
    re.IGNORECASE,
)
_SCHEME = re.compile(r"^https?:/+", re.IGNORECASE)


def unwrap_redirects(url: str) -> str:
    """The URL that a click on `url` opens; `url` itself unless it is a known redirect."""
    return _unwrap(url, _extract_redirect_target)


def unwrap_url(url: str) -> str:
    """As `unwrap_redirects`, and an archived copy gives the URL of its original."""
    return _unwrap(url, lambda outer: _extract_archived_url(outer) or _extract_redirect_target(outer))


def _unwrap(url: str, extract_target: Callable[[str], str | None]) -> str:
    for _ in range(MAX_NESTING):
        if not (target := extract_target(url)):
            break
        url = target
    return url


def _extract_redirect_target(url: str) -> str | None:
    if "?" not in url:  # ingest calls this for every link, and most need no parsing
        return None
    try:
        parts = ada_url.parse_url(url, ("host", "pathname", "search"))
    except ValueError:
        return None
    for pattern, parameters in _REDIRECTS.items():
        if pattern.fullmatch(parts["host"] + parts["pathname"]):
            query = parse_qsl(parts["search"][1:])
            return next((value for name, value in query if name in parameters and _SCHEME.match(value)), None)
    return None


def _extract_archived_url(url: str) -> str | None:
    if not (match := _ARCHIVE.match(url)):
        return None
    is_encoded = match[1].lower().startswith(("http%3a", "https%3a"))
    return "https://" + _SCHEME.sub("", unquote(match[1]) if is_encoded else match[1])
