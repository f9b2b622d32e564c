"""Checks entries that share a kink, by moving them together.

At (1, 1, 0), max has the slopes 0 and 1 on the two sides of each tied entry, so a gradient of (1, 1, 0) is in range
entry by entry. But when both rise together, max rises at a rate of 1, and so their gradients must sum to 1.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ..inputs.flat_function import FlatFunction
from .differences import SAFETY, Slope, finite_sizes, largest, nearest_powers, random_direction, stack
from .sampling import Sampler
from .step_search import StepSearch

_NEIGHBOURS, _NEAR = 12, 2.0**-16  # how many points confirm a finding, and their distance as a fraction of each entry


class BrokenTie(NamedTuple):
    entries: ndarray  # those at the kink, in the flat vector
    column: int
    gap: float  # between their summed gradient and the slope, for a move of 1 in the entry that moves most


def _directions(point: ndarray, kinked: ndarray) -> Iterator[ndarray]:
    """Moves that keep a tie: of equal entries, of all alike, and of all in proportion, as for max(x, 2y)."""
    values = np.unique(point[kinked])
    for value in values:
        yield (point == value) * nearest_powers(value)
    if len(values) > 1:
        yield kinked * nearest_powers(largest(values))
        yield np.where(kinked, point, 0)


def broken_tie(function: FlatFunction, sampler: Sampler, gradient: ndarray) -> BrokenTie | None:
    """The first set of kinked entries whose gradients, though each is in its range, cannot be right together."""
    kinks = {entry: slope for entry, slope in sampler.slopes.items() if slope.jump.any()}
    kinked = np.zeros(function.point.size, bool)
    kinked[list(kinks)] = True
    for direction in _directions(function.point, kinked):
        moved = np.flatnonzero(direction)
        if len(moved) < 2:
            continue
        entries = moved[kinked[moved]]
        alone, terms = stack([kinks[entry] for entry in entries]), gradient[moved] * direction[moved, None]
        scale = np.abs(direction[entries]) @ alone.magnitude + np.abs(terms).sum(axis=0)
        tolerance = sampler.precision.needed * scale
        slope = _slope_along(function, sampler, direction, tolerance)
        gap = slope.distance_to(terms.sum(axis=0))

        # Kinks that bend opposite ways, as in relu(x) - relu(-y), allow more than the range between the two sides.
        is_measured = all(entry in sampler.slopes for entry in moved.tolist())
        bends_one_way = is_measured & ((alone.jump >= 0).all(axis=0) | (alone.jump <= 0).all(axis=0))
        is_broken = (gap > tolerance + SAFETY * slope.error) & alone.jump.any(axis=0)
        is_broken &= bends_one_way | (slope.jump == 0)
        if is_broken.any():
            is_broken &= _holds_nearby(function, sampler, direction, slope, gap / 4)
        if is_broken.any():
            column = int(is_broken.argmax())
            return BrokenTie(entries[alone.jump[:, column] != 0], column, float(gap[column] / largest(direction)))
    return None


def _slope_along(function: FlatFunction, sampler: Sampler, direction: ndarray, tolerance: ndarray) -> Slope:
    search = StepSearch(function, sampler.noise, 0, direction)
    return search.walk(lambda slope: (slope.error <= tolerance / 100) | (slope.steepest == 0))


def _holds_nearby(
    function: FlatFunction, sampler: Sampler, direction: ndarray, slope: Slope, tolerance: ndarray
) -> ndarray:
    """Whether the slope stays in its range just off the kink. The gradient of any piece that meets there is right."""
    sizes, rng = nearest_powers(finite_sizes(function.point)) * (direction != 0), np.random.default_rng(0)
    holds = np.ones(tolerance.shape, bool)
    for _ in range(_NEIGHBOURS):
        neighbour = function.moved_to(function.point + _NEAR * random_direction(sizes, rng))
        there = _slope_along(neighbour, sampler, direction, tolerance)
        holds &= slope.distance_to(there.value) + there.error <= tolerance
    return holds
