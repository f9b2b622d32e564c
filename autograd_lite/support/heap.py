"""Holds on to a stretch of the C heap, without changing any setting of the allocator.

glibc gives free memory back to the system only from the top of its heap. So if we take many blocks and free all but
the topmost, what lies below that one stays with the process, for NumPy's arrays to reuse. Pages that are never used
take no memory. Other systems' allocators keep freed memory by themselves, and there this does nothing.
"""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from threading import Lock
from typing import Any

_SMALLEST_BLOCK, _LARGEST_BLOCK = 96 << 10, 16 << 20  # larger blocks are mapped apart from the heap

_topmost: list[int] = []
_reserving = Lock()


@cache
def _c_library() -> Any:
    if sys.platform != "linux":
        return None
    library = ctypes.CDLL(None)
    library.malloc.restype, library.malloc.argtypes = ctypes.c_void_p, [ctypes.c_size_t]
    library.free.restype, library.free.argtypes = None, [ctypes.c_void_p]
    return library


def reserve(total_bytes: int, largest_array: int) -> None:
    """Keep about `total_bytes` for arrays of up to that size, in the place of any earlier reservation."""
    if (c := _c_library()) is None or not _reserving.acquire(blocking=False):
        return
    try:
        size = min(max(largest_array, _SMALLEST_BLOCK), _LARGEST_BLOCK)
        c.free(c.malloc(size))  # once one has been freed, blocks of its size come from the heap
        blocks = sorted([*_topmost, *(c.malloc(size) or 0 for _ in range(1 + total_bytes // size))])
        _topmost[:] = [blocks.pop()]
        for block in blocks:
            c.free(block)
    finally:
        _reserving.release()
