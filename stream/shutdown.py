"""A shutdown deadline. Without it, a thread blocked on Postgres or Kafka would keep the process alive indefinitely."""

import logging
import os
import sys
from threading import Timer
from typing import NoReturn

log = logging.getLogger(__name__)

SHUTDOWN_TIMEOUT_SECONDS = 5.0


def schedule_exit(status: int) -> None:
    """Exit with `status` unless the process has ended within the timeout. Every service tolerates an abrupt exit."""

    def force_exit() -> None:
        log.warning("Shutdown did not finish in %d seconds; exiting", SHUTDOWN_TIMEOUT_SECONDS)
        os._exit(status)

    timer = Timer(SHUTDOWN_TIMEOUT_SECONDS, force_exit)
    timer.daemon = True
    timer.start()


def exit_process(status: int) -> NoReturn:
    """Like `sys.exit`, with the deadline."""
    schedule_exit(status)
    sys.exit(status)
