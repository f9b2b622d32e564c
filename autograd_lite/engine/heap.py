"""Asks glibc to keep the memory that one training step frees for the next.

Left alone, it hands that memory back to the system, and each step spends up to half its time on page faults.
"""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES = 512 << 20
_LARGEST_BLOCK_IN_THE_HEAP = 32 << 20  # the most that glibc allows


def keep_freed_memory() -> None:
    if platform.system() != "Linux" or "MALLOC_TRIM_THRESHOLD_" in os.environ or platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, _LARGEST_BLOCK_IN_THE_HEAP)
    mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
