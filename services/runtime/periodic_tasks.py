"""Periodic background threads. An error ends neither the thread nor its process."""

import logging
import time
from collections.abc import Callable
from threading import Thread

from kafka.errors import KafkaError
from sqlalchemy.exc import DBAPIError

from threadcred.stream.database import summarize_error
from threadcred.stream.errors import InputError

log = logging.getLogger(__name__)


def start_periodic_task(name: str, task: Callable[[], object], interval_seconds: float) -> None:
    """Call `task` forever in a daemon thread called `name`, sleeping `interval_seconds` after each call or error."""

    def run_forever() -> None:
        while True:
            try:
                task()
            except (DBAPIError, KafkaError, InputError) as error:
                log.warning(
                    "%s: %s; trying again", name, summarize_error(error) if isinstance(error, DBAPIError) else error
                )
            except Exception:
                log.exception("%s failed; trying again", name)
            time.sleep(interval_seconds)

    Thread(target=run_forever, name=name, daemon=True).start()
