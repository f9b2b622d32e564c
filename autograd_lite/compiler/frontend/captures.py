"""What kind of thing an object outside a compiled function is, and how to tell that it has changed."""

from __future__ import annotations

import enum
import io
import os
import random
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from functools import cache, partial
from types import CodeType, EllipsisType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ...engine.internal.blocks import Block
from ...engine.internal.storage import same_bits
from ...engine.value import Value

IMMUTABLE = (int, float, complex, str, bytes, range, slice, np.generic, np.dtype, type(None))
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_SITE = os.path.dirname(os.path.dirname(np.__file__))
_LIBRARIES = (_PACKAGE, *(os.path.join(_SITE, name, "") for name in ("numpy", "scipy")), "<frozen ")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_CLOCKS = [getattr(time, name + unit) for name in ("time", "monotonic", "perf_counter") for unit in ("", "_ns")]
_UNREPEATABLE = {id(each) for each in (*_CLOCKS, os.urandom, input, np.random.default_rng, np.random.RandomState)}
_HOLD_FUNCTIONS = (FunctionType, MethodType, property, staticmethod, classmethod, partial, type(cache(len)))
_HARMLESS = (
    frozenset,
    EllipsisType,
    np.ufunc,
    io.IOBase,
    enum.Enum,
    BaseException,
    type(np.sum),
    type(threading.Lock()),
    type(threading.RLock()),
)
_HARMLESS_MODULES = ("autograd_lite.", "contextlib", "logging", "typing", "pathlib", "datetime", "decimal", "fractions")
GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)


def same_value(now: Any, before: Any) -> bool:
    return type(now) is type(before) and repr(now) == repr(before) and bool(now == before or now != now)


def same_array(now: np.ndarray, before: np.ndarray) -> bool:
    if now.shape != before.shape or now.dtype != before.dtype:
        return False
    return now.tobytes() == before.tobytes() if now.nbytes <= 1 << 16 else same_bits(now, before)


def random_state(generator: Any) -> str:
    if isinstance(generator, random.Random):
        return repr(os.urandom(8) if isinstance(generator, random.SystemRandom) else generator.getstate())
    if isinstance(generator, np.random.RandomState):
        _, key, *rest = generator.get_state()
        return repr((np.asarray(key).tobytes(), rest))
    return repr(getattr(generator, "bit_generator", generator).state)


def in_library(item: CodeType | ModuleType | type) -> bool:
    """Whether it belongs to this package, NumPy, SciPy or Python, whose insides are taken not to change."""
    if isinstance(item, CodeType):
        path = item.co_filename
    else:
        module = item if isinstance(item, ModuleType) else sys.modules.get(item.__module__)
        if module is not None and module.__name__ in sys.builtin_module_names:
            return True
        path = getattr(module, "__file__", None) or ""
    return path.startswith(_LIBRARIES) or (path.startswith(_STANDARD_LIBRARY) and "-packages" not in path)


def in_nn(code: CodeType) -> bool:
    """Whether it belongs to this project's `nn`, which reads users' objects but does not change itself."""
    return code.co_filename.startswith(os.path.join(os.path.dirname(_PACKAGE[:-1]), "nn", ""))


def is_atom(item: Any) -> bool:
    """Whether nothing can be put into it."""
    return isinstance(item, (*IMMUTABLE, FunctionType, np.ufunc)) or (type(item) is tuple and all(map(is_atom, item)))


def holds_parts(item: Any, above: tuple[int, ...] = ()) -> bool:
    """Whether it is a module or a parameter, or a container with one inside."""
    if isinstance(item, Value):
        return type(item) is not Value or (item.is_leaf and item.requires_grad)
    if not isinstance(item, (list, tuple, deque, Mapping)):
        return isinstance(getattr(item, "__wrapped__", item), Block)
    entries = item.values() if isinstance(item, Mapping) else item
    if id(item) in above or set(map(type, entries)) <= {int, float, str}:
        return False
    return any(holds_parts(entry, (*above, id(item))) for entry in entries)


def has_hidden_state(item: Any) -> bool:
    """Whether its class, or one of its bases, is written in C and so keeps more than its attributes show."""
    made_in_python = 1 << 9  # Py_TPFLAGS_HEAPTYPE, without Py_TPFLAGS_IMMUTABLETYPE
    classes = [cls for cls in type(item).__mro__ if cls not in (object, SimpleNamespace)]
    return any(
        cls.__flags__ & (3 << 8) != made_in_python and cls.__basicsize__ > object.__basicsize__ for cls in classes
    )


def computes_entries(container: Any) -> bool:
    """Whether it keeps its entries in attributes, from which code that the guards will read looks them up."""
    code = getattr(type(container).__getitem__, "__code__", None)
    return code is not None and not in_library(code) and not has_hidden_state(container)


def is_c_descriptor(item: Any) -> bool:
    return hasattr(type(item), "__get__") and has_hidden_state(item) and not isinstance(item, _HOLD_FUNCTIONS)


def attributes(item: Any) -> Mapping[str, Any]:
    found = getattr(item, "__dict__", None)
    return found if isinstance(found, Mapping) else {}


def is_harmless(item: Any) -> bool:
    """Whether it never changes, or is only written to."""
    return isinstance(item, _HARMLESS) or type(item).__module__.startswith(_HARMLESS_MODULES)


def is_unrepeatable(item: Any) -> bool:
    return id(item) in _UNREPEATABLE or (isinstance(item, Iterator) and not isinstance(item, io.IOBase))
