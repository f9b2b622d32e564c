"""Rolls a long run of scalar steps back into the loops that it came from.

    before:  s1 = s0 + x0 * 0.3;  s2 = s1 + x1 * 0.7;  s3 = s2 + x2 * 0.1;  ...
    after:   for i in range(n): s[i + 1] = s[i] + x[i] * table[i]

That makes it quick to compile, and small enough for the processor's instruction cache. Iterations need only have the
same ops. Their numbers lie on the kernel's tape, and whatever else differs is in a table with a row for each iteration.
"""

from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal

import numpy as np

from ...support.repeats import FEWEST_REPEATS, Run, find_runs
from ..ir import Variable
from .kernels import Scalars

CELL = 8  # bytes for each number on the tape, and in a table
_LONGEST_BODY = 4000
_LONGEST_STRAIGHT = 400  # LLVM's time grows faster than a function's length
_SHORTEST_LOOP = 32  # steps in all


@dataclass(slots=True)
class Operand:
    """Where a number is in each iteration. `kind` says what `where` is:

    "register"  the place in the body of the step that computed it
    "constant"  the number itself
    "tape"      its offset on the tape, which grows by `stride` in each iteration
    "column"    the column of the table that holds it
    "lookup"    the column of the table that holds its offset on the tape
    """

    variables: list[Variable]  # one for each iteration
    kind: Literal["register", "constant", "tape", "column", "lookup"]
    where: Any = None
    stride: int = 0


@dataclass(slots=True)
class Segment:
    """A loop whose body has `period` steps. Straight code is a loop of one iteration."""

    steps: list[Variable]  # of all iterations
    period: int
    operands: list[list[Operand]] = field(default_factory=list)  # for each step of the body
    saved: dict[int, Operand] = field(default_factory=dict)  # the steps that go on the tape, by place in the body
    columns: list[np.ndarray] = field(default_factory=list)

    @property
    def iterations(self) -> int:
        return len(self.steps) // self.period

    def tape_reads(self) -> list[Operand]:
        return [operand for operands in self.operands for operand in operands if operand.kind == "tape"]


def reroll(kernel: Scalars) -> tuple[list[Segment], dict[Variable, int]]:
    """The segments, and the offset on the tape of each variable that lies there."""
    segments, needed = _segments(kernel.steps), {store.value for store in kernel.stores}
    for segment in segments:
        _choose_operands(segment)
        needed.update(*(operand.variables for operand in segment.tape_reads()))
    offsets = {variable: CELL * cell for cell, variable in enumerate(each for each in kernel.loads if each in needed)}
    for segment in segments:
        _save_on_tape(segment, needed, offsets)
        _locate_tape_reads(segment, offsets)
    return segments, offsets


def _segments(steps: list[Variable]) -> list[Segment]:
    def straight(start: int, stop: int) -> list[Segment]:
        firsts = range(start, stop, _LONGEST_STRAIGHT)
        bodies = (steps[first : min(first + _LONGEST_STRAIGHT, stop)] for first in firsts)
        return [Segment(body, len(body)) for body in bodies]

    segments, done = [], 0
    for loop in sorted(_find_loops(steps)):
        segments += [*straight(done, loop.start), Segment(steps[loop.start : loop.stop], loop.period)]
        done = loop.stop
    return segments + straight(done, len(steps))


def _find_loops(steps: list[Variable]) -> list[Run]:
    """Runs of repeating ops that do not overlap. The longest go first, and the others get what those leave free."""
    codes: dict[Any, int] = {}
    sequence = [codes.setdefault((step.op, step.dtype, step.args[-1].dtype), len(codes)) for step in steps]
    free, loops = np.ones(len(steps), bool), []
    for start, stop, period in find_runs(sequence):
        if period > _LONGEST_BODY or stop - start < _SHORTEST_LOOP:
            continue
        ends_of_gaps = start + np.flatnonzero(np.diff(free[start:stop], prepend=False, append=False))
        for first, last in ends_of_gaps.reshape(-1, 2).tolist():
            length = (last - first) // period * period
            if length >= max(FEWEST_REPEATS * period, _SHORTEST_LOOP):
                loops.append(Run(first, first + length, period))
                free[first : first + length] = False
    return loops


def _choose_operands(segment: Segment) -> None:
    steps, period = segment.steps, segment.period
    body = {step: place for place, step in enumerate(steps[:period])}

    def operand(variables: list[Variable]) -> Operand:
        first = variables[0]
        if first in body and variables == steps[body[first] :: period]:
            return Operand(variables, "register", body[first])
        if any(each.constant is None for each in variables):
            return Operand(variables, "tape")
        if variables.count(first) == len(variables):
            return Operand(variables, "constant", first.constant)
        cells = np.zeros((len(variables), CELL // first.dtype.itemsize), first.dtype)
        cells[:, 0] = [each.constant for each in variables]
        segment.columns.append(cells.view(np.int64)[:, 0])
        return Operand(variables, "column", len(segment.columns) - 1)

    for place in range(period):
        arguments = zip(*[step.args for step in steps[place::period]])
        segment.operands.append([operand(list(variables)) for variables in arguments])


def _save_on_tape(segment: Segment, needed: set[Variable], offsets: dict[Variable, int]) -> None:
    """Extend the tape by a row for each iteration, with a cell for each step of the body that is ever needed there."""
    steps, period = segment.steps, segment.period
    places = [place for place in range(period) if not needed.isdisjoint(steps[place::period])]
    stride = CELL * len(places)
    for cell, place in enumerate(places, len(offsets)):
        saved = segment.saved[place] = Operand(steps[place::period], "tape", CELL * cell, stride)
        offsets.update(zip(saved.variables, count(saved.where, stride)))


def _locate_tape_reads(segment: Segment, offsets: dict[Variable, int]) -> None:
    for operand in segment.tape_reads():
        column = np.array([offsets[each] for each in operand.variables])
        strides = np.diff(column) if segment.iterations > 1 else [0]
        if np.all(strides == strides[0]):
            operand.where, operand.stride = int(column[0]), int(strides[0])
        else:
            operand.kind, operand.where = "lookup", len(segment.columns)
            segment.columns.append(column)
