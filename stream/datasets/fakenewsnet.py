"""FakeNewsNet: SOURCE/(fake|real)/ARTICLE/, with tweets, replies and user profiles if the copy includes them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from threadcred.stream.datasets.samples import EventFilter, Label, Sample
from threadcred.stream.errors import InputError
from threadcred.stream.events import Item, Post, Unreadable, sanitize_text
from threadcred.stream.graph.comments import PLACEHOLDER_DATE
from threadcred.stream.readers.decoding import parse_json, read_object
from threadcred.stream.readers.files import read_path
from threadcred.stream.readers.platforms import twitter_v1

CONTENT_FILE = "news content.json"


def read_samples(article_directories: Sequence[Path], filter_events: EventFilter) -> Iterator[Sample]:
    """Yield one sample per distinct text. A text with both labels, such as a cookie notice, is skipped."""
    articles_by_text: defaultdict[str, list[tuple[Path, str, str]]] = defaultdict(list)
    for directory in article_directories:
        content = read_object(directory / CONTENT_FILE)
        title, body = (sanitize_text(str(content.get(name) or "")).strip() for name in ("title", "text"))
        if normalized_text := " ".join(re.findall(r"\w+", body.casefold())):
            articles_by_text[normalized_text].append((directory.absolute(), title, body))
    for duplicates in articles_by_text.values():
        if len({_is_fake(directory) for directory, _, _ in duplicates}) == 1:
            directory, title, body = duplicates[0]
            label = Label(
                f"fakenewsnet:{directory.parent.name}/{directory.name}",
                directory.parents[1].name,
                None,
                _is_fake(directory),
            )
            posts = (_attach_profile(item, directory.parents[2] / "user_profiles") for item in _read_posts(directory))
            yield Sample(
                label,
                [Post(label.story_id, title, PLACEHOLDER_DATE), *filter_events(posts)],
                f"{title}\n{body}".strip(),
            )


def _is_fake(directory: Path) -> bool:
    if directory.parent.name not in ("fake", "real"):
        raise InputError(f"{directory} has no label: it is in neither fake/ nor real/")
    return directory.parent.name == "fake"


def _read_posts(directory: Path) -> Iterator[Item]:
    """Yield an article's posts, from either layout.

    The public downloader writes a directory of tweets. The authors' complete copies have tweets.json and replies.json.
    """
    for file in sorted(directory.glob("tweets/[!.]*.json")):
        # A tweet that shares the article is a root post, even if it replies to or quotes another tweet.
        for item in islice(read_path(file), 1):
            yield replace(item, parent_id=None) if isinstance(item, Post) else item
    for file in (directory / "tweets.json", directory / "replies.json", *sorted(directory.glob("replies/[!.]*.json"))):
        if file.exists():
            try:
                yield from _read_scraped(parse_json(file.read_bytes()), file.stem)
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                yield Unreadable(b"", f"not FakeNewsNet's tweets or replies: {error}", str(file))


def _read_scraped(content: Any, file_stem: str) -> Iterator[Item]:
    """Yield the posts in `content`, which lists them by parent tweet id. Each post may contain nested replies."""
    post_lists: list[tuple[str | None, Any]]
    if file_stem == "tweets":
        post_lists = [(None, content["tweets"])]
    elif file_stem == "replies":
        post_lists = list(content.items())
    else:
        post_lists = [(file_stem, content.get("replies", [content]) if isinstance(content, dict) else content)]
    for parent_id, posts in post_lists:  # nested replies are appended during iteration
        for fields in filter(None, posts):
            if twitter_v1.matches_payload(fields):
                yield twitter_v1.read_tweet(fields.get("retweeted_status") or fields)
                continue
            id_, author = fields.get("tweet_id") or fields["id"], fields.get("user_id") or fields.get("user")
            post = {"id": f"x:{id_}", "text": fields["text"], "created_at": fields["created_at"]}
            references = {
                "parent_id": parent_id and f"x:{parent_id}",
                "author": {"id": f"x:{author}"} if author else None,
            }
            yield msgspec.convert(post | references, Post, strict=False)
            post_lists.append((id_, (fields.get("engagement") or {}).get("tweet_replies") or []))


def _attach_profile(item: Item, profile_directory: Path) -> Item:
    if isinstance(item, Post) and item.author and item.author.followers is None:
        user_id = item.author.id.removeprefix("x:")
        if user_id.isdigit() and (file := profile_directory / f"{user_id}.json").exists():
            profile = read_object(file)
            return replace(
                item, author=twitter_v1.read_user({"id_str": user_id} | profile.get("profile_info", profile))
            )
    return item
