"""The slope of a function of one number, from its values alone, with an estimate of the error."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

Change = Callable[[float], tuple[float, float]]
"""Maps a step to how much the function changes, and to the rounding in that figure."""


class Slope(NamedTuple):
    value: float
    error: float
    jump: float
    """The difference between the slopes on the two sides: 0 unless there is a kink here."""


UNKNOWN = Slope(math.nan, math.inf, 0.0)


def _steps(scale: float) -> Iterator[float]:
    """Steps to try, the likeliest first. Powers of two are added to a number without rounding."""
    own = math.frexp(scale or 1.0)[1]
    yield from (math.ldexp(1, own - power) for power in (14, 19, 24, 29, 34, 39, 9))
    # A tiny input may still be added to something large, and a huge one may be an angle.
    yield from (math.ldexp(1, -power) for power in (12, 17, 22, 7, 3) if abs(own) > 3)


def slope_at_zero(change: Change, scale: float, good_enough: float) -> Slope:
    """The slope of a function whose argument has about the size `scale`, to a relative error if it can."""
    best = UNKNOWN
    for step in _steps(scale):
        if step < 16 * math.ulp(scale) or step < sys.float_info.min:
            continue
        estimate = _extrapolate(change, step)
        if estimate.error < best.error:
            best = estimate
        if best.error <= good_enough * abs(best.value) or (best.value == 0 and best.error < 1e-11):
            break
    return best


def _extrapolate(change: Change, step: float) -> Slope:
    """Richardson's extrapolation from three steps, each half the last."""
    means, jumps, noise = [], [], 0.0
    for h in (step, step / 2, step / 4):
        (after, after_noise), (before, before_noise) = change(h), change(-h)
        means.append((after - before) / (2 * h))
        jumps.append((after + before) / h)
        noise = max(noise, after_noise, before_noise, math.ulp(after))
    coarse, fine = (4 * means[1] - means[0]) / 3, (4 * means[2] - means[1]) / 3
    coarse_jump, fine_jump = 2 * jumps[1] - jumps[0], 2 * jumps[2] - jumps[1]
    error = abs(fine - coarse) + abs(fine_jump - coarse_jump) + 4 * noise / step
    return Slope(fine, error, abs(fine_jump)) if math.isfinite(error) else UNKNOWN
