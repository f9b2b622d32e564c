"""Where CPython and NumPy keep the fields of their objects. Rely on none of it unless `layout_is_as_expected()`."""

import ctypes
import sys
import sysconfig
import threading
import weakref
from collections import deque
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

_HEADER = object.__basicsize__
TYPE, FIRST_ITEM = _HEADER - 8, tuple.__basicsize__
# A free-threaded Python counts the references of the thread that made an object apart from those of all other threads.
# The second count lies above two bits of flags.
REFERENCE_COUNT, SHARED_COUNT = (12, 16) if sysconfig.get_config_var("Py_GIL_DISABLED") else (0, None)
# PyArrayObject_fields. A float or a NumPy scalar holds its number where an array holds its data pointer.
DATA, NDIM, DIMENSIONS, BASE, DTYPE, FLAGS, WEAK_REFERENCES = (_HEADER + at for at in (0, 8, 16, 32, 40, 48, 56))
SCALAR_TYPE, BYTE_ORDER = _HEADER, _HEADER + 10  # PyArray_Descr
C_CONTIGUOUS, WRITEABLE = 0x1, 0x400
SWAPPED = ord(">" if np.little_endian else "<")
HOLDERS_OF_A_FREE_ARRAY = 2  # a compiled function's workspace, and the tuple of arguments
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9  # a `class` statement sets only the second of these flags


def is_written_in_c(cls: type) -> bool:
    return cls.__flags__ & (_IMMUTABLE_TYPE | _HEAP_TYPE) != _HEAP_TYPE


def has_hidden_state(item: object) -> bool:
    """Whether its class, or one of its bases, is written in C and so keeps more than its attributes show."""
    in_c = filter(is_written_in_c, type(item).__mro__)
    return any(cls.__basicsize__ > _HEADER and cls is not SimpleNamespace for cls in in_c)


def _counts_other_threads(offset: int) -> bool:
    item, holder = np.ones(1), list[object]()
    count = ctypes.c_int64.from_address(id(item) + offset)
    before, thread = count.value >> 2, threading.Thread(target=lambda: holder.append(item))
    thread.start()
    thread.join()
    return (before, count.value >> 2) == (0, 1)


@cache
def layout_is_as_expected() -> bool:
    """Whether each constant above finds what it should in real objects."""
    if sys.implementation.name != "cpython" or sys.maxsize < 2**32 or np.ndarray.__basicsize__ < WEAK_REFERENCES + 8:
        return False

    def holds(item: object, offset: int, expected: float, kind: Any = ctypes.c_int64) -> bool:
        return bool(kind.from_address(id(item) + offset).value == expected)

    view, workspace = np.ones(6, np.dtype(float).newbyteorder()).reshape(2, 3), [np.ones(1)]
    arguments, weak = tuple(workspace), weakref.ref(view)
    count = ctypes.c_int32.from_address(id(arguments[0]) + REFERENCE_COUNT).value
    pointers = [(TYPE, np.ndarray), (BASE, view.base), (DTYPE, view.dtype), (WEAK_REFERENCES, weak)]
    return (
        count == HOLDERS_OF_A_FREE_ARRAY
        and (SHARED_COUNT is None or _counts_other_threads(SHARED_COUNT))
        and holds(arguments, FIRST_ITEM, id(workspace[0]))
        and all(holds(view, offset, id(target)) for offset, target in pointers)
        and holds(view, DATA, view.ctypes.data)
        and holds(view, NDIM, 2, ctypes.c_int32)
        and holds(view, FLAGS, view.flags.num, ctypes.c_int32)
        and view.flags.num ^ np.broadcast_to(1.0, 3).flags.num == C_CONTIGUOUS | WRITEABLE
        and holds(view.dtype, SCALAR_TYPE, id(np.float64))
        and holds(view.dtype, BYTE_ORDER, SWAPPED, ctypes.c_uint8)
        and all(holds(kind(1.5), DATA, 1.5, ctypes.c_double) for kind in (float, np.float64))
        and has_hidden_state(deque())
        and not has_hidden_state(type("Plain", (), {"__slots__": ["x"]})())
        # Last, since it follows a pointer, which is safe only once the fields around it are confirmed.
        and ctypes.POINTER(ctypes.c_int64).from_address(id(view) + DIMENSIONS)[:2] == [2, 3]
    )
