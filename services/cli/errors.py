"""Map expected failures to a message on stderr and exit code 1. Click exits with 2 for a usage error."""

import logging
import re
from typing import Any

import click

from threadcred.models.errors import ModelInputError
from threadcred.stream.errors import ExpectedError

_EXTRAS = {  # the extra that each command needs; the default is `all`
    **{name: name for name in ("api", "connect", "desk", "evaluate", "ingest")},
    **dict.fromkeys(("scorer", "score", "train", "retrain"), "scorer"),
    **dict.fromkeys(("extension", "backup", "restore"), "local"),
}


class _ConnectionErrorHandler(logging.Handler):
    """Keeps kafka-python's last connection error, such as a wrong password. The client itself raises only a timeout."""

    last_error = ""

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if self.last_error and "timed out" in message:
            return  # the last attempt gets only the remaining time, so an earlier error is more informative
        if "Connection lost" in message or "Connection failed" in message:
            self.last_error = re.split("Connection (?:lost|failed): ", message)[-1]
            if self.last_error.endswith("socket disconnected"):  # a broker disconnects on wrong credentials or protocol
                self.last_error += "; check the username, the password and --kafka-protocol"


KAFKA_ERROR_HANDLER = _ConnectionErrorHandler(logging.ERROR)


class ErrorReportingGroup(click.Group):
    """Converts an expected failure to a ClickException. Any other exception propagates with its traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError, click.ClickException, click.Abort, click.exceptions.Exit:
            raise
        except Exception as error:
            if message := _format_user_error(error, ctx.invoked_subcommand or ""):
                raise click.ClickException(message) from error
            raise


def _format_user_error(error: Exception, command: str) -> str | None:
    """Return a message for an error that the user can fix, or None for a bug, which keeps its traceback."""
    from kafka.errors import KafkaError
    from sqlalchemy.exc import DBAPIError

    from threadcred.stream.database import summarize_error

    # A missing submodule is a bug, or an incompatible library: no extra would install it.
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        extra = _EXTRAS.get(command, "all")
        return f"this command needs {error.name}; install ThreadCred with its `{extra}` extra"
    if isinstance(error, DBAPIError):
        advice = (
            "; start it, or check --database-url or --home" if "connection failed" in summarize_error(error) else ""
        )
        return f"Postgres: {summarize_error(error)}{advice}"
    if isinstance(error, KafkaError):
        advice = "; start it, or check --brokers or --home" if "bootstrap" in str(error) else ""
        return (
            f"Kafka: {error}"
            + (f" ({KAFKA_ERROR_HANDLER.last_error})" if KAFKA_ERROR_HANDLER.last_error else "")
            + advice
        )
    expected_types = ExpectedError | ModelInputError | OSError | UnicodeDecodeError
    return str(error) if isinstance(error, expected_types) else None
