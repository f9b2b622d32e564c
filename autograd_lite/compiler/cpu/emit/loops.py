"""Kernels for fused elementwise ops, with or without reductions at their end.

Vectors run along one axis of the loop, called `across`. The other axes are plain loops around that.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from itertools import cycle

import numpy as np

from ....ops.op import FLOAT32, FLOAT64
from ...ir import Variable
from ...passes.buffers import Axis, View, merged_axes
from ...passes.kernels import Loop
from ...target import Dtype, cost_of
from .builder import Code, PointerTo, Vector
from .elementwise import apply, compute
from .matrices import emit_transpose

_LONG_SUM = 512  # terms in one float32 accumulator, beyond which its rounding would show beside NumPy's


def _immediate(view: View) -> np.generic | None:
    """The one number that a view of a constant holds everywhere."""
    array = view.buffer.constant
    return None if array is None or array.size != 1 else array.flat[0]


class LoopWriter:
    def __init__(self, code: Code, loop: Loop, pointer_to: PointerTo) -> None:
        self.code, self.loop = code, loop
        self.stores = [store for store in loop.stores if store.reduction is None]
        self.reductions = [store for store in loop.stores if store.reduction is not None]
        invariants: dict[Variable, Vector] = {}  # the same for every element, so loaded once
        self.loads: list[tuple[Variable, View]] = []
        for variable, view in loop.loads.items():
            if _immediate(view) is None and any(view.strides):
                self.loads.append((variable, view))
            elif _immediate(view) is None:
                invariants[variable] = code.load(pointer_to(view), view.dtype)
        # A reduction's view comes last, so `axis.strides[-1]` is 0 on just the axes that are reduced.
        self.views = [*(view for _, view in self.loads), *(store.view for store in (*self.stores, *self.reductions))]
        self.pointers = [pointer_to(view) for view in self.views]
        self.axes = merged_axes(loop.shape, [view.strides for view in self.views]) or [Axis(1, (0,) * len(self.views))]
        self.work = sum(map(cost_of, loop.steps))
        self.width = min(code.machine.lanes(each.dtype) for each in (*loop.loads, *loop.steps))
        self.across = min(reversed(self.axes), key=self._cost) if len(self.axes) > 1 else self.axes[0]
        self.axes.remove(self.across)
        width = min(self.width, self.across.length)
        self.invariants = {variable: scalar.resize(width) for variable, scalar in invariants.items()}

    def _cost(self, axis: Axis) -> float:
        """Roughly the instructions for each element, if vectors run along this axis."""
        lanes = min(axis.length, self.width)
        moves = sum(1 if abs(s) in (0, view.dtype.itemsize) else 2 * lanes for s, view in zip(axis.strides, self.views))
        cost: float = (moves + self.work) * math.ceil(axis.length / lanes)
        if self.reductions and not axis.strides[-1]:
            cost += 3 * math.log2(lanes)
        return cost / axis.length

    def write(self) -> None:
        code, across = self.code, self.across
        if self.reductions:
            self._write_reductions()
        elif not self._write_transpose():
            code.each(self.axes, self.pointers, lambda at: code.blocks(across, self.width, at, self._elements))

    def _write_transpose(self) -> bool:
        """If the loop only copies between two orders, write it in tiles. Returns whether it did."""
        dtype = self.views[-1].dtype
        if self.loop.steps or len(self.loads) != 1 or len(self.views) != 2 or dtype.kind != "f":
            return False
        axes = [*self.axes, self.across]
        rows, columns = ([axis for axis in axes if axis.strides[side] == dtype.itemsize] for side in (1, 0))
        if not rows or not columns or rows[0] is columns[0]:
            return False
        outer = [axis for axis in axes if axis is not rows[0] and axis is not columns[0]]
        self.code.each(outer, self.pointers, lambda at: emit_transpose(self.code, at, rows[0], columns[0], dtype))
        return True

    def _elements(self, pointers: list[str], lanes: int) -> list[Vector]:
        """Compute and store `lanes` elements. Returns what each reduction takes in."""
        code, loop = self.code, self.loop
        values = {variable: vector.resize(lanes) for variable, vector in self.invariants.items()}
        for variable, view in loop.loads.items():
            if (number := _immediate(view)) is not None:
                values[variable] = code.constant(number, view.dtype, lanes)
        places = list(zip(pointers, self.across.strides))
        for (variable, view), (pointer, stride) in zip(self.loads, places):
            values[variable] = code.load(pointer, view.dtype, lanes, stride)
        for step in loop.steps:
            values[step] = compute(step, [values[arg] for arg in step.args])
        for store, (pointer, stride) in zip(self.stores, places[len(self.loads) :]):
            code.store(pointer, values[store.value], stride)
        return [values[store.value] for store in self.reductions]

    def _write_reductions(self) -> None:
        code, across, width = self.code, self.across, self.width
        kept = [axis for axis in self.axes if axis.strides[-1]]
        reduced = [axis for axis in self.axes if not axis.strides[-1]]
        is_across_kept = across.strides[-1] != 0  # then each lane has a total of its own
        # Several vectors side by side hide the latency of each addition, and read each row in one go.
        most = code.machine.registers // 2 if is_across_kept else 4
        side_by_side = max(1, min(most // len(self.reductions), 48 // (self.work + len(self.views))))
        block = side_by_side * width
        terms = math.prod(axis.length for axis in reduced) * (1 if is_across_kept else math.ceil(across.length / block))
        names = [store.reduction.name for store in self.reductions if store.reduction]
        dtypes = [store.view.dtype for store in self.reductions]
        is_long = terms > _LONG_SUM
        wide = [FLOAT64 if is_long and name == "add" and d == FLOAT32 else d for name, d in zip(names, dtypes)]

        def accumulate(axes: list[Axis], pointers: list[str], length: int) -> list[list[Vector]]:
            """For each vector among `length` elements side by side, each reduction's total along the axes."""
            pieces = [(start, min(width, length - start)) for start in range(0, length, width)]

            def terms_at(at: list[str]) -> list[Vector]:
                found = (self._elements(code.advance(at, across, start), lanes) for start, lanes in pieces)
                return [term.astype(dtype) for terms in found for term, dtype in zip(terms, wide)]

            def add(at: list[str], totals: list[Vector]) -> list[Vector]:
                return list(map(apply, cycle(names), totals, terms_at(at)))

            starts = [code.constant(_identity(n, d), d, lanes) for _, lanes in pieces for n, d in zip(names, wide)]
            totals = code.loop(axes, pointers, add, starts) if any(a.length > 1 for a in axes) else terms_at(pointers)
            return [totals[start : start + len(names)] for start in range(0, len(totals), len(names))]

        def store(pointers: list[str], totals: Iterable[Vector]) -> None:
            for place, (total, dtype) in enumerate(zip(totals, dtypes), -len(names)):
                code.store(pointers[place], total.astype(dtype), across.strides[place])

        def down_columns(pointers: list[str], length: int) -> None:
            for piece, totals in enumerate(accumulate(reduced, pointers, length)):
                store(code.advance(pointers, across, piece * width), totals)

        def along_rows(pointers: list[str]) -> None:
            whole, rest = divmod(across.length, block)
            totals = accumulate([*reduced, across.in_blocks(block)], pointers, block) if whole else []
            totals += accumulate(reduced, code.advance(pointers, across, whole * block), rest) if rest else []
            store(pointers, map(_reduce_lanes, names, zip(*totals)))

        if is_across_kept:
            code.each(kept, self.pointers, lambda pointers: code.blocks(across, block, pointers, down_columns))
        else:
            code.each(kept, self.pointers, along_rows)


def _identity(name: str, dtype: Dtype) -> float:
    """What a reduction starts from."""
    if name not in ("maximum", "minimum") or dtype.kind == "b":
        return name in ("logical_and", "minimum")
    lowest, highest = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return lowest if name == "maximum" else highest


def _reduce_lanes(name: str, vectors: Sequence[Vector]) -> Vector:
    """All their lanes, combined into one number. The first has the most."""
    lanes = 1 << (vectors[0].lanes - 1).bit_length()

    def padded(vector: Vector) -> Vector:
        identity = _identity(name, vector.dtype)
        if vector.lanes == lanes:
            return vector
        if vector.lanes == 1:
            return vector.code.constant(identity, vector.dtype, lanes).with_lane(0, vector)
        return vector.shuffle([min(lane, vector.lanes) for lane in range(lanes)], vector.like(identity))

    vector = reduce(partial(apply, name), map(padded, vectors))
    while vector.lanes > 1:
        half = vector.lanes // 2
        vector = apply(name, vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector
