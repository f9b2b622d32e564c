"""What kind of thing an object outside a compiled function is, and how to tell that it has changed."""

from __future__ import annotations

import inspect
import marshal
import os
import random
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import ContextDecorator
from functools import cached_property, lru_cache
from operator import is_
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from ...engine.internal.blocks import Block
from ...engine.internal.storage import same_bits
from ...engine.value import Value
from ...support.cpython import cached_results
from ...support.object_layout import has_hidden_state, is_written_in_c
from ...support.user_code import Author, author_of, is_machinery
from .libraries import full_name

CONSTANTS = (int, float, complex, str, bytes, range, slice, np.number, np.bool_, np.dtype, type(None))
CONTAINERS = (list, tuple, deque, set, frozenset, bytearray, Mapping)
GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
_PARTS_OF_A_FUNCTION = {"__name__", "__qualname__", "__defaults__", "__kwdefaults__", "__globals__", "__closure__"}

# Comparing


def same_value(now: Any, before: Any) -> bool:
    return type(now) is type(before) and repr(now) == repr(before) and bool(now == before or now != now)


def same_array(now: np.ndarray, before: np.ndarray) -> bool:
    if now.shape != before.shape or now.dtype != before.dtype:
        return False
    return now.tobytes() == before.tobytes() if now.nbytes <= 1 << 16 else same_bits(now, before)


def same_items(container: Any, before: list[Any]) -> bool:
    return len(container) == len(before) and all(map(is_, container, before))


def ids_in_cache(function: Any) -> set[int]:
    return set(map(id, cached_results(function)))


def bits_of(numbers: Any) -> bytes:
    """Unlike `==`, this tells 0.0 from -0.0, and 1 from 1.0."""
    return marshal.dumps(numbers, 2)


def random_state(generator: Any) -> str:
    if isinstance(generator, random.Random):
        return repr(os.urandom(8) if isinstance(generator, random.SystemRandom) else generator.getstate())
    if isinstance(generator, np.random.RandomState):
        _, key, *rest = generator.get_state()
        return repr((np.asarray(key).tobytes(), rest))
    bits = getattr(generator, "bit_generator", generator)
    return repr((bits.state, bits.seed_seq))  # the sequence counts the generators that were spawned


# Kinds of object


def is_constant(item: Any) -> bool:
    """Whether it cannot change. An object of a subclass, such as an enum's member, may have attributes that can."""
    return issubclass(type(item), CONSTANTS) and not hasattr(item, "__dict__")


def is_atom(item: Any) -> bool:
    """Whether nothing can be put into it."""
    return isinstance(item, (*CONSTANTS, FunctionType, np.ufunc)) or (type(item) is tuple and all(map(is_atom, item)))


def is_anything(item: Any) -> bool:
    return True


def is_namespace(item: Any) -> bool:
    return any(base.__name__ in ("SimpleNamespace", "Namespace") for base in type(item).__mro__)


def are_alike(a: Any, b: Any) -> bool:
    return is_namespace(b) and vars(a).keys() == vars(b).keys()


def is_list_of_numbers(item: Any) -> bool:
    is_long_list = type(item) is list and len(item) > 8
    return type(item) is bytearray or (is_long_list and set(map(type, item)) <= {int, float, bool, str})


def is_c_function(item: Any) -> bool:
    """Whether it is a compiled function that is not a method of some object."""
    is_compiled = inspect.isbuiltin(item) or "cython_function" in type(item).__name__
    return is_compiled and isinstance(getattr(item, "__self__", None), (ModuleType, type(None)))


def is_c_descriptor(item: Any) -> bool:
    """Such as a slot, a field of a named tuple, or `dict.get`."""
    return hasattr(type(item), "__get__") and has_hidden_state(item) and not hasattr(item, "__wrapped__")


def is_context_decorator(item: Any) -> bool:
    """What `@ag.no_grad()` keeps. It holds a generator, but makes a new one for each call."""
    return isinstance(item, ContextDecorator) and is_machinery(type(item))


def is_foreign_class(cls: type) -> bool:
    """Whether its code is neither read nor this project's."""
    return author_of(cls) is Author.PLATFORM or is_written_in_c(cls)


def is_layer_class(cls: type) -> bool:
    return author_of(cls) is Author.LAYERS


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
    """Whether it keeps its entries in attributes, from which its own Python code looks them up."""
    return isinstance(getattr(type(container), "__getitem__", None), FunctionType) and not has_hidden_state(container)


# Classes


def code_inside(member: Any) -> CodeType | None:
    """The code that is to be read when a method, a property or a decorated function runs."""
    if isinstance(member, (property, cached_property)):
        member = member.fget if isinstance(member, property) else member.func
    while isinstance(member, (FunctionType, staticmethod, classmethod)):
        if isinstance(member, FunctionType) and not is_machinery(member.__code__):
            return member.__code__
        member = getattr(member, "__wrapped__", None)
    return None


def member_of(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)


def attributes_of_class(cls: type, of_itself: bool) -> set[str]:
    """The names that are worth following in the class itself, or else in one of its instances."""
    if of_itself:
        return {name for base in cls.__mro__[:-1] for name in vars(base)} | {"__name__"}
    if cls is FunctionType:
        return _PARTS_OF_A_FUNCTION
    names = {name for base in cls.__mro__ if not _is_machinery(base) for name in vars(base)}
    names |= {"default_factory"} if issubclass(cls, defaultdict) else set()
    return names - {"__dict__", "__weakref__"}


def data_of_class(cls: type) -> set[str]:
    """The names of its slots and of its members that are not special. Methods are guarded when they run."""
    bases = [base for base in cls.__mro__ if author_of(base) is not Author.ENGINE]
    slots = {name for base in bases if not is_written_in_c(base) for name, each in vars(base).items() if _is_slot(each)}
    members = {
        name for base in bases if not is_machinery(base) for name, each in vars(base).items() if not code_inside(each)
    }
    return {name for name in slots | members if not name.startswith(("__", "_abc_"))}


def _is_slot(member: Any) -> bool:
    return type(member) is MemberDescriptorType


_is_machinery = lru_cache(256)(is_machinery)

# Reasons


def why_not_repeatable(item: Any, name: str) -> str:
    """For a function or a class that is neither read nor listed."""
    where = full_name(item)
    if "random" in where or "secrets" in where or where.startswith("scipy."):
        return f"`{name or where}` may draw random numbers or read files; use an ag.RandomStream, or pass the result in"
    if not is_machinery(item if isinstance(item, type) else inspect.getmodule(item) or inspect):
        return (
            f"`{name or where}` is {where.split('.')[0]}'s compiled code, whose effects cannot be seen; use it outside"
        )
    return f"`{name or where}` is not known to give the same result each time; use it outside, and pass the result in"


def why_not_visible(item: Any, name: str) -> str:
    kind = type(item)
    if isinstance(item, Iterator):
        return f"`{name or kind.__name__}` gives something new each time; use it outside, and pass the result in"
    what = f"`{name}`, a {full_name(kind).removeprefix('builtins.')}," if name else f"a {full_name(kind)}"
    return f"changes to {what} cannot be seen; pass its data as an array"
