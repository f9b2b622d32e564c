"""What a recording assumes about the world outside the function, as Python conditions.

It follows names: from the function's globals, closures, defaults and arguments, through each
attribute whose name occurs in the code that runs, and through all entries of lists and dicts.
"""

from __future__ import annotations

import copy
import dis
import gc
import inspect
import io
import os
import random
import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from types import CellType, CodeType, FrameType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..engine.storage import is_immutable, owner_of, same_bits
from ..engine.value import Value
from ..ops.op import OPS, Op
from .traced import concrete
from .tracing import hooks_of

MAX_CONDITIONS = 20_000
MAX_ARRAY_BYTES = 1 << 20

_PLAIN = (int, float, complex, str, bytes, range, slice, np.generic, np.dtype, type(None))
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_SITE = os.path.dirname(os.path.dirname(np.__file__))
_LIBRARIES = (_PACKAGE, *(os.path.join(_SITE, name, "") for name in ("numpy", "scipy")), "<frozen ")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_LOOKUPS_BY_STRING = {"getattr", "hasattr", "setattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"}
_NOT_CALLED_BY_USE = {"__init__", "__new__", "__repr__", "__str__", "__init_subclass__", "__post_init__"}
_CLOCKS = [getattr(time, name + unit) for name in ("time", "monotonic", "perf_counter") for unit in ("", "_ns")]
_UNREPEATABLE = {id(each) for each in (*_CLOCKS, os.urandom, input, np.random.default_rng, np.random.RandomState)}
_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)


class Namespace:
    """The objects that generated code refers to."""

    def __init__(self) -> None:
        self.objects: dict[str, Any] = {}
        self._names: dict[int, str] = {}

    def name(self, item: Any) -> str:
        if id(item) not in self._names:
            self._names[id(item)] = f"_{len(self._names)}"
            self.objects[self._names[id(item)]] = item
        return self._names[id(item)]


class Condition(NamedTuple):
    source: str
    name: str  # the variable or attribute that led here


def same_value(now: Any, before: Any) -> bool:
    return type(now) is type(before) and repr(now) == repr(before) and bool(now == before or now != now)


def _same_array(now: np.ndarray, before: np.ndarray) -> bool:
    if now.shape != before.shape or now.dtype != before.dtype:
        return False
    return now.tobytes() == before.tobytes() if now.nbytes <= 1 << 16 else same_bits(now, before)


def _random_state(generator: Any) -> str:
    if isinstance(generator, random.Random):
        return repr(os.urandom(8) if isinstance(generator, random.SystemRandom) else generator.getstate())
    if isinstance(generator, np.random.RandomState):
        _, key, *rest = generator.get_state()
        return repr((np.asarray(key).tobytes(), rest))
    return repr(getattr(generator, "bit_generator", generator).state)


def _in_library(item: CodeType | ModuleType | type) -> bool:
    """Whether it belongs to this package, NumPy, SciPy or Python, whose insides are taken not to change."""
    if isinstance(item, CodeType):
        path = item.co_filename
    else:
        module = item if isinstance(item, ModuleType) else sys.modules.get(item.__module__)
        if module is not None and module.__name__ in sys.builtin_module_names:
            return True
        path = getattr(module, "__file__", None) or ""
    return path.startswith(_LIBRARIES) or (path.startswith(_STANDARD_LIBRARY) and "-packages" not in path)


def _attributes(item: Any) -> Mapping[str, Any]:
    found = getattr(item, "__dict__", None)
    return found if isinstance(found, Mapping) else {}


def _closure(function: FunctionType) -> Iterator[tuple[str, CellType, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # a cell may still be empty
            yield name, cell, cell.cell_contents


class Guards:
    """What a piece of code can reach is noted just before it first runs, so that what it changes shows afterwards."""

    def __init__(self, function: Callable[..., Any], arguments: list[Any]) -> None:
        self.namespace = Namespace()
        self.conditions: list[Condition] = []
        self.obstacle: str | None = None
        self.values: set[int] = set()
        self._code: list[CodeType] = []
        self._names: dict[str, None] = {}
        self._looks_up_by_string: set[type | None] = set()
        self._generators: list[tuple[Any, str, str]] = []
        self._seen: dict[int, Any] = {}
        self._owners: list[tuple[Any, set[str]]] = []
        self._waiting: deque[tuple[Any, str, type | None]] = deque((each, "", None) for each in (function, *arguments))
        self._functions: defaultdict[int, list[tuple[FunctionType, type | None]]] = defaultdict(list)
        self._ran: dict[int, CodeType] = {}
        # A debugger or a coverage tool keeps the trace hook. Then all that could run counts as running.
        self._can_watch = sys.gettrace() is None
        self._walk()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Follow the names of each function that runs inside the block."""
        if not self._can_watch:
            yield
            return
        collecting = gc.isenabled()
        gc.disable()  # finalizers and the collector's callbacks are not part of the function
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(None)
            if collecting:
                gc.enable()

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> None:
        if id(frame.f_code) not in self._ran:
            code = self._ran[id(frame.f_code)] = frame.f_code
            if not _in_library(code):
                functions = self._functions.pop(id(code), [])
                for function, method_of in functions:
                    self._open(function, method_of)
                if not functions and frame.f_back and frame.f_back.f_code in self._code:
                    self._read_names(code, frame.f_globals, None)
                self._walk()

    def _walk(self) -> None:
        while len(self.conditions) <= MAX_CONDITIONS:
            if not self._waiting:
                for owner, done in self._owners:
                    self._follow_attributes(owner, done)
                if not self._waiting:
                    return
            self._visit(*self._waiting.popleft())
        self._refuse(f"it can reach more than {MAX_CONDITIONS:,} outside values; pass the data as an array", "")

    def line_of(self, name: str) -> str:
        """The line that writes to `name`, or else the first that mentions it."""
        mentions = [
            (not each.opname.startswith("STORE"), f"{code.co_filename}:{each.positions.lineno}")
            for code in self._code
            for each in dis.get_instructions(code)
            if each.argval == name and each.positions and each.positions.lineno
        ]
        if mentions:
            return min(mentions, key=lambda mention: mention[0])[1]
        return f"{self._code[0].co_filename}:{self._code[0].co_firstlineno}" if self._code else "in a library"

    def drew_random_numbers(self) -> str | None:
        for generator, before, name in self._generators:
            if _random_state(generator) != before:
                return f"it draws random numbers; draw them outside and pass them in ({self.line_of(name)})"
        return None

    def first_broken(self) -> Condition | None:
        for condition in self.conditions:
            try:
                if not eval(condition.source, self.namespace.objects):
                    return condition
            except (LookupError, AttributeError, ValueError):
                return condition
        return None

    def _refuse(self, reason: str, name: str) -> None:
        self.obstacle = self.obstacle or f"{reason} ({self.line_of(name)})"

    def _require(self, source: str, name: str) -> None:
        self.conditions.append(Condition(source, name))

    def _pin(self, place: str, item: Any, name: str, method_of: type | None = None) -> None:
        """Require that the expression `place` still gives `item`, and look into that."""
        known = self.namespace.name(item)
        if item is not None and issubclass(type(item), _PLAIN):
            self._require(f"({place} is {known} or {self.namespace.name(same_value)}({place}, {known}))", name)
        else:
            self._require(f"{place} is {known}", name)
            self._waiting.append((item, name, method_of))

    def _also(self, name: str, *items: Any, method_of: type | None = None) -> None:
        self._waiting.extend((item, name, method_of) for item in items)

    def _visit(self, item: Any, name: str, method_of: type | None) -> None:
        item = concrete(item)
        if isinstance(item, _PLAIN) or id(item) in self._seen:
            return
        self._seen[id(item)] = item
        known = self.namespace.name
        if isinstance(item, Value):
            self.values.add(id(item))
            self._also(name, *hooks_of(item._homed()))
        elif isinstance(item, np.ndarray):
            self._visit_array(item, name)
        elif isinstance(item, FunctionType):
            self._visit_function(item, name, method_of)
        elif isinstance(item, _GENERATORS):
            self._generators.append((item, _random_state(item), name))
        elif id(item) in _UNREPEATABLE or (isinstance(item, Iterator) and not isinstance(item, io.IOBase)):
            self._refuse(f"`{name}` gives something new each time; use it outside and pass the result in", name)
        elif isinstance(item, (set, bytearray)):
            self._require(f"{known(item)} == {known(copy.copy(item))}", name)
        elif isinstance(item, partial):
            self._also(name, item.func, item.args, item.keywords)
        elif isinstance(item, property):
            self._also(name, item.fget, item.fset, method_of=method_of)
        elif isinstance(item, (MethodType, staticmethod, classmethod)):
            self._also(name, item.__func__, getattr(item, "__self__", None), method_of=method_of)
        elif isinstance(item, Op):
            if OPS.get(item.name) is not item:  # a user's primitive
                self._also(name, *(getattr(each, "__wrapped__", None) for each in (item.forward, *item.rules)))
        elif inspect.isbuiltin(item) or type(item).__name__ == "cython_function_or_method":
            if not isinstance(owner := getattr(item, "__self__", None), ModuleType):
                self._also(name, owner)
        else:
            if isinstance(item, (list, tuple, deque, Mapping)):
                self._visit_entries(item, name)
            if type(item) not in (list, tuple, dict):
                self._also(name, _attributes(item).get("__wrapped__"), method_of=method_of)
                if not str(type(item).__module__).startswith("autograd_lite."):
                    self._owners.append((item, set()))

    def _visit_array(self, array: np.ndarray, name: str) -> None:
        known = self.namespace.name
        if is_immutable(array):
            self._require(f"not {known(owner_of(array))}.flags.writeable", name)
        elif array.dtype == object:
            self._visit_entries(array.flat, name)
        elif array.nbytes > MAX_ARRAY_BYTES:
            self._refuse(f"`{name}` is too large to check on each call; pass it as an argument", name)
        else:
            self._require(f"{known(_same_array)}({known(array)}, {known(array.copy())})", name)

    def _visit_entries(self, container: Any, name: str) -> None:
        known = self.namespace.name
        if isinstance(container, tuple):
            self._also(name, *container)
        elif type(container) is list and len(container) > 8 and set(map(type, container)) <= {int, float, str}:
            self._require(f"{known(container)} == {known(container.copy())}", name)
        else:
            self._require(f"len({known(container)}) == {len(container)}", name)
            for key in list(container) if isinstance(container, Mapping) else range(len(container)):
                self._pin(f"{known(container)}[{known(key)}]", container[key], name)
                self._also(name, key)

    def _visit_function(self, function: FunctionType, name: str, method_of: type | None) -> None:
        if _in_library(function.__code__):  # perhaps a wrapper, such as ag.grad returns
            self._also(name, *(contents for _, _, contents in _closure(function)))
            return
        if vars(function):
            self._owners.append((function, set()))
        if self._can_watch and id(function.__code__) not in self._ran:
            self._functions[id(function.__code__)].append((function, method_of))
        else:
            self._open(function, method_of)

    def _open(self, function: FunctionType, method_of: type | None) -> None:
        self._read_names(function.__code__, function.__globals__, method_of)
        for name, cell, contents in _closure(function):
            self._pin(f"{self.namespace.name(cell)}.cell_contents", contents, name)
        self._also(function.__name__, function.__defaults__, function.__kwdefaults__)

    def _read_names(self, code: CodeType, variables: dict[str, Any], method_of: type | None) -> None:
        self._code.append(code)
        self._names |= dict.fromkeys(code.co_names)
        if _LOOKUPS_BY_STRING.intersection(code.co_names):
            self._looks_up_by_string.add(method_of)
        for name in code.co_names:
            if isinstance(variables.get(name), ModuleType):
                self._also(name, variables[name])
            elif name in variables:
                self._pin(f"{self.namespace.name(variables)}[{name!r}]", variables[name], name)
            elif name in sys.modules:  # imported inside the function
                self._also(name, sys.modules[name])
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                self._ran[id(inner)] = inner
                self._read_names(inner, variables, method_of)

    def _follow_attributes(self, owner: Any, done: set[str]) -> None:
        known = self.namespace.name
        if isinstance(owner, ModuleType) and _in_library(owner):
            for name in (self._names.keys() & vars(owner).keys()) - done:
                done.add(name)
                if owner in (np.random, random, time) or name in ("random", "urandom"):
                    self._also(name, vars(owner)[name])
            return

        is_class = isinstance(owner, type)
        classes = [c for c in (owner if is_class else type(owner)).__mro__ if not _in_library(c)]
        own = {} if is_class else _attributes(owner)
        wanted = set(self._names)
        if not isinstance(owner, ModuleType) and not self._looks_up_by_string.isdisjoint([None, *classes]):
            wanted.update(own)
            if "" not in done and own:
                self._require(f"len({known(own)}) == {len(own)}", "")
            done.add("")
        if not is_class:
            wanted -= _NOT_CALLED_BY_USE
        for cls in classes if "__" not in done else ():  # operators, calls and indexing use these without naming them
            special = {name for name in vars(cls) if name.startswith("__")} - (
                set() if is_class else _NOT_CALLED_BY_USE
            )
            self._also("", *(vars(cls)[name] for name in special if callable(vars(cls)[name])), method_of=cls)
        done.add("__")

        for name in wanted - done:
            if name in own:
                self._pin(f"{known(own)}[{name!r}]", own[name], name)
                done.add(name)
                continue
            for cls in (cls for cls in classes if name in vars(cls)):  # super() may reach any of them
                done.add(name)
                if type(member := vars(cls)[name]) is not MemberDescriptorType:
                    if hasattr(owner, "__dict__") and not is_class and not isinstance(member, property):
                        self._require(f"len({known(own)}) == {len(own)}", name)  # an attribute could hide it
                    self._pin(f"{known(self._class_dict(cls))}[{name!r}]", member, name, method_of=cls)
                elif not is_class and hasattr(owner, name):
                    self._pin(f"{known(owner)}.{name}", getattr(owner, name), name)

    def _class_dict(self, cls: type) -> Mapping[str, Any]:
        found: Mapping[str, Any] = self._seen.setdefault(-id(cls), vars(cls))
        return found
