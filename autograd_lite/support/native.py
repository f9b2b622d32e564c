"""What running machine code needs of CPython's insides: builtin functions, threads with no GIL, reference counts."""

import ctypes
from collections.abc import Callable
from ctypes import PYFUNCTYPE, c_char_p, c_int, c_ulong, c_void_p, py_object, pythonapi

_METH_VARARGS = 1  # the function takes its arguments as one tuple


class _PyMethodDef(ctypes.Structure):
    """Part of CPython's stable ABI, as is each function that is called below."""

    _fields_ = (("name", c_char_p), ("code", c_void_p), ("flags", c_int), ("doc", c_char_p))


def python_function(name: str) -> int:
    """The address of a function of CPython's C interface."""
    return ctypes.cast(getattr(pythonapi, name), c_void_p).value or 0


def builtin_function(address: int, keep_alive: object) -> Callable[..., int]:
    """The C function `PyObject *f(self, args)` as a builtin, which is several times quicker to call than ctypes."""
    definition = _PyMethodDef(b"compiled", address, _METH_VARARGS, None)
    new = PYFUNCTYPE(py_object, c_void_p, py_object, c_void_p)(("PyCFunction_NewEx", pythonapi))
    function: Callable[..., int] = new(ctypes.addressof(definition), (definition, keep_alive), None)
    return function


def held_lock() -> int:
    """The address of a new lock, already acquired. CPython's own work on every system and need no GIL."""
    lock: int = PYFUNCTYPE(c_void_p)(("PyThread_allocate_lock", pythonapi))()
    PYFUNCTYPE(c_int, c_void_p, c_int)(("PyThread_acquire_lock", pythonapi))(lock, 0)
    return lock


def start_thread(address: int, argument: int) -> None:
    """Run a C function in a thread that the interpreter knows nothing of."""
    PYFUNCTYPE(c_ulong, c_void_p, c_void_p)(("PyThread_start_new_thread", pythonapi))(address, argument)


def never_free(x: object) -> None:
    pythonapi.Py_IncRef(py_object(x))
