"""Measures the slopes of a subject, and judges each claim against the error of its measurement."""

from __future__ import annotations

import math
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from .differences import SAFETY, Slope, finite_sizes, own_sizes, random_direction, rounding_noise
from .lines import Line
from .subjects import Subject, Variable

MOST_ENTRIES = 2000  # in all the inputs together, to be checked one by one
_SAMPLED_ENTRIES, _MOST_GROUPS = 32, 16
_CONFIRMED = 4  # wrong entries of a group that are tried at every step; a quick measurement does for the rest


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


class Comparison:
    """The findings are arrays with a row for each checked entry, and a column for each row of the weights."""

    def __init__(self, subject: Subject, most_entries: int = MOST_ENTRIES, coarse: bool = False) -> None:
        """If `coarse`, the outputs are taken to be no better than float32, however smooth they look."""
        self.subject, self._coarse = subject, coarse
        self.given = subject.claims(wide=False)
        self.misshapen = {
            each.name for each, claim in zip(subject.variables, self.given) if not self._fits(each, claim)
        }
        self._in_own_dtype = self._claims = self._flat(self.given)
        if any(variable.dtype.itemsize == 4 for variable in subject.variables):
            with suppress(TypeError, ValueError, AssertionError):  # the gradient may insist on float32
                self.given = subject.claims(wide=True)
                self._claims = self._flat(self.given)
        self._rng = np.random.default_rng(0)
        self._lines: dict[int, Line] = {}
        self._slopes: dict[int, Slope] = {}
        self._vouched: list[slice] = []  # the groups that are right along random directions
        self.directions = 0
        self.failed_directions: list[slice] = []  # where a direction disagrees, but no one entry was found to
        self.blurred_directions: list[slice] = []

        groups = self._groups()
        noises = [self._noise(group) for group in groups]
        self.precision = SINGLE if subject.single else DOUBLE
        sample = max(_SAMPLED_ENTRIES // len(groups), 4)
        overall = 1e-3 * largest(self._claims, axis=0)
        self._negligible = [  # an error that will do for a slope of zero
            self.precision.aim * np.maximum(largest(self._claims[each.span], axis=0), overall)
            for each in subject.variables
        ]
        for group, noise in zip(groups, noises):
            if subject.point.size <= most_entries or group.stop - group.start <= 4 * sample:
                self._measure(group, noise, np.arange(group.start, group.stop))
            else:
                self._sample(group, noise, sample)
        self._judge()

        # In float32, an entry's slope may be far rougher than that along a direction, which then vouches for it.
        rough = self.entries[self.undecided.any(axis=1)]
        if subject.single and len(rough) and not self.wrong.any():
            for group, noise in zip(groups, noises):
                if ((group.start <= rough) & (rough < group.stop)).any() and group not in self._vouched:
                    self._try_directions(group, noise)
            self._judge()

    def _fits(self, variable: Variable, claim: ndarray) -> bool:
        return claim.shape == (len(self.subject.weights), *variable.shape)

    def _flat(self, claims: list[ndarray]) -> ndarray:
        flat = np.full((self.subject.point.size, len(self.subject.weights)), np.nan)
        for variable, claim in zip(self.subject.variables, claims):
            if self._fits(variable, claim):
                flat[variable.span] = claim.reshape(len(claim), -1).T
        flat[~np.isfinite(self.subject.point)] = 0  # no step moves such an entry, so it has no slope to check
        return flat

    def _groups(self) -> list[slice]:
        """A stretch of the flat vector for each variable, or for several where there are many."""
        variables = self.subject.variables
        starts = [variable.span.start for variable in variables[:: math.ceil(len(variables) / _MOST_GROUPS)]]
        return [slice(*ends) for ends in pairwise([*starts, self.subject.point.size])]

    def _noise(self, group: slice) -> ndarray:
        subject = self.subject

        def outputs_at(moved: ndarray) -> ndarray:
            outputs = subject.nearby(group.start, moved)
            rounded.append(bool((outputs == outputs.astype(np.float32)).all()))
            return outputs

        rounded: list[bool] = []
        noise = rounding_noise(outputs_at, subject.point[group], subject.outputs)
        # Outputs that move, and yet always fit in float32, were computed in it.
        in_single = all(rounded) and bool(noise.any()) and bool((noise < 1e-3 * largest(subject.outputs)).all())
        subject.single |= in_single
        in_single |= subject.stays_single
        last_digit = np.spacing(np.abs(subject.outputs).astype(np.float32 if in_single or self._coarse else np.float64))
        return np.asarray(np.maximum(noise, last_digit * (4 if self._coarse else 1)))

    # Measuring

    def _agrees(self, claim: ndarray, slope: Slope) -> ndarray:
        agrees: ndarray = gap_between(claim, slope) <= SAFETY * slope.error + self.precision.slack * np.abs(slope.value)
        return agrees

    def _is_unsteady(self, claim: ndarray, best: Slope, line: Line) -> ndarray:
        """Whether longer steps clearly agree with a claim. Part of a function may round away over short ones."""
        unsteady = np.zeros(claim.shape, bool)
        for slope in line.slopes.values() if not self._agrees(claim, best).all() else ():
            smooth = (slope.jump == 0) & (slope.error < 0.01 * np.abs(slope.value))
            unsteady |= smooth & (gap_between(claim, best) > 10 * SAFETY * slope.error) & self._agrees(claim, slope)
        return unsteady

    def _measure(self, group: slice, noise: ndarray, entries: ndarray) -> int:
        """Measure these entries, and count those whose claims look wrong."""
        typical, aim = float(np.median(finite_sizes(self.subject.point[group][:1000]))), self.precision.aim
        disagreements = 0
        for entry in entries.tolist():
            claim, line = self._claims[entry], Line(self.subject, noise, entry, np.ones(1), typical)

            negligible = self._negligible[self.subject.variable_at(entry).place]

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
            disagreements += (~self._agrees(claim, slope) & ~self._is_unsteady(claim, slope, line)).any()
            self._lines[entry], self._slopes[entry] = line, slope
        return disagreements

    def _sample(self, group: slice, noise: ndarray, count: int) -> None:
        """Check a few entries, and then all of them at once along random directions."""
        claims, point = self._claims[group], self.subject.point[group]
        not_finite = np.flatnonzero(~np.isfinite(claims).all(axis=1))
        likely = [0, point.size - 1, np.abs(claims[:, 0]).argmax(), *not_finite[:: len(not_finite) // 4 + 1]]
        entries = np.union1d(likely, self._rng.integers(point.size, size=count - 3))
        if self._measure(group, noise, group.start + entries) <= 1 and not len(not_finite):
            self._try_directions(group, noise)

    def _try_directions(self, group: slice, noise: ndarray) -> None:
        point = self.subject.point[group]
        # Steps in proportion to each entry stay in the domain. Equal steps give small entries their due.
        own = own_sizes(point)
        equal = np.maximum(own, own_sizes(np.sqrt(np.mean(point**2, keepdims=True))))
        decided = False
        for sizes in (equal, own, equal):
            direction = random_direction(sizes, self._rng)
            outcome = self._try_direction(group, noise, direction)
            if outcome in ("kinked", "blurred") and 0 < np.count_nonzero(point) < point.size:
                outcome = self._try_direction(group, noise, direction * (point != 0))  # kinks are at zero, as a rule
            if outcome == "wrong":
                return
            decided |= outcome != "blurred"
        if decided:
            self._vouched.append(group)
        elif group not in self.blurred_directions:
            self.blurred_directions.append(group)

    def _try_direction(self, group: slice, noise: ndarray, direction: ndarray) -> str:
        self.directions += 1
        terms = self._claims[group] * direction[:, None]
        claim, size = terms.sum(axis=0), np.hypot.reduce(terms, axis=0, initial=0)
        line = Line(self.subject, noise, group.start, direction)
        slope = line.search(lambda slope: slope.error <= 1e-10 * size)
        gap = gap_between(claim, slope) - SAFETY * slope.error
        # One wrong entry in a million is a small part of the sum, so look into far less than would fail.
        if (gap > 1e-3 * self.precision.slack * size).any():
            if self._narrow(group, noise, direction, line.rung, int(np.argmax(gap / (size + slope.error)))):
                return "wrong"
            slope = line.scan()
            if (gap_between(claim, slope) > SAFETY * (slope.error + self.precision.slack * size)).any():
                if slope.jump.any() or (slope.error > self.precision.needed * size).any():
                    return "blurred"
                self.failed_directions.append(group)
                return "wrong"
        floor = self.precision.small * largest(self._claims, axis=0) * largest(direction)
        if not (slope.error <= np.maximum(self.precision.needed * np.maximum(size, floor), 1e-10)).all():
            return "blurred"
        return "kinked" if slope.jump.any() else "right"

    def _narrow(self, group: slice, noise: ndarray, direction: ndarray, rung: int, row: int) -> bool:
        """Halve a direction that disagrees until one entry is left. Says whether that entry is wrong."""

        def excess(low: int, high: int) -> float:
            part = np.zeros(direction.size)
            part[low:high] = direction[low:high]
            slope = Line(self.subject, noise, group.start, part).at(rung)
            return float(self._claims[group, row][low:high] @ direction[low:high] - slope.value[row])

        low, high = 0, direction.size
        total = excess(low, high)
        while high - low > 1:
            middle = (low + high) // 2
            first = excess(low, middle)
            if abs(first) >= abs(total - first):
                high, total = middle, first
            else:
                low, total = middle, total - first
        if not self._measure(group, noise, np.array([group.start + low])):
            return False
        self._measure(group, noise, group.start + np.arange(max(low - 2, 0), min(low + 3, direction.size)))
        return True

    # Judging

    def line(self, place: int) -> Line:
        return self._lines[int(self.entries[place])]

    def places(self, variable: Variable) -> slice:
        """The rows of the findings that belong to a variable."""
        return slice(*np.searchsorted(self.entries, [variable.span.start, variable.span.stop]).tolist())

    def has_findings(self, variable: Variable) -> bool:
        places = self.places(variable)
        return variable.name in self.misshapen or places.start < places.stop

    def _judge(self) -> None:
        self.entries = np.array(sorted(self._slopes))
        self.claimed = self._claims[self.entries]
        self.slope = slope = Slope(*np.array([self._slopes[entry] for entry in self.entries.tolist()]).swapaxes(0, 1))
        precision, own = self.precision, np.abs(slope.value) + np.abs(slope.jump)
        resolved = own > SAFETY * slope.error
        known = np.where(resolved, own - SAFETY * slope.error, 0)
        overall, neighbours = largest(known, axis=0), np.empty(own.shape)
        for places in map(self.places, self.subject.variables):
            neighbours[places] = largest(known[places], axis=0)

        shared = np.where(resolved, neighbours, overall)
        self.allowed = SAFETY * slope.error + precision.slack * own + precision.shared_slack * shared
        self.gap = gap_between(self.claimed, slope)
        agrees = self.gap <= self.allowed

        # The size that an error is judged beside. A slope of zero has none of its own, and takes that of its
        # neighbours along the line, in the same input, or in all the inputs.
        steepest = [[each.steepest for each in self.line(place).slopes.values()] for place in range(len(own))]
        along = np.where(slope.steepest == 0, [np.fmax.reduce(each) for each in steepest], slope.steepest)
        size = np.fmax(np.where(resolved, own, along), precision.small * neighbours)
        wider_size = np.maximum(size, 1e-2 * precision.small * overall)
        is_zero = ~resolved & (
            slope.error * np.maximum(finite_sizes(self.subject.point[self.entries, None]), 1) < 1e-10
        )
        still = (slope.steepest == 0) & (slope.error <= 1e-3 * np.abs(self.claimed))
        trusted = np.isfinite(slope.error) & ((slope.error <= 0.02 * wider_size) | is_zero | still)
        self.wrong = trusted & ~agrees

        # A whole input whose slopes are lost beside those of the others passes only if they are claimed to be zero,
        # or if no one's own rule is involved.
        negligible = is_zero | (slope.error <= precision.needed * wider_size)
        is_sharp = (slope.error <= precision.needed * size) | (negligible & (self.claimed == 0))
        is_sharp |= self.subject.is_built_in & (slope.error <= precision.needed * wider_size)
        if self.subject.single:  # a rough entry will do, if most of its input's are sharp or its directions are right
            is_vouched = np.zeros(own.shape, bool)
            for places in map(self.places, self.subject.variables):
                is_vouched[places] = 2 * (is_sharp & resolved)[places].sum(axis=0) > resolved[places].sum(axis=0)
            for group in self._vouched:
                is_vouched[(group.start <= self.entries) & (self.entries < group.stop)] = True
            is_sharp |= is_vouched & (slope.error <= 0.05 * size)
        self.undecided = ~self.wrong & ~(is_sharp & agrees)
        self.unsteady = np.zeros(own.shape, bool)  # long and short steps measure different slopes
        self.lossy = np.zeros(own.shape, bool)  # the claim is drowned in its own rounding

        self.faint = agrees & (slope.error > 0.01 * np.abs(self.claimed)) & (self.claimed != 0)
        self.claim_noise = np.zeros(own.shape)
        if not self.misshapen:
            self._excuse_rounding(wider_size, negligible & ~resolved)
        for place in np.flatnonzero(self.wrong.any(axis=1)).tolist():
            best = Slope(*(field[place] for field in slope))
            self.unsteady[place] = self.wrong[place] & self._is_unsteady(self.claimed[place], best, self.line(place))
        self._judge_in_float32(neighbours, overall)
        self.undecided |= self.unsteady | self.lossy
        self.wrong &= ~self.undecided

    def _excuse_rounding(self, size: ndarray, is_zero: ndarray) -> None:
        """A right formula may lose digits that the function keeps, as sigmoid(x) - 1 does."""
        suspect = (self.wrong & (self.gap < 0.02 * size)) | ((self.wrong | self.undecided) & is_zero)
        suspect |= self.faint & self.subject.by_hand
        if not suspect.any():
            return

        def claims_at(moved: ndarray) -> ndarray:
            with suppress(ArithmeticError, ValueError, TypeError, AssertionError):
                return np.asarray(self._flat(self.subject.claims(True, 0, moved))[self.entries][suspect])
            return np.full(np.count_nonzero(suspect), np.nan)

        noise = self.claim_noise
        noise[suspect] = SAFETY * rounding_noise(claims_at, self.subject.point, self.claimed[suspect])
        if (unread := suspect & is_zero & (noise == 0)).any():  # what is left of a zero may flicker only now and then
            nudges = 1 + 1e-12 * self._rng.normal(size=8)
            samples = [self.claimed[suspect], *(claims_at(self.subject.point * each) for each in nudges)]
            flicker = np.ptp(samples, axis=0)[unread[suspect]]
            noise[unread] = np.where(flicker < 1e-10, SAFETY * flicker, 0)
        explained = self.wrong & (self.gap <= self.allowed + noise)
        residue = is_zero & (np.abs(self.claimed) <= np.minimum(noise, 1e-10))
        self.lossy |= explained & (noise > 0.02 * size) & ~residue
        self.wrong &= ~explained
        self.undecided &= ~residue

    def _judge_in_float32(self, neighbours: ndarray, overall: ndarray) -> None:
        """The formula was judged in float64. In float32, it must give nearly the same."""
        given = self._in_own_dtype[self.entries]
        near = np.abs(given - self.claimed) <= 0.01 * neighbours + 1e-4 * overall + 1e-6
        differs = ~self.wrong & ~self.undecided & ~near & ~(gap_between(given, self.slope) <= self.allowed)
        self.lossy |= differs & np.isfinite(given)
        self.wrong |= differs & ~np.isfinite(given)
        self.claimed = np.where(differs, given, self.claimed)

    @cached_property
    def badness(self) -> ndarray:
        """Orders the findings: wrong ones first, then undecided ones, then kinks, each by the size of the gap."""
        gap = np.nan_to_num(np.abs(self.claimed - self.slope.value), nan=np.inf, posinf=np.inf)
        relative = np.nan_to_num(gap / (largest(self.slope.value) + gap)) + np.isinf(gap)
        relative += 1e-30 * (self.slope.value != 0)
        badness: ndarray = 8 * self.wrong + 4 * self.undecided + 2 * (self.slope.jump != 0) + relative
        return badness

    def worst(self, places: slice = slice(0, None)) -> tuple[int, int]:
        place, column = np.unravel_index(self.badness[places].argmax(), self.badness[places].shape)
        return places.start + int(place), int(column)
