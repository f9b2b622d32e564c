"""The compiled function: which recording serves a call, when to record again, and when to run plain."""

from __future__ import annotations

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
from typing import Any, NamedTuple

import numpy as np

from ..engine.internal.access import base_of, is_current, is_view, level_of, numbers_of, unaliased
from ..engine.modes import current_mode
from ..engine.value import Value
from ..support.cpython import replace_instances, without_collecting
from ..support.frames import stacklevel_beyond
from ..support.object_layout import layout_is_as_expected
from ..support.trees import tree_flatten, tree_map
from .frontend.guards import Guards
from .frontend.recording import Trace
from .frontend.tracer import Tracer, concrete, is_real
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


class _Call(NamedTuple):
    """The arguments of a call, with a copy in the place of each Value that is a view.

    So one recording serves `step(data[i : i + n])` for every i, as long as it changes neither `data` nor the copy.
    """

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    views: list[tuple[Value, Value]]  # each with its copy

    @classmethod
    def of(cls, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
        views = {id(leaf): (leaf, unaliased(leaf)) for leaf in tree_flatten((args, kwargs))[0] if is_view(leaf)}
        if views:
            args, kwargs = tree_map(lambda leaf: views[id(leaf)][1] if id(leaf) in views else leaf, (args, kwargs))
        return cls(args, kwargs, list(views.values()))

    def may_use(self, replay: Replay) -> bool:
        bases = {id(base_of(view)) for view, _ in self.views}
        return not bases or (not replay.changes_a_value_argument and bases.isdisjoint(replay.changed_values))

    def check_views_agree(self) -> None:
        """For a call that cannot be taken back."""
        if not all(np.array_equal(numbers_of(a), numbers_of(b), equal_nan=True) for a, b in self.views):
            raise RuntimeError(
                "A compiled function changed a Value of which an argument is a view, and that did not reach the other. "
                "Pass the whole Value and take the view inside, or leave out ag.jit."
            )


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
        if self._fallback_reason is not None or mode.observers or mode.debug:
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
            self._fall_back(
                f"its branches go too many ways; compile the parts between them ({replay.guards.line_of('')})"
            )

    def _fall_back(self, reason: str) -> None:
        self._fallback_reason, self._replays = reason, []
        self._warn(reason)

    def _miss(self, args: tuple[Any, ...], kwargs: dict[str, Any], tried: list[Replay]) -> Any:
        leaves, _ = tree_flatten((args, kwargs))
        is_ready = all(is_current(leaf) for leaf in leaves if isinstance(leaf, Value))
        if any(level_of(leaf) > 0 for leaf in leaves):  # inside grad, vmap or the like
            return self.__wrapped__(*args, **kwargs)
        call = _Call.of(args, kwargs)
        if not is_ready and (result := self._replay(call, self._replays)) is not MISS:
            return result
        if len(tried) >= MAX_RECORDINGS and not self._may_evict(tried[0]):
            return self.__wrapped__(*args, **kwargs)
        with _recording:
            by_other_threads = [each for each in self._replays if each not in tried]
            if (result := self._replay(call, by_other_threads)) is not MISS:
                return result
            if self._fallback_reason is None and not layout_is_as_expected():
                self._fall_back("this Python or NumPy lays out its objects in a way that machine code cannot read")
            if self._fallback_reason is None:
                with without_collecting():  # finalizers are no part of the function
                    if (result := self._record(call)) is not MISS:
                        return result
        return self.__wrapped__(*args, **kwargs)

    def _replay(self, call: _Call, replays: list[Replay]) -> Any:
        for replay in filter(call.may_use, replays):
            result = replay.call(call.args, call.kwargs, current_mode().lowest_tracked_level)
            if result is not MISS and result is not GUARD_FAILED:
                return result
        return MISS

    def _may_evict(self, latest: Replay) -> bool:
        self._misses += 1
        if self._misses == 1:
            broken = latest.guards.first_broken()
            what = f"`{broken.name}`" if broken and broken.name else "a shape, an integer or a branch"
            self._warn(
                f"{what} keeps changing, and it has {MAX_RECORDINGS} recordings; pass that as an array or a float"
            )
        return not self._misses % CALLS_BETWEEN_EVICTIONS

    def _record(self, call: _Call) -> Any:
        """Run the function, and compile what it did. MISS means that nothing has changed, and it is to run plain."""
        function, leaves = self.__wrapped__, tree_flatten((call.args, call.kwargs))[0]
        guards = Guards(function, [leaf for leaf in leaves if not (is_real(leaf) or isinstance(leaf, Value))])
        trace = Trace(guards.on_call, [copy for _, copy in call.views])
        try:
            with guards.watching():
                result = trace.run(function, call.args, call.kwargs)
            leaked = trace.has_leaked(result)
        finally:
            if trace.alive:
                replace_instances(Tracer, concrete)

        reason = self._why_not_replayable(trace, guards, leaves, leaked)
        if reason is not None or self._changed_outside:  # on a first call, it may only have been setting something up
            call.check_views_agree()
            if reason is not None:
                self._fall_back(reason)
            return result
        # Machine code rounds differently from NumPy. If this call kept NumPy's numbers, a run that is resumed
        # in a new process would differ from one that never stopped.
        trace.undo()
        del result
        try:
            replay = Replay(trace, guards)
        except ImportError as error:  # the machine code could not be linked
            self._fall_back(str(error))
            return MISS
        if not call.may_use(replay):
            self._fall_back(
                f"it changes a Value of which an argument is a view; pass the whole Value ({guards.line_of('')})"
            )
            return MISS
        self._replays = [replay, *self._replays[: MAX_RECORDINGS - 1]]
        return self._replay(call, [replay])

    def _why_not_replayable(self, trace: Trace, guards: Guards, arguments: list[Any], leaked: bool) -> str | None:
        if reason := guards.fallback_reason or trace.fallback_reason or guards.drew_random_numbers():
            return reason
        where = guards.line_of("")
        if trace.late_fallback_reason is not None:
            return f"{trace.late_fallback_reason} ({where})"
        broken, changed_before = guards.first_broken(), self._changed_outside
        self._changed_outside = leaked or broken is not None
        if self._changed_outside:
            what = f"`{broken.name}`" if broken and broken.name else "something"
            line = guards.line_of(broken.name) if broken else where
            reason = f"it changes {what} outside itself on each call; keep that in a Value, or return it ({line})"
            return reason if changed_before else None
        named = guards.values | set(map(id, arguments))
        if any(id(state.value) not in named for state in trace.states.values()):
            return f"it uses a Value that no name leads to; pass it as an argument ({where})"
        return None

    def _warn(self, reason: str) -> None:
        warnings.warn(f"{self._name} runs uncompiled: {reason}", JitWarning, stacklevel=stacklevel_beyond(__file__))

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
