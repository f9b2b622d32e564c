"""The ways from one Value to an output, cut into the steps that a person would write down."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..render import formula
from ..render.formula import Formula
from .gradients import local_derivatives
from .listing import Listing
from .symbols import Writer

_ARITHMETIC = frozenset({"add", "subtract", "multiply", "divide", "negative", "positive", "power", "square"})
_FEW_OPS = 4
_MOST_OPS_IN_A_STEP = 6


class Step(NamedTuple):
    """One factor of the chain rule, ∂end/∂start. `links` pairs each entry on the way with the op that it goes into."""

    start: int
    end: int
    links: tuple[tuple[int, int], ...]


class Routes:
    """All paths from `start` to the output, cut at *stops* into steps.

    In `tanh(w * x + b)`, nobody writes a factor for each op: the stops from `w` are `w`, the sum and the result. Stops
    are where paths part or meet, what the user has named, and both sides of an activation.
    """

    def __init__(self, listing: Listing, start: int) -> None:
        self.listing, self.start, self.end = listing, start, listing.outputs[0]
        self.between = listing.downstream(start)
        self._sums: dict[int, int] = {}  # for a partial sum with no name, the whole
        for entry in reversed(self.between[1:]):
            if listing.is_partial_sum(entry) and not listing.names[entry]:
                (user,) = listing.users[entry]
                self._sums[entry] = self._sums.get(user, user)
        on_route = set(self.between)
        self._joins = {  # where paths meet
            self._sums.get(entry, entry) for entry in on_route if len(on_route.intersection(listing.inputs[entry])) > 1
        }
        self.stops = self._first_stops()
        self.steps: dict[int, list[Step]] = {}  # those that leave each stop; making one may add a later stop
        for entry in self.between:
            if entry in self.stops:
                self.steps[entry] = [self._step(entry, user) for user in listing.users[entry]]
        self.path_counts = {self.end: 1.0}  # floats, since there may be more paths than digits to spare
        for stop in list(self.steps)[-2::-1]:
            self.path_counts[stop] = sum(self.path_counts[step.end] for step in self.steps[stop])

    def _first_stops(self) -> set[int]:
        listing, inner = self.listing, [entry for entry in self.between[1:-1] if entry not in self._sums]
        if len(inner) < _FEW_OPS and not any(map(listing.shape, self.between)):
            return {self.start, *inner, self.end}
        named = {entry for entry in inner if listing.names[entry]}
        if listing.op_name(self.end) == "add":  # a stop at a term of the output would only add a factor of 1
            named = {entry for entry in named if listing.users[entry] != [self.end]}
        stops = {self.start, self.end, *named, *self._joins}
        for entry in (*inner, self.end):
            if self._starts_a_step(entry, bool(named)):
                stops.update(listing.inputs[entry])
                if not listing.op_node(entry).op.bilinear:  # x @ W + b reads well as one step
                    stops.add(entry)
            if len(listing.users[entry]) > 1:
                stops.add(entry)
        return stops.intersection(self.between)

    def _starts_a_step(self, entry: int, user_gave_names: bool) -> bool:
        op = self.listing.op_node(entry).op
        if self.listing.is_activation(entry):
            return True
        if op.linear:
            return False
        return not op.elementwise or (op.name not in _ARITHMETIC and not user_gave_names)

    def _step(self, start: int, user: int) -> Step:
        links, end = [(start, user)], self._sums.get(user, user)
        while end not in self.stops:
            (user,) = self.listing.users[end]
            onward = self._sums.get(user, user)
            # Two steps between the same stops could not be told apart.
            if len(links) == _MOST_OPS_IN_A_STEP or (onward in self._joins and len(self.listing.users[start]) > 1):
                self.stops.add(end)
                break
            links.append((end, user))
            end = onward
        return Step(start, end, tuple(links))

    def is_shortcut(self, step: Step) -> bool:
        """Whether other routes join the same two stops, so that this step is only part of that derivative."""
        waiting = [other.end for other in self.steps[step.start] if other is not step and other.end <= step.end]
        seen = set(waiting)
        while waiting and step.end in self._joins and step.end not in seen:
            new = {other.end for other in self.steps[waiting.pop()] if other.end <= step.end} - seen
            seen |= new
            waiting += new
        return step.end in seen

    def slope(self, step: Step) -> float:
        """The derivative along a step between scalars."""
        slope = 1.0
        for before, entry in step.links:
            slopes = local_derivatives(self.listing.op_node(entry))
            slope *= sum(slopes[position] or 0.0 for position in self._positions(before, entry))
        return slope

    def written(self, step: Step, g: Formula, writer: Writer) -> Formula:
        """What the gradient `g` at the step's end adds to that at its start."""
        for before, entry in reversed(step.links):
            terms = [writer.rule(entry, position, g) for position in self._positions(before, entry)]
            alike = len(set(terms)) == 1  # x * x gives 2·x, and not x + x
            g = formula.product(formula.number(len(terms)), terms[0]) if alike else formula.total(*terms)
        return g

    def _positions(self, before: int, entry: int) -> Iterator[int]:
        return (position for position, operand in enumerate(self.listing.operands[entry]) if operand == before)
