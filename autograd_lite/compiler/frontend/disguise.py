"""Keeps a Tracer from showing to a line that asks what it is, so that the line takes the plain run's branch."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Container
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from ...engine.value import Value
from ...support.bytecode import Line
from ...support.frames import is_about_to_iterate
from .guards import Guards
from .operators import traced
from .tracer import Tracer, active_recorder, concrete, given_up


def stand_ins(guards: Guards, looks_up: Callable[[Any], None]) -> dict[int, Any]:
    """For the id of each of these built-ins, what takes its place. `looks_up` hears each attribute's name first."""

    def get(item: Any, name: str, *default: Any) -> Any:
        looks_up(name)
        if type(item) is Tracer and hasattr(concrete(item), name) != hasattr(item, name):
            item = given_up(item) if hasattr(concrete(item), name) else concrete(item)
        return getattr(item, name, *default)

    def has(item: Any, name: str) -> bool:
        looks_up(name)
        return hasattr(concrete(item), name)

    def changing(real: Callable[..., None]) -> Callable[..., None]:
        def change(item: Any, name: str, *new: Any) -> None:
            looks_up(name)
            real(item, name, *new)

        return change

    def identity(item: Any) -> int:
        if isinstance(item, Value) and active_recorder() is not None:
            guards.values.add(id(item))  # if it is an argument, no other may take its place
        return id(given_up(item))

    return {
        id(getattr): get,
        id(hasattr): has,
        id(setattr): changing(setattr),
        id(delattr): changing(delattr),
        id(id): identity,
        id(isinstance): lambda item, kinds: isinstance(concrete(item), kinds),
        id(type): _Type,
    }


class _ActsAsType(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is not _Type:  # a metaclass that was derived from it
            return super().__call__(*args, **kwargs)
        kind = type(*map(concrete, args), **kwargs)
        return _Type if kind is type else kind

    def __instancecheck__(cls, item: Any) -> bool:
        return isinstance(item, type) if cls is _Type else super().__instancecheck__(item)

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(other, type) if cls is _Type else super().__subclasscheck__(other)


class _Type(type, metaclass=_ActsAsType):
    """`type`, for which a Tracer is what it stands in for."""


def _class_like(kind: type, call: Callable[..., Any]) -> Any:
    """Stands in for a class such as `float`. To another thread, it is still good as a dtype and for isinstance."""
    methods = {
        "__call__": staticmethod(call),
        "__instancecheck__": lambda _, item: isinstance(item, kind),
        "__subclasscheck__": lambda _, other: issubclass(other, kind),
        "__eq__": lambda cls, other: other is kind or other is cls,
        "__hash__": lambda _: hash(kind),
    }
    return type("ClassLike", (type,), methods)(kind.__name__, (), {"dtype": np.dtype(kind)})


_MATH = ModuleType("math")
vars(_MATH).update({name: traced(each) if type(each) is type(abs) else each for name, each in vars(math).items()})
_ON_NUMBERS = {
    **{id(each): getattr(_MATH, name) for name, each in vars(math).items() if type(each) is type(abs)},
    id(math): _MATH,
    **{id(each): traced(each) for each in (min, max)},
    **{id(kind): _class_like(kind, traced(kind)) for kind in (float, int)},
}
_ABSENT = object()


def _counted_range(*args: Any) -> Any:
    """For `for k in range(n)`, so that a recording that will be too long finds that out early."""
    passes, recorder = range(*args), active_recorder()
    if recorder is None or abs(passes.stop - passes.start) > sys.maxsize or not is_about_to_iterate():
        return passes
    return recorder.forecast.begin_loop(passes, len(recorder.program.steps))


_RANGE = _class_like(range, _counted_range)


class NumberFunctions:
    """`float(step)` and `math.cos(step)` need real numbers. So a line that calls them gets stand-ins among its globals.

    Each lasts for that line only, since elsewhere the name may be more than called, as in `type(x) is float`.
    """

    def __init__(self) -> None:
        self.replaced: list[tuple[FrameType, str, Any, Any]] = []  # each with what was there, and what is

    def install(self, line: Line, frame: FrameType, has_numbers: bool) -> bool:
        """Returns whether the line names any of these functions, and so must be heard of each time it runs."""
        variables, names_any = frame.f_globals, False
        for name in set(line.globals):
            before = variables.get(name, _ABSENT)
            item = frame.f_builtins.get(name) if before is _ABSENT else before
            stand_in = _ON_NUMBERS.get(id(item)) if has_numbers else None
            names_any |= stand_in is not None
            if item is range and line.counts_passes:
                stand_in = _RANGE
            is_only_called = line.calls.count(name) == line.globals.count(name)
            if stand_in is not None and (name not in line.passed_on if item is math else is_only_called):
                self.replaced.append((frame, name, before, stand_in))
                variables[name] = stand_in
        return names_any

    def remove(self, of_frame: FrameType | None = None, names: Container[str] = ()) -> None:
        kept = []
        for frame, name, before, stand_in in self.replaced:
            if frame is not of_frame and name not in names:
                kept.append((frame, name, before, stand_in))
            elif frame.f_globals.get(name) is stand_in:
                frame.f_globals.pop(name) if before is _ABSENT else frame.f_globals.update({name: before})
        self.replaced = kept
