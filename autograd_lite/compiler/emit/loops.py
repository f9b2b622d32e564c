"""Kernels for fused elementwise ops, with or without a reduction at their end."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from ...ops.op import FLOAT32, FLOAT64
from ..memory import View
from ..program import Variable
from ..schedule import Loop
from .builder import Axis, Code, Vector, merged_axes
from .elementwise import CALLS, apply
from .matrices import emit_transpose

_LONG_SUM = 512  # terms in one float32 accumulator, beyond which its rounding would show beside NumPy's


def emit_loop(code: Code, loop: Loop, pointer_to: Callable[[View], str]) -> None:
    if math.prod(loop.shape):
        _LoopWriter(code, loop, pointer_to).write()


def _immediate(view: View) -> np.generic | None:
    """The one number that a view of a constant holds everywhere."""
    array = view.buffer.constant
    return None if array is None or array.size != 1 else array.flat[0]


class _LoopWriter:
    def __init__(self, code: Code, loop: Loop, pointer_to: Callable[[View], str]) -> None:
        self.code, self.loop = code, loop
        self.loads = [(variable, view) for variable, view in loop.loads.items() if _immediate(view) is None]
        self.views = [view for _, view in (*self.loads, *loop.stores)]
        self.pointers = [pointer_to(view) for view in self.views]
        self.axes = merged_axes(loop.shape, [view.strides for view in self.views]) or [Axis(1, (0,) * len(self.views))]
        self.calls = sum(step.op is not None and step.op.name in CALLS for step in loop.steps)
        self.width = min(code.machine.lanes(each.dtype) for each in (*loop.loads, *loop.steps))
        self.across = min(reversed(self.axes), key=self._cost) if len(self.axes) > 1 else self.axes[0]
        self.axes.remove(self.across)

    def _cost(self, axis: Axis) -> float:
        """Roughly the instructions for each element, if vectors run along this axis."""
        lanes = min(axis.length, self.width)
        moves = sum(1 if abs(s) in (0, view.dtype.itemsize) else 2 * lanes for s, view in zip(axis.strides, self.views))
        cost: float = (moves + len(self.loop.steps) + 25 * self.calls) * math.ceil(axis.length / lanes)
        if self.loop.fold and not axis.strides[-1]:
            cost += 3 * math.log2(lanes)
        return cost / axis.length

    def write(self) -> None:
        code, across = self.code, self.across
        if self.loop.fold is not None:
            self._write_fold(self.loop.fold.name)
        elif not self._write_transpose():

            def block(pointers: list[str], lanes: int) -> None:
                self._elements(pointers, lanes)

            code.each(self.axes, self.pointers, lambda pointers: code.blocks(across, self.width, pointers, block))

    def _write_transpose(self) -> bool:
        dtype = self.views[-1].dtype
        if self.loop.steps or len(self.views) != 2 or dtype.kind != "f":
            return False
        axes = [*self.axes, self.across]
        rows, columns = ([axis for axis in axes if axis.strides[side] == dtype.itemsize] for side in (1, 0))
        if not rows or not columns or rows[0] is columns[0]:
            return False
        outer = [axis for axis in axes if axis is not rows[0] and axis is not columns[0]]
        self.code.each(outer, self.pointers, lambda at: emit_transpose(self.code, at, rows[0], columns[0], dtype))
        return True

    def _elements(self, pointers: list[str], lanes: int) -> Vector:
        """Compute and store `lanes` elements. Returns the last result, which a reduction takes instead of a store."""
        code, loop = self.code, self.loop
        values: dict[Variable, Vector] = {
            variable: code.constant(number, view.dtype, lanes)
            for variable, view in loop.loads.items()
            if (number := _immediate(view)) is not None
        }
        places = list(zip(pointers, self.across.strides))
        for (variable, view), (pointer, stride) in zip(self.loads, places):
            values[variable] = code.load(pointer, view.dtype, lanes, stride)
        for step in loop.steps:
            name, args = step.op.name if step.op else "", [values[arg] for arg in step.args]
            values[step] = args[0].astype(step.dtype) if name == "astype" else apply(name, *args)
        for (variable, _), (pointer, stride) in zip(
            loop.stores[: -1 if loop.fold else None], places[len(self.loads) :]
        ):
            code.store(pointer, values[variable], stride)
        return values[loop.stores[-1][0]]

    def _write_fold(self, name: str) -> None:
        code, across, dtype = self.code, self.across, self.views[-1].dtype
        kept = [axis for axis in self.axes if axis.strides[-1]]
        folded = [axis for axis in self.axes if not axis.strides[-1]]
        # Several accumulators hide the latency of each addition.
        width = self.width if self.calls or len(self.loop.steps) > 8 else 4 * self.width
        terms = math.prod(axis.length for axis in folded) * (1 if across.strides[-1] else -(-across.length // width))
        wide = FLOAT64 if name == "add" and dtype == FLOAT32 and terms > _LONG_SUM else dtype

        def accumulate(axes: list[Axis], pointers: list[str], lanes: int) -> Vector:
            def add(at: list[str], totals: list[Vector]) -> list[Vector]:
                return [apply(name, totals[0], self._elements(at, lanes).astype(wide))]

            if all(axis.length == 1 for axis in axes):
                return self._elements(pointers, lanes).astype(wide)
            return code.nest(axes, pointers, add, [code.constant(_identity(name, wide), wide, lanes)])[0]

        def down_columns(pointers: list[str], lanes: int) -> None:
            if self.width < lanes < width:
                code.blocks(across._replace(length=lanes), self.width, pointers, down_columns)
            else:
                code.store(pointers[-1], accumulate(folded, pointers, lanes).astype(dtype), across.strides[-1])

        def along_rows(pointers: list[str]) -> None:
            totals, done = [], 0
            for lanes in (width, self.width, across.length % self.width):
                if lanes and (whole := (across.length - done) // lanes):
                    blocks = Axis(whole, tuple(lanes * stride for stride in across.strides))
                    part = accumulate([*folded, blocks], code.advance(pointers, across, done), lanes)
                    totals.append(_fold_lanes(name, part))
                    done += whole * lanes
            code.store(pointers[-1], reduce(partial(apply, name), totals).astype(dtype))

        if across.strides[-1]:
            code.each(kept, self.pointers, lambda pointers: code.blocks(across, width, pointers, down_columns))
        else:
            code.each(kept, self.pointers, along_rows)


def _identity(name: str, dtype: np.dtype[np.generic]) -> float:
    if name not in ("maximum", "minimum"):
        return name == "logical_and"
    if dtype.kind in "iu":
        info = np.iinfo(dtype.name)
        return info.min if name == "maximum" else info.max
    return name == "minimum" if dtype.kind == "b" else -np.inf if name == "maximum" else np.inf


def _fold_lanes(name: str, vector: Vector) -> Vector:
    padded = 1 << (vector.lanes - 1).bit_length()
    if padded != vector.lanes:
        picks = [min(lane, vector.lanes) for lane in range(padded)]
        vector = vector.shuffle(picks, vector.like(_identity(name, vector.dtype)))
    while vector.lanes > 1:
        half = vector.lanes // 2
        vector = apply(name, vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector
