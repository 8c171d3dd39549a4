"""List, retry and drop dead letters. A retry can succeed after a new mapping file or a later release."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from sqlalchemy import Connection, Engine, Row, delete, func, select, tuple_

from threadcred.stream.database import run_transaction
from threadcred.stream.events import MAX_COUNT, Event, Unreadable
from threadcred.stream.ingest import dead_letters
from threadcred.stream.ingest.dead_letters import dead_letters_table
from threadcred.stream.ingest.store import get_deleted_ids, store_events
from threadcred.stream.readers.payloads import Formats, read_document
from threadcred.stream.records import Record

PAGE_SIZE = 100
PAGE_BYTES = 16 * 2**20  # of payloads; the last row of a page may exceed it
PREVIEW_BYTES = 300


def iter_pages(engine: Engine, id_prefix: str = "") -> Iterator[list[Row[Any]]]:
    """Yield pages of the unerased dead letters whose id starts with `id_prefix`, oldest first."""
    order = (dead_letters_table.c.received_at, dead_letters_table.c.sha256)
    min_digest, max_digest = (bytes.fromhex(id_prefix.ljust(64, digit)) for digit in "0f")
    preceding_bytes = func.sum(func.length(dead_letters_table.c.payload)).over(order_by=order, rows=(None, -1))
    selected = select(dead_letters_table, func.coalesce(preceding_bytes, 0).label("preceding_bytes"))
    selected = selected.where(
        dead_letters_table.c.payload.is_not(None), dead_letters_table.c.sha256.between(min_digest, max_digest)
    )
    remaining = selected = selected.order_by(*order).limit(PAGE_SIZE)
    while True:
        rows = remaining.subquery()
        query = select(rows).where(rows.c.preceding_bytes < PAGE_BYTES).order_by(rows.c.received_at, rows.c.sha256)
        with engine.connect() as connection:
            if not (page := list(connection.execute(query))):
                return
        yield page
        remaining = selected.where(tuple_(*order) > (page[-1].received_at, page[-1].sha256))


def get_newest_page(connection: Connection, page: int) -> tuple[list[Row[Any]], bool]:
    """Return page number `page`, newest first, with a `preview` of each payload, and whether older rows exist."""
    columns = [column for column in dead_letters_table.c if column.name not in ("payload", "names")]
    query = select(*columns, func.substring(dead_letters_table.c.payload, 1, PREVIEW_BYTES).label("preview"))
    query = query.where(dead_letters_table.c.payload.is_not(None)).order_by(
        dead_letters_table.c.received_at.desc(), "sha256"
    )
    rows: list[Any] = list(connection.execute(query.offset(min(page * PAGE_SIZE, MAX_COUNT)).limit(PAGE_SIZE + 1)))
    return rows[:PAGE_SIZE], len(rows) > PAGE_SIZE


def retry_page(engine: Engine, page: list[Row[Any]], formats: Formats) -> Counter[str]:
    """Parse `page` again and store its events. Rows that are still unreadable remain, with their reason.

    Returns the row counts under the keys `read` and `kept`.
    """
    events: list[Event] = []
    parsed_rows, rejected = [], []
    for row in page:
        items = [] if row.truncated else list(read_document(row.payload, "", formats))
        unreadable = [item for item in items if isinstance(item, Unreadable)]
        if len(unreadable) < len(items):
            parsed_rows.append(row)
            events += [item for item in items if isinstance(item, Event)]
            rejected += [(Record(row.topic, row.partition, row.offset, b""), item) for item in unreadable]
    store_events(engine, events)

    def replace_rows(connection: Connection) -> set[str]:
        drop_page(connection, parsed_rows)
        return dead_letters.write_dead_letters(connection, rejected, formats.mapping)

    candidate_ids = run_transaction(engine, replace_rows)
    run_transaction(
        engine, partial(dead_letters.erase_payloads, deleted_ids=get_deleted_ids(events), candidate_ids=candidate_ids)
    )
    return Counter(read=len(parsed_rows), kept=len(page) - len(parsed_rows))


def drop_page(connection: Connection, page: list[Row[Any]]) -> None:
    connection.execute(delete(dead_letters_table).where(dead_letters_table.c.sha256.in_([row.sha256 for row in page])))
