"""The compiled function: which recording serves a call, when to record again, and when to run plain."""

from __future__ import annotations

import inspect
import os
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import update_wrapper
from operator import attrgetter
from types import MethodType
from typing import Any

from ..engine.modes import current_mode
from ..engine.value import Value
from ..ops.op import Box
from ..support.cpython import without_collecting
from ..support.trees import tree_flatten
from .frontend.guards import Guards
from .frontend.recording import Trace
from .frontend.tracer import is_real, replace_escaped
from .frontend.wrapper import GUARD_FAILED, MISS, Replay
from .passes.kernels import Parallel

MAX_RECORDINGS = 32
# Once the cache is full, a call that fits no recording runs plain, and only one in this many records.
CALLS_BETWEEN_EVICTIONS = 1000
_MOST_CALLS_LOST = 200

_recording = threading.RLock()  # a recording puts stand-ins into Values that other threads may share


def _renew_lock() -> None:
    global _recording
    _recording = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class JitWarning(UserWarning):
    """A function given to `ag.jit` runs uncompiled. Its results are right, but no faster.

    >>> issubclass(ag.JitWarning, UserWarning)
    True
    """


class Compiled:
    """What `ag.jit` returns."""

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"ag.jit needs a function, not {type(function).__name__}. Pass it without calling it.")
        update_wrapper(self, function, updated=())
        self._replays: list[Replay] = []  # the most recently used comes first
        self._fallback_reason: str | None = None
        self._changed_outside = False
        self._misses = 0
        self._saved = 0.0  # nanoseconds, compared with running plain

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        mode = current_mode()
        if self._fallback_reason is not None or mode.observer is not None or mode.debug:
            return self.__wrapped__(*args, **kwargs)
        replays = self._replays
        for replay in replays:
            result = replay.call(args, kwargs, mode.lowest_tracked_level)
            if result is GUARD_FAILED:
                self._saved -= replay.work
            elif result is not MISS:
                if replay is not replays[0]:
                    self._replays = [replay, *(other for other in replays if other is not replay)]
                    self._give_up_if_losing(replay)
                self._saved += replay.saving
                self._changed_outside = False
                return result
        if replays:
            self._give_up_if_losing(replays[0])
        return self._miss(args, kwargs, tried=replays)

    def _give_up_if_losing(self, replay: Replay) -> None:
        """Trying the wrong recordings first may cost more than compiling saves.

        This goes by estimates and not by the clock, so that a run can be repeated bit for bit.
        """
        plain_call = replay.work + replay.saving
        self._saved = min(self._saved, _MOST_CALLS_LOST * plain_call)
        if self._saved < -_MOST_CALLS_LOST * plain_call and self._fallback_reason is None:
            where = replay.guards.line_of("")
            self._fallback_reason, self._replays = (
                f"its branches go too many ways; compile the parts between them ({where})",
                [],
            )
            self._warn(self._fallback_reason)

    def _miss(self, args: tuple[Any, ...], kwargs: dict[str, Any], tried: list[Replay]) -> Any:
        leaves, _ = tree_flatten((args, kwargs))
        if any(isinstance(leaf, Box) and leaf._level > 0 for leaf in leaves):  # inside grad, vmap or the like
            return self.__wrapped__(*args, **kwargs)
        if len(tried) >= MAX_RECORDINGS:
            self._misses += 1
            if self._misses == 1:
                broken = tried[0].guards.first_broken()
                what = f"`{broken.name}`" if broken and broken.name else "a shape, an integer or a branch"
                self._warn(
                    f"{what} keeps changing, and it has {MAX_RECORDINGS} recordings; pass that as an array or a float"
                )
            if self._misses % CALLS_BETWEEN_EVICTIONS:
                return self.__wrapped__(*args, **kwargs)
        with _recording:
            for replay in (each for each in self._replays if each not in tried):  # recorded by another thread
                result = replay.call(args, kwargs, current_mode().lowest_tracked_level)
                if result is not MISS and result is not GUARD_FAILED:
                    return result
            if self._fallback_reason is None:
                with without_collecting():  # finalizers are no part of the function
                    return self._record(args, kwargs, leaves)
        return self.__wrapped__(*args, **kwargs)

    def _record(self, args: tuple[Any, ...], kwargs: dict[str, Any], leaves: list[Any]) -> Any:
        function = self.__wrapped__
        guards = Guards(function, [leaf for leaf in leaves if not (is_real(leaf) or isinstance(leaf, Value))])
        trace = Trace(guards.on_call)
        try:
            with guards.watching():
                result = trace.run(function, args, kwargs)
            leaked = trace.has_leaked(result)
        finally:
            if trace.alive:
                replace_escaped()

        where = guards.line_of("")
        fallback_reason = guards.fallback_reason or trace.fallback_reason or guards.drew_random_numbers()
        if fallback_reason is None and trace.late_fallback_reason is not None:
            fallback_reason = f"{trace.late_fallback_reason} ({where})"
        if fallback_reason is None:
            broken, reached = guards.first_broken(), guards.values | set(map(id, leaves))
            changed_before = self._changed_outside
            self._changed_outside = leaked or broken is not None
            if self._changed_outside and not changed_before:
                return result  # it may only have been setting something up on its first call
            if self._changed_outside:
                what = f"`{broken.name}`" if broken and broken.name else "something"
                line = guards.line_of(broken.name) if broken else where
                fallback_reason = (
                    f"it changes {what} outside itself on each call; keep that in a Value, or return it ({line})"
                )
            elif any(id(state.value) not in reached for state in trace.states.values()):
                fallback_reason = f"it uses a Value that no name leads to; pass it as an argument ({where})"
        if fallback_reason is not None:
            self._fallback_reason, self._replays = fallback_reason, []
            self._warn(fallback_reason)
            return result
        # Machine code rounds differently from NumPy. If this call kept NumPy's numbers, a run that is resumed
        # in a new process would differ from one that never stopped.
        trace.undo()
        del result
        replay = Replay(trace, guards)
        self._replays = [replay, *self._replays[: MAX_RECORDINGS - 1]]
        result = replay.call(args, kwargs, current_mode().lowest_tracked_level)
        return function(*args, **kwargs) if result is MISS or result is GUARD_FAILED else result

    def _warn(self, reason: str) -> None:
        frame, depth = inspect.currentframe(), 1
        while frame is not None and frame.f_code.co_filename == __file__:
            frame, depth = frame.f_back, depth + 1
        warnings.warn(f"{self._name} runs uncompiled: {reason}", JitWarning, stacklevel=depth)

    @property
    def _name(self) -> str:
        return str(getattr(self, "__name__", type(self.__wrapped__).__name__))

    def report(self) -> str:
        """What was compiled, what was not, and why."""
        if self._fallback_reason is not None:
            return f"{self._name} runs uncompiled: {self._fallback_reason}"
        if not self._replays:
            return f"{self._name} has not been recorded yet"
        lines = [f"{self._name} is compiled"]
        for number, replay in enumerate(self._replays, 1):
            plan, calls = replay.executable.schedule, replay.executable.numpy_calls
            names = Counter(call.op.name for call in calls)
            threaded = sum(isinstance(kernel, Parallel) for kernel in plan.kernels)
            in_numpy = ", ".join(f"{name} ({count})" for name, count in names.items()) or "none"
            lines.append(
                f"recording {number}: operations: {len(plan.program.steps)}, "
                f"native kernels: {len(plan.kernels) - len(calls)} ({threaded} threaded), NumPy calls: {in_numpy}"
            )
        return "\n".join(lines)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...] | str:
        # A decorator has taken the function's name, so pickle can find only this object under it.
        with suppress(AttributeError, KeyError):
            name: str = self.__qualname__  # type: ignore[attr-defined]
            if self.__module__ != "__main__" and attrgetter(name)(sys.modules[self.__module__]) is self:
                return name
        return Compiled, (self.__wrapped__,)  # machine code does not travel; the copy records again


def jit(function: Callable[..., Any]) -> Compiled:
    """Record what `function` does, backward pass and optimizer included, and replay it as machine code.

    The compiled function returns what the plain one would, and leaves Values and their gradients as
    it would. It records again when a shape, a branch or an outside value changes. What cannot be
    replayed runs plain, with a `JitWarning`.

    >>> w = Value([1.0, 2.0])
    >>> @ag.jit
    ... def step(x):
    ...     w.grad = None
    ...     loss = (w @ x) ** 2
    ...     loss.backward()
    ...     w.data -= 0.125 * w.grad
    ...     return loss
    >>> [step(np.ones(2)).item() for _ in range(3)]
    [9.0, 2.25, 0.5625]
    """
    return Compiled(function)
