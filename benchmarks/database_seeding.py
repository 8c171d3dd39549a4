"""Populate a large database quickly: copy a sample's rows in SQL, and generate fact-checks from LIAR's statements."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import Engine, Table, text

from benchmarks import data
from threadcred.services.badges.store import badges
from threadcred.services.dashboard.system_metrics import vitals
from threadcred.services.factchecks.claimreview import ParsedCheck
from threadcred.services.factchecks.tables import indexed_stories
from threadcred.services.factchecks.verdicts import Verdict
from threadcred.stream.datasets import networks
from threadcred.stream.graph import tables

ID_SUFFIX = "first"  # the id suffix of the posts to copy
MATCH_BACKLOG_QUERY = "SELECT (SELECT count(*) FROM inbox) + (SELECT count(*) FROM verdicts WHERE NOT spread)"


def replicate_rows(engine: Engine, story_copies: int, reply_copies: int) -> None:
    """Insert `story_copies` copies of each root, and `reply_copies` copies of each reply."""

    def build_copy_statement(table: Table, key: str, copy_count: int, condition: str = "true") -> str:
        expressions = {name: f"{name} || '-' || n" for name in (key, "parent_id", "anchor_id", "story_id", "author_id")}
        expressions["hash"] = "encode(sha256((id || '-' || n)::bytea), 'hex')"
        values = ", ".join(expressions.get(column.name, column.name) for column in table.c)
        source = f"{table.name}, generate_series(1, {copy_count}) n WHERE {key} LIKE '%{ID_SUFFIX}' AND {condition}"
        return f"INSERT INTO {table.name} ({', '.join(table.c.keys())}) SELECT {values} FROM {source}"

    with engine.begin() as connection:
        for statement in (
            build_copy_statement(tables.posts, "id", story_copies, "anchor_id IS NULL"),
            build_copy_statement(tables.posts, "id", reply_copies, "anchor_id IS NOT NULL"),
            build_copy_statement(tables.stories, "id", story_copies),
            build_copy_statement(badges, "id", story_copies),
            build_copy_statement(indexed_stories, "story_id", story_copies),
            # A week of system metrics.
            f"""INSERT INTO {vitals.name} SELECT date_bin('5 min', now(), 'epoch') - n * interval '5 min', measured
                FROM (SELECT measured FROM vitals ORDER BY at DESC LIMIT 1) latest, generate_series(1, 2000) n
                ON CONFLICT DO NOTHING""",
        ):
            connection.execute(text(statement))


def generate_fact_checks(count: int) -> Iterator[ParsedCheck]:
    with tempfile.TemporaryDirectory() as directory:
        shutil.unpack_archive(data.DATA_DIRECTORY / "liar.tar.xz", directory, filter="data")
        liar = networks.load_network(Path(directory) / "liar")
    assert liar
    for index in range(count):
        pass_index, row = divmod(index, len(liar.articles))
        claim, is_false, _ = liar.articles[row]
        url = f"https://checks.example/{index}"
        yield ParsedCheck(
            Verdict("false" if is_false else "true", f"{claim} ({pass_index})", "", url, "Checks"), [f"x:{index}"]
        )


def vacuum_and_checkpoint(engine: Engine) -> None:
    """Run the vacuum and checkpoint that Postgres would already have run if the database had grown gradually."""
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        for statement in ("VACUUM ANALYZE", "CHECKPOINT"):
            connection.execute(text(statement))
