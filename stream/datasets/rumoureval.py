"""RumourEval 2019: Twitter and Reddit rumours, each true, false or unverified, with each reply's stance."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from threadcred.stream.datasets.samples import EventFilter, Label, Sample
from threadcred.stream.readers import pheme
from threadcred.stream.readers.decoding import read_object

_IS_FALSE_BY_VERACITY = {"true": False, "false": True}


def find_key_files(root: Path) -> list[Path]:
    """Return the answer key files. They are siblings of the thread directories, of which `root` may be one."""
    ancestors = [directory for directory in root.absolute().parents[:2] if (directory / "twitter-english").is_dir()]
    files = [file for directory in (root, *ancestors) for file in directory.glob("[!.]*-key.json")]
    return sorted([*files, *root.glob("*/[!.]*-key.json")])


def read_keys(root: Path, subtask: str) -> dict[str, str]:
    """Return labels by platform id: each post's stance if `subtask` is `a`, each thread's veracity if it is `b`."""
    keys = (read_object(file).get(f"subtask{subtask}english", {}) for file in find_key_files(root))
    return {id_: label for key in keys for id_, label in key.items()}


def read_samples(root: Path, thread_directories: Sequence[Path], filter_events: EventFilter) -> Iterator[Sample]:
    veracity = read_keys(root, "b")
    for directory in thread_directories:
        if directory.name.isdigit() and len(directory.name) > 10:
            root_id, event = pheme.get_root_id(directory), directory.parent.name
        else:
            root_id, event = f"reddit:t3_{directory.name}", "reddit"
        label = Label(root_id, event, True, _IS_FALSE_BY_VERACITY.get(veracity.get(directory.name, "")))
        yield Sample(label, list(filter_events(pheme.read_thread(directory))))
