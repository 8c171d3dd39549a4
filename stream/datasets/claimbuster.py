"""ClaimBuster: debate sentences, each labelled as check-worthy or not."""

from pathlib import Path

from threadcred.stream.errors import InputError
from threadcred.stream.readers.tables import read_rows


def read_labels(path: Path) -> dict[str, bool]:
    """Map each sentence to whether it is check-worthy. `path` is a CSV file or a directory of CSV files.

    Raises InputError unless both classes are present.
    """
    files = sorted(path.rglob("[!.]*.csv")) if path.is_dir() else [path]
    labels = {row["text"]: row["verdict"] == "1" for file in files for _, row in read_rows(file, ("text", "verdict"))}
    if len(set(labels.values())) < 2:
        raise InputError(f"{path} needs ClaimBuster's CSV files, with sentences of verdict 1 and of other verdicts")
    return labels
