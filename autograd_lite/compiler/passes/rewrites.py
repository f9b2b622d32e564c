"""Builds a program step by step, and simplifies each step as it is made. Equal steps are made only once.

Most rewrites move a view out from between two steps, so that the two can be fused:

    before:  tanh(exp(x).T)         concatenate([a, b])[: len(a)]
    after:   tanh(exp(x)).T         a
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from ...ops import arithmetic, shapes
from ...ops.op import Op, Shape
from ..ir import ASSEMBLE, OVERLAY, REDUCTIONS, REPLACE, SLICE, VIEWS, Program, Variable, constant
from .buffers import View, contiguous
from .pruning import without_dead_steps
from .regions import Region, are_apart, as_key, inverse, of_operand, relative, shape_of, size_of, slab, whole, within

MOST_PIECES = 64  # that one loop is cut into
_SHORTEST_PIECE = 8  # elements side by side; fewer would waste the vectors
_FARTHEST_LOOKED_BACK = 1000  # writes and joins, for where a slice came from
_LONGEST_CHAIN_OF_VIEWS = 8
_REORDERINGS = (shapes.reshape, shapes.transpose)


class Rewriter:
    def __init__(self) -> None:
        self.steps: list[Variable] = []
        self._made: dict[Any, Variable] = {}

    def finish(self, old: Program, find: Callable[[Variable], Variable]) -> Program:
        """The new program, without dead steps. `find` gives what has become of each result of `old`."""
        outputs = list(map(find, old.outputs))
        updates = {target: find(final) for target, final in old.updates.items()}
        return Program(old.inputs, without_dead_steps(self.steps, [*outputs, *updates.values()]), outputs, updates)

    def make(self, op: Op, args: Sequence[Variable], shape: Shape, dtype: Any, /, **params: Any) -> Variable:
        key = (op, *args, shape, dtype, *params.values())
        step = self._made.get(key)
        if step is None:
            step = self._made[key] = Variable(shape, dtype, op, tuple(args), params, number=len(self.steps))
            self.steps.append(step)
        return step

    def constant(self, array: np.ndarray) -> Variable:
        data = array.tobytes()
        if array.ndim and array.size and data == data[: array.itemsize] * array.size:
            return self.broadcast(self.constant(np.array(array.flat[0])), array.shape)
        key = (array.shape, array.dtype, data)
        return self._made.get(key) or self._made.setdefault(key, constant(array))

    def zeros(self, shape: Shape, dtype: Any) -> Variable:
        return self.broadcast(self.constant(np.zeros((), dtype)), shape)

    # Views

    def reshape(self, x: Variable, shape: Shape) -> Variable:
        x = x.args[0] if x.op is shapes.reshape else x
        if x.op is shapes.broadcast_to and not x.args[0].shape:
            return self.broadcast(x.args[0], shape)
        return x if x.shape == shape else self._view(shapes.reshape, x, shape)

    def broadcast(self, x: Variable, shape: Shape) -> Variable:
        x = x.args[0] if x.op is shapes.broadcast_to else x
        return x if x.shape == shape else self._view(shapes.broadcast_to, x, shape)

    def transpose(self, x: Variable, axes: Shape) -> Variable:
        if x.op is shapes.transpose:
            x, axes = x.args[0], tuple(x.params["axes"][axis] for axis in axes)
        shape = tuple(x.shape[axis] for axis in axes)
        moved = [axis for axis in axes if x.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshape(x, shape)
        is_outer_product = x.op is arithmetic.multiply and all(arg.size < x.size for arg in x.args)
        if is_outer_product:  # it can be computed in any order
            return self.make(arithmetic.multiply, [self._transpose_operand(a, axes) for a in x.args], shape, x.dtype)
        return self._view(shapes.transpose, x, shape, axes=axes)

    def slice(self, x: Variable, region: Region) -> Variable:
        if region == whole(x.shape):
            return x
        if not size_of(region):
            return self.zeros(shape_of(region), x.dtype)
        for _ in range(_FARTHEST_LOOKED_BACK):
            if (source := _source_of(x, region)) is None:
                break
            x, region = source
        if region == whole(x.shape):
            return x
        if x.op is shapes.broadcast_to:
            return self.broadcast(self._slice_of_operand(x.args[0], region), shape_of(region))
        return self._view(SLICE, x, shape_of(region), region=region)

    def _view(self, op: Op, x: Variable, shape: Shape, /, **params: Any) -> Variable:
        base = x
        for _ in range(_LONGEST_CHAIN_OF_VIEWS):
            base = base.args[0] if base.op in VIEWS else base
        if base.op in VIEWS:  # a copy ends the chain, so that looking through it stays quick
            x = self.make(arithmetic.astype, [x], x.shape, x.dtype)
        return self.make(op, [x], shape, x.dtype, **params)

    def _slice_of_operand(self, x: Variable, region: Region) -> Variable:
        return self.slice(x, of_operand(region, x.shape))

    def _transpose_operand(self, x: Variable, axes: Shape) -> Variable:
        return self.transpose(self.reshape(x, (1,) * (len(axes) - x.ndim) + x.shape), axes)

    # Arithmetic

    def cast(self, x: Variable, dtype: Any) -> Variable:
        if x.dtype == dtype:
            return x
        if x.constant is not None:
            with np.errstate(all="ignore"):
                return self.constant(x.constant.astype(dtype))
        return self.elementwise(arithmetic.astype, [x], dtype)

    def elementwise(self, op: Op, args: Sequence[Variable], dtype: Any) -> Variable:
        """Computed before any reshape or transposition of its newest operand, so that the two fit in one loop."""
        result_shape = np.broadcast_shapes(*(arg.shape for arg in args))
        if math.prod(result_shape) == 1:
            return self.reshape(self.make(op, [self.reshape(arg, ()) for arg in args], (), dtype), result_shape)
        args = [arg.args[0] if arg.op is shapes.broadcast_to else arg for arg in args]
        shape = np.broadcast_shapes(*(arg.shape for arg in args))
        fusible = [arg for arg in args if arg.shape == shape and _is_fusible(_before_reordering(arg))]
        newest = max(fusible, key=lambda arg: _before_reordering(arg).number, default=None)
        postponed = []
        while newest and newest.op in _REORDERINGS and (earlier := self._operands_before(newest, args)):
            postponed.append(newest)
            args, newest = earlier, newest.args[0]
            shape = newest.shape

        if joined := next((arg for arg in args if arg.shape == shape and _has_large_pieces(arg)), None):
            regions = joined.params["regions"]  # each piece goes on in its own loop; the whole may never be needed
            parts = [self.elementwise(op, [self._slice_of_operand(x, r) for x in args], dtype) for r in regions]
            y = self.make(ASSEMBLE, parts, shape, dtype, regions=regions)
        else:
            y = self.make(op, args, shape, dtype)
        for view in reversed(postponed):
            y = self.reshape(y, view.shape) if view.op is shapes.reshape else self.transpose(y, view.params["axes"])
        return self.broadcast(y, result_shape)

    def combine(self, op: Op, terms: Sequence[Variable]) -> Variable:
        return reduce(lambda a, b: self.elementwise(op, [a, b], a.dtype), terms)

    def _operands_before(self, view: Variable, args: Sequence[Variable]) -> list[Variable] | None:
        """The operands as they would be before this reshape or transposition. None if one would have to be copied."""
        before, undone = view.args[0].shape, []
        for arg in args:
            if arg.size == 1:
                undone.append(self.reshape(arg, ()))
            elif view.op is shapes.transpose:
                undone.append(self._transpose_operand(arg, inverse(view.params["axes"])))
            elif arg is view or _memory_view(arg).broadcast(view.shape).reshaped(before) is not None:
                undone.append(self.reshape(self.broadcast(arg, view.shape), before))
            else:
                return None
        return undone

    def reduction(self, op: Op, x: Variable, axes: Shape) -> Variable:
        """As with `keepdims=True`. It too moves ahead of a reshape or transposition, to join the loop before it."""
        kept = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))
        axes = tuple(axis for axis in axes if x.shape[axis] != 1)
        if not axes:
            return x
        if x.op is shapes.transpose:
            order = x.params["axes"]
            return self.transpose(self.reduction(op, x.args[0], tuple(sorted(order[axis] for axis in axes))), order)
        if x.op is shapes.reshape:
            totals = contiguous(kept, x.dtype).broadcast(x.shape).reshaped(x.args[0].shape)
            if totals is not None:  # it has stride 0 on the axes that are reduced
                before = tuple(axis for axis, stride in enumerate(totals.strides) if not stride)
                return self.reshape(self.reduction(op, x.args[0], before), kept)
        if math.prod(kept) == 1 and _has_large_pieces(x):
            subtotals = [self.reshape(self.reduction(op, part, tuple(range(part.ndim))), ()) for part in x.args]
            return self.reshape(self.combine(REDUCTIONS[op], subtotals), kept)
        return self.make(op, [x], kept, x.dtype, axis=axes)

    def embed(self, parts: Sequence[Variable], regions: Sequence[Region], shape: Shape, dtype: Any) -> Variable:
        """Zeros, with each part added in its region."""
        parts = [self.reshape(part, shape_of(region)) for part, region in zip(parts, regions) if size_of(region)]
        regions = tuple(filter(size_of, regions))
        if not parts:
            return self.zeros(shape, dtype)
        if intervals := _intervals(regions, shape):
            parts, regions = [self._sum_in(each, parts, regions) for each in intervals], intervals
        elif _overlap(regions, shape):
            return self.make(OVERLAY, parts, shape, dtype, regions=regions)
        return parts[0] if regions[0] == whole(shape) else self.make(ASSEMBLE, parts, shape, dtype, regions=regions)

    def _sum_in(self, interval: Region, parts: Sequence[Variable], regions: Sequence[Region]) -> Variable:
        terms = [self.slice(part, inner) for part, r in zip(parts, regions) if (inner := relative(r, interval))]
        return self.combine(arithmetic.add, terms) if terms else self.zeros(shape_of(interval), parts[0].dtype)


def _before_reordering(x: Variable) -> Variable:
    while x.op in _REORDERINGS:
        x = x.args[0]
    return x


def _is_fusible(x: Variable) -> bool:
    return x.size > 1 and (x.is_elementwise or _has_large_pieces(x))


def _source_of(x: Variable, region: Region) -> tuple[Variable, Region] | None:
    """The same elements in the array that `x` took them from, if there is one."""
    if x.op is SLICE:
        return x.args[0], within(x.params["region"], region)
    if x.op is REPLACE and are_apart(x.params["region"], region):
        return x.args[0], region
    parts = [(x.args[1], x.params["region"])] if x.op is REPLACE else []
    if x.op is ASSEMBLE and len(x.args) <= MOST_PIECES:
        parts = list(zip(x.args, x.params["regions"]))
    return next(((part, inner) for part, place in parts if (inner := relative(place, region)) is not None), None)


def _has_large_pieces(x: Variable) -> bool:
    """Whether it is joined from pieces that are few enough, and long enough, for each to have a loop of its own."""
    if x.op is not ASSEMBLE or len(x.args) > MOST_PIECES or sum(part.size for part in x.args) != x.size:
        return False
    pieces = [x]
    for piece in pieces:  # which may be in pieces itself
        if piece.op is ASSEMBLE:
            pieces += piece.args
        elif piece.op in VIEWS:
            pieces.append(piece.base)
        if len(pieces) > 2 * MOST_PIECES:
            return False
    last = [region[-1] for region in x.params["regions"]]
    return all(r.step == 1 for r in last) and sum(map(len, last)) >= _SHORTEST_PIECE * len(last)


def _memory_view(x: Variable) -> View:
    """How it lies in memory, if what it is a view of lies in C order."""
    if x.op in VIEWS and (view := _memory_view(x.args[0]).through(x)) is not None:
        return view
    return contiguous(x.shape, x.dtype)


def _intervals(regions: Sequence[Region], shape: Shape) -> tuple[Region, ...]:
    """If all are slabs along one axis, the array cut at each of their ends: 0:3 and 2:5 give 0:2, 2:3, 3:5."""
    cut = {axis for region in regions for axis, r in enumerate(region) if r != range(shape[axis])}
    has_gaps = any(r.step != 1 and len(r) > 1 for region in regions for r in region)
    if not shape or len(cut) > 1 or has_gaps or len(regions) > MOST_PIECES:
        return ()
    (axis,) = cut or {0}
    ends = {0, shape[axis], *(end for region in regions for end in (region[axis][0], region[axis][-1] + 1))}
    return tuple([slab(shape, axis, range(start, stop)) for start, stop in pairwise(sorted(ends))])


def _overlap(regions: Sequence[Region], shape: Shape) -> bool:
    covered = np.zeros(shape, bool)
    for region in regions:
        covered[as_key(region)] = True
    return bool(np.count_nonzero(covered) < sum(map(size_of, regions)))
