"""Input posts for the benchmarks: PHEME by default, or those that --data names."""

import os
import random
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path

import click
from msgspec.structs import replace

from threadcred.stream.events import Author, Post
from threadcred.stream.graph.memory import resolve_story_ids
from threadcred.stream.readers.files import read_path

DATA_DIRECTORY = Path(os.environ.get("THREADCRED_DATA") or Path(__file__).parents[2] / "shared" / "data")


def _load_posts(_: click.Context, __: click.Parameter, path: Path) -> list[Post]:
    """Read the posts at `path` and return them in chronological order, as a feed would deliver them."""
    with tempfile.TemporaryDirectory() as directory:
        if path.is_file() and tarfile.is_tarfile(path):
            with tarfile.open(path) as archive:
                archive.extractall(directory, filter="data")
            path = Path(directory)
        posts = {item.id: item for item in read_path(path) if isinstance(item, Post)}
    return sorted(posts.values(), key=lambda post: post.created_at)


posts_option = click.option(
    "--data",
    "posts",
    type=click.Path(exists=True, path_type=Path),
    default=DATA_DIRECTORY / "pheme.tar.xz",
    callback=_load_posts,
    help="Threads that `threadcred produce` reads, or a tar archive of them. By default $THREADCRED_DATA/pheme.tar.xz.",
)


def select_replies(posts: Sequence[Post]) -> list[Post]:
    return [post for post in posts if post.anchor_id]


def sample_stories(posts: Sequence[Post], story_count: int) -> list[Post]:
    """Return the posts of `story_count` whole stories, sampled with a fixed seed."""
    story_id_by_post = resolve_story_ids(posts)
    root_ids = sorted(set(story_id_by_post.values()))
    sampled_ids = set(random.Random(0).sample(root_ids, min(story_count, len(root_ids))))
    return [post for post in posts if story_id_by_post.get(post.id) in sampled_ids]


def copy_with_suffix(posts: Sequence[Post], suffix: str) -> Iterator[Post]:
    """Yield copies of `posts` with `suffix` appended to every id and author, and to the text so that caches miss."""
    for post in posts:
        yield replace(
            post,
            id=post.id + suffix,
            parent_id=post.parent_id and post.parent_id + suffix,
            root_id=post.root_id and post.root_id + suffix,
            author=post.author and replace(post.author, id=post.author.id + suffix),
            aliases=post.aliases and [alias + suffix for alias in post.aliases],
            text=f"{post.text} {suffix}",
        )


def build_thread(posts: Sequence[Post], root_id: str, length: int) -> list[Post]:
    """Build a root and `length` replies, each with a distinct author and text, so that none is filtered as a flood."""
    root = next(post for post in posts if post.anchor_id is None)
    step = (posts[-1].created_at - root.created_at) / len(posts)
    return [replace(root, id=root_id)] + [
        Post(
            f"{root_id}-{n}",
            f"{post.text} {root_id}{n}",
            root.created_at + n * step,
            root_id,
            author=Author(f"{root_id}-{n}", n),
        )
        for n, post in zip(range(1, length + 1), cycle(select_replies(posts)))
    ]
