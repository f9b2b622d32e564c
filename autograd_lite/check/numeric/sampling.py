"""Measures a function's slopes: every entry, or a sample of them and then all along random directions."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from numpy import ndarray

from ..inputs.flat_function import FlatFunction
from .differences import SAFETY, Slope, finite_sizes, own_sizes, random_direction, rounding_noise
from .step_search import Line

_SAMPLED_ENTRIES, _MOST_GROUPS = 32, 16
_MOST_KINKS = 4  # values at which a group's entries are set aside, to see the others sharply
_CONFIRMED = 4  # wrong entries of a group that are tried at every step; a quick measurement does for the rest


Group = range
"""A stretch of the function's flat vector."""
Outcome = Literal["right", "kinked", "blurred", "narrowed", "wrong"]
"""A direction that disagrees is "narrowed" if an entry was found that does too, and otherwise "wrong"."""


class Precision(NamedTuple):
    """Fractions of a slope."""

    aim: float
    """The search for a step stops at this error."""
    needed: float
    """With a larger error, agreement is no pass."""
    slack: float
    """The claimed gradient's own rounding."""
    shared_slack: float
    """The same, as a fraction of the largest slope of the same input."""
    small: float
    """Beside that largest slope, a smaller one than this need be known no better than this."""


DOUBLE = Precision(aim=1e-7, needed=2e-5, slack=1e-7, shared_slack=0.0, small=1e-2)
SINGLE = Precision(aim=1e-6, needed=2e-3, slack=3e-5, shared_slack=2e-6, small=1.0)


def largest(x: ndarray, axis: int | None = None) -> ndarray:
    """The largest finite magnitude."""
    found: ndarray = np.max(np.abs(x), axis=axis, initial=0, where=np.isfinite(x))
    return found


def gap_between(claim: ndarray, slope: Slope) -> ndarray:
    """How far a claim is from the slope, or at a kink from the range between the two slopes."""
    gap: ndarray = np.maximum(np.abs(claim - slope.value) - np.abs(slope.jump) / 2, 0)
    return gap


def _span(group: Group) -> slice:
    return slice(group.start, group.stop)


class Survey:
    """The claims guide it, as to when a slope is known well enough and where to look closer."""

    def __init__(self, function: FlatFunction, claims: ndarray, most_entries: int, coarse: bool) -> None:
        """`claims` has a row for each entry. If `coarse`, outputs are taken to be no better than float32."""
        self.function, self._claims, self._coarse = function, claims, coarse
        self._rng = np.random.default_rng(0)
        self.lines: dict[int, Line] = {}
        self.slopes: dict[int, Slope] = {}
        self.outcomes: dict[Group, Outcome] = {}
        """Of the random directions, where they were tried."""
        self.sampled: list[Group] = []

        self._noises = {group: self._noise(group) for group in self._groups()}
        self.groups = list(self._noises)
        self.precision = SINGLE if function.single else DOUBLE
        overall = 1e-3 * largest(claims, axis=0)
        self._negligible = [  # for each variable, an error that will do for a slope of zero
            self.precision.aim * np.maximum(largest(claims[each.span], axis=0), overall) for each in function.variables
        ]
        count = max(_SAMPLED_ENTRIES // len(self.groups), 4)
        for group in self.groups:
            if function.point.size <= most_entries or len(group) <= 4 * count:
                self._measure(group, np.array(group))
            else:
                self.sampled.append(group)
                self._measure(group, self._sample(group, count))

    def _groups(self) -> list[Group]:
        """A stretch of the flat vector for each variable, or for several where there are many."""
        variables = self.function.variables
        starts = [variable.span.start for variable in variables[:: math.ceil(len(variables) / _MOST_GROUPS)]]
        return [range(*ends) for ends in pairwise([*starts, self.function.point.size])]

    def _noise(self, group: Group) -> ndarray:
        function = self.function

        def outputs_at(moved: ndarray) -> ndarray:
            outputs = function.nearby(group.start, moved)
            rounded.append(bool((outputs == outputs.astype(np.float32)).all()))
            return outputs

        rounded: list[bool] = []
        noise = rounding_noise(outputs_at, function.point[_span(group)], function.outputs)
        # Outputs that move, and yet always fit in float32, were computed in it.
        in_single = all(rounded) and bool(noise.any()) and bool((noise < 1e-3 * largest(function.outputs)).all())
        function.single |= in_single
        in_single |= function.stays_single
        last_digit = np.spacing(
            np.abs(function.outputs).astype(np.float32 if in_single or self._coarse else np.float64)
        )
        return np.asarray(np.maximum(noise, last_digit * (4 if self._coarse else 1)))

    def _agrees(self, claim: ndarray, slope: Slope) -> ndarray:
        agrees: ndarray = gap_between(claim, slope) <= SAFETY * slope.error + self.precision.slack * np.abs(slope.value)
        return agrees

    def is_unsteady(self, claim: ndarray, best: Slope, line: Line) -> ndarray:
        """Whether longer steps clearly agree with a claim. Part of a function may round away over short ones."""
        unsteady = np.zeros(claim.shape, bool)
        for slope in line.slopes.values() if not self._agrees(claim, best).all() else ():
            smooth = (slope.jump == 0) & (slope.error < 0.01 * np.abs(slope.value))
            unsteady |= smooth & (gap_between(claim, best) > 10 * SAFETY * slope.error) & self._agrees(claim, slope)
        return unsteady

    def _measure(self, group: Group, entries: ndarray) -> int:
        """Measure these entries, and count those whose claims look wrong."""
        typical, aim = float(np.median(finite_sizes(self.function.point[_span(group)][:1000]))), self.precision.aim
        disagreements = 0
        for entry in entries.tolist():
            claim, line = self._claims[entry], Line(self.function, self._noises[group], entry, np.ones(1), typical)
            negligible = self._negligible[self.function.variable_at(entry).place]

            def is_enough(slope: Slope, claim: ndarray = claim, negligible: ndarray = negligible) -> ndarray:
                flat = (claim == 0) & (slope.steepest == 0) & (slope.error <= negligible)
                enough: ndarray = flat | (slope.error <= aim * (np.abs(slope.value) + np.abs(slope.jump)))
                return enough

            slope = line.search(is_enough)
            if slope.jump.any():
                slope = line.descend()
            is_rough = not np.all(slope.error <= 1e-3 * (np.abs(slope.value) + np.abs(slope.jump)) + negligible)
            if is_rough or (disagreements < _CONFIRMED and not self._agrees(claim, slope).all()):
                slope = line.scan()
            disagreements += (~self._agrees(claim, slope) & ~self.is_unsteady(claim, slope, line)).any()
            self.lines[entry], self.slopes[entry] = line, slope
        return disagreements

    def _sample(self, group: Group, count: int) -> ndarray:
        """Some entries at random, and those that are the likeliest to be wrong."""
        claims = self._claims[_span(group)]
        not_finite = np.flatnonzero(~np.isfinite(claims).all(axis=1))
        likely = [0, len(group) - 1, np.abs(claims[:, 0]).argmax(), *not_finite[:: len(not_finite) // 4 + 1]]
        return group.start + np.union1d(likely, self._rng.integers(len(group), size=count - 3))

    def try_directions(self, group: Group) -> None:
        """Check all of a group's entries at once."""
        point = self.function.point[_span(group)]
        # Steps in proportion to each entry stay in the domain. Equal steps give small entries their due.
        own = own_sizes(point)
        equal = np.maximum(own, own_sizes(np.sqrt(np.mean(point**2, keepdims=True))))
        self.outcomes[group] = "blurred"
        smooth = np.ones(point.size, bool)
        for sizes in (equal, own, equal):
            direction = random_direction(sizes, self._rng)
            outcome = self._try_direction(group, direction * smooth)
            # The range between a kink's two slopes would hide the errors of all the other entries.
            while outcome in ("kinked", "blurred") and len(np.unique(point[~smooth])) < _MOST_KINKS:
                kinked = smooth & (point == 0)  # kinks are at zero, as a rule
                if not kinked.any() and outcome == "kinked":
                    kinked = point == point[self._kinked_entry(group, direction * smooth)]
                if not (kinked & smooth).any():
                    break
                if self._measure(group, self._extremes(group, kinked)):
                    outcome = "narrowed"
                if outcome == "narrowed" or not (smooth & ~kinked).any():
                    break
                smooth &= ~kinked
                outcome = self._try_direction(group, direction * smooth)
            if outcome != "blurred":
                self.outcomes[group] = outcome
            if outcome in ("wrong", "narrowed"):
                return

    def _extremes(self, group: Group, among: ndarray) -> ndarray:
        """The entries with the least and the greatest claim, which are the likeliest to be outside a kink's range."""
        claims = self._claims[_span(group)][among, 0]
        return group.start + np.unique(np.flatnonzero(among)[[claims.argmin(), claims.argmax()]])

    def _kinked_entry(self, group: Group, direction: ndarray) -> int:
        line = Line(self.function, self._noises[group], group.start, direction)
        row = int(np.abs(line.search(lambda slope: np.asarray(slope.jump.any())).jump).argmax())
        return self._halve(group, direction, line.rung, lambda _, slope: float(slope.jump[row]))

    def _try_direction(self, group: Group, direction: ndarray) -> Outcome:
        terms = self._claims[_span(group)] * direction[:, None]
        claim, size = terms.sum(axis=0), np.hypot.reduce(terms, axis=0, initial=0)
        line = Line(self.function, self._noises[group], group.start, direction)
        slope = line.search(lambda slope: slope.error <= 1e-10 * size)
        gap = gap_between(claim, slope) - SAFETY * slope.error
        # One wrong entry in a million is a small part of the sum, so look into far less than would fail.
        if (gap > 1e-3 * self.precision.slack * size).any():
            if self._narrow(group, direction, line.rung, int(np.argmax(gap / (size + slope.error)))):
                return "narrowed"
            slope = line.scan()
            if (gap_between(claim, slope) > SAFETY * (slope.error + self.precision.slack * size)).any():
                if slope.jump.any() or (slope.error > self.precision.needed * size).any():
                    return "blurred"
                return "wrong"
        floor = self.precision.small * largest(self._claims, axis=0) * largest(direction)
        if not (slope.error <= np.maximum(self.precision.needed * np.maximum(size, floor), 1e-10)).all():
            return "blurred"
        return "kinked" if slope.jump.any() else "right"

    def _narrow(self, group: Group, direction: ndarray, rung: int, row: int) -> bool:
        """Find the entry that makes a direction disagree. Says whether that entry is wrong."""
        claims = self._claims[_span(group), row]
        entry = self._halve(group, direction, rung, lambda part, slope: float(claims @ part - slope.value[row]))
        if not self._measure(group, np.array([group.start + entry])):
            return False
        self._measure(group, group.start + np.arange(max(entry - 2, 0), min(entry + 3, direction.size)))
        return True

    def _halve(self, group: Group, direction: ndarray, rung: int, amount: Callable[[ndarray, Slope], float]) -> int:
        """Keep the half of a direction that has more of some amount, until one entry is left."""

        def excess(low: int, high: int) -> float:
            part = np.zeros(direction.size)
            part[low:high] = direction[low:high]
            return amount(part, Line(self.function, self._noises[group], group.start, part).at(rung))

        low, high = 0, direction.size
        total = excess(low, high)
        while high - low > 1:
            middle = (low + high) // 2
            first = excess(low, middle)
            if abs(first) >= abs(total - first):
                high, total = middle, first
            else:
                low, total = middle, total - first
        return low
