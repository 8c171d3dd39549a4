"""Child processes that are restarted when they exit, and that never outlive their parent."""

import ctypes
import logging
import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from threadcred.stream.errors import ExpectedError

log = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
STOP_TIMEOUT_SECONDS = 10.0  # longer than a service's own deadline, in `stream/shutdown.py`
MAX_RESTART_SECONDS = 30.0
_PR_SET_PDEATHSIG = 1
_allocated_ports: set[int] = set()


class StartError(ExpectedError):
    """Part of the stack did not start. The message gives the cause."""


class Process:
    """A child process. Start it from the main thread: Linux signals it when the thread that started it exits."""

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        log_file: Path | None = None,
        stop_signal: signal.Signals = signal.SIGTERM,
        **options: Any,
    ) -> None:
        """Start `command`. Its output goes to `log_file`, or is inherited if that is None. `options` go to Popen."""
        self.name = name
        self._command, self._log_file, self._stop_signal, self._options = command, log_file, stop_signal, options
        self._backoff_seconds = 0.0
        self._restart_at: float | None = None
        self.start()

    def start(self) -> None:
        prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
        parent_id = os.getpid()

        def bind_to_parent() -> None:
            if prctl:
                prctl(_PR_SET_PDEATHSIG, int(self._stop_signal))
            if os.getppid() != parent_id:  # the parent exited before `prctl`, so no signal will arrive
                os._exit(1)

        with self._log_file.open("ab") if self._log_file else nullcontext() as output:
            self.child = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C reaches only the parent, which stops the children in order
                preexec_fn=bind_to_parent,
                **self._options,
            )
        self._start_time = time.monotonic()

    def restart_if_exited(self) -> None:
        """Restart the process if it has exited, with exponential backoff after early exits. Call it often."""
        if self.child.poll() is None:
            return
        now = time.monotonic()
        if self._restart_at is None:
            exited_early = now - self._start_time < MAX_RESTART_SECONDS
            self._backoff_seconds = min(2 * self._backoff_seconds + 0.5, MAX_RESTART_SECONDS) if exited_early else 0.0
            self._restart_at = now + self._backoff_seconds
            log.warning("%s; restarting it", self.describe_exit().partition("\n")[0].removesuffix(":"))
        if now >= self._restart_at:
            self._restart_at = None
            self.start()

    def describe_exit(self) -> str:
        message = f"{self.name} ended with status {self.child.returncode}"
        if self._log_file is None:
            return message
        last_lines = self._log_file.read_text(errors="replace").splitlines()[-10:]
        return "\n".join([f"{message}; see {self._log_file}:", *last_lines])


def stop_processes(processes: Sequence[Process]) -> None:
    """Send each process its stop signal, and kill any that has not exited within STOP_TIMEOUT_SECONDS."""
    for process in processes:
        process.child.send_signal(process._stop_signal)
    deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
    for process in processes:
        try:
            process.child.wait(max(0.0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            log.warning("%s did not stop; killing it", process.name)
            process.child.kill()
            process.child.wait()


def wait_until(is_ready: Callable[[], bool], processes: Sequence[Process]) -> None:
    """Poll `is_ready`. Raises StartError if a process exits first. There is no timeout, as a download can be slow."""
    while not is_ready():
        for process in processes:
            if process.child.poll() is not None:
                raise StartError(process.describe_exit())
        time.sleep(0.2)


def run_command(name: str, command: Sequence[str | Path], **options: Any) -> None:
    """Run `command` to completion. Raises StartError, with the end of its output, if it fails."""
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
    )
    if result.returncode:
        raise StartError(f"{name} failed:\n{result.stdout.decode(errors='replace')[-2000:]}")


def is_port_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def find_free_port() -> int:
    # Below the ephemeral range, in which an outgoing connection could take the port before its server binds it.
    while (port := random.SystemRandom().randrange(15000, 32000)) in _allocated_ports or not is_port_free(port):
        pass
    _allocated_ports.add(port)
    return port
