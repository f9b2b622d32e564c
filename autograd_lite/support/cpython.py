"""Keeps the process's memory management from slowing large jobs down."""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES = 512 << 20
_LARGEST_BLOCK_IN_THE_HEAP = 32 << 20  # the most that glibc allows


def keep_freed_memory() -> None:
    """Left alone, glibc hands back what a training step frees, and the next spends half its time on page faults."""
    if platform.system() != "Linux" or "MALLOC_TRIM_THRESHOLD_" in os.environ or platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, _LARGEST_BLOCK_IN_THE_HEAP)
    mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)


@contextmanager
def without_collecting() -> Iterator[None]:
    """While work on a large graph piles up objects, Python would search them all for cycles many times over."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
