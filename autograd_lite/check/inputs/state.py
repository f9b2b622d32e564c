"""Finds what a function could change, such as buffers and random generators, and puts it back."""

from __future__ import annotations

import copy
import inspect
import operator
import pickle
import random
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from types import CodeType, SimpleNamespace
from typing import Any

import numpy as np
from numpy import ndarray

from ...engine.graph import Unreached
from ...engine.internal.blocks import Block
from ...engine.internal.randomness import RandomStream
from ...engine.internal.storage import same_bits
from ...engine.value import Value
from ...support.closures import closure

_MOST_OBJECTS = 1_000_000
_ATOMS = frozenset({int, float, bool, str, bytes, type(None), np.float32, np.float64})
_MACHINERY = (Path(__file__).parents[2], Path(np.__file__).parent)
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


@cache
def is_machinery(filename: str) -> bool:
    """Whether a source file belongs to Python, NumPy or this package, and not to the user."""
    path = Path(filename)
    standard = path.is_relative_to(_STANDARD_LIBRARY) and "site-packages" not in path.parts
    return standard or any(map(path.is_relative_to, _MACHINERY))


@cache
def is_installed(filename: str) -> bool:
    """Whether a source file is of some other library, whose insides are its own business."""
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(filename).parts)


def is_plain_class(kind: type) -> bool:
    """Whether a class is the user's own Python, down to its bases."""
    files = [getattr(sys.modules.get(base.__module__), "__file__", "") or "" for base in kind.__mro__[:-1]]
    is_foreign = any(is_installed(file) or file.endswith((".so", ".pyd")) for file in files)
    return not is_foreign and all(map(is_users, kind.__mro__[:-1]))


def names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _used_by(function: Any) -> Iterator[tuple[str, Any]]:
    """The outside variables that a function names, with the attributes of Python modules among them."""
    code, found = function.__code__, {name: contents for name, _, contents in closure(function)}
    if not is_machinery(code.co_filename):
        names = sorted(names_in(code))
        found |= {name: function.__globals__[name] for name in names if name in function.__globals__}
        for module in filter(inspect.ismodule, list(found.values())):
            yield from ((name, vars(module)[name]) for name in names if name in vars(module))
    yield from found.items()
    yield "defaults", (function.__defaults__, function.__kwdefaults__)


def is_users(kind: type) -> bool:
    filename = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return not is_machinery(filename) if filename else kind.__module__ not in sys.builtin_module_names


def _attributes(item: Any) -> dict[str, Any]:
    found = getattr(item, "__dict__", None)
    return found if type(found) is dict else {}


def _parts(name: str, item: Any) -> Iterable[tuple[str, Any]]:
    if isinstance(item, dict):
        return [(f"{name}[{key!r}]", part) for key, part in item.items() if type(part) not in _ATOMS]
    if isinstance(item, (list, tuple, set, deque)):
        return [(f"{name}[{place}]", part) for place, part in enumerate(item) if type(part) not in _ATOMS]
    if isinstance(item, (Value, ndarray)) or inspect.ismodule(item):
        return ()
    if inspect.isfunction(item):
        return _used_by(item)
    if inspect.ismethod(item) or inspect.isbuiltin(item):
        return [("self", item.__self__), (name, getattr(item, "__func__", None))]
    if isinstance(item, partial):
        return [(name, item.func), (name, item.args), *item.keywords.items()]
    if isinstance(item, np.random.Generator):
        return [(name, item.bit_generator)]
    if isinstance(item, type):
        return [*vars(item).items(), (name, item.__bases__)] if is_users(item) else ()
    attributes = _attributes(item)
    if "__wrapped__" in attributes:  # a compiled function's own records are no state of the user's
        return [(name, attributes["__wrapped__"])]
    slots = [key for key, slot in vars(type(item)).items() if inspect.ismemberdescriptor(slot)]
    held = attributes | {key: getattr(item, key, None) for key in slots if is_users(type(item))}
    return [*((f"{name}.{key}", part) for key, part in held.items()), (name, type(item))]


def reachable(roots: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """What the roots lead to through containers, attributes, closures and globals, nearest first, with names."""
    seen: dict[int, Any] = {}
    waiting = deque(roots.items())
    while waiting and len(seen) < _MOST_OBJECTS:
        name, item = waiting.popleft()
        if type(item) not in _ATOMS and id(item) not in seen:
            seen[id(item)] = item
            yield name, item
            waiting += _parts(name[-200:], item)


def _rewinder(item: Any) -> partial[None] | None:
    """A function that winds a random generator back to where it is now."""
    if isinstance(item, RandomStream):
        return partial(setattr, item, "data", item.item())
    if isinstance(item, np.random.BitGenerator):
        return partial(setattr, item, "state", item.state)
    if isinstance(item, np.random.RandomState) or item is np.random:
        return partial(item.set_state, item.get_state(legacy=False))
    if (isinstance(item, random.Random) and not isinstance(item, random.SystemRandom)) or item is random:
        return partial(item.setstate, item.getstate())
    return None


def _position(rewind: partial[None] | None) -> bytes:
    return pickle.dumps(rewind and rewind.args[-1])


def _rebinders(item: Any) -> Iterator[Callable[[], None]]:
    """Functions that give each name in an item its array back, as after `mean = 0.9 * mean + ...`."""
    # What stands beside an array goes back with it, or a remembered result would part from its argument.
    kinds: tuple[type, ...] = (Value, ndarray, float, np.floating, bytes, tuple)
    if isinstance(item, (list, dict)):
        parts = item.values() if isinstance(item, dict) else item
        if not any(isinstance(part, (Value, ndarray)) for part in parts):
            return
    holder: dict[Any, Any] = {}
    if isinstance(item, list):
        yield from (partial(_put_back, item, place, x) for place, x in enumerate(item) if isinstance(x, kinds))
    elif isinstance(item, dict):
        holder = item
    elif inspect.isfunction(item):
        if not (is_machinery(item.__code__.co_filename) or is_installed(item.__code__.co_filename)):
            for name in names_in(item.__code__):
                if isinstance(x := item.__globals__.get(name), kinds):
                    yield partial(operator.setitem, item.__globals__, name, x)
            for _, cell, x in closure(item):
                if isinstance(x, kinds):
                    yield partial(setattr, cell, "cell_contents", x)
    elif isinstance(item, (Block, SimpleNamespace)) or (_attributes(item) and is_plain_class(type(item))):
        holder, kinds = _attributes(item), (*kinds, int, np.integer)  # a buffer may count steps
    yield from (partial(holder.__setitem__, key, x) for key, x in holder.items() if isinstance(x, kinds))


def _put_back(items: list[Any], place: int, item: Any) -> None:
    if place < len(items):
        items[place] = item


class _SavedValue:
    def __init__(self, value: Value) -> None:
        self.value, self.grad_node = value, value._ensure_grad_node()
        self.slots, self.grad = (value._array, value._level, value._node, value._lent), self.grad_node.grad
        # The function gets copies, since the user may hold the originals and a write would reach them.
        self.data = value._array.copy() if value._lent else value._array
        self.scratch_grad = copy.deepcopy(self.grad) if isinstance(self.grad, (ndarray, Unreached)) else self.grad

    def reset(self) -> None:
        value, (_, level, node, _) = self.value, self.slots
        value._array, value._level, value._node, value._lent, value._grad_node = (
            self.data,
            level,
            node,
            False,
            self.grad_node,
        )
        self.grad_node.grad = self.scratch_grad

    def restore(self) -> None:
        value = self.value
        value._array, value._level, value._node, value._lent = self.slots
        value._grad_node, self.grad_node.grad = self.grad_node, self.grad


class State:
    """A record of all that some roots can reach. Leaving its `with` block puts everything back."""

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self._values: list[_SavedValue] = []
        self._arrays: list[tuple[ndarray, ndarray]] = []
        self._rebinders: list[Callable[[], None]] = []
        self._generators: list[tuple[Any, partial[None]]] = []
        for _, item in reachable({**roots, "np.random": np.random, "random": random}):
            if isinstance(item, Value) and not isinstance(item, RandomStream):
                self._values.append(_SavedValue(item))
            elif isinstance(item, ndarray):
                if type(item) is ndarray and item.flags.writeable and item.dtype.kind in "fiub":
                    self._arrays.append((item, item.copy()))
            elif (rewind := _rewinder(item)) is not None:
                self._generators.append((item, rewind))
            else:
                self._rebinders += _rebinders(item)
        self._written: list[tuple[ndarray, ndarray]] = []
        self._drawn: list[partial[None]] = []

    def __enter__(self) -> State:
        self.reset()
        return self

    def __exit__(self, *error: object) -> None:
        self.note_changes()
        self.reset()
        for saved in self._values:
            saved.restore()

    @property
    def draws_random_numbers(self) -> bool:
        return bool(self._drawn)

    def note_changes(self) -> None:
        """Learn which arrays and generators have changed. `reset` spends time on those alone."""
        self._written = [pair for pair in self._arrays if pair[0].size and not same_bits(*pair)]
        self._drawn = [rewind for item, rewind in self._generators if _position(_rewinder(item)) != _position(rewind)]

    def reset(self, generators: bool = True) -> None:
        """Make the next call start as the first did."""
        for saved in self._values:
            saved.reset()
        for array, contents in self._written:
            array[...] = contents
        for rebind in self._rebinders:
            rebind()
        if generators:
            self.rewind()

    def rewind(self) -> None:
        for rewind in self._drawn:
            rewind()
