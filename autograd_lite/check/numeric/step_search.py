"""The function along one entry or one direction, and the search for the step that measures its slope best."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable

import numpy as np
from numpy import ndarray

from ..inputs.flat_function import FlatFunction
from .differences import DIRECTION_GRAIN, Slope, extrapolate, finite_sizes, ladder, most_precise, steps_near

_USUAL_STEP = 2.0**-13  # as a fraction of the argument


class Line:
    """The function's weighted outputs as the entries from `start` on move along `direction`."""

    def __init__(
        self, function: FlatFunction, noise: ndarray, start: int, direction: ndarray, typical: float = 1.0
    ) -> None:
        self._function, self._noise, self._start, self._direction = function, noise, start, direction
        self._origin = function.point[start : start + direction.size]
        size = float(finite_sizes(self._origin)[0]) if direction.size == 1 else 1.0
        self._grain = 2 * math.ulp(size) if direction.size == 1 else DIRECTION_GRAIN
        self.steps = [step for step in ladder(size, typical) if step >= 8 * self._grain]
        usual = _USUAL_STEP * (size or typical or 1.0)
        self.rung = min(bisect_left(self.steps, usual), len(self.steps) - 1)  # the best one so far
        self.slopes: dict[int, Slope] = {}

    def change(self, step: float) -> ndarray:
        moved = self._origin + step * self._direction
        change: ndarray = self._function.nearby(self._start, moved) - self._function.outputs
        return change

    def at(self, rung: int) -> Slope:
        if rung not in self.slopes:
            steps = steps_near(self.steps[rung], self._grain)
            after, before = (np.array([self.change(step) for step in side.tolist()]) for side in (steps, -steps))
            self.slopes[rung] = self._weighed(steps, after, before)
        return self.slopes[rung]

    def _weighed(self, steps: ndarray, after: ndarray, before: ndarray) -> Slope:
        weights = self._function.weights
        if self._function.by_rows:
            scales = weights.diagonal()
            return extrapolate(steps, after * scales, before * scales, self._noise * np.abs(scales))
        # Outputs that do not move cancel exactly, so only those that do bring rounding.
        moving = np.asarray(after.any(axis=0) | before.any(axis=0))
        if not moving.any():
            moving[self._noise.argmax()] = True
        weights = weights[:, moving]
        each = extrapolate(steps, after[:, moving], before[:, moving], self._noise[moving])
        error, jump, steepest, rounding = np.abs(each[1:]) @ np.abs(weights).T
        return Slope(weights @ each.value, error, np.copysign(jump, weights @ each.jump), steepest, rounding)

    def search(self, is_enough: Callable[[Slope], ndarray]) -> Slope:
        """Walk to longer steps where rounding limits the slope and to shorter ones elsewhere, while that helps."""
        best = self.at(self.rung)
        lacking = ~is_enough(best)
        if not lacking.any():
            return best
        rounded, first = best.error <= 30 * best.rounding, self.rung
        for way, wanted in ((1, lacking & rounded), (-1, lacking & ~rounded)):
            rung = first + way
            while wanted.any() and 0 <= rung < len(self.steps):
                slope = self.at(rung)
                better = slope.error < best.error
                if (wanted & better).any():
                    self.rung = rung
                best = self.best()
                # A shorter step may yet get clear of a kink, until rounding takes over.
                hopeful = better if way > 0 else slope.rounding < best.error / 8
                wanted, rung = wanted & ~is_enough(best) & (hopeful | np.isinf(best.error)), rung + way
        return best

    def descend(self) -> Slope:
        """Try ever shorter steps, to tell a kink that is here from one that is only near."""
        for rung in range(self.rung, -3, -3):
            if not self.at(max(rung, 0)).jump.any():  # it has gone, or rounding hides it: look just above too
                for above in range(max(rung, 0) + 1, min(rung + 3, self.rung)):
                    self.at(above)
                break
        return self.best()

    def scan(self) -> Slope:
        """Try every step."""
        for rung in range(len(self.steps)):
            self.at(rung)
        return self.best()

    def best(self) -> Slope:
        return most_precise([self.slopes[rung] for rung in sorted(self.slopes)])

    def quotients(self, row: int) -> tuple[ndarray, ndarray, ndarray]:
        """Some steps, with the forward and the central difference quotient over each."""
        steps = np.array([steps_near(step, self._grain)[0] for step in self.steps[-32:]])
        weights = self._function.weights[row]
        used = weights != 0
        after, before = (np.array([self.change(h)[used] @ weights[used] for h in side]) for side in (steps, -steps))
        return steps, after / steps, (after - before) / (2 * steps)
