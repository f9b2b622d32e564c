"""Foresees how long a recording will be, from how far its `for` loops have come."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from operator import length_hint

_PASSES_TO_JUDGE_BY = 3


@dataclass(slots=True)
class _Loop:
    iterator: Iterator[int]
    passes: int
    steps_at_check: int
    passes_at_check: int = 0

    def steps_to_come(self, steps: int) -> float:
        """If it goes on as it has since the last check. Its first passes do not count, as they may do more."""
        left = length_hint(self.iterator)
        recent, is_first = self.passes - left - self.passes_at_check, not self.passes_at_check
        if recent < _PASSES_TO_JUDGE_BY:
            return 0
        each = (steps - self.steps_at_check) / recent
        self.steps_at_check, self.passes_at_check = steps, self.passes - left
        return 0 if is_first else left * each


class Forecast:
    """Throughout, `steps` is the number that have been recorded so far."""

    def __init__(self) -> None:
        self._loops: list[_Loop] = []

    def begin_loop(self, passes: range, steps: int) -> Iterator[int]:
        """The iterator for a loop that will make all its passes."""
        self._loops = [loop for loop in self._loops if length_hint(loop.iterator)]
        self._loops.append(_Loop(iter(passes), len(passes), steps))
        return self._loops[-1].iterator

    def total(self, steps: int) -> float:
        return steps + sum(loop.steps_to_come(steps) for loop in self._loops)
