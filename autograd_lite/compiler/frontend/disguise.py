"""Keeps a Tracer from showing to a line that asks what it is, so that the line takes the plain run's branch."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from ...engine.value import Value
from ...support.bytecode import Line
from ...support.frames import map_variables
from ...support.trees import tree_flatten, tree_map
from .guards import Guards
from .tracer import Recorder, Tracer, active_recorder, concrete, decided, given_up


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


def prepare_for(line: Line, may_miss_attributes: bool, frame: FrameType, recorder: Recorder, guards: Guards) -> bool:
    """No stand-in can answer `a is b`, or lack an attribute. Returns whether the line needs this each time it runs."""
    if line.tests_booleans:  # `(rate > 0) is True`
        recorder.decides_booleans = True
        map_variables(frame, lambda x: decided(x) if type(concrete(x)) in (bool, np.bool_) else x)
    if line.tests_identity:
        guards.tests_identity = True
        if not guards.reached.keys().isdisjoint(recorder.traced_arguments):
            recorder.give_up("it tests with `is`, and an argument is also an outside value; compare with ==")
    for owner, name in line.attributes if may_miss_attributes else ():
        if type(item := frame.f_locals.get(owner or "")) is Tracer and not hasattr(concrete(item), name):
            recorder.give_up(f"it tries `{owner}.{name}`, which a {type(concrete(item)).__name__} lacks; use hasattr")
    is_needed = line.tests_booleans or line.tests_identity or may_miss_attributes
    if is_needed and recorder.fallback_reason is not None:
        map_variables(frame, lambda x: tree_map(concrete, x) if Tracer in map(type, tree_flatten(x)[0]) else x)
        return True
    return line.tests_booleans or line.tests_identity
