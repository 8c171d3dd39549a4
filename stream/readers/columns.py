"""Column names of tables exported from X or Reddit, and checks that prevent a reply from being misread."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from threadcred.stream import addresses, links
from threadcred.stream.errors import InputError
from threadcred.stream.events import Article
from threadcred.stream.readers.platforms import reddit

# Each field's columns in Twitter's v1.1 API. The first column present in the table is used.
_X_COLUMNS = {
    "id": ("id_str", "tweet_id", "status_id", "id"),
    "text": ("full_text", "text"),
    "parent_id": ("in_reply_to_status_id_str", "in_reply_to_status_id", "in_reply_to_tweet_id"),
    "root_id": ("root_id", "conversation_id_str", "conversation_id"),
    "author_id": ("author_id", "user_id_str", "user_id"),
    "followers": ("followers", "user_followers_count", "followers_count"),
    "following": ("following", "user_friends_count", "friends_count"),
    "posts": ("posts", "user_statuses_count", "statuses_count"),
    "verified": ("verified", "user_verified"),
    "likes": ("likes", "favorite_count", "like_count"),
    "reposts": ("reposts", "retweet_count"),
    "replies": ("replies", "reply_count"),
}
# Header names are lower-cased, so `parentId` arrives as `parentid`.
_CAMEL_CASE_COLUMNS = {
    name: (name, name.replace("_", "")) for name in ("parent_id", "root_id", "author_id", "created_at", "updated_at")
}
_REPLY_COLUMN = re.compile(
    r"(\w*_)?(in_?)?repl(y|ied|ies)_?to(_?(status|tweet|post|comment|message|msg))?(_?(id|ur[il]))?(_str)?"
    r"|((reply|comment|post)_?)?parent(_?(status|tweet|post|comment|message|msg))?(_?(id|ur[il]))?(_str)?"
    r"|to_tweetid|conversation_?id(_str)?"
)
_POST_ID_COLUMN = re.compile(r"(tweet|status|post|comment|message|parent|root)_?id|id_str", re.IGNORECASE)
_REDDIT_ID = re.compile(r"[0-9a-z]{5,13}")
_REDDIT_FULLNAME = re.compile(r"t[13]_[0-9a-z]+")


def rename_columns(cells: Mapping[str, str]) -> Mapping[str, str]:
    """Return `cells` with alternative column names replaced by ThreadCred's field names."""
    renames = _find_renames(tuple(cells))
    if not renames:
        return cells
    unchanged_cells = {column: cell for column, cell in cells.items() if column not in renames.values()}
    return unchanged_cells | {name: cells[column] for name, column in renames.items()}


def convert_platform_fields(fields: dict[str, Any], cells: Mapping[str, str]) -> dict[str, Any]:
    """Convert an X or Reddit row's ids to the ids of the platform's JSON, so that both formats join one story."""
    if _is_x_table(tuple(cells)):
        ids = {name: fields[name] for name in ("id", "parent_id", "root_id", "author") if name in fields}
        converted = fields | {name: f"x:{id_}" if id_.isdigit() else id_ for name, id_ in ids.items()}
        # Some exports write 0 or -1 for a post that is not a reply.
        return converted | {"parent_id": None} if ids.get("parent_id") in ("0", "-1") else converted
    if _is_reddit_row(fields, cells):
        return _convert_reddit_fields(fields)
    return fields


def check_root_post(row: Mapping[str, str]) -> None:
    """Raise InputError if a row with no `parent_id` names a parent in a column that is not read."""
    for column in _find_reply_columns(tuple(row)):
        if row[column] not in (row["id"], "0"):
            raise InputError(
                f"`{column}` marks a reply, but is not read; if it holds the parent's id, rename it to `parent_id`"
            )


def check_article(article: Article, fields: Mapping[str, Any]) -> None:
    """Raise InputError if `article` is a post without an `id`, which parses as an article from `url` and `text`."""
    is_social = links.find_first_article_url([article.url], "") is None
    # A social platform also hosts long-form articles. They have a title, and their URL is not a post's.
    if is_social and (not article.title or addresses.get_id_from_url(article.url) != article.url):
        raise InputError("`id` is missing: `url` is on a social platform, so this is a post and not an article")
    if not article.title and (key := next(filter(_POST_ID_COLUMN.fullmatch, fields), None)):
        raise InputError(f"`id` is missing: `{key}` shows that this is a post and not an article")


def _is_reddit_row(fields: dict[str, Any], cells: Mapping[str, str]) -> bool:
    """Detect Reddit's dump format: an unprefixed `id`, and a prefix such as `t3_` in `parent_id` and `link_id`."""
    if "link_id" in cells:
        reference = fields.get("parent_id") or fields.get("link_id")
        is_reddit = reference is None or bool(_REDDIT_FULLNAME.fullmatch(reference))
    else:  # a table of submissions
        is_reddit = "subreddit" in cells and "title" in cells and "parent_id" not in cells
    return is_reddit and bool(_REDDIT_ID.fullmatch(fields["id"]))


def _convert_reddit_fields(fields: dict[str, Any]) -> dict[str, Any]:
    link_id = fields.get("link_id", "")
    root_id = link_id if link_id.startswith("t3_") and link_id != f"t3_{fields['id']}" else None
    parent_id = fields.get("parent_id", root_id)
    id_ = f"reddit:{'t1' if parent_id else 't3'}_{fields['id']}"
    author, text = fields.get("author"), fields.get("text", "")
    if author in reddit.PLACEHOLDERS and text in reddit.PLACEHOLDERS:
        return {"delete": id_}
    converted = {name: value for name, value in fields.items() if name != "author"} | {"id": id_}
    if author and author not in reddit.PLACEHOLDERS:
        converted["author"] = f"reddit:{author}"
    if not parent_id:
        return converted | {"text": f"{fields.get('title', '')}\n{text}".strip()}
    return converted | {"parent_id": f"reddit:{parent_id}", "root_id": root_id and f"reddit:{root_id}"}


@lru_cache(16)
def _is_x_table(header: tuple[str, ...]) -> bool:
    return "parent_id" not in header and any(column in header for column in _X_COLUMNS["parent_id"])


@lru_cache(16)
def _find_renames(header: tuple[str, ...]) -> dict[str, str]:
    """Map each field that `header` has under an alternative name to that column name."""
    candidates = _CAMEL_CASE_COLUMNS | _X_COLUMNS if _is_x_table(header) else _CAMEL_CASE_COLUMNS
    column_by_field = {
        name: next((alias for alias in names if alias in header), name) for name, names in candidates.items()
    }
    return {name: column for name, column in column_by_field.items() if column != name}


@lru_cache(16)
def _find_reply_columns(header: tuple[str, ...]) -> list[str]:
    return [column for column in header if _REPLY_COLUMN.fullmatch(column)]
