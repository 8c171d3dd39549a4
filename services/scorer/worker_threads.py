"""Scoring runs in parallel worker threads, because its operations are too small for torch to use every core."""

from contextlib import AbstractContextManager

import torch

from threadcred.models.encoders.cpu_threads import limit_torch_threads

WORKER_THREAD_COUNT = 2


def divide_torch_threads() -> AbstractContextManager[None]:
    """Return a context in which each new thread gets one worker thread's share of torch's CPU threads."""
    return limit_torch_threads(max(1, torch.get_num_threads() // WORKER_THREAD_COUNT))
