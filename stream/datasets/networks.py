"""AA-HGNN's data sets: labelled articles, each with its creator, and its subjects or the users who shared it."""

import csv
import io
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from threadcred.stream.errors import InputError
from threadcred.stream.readers.decoding import read_object

# The paper's two classes.
_LIAR_LABELS = dict.fromkeys(("pants-fire", "false", "barely-true"), True)
_LIAR_LABELS |= dict.fromkeys(("half-true", "mostly-true", "true"), False)
_LIAR_FILES = ("train.tsv", "valid.tsv", "test.tsv")
_LIAR_COLUMN_COUNT = 14
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"(?:[^"\t]|"")*"(?![^\t\n])')


class Article(NamedTuple):
    text: str
    false: bool
    neighbors: dict[str, list[str]]  # neighbor names, by node type


class NewsNetwork(NamedTuple):
    name: str
    articles: list[Article]
    profiles: dict[str, str]  # profile text, by creator name


def load_network(path: Path) -> NewsNetwork | None:
    """Load LIAR or FakeNewsNet's 2017 release, or return None if `path` is neither.

    Raises InputError if the data set is malformed.
    """
    if (path / _LIAR_FILES[0]).is_file():
        return _read_liar(path)
    # That release has PolitiFact too, which is read only if `path` is its directory.
    directories = (path, path / "BuzzFeed", path / "Data" / "BuzzFeed")
    return next(
        (_read_fakenewsnet_2017(directory) for directory in directories if (directory / "News.txt").is_file()), None
    )


def _read_liar(directory: Path) -> NewsNetwork:
    """Read LIAR. Columns 9 to 13 are never read: they count the speaker's ratings, including this row's label."""
    articles, profiles = [], {}
    for file in (directory / name for name in _LIAR_FILES if (directory / name).exists()):
        for line, cells in _read_tsv_rows(file):
            if (
                len(cells) < _LIAR_COLUMN_COUNT
                or any(cells[_LIAR_COLUMN_COUNT:])
                or cells[1].lower() not in _LIAR_LABELS
            ):
                raise InputError(
                    f"{file}:{line}: a row needs {_LIAR_COLUMN_COUNT} columns between tabs, the second a rating"
                )
            _, label, statement, subjects, speaker, *profile = cells[:8]
            profiles[speaker.lower()] = " ".join(profile)
            neighbors = {"creator": [speaker], "subject": subjects.split(","), "venue": [cells[13]]}
            articles.append(Article(statement, _LIAR_LABELS[label.lower()], _normalize_neighbors(neighbors)))
    return NewsNetwork("LIAR", articles, profiles)


def _read_fakenewsnet_2017(directory: Path) -> NewsNetwork:
    names, users_by_article = (directory / "News.txt").read_text("utf-8-sig").split(), defaultdict(list)
    shares_file = next(directory.glob("*NewsUser.txt"), directory / "BuzzFeedNewsUser.txt")
    for line, cells in _read_tsv_rows(shares_file):
        if len(cells) < 2 or not (cells[0].isdecimal() and 0 < int(cells[0]) <= len(names) and cells[1]):
            raise InputError(f"{shares_file}:{line}: a row needs the number of a line in News.txt, a tab, and a user")
        users_by_article[int(cells[0])].append(cells[1])
    articles = []
    for article_number, name in enumerate(names, 1):
        is_fake = "_Fake_" in name
        content = read_object(directory / f"{'Fake' if is_fake else 'Real'}NewsContent" / f"{name}-Webpage.json")
        publisher = urlsplit(str(content.get("source") or "")).netloc.removeprefix("www.")
        text = f"{content.get('title') or ''}\n{content.get('text') or ''}"
        articles.append(
            Article(
                text, is_fake, _normalize_neighbors({"creator": [publisher], "user": users_by_article[article_number]})
            )
        )
    return NewsNetwork(directory.resolve().name, articles, {})


def _read_tsv_rows(file: Path) -> list[tuple[int, list[str]]]:
    """Return the line number and cells of each non-empty row. Neither data set has a header."""
    content = file.read_text("utf-8-sig")
    # As published, quotation marks are literal, and some are never closed. A spreadsheet quotes only whole cells.
    is_quoted = '"' not in _QUOTED_CELL.sub("", content)
    reader = csv.reader(
        io.StringIO(content), delimiter="\t", quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    )
    rows = [(reader.line_num, cells) for row in reader if any(cells := [cell.strip() for cell in row])]
    if not rows:
        raise InputError(f"{file} is empty")
    return rows


def _normalize_neighbors(neighbors: dict[str, list[str]]) -> dict[str, list[str]]:
    return {
        node_type: [name.strip().lower() for name in names if name.strip()] for node_type, names in neighbors.items()
    }
