"""A post's row in the graph, and the single rule that merges a new event into it."""

import re
from collections.abc import Container
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import msgspec
from msgspec.structs import astuple, replace

from threadcred.stream import links
from threadcred.stream.events import Article, Author, Delete, Post, Version, compute_digest

THREAD_NEIGHBORS = 10
AUTHOR_NEIGHBORS = 10  # includes the comment itself
AUTHOR_WINDOW = timedelta(hours=24)
OPENING_COMMENTS = 50
ROOT_SORT_KEY = -(2**63)
PLACEHOLDER_DATE = datetime(2000, 1, 1, tzinfo=UTC)  # for articles: in a data set, the real date leaks the label

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_COUNT_FIELDS = ("likes", "reposts", "replies")
_MIN_DATETIME = datetime.min.replace(tzinfo=UTC)
_LINKS_AND_MENTIONS = re.compile(r"https?://\S+|@\w+")
_WORDS = re.compile(r"\w+")
_ASCII_WORD_TABLE = "".join(chr(code) if _WORDS.match(chr(code)) else " " for code in range(128))


class Comment(msgspec.Struct, gc=False):
    """One row of `posts`. A root post is the first comment of its thread, and a title is that of its article.

    In a tombstone, every field from `text` on is None. It keeps the links that its replies need to resolve their story,
    and the version that those links came from.
    """

    id: str
    deleted: bool = False  # by a Delete event for this id, which no later version undoes
    parent_id: str | None = None
    anchor_id: str | None = None  # see Post.anchor_id
    rooted: bool = False  # its root_id is not known to be a reply, so it has a story before that root arrives
    story_id: str | None = None  # None while it waits for an ancestor
    updated_at: datetime | None = None
    digest: int | None = None  # None until a version of the post has been received
    likes: int | None = None
    reposts: int | None = None
    replies: int | None = None
    text: str | None = None
    created_at: datetime | None = None
    place: int | None = None  # (place, id) is the sort key within a thread
    echo: int | None = None  # hash of the normalized text, equal for duplicates
    lang: str | None = None
    urls: list[str] | None = None
    article_id: str | None = None  # the first article that a root post links
    body: str | None = None  # an article's title and text
    author_id: str | None = None
    followers: int | None = None
    following: int | None = None
    posts: int | None = None
    verified: bool | None = None

    @property
    def is_root(self) -> bool:
        return self.digest is not None and self.anchor_id is None

    @property
    def depth(self) -> int:
        """0 for a root, 1 for a direct reply to the root, and 2 for any deeper reply."""
        return 0 if self.anchor_id is None else 1 if self.parent_id in (None, self.story_id) else 2

    @property
    def is_live(self) -> bool:
        return self.text is not None

    @property
    def is_article(self) -> bool:
        return self.body is not None

    @property
    def story_text(self) -> str:
        return self.body or self.text or ""

    def to_post(self) -> Post:
        """Convert a live row to a `Post` event with every field that a model reads."""
        author = (
            Author(self.author_id, self.followers, self.following, self.posts, self.verified)
            if self.author_id
            else None
        )
        link_ids = (None, None) if self.is_root else (self.parent_id, self.story_id)
        counts = {name: getattr(self, name) for name in _COUNT_FIELDS}
        return Post(self.id, self.text or "", self.created_at or PLACEHOLDER_DATE, *link_ids, author, **counts)


class Node(NamedTuple):
    """A comment that GCAL reads, with its neighbors. Both lists are ordered from oldest to newest."""

    comment: Comment
    earlier: list[Comment]  # the preceding comments in its thread that GCAL reads
    history: list[Comment]  # its author's latest comments in any story, ending with this one


def merge_event(old: Comment | None, event: Version, deleted_authors: Container[str]) -> Comment:
    """Return the row that results from applying `event` to `old`. The merge is order-independent and idempotent.

    `old` itself is returned if nothing changes. A new version keeps the `story_id` of `old`.
    """
    if isinstance(event, Delete):
        return old if old and old.deleted else make_tombstone(old or Comment(event.delete), deleted=True)
    new = _convert_post(event) if isinstance(event, Post) else _convert_article(event)
    if old and old.digest is not None:
        if old.updated_at == new.updated_at and old.digest != new.digest:
            # Platforms resend a post with higher counts, and do not indicate which copy is newer.
            counts = {name: _get_max_count(getattr(old, name), getattr(new, name)) for name in _COUNT_FIELDS}
            new, old_with_counts = replace(new, **counts), replace(old, **counts)
            old = old if old_with_counts == old else old_with_counts
        if _get_version(old) >= _get_version(new):
            return old
    new.story_id = old.story_id if old else None
    deleted = bool(old and old.deleted)
    return make_tombstone(new, deleted=deleted) if deleted or new.author_id in deleted_authors else new


def make_tombstone(row: Comment, *, deleted: bool = False) -> Comment:
    return Comment(row.id, deleted, *astuple(row)[2 : Comment.__struct_fields__.index("text")])


def _get_max_count(first: int | None, second: int | None) -> int | None:
    return second if first is None else max(first, second or 0)


def _get_version(row: Comment) -> tuple[datetime, int | None]:
    return row.updated_at or _MIN_DATETIME, row.digest


def _convert_post(post: Post) -> Comment:
    row = Comment(
        id=post.id,
        parent_id=post.parent_id,
        anchor_id=post.anchor_id,
        rooted=post.root_id is not None,
        updated_at=post.updated_at,
        digest=compute_digest(post),
        text=post.text,
        created_at=post.created_at,
        # The root sorts first, even if a reply has an earlier timestamp.
        place=(post.created_at - _EPOCH) // timedelta.resolution if post.anchor_id else ROOT_SORT_KEY,
        echo=_hash_text(post.text),
        lang=post.lang,
        urls=post.urls,
        article_id=None if post.anchor_id else links.find_first_article_url(post.urls, post.text),
        likes=post.likes,
        reposts=post.reposts,
        replies=post.replies,
    )
    if author := post.author:
        row.author_id, row.verified = author.id, author.verified
        row.followers, row.following, row.posts = author.followers, author.following, author.posts
    return row


def _convert_article(article: Article) -> Comment:
    title = article.title.strip()
    return Comment(
        id=article.url,
        updated_at=article.updated_at,
        digest=compute_digest(article),
        text=title,
        created_at=PLACEHOLDER_DATE,
        place=ROOT_SORT_KEY,
        body=f"{title}\n{article.text.strip()}".strip(),
    )


def _hash_text(text: str) -> int:
    """Hash the words of `text`, ignoring case, punctuation, links and mentions."""
    # Duplicates of a text differ in their mentions, and each gets a different shortened link.
    normalized = _LINKS_AND_MENTIONS.sub(" ", text).casefold()
    # For ASCII text, translate() gives the same words as the regular expression, and is faster.
    words = normalized.translate(_ASCII_WORD_TABLE).split() if normalized.isascii() else _WORDS.findall(normalized)
    return compute_digest(" ".join(words or normalized.split()))
