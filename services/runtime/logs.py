"""Service logging: JSON lines, or plain text on a terminal. Neither format includes the text of a post."""

import json
import logging
import sys
import threading
import traceback
from datetime import UTC, datetime
from pathlib import Path
from types import TracebackType

SERVICE_COMMANDS = ("ingest", "scorer", "desk", "api", "connect")
RATE_LIMIT_SECONDS = 10


def describe_error(error: BaseException) -> str:
    """Return the type and source location of `error`. Its message is omitted, as it may quote a post."""
    locations = (
        f" at {Path(frame.filename).name}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)
    )
    return type(error).__name__ + "".join(list(locations)[-1:])


class _LogFormatter(logging.Formatter):
    def __init__(self, command: str | None, as_json: bool) -> None:
        super().__init__()
        self._command, self._as_json = command, as_json

    def format(self, record: logging.LogRecord) -> str:
        created_at, message = datetime.fromtimestamp(record.created, UTC), record.getMessage()
        error_fields = {}
        if record.exc_info and (error := record.exc_info[1]):
            error_fields = {"error": describe_error(error), "stack": "".join(traceback.format_tb(error.__traceback__))}
        if not self._as_json:
            return "\n".join([f"{created_at.astimezone():%H:%M:%S} {self._command}: {message}", *error_fields.values()])
        fields = {"time": created_at.isoformat(timespec="milliseconds"), "level": record.levelname.lower()}
        return json.dumps(fields | {"service": self._command, "logger": record.name, "message": message} | error_fields)


class _RateLimitFilter(logging.Filter):
    """Rate-limits aiokafka's messages by call site. In an outage, it repeats them a hundred times a second."""

    def __init__(self) -> None:
        super().__init__()
        self._next_log_times: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name.startswith("aiokafka"):
            if record.created < self._next_log_times.get(call_site := (record.pathname, record.lineno), 0):
                return False
            self._next_log_times[call_site] = record.created + RATE_LIMIT_SECONDS
        return True


def configure_logging(command: str | None) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_LogFormatter(command, as_json=command in SERVICE_COMMANDS and not sys.stderr.isatty()))
    handler.addFilter(_RateLimitFilter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("threadcred").setLevel(logging.INFO)
    if command in SERVICE_COMMANDS:
        logging.captureWarnings(True)
        sys.excepthook = _log_unhandled_exception
        threading.excepthook = lambda arguments: _log_unhandled_exception(
            arguments.exc_type, arguments.exc_value, arguments.exc_traceback
        )


def _log_unhandled_exception(_: type[BaseException], error: BaseException | None, __: TracebackType | None) -> None:
    logging.getLogger("threadcred").critical("Stopped by an unhandled exception", exc_info=error)
