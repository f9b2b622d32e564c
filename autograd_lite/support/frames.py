"""Reads Python's call stack, and watches calls. A Python that shows no frames costs only names and line numbers."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import dropwhile, takewhile
from types import CodeType, FrameType
from typing import Any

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


def caller_of(frame: FrameType) -> CodeType | None:
    return None if frame.f_back is None else frame.f_back.f_code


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


@contextmanager
def watching_calls(on_call: Callable[[FrameType, str, Any], None]) -> Iterator[None]:
    """Inside the block, tell `on_call` of each Python function that starts. Ask `can_watch_calls` first."""
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(None)


@contextmanager
def not_watching(on_call: object) -> Iterator[None]:
    """Inside the block, `on_call` hears of nothing. A debugger's hook is left alone."""
    hook = sys.gettrace()
    sys.settrace(None if hook == on_call else hook)
    try:
        yield
    finally:
        sys.settrace(hook)


def can_watch_calls() -> bool:
    """False if a debugger or a coverage tool holds Python's trace hook, or if a trial call goes unreported."""
    started: list[CodeType] = []
    if sys.gettrace() is None:
        with watching_calls(lambda frame, *_: started.append(frame.f_code)):
            _call_stack()
    return _call_stack.__code__ in started
