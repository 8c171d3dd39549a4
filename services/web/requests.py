"""The per-request transaction, and validated types for request fields."""

from collections.abc import AsyncIterator, Iterator
from typing import Annotated

from fastapi import Depends, Request
from pydantic import AfterValidator, Field, StringConstraints
from sqlalchemy import Connection

from threadcred.stream.events import MAX_COUNT, sanitize_text
from threadcred.stream.links import MAX_RAW_URL_LENGTH

# Some requests with a transaction use a second connection, and the engine's pool has 15.
MAX_CONCURRENT_TRANSACTIONS = 7


async def _acquire_transaction_slot(request: Request) -> AsyncIterator[None]:
    """Limit concurrent transactions by waiting in the event loop.

    Waiting for a connection blocks a thread, which could starve the requests that hold one and need a thread to finish.
    """
    async with request.app.state.transaction_semaphore:
        yield


def _begin_transaction(
    request: Request, _: Annotated[None, Depends(_acquire_transaction_slot, scope="function")]
) -> Iterator[Connection]:
    with request.app.state.engine.begin() as connection:
        yield connection


# Commits before the response is sent, so a client can read its own writes.
Database = Annotated[Connection, Depends(_begin_transaction, scope="function")]

ShortText = Annotated[str, StringConstraints(strip_whitespace=True, max_length=200), AfterValidator(sanitize_text)]
LongText = Annotated[str, StringConstraints(strip_whitespace=True, max_length=2000), AfterValidator(sanitize_text)]
IdOrUrl = Annotated[
    str, StringConstraints(max_length=MAX_RAW_URL_LENGTH), AfterValidator(sanitize_text)
]  # an id or a URL
NonNegativeInteger = Annotated[int, Field(ge=0, le=MAX_COUNT)]
