"""Rolls a long stretch of scalar steps back into the loops that it came from.

That makes it quick to compile, and small enough for the processor's instruction cache. Passes that have the same
ops need not have the same operands: whatever differs is read from a table with a row for each pass.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...support.repeats import FEWEST_REPEATS, find_runs
from ..ir import Variable
from .kernels import Scalars

CELL = 8  # bytes for each number on the tape, and in a table
_LONGEST_BODY = 4000
_LONGEST_STRAIGHT = 400  # LLVM's time grows faster than a function's length
_SHORTEST_LOOP = 32  # steps in all


class Operand(NamedTuple):
    """Where a step finds an argument in each pass. `kind` says what `first` is:

    "register"  the place in the body of the step that computed it
    "number"    the argument itself, a constant
    "tape"      its offset on the tape, which grows by `stride` in each pass
    "column"    the column of the table that holds it
    "lookup"    the column of the table that holds its offset on the tape
    """

    kind: str
    first: Any
    stride: int = 0


@dataclass(slots=True)
class Segment:
    """A body that runs `passes` times."""

    steps: list[Variable]  # of all passes
    period: int
    operands: list[list[Operand]] = field(default_factory=list)
    kept: dict[int, Operand] = field(default_factory=dict)  # where the steps that are needed later go on the tape
    columns: list[np.ndarray] = field(default_factory=list)

    @property
    def passes(self) -> int:
        return len(self.steps) // self.period


def reroll(kernel: Scalars) -> tuple[list[Segment], dict[Variable, int]]:
    """The segments, and the offset on the tape of each variable that lies there."""
    segments = _segments(kernel.steps)
    needed = {store.value for store in kernel.stores}
    on_tape = [(segment, *each) for segment in segments for each in _choose_operands(segment)]
    for *_, sources in on_tape:
        needed.update(sources)

    offsets = {variable: CELL * cell for cell, variable in enumerate(each for each in kernel.loads if each in needed)}
    for segment in segments:
        kept = [
            place for place in range(segment.period) if not needed.isdisjoint(segment.steps[place :: segment.period])
        ]
        start, stride = CELL * len(offsets), CELL * len(kept)
        for cell, place in enumerate(kept):
            segment.kept[place] = Operand("tape", start + CELL * cell, stride)
            offsets.update(zip(segment.steps[place :: segment.period], range(start + CELL * cell, 1 << 62, stride)))

    for segment, operands, position, sources in on_tape:
        column = np.array(list(map(offsets.__getitem__, sources)))
        strides = np.diff(column) if segment.passes > 1 else [0]
        if np.all(strides == strides[0]):
            operands[position] = Operand("tape", int(column[0]), int(strides[0]))
        else:
            operands[position] = Operand("lookup", len(segment.columns))
            segment.columns.append(column)
    return segments, offsets


def _segments(steps: list[Variable]) -> list[Segment]:
    codes: dict[Any, int] = {}
    sequence = [codes.setdefault((step.op, step.dtype, step.args[-1].dtype), len(codes)) for step in steps]
    free, loops = np.ones(len(steps), bool), []
    for start, stop, period in find_runs(sequence):
        if period > _LONGEST_BODY or stop - start < _SHORTEST_LOOP:
            continue
        edges = start + np.flatnonzero(np.diff(free[start:stop], prepend=False, append=False))
        for first, last in edges.reshape(-1, 2).tolist():
            length = (last - first) // period * period
            if length >= max(FEWEST_REPEATS * period, _SHORTEST_LOOP):
                loops.append((first, first + length, period))
                free[first : first + length] = False

    segments, done = [], 0
    for start, stop, period in [*sorted(loops), (len(steps), len(steps), 1)]:
        straight = (
            steps[first : min(first + _LONGEST_STRAIGHT, start)] for first in range(done, start, _LONGEST_STRAIGHT)
        )
        segments += [*(Segment(body, len(body)) for body in straight), Segment(steps[start:stop], period)]
        done = stop
    return segments[:-1]


def _choose_operands(segment: Segment) -> list[tuple[list[Operand], int, list[Variable]]]:
    """Fills in those that are not on the tape. Returns the others, each with its variable in every pass."""
    steps, period, on_tape = segment.steps, segment.period, []
    places = {step: place for place, step in enumerate(steps[:period])}
    for place in range(period):
        operands: list[Operand] = []
        for position, sources in enumerate(map(list, zip(*[step.args for step in steps[place::period]]))):
            first = sources[0]
            if first in places and sources == steps[places[first] :: period]:
                operands.append(Operand("register", places[first]))
            elif first.constant is not None and sources.count(first) == len(sources):
                operands.append(Operand("number", first.constant))
            elif all(each.constant is not None for each in sources):
                operands.append(Operand("column", len(segment.columns)))
                cells = np.zeros((len(sources), CELL // first.dtype.itemsize), first.dtype)
                cells[:, 0] = [each.constant for each in sources]
                segment.columns.append(cells.view(np.int64)[:, 0])
            else:
                operands.append(Operand("tape", None))
                on_tape.append((operands, position, sources))
        segment.operands.append(operands)
    return on_tape
