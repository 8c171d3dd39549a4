"""Detect which data set a path contains, and load it."""

from pathlib import Path

from threadcred.stream.datasets import fakenewsnet, labels_file, pheme, rumoureval
from threadcred.stream.datasets.samples import EventFilter, Sample, has_root_post
from threadcred.stream.errors import InputError
from threadcred.stream.readers.files import read_path, walk_directories
from threadcred.stream.readers.payloads import DEFAULT_FORMATS, Formats
from threadcred.stream.readers.pheme import is_thread


def load_dataset(
    path: Path, filter_events: EventFilter, labels: Path | None = None, formats: Formats = DEFAULT_FORMATS
) -> list[Sample]:
    """Load the labelled samples at `path`. `labels` is a CSV file of labels for user-supplied events.

    Raises InputError if `path` is not a labelled data set.
    """
    if labels:
        return list(labels_file.read_samples(filter_events(read_path(path, formats, exclude=[labels])), labels))
    directories = list(walk_directories(path)) if path.is_dir() else []
    thread_directories = [directory for directory, _ in directories if is_thread(directory)]
    article_directories = [directory for directory, files in directories if fakenewsnet.CONTENT_FILE in files]
    if thread_directories and article_directories:
        raise InputError(f"{path} holds both threads and articles; give one data set at a time")
    if article_directories:
        samples = fakenewsnet.read_samples(article_directories, filter_events)
    elif thread_directories:
        samples = (
            rumoureval.read_samples(path, thread_directories, filter_events)
            if rumoureval.find_key_files(path)
            else pheme.read_samples(thread_directories, filter_events)
        )
    else:
        raise InputError(f"{path} is not a PHEME, RumourEval or FakeNewsNet directory; for other events, give --labels")
    # Deduplicate by story id: a repeated thread could be in both the training set and the test set.
    return list({sample.label.story_id: sample for sample in samples if has_root_post(sample)}.values())
