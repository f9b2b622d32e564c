"""Judges each claimed slope against the measured one, and against the error of that measurement."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

import numpy as np
from numpy import ndarray

from ..inputs.flat_function import FlatFunction, Variable
from .differences import SAFETY, Slope, finite_sizes, rounding_noise
from .sampling import Group, Survey, gap_between, largest
from .step_search import Line

MOST_ENTRIES = 2000  # in all the inputs together, to be checked one by one
_ROUGH = 0.02  # an error beyond this fraction of a slope leaves it unknown
_ZERO = 1e-10  # a result that moves by less, over an ordinary distance, is taken to stand still


class Comparison:
    """The findings are arrays with a row for each checked entry, and a column for each row of the weights."""

    def __init__(self, function: FlatFunction, most_entries: int = MOST_ENTRIES, coarse: bool = False) -> None:
        self.function, self.given = function, function.claims(wide=False)
        pairs = zip(function.variables, self.given)
        self.misshapen = {variable.name for variable, claim in pairs if not self._fits(variable, claim)}
        self._in_own_dtype = self._claims = self._flat(self.given)
        if any(variable.dtype == np.float32 for variable in function.variables):
            with suppress(TypeError, ValueError, AssertionError):  # the gradient may insist on float32
                self.given = function.claims(wide=True)
                self._claims = self._flat(self.given)
        self.survey = survey = Survey(function, self._claims, most_entries, coarse)
        self._judge()

        # Directions cover what a sample leaves out. In float32, they may also be far sharper than single entries.
        may_vouch = function.single and not self.wrong.any()
        for group in survey.groups:
            is_open = group in survey.sampled or (may_vouch and self.undecided[self._inside(group)].any())
            if (
                is_open
                and not self.wrong[self._inside(group)].any()
                and np.isfinite(self._claims[group.start : group.stop]).all()
            ):
                survey.try_directions(group)
        if survey.outcomes:
            self._judge()
        self.failed_directions = self._with_outcome("wrong")
        in_doubt = self._with_outcome("blurred", "narrowed")
        self.blurred_directions = [group for group in in_doubt if not self.wrong[self._inside(group)].any()]

    def _with_outcome(self, *outcomes: str) -> list[Group]:
        return [group for group, outcome in self.survey.outcomes.items() if outcome in outcomes]

    def _inside(self, span: Group | slice) -> slice:
        return slice(*np.searchsorted(self.entries, [span.start, span.stop]).tolist())

    def _fits(self, variable: Variable, claim: ndarray) -> bool:
        return claim.shape == (len(self.function.weights), *variable.shape)

    def _flat(self, claims: list[ndarray]) -> ndarray:
        flat = np.full((self.function.point.size, len(self.function.weights)), np.nan)
        for variable, claim in zip(self.function.variables, claims):
            if self._fits(variable, claim):
                flat[variable.span] = claim.reshape(len(claim), -1).T
        flat[~np.isfinite(self.function.point)] = 0  # no step moves such an entry, so it has no slope to check
        return flat

    def line(self, place: int) -> Line:
        return self.survey.lines[int(self.entries[place])]

    def places(self, variable: Variable) -> slice:
        """The rows of the findings that belong to a variable."""
        return self._inside(variable.span)

    def has_findings(self, variable: Variable) -> bool:
        places = self.places(variable)
        return variable.name in self.misshapen or places.start < places.stop

    def _judge(self) -> None:
        precision, entries = self.survey.precision, sorted(self.survey.slopes)
        self.entries, self.claimed = np.array(entries), self._claims[entries]
        self.slope = slope = Slope(*np.array([self.survey.slopes[entry] for entry in entries]).swapaxes(0, 1))
        own = np.abs(slope.value) + np.abs(slope.jump)
        resolved = own > SAFETY * slope.error
        known = np.where(resolved, own - SAFETY * slope.error, 0)
        overall, neighbours = largest(known, axis=0), np.empty(own.shape)
        for places in map(self.places, self.function.variables):
            neighbours[places] = largest(known[places], axis=0)

        shared = np.where(resolved, neighbours, overall)
        self.allowed = SAFETY * slope.error + precision.slack * own + precision.shared_slack * shared
        self.gap = gap_between(self.claimed, slope)
        agrees = self.gap <= self.allowed

        # The size that an error is judged beside. A slope of zero has none of its own, and takes that of its
        # neighbours along the line or in the same input; or, for the wider size, in all the inputs.
        chords = [[each.steepest for each in self.line(place).slopes.values()] for place in range(len(own))]
        along = np.where(slope.steepest == 0, [np.fmax.reduce(each) for each in chords], slope.steepest)
        size = np.fmax(np.where(resolved, own, along), precision.small * neighbours)
        wider_size = np.maximum(size, 1e-2 * precision.small * overall)
        reach = np.maximum(finite_sizes(self.function.point[entries, None]), 1)
        is_zero = ~resolved & (slope.error * reach < _ZERO)

        # A failure needs a measurement that has settled, and a pass needs one that is sharp.
        is_still = (slope.steepest == 0) & (slope.error <= 1e-3 * np.abs(self.claimed))
        is_settled = np.isfinite(slope.error) & ((slope.error <= _ROUGH * wider_size) | is_zero | is_still)
        is_sharp = self._is_sharp(size, resolved)
        # A whole input whose slopes are lost beside those of the others passes only if they are claimed to be zero,
        # or if no one's own rule is involved.
        is_lost = slope.error <= precision.needed * np.maximum(wider_size, 1e-2 * precision.small * overall.max())
        is_sharp |= ((is_zero | is_lost) & (self.claimed == 0)) | (is_lost & self.function.is_built_in)
        self.wrong = is_settled & ~agrees
        self.undecided = ~self.wrong & ~(is_sharp & agrees)

        self.faint = agrees & (slope.error > 0.01 * np.abs(self.claimed)) & (self.claimed != 0)
        self.unsteady = np.zeros(own.shape, bool)  # long and short steps measure different slopes
        self.lossy = np.zeros(own.shape, bool)  # the claim is drowned in its own rounding
        self.claim_noise = np.zeros(own.shape)
        if not self.misshapen:
            self._excuse_rounding(wider_size, (is_zero | is_lost) & ~resolved)
        for place in np.flatnonzero(self.wrong.any(axis=1)).tolist():
            best = Slope(*(field[place] for field in slope))
            self.unsteady[place] = self.survey.is_unsteady(self.claimed[place], best, self.line(place))
        self.unsteady &= self.wrong
        self._judge_in_float32(neighbours, overall)
        self.undecided |= self.unsteady | self.lossy
        self.wrong &= ~self.undecided

    def _is_sharp(self, size: ndarray, resolved: ndarray) -> ndarray:
        is_sharp: ndarray = self.slope.error <= self.survey.precision.needed * size
        if self.function.single:  # a rough entry will do, if most of its input's are sharp or its directions are right
            is_vouched = np.zeros(size.shape, bool)
            for places in map(self.places, self.function.variables):
                is_vouched[places] = 2 * (is_sharp & resolved)[places].sum(axis=0) > resolved[places].sum(axis=0)
            for group in self._with_outcome("right", "kinked"):
                is_vouched[self._inside(group)] = True
            is_sharp |= is_vouched & (self.slope.error <= 0.05 * size)
        return is_sharp

    def _excuse_rounding(self, size: ndarray, is_zero: ndarray) -> None:
        """A right formula may lose digits that the function keeps, as sigmoid(x) - 1 does."""
        suspect = (self.wrong & (self.gap < _ROUGH * size)) | ((self.wrong | self.undecided) & is_zero)
        suspect |= self.faint & self.function.by_hand
        if not suspect.any():
            return

        def claims_at(moved: ndarray) -> ndarray:
            with suppress(ArithmeticError, ValueError, TypeError, AssertionError):
                return np.asarray(self._flat(self.function.claims(True, 0, moved))[self.entries][suspect])
            return np.full(np.count_nonzero(suspect), np.nan)

        noise = self.claim_noise
        noise[suspect] = SAFETY * rounding_noise(claims_at, self.function.point, self.claimed[suspect])
        if (unread := suspect & is_zero & (noise == 0)).any():  # what is left of a zero may flicker only now and then
            nudges = 1 + 1e-12 * np.random.default_rng(0).normal(size=8)
            samples = [self.claimed[suspect], *(claims_at(self.function.point * each) for each in nudges)]
            flicker = np.ptp(samples, axis=0)[unread[suspect]]
            noise[unread] = np.where(flicker < _ZERO, SAFETY * flicker, 0)
        explained = self.wrong & (self.gap <= self.allowed + noise)
        residue = is_zero & (np.abs(self.claimed) <= np.minimum(noise, _ZERO))
        self.lossy |= explained & (noise > _ROUGH * size) & ~residue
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
