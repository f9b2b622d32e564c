"""What a recording assumes about the world outside the function, as Python conditions.

A recording of `lambda x: x * config.scale` has the scale built in. So it may be replayed only while
the global `config` is the same object and `config.scale` the same number: those are its guards.

To find them, we follow names: from the function's globals, closures, defaults and arguments, through
each attribute whose name occurs in the code that runs, and through all entries of lists and dicts.
"""

from __future__ import annotations

import copy
import inspect
import random
import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from types import CodeType, FrameType, FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ...engine.internal.access import base_of, grad_node_of
from ...engine.internal.blocks import Block
from ...engine.internal.storage import is_immutable, owner_of
from ...engine.value import Value
from ...ops.op import Op
from ...support.bytecode import globals_in, line_mentioning, names_in, nested_code
from ...support.frames import caller_of, can_watch_calls, watching_calls
from ...support.object_layout import has_hidden_state
from ...support.objects import Link, Reference, bound_parts, closure, dict_of, entries, named
from ...support.user_code import Author, author_of, is_machinery
from . import captures
from .recording import hooks_of
from .tracer import concrete

MAX_CONDITIONS = 20_000
MAX_ARRAY_BYTES = 1 << 20

_LOOKUPS_BY_STRING = {"getattr", "hasattr", "setattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"}
_NOT_CALLED_BY_USE = {"__init__", "__new__", "__repr__", "__str__", "__init_subclass__", "__post_init__"}
_UNREPEATABLE = "`{}` gives something new each time; use it outside and pass the result in"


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


class _Owner(NamedTuple):
    """An object with attributes. More of them come to matter as more code runs and names them."""

    item: Any
    classes: list[type]  # where its methods come from, but for machinery
    implicit: set[str]  # the methods that operators, calls and indexing use without naming them
    guarded: set[str]
    known_to_hold_no_parts: set[str]


class Guards:
    """What a piece of code can reach is noted just before it first runs, so that what it changes shows afterwards.

    Throughout, `name` is the variable or attribute that led to an item, for messages, and `method_of`
    is the class in which a function was found.
    """

    def __init__(self, function: Callable[..., Any], arguments: list[Any]) -> None:
        self.namespace = Namespace()
        self.conditions: list[Condition] = []
        self.fallback_reason: str | None = None
        self.values: set[int] = set()  # the ids of the Values that were reached
        self.arrays: list[np.ndarray] = []  # those that could be written to
        self._known = self.namespace.name
        self._class_dict = cache(vars)  # one view of each class, so that equal conditions read the same
        self._code: list[CodeType] = []  # all whose names have been read
        self._names: set[str] = set()
        self._names_in_libraries: set[str] = set()
        self._looks_up_by_string: set[type | None] = set()  # classes whose methods use getattr; None for functions
        self._searches_modules = False
        # Libraries draw from the global generators without the function ever naming them.
        shared = (np.random.random.__self__, random.random.__self__)  # type: ignore[attr-defined]
        self._generators = [(generator, captures.random_state(generator), "random") for generator in shared]
        self._seen: dict[int, Any] = {}
        self._owners: list[_Owner] = []
        self._waiting: deque[tuple[Any, str, type | None]] = deque((each, "", None) for each in (function, *arguments))
        # A function is opened, which is to say guarded, only when it runs. If we cannot watch, all count as running.
        self._can_watch = can_watch_calls()
        self._ran: dict[int, CodeType] = {}
        self._unopened: defaultdict[int, list[tuple[FunctionType, type | None]]] = defaultdict(list)  # by code
        self._opened: set[int] = set()
        self._if_opened: defaultdict[int, list[Condition]] = defaultdict(list)
        self._walk()

    def watching(self) -> AbstractContextManager[None]:
        """Follow the names of each function that runs inside the block."""
        return watching_calls(self.on_call) if self._can_watch else nullcontext()

    def on_call(self, frame: FrameType, event: str, argument: Any) -> None:
        """The first time that some code starts, guard what it names."""
        if id(frame.f_code) in self._ran:
            return
        code = self._ran[id(frame.f_code)] = frame.f_code
        if not is_machinery(code):
            functions = self._unopened.pop(id(code), [])
            for function, method_of in functions:
                self._open(function, method_of)
            if not functions and caller_of(frame) in self._code:  # no name led to it
                self._read_names(code, frame.f_globals, None)
            self._walk()

    def _walk(self) -> None:
        """Visit what waits, and then the attributes that its code names, until neither gives anything new."""
        while len(self.conditions) <= MAX_CONDITIONS:
            if not self._waiting:
                for owner in self._owners:
                    self._follow_attributes(owner)
                if not self._waiting:
                    return
            self._visit(*self._waiting.popleft())
        self._refuse(f"it can reach more than {MAX_CONDITIONS:,} outside values; pass the data as an array", "")

    def line_of(self, name: str) -> str:
        """The line that writes to `name`, or else the first that mentions it."""
        start = f"{self._code[0].co_filename}:{self._code[0].co_firstlineno}" if self._code else "in a library"
        return line_mentioning(name, self._code) or start

    def drew_random_numbers(self) -> str | None:
        for generator, before, name in self._generators:
            if captures.random_state(generator) != before:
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

    def _pin(self, reference: Reference, name: str, method_of: type | None = None) -> None:
        """Require that a place still holds the same item, and look into that."""
        item, place, known = reference.item, self._source_of(reference), self._known(reference.item)
        if isinstance(item, ModuleType):
            self._queue(name, item)
        elif item is not None and issubclass(type(item), captures.IMMUTABLE):
            self._require(f"({place} is {known} or {self._known(captures.same_value)}({place}, {known}))", name)
        else:
            self._require(f"{place} is {known}", name)
            self._queue(name, item, method_of=method_of)

    def _source_of(self, reference: Reference) -> str:
        holder, key = self._known(reference.holder), reference.key
        if reference.link in (Link.CELL, Link.SLOT):
            return f"{holder}.{'cell_contents' if reference.link is Link.CELL else key}"
        return f"{holder}[{repr(key) if type(key) is str else self._known(key)}]"

    def _queue(self, name: str, *items: Any, method_of: type | None = None) -> None:
        self._waiting.extend((item, name, method_of) for item in items)

    def _visit(self, item: Any, name: str, method_of: type | None) -> None:
        item = concrete(item)
        if isinstance(item, captures.IMMUTABLE) or id(item) in self._seen:
            return
        self._seen[id(item)] = item
        if isinstance(item, Value):
            self.values.add(id(item))
            self._queue(name, base_of(item), *hooks_of(grad_node_of(base_of(item))))
        elif isinstance(item, np.ndarray):
            self._visit_array(item, name)
        elif isinstance(item, FunctionType):
            self._visit_function(item, name, method_of)
        elif isinstance(item, captures.GENERATORS):
            self._generators.append((item, captures.random_state(item), name))
        elif captures.is_unrepeatable(item):
            self._refuse(_UNREPEATABLE.format(name), name)
        elif isinstance(item, (set, bytearray)):
            self._require(f"{self._known(item)} == {self._known(copy.copy(item))}", name)
        elif isinstance(item, Op):
            if not item.is_builtin:  # a user's primitive
                self._queue(name, *(getattr(each, "__wrapped__", None) for each in (item.forward, *item.rules)))
        elif inspect.isbuiltin(item) or type(item).__name__ == "cython_function_or_method":
            owner = getattr(item, "__self__", None)
            module = sys.modules.get(getattr(item, "__module__", None) or "builtins")
            if module is not None and not is_machinery(module):
                self._refuse(f"`{name}` is compiled code, whose effects cannot be seen; use it outside", name)
            elif not isinstance(owner, ModuleType):
                self._queue(name, owner)
        elif parts := bound_parts(item):
            self._queue(
                name, *(part.item for part in parts), method_of=None if isinstance(item, partial) else method_of
            )
        elif type(item) in (list, tuple, dict):
            self._visit_entries(item, name)
        elif not captures.is_c_descriptor(item):
            self._visit_object(item, name, method_of)

    def _visit_object(self, item: Any, name: str, method_of: type | None) -> None:
        wrapped = dict_of(item).get("__wrapped__")
        if isinstance(wrapped, FunctionType) and hasattr(item, "cache_clear"):
            self._ran[id(wrapped.__code__)] = wrapped.__code__  # its result is used although it may not run
        self._queue(name, wrapped, method_of=method_of)
        if isinstance(item, (list, tuple, deque, Mapping)) and not captures.computes_entries(item):
            self._visit_entries(item, name)
        elif wrapped is not None or captures.is_harmless(item):
            if is_machinery(type(item)):
                return
        elif not isinstance(item, (type, ModuleType)) and has_hidden_state(item):
            kind = type(item).__name__
            self._refuse(f"changes to `{name}`, a {kind}, cannot be seen; pass its data as an array", name)
        self._add_owner(item)

    def _visit_array(self, array: np.ndarray, name: str) -> None:
        if is_immutable(array):
            self._require(f"not {self._known(owner_of(array))}.flags.writeable", name)
        elif array.dtype == object:
            self._visit_entries(array.flat, name)
        elif array.nbytes > MAX_ARRAY_BYTES:
            self._refuse(f"`{name}` is too large to check on each call; pass it as an argument", name)
        else:
            self.arrays.append(array)
            same, now, before = map(self._known, (captures.same_array, array, array.copy()))
            self._require(f"{same}({now}, {before})", name)

    def _visit_entries(self, container: Any, name: str) -> None:
        if isinstance(container, tuple):
            self._queue(name, *container)
        elif type(container) is list and len(container) > 8 and set(map(type, container)) <= {int, float, str}:
            self._require(f"{self._known(container)} == {self._known(container.copy())}", name)
        else:
            if isinstance(container, Mapping) and set(map(type, container)) <= {int, str}:
                self._require(f"[*{self._known(container)}] == {self._known(list(container))}", name)
            else:
                self._require(f"len({self._known(container)}) == {len(container)}", name)
            for entry in list(entries(container)):
                self._pin(entry._replace(item=container[entry.key]), name)  # a subclass may have its own __getitem__
                self._queue(name, entry.key)

    def _visit_function(self, function: FunctionType, name: str, method_of: type | None) -> None:
        if is_machinery(function.__code__):  # perhaps a wrapper, such as ag.grad returns
            self._queue(name, *(variable.item for variable in closure(function)))
        elif self._can_watch and id(function.__code__) not in self._ran:
            self._unopened[id(function.__code__)].append((function, method_of))
        else:
            self._open(function, method_of)

    def _open(self, function: FunctionType, method_of: type | None) -> None:
        code = function.__code__
        self.conditions += self._if_opened.pop(id(function), [])
        self._opened.add(id(function))
        self._read_names(code, function.__globals__, method_of)
        if author_of(code) is not Author.LAYERS:
            self._require(f"{self._known(function)}.__code__ is {self._known(code)}", function.__name__)
            self._queue(function.__name__, *(defaults.item for defaults in bound_parts(function)))
            if method_of is None:
                self._add_owner(function)
        for variable in closure(function):
            self._pin(variable, variable.key)

    def _read_names(self, code: CodeType, variables: dict[str, Any], method_of: type | None) -> None:
        """Guard the globals that the code names, and note the names, since any of them may be an attribute."""
        names, in_layers = names_in(code), author_of(code) is Author.LAYERS
        self._code += nested_code(code)
        self._ran |= {id(inner): inner for inner in nested_code(code)[1:]}
        self._names.update(names)
        if _LOOKUPS_BY_STRING.intersection(names):
            if in_layers:
                self._searches_modules = True
            else:
                self._looks_up_by_string.add(method_of)
        for variable in named(variables, Link.GLOBAL, globals_in(code)):
            if in_layers:  # which promise to leave their globals alone
                self._queue(variable.key, variable.item)
            else:
                self._pin(variable, variable.key)
        # Unwatched, all layers count as running, though only their constructors draw numbers or read files.
        if self._can_watch or not in_layers:
            self._names_in_libraries.update(names)
            for module in named(sys.modules, Link.GLOBAL, (name for name in names if name not in variables)):
                self._queue(module.key, module.item)  # it may be imported inside the function

    def _add_owner(self, item: Any) -> None:
        classes = [cls for cls in (item if isinstance(item, type) else type(item)).__mro__ if not is_machinery(cls)]
        implicit = {name for cls in classes for name, each in vars(cls).items() if name[:2] == "__" and callable(each)}
        if isinstance(item, Block):
            implicit.add("forward")
        self._owners.append(_Owner(item, classes, implicit, set(), set()))
        if _is_instance(item):  # an attribute that was missing may appear, or hide a method
            self._require(f"len({self._known(dict_of(item))}) == {len(dict_of(item))}", "")

    def _follow_attributes(self, owner: _Owner) -> None:
        item, is_class = owner.item, isinstance(owner.item, type)
        if isinstance(item, (ModuleType, type)) and is_machinery(item):
            self._find_clocks_and_generators(owner)
            return
        own, wanted = {} if is_class else dict_of(item), self._names | owner.implicit
        if _is_instance(item):
            # A library's own code is not read, so it may use any attribute.
            from_library = not owner.classes and type(item) not in (SimpleNamespace, FunctionType)
            if from_library or not self._looks_up_by_string.isdisjoint([None, *owner.classes]):
                wanted.update(own)
            elif self._searches_modules and isinstance(item, Block):
                # `nn` searches all attributes for parameters. The others, such as a log of losses, may change freely.
                for attribute in named(own, Link.ATTRIBUTE, own.keys() - wanted - owner.guarded):
                    if captures.holds_parts(attribute.item):
                        wanted.add(attribute.key)
                    elif attribute.key not in owner.known_to_hold_no_parts:
                        owner.known_to_hold_no_parts.add(attribute.key)
                        self._require_no_parts(attribute)

        for name in (wanted if is_class else wanted - _NOT_CALLED_BY_USE) - owner.guarded:
            if name in own:
                owner.guarded.add(name)
                self._pin(Reference(own[name], name, own, Link.ATTRIBUTE), name)
                continue
            for cls in (cls for cls in owner.classes if name in vars(cls)):  # super() may reach any of them
                owner.guarded.add(name)
                self._follow_member(None if is_class else item, cls, name)

    def _require_no_parts(self, attribute: Reference) -> None:
        place, item = self._source_of(attribute), attribute.item
        condition = f"not {self._known(captures.holds_parts)}({place})"
        self._require(
            f"({place} is {self._known(item)} or {condition})" if captures.is_atom(item) else condition, attribute.key
        )

    def _follow_member(self, instance: Any, cls: type, name: str) -> None:
        member = vars(cls)[name]
        place = Reference(member, name, self._class_dict(cls), Link.ATTRIBUTE)
        if type(member) is MemberDescriptorType:
            if instance is not None and hasattr(instance, name):
                self._pin(Reference(getattr(instance, name), name, instance, Link.SLOT), name)
        elif isinstance(member, FunctionType) and id(member) not in self._opened and not is_machinery(member.__code__):
            self._if_opened[id(member)].append(Condition(f"{self._source_of(place)} is {self._known(member)}", name))
            self._queue(name, member, method_of=cls)
        else:
            self._pin(place, name, method_of=cls)

    def _find_clocks_and_generators(self, library: _Owner) -> None:
        for name in (self._names_in_libraries & vars(library.item).keys()) - library.guarded:
            library.guarded.add(name)
            if name in ("now", "utcnow", "today"):
                self._refuse(_UNREPEATABLE.format(name), name)
            elif library.item in (np.random, random, time) or name in ("random", "urandom", "datetime", "date"):
                self._queue(name, vars(library.item)[name])


def _is_instance(item: Any) -> bool:
    return hasattr(item, "__dict__") and not isinstance(item, (ModuleType, type))
