"""Reads Python's call stack, and watches calls. A Python that shows no frames costs only names and line numbers."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import dropwhile, takewhile
from types import CodeType, FrameType
from typing import Any, NamedTuple

from .bytecode import compares_items, is_before_whole_loop, is_indexing, lines_of
from .user_code import Author, author_of, is_machinery

Site = tuple[tuple[CodeType, int, int], ...]
"""The calls that led to some point, innermost first: the code, the instruction and the line of each."""


def _call_stack() -> list[FrameType]:
    frames, frame = [], inspect.currentframe()
    while frame := frame and frame.f_back:
        frames.append(frame)
    return frames[1:]  # a caller that held its own frame would be a reference cycle


def users_frames() -> list[FrameType]:
    """The call stack, from the innermost frame that is neither this project's nor Python's, NumPy's or SciPy's."""
    skipped = (Author.ENGINE, Author.LAYERS, Author.PLATFORM)
    return list(dropwhile(lambda frame: author_of(frame.f_code) in skipped, _call_stack()))


def users_line() -> str:
    frames = users_frames()
    return f"{frames[0].f_code.co_filename}:{frames[0].f_lineno}" if frames else "an unknown line"


def stacklevel_beyond(filename: str) -> int:
    """For `warnings.warn`, called from that file: the level of the nearest caller that is in another."""
    return 1 + len(list(takewhile(lambda frame: frame.f_code.co_filename == filename, _call_stack())))


def is_called_by_user() -> bool:
    """Whether the function that asks was called by code that is not this project's."""
    frame = inspect.currentframe()
    frame = frame and frame.f_back and frame.f_back.f_back
    return frame is None or author_of(frame.f_code) not in (Author.ENGINE, Author.LAYERS)


def is_about_to_iterate() -> bool:
    """Whether the result of the function that asks goes straight into a `for` loop that has no way out but its end."""
    frame = _call_stack()[1]
    return is_before_whole_loop(frame.f_code, frame.f_lasti)


def names_being_indexed() -> dict[str, Any] | None:
    """If the code that called the function that asks is indexing something: the names on that line.

    Each comes with its object if it is a local variable, and else with None.
    """
    frame = _call_stack()[1]
    if not is_indexing(frame.f_code, frame.f_lasti):
        return None
    line = lines_of(frame.f_code).get(frame.f_lineno)
    return {name.lstrip("."): frame.f_locals.get(name) for name in (line.passed_on if line else ())}


def is_called_by_container() -> bool:
    """From `__eq__`: whether a list or the like is asking, which takes any object to equal itself."""
    frame = inspect.currentframe()
    frame = frame and frame.f_back and frame.f_back.f_back
    return frame is not None and compares_items(frame.f_code, frame.f_lasti)


def is_in_pytest_assertion(depth: int) -> bool:
    """Whether the code `depth` calls above the caller has had its assertions rewritten by pytest."""
    return any("@pytest_ar" in frame.f_globals for frame in _call_stack()[depth : depth + 1])


def callers_variables(most_frames: int) -> list[dict[str, Any]]:
    """The variables of the user's code, then of its callers, in case it is only a helper, and then its globals."""
    frames, scopes = users_frames()[:most_frames], []
    authors = {Author.USER, Author.LAYERS, *(author_of(frame.f_code) for frame in frames[:1])}
    for frame in takewhile(lambda frame: author_of(frame.f_code) in authors, frames):
        scopes.append(dict(frame.f_locals))
        if frame.f_locals is frame.f_globals:  # the top level of a script or a notebook
            break
    return [*scopes, dict(frames[0].f_globals)] if frames else []


class CallLog:
    """Notes the calls made from the function that creates it. Their variables live as long as the log does."""

    def __init__(self) -> None:
        self._outside = len(_call_stack())
        self._depths: dict[FrameType, int] = {}

    def note_site(self) -> Site:
        frames = [frame for frame in _call_stack()[: -self._outside] if not is_machinery(frame.f_code)]
        self._depths |= {frame: len(frames) - place for place, frame in enumerate(frames)}
        return tuple((frame.f_code, frame.f_lasti, frame.f_lineno) for frame in frames)

    def variables(self) -> list[dict[str, Any]]:
        """The variables of each call that was noted, the innermost calls first."""
        return [frame.f_locals for frame in sorted(self._depths, key=self._depths.__getitem__, reverse=True)]


def map_variables(frame: FrameType, function: Callable[[Any], Any]) -> None:
    """Replace each local variable by `function` of it. Python allows that only while it reports on the frame."""
    variables = frame.f_locals
    for name, item in list(variables.items()):
        if (new := function(item)) is not item:
            variables[name] = new
    if sys.version_info < (3, 13):  # there `f_locals` is a copy, which the next look at it would overwrite
        import ctypes

        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))


class _Hook(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], None]


_TRACE, _PROFILE = _Hook(sys.gettrace, sys.settrace), _Hook(sys.getprofile, sys.setprofile)
_PAUSING_PAYS = sys.version_info < (3, 12)
_watching: ContextVar[_Hook | None] = ContextVar("the hook that is watching", default=None)


@contextmanager
def watching(on_event: Callable[[FrameType, str, Any], Any]) -> Iterator[bool]:
    """Inside the block, tell `on_event` of each Python function that starts or ends. Ask `can_watch` first.

    Gives whether it hears of each line too. It does not if a debugger or a coverage tool has the hook for that.
    """
    hook = _TRACE if sys.gettrace() is None else _PROFILE
    token = _watching.set(hook)
    hook.set(on_event)
    try:
        yield hook is _TRACE
    finally:
        hook.set(None)
        _watching.reset(token)


@contextmanager
def not_watching() -> Iterator[None]:
    """Inside the block, nothing is reported to what `watching` was given."""
    hook = _watching.get() or _Hook(lambda: None, lambda _: None)
    on_event = hook.get()
    hook.set(None)
    try:
        yield
    finally:
        hook.set(on_event)


def unwatched(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function that runs none of the user's code. Python 3.11 takes twice as long over code that is watched.

    Later versions slow it less, and take long to stop and start watching.
    """
    if _watching.get() is not _TRACE or not _PAUSING_PAYS or (on_event := sys.gettrace()) is None:
        return function(*args)
    sys.settrace(None)
    try:
        return function(*args)
    finally:
        sys.settrace(on_event)


def can_watch() -> bool:
    """False if other tools hold both of Python's hooks, or if a trial call goes unreported."""
    started: list[CodeType] = []
    if sys.gettrace() is None or sys.getprofile() is None:
        with watching(lambda frame, *_: started.append(frame.f_code)):
            _call_stack()
    return _call_stack.__code__ in started
