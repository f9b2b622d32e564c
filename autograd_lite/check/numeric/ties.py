"""Checks entries that share a kink, by moving them together.

At (1, 1, 0), max has the slopes 0 and 1 on the two sides of each tied entry, so a gradient of (1, 1, 0) is in range
entry by entry. But when both rise together, max rises at a rate of 1, and so their gradients must sum to 1.

A tie may also be hidden. At (1, 1, 1), no one entry moves the median, and yet all three together do.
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


def hidden_tie(function: FlatFunction, sampler: Sampler, rejected: list[tuple[int, int, float]]) -> ndarray:
    """The entries that may be in a tie, such that their own slopes neither confirm nor refute a gradient.

    `rejected` has the entry, the column and the gap wherever those slopes seem to refute it.
    """
    found = _smooth_but_tied(function, sampler)
    kinked = [entry for entry, slope in sampler.slopes.items() if slope.jump.any()]
    for entry, column, gap in rejected:
        if entry in found:
            continue
        if entry in kinked:
            tie = kinked if _has_more_slopes(function, sampler, entry, kinked, column, gap) else []
        else:
            tie = _tie_beyond_sample(function, sampler, entry)
        if not tie:  # this entry is wrong, whatever the others are
            break
        found = np.union1d(found, tie)
    return found


def _has_more_slopes(
    function: FlatFunction, sampler: Sampler, entry: int, kinked: list[int], column: int, gap: float
) -> bool:
    """Whether more pieces meet than the two sides show. In sort(x) @ w, a tied entry may take any of the weights."""
    if len(kinked) < 2:
        return False
    sizes, rng, slope = nearest_powers(finite_sizes(function.point)), np.random.default_rng(0), sampler.slopes[entry]
    is_moved = np.isin(function.point, function.point[kinked])
    for _ in range(min(16 * len(kinked), 400)):
        neighbour = function.moved_to(function.point + _NEAR * sizes * is_moved * rng.uniform(-1, 1, sizes.size))
        search = StepSearch(neighbour, sampler.noise, entry, np.ones(1))
        there = search.at(max(search.best_index - 5, 0))  # a step that is short beside the distance to the tie
        if (slope.distance_to(there.value) - SAFETY * there.error)[column] > gap / 4:
            return True
    return False


def _tie_beyond_sample(function: FlatFunction, sampler: Sampler, entry: int) -> list[int]:
    """The measured entries that equal this one, if the slopes along thirds of all such entries do not add up."""
    is_equal = function.point == function.point[entry]
    measured = [each for each in sampler.slopes if is_equal[each]]
    if len(measured) == is_equal.sum() or any(sampler.slopes[each].jump.any() for each in measured):
        return []
    direction, third = is_equal * nearest_powers(function.point[entry]), np.cumsum(is_equal) % 3
    whole = _slope_along(function, sampler, direction, np.zeros(1))
    parts = stack([_slope_along(function, sampler, direction * (third == k), np.zeros(1)) for k in range(3)])
    allowed = (100 * parts.error + sampler.precision.needed * parts.magnitude + np.abs(parts.jump)).sum(axis=0)
    return measured if _misses(whole._replace(jump=0 * whole.jump), parts.value.sum(axis=0), allowed) else []


def _smooth_but_tied(function: FlatFunction, sampler: Sampler) -> ndarray:
    """The entries that may be in a tie, if those that look smooth one by one do not add up when they move together."""
    smooth = {entry: slope for entry, slope in sampler.slopes.items() if not slope.jump.any()}
    entries, rng = np.array(list(smooth), int), np.random.default_rng(0)
    if len(entries) > 1:
        alone, direction = stack(list(smooth.values())), np.zeros(function.point.size)
        moves = random_direction(nearest_powers(function.point[entries]), rng) * np.isfinite(function.point[entries])
        for direction[entries] in (moves, np.abs(moves)):
            tolerance = np.abs(moves) @ (SAFETY * alone.error + sampler.precision.needed * alone.magnitude)
            search, expected = StepSearch(function, sampler.noise, 0, direction), direction[entries] @ alone.value
            quick = search.walk(lambda slope, tolerance=tolerance: slope.error <= tolerance)  # type: ignore[misc]
            if _misses(quick, expected, tolerance) and _misses(search.best_of_all(), expected, tolerance):
                _, value_of, counts = np.unique(function.point[entries], return_inverse=True, return_counts=True)
                return entries[counts[value_of] > 1] if counts.max() > 1 else entries
    return entries[:0]


def _misses(slope: Slope, expected: ndarray, tolerance: ndarray) -> bool:
    return bool((np.abs(slope.value - expected) + np.abs(slope.jump) > tolerance + 100 * slope.error).any())


def _separate_ties(function: FlatFunction, noise: ndarray, kinks: dict[int, Slope]) -> Iterator[list[int]]:
    """The sets of entries that share a kink. Entries that share none move the outputs by the sum of their own moves."""
    steps = 2.0**-20 * nearest_powers(function.point)

    def changes(entries: list[int]) -> ndarray:
        move = np.zeros(steps.size)
        move[entries] = steps[entries]
        return np.array([function.nearby(0, function.point + each) - function.outputs for each in (move, -move)])

    def partners(entry: int, alone: ndarray, others: list[int]) -> list[int]:
        """Found by halving."""
        tolerance = 0.01 * np.abs(alone.sum(axis=0)).max() + 4 * SAFETY * noise
        if not (others and (np.abs(changes([entry, *others]) - changes(others) - alone) > tolerance).any()):
            return []
        half = len(others) // 2
        return partners(entry, alone, others[:half]) + partners(entry, alone, others[half:]) if half else others

    left = sorted(kinks)
    while left:
        tie = [left.pop(0)]
        for entry in tie:  # it grows
            tie += (found := partners(entry, changes([entry]), left))
            left = np.setdiff1d(left, found).tolist() if found else left
        if len(tie) > 1:
            yield tie


def _directions(
    function: FlatFunction, sampler: Sampler, kinks: dict[int, Slope], gradient: ndarray
) -> Iterator[ndarray]:
    """Moves that keep a tie: of equal entries, of all alike, and of all in proportion, as for max(x, 2y).

    All ties move together first, and then each by itself, since opposite errors in two would cancel.
    """
    point = function.point
    for value in np.unique(point[list(kinks)]):
        yield (point == value) * nearest_powers(value)
    for tie in (list(kinks), *_separate_ties(function, sampler.noise, kinks)):
        alone, size = stack([kinks[entry] for entry in tie]), nearest_powers(largest(point[tie]))
        # The last move is toward the gradient itself, which is where it is likeliest to promise too much.
        lean = np.nan_to_num(gradient[tie] - alone.value)[:, np.abs(alone.jump).sum(axis=0).argmax()]
        for move in (size, point[tie], size * np.rint(64 * lean / (largest(lean) or 1)) / 64):
            direction = np.zeros(point.size)
            direction[tie] = move
            yield direction


def broken_tie(function: FlatFunction, sampler: Sampler, gradient: ndarray, hidden: ndarray) -> BrokenTie | None:
    """The first set of tied entries whose gradients, though each may be in its range, cannot be right together."""
    kinks = {entry: slope for entry, slope in sampler.slopes.items() if slope.jump.any()}
    kinks |= {entry: sampler.slopes[entry] for entry in hidden.tolist()}
    kinked = np.zeros(function.point.size, bool)
    kinked[list(kinks)] = True
    unmeasured = np.isin(function.point, function.point[hidden])  # the rest of a hidden tie, beyond a sample
    unmeasured[list(sampler.slopes)] = False
    for direction in _directions(function, sampler, kinks, gradient) if kinks else ():
        moved = np.flatnonzero(direction)
        if len(moved) < 2 or not direction[unmeasured].all():
            continue
        entries = moved[kinked[moved]]
        alone, terms = stack([kinks[entry] for entry in entries]), gradient[moved] * direction[moved, None]
        scale = np.abs(direction[entries]) @ alone.magnitude + np.abs(terms).sum(axis=0)
        tolerance = sampler.precision.needed * scale
        slope = _slope_along(function, sampler, direction, tolerance)
        tolerance = np.maximum(tolerance, sampler.precision.needed * slope.magnitude)
        gap = slope.distance_to(terms.sum(axis=0))

        # Kinks that bend opposite ways, as in relu(x) - relu(-y), allow more than the range between the two sides.
        is_measured = all(entry in sampler.slopes for entry in moved.tolist())
        bends_one_way = is_measured & ((alone.jump >= 0).all(axis=0) | (alone.jump <= 0).all(axis=0))
        is_hidden = np.isin(entries, hidden)
        is_tied = (alone.jump != 0) | is_hidden[:, None]
        is_broken = (gap > tolerance + SAFETY * slope.error) & is_tied.any(axis=0)
        is_broken &= (bends_one_way & ~is_hidden.any()) | (slope.jump == 0)
        if is_broken.any():
            is_broken &= _holds_nearby(function, sampler, direction, slope, gap / 4)
        if is_broken.any():
            column = int(is_broken.argmax())
            return BrokenTie(entries[is_tied[:, column]], column, float(gap[column] / largest(direction)))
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
