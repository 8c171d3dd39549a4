"""Performance settings for the interpreter, the garbage collector and glibc's allocator."""

import atexit
import ctypes
import gc
import os
import platform
import sys
from types import ModuleType
from typing import cast

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def configure_process() -> None:
    # torch's threads busy-wait by default, which is many times slower once any core is busy.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # An import or a batch allocates many small objects, so the default threshold would trigger frequent collections.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # the collection at exit would take a second once torch is loaded
    # No model is compiled, but torch imports Triton if it can. That takes 60 MB, and at exit Triton reports frozen
    # objects as leaks. A None entry makes the import fail, as it does on the platforms that have no Triton.
    sys.modules.setdefault("triton", cast(ModuleType, None))


def configure_before_loading() -> None:
    """Configure the allocator for loading a model. Call `configure_after_loading` once it is loaded."""
    if _GLIBC:
        # By default each thread has an arena, whose freed memory the others cannot reuse. That costs a scorer 150 MB.
        _GLIBC.mallopt(_M_ARENA_MAX, 1)
        # Allocate weights with mmap. On the heap, the discarded float32 copies would fragment it.
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 2**18)


def limit_to_one_thread() -> None:
    """Default OpenMP and the tokenizers to one thread. Call it before torch and numpy are imported."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")


def configure_after_loading() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)
        # Reuse heap memory for tensors, as page faults are slow. The few over 8 MiB use mmap and do not grow the heap.
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 2**23)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 2**26)
    # Each call to Postgres or torch releases the GIL, and by default would wait 5 ms to reacquire it.
    sys.setswitchinterval(0.0002)
    gc.freeze()
