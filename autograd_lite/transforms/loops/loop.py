"""Runs a loop: pass by pass, or under `ag.jit` as one step.

One step is right only if each pass does the same and changes nothing outside. So the first passes run for real, as a
trial. If they leave all else as it was, the loop starts again as one step. If not, or if that fails, they just go on.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import count, islice
from typing import Any

import numpy as np

from ...engine.modes import current_mode
from ...ops.op import Array, Box, dtype_of, shape_of
from ...support.frames import not_watching
from ...support.objects import fingerprint
from .form import Loop, NotOneStep, Outcome, Recording
from .layers import inside_layers, kind_of

_FEWEST_PASSES = 8  # fewer compile as quickly one by one, and can then be fused with each other
_MOST_TRIALS = 6  # each may carry a gradient or a batch axis on to one more of the carries


def run(loop: Loop, users_code: Any = None) -> Outcome:
    """`users_code` is what the body calls, if that may have effects."""
    observers = current_mode().observers
    recording: Recording | None = observers[0].loops(NotOneStep) if observers and not current_mode().debug else None
    passes = _Passes(loop)
    if recording is not None and (loop.length is None or loop.length >= _FEWEST_PASSES):
        with suppress(NotOneStep):
            return _as_one_step(loop, passes, recording, users_code)
    return passes.finish()


def _as_one_step(loop: Loop, passes: _Passes, recording: Recording, users_code: Any) -> Outcome:
    @not_watching()
    def state() -> Any:
        return users_code and fingerprint([users_code, loop.rows], Box, recording.state_of)

    before, first = state(), copies(loop.carries)
    with recording.trial() as discard:
        like = _trial_passes(passes)
    if state() != before or any(shape_of(a) != shape_of(b) for a, b in zip(first, like)):
        raise NotOneStep
    with recording.attempt():
        outcome = inside_layers(loop._replace(carries=first, like=like), recording, run)
    discard()
    return outcome


def copies(carries: list[Array]) -> list[Array]:
    """The body may write into its carries, so it is given copies of those that are wanted again."""
    return [each.copy("K") if shape_of(each) else each for each in carries]


def _trial_passes(passes: _Passes) -> list[Array]:
    """Run passes until one gives carries of the kinds that it was given. Returns what that one gave."""
    kinds = list(map(kind_of, passes.carries))
    for ys in islice(passes, _MOST_TRIALS):
        before, kinds = kinds, list(map(kind_of, passes.carries))
        if kinds == before:
            return [*copies(passes.carries), *ys]
    if passes.loop.length is None and passes.ys and len(passes.ys) < _MOST_TRIALS:  # it stopped early, this time
        return copies(passes.carries)
    raise NotOneStep


class _Passes:
    """The loop as Python runs it. Iterating runs one pass at a time, and gives its ys."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self.carries = loop, loop.carries
        self.ys: dict[int, list[Array]] = {}
        self._passes = self._run()

    def __iter__(self) -> Iterator[list[Array]]:
        return self._passes

    def _run(self) -> Iterator[list[Array]]:
        body, _, rows, length, reverse, gate, _ = self.loop
        if gate is not None and gate >= len(self.carries):  # it is true for the passes that a while loop once made
            length = int(np.sum(rows[gate - len(self.carries)]))
        for index in count() if length is None else range(length)[:: -1 if reverse else 1]:
            if gate is not None and gate < len(self.carries) and not self.carries[gate]:
                break
            self.carries, self.ys[index] = body(self.carries, [each[index] for each in rows])
            yield self.ys[index]

    def finish(self) -> Outcome:
        for _ in self:
            pass
        if self.loop.length is None or not self.ys:
            return self.carries, []
        some = next(iter(self.ys.values()))
        skipped = [np.zeros(shape_of(y), dtype_of(y)) for y in some] if len(self.ys) < self.loop.length else []
        columns = zip(*(self.ys.get(index, skipped) for index in range(self.loop.length)))
        return self.carries, [_stacked(column) for column in columns]


def _stacked(ys: tuple[Array, ...]) -> Array:
    if len(shapes := set(map(shape_of, ys))) > 1:
        raise ValueError(f"The ys of a scan must have one shape to be stacked, but have {sorted(shapes)[:3]}.")
    return np.stack(ys)
