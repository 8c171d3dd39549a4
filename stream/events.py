"""The event types that ThreadCred accepts, and the validation that makes each event safe to store."""

import hashlib
import re
from datetime import UTC, datetime
from typing import Annotated, Any, get_args

import msgspec

from threadcred.stream import links
from threadcred.stream.errors import InputError

FORMAT_VERSION = 1  # a record's `threadcred_format`. Incremented only if an older release would misread.
MAX_ID_BYTES = 512
MAX_ALIASES = 16
# Together with the limit on `text`, this keeps every event within a 1 MB Kafka record.
MAX_LINKS_OR_TITLE = 50_000
MAX_COUNT = 2**63 - 1

# JSON can contain NUL and lone surrogates. Postgres can store neither.
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_INITIAL_HASH_STATE = hashlib.blake2b(digest_size=8)

AUTHOR_FIELDS = ("followers", "following", "posts", "verified")

Text = Annotated[str, msgspec.Meta(max_length=100_000)]


class Author(msgspec.Struct, omit_defaults=True, gc=False):
    """A snapshot of an account at the time of a post. None means unknown, not zero."""

    id: str
    followers: int | None = None
    following: int | None = None
    posts: int | None = None
    verified: bool | None = None

    def __post_init__(self) -> None:
        _check_id("author.id", self.id)
        self.followers, self.following, self.posts = (
            _clamp_count(self.followers),
            _clamp_count(self.following),
            _clamp_count(self.posts),
        )


class Post(msgspec.Struct, omit_defaults=True, gc=False):
    """One version of a root post or a reply. Replies, deletions and lookups may reference it by an alias."""

    id: str
    text: Text
    created_at: datetime
    parent_id: str | None = None
    root_id: str | None = None
    author: Author | None = None
    updated_at: datetime | None = None
    urls: Annotated[list[str], msgspec.Meta(max_length=100)] | None = None
    lang: Annotated[str, msgspec.Meta(max_length=64)] | None = None
    likes: int | None = None
    reposts: int | None = None
    replies: int | None = None
    aliases: Annotated[list[str], msgspec.Meta(max_length=MAX_ALIASES)] | None = None

    def __post_init__(self) -> None:
        """Validate and normalize the fields, so that equivalent representations of a post have the same digest."""
        _check_id("id", self.id)
        self.parent_id = _check_id("parent_id", self.parent_id) if self.parent_id else None
        self.root_id = _check_id("root_id", self.root_id) if self.root_id else None
        if self.root_id == self.id:
            self.root_id = None
        if self.parent_id == self.id and self.root_id is None:
            raise InputError("the post replies to itself and names no root")
        if sum(map(len, self.urls or ())) > MAX_LINKS_OR_TITLE:
            raise InputError(f"`urls` must hold at most {MAX_LINKS_OR_TITLE} characters in all")
        self.text = sanitize_text(self.text)
        self.urls = [sanitize_text(url) for url in self.urls] if self.urls else None
        self.lang = sanitize_text(self.lang).lower() if self.lang else None
        if self.aliases is not None:
            self.aliases = sorted({_check_id("aliases", alias) for alias in self.aliases} - {self.id}) or None
        self.created_at = to_utc(self.created_at)
        self.updated_at = self.updated_at and to_utc(self.updated_at)
        self.likes, self.reposts, self.replies = (
            _clamp_count(self.likes),
            _clamp_count(self.reposts),
            _clamp_count(self.replies),
        )

    @property
    def post_id(self) -> str:
        return self.id

    @property
    def anchor_id(self) -> str | None:
        """The id of the post that links a reply to its story: `root_id`, else `parent_id`. None for a root post."""
        return self.root_id or self.parent_id


class Article(msgspec.Struct, omit_defaults=True):
    """One version of a news article. Its id is its canonical URL."""

    url: str
    text: Text = ""
    title: Annotated[str, msgspec.Meta(max_length=MAX_LINKS_OR_TITLE)] = ""
    updated_at: datetime | None = None

    def __post_init__(self) -> None:
        url = links.canonicalize_url(sanitize_text(self.url))
        if url is None:
            raise InputError(f"`url` must be an http or https URL of at most {links.MAX_URL_BYTES} bytes")
        self.url, self.text, self.title = url, sanitize_text(self.text), sanitize_text(self.title)
        self.updated_at = self.updated_at and to_utc(self.updated_at)

    @property
    def post_id(self) -> str:
        return self.url


class Delete(msgspec.Struct):
    """Erase a post, by its id or an alias, or an article, by any URL that has the same canonical form."""

    delete: str

    def __post_init__(self) -> None:
        _check_id("delete", self.delete, links.MAX_URL_BYTES)

    @property
    def post_id(self) -> str:
        return self.delete


class DeleteAuthor(msgspec.Struct):
    """Erase every post by this author, past or future."""

    delete_author: str

    def __post_init__(self) -> None:
        _check_id("delete_author", self.delete_author)


class _VisibilityChange(msgspec.Struct, kw_only=True):
    """Each `reason` is set and cleared independently. The latest `updated_at` wins; on a tie, `hidden` true wins."""

    updated_at: datetime
    hidden: bool = True
    reason: Annotated[str, msgspec.Meta(max_length=64)] = ""

    def __post_init__(self) -> None:
        self.updated_at, self.reason = to_utc(self.updated_at), sanitize_text(self.reason)


class Hide(_VisibilityChange):
    """Stop quoting a post in public, by its id or an alias. With `hidden` false, allow it again."""

    hide: str

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_id("hide", self.hide)


class HideAuthor(_VisibilityChange):
    """Stop quoting any post by this author in public. With `hidden` false, allow it again."""

    hide_author: str

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_id("hide_author", self.hide_author)


class RefreshAuthor(msgspec.Struct, omit_defaults=True):
    """Look up this Bluesky account again, and any that holds `handle`. With `posts`, check that each still exists."""

    refresh_author: str
    handle: str | None = None
    posts: bool = False

    def __post_init__(self) -> None:
        _check_id("refresh_author", self.refresh_author)
        self.handle = _check_id("handle", self.handle.lower()) if self.handle else None


Version = Post | Article | Delete  # each changes one row of the graph
Visibility = Hide | HideAuthor
Event = Version | DeleteAuthor | Visibility | RefreshAuthor


class Ignored(msgspec.Struct):
    """A well-formed platform notice that ThreadCred does not use."""

    kind: str


class Unreadable(msgspec.Struct):
    """Input that is not a valid event. `location` is its file and line number, if known."""

    payload: bytes
    reason: str
    location: str = ""


Item = Event | Ignored | Unreadable


def parse_event(fields: dict[str, Any]) -> Event:
    """Convert a JSON object in ThreadCred's format to an event.

    Raises msgspec.ValidationError, which names the invalid field.
    """
    if isinstance(version := fields.get("threadcred_format"), int) and version > FORMAT_VERSION:
        raise msgspec.ValidationError(
            f"the event has format {version}, and this release reads {FORMAT_VERSION}; upgrade, and retry"
        )
    event_type: type[Event] = Post
    if "delete" in fields:
        event_type = Delete
    elif "delete_author" in fields:
        event_type = DeleteAuthor
    elif "refresh_author" in fields and "id" not in fields:
        event_type = RefreshAuthor
    elif "hide_author" in fields and "id" not in fields:
        event_type = HideAuthor
    elif "hide" in fields and "id" not in fields:  # a post may have a field of this name, which is ignored
        event_type = Hide
    elif "url" in fields and "id" not in fields and ("text" in fields or "title" in fields):
        event_type = Article
    return msgspec.convert(fields, event_type, strict=False)


def build_json_schema() -> dict[str, Any]:
    schemas, definitions = msgspec.json.schema_components(get_args(Event))
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"A ThreadCred event, format {FORMAT_VERSION}",
        "anyOf": list(schemas),
        "$defs": definitions,
    }


def compute_digest(value: object) -> int:
    """Hash JSON-serializable `value` to a Postgres bigint. Digests are stored, so the algorithm must never change."""
    hasher = _INITIAL_HASH_STATE.copy()  # faster than constructing a new hasher
    hasher.update(msgspec.json.encode(value))
    return int.from_bytes(hasher.digest(), signed=True)


def sanitize_text(text: str) -> str:
    """Replace the characters in `text` that Postgres cannot store with U+FFFD."""
    return text if text.isprintable() else _UNSTORABLE.sub("\ufffd", text)


def _check_id(field: str, value: str, max_bytes: int = MAX_ID_BYTES) -> str:
    if not value or (not value.isprintable() and _UNSTORABLE.search(value)) or len(value.encode()) > max_bytes:
        raise InputError(f"`{field}` must be 1 to {max_bytes} bytes of valid text")
    return value


def _clamp_count(value: int | None) -> int | None:
    # Some feeds send -1 for a hidden count.
    return None if value is None or value < 0 else value if value < MAX_COUNT else MAX_COUNT


def to_utc(time: datetime) -> datetime:
    """Convert `time` to UTC; a naive value is taken as UTC. Raises InputError if its year is out of range."""
    # Reserve a margin at both ends of datetime's range for UTC offsets and the graph's lookback window.
    if not 1 < time.year < 9999:
        raise InputError(f"the year {time.year} is out of range")
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
