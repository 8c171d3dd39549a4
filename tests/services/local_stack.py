"""Run `threadcred up` or `threadcred demo` as a subprocess, as a user would."""

import re
import subprocess
from contextlib import contextmanager
from typing import NamedTuple

import httpx2
import psutil

from tests.checks import COMMAND


class RunningStack(NamedTuple):
    process: subprocess.Popen
    url: str

    def get_descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def get_badge(self, id_):
        return httpx2.post(f"{self.url}/v1/badges", json={"ids": [id_]}, trust_env=False).json()["badges"][id_]


@contextmanager
def run_stack(command, home, *flags):
    arguments = [*COMMAND, command, "--home", home, "--port", "0", *flags]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            ready_line = next((line for line in process.stdout if line.startswith("Ready")), None)
            assert ready_line, "The stack ended before it was ready."
            yield RunningStack(process, re.search(r"http://[\d.:]+", ready_line)[0])
        finally:
            process.terminate()
