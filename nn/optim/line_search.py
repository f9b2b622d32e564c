"""Finds how far to go along a direction (Nocedal and Wright, Numerical Optimization, section 3.5)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_DECREASE, _FLATTENING, _MOST_TRIALS = 1e-4, 0.9, 25


class Trial(NamedTuple):
    """The loss after a step of some length, its derivative by that length, and its gradient."""

    length: float
    loss: float
    slope: float
    gradient: np.ndarray

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.loss) and math.isfinite(self.slope)


def strong_wolfe(try_length: Callable[[float], Trial], start: Trial, length: float, resolution: float) -> Trial:
    """A step after which the loss has fallen enough, and its slope has flattened enough. Failing that, the best found.

    Steps grow until one goes too far. From then on a good one lies between `best` and `other`, which close in on it
    until they are `resolution` apart. A step whose loss or gradient is not finite has gone too far.
    """
    previous, best, other, was_near_an_end = start, start, None, False
    for _ in range(_MOST_TRIALS):
        trial = try_length(length)
        has_fallen = trial.loss <= start.loss + _DECREASE * length * start.slope and trial.loss < best.loss
        if not (trial.is_finite and has_fallen):
            other = trial
        elif abs(trial.slope) <= -_FLATTENING * start.slope:
            return trial
        else:
            toward_other = 1 if other is None else other.length - best.length
            if trial.slope * toward_other >= 0:  # it has passed a minimum
                other = best
            previous, best = best, trial

        if other is None:
            length = _interpolated(previous, best, length + 0.01 * (length - previous.length), 10 * length)
            continue
        low, high = sorted((best.length, other.length))
        if high - low <= max(resolution, 4 * math.ulp(high)):
            break
        length, margin = _interpolated(best, other, low, high), 0.1 * (high - low)
        inside = min(max(length, low + margin), high - margin)
        if was_near_an_end or length in (low, high):  # so that the interval keeps shrinking
            length = inside
        was_near_an_end = length != inside
    return best


def _interpolated(a: Trial, b: Trial, low: float, high: float) -> float:
    """Where the cubic through two trials has its minimum, within bounds."""
    if not b.is_finite:
        return a.length + 0.1 * (b.length - a.length)
    span = b.length - a.length
    bend = a.slope + b.slope - 3 * (b.loss - a.loss) / span
    square = bend * bend - a.slope * b.slope
    root = math.copysign(math.sqrt(square), span) if square >= 0 else math.nan
    minimum = b.length - span * (b.slope + root - bend) / (b.slope - a.slope + 2 * root or math.nan)
    return (low + high) / 2 if math.isnan(minimum) else min(max(minimum, low), high)
