"""Read a directory that contains one thread, as in both PHEME layouts and in RumourEval."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from threadcred.stream.events import Delete, Item, Post
from threadcred.stream.readers.payloads import read_document

_SOURCE_DIRECTORIES = ("source-tweets", "source-tweet")
_REPLY_DIRECTORIES = ("reactions", "replies")
_METADATA_FILES = ("annotation.json", "structure.json", "raw.json", "retweets.json")


def is_thread(directory: Path) -> bool:
    return any((directory / name).is_dir() for name in _SOURCE_DIRECTORIES)


def read_thread(directory: Path) -> Iterator[Item]:
    """Yield the source tweet, then its replies. `root_id` comes from `directory`, as many parents are missing."""
    root = get_root_id(directory)
    for item in _read_tweets(_list_source_files(directory)):
        if isinstance(item, Post | Delete) and not item.post_id.startswith("x:"):
            root = item.post_id  # RumourEval has Reddit threads in the same layout
        # A source tweet that replies to a tweet outside the data set is still its thread's root.
        yield replace(item, parent_id=None) if isinstance(item, Post) else item
    for item in _read_tweets([file for name in _REPLY_DIRECTORIES for file in _list_json_files(directory / name)]):
        if not isinstance(item, Post):
            yield item
        elif item.id != root:  # reactions/ may repeat the source tweet
            yield replace(item, root_id=root)


def find_extra_files(directory: Path) -> list[Path]:
    """Return the files of a thread that are neither its posts nor the publishers' metadata."""
    top_level_paths = [path for path in directory.glob("[!.]*") if path.name not in _METADATA_FILES and path.is_file()]
    post_paths = [
        path for name in (*_SOURCE_DIRECTORIES, *_REPLY_DIRECTORIES) for path in (directory / name).glob("[!.]*")
    ]
    return sorted(
        [path for path in top_level_paths if path.suffix != ".dat"]
        + [path for path in post_paths if path.suffix != ".json"]
    )


def get_root_id(directory: Path) -> str:
    # The source tweet's file name is its id, even if the directory has been renamed.
    return f"x:{next((file.stem for file in _list_source_files(directory)), directory.absolute().name)}"


def _list_source_files(directory: Path) -> list[Path]:
    return [file for name in _SOURCE_DIRECTORIES for file in _list_json_files(directory / name)]


def _list_json_files(directory: Path) -> list[Path]:
    # The publisher's archive contains a macOS "._" metadata file for each data file.
    return sorted(directory.glob("[!.]*.json"))


def _read_tweets(files: list[Path]) -> Iterator[Item]:
    for file in files:
        # Only the first item: a quoted tweet is not in this thread, and a nested Reddit reply has its own file.
        yield from islice(read_document(file.read_bytes(), str(file)), 1)
