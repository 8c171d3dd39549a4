"""Convert between a story's id and its URL."""

import re

from threadcred.stream import links, wrappers

MAX_FRAGMENT_LENGTH = 64

_REDDIT_SUBMISSION = r"https://(?:\w+\.)?reddit\.com/(?:(?:r|u|user)/[^/]+/)?comments/"
# Templates from a post's canonical URL to its id, and from an id to a URL. The first pattern that matches applies.
_URL_TO_ID = {
    r"https://(?:x|twitter)\.com/[^?]*status(?:es)?/(\d+)": "x:{}",
    r"https://bsky\.app/profile/([^/]+)/post/([^/?]+)": "at://{}/app.bsky.feed.post/{}",
    _REDDIT_SUBMISSION + r"[a-z0-9]+/[^/?]*/(?:comment/)?([a-z0-9]+)": "reddit:t1_{}",
    _REDDIT_SUBMISSION + r"[^?]*+\?(?:[^&]*+&)*?comment=(?:t1_)?([a-z0-9]+)": "reddit:t1_{}",
    _REDDIT_SUBMISSION + r"([a-z0-9]+)": "reddit:t3_{}",
    r"https://redd\.it/([a-z0-9]+)": "reddit:t3_{}",
}
_ID_TO_URL = {
    r"x:(\d+)": "https://x.com/i/status/{}",
    r"at://([^/]+)/app\.bsky\.feed\.post/([^/]+)": "https://bsky.app/profile/{}/post/{}",
    r"reddit:t3_([a-z0-9]+)": "https://www.reddit.com/comments/{}",
    r"(https?://.+)": "{}",
}
# The fragments by which blogs, forums and question sites link to one comment on a page.
_COMMENT_FRAGMENT = re.compile(
    r"[a-z_-]{0,20}(?:comment|reply|answer)(?!s?$|s?[_-]?(?:section|form|box|area|container)$|ary).+"
    r"|(?:post|message|msg|entry|[cp])?[_=-]?\d+|(?:thing_)?t1_\w+",
    re.IGNORECASE,
)


def get_id_from_url(url: str) -> str | None:
    """The id of the post or article at `url`, after unwrapping any redirect or archive URL.

    None if `url` is not an HTTP(S) URL. A comment's URL never gives the id of its story.
    """
    inner_url = wrappers.unwrap_url(url)
    if not (canonical := links.canonicalize_url(inner_url) or links.canonicalize_url(url)):
        return None
    id_, fragment = _apply_first_template(canonical, _URL_TO_ID) or canonical, inner_url.partition("#")[2]
    is_page = id_ == canonical or id_.startswith("reddit:t3_")
    if is_page and _COMMENT_FRAGMENT.fullmatch(fragment):
        return f"{id_}#{fragment[:MAX_FRAGMENT_LENGTH]}"
    return id_


def list_story_ids(url: str) -> list[str]:
    """`get_id_from_url(url)`, and for a wrapped URL also the id of an article stored under the wrapper itself."""
    if not (id_ := get_id_from_url(url)):
        return []
    is_wrapped = wrappers.unwrap_url(url) != url and "#" not in id_
    return list(dict.fromkeys(filter(None, [id_, links.canonicalize_url(url) if is_wrapped else None])))


def get_url_from_id(id_: str) -> str | None:
    return _apply_first_template(id_, _ID_TO_URL)


def _apply_first_template(value: str, templates: dict[str, str]) -> str | None:
    return next(
        (
            template.format(*match.groups())
            for pattern, template in templates.items()
            if (match := re.match(pattern, value))
        ),
        None,
    )
