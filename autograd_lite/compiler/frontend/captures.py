"""What kind of thing an object outside a compiled function is, and how to tell that it has changed."""

from __future__ import annotations

import enum
import io
import os
import random
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from functools import cache, partial
from types import EllipsisType, FunctionType, MethodType
from typing import Any

import numpy as np

from ...engine.internal.blocks import Block
from ...engine.internal.storage import same_bits
from ...engine.value import Value
from ...support.object_layout import has_hidden_state
from ...support.user_code import is_machinery

IMMUTABLE = (int, float, complex, str, bytes, range, slice, np.generic, np.dtype, type(None))
_CLOCKS = [getattr(time, name + unit) for name in ("time", "monotonic", "perf_counter") for unit in ("", "_ns")]
_UNREPEATABLE = {id(each) for each in (*_CLOCKS, os.urandom, input, np.random.default_rng, np.random.RandomState)}
_HOLD_FUNCTIONS = (FunctionType, MethodType, property, staticmethod, classmethod, partial, type(cache(len)))
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_HARMLESS = (frozenset, EllipsisType, np.ufunc, io.IOBase, enum.Enum, BaseException, type(np.sum), *_LOCKS)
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


def computes_entries(container: Any) -> bool:
    """Whether it keeps its entries in attributes, from which code that the guards will read looks them up."""
    code = getattr(type(container).__getitem__, "__code__", None)
    return code is not None and not is_machinery(code) and not has_hidden_state(container)


def is_c_descriptor(item: Any) -> bool:
    return hasattr(type(item), "__get__") and has_hidden_state(item) and not isinstance(item, _HOLD_FUNCTIONS)


def is_harmless(item: Any) -> bool:
    """Whether it never changes, or is only written to."""
    return isinstance(item, _HARMLESS) or type(item).__module__.startswith(_HARMLESS_MODULES)


def is_unrepeatable(item: Any) -> bool:
    return id(item) in _UNREPEATABLE or (isinstance(item, Iterator) and not isinstance(item, io.IOBase))
