"""Compare the CPU time of a short and a long input. Other processes do not add to CPU time."""

import re
import signal
import time
from collections import deque

from tests.patterns.inputs import generate_inputs

SHORT_COUNT, LONG_COUNT = 256, 4096
# For 16 times the input, linear time grows 16 times and quadratic time 256 times.
MAX_RATIO = 64
# Quadratic time is 8 million steps at LONG_COUNT, which no machine runs in less.
NEGLIGIBLE_SECONDS = 0.003
TIMEOUT_SECONDS = 2
ATTEMPTS = 3


def find_superlinear_input(use, measure):
    """Describe the first superlinear input, or return None. `measure(use, text)` returns CPU seconds."""
    for candidate in generate_inputs(use.source, use.flags):
        short_seconds = long_seconds = float("inf")
        for _ in range(ATTEMPTS):  # noise only adds time, so the minimum is kept
            long_seconds = min(long_seconds, measure(use, candidate.build_text(LONG_COUNT)))
            if long_seconds < NEGLIGIBLE_SECONDS:
                break
            short_seconds = min(short_seconds, measure(use, candidate.build_text(SHORT_COUNT)))
            if long_seconds >= TIMEOUT_SECONDS:
                return _describe_failure(use, candidate, f"exceeds {TIMEOUT_SECONDS} s at n={LONG_COUNT}")
            if long_seconds < MAX_RATIO * short_seconds:
                break
        else:
            times = (
                f"{short_seconds * 1000:.2f} ms at n={SHORT_COUNT} and {long_seconds * 1000:.0f} ms at n={LONG_COUNT}"
            )
            return _describe_failure(use, candidate, f"takes {times}")
    return None


def _describe_failure(use, candidate, result):
    return f"{use.location}: {use.method} is superlinear\n  pattern: {use.source}\n  input:   {candidate}\n  {result}"


def measure_python_pattern(use, text):
    """A CPU timer interrupts the match after TIMEOUT_SECONDS."""
    method = getattr(re.compile(use.source, use.flags), use.method)
    previous_handler = signal.signal(signal.SIGPROF, _raise_timeout)
    start = time.thread_time()
    try:
        signal.setitimer(signal.ITIMER_PROF, TIMEOUT_SECONDS)
        result = method(text)
        if use.method == "finditer":
            deque(result, maxlen=0)
        return time.thread_time() - start
    except TimeoutError:
        return TIMEOUT_SECONDS
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous_handler)


def _raise_timeout(*_):
    raise TimeoutError
