"""No stand-in can answer `a is b`, or lack an attribute. So a line that asks such a thing is given the real objects.

A traced boolean is decided, as for a branch. For a traced number or array, the recording may have to be given up.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from enum import EnumType
from itertools import islice
from types import FrameType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from ...support.bytecode import Line, Operand
from ...support.frames import map_variables
from ...support.objects import Found, Link, Reference, named, references, walk
from ...support.user_code import Author, author_of
from .changing import Place
from .formulas import is_number
from .guards import Guards
from .recording import Trace
from .tracer import Tracer, concrete, decided

_UNKNOWN = object()  # an operand that the line has yet to compute
_MOST_OBJECTS_SEARCHED = 2000


def prepare_for(
    line: Line, frame: FrameType, recorder: Trace, guards: Guards, *, may_miss_attributes: bool, is_next: bool
) -> bool:
    """Returns whether the line needs this each time it runs. Unless it `is_next`, its variables may yet be rebound."""
    if not (line.identity_tests or line.class_patterns or may_miss_attributes or guards.calls_is):
        return False
    tests = [[_look_up(operand, frame, is_next) for operand in test] for test in line.identity_tests]
    for operands in tests + [[_UNKNOWN, _UNKNOWN]] * guards.calls_is:
        _prepare_for_is(operands, line, frame, recorder, guards)
    for kind in (_look_up(pattern, frame, is_next) for pattern in line.class_patterns):
        if _goes_by_methods(kind):
            recorder.give_up(f"`case {kind.__name__}()` would take a traced number for an array; use isinstance")
    for owner, name in line.attributes if may_miss_attributes else ():
        if type(item := frame.f_locals.get(owner or "")) is Tracer and not hasattr(concrete(item), name):
            recorder.give_up(f"it tries `{owner}.{name}`, which a {type(concrete(item)).__name__} lacks; use hasattr")
    if recorder.fallback_reason is not None and recorder.alive:
        _replace_tracers(line, frame, concrete)
        return True
    return bool(line.identity_tests or guards.calls_is)


def _prepare_for_is(operands: list[Any], line: Line, frame: FrameType, recorder: Trace, guards: Guards) -> None:
    if any(is_dataclass(each) and id(each) in recorder.originals for each in operands):
        recorder.needs_originals = True
        map_variables(frame, lambda x: recorder.originals.get(id(x), x) if is_dataclass(x) else x)
    traced, unknown = sum(type(each) is Tracer for each in operands), sum(each is _UNKNOWN for each in operands)
    if not traced + unknown:
        return
    known = [concrete(each) for each in operands if each is not _UNKNOWN]
    if all(map(_is_boolean, known)):
        recorder.decides_booleans |= bool(unknown)
        _replace_tracers(line, frame, lambda x: decided(x) if _is_boolean(concrete(x)) else x)
    may_be_numbers, may_be_arrays = all(map(is_number, known)), all(type(each) is np.ndarray for each in known)
    if not (may_be_numbers or may_be_arrays):
        return
    guards.tests_identity = True
    remedy = "use np.isnan" if may_be_numbers and any(each != each for each in known) else "compare with =="
    may_be_two_traced = traced + unknown == 2 and (traced or recorder.has_a_number_twice)
    if may_be_numbers and (recorder.numbers.traced or may_be_two_traced):
        recorder.give_up(f"it tests a number with `is`; {remedy}")
    elif may_be_arrays and recorder.numbers.arrays:
        recorder.give_up("it indexes an outside array by the data, and tests with `is`; pass that array as an argument")
    elif not guards.reached.keys().isdisjoint(recorder.traced_arguments):
        recorder.give_up(f"it tests with `is`, and an argument is also an outside value; {remedy}")


def _is_boolean(x: Any) -> bool:
    return type(x) in (bool, np.bool_)


def _goes_by_methods(kind: Any) -> bool:
    """Whether it is a class such as `Iterable`, to which every Tracer belongs for the methods that it has."""
    try:
        return isinstance(kind, type) and kind is not object and issubclass(Tracer, kind)
    except TypeError:  # a protocol that goes by attributes
        return True


def _look_up(operand: Operand, frame: FrameType, is_next: bool) -> Any:
    """What the operand will be, if that shows without running any of the user's code."""
    if not isinstance(operand, tuple):
        return _UNKNOWN if operand is None else operand
    name, code = operand[0], frame.f_code
    if name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
        item = frame.f_locals.get(name, _UNKNOWN) if is_next else _UNKNOWN
    else:
        item = frame.f_globals.get(name, frame.f_builtins.get(name, _UNKNOWN))
    for attribute in operand[1:]:
        if isinstance(item, EnumType):
            item = item.__members__.get(attribute, _UNKNOWN)
        elif item is not _UNKNOWN and attribute == "__class__":
            item = type(concrete(item))
        elif item is not _UNKNOWN:
            item = inspect.getattr_static(item, attribute, _UNKNOWN)
            item = _UNKNOWN if hasattr(type(item), "__get__") and type(item) is not FunctionType else item
    return item


def _replace_tracers(line: Line, frame: FrameType, replacement: Callable[[Tracer], Any]) -> None:
    """In the frame's variables, and in the containers and objects to which the line's names lead."""

    def replaced(item: Any) -> Any:
        if type(item) is Tracer:
            return replacement(item)
        if not (type(item) is tuple or (isinstance(item, tuple) and hasattr(item, "_fields"))):
            return item
        parts = list(map(replaced, item))
        return item if all(a is b for a, b in zip(parts, item)) else tuple.__new__(type(item), parts)

    def put_into(held: list[Reference]) -> list[Reference]:
        for each in held:
            if (new := replaced(each.item)) is not each.item and (place := Place.of(each, "", None)):
                place.set(new)
        return held

    def follow(found: Found) -> list[Reference]:
        kind = type(found.item)
        if issubclass(kind, (list, tuple, dict)):
            is_searched = len(found.item) <= _MOST_OBJECTS_SEARCHED
        elif kind is FunctionType:
            is_searched = author_of(found.item.__code__) is Author.USER
        else:
            is_searched = kind is SimpleNamespace or author_of(kind) in (Author.USER, Author.INSTALLED)
        return put_into(list(references(found.item))) if is_searched else []

    map_variables(frame, replaced)
    variables = named(frame.f_locals, Link.FIXED, {*line.passed_on, *(owner or "" for owner, _ in line.attributes)})
    variables += put_into(named(frame.f_globals, Link.GLOBAL, line.globals))
    for _ in islice(walk([("", each.item) for each in variables], follow), _MOST_OBJECTS_SEARCHED):
        pass
