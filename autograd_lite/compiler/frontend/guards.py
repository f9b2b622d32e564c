"""What a recording assumes about the world outside the function, as Python conditions.

It follows names: from the function's globals, closures, defaults and arguments, through each
attribute whose name occurs in the code that runs, and through all entries of lists and dicts.
"""

from __future__ import annotations

import copy
import dis
import inspect
import random
import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from types import CodeType, FrameType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ...engine.internal.blocks import Block
from ...engine.internal.storage import is_immutable, owner_of
from ...engine.value import Value
from ...ops.op import Op
from ...support.closures import closure
from .captures import (
    GENERATORS,
    IMMUTABLE,
    attributes,
    computes_entries,
    has_hidden_state,
    holds_parts,
    in_library,
    in_nn,
    is_atom,
    is_c_descriptor,
    is_harmless,
    is_unrepeatable,
    random_state,
    same_array,
    same_value,
)
from .recording import hooks_of
from .tracer import concrete

MAX_CONDITIONS = 20_000
MAX_ARRAY_BYTES = 1 << 20

_LOOKUPS_BY_STRING = {"getattr", "hasattr", "setattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"}
_NOT_CALLED_BY_USE = {"__init__", "__new__", "__repr__", "__str__", "__init_subclass__", "__post_init__"}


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


class Guards:
    """What a piece of code can reach is noted just before it first runs, so that what it changes shows afterwards."""

    def __init__(self, function: Callable[..., Any], arguments: list[Any]) -> None:
        self.namespace = Namespace()
        self.conditions: list[Condition] = []
        self.fallback_reason: str | None = None
        self.values: set[int] = set()
        self.arrays: list[np.ndarray] = []  # those that could be written to
        self._code: list[CodeType] = []
        self._names: dict[str, None] = {}
        self._looks_up_by_string: set[type | None] = set()
        self._searches_modules = False
        self._names_in_libraries: set[str] = set()
        # Libraries draw from the global generators without the function ever naming them.
        shared = (np.random.random.__self__, random.random.__self__)  # type: ignore[attr-defined]
        self._generators = [(generator, random_state(generator), "random") for generator in shared]
        self._if_run: defaultdict[int, list[Condition]] = defaultdict(list)
        self._seen: dict[int, Any] = {}
        self._owners: list[tuple[Any, set[str]]] = []
        self._waiting: deque[tuple[Any, str, type | None]] = deque((each, "", None) for each in (function, *arguments))
        self._functions: defaultdict[int, list[tuple[FunctionType, type | None]]] = defaultdict(list)
        self._opened: set[int] = set()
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
        sys.settrace(self.on_call)
        try:
            yield
        finally:
            sys.settrace(None)

    def on_call(self, frame: FrameType, event: str, argument: Any) -> None:
        if id(frame.f_code) in self._ran:
            return
        code = self._ran[id(frame.f_code)] = frame.f_code
        if not in_library(code):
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
            if random_state(generator) != before:
                return f"it draws random numbers; use an ag.RandomStream, or pass them in ({self.line_of(name)})"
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
        self.fallback_reason = self.fallback_reason or f"{reason} ({self.line_of(name)})"

    def _require(self, source: str, name: str) -> None:
        self.conditions.append(Condition(source, name))

    def _pin(self, place: str, item: Any, name: str, method_of: type | None = None) -> None:
        """Require that the expression `place` still gives `item`, and look into that."""
        known = self.namespace.name(item)
        if isinstance(item, ModuleType):
            self._also(name, item)
        elif item is not None and issubclass(type(item), IMMUTABLE):
            self._require(f"({place} is {known} or {self.namespace.name(same_value)}({place}, {known}))", name)
        else:
            self._require(f"{place} is {known}", name)
            self._waiting.append((item, name, method_of))

    def _also(self, name: str, *items: Any, method_of: type | None = None) -> None:
        self._waiting.extend((item, name, method_of) for item in items)

    def _visit(self, item: Any, name: str, method_of: type | None) -> None:
        item = concrete(item)
        if isinstance(item, IMMUTABLE) or id(item) in self._seen:
            return
        self._seen[id(item)] = item
        known = self.namespace.name
        if isinstance(item, Value):
            self.values.add(id(item))
            self._also(name, *hooks_of(item._ensure_grad_node()))
        elif isinstance(item, np.ndarray):
            self._visit_array(item, name)
        elif isinstance(item, FunctionType):
            self._visit_function(item, name, method_of)
        elif isinstance(item, GENERATORS):
            self._generators.append((item, random_state(item), name))
        elif is_unrepeatable(item):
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
            if not item.is_builtin:  # a user's primitive
                self._also(name, *(getattr(each, "__wrapped__", None) for each in (item.forward, *item.rules)))
        elif inspect.isbuiltin(item) or type(item).__name__ == "cython_function_or_method":
            owner = getattr(item, "__self__", None)
            module = sys.modules.get(getattr(item, "__module__", None) or "builtins")
            if module is not None and not in_library(module):
                self._refuse(f"`{name}` is compiled code, whose effects cannot be seen; use it outside", name)
            elif not isinstance(owner, ModuleType):
                self._also(name, owner)
        elif type(item) in (list, tuple, dict):
            self._visit_entries(item, name)
        elif not is_c_descriptor(item):
            self._visit_object(item, name, method_of)

    def _visit_object(self, item: Any, name: str, method_of: type | None) -> None:
        wrapped = attributes(item).get("__wrapped__")
        if isinstance(wrapped, FunctionType) and hasattr(item, "cache_clear"):
            # Its result is used although it may not run.
            self._ran[id(wrapped.__code__)] = wrapped.__code__
        self._also(name, wrapped, method_of=method_of)
        if isinstance(item, (list, tuple, deque, Mapping)) and not computes_entries(item):
            self._visit_entries(item, name)
        elif wrapped is not None or is_harmless(item):
            if in_library(type(item)):
                return
        elif not isinstance(item, (type, ModuleType)) and has_hidden_state(item):
            self._refuse(
                f"changes to `{name}`, a {type(item).__name__}, cannot be seen; pass its data as an array", name
            )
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
            self.arrays.append(array)
            self._require(f"{known(same_array)}({known(array)}, {known(array.copy())})", name)

    def _visit_entries(self, container: Any, name: str) -> None:
        known = self.namespace.name
        if isinstance(container, tuple):
            self._also(name, *container)
        elif type(container) is list and len(container) > 8 and set(map(type, container)) <= {int, float, str}:
            self._require(f"{known(container)} == {known(container.copy())}", name)
        else:
            if isinstance(container, Mapping) and set(map(type, container)) <= {int, str}:
                self._require(f"[*{known(container)}] == {known(list(container))}", name)
            else:
                self._require(f"len({known(container)}) == {len(container)}", name)
            for key in list(container) if isinstance(container, Mapping) else range(len(container)):
                self._pin(f"{known(container)}[{known(key)}]", container[key], name)
                self._also(name, key)

    def _visit_function(self, function: FunctionType, name: str, method_of: type | None) -> None:
        if in_library(function.__code__):  # perhaps a wrapper, such as ag.grad returns
            self._also(name, *(contents for _, _, contents in closure(function)))
            return
        if self._can_watch and id(function.__code__) not in self._ran:
            self._functions[id(function.__code__)].append((function, method_of))
        else:
            self._open(function, method_of)

    def _open(self, function: FunctionType, method_of: type | None) -> None:
        known = self.namespace.name
        self.conditions += self._if_run.pop(id(function), [])
        self._opened.add(id(function))
        self._read_names(function.__code__, function.__globals__, method_of)
        if not in_nn(function.__code__):
            self._require(f"{known(function)}.__code__ is {known(function.__code__)}", function.__name__)
            self._also(function.__name__, function.__defaults__, function.__kwdefaults__)
            if method_of is None:
                self._owners.append((function, set()))
        for name, cell, contents in closure(function):
            self._pin(f"{self.namespace.name(cell)}.cell_contents", contents, name)

    def _read_names(self, code: CodeType, variables: dict[str, Any], method_of: type | None) -> None:
        self._code.append(code)
        self._names |= dict.fromkeys(code.co_names)
        # Unwatched, all of `nn` counts as running, though only its constructors draw numbers or read files.
        may_call_out = self._can_watch or not in_nn(code)
        if may_call_out:
            self._names_in_libraries.update(code.co_names)
        if _LOOKUPS_BY_STRING.intersection(code.co_names):
            if in_nn(code):
                self._searches_modules = True
            else:
                self._looks_up_by_string.add(method_of)
        for name in code.co_names:
            if name in variables and in_nn(code):
                self._also(name, variables[name])
            elif name in variables:
                self._pin(f"{self.namespace.name(variables)}[{name!r}]", variables[name], name)
            elif name in sys.modules and may_call_out:  # imported inside the function
                self._also(name, sys.modules[name])
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                self._ran[id(inner)] = inner
                self._read_names(inner, variables, method_of)

    def _follow_attributes(self, owner: Any, done: set[str]) -> None:
        if isinstance(owner, (ModuleType, type)) and in_library(owner):
            self._follow_library(owner, done)
            return
        known, is_class = self.namespace.name, isinstance(owner, type)
        classes = [c for c in (owner if is_class else type(owner)).__mro__ if not in_library(c)]
        own, wanted = {} if is_class else attributes(owner), set(self._names)
        if not isinstance(owner, (ModuleType, type)) and hasattr(owner, "__dict__"):
            if "" not in done:  # an attribute that was missing may appear, or hide a method
                self._require(f"len({known(own)}) == {len(own)}", "")
            # A library's own code is not read, so it may use any attribute.
            from_library = not classes and type(owner) not in (SimpleNamespace, FunctionType)
            if from_library or not self._looks_up_by_string.isdisjoint([None, *classes]):
                wanted.update(own)
            elif self._searches_modules and isinstance(owner, Block):
                wanted.update(self._attributes_with_parts(own, wanted, done))
        if "" not in done:  # operators, calls and indexing use these without naming them
            wanted.update(
                name for cls in classes for name in vars(cls) if name.startswith("__") and callable(vars(cls)[name])
            )
            if isinstance(owner, Block):
                wanted.add("forward")
        done.add("")

        for name in (wanted if is_class else wanted - _NOT_CALLED_BY_USE) - done:
            if name in own:
                self._pin(f"{known(own)}[{name!r}]", own[name], name)
                done.add(name)
                continue
            for cls in (cls for cls in classes if name in vars(cls)):  # super() may reach any of them
                done.add(name)
                self._follow_member(None if is_class else owner, cls, name)

    def _attributes_with_parts(self, own: Mapping[str, Any], named: set[str], done: set[str]) -> Iterator[str]:
        """`nn` searches all attributes for parameters. The others, such as a log of losses, may change freely."""
        known = self.namespace.name
        for name in own.keys() - named - done:
            if holds_parts(own[name]):
                yield name
            elif (searched := f"searched {name}") not in done:
                done.add(searched)
                place, item = f"{known(own)}[{name!r}]", own[name]
                condition = f"not {known(holds_parts)}({place})"
                self._require(f"({place} is {known(item)} or {condition})" if is_atom(item) else condition, name)

    def _follow_member(self, instance: Any, cls: type, name: str) -> None:
        known, member = self.namespace.name, vars(cls)[name]
        place = f"{known(self._class_dict(cls))}[{name!r}]"
        if type(member) is MemberDescriptorType:
            if instance is not None and hasattr(instance, name):
                self._pin(f"{known(instance)}.{name}", getattr(instance, name), name)
        elif isinstance(member, FunctionType) and id(member) not in self._opened and not in_library(member.__code__):
            self._if_run[id(member)].append(Condition(f"{place} is {known(member)}", name))
            self._also(name, member, method_of=cls)
        else:
            self._pin(place, member, name, method_of=cls)

    def _follow_library(self, owner: Any, done: set[str]) -> None:
        """Only to find its clocks and random numbers."""
        for name in (self._names_in_libraries & vars(owner).keys()) - done:
            done.add(name)
            if name in ("now", "utcnow", "today"):
                self._refuse(f"`{name}` gives something new each time; use it outside and pass the result in", name)
            elif owner in (np.random, random, time) or name in ("random", "urandom", "datetime", "date"):
                self._also(name, vars(owner)[name])

    def _class_dict(self, cls: type) -> Mapping[str, Any]:
        found: Mapping[str, Any] = self._seen.setdefault(-id(cls), vars(cls))
        return found
