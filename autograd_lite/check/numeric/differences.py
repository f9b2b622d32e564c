"""Slopes from a function's values alone, each with an estimate of its error."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy import ndarray

SAFETY = 4  # how many times its estimate an error may be

# Irregular, so that neither a period of the function nor the grid of its rounding can line up with the steps.
_RATIOS = np.array([0.9273, 0.5119, 0.2843])
_PROBES = np.array([0.0, 0.1213, 0.2871, 0.4057, 0.5903, 0.6911, 0.8731, 1.0])


class Slope(NamedTuple):
    """Each field has one number for each output."""

    value: ndarray
    error: ndarray
    jump: ndarray
    """The slope on the right less that on the left: 0 unless there is a kink. `value` is their mean."""
    steepest: ndarray
    """The steepest chord that was seen."""
    rounding: ndarray
    """The part of `error` that a longer step would lessen."""


def ladder(size: float, typical: float) -> list[float]:
    """The steps worth trying for an argument of this size, shortest first."""
    # A tiny argument may still be added to something large, so steps go up to those of an ordinary one.
    ordinary = math.frexp(max(size, typical, 1.0))[1] - 3
    own = math.frexp(size)[1] - 3 if size else ordinary - 45
    powers = {*range(own, own - 46, -3), *range(ordinary, max(own, ordinary - 46), -3)}
    return [math.ldexp(1, power) for power in sorted(powers) if power > -1020]


def steps_near(step: float, grain: float) -> ndarray:
    """Three falling steps. They are multiples of `grain`, so that adding them to the argument does not round."""
    steps: ndarray = step * _RATIOS
    return steps if grain < step * 1e-17 else np.rint(steps / grain) * grain


def _limit(steps: Iterable[float], powers: tuple[int, int]) -> ndarray:
    """Weights that take three samples to step 0, when two powers of the step cancel and when only the first does."""
    (a, p), (b, q), (c, r) = [(step ** powers[0], step ** powers[1]) for step in steps]
    cross = [b * r - c * q, c * p - a * r, a * q - b * p]
    total = sum(cross)
    return np.array([[each / total for each in cross], [0, -c / (b - c), b / (b - c)]])


def extrapolate(steps: ndarray, after: ndarray, before: ndarray, noise: ndarray) -> Slope:
    """Richardson's extrapolation. `after` and `before` hold each output's change over each step, and against it."""
    if not np.isfinite(after + before).all():  # at the edge of the domain, the side that exists stands for both
        after = np.where(np.isfinite(after).all(axis=0), after, -before)
        before = np.where(np.isfinite(before).all(axis=0), before, -after)
    right, left = after / steps[:, None], -before / steps[:, None]
    means, ratios = (right + left) / 2, (steps / steps[0]).tolist()
    value, rougher = _limit(ratios, (2, 4)) @ means
    jump, rougher_jump = _limit(ratios, (1, 3)) @ (right - left)

    # Extrapolation gains only where the error falls with the square of the step. Elsewhere, trust the spread alone.
    correction, spread = np.abs(value - rougher), np.abs(means[0] - means[2]) + np.abs(means[1] - means[2])
    truncation = np.where(correction <= 0.003 * spread, correction, spread) + np.abs(jump - rougher_jump)
    steepest = np.maximum(np.abs(right), np.abs(left)).max(axis=0)
    rounding = noise / steps[2] + 1e-15 * steepest
    error = np.where(np.isfinite(truncation), truncation + rounding, np.inf)
    is_kink = np.abs(jump) > SAFETY * (error + rounding)
    error += np.where(is_kink | np.isinf(error), 0, np.abs(jump) / SAFETY)  # it may be one that is too faint to tell
    return Slope(value, error, np.where(is_kink, jump, 0.0), steepest, rounding)


def most_precise(slopes: list[Slope]) -> Slope:
    """For each output, the best of estimates that come shortest step first.

    A slope is a limit, so an estimate counts only while it agrees with all from shorter steps. A long
    step may look precise and yet have passed over a kink or a narrow peak.
    """
    stacked = Slope(*np.array(slopes).swapaxes(0, 1))
    margin, agrees = SAFETY * stacked.error, np.ones(stacked.error.shape, bool)
    for side in (stacked.value - stacked.jump / 2, stacked.value + stacked.jump / 2):
        agrees &= ~(np.fmax.accumulate(side - margin) > np.fmin.accumulate(side + margin))
    best = np.where(agrees, stacked.error, np.inf).argmin(axis=0)
    return Slope(*(field[best, np.arange(len(best))] for field in stacked))


def finite_sizes(point: ndarray) -> ndarray:
    """Each entry's magnitude, and 1 for one that is not finite, such as a masked logit."""
    return np.where(np.isfinite(point), np.abs(point), 1.0)


def own_sizes(point: ndarray) -> ndarray:
    """A power of two near each entry's size, and 1 for a zero."""
    sizes: ndarray = np.ldexp(1.0, np.frexp(point)[1] - (point != 0))
    return sizes


DIRECTION_GRAIN = 2.0**-46


def random_direction(sizes: ndarray, rng: np.random.Generator) -> ndarray:
    """Its entries have six bits, so that a step that is a multiple of DIRECTION_GRAIN moves a point exactly."""
    bits = rng.integers(-32, 32, sizes.shape, np.int8)
    direction: ndarray = sizes * (np.where(bits < 0, bits - 31, bits + 32) / 64)
    return direction


def rounding_noise(function: Callable[[ndarray], ndarray], point: ndarray, at_point: ndarray) -> ndarray:
    """How far each output strays from a smooth curve. A result that cancels is far noisier than its last digit.

    Each output is read over the shortest stretch on which it moves at all. The stretches lie beside the
    point, and are narrow, so that a kink or a jump is not taken for noise.
    """
    sizes, rng = own_sizes(point), np.random.default_rng(0)
    stretches = [(sizes, power) for power in range(-32, -1, 5)]
    if sizes.min() < 0.25:  # with all its bits in use, so that adding a small entry to 1 does round
        stretches += product([np.maximum(sizes, 1) * math.log(2)], range(-42, -1, 5))

    noise, unread = np.zeros(at_point.shape), np.isfinite(at_point)
    for lengths, power in stretches:
        direction = random_direction(lengths, rng)
        steps = np.rint(2.0**power * (1 + _PROBES / 16) / DIRECTION_GRAIN) * DIRECTION_GRAIN
        first = function(point + steps[0] * direction)
        if not np.isfinite(first[unread]).all():  # the point is at the edge of the domain
            direction = np.abs(direction) * np.where(point > 0, -1, 1)
            first = function(point + steps[0] * direction)
        if (unread & np.isfinite(first) & (first != at_point)).any():
            scatter = _scatter(steps, [first, *(function(point + step * direction) for step in steps[1:])])
            if power > -20:  # so far out, a bend or a kink may pass for noise, unless a narrower stretch shows less
                steps = 2.0**power * (1 + _PROBES * 2.0 ** (-20 - power) / 16)
                narrower = _scatter(steps, [function(point + step * direction) for step in steps])
                scatter = np.where(narrower < scatter / 100, narrower, scatter)
            noise = np.where(unread & np.isfinite(scatter), scatter, noise)
            unread &= ~np.isfinite(scatter)
            if not unread.any():
                break
    if sizes.max() > 2**20:  # a huge argument may be an angle, and the shortest stretch many turns
        steps = np.rint(32 * (1 + _PROBES)) * 2.0**-52
        finest = _scatter(steps, [function(point + step * sizes) for step in steps])
        noise = np.where(finest < 1e-3 * noise, finest, noise)
    return noise


def _scatter(steps: ndarray, samples: list[ndarray]) -> ndarray:
    """How far each output strays from a parabola, or NaN if it moves too seldom to tell."""
    changes = np.array(samples) - samples[0]
    parabolas = np.vander((steps - steps[0]) / (steps[-1] - steps[0]), 3)
    residues = changes - parabolas @ (np.linalg.pinv(parabolas) @ changes)
    moves = np.count_nonzero(np.diff(changes, axis=0), axis=0) >= 5
    return np.where(moves, 2 * np.abs(residues).max(axis=0), np.nan)
