"""The search for the step that measures a slope best: long enough to beat rounding, and short enough for the curve."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable

import numpy as np
from numpy import ndarray

from ...ops.op import Array
from ..inputs.flat_function import FlatFunction
from .differences import (
    DIRECTION_GRAIN,
    SAFETY,
    Slope,
    extrapolate,
    finite_sizes,
    largest,
    noise_along,
    stack,
    steps_near,
)

_USUAL_STEP = 2.0**-13  # as a fraction of the argument
_SHARP = 1e5  # a slope is beyond doubt if it is this many times its error


def _candidate_steps(size: float, typical: float) -> list[float]:
    """The steps worth trying for an argument of this size: powers of two, a factor of 8 apart, shortest first."""
    # A tiny argument may still be added to something large, so steps go up to those of an ordinary one.
    ordinary = math.frexp(max(size, typical, 1.0))[1] - 3
    own = math.frexp(size)[1] - 3 if size else ordinary - 45
    powers = {*range(own, own - 46, -3), *range(ordinary, max(own, ordinary - 46), -3)}
    return [math.ldexp(1, power) for power in sorted(powers) if power > -1020]


class StepSearch:
    """Measures the slope as the entries from `start` on move along `direction`. A single entry's direction is [1]."""

    def __init__(self, f: FlatFunction, noise: ndarray, start: int, direction: ndarray, typical: float = 1.0) -> None:
        self._f, self._noise, self._start, self._direction = f, noise, start, direction
        self._origin = f.point[start : start + direction.size]
        size = float(finite_sizes(self._origin)[0]) if direction.size == 1 else 1.0
        self._grain = 2 * math.ulp(size) if direction.size == 1 else DIRECTION_GRAIN
        self.steps = [step for step in _candidate_steps(size, typical) if step >= 8 * self._grain]
        usual = _USUAL_STEP * (size or typical or 1.0)
        self.best_index = min(bisect_left(self.steps, usual), len(self.steps) - 1)
        self.slopes: dict[int, Slope] = {}  # by index into `steps`, for those that were tried
        self._has_remeasured_noise = False
        self.jumps_cancel = False  # in a sum of outputs. Otherwise the jump spans all that their own ranges add up to

    def _change(self, step: float) -> Array:
        return self._f.nearby(self._start, self._origin + step * self._direction) - self._f.outputs

    def at(self, index: int) -> Slope:
        """The slope from one of the steps. It takes six calls of the function."""
        if index not in self.slopes:
            steps = steps_near(self.steps[index], self._grain)
            after, before = (np.array([self._change(step) for step in side.tolist()]) for side in (steps, -steps))
            self.slopes[index] = self._weighted_slope(steps, after, before)
        return self.slopes[index]

    def _weighted_slope(self, steps: ndarray, after: ndarray, before: ndarray) -> Slope:
        if self._f.checks_each_output:
            scales = self._f.weights.diagonal()
            return extrapolate(steps, after * scales, before * scales, self._noise * np.abs(scales))
        # Outputs that do not move cancel exactly, so only those that do bring rounding.
        moving = np.asarray(after.any(axis=0) | before.any(axis=0))
        if not moving.any():
            moving[self._noise.argmax()] = True
        weights = self._f.weights[:, moving]
        each = extrapolate(steps, after[:, moving], before[:, moving], self._noise[moving])
        error, jump, steepest, rounding = np.abs(each[1:]) @ np.abs(weights).T
        jump = weights @ each.jump if self.jumps_cancel else np.copysign(jump, weights @ each.jump)
        return Slope(weights @ each.value, error, jump, steepest, rounding)

    def best(self, also_try: Iterable[int] = ()) -> Slope:
        """For each output, the most precise of the slopes measured so far that agrees with all from shorter steps.

        A slope is a limit: a long step may look precise and yet have passed over a kink or a narrow peak.
        """
        indices = sorted({*self.slopes, *also_try})
        slopes = stack([self.at(index) for index in indices])
        if len(indices) > 1 and self._finds_more_noise(indices, slopes):
            self.slopes.clear()
            slopes = stack([self.at(index) for index in indices])
        margin, agrees = SAFETY * slopes.error, np.ones(slopes.error.shape, bool)
        for side in (slopes.value - slopes.jump / 2, slopes.value + slopes.jump / 2):
            agrees &= ~(np.fmax.accumulate(side - margin) > np.fmin.accumulate(side + margin))
        best = np.where(agrees, slopes.error, np.inf).argmin(axis=0)
        return slopes.take((best, np.arange(len(best))))

    def _finds_more_noise(self, indices: list[int], slopes: Slope) -> bool:
        """Where short steps contradict a sharp slope, a kink is near, or they are lost to rounding, as in 1 + h - 1.

        The noise tells which. So it is measured again, along this very direction, and on both sides of any kink.
        """
        is_sharp = slopes.magnitude > _SHARP * slopes.error
        apart = np.abs(slopes.value[:, None] - slopes.value) + np.abs(slopes.jump[:, None] - slopes.jump)
        differ = apart > SAFETY * (slopes.error[:, None] + slopes.error)  # for each pair of steps
        is_contradicted = is_sharp & (differ & np.tri(len(indices), dtype=bool)[..., None]).any(axis=1)
        if self._has_remeasured_noise or not is_contradicted.any():
            return False
        self._has_remeasured_noise, before = True, self._noise
        for place in set(is_contradicted.argmax(axis=0)[is_contradicted.any(axis=0)].tolist()):
            step, slope = self.steps[indices[place]], slopes.take(place)
            # More than this is no rounding, but a bend, or stairs that are meant, as those of np.floor are.
            most = max(10 * step * largest(slope.jump) / _SHARP, 1e-11 * largest(slope.magnitude))
            for side in (step, -step):
                noise = noise_along(self._change, side, self._grain)
                self._noise = np.maximum(self._noise, np.where(noise < most, noise, 0))
        return bool((self._noise > before).any())

    def best_of_all(self) -> Slope:
        return self.best(also_try=range(len(self.steps)))

    def walk(self, is_enough: Callable[[Slope], ndarray]) -> Slope:
        """Go from the usual step to longer ones where rounding limits the slope, else to shorter, while that helps."""
        first, best = self.best_index, self.at(self.best_index)
        too_rough = ~is_enough(best)
        if not too_rough.any():
            return best
        is_rounding = best.error <= 30 * best.rounding
        for way, unfinished in ((1, too_rough & is_rounding), (-1, too_rough & ~is_rounding)):
            index = first + way
            while unfinished.any() and 0 <= index < len(self.steps):
                slope = self.at(index)
                better = slope.error < best.error
                if (unfinished & better).any():
                    self.best_index = index
                best = self.best()
                # A shorter step may yet get clear of a kink, until rounding takes over.
                hopeful = better if way > 0 else slope.rounding < best.error / 8
                unfinished &= ~is_enough(best) & (hopeful | np.isinf(best.error))
                index += way
        return best

    def approach_kink(self) -> Slope:
        """Try ever shorter steps, to tell a kink that is here from one that is only near."""
        for index in range(self.best_index, -3, -3):
            if not self.at(max(index, 0)).jump.any():  # it has gone, or rounding hides it: try the skipped steps too
                return self.best(also_try=range(max(index, 0) + 1, min(index + 3, self.best_index)))
        return self.best()

    def quotients(self, column: int) -> tuple[ndarray, ndarray, ndarray]:
        """For the plot: some steps, with the forward and the central difference quotient over each."""
        steps = np.array([steps_near(step, self._grain)[0] for step in self.steps[-32:]])
        weights = self._f.weights[column]
        used = weights != 0
        after, before = (np.array([self._change(h)[used] @ weights[used] for h in side]) for side in (steps, -steps))
        return steps, after / steps, (after - before) / (2 * steps)
