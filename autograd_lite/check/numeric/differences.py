"""Finite differences: slopes from a function's values alone, each with an estimate of its error.

The quotient (f(x + h) - f(x - h)) / 2h has two errors. Truncation comes from the curvature of f, and shrinks with the
step h. Rounding is the noise in f's last digits divided by h, and grows as h shrinks. Both are estimated here.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ...ops.op import Array

SAFETY = 4  # how many times its estimate an error may be
DIRECTION_GRAIN = 2.0**-46  # a step that is a multiple of this moves a point along a `random_direction` exactly

# Irregular, so that neither a period of the function nor the grid of its rounding can line up with the steps.
_RATIOS = np.array([0.9273, 0.5119, 0.2843])
_PROBES = np.array([0.0, 0.1213, 0.2871, 0.4057, 0.5903, 0.6911, 0.8731, 1.0])


class Slope(NamedTuple):
    """A measured slope. Each field has one number for each output."""

    value: ndarray  # at a kink, the mean of the two sides
    error: ndarray
    jump: ndarray  # the slope on the right less that on the left: 0 unless there is a kink
    steepest: ndarray  # the largest one-sided quotient that was seen: 0 if the output never moved
    rounding: ndarray  # the part of `error` that a longer step would lessen

    @property
    def magnitude(self) -> Array:
        return np.abs(self.value) + np.abs(self.jump)

    def distance_to(self, gradient: ndarray) -> Array:
        """How far a gradient is from the slope, or at a kink from the range between the two slopes."""
        return np.maximum(np.abs(gradient - self.value) - np.abs(self.jump) / 2, 0)

    def take(self, index: Any) -> Slope:
        return Slope(*(field[index] for field in self))


def stack(slopes: list[Slope]) -> Slope:
    return Slope(*np.array(slopes).swapaxes(0, 1))


def largest(x: Array, axis: int | None = None) -> Array:
    """The largest finite magnitude."""
    return np.max(np.abs(x), axis=axis, initial=0, where=np.isfinite(x))


def steps_near(step: float, grain: float) -> Array:
    """Three falling steps. They are multiples of `grain`, so that adding them to the argument does not round."""
    steps = step * _RATIOS
    return steps if grain < step * 1e-17 else np.rint(steps / grain) * grain


def _limit_weights(steps: list[float], powers: tuple[int, int]) -> ndarray:
    """Two rows of weights for three samples: one cancels both these powers of the step, and one only the first."""
    (a, p), (b, q), (c, r) = [(step ** powers[0], step ** powers[1]) for step in steps]
    cross = [b * r - c * q, c * p - a * r, a * q - b * p]  # at right angles to (a, b, c) and to (p, q, r)
    return np.array([[each / sum(cross) for each in cross], [0, -c / (b - c), b / (b - c)]])


def extrapolate(steps: ndarray, after: ndarray, before: ndarray, noise: ndarray) -> Slope:
    """Richardson's extrapolation. `after` is f(x + h) - f(x) and `before` is f(x - h) - f(x), for three steps h.

    A central quotient is slope + a h**2 + b h**4 + ..., so a weighted sum of three can cancel both terms. How far that
    is from a rougher sum, which cancels only the first, estimates the truncation error. Here is relu at 0:

    >>> h = np.array([[0.4], [0.2], [0.1]])
    >>> slope = extrapolate(h[:, 0], after=np.maximum(h, 0), before=np.maximum(-h, 0), noise=np.zeros(1))
    >>> print(slope.value, slope.jump)
    [0.5] [1.]
    """
    if not np.isfinite(after + before).all():  # at the edge of the domain, the side that exists stands for both
        after = np.where(np.isfinite(after).all(axis=0), after, -before)
        before = np.where(np.isfinite(before).all(axis=0), before, -after)
    right, left = after / steps[:, None], -before / steps[:, None]
    central, ratios = (right + left) / 2, (steps / steps[0]).tolist()
    value, rougher = _limit_weights(ratios, (2, 4)) @ central
    jump, rougher_jump = _limit_weights(ratios, (1, 3)) @ (right - left)

    # Extrapolation gains only where the error falls with the square of the step. Elsewhere, trust the spread alone.
    correction, spread = np.abs(value - rougher), np.abs(central[0] - central[2]) + np.abs(central[1] - central[2])
    truncation = np.where(correction <= 0.003 * spread, correction, spread) + np.abs(jump - rougher_jump)
    steepest = np.maximum(np.abs(right), np.abs(left)).max(axis=0)
    rounding = noise / steps[2] + 1e-15 * steepest
    error = np.where(np.isfinite(truncation), truncation + rounding, np.inf)
    is_kink = np.abs(jump) > SAFETY * (error + rounding)
    error += np.where(is_kink | np.isinf(error), 0, np.abs(jump) / SAFETY)  # it may be one that is too faint to tell
    return Slope(value, error, np.where(is_kink, jump, 0.0), steepest, rounding)


def finite_sizes(point: ndarray) -> ndarray:
    """Each entry's magnitude, and 1 for one that is not finite, such as a masked logit."""
    return np.where(np.isfinite(point), np.abs(point), 1.0)


def nearest_powers(point: ndarray) -> Array:
    """A power of two near each entry's size, and 1 for a zero."""
    return np.ldexp(1.0, np.where(point == 0, 0, np.frexp(point)[1] - 1))


def random_direction(sizes: ndarray, rng: np.random.Generator) -> Array:
    """Each size times a random number of either sign between 1/2 and 1, which has only six bits."""
    bits = rng.integers(-32, 32, sizes.shape, np.int8)
    return sizes * (np.where(bits < 0, bits - 31, bits + 32) / 64)


def rounding_noise(f: Callable[[ndarray], ndarray], point: ndarray, at_point: ndarray) -> ndarray:
    """How far each output strays from a smooth curve. A result that cancels is far noisier than its last digit.

    `f` is sampled at eight points close together, ever further from `point`, until every output moves among them.
    The samples lie beside the point and not around it, so that a kink or a jump there is not taken for noise.
    """
    sizes, rng = nearest_powers(point), np.random.default_rng(0)
    distances = [(sizes, power) for power in range(-32, -1, 5)]
    if sizes.min() < 0.25:  # ln 2 has all its bits in use, so that adding a small entry to 1 does round
        distances += product([np.maximum(sizes, 1) * math.log(2)], range(-42, -1, 5))

    noise, unknown = np.zeros(at_point.shape), np.isfinite(at_point)
    for lengths, power in distances:
        direction = random_direction(lengths, rng)
        steps = np.rint(2.0**power * (1 + _PROBES / 16) / DIRECTION_GRAIN) * DIRECTION_GRAIN
        first = f(point + steps[0] * direction)
        if not np.isfinite(first[unknown]).all():  # the point is at the edge of the domain, so go toward zero
            direction = np.abs(direction) * np.where(point > 0, -1, 1)
            first = f(point + steps[0] * direction)
        has_moved = np.isfinite(first) & (first != at_point)
        if not has_moved[unknown].any():
            continue
        scatter = _scatter(steps, [first, *(f(point + step * direction) for step in steps[1:])])
        if power > -20:  # so far out, a bend or a kink may pass for noise, unless closer samples show less
            steps = 2.0**power * (1 + _PROBES * 2.0 ** (-20 - power) / 16)
            closer = _scatter(steps, [f(point + step * direction) for step in steps])
            scatter = np.where(closer < scatter / 100, closer, scatter)
        noise = np.where(unknown & np.isfinite(scatter), scatter, noise)
        unknown &= ~np.isfinite(scatter)
        if not unknown.any():
            break
    if sizes.max() > 2**20:  # a huge argument may be an angle, and the shortest distance many turns
        steps = np.rint(32 * (1 + _PROBES)) * 2.0**-52
        finest = _scatter(steps, [f(point + step * sizes) for step in steps])
        noise = np.where(finest < 1e-3 * noise, finest, noise)
    return noise


def noise_along(f: Callable[[float], ndarray], distance: float, grain: float) -> ndarray:
    """The same for a function of one step, at about this distance. It is 0 for an output that stands still there."""
    steps = distance * (1 + _PROBES / 16) * math.log(2)
    steps = steps if grain < abs(distance) * 1e-17 else np.rint(steps / grain) * grain
    return (
        np.nan_to_num(_scatter(steps, [f(step) for step in steps.tolist()])) if steps[0] != steps[-1] else np.zeros(1)
    )


def _scatter(steps: ndarray, samples: list[ndarray]) -> ndarray:
    """How far each output strays from the parabola that fits it best, or NaN if it moves too seldom to tell."""
    changes = np.array(samples) - samples[0]
    parabolas = np.vander((steps - steps[0]) / (steps[-1] - steps[0]), 3)
    residuals = changes - parabolas @ (np.linalg.pinv(parabolas) @ changes)
    moves = np.count_nonzero(np.diff(changes, axis=0), axis=0) >= 5
    return np.where(moves, 2 * np.abs(residuals).max(axis=0), np.nan)
