"""PHEME's labels: rumour or non-rumour from the directory name, and veracity from the journalists' annotation."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from threadcred.stream.datasets.samples import EventFilter, Label, Sample
from threadcred.stream.errors import InputError
from threadcred.stream.readers import pheme
from threadcred.stream.readers.decoding import read_object


def read_samples(thread_directories: Sequence[Path], filter_events: EventFilter) -> Iterator[Sample]:
    for directory in thread_directories:
        yield Sample(read_label(directory), list(filter_events(pheme.read_thread(directory))))


def read_label(directory: Path) -> Label:
    """Read a thread's label. Raises InputError for a `directory` outside PHEME's layout or an invalid annotation."""
    class_directory = directory.absolute().parent
    if class_directory.name not in ("rumours", "non-rumours"):
        raise InputError(f"{directory} has no label: it is in neither rumours/ nor non-rumours/; give --labels")
    is_rumour = class_directory.name == "rumours"
    annotation = directory / "annotation.json"
    fields = read_object(annotation) if is_rumour and annotation.exists() else {}
    # The flags are strings in some threads and numbers in others.
    is_false, is_true = (str(fields.get(key)) == "1" for key in ("misinformation", "true"))
    event = class_directory.parent.name.removesuffix("-all-rnr-threads")
    claim = str(fields.get("category") or "").strip() or None
    return Label(pheme.get_root_id(directory), event, is_rumour, is_false if is_false != is_true else None, claim)
