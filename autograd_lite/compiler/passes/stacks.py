"""The steps around a rolled loop. What they took from its passes one by one, they now take from its stacks.

before:  stack([y0, y1, y2, ...])       embed(g0, g1, g2, ..., keys=[0, 1, 2, ...])
after:   ys                             embed(gs, keys=[0:n])
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...ops import indexing, joining, reductions, shapes
from ...ops.op import Op, Params, Shape
from ..ir import Variable, constant
from .regions import Region, as_key, region_of, shape_of

_FEWEST_JOINED = 8


class Rolled(Protocol):
    length: int

    def result(self, place: int, stacked: bool) -> Variable: ...


class Row(NamedTuple):
    """The step at `place` in one pass of a loop."""

    loop: Rolled
    place: int
    number: int


class Builder:
    """The steps of the new program, and what has become of each variable of the old one that is not in it."""

    def __init__(self) -> None:
        self.steps: list[Variable] = []
        self.became: dict[Variable, Variable | Row] = {}

    def add(self, step: Variable) -> Variable:
        self.steps.append(step)
        return step

    def _make(self, op: Op, args: Sequence[Variable], shape: Shape, /, **params: Any) -> Variable:
        return self.add(Variable(shape, args[0].dtype, op, tuple(args), params))

    def look_up(self, x: Variable) -> Variable | Row:
        return self.became.get(x, x)

    def find(self, x: Variable) -> Variable:
        found = self.became.get(x, x)
        if isinstance(found, Variable):
            return found
        loop, place, number = found
        if number == loop.length - 1:
            return loop.result(place, stacked=False)
        return self.add(replace(x, op=indexing.subscript, args=(loop.result(place, True),), params={"key": (number,)}))

    def add_step(self, step: Variable, params: Params) -> None:
        if params is step.params and self.became.keys().isdisjoint(step.args):
            self.steps.append(step)
        elif len(step.args) >= _FEWEST_JOINED and (joined := self._joined(step)):
            self.became[step] = joined
        else:
            self.became[step] = self.add(replace(step, args=tuple(map(self.find, step.args)), params=params))

    def _joined(self, step: Variable) -> Variable | None:
        if any(x.dtype != step.dtype for x in step.args):
            return None
        if step.op is joining.stack:
            return self._moved(self.stack(step.args), 0, step.params["axis"])
        if step.op is indexing.embed:
            return self._embed(step)
        if step.op is not joining.concatenate:
            return None
        parts, axis = [], step.params["axis"]
        for shape, alike in groupby(step.args, lambda x: x.shape):
            stack = self.stack(list(alike))
            joined = (*shape[:axis], stack.shape[0] * shape[axis], *shape[axis + 1 :])
            parts.append(self._reshaped(self._moved(stack, 0, axis), joined))
        return self.add(replace(step, args=tuple(parts)))

    def stack(self, column: Sequence[Variable]) -> Variable:
        """The variables along a new first axis. Those that come from one loop in order are a slice of its stack."""
        parts, first = [], column[0]
        for source, group in groupby(column, self._source):
            members = list(group)
            if source == "constants":
                parts.append(constant(np.stack([np.asarray(x.constant) for x in members])))
            elif source is not None and (numbers := _as_range([self.became[x][2] for x in members])):  # type: ignore[index]
                whole = source[0].result(source[1], stacked=True)
                parts.append(
                    self._make(indexing.subscript, [whole], (len(numbers), *first.shape), key=as_key((numbers,)))
                )
            else:
                parts.append(
                    self._make(joining.stack, list(map(self.find, members)), (len(members), *first.shape), axis=0)
                )
        return self._make(joining.concatenate, parts, (len(column), *first.shape), axis=0) if parts[1:] else parts[0]

    def _source(self, x: Variable) -> Any:
        found = self.became.get(x)
        return found[:2] if type(found) is Row else None if x.constant is None else "constants"

    def rows_of(self, x: Variable, region: Region, axis: int, shape: Shape) -> Variable:
        """The slices of a region along an axis, stacked. Each has this shape."""
        part = self._make(indexing.subscript, [x], shape_of(region), key=as_key(region))
        return self._reshaped(self._moved(part, axis, 0), (len(region[axis]), *shape))

    def _moved(self, x: Variable, source: int, destination: int) -> Variable:
        axes = [axis for axis in range(x.ndim) if axis != source]
        axes.insert(destination, source)
        return self._make(shapes.transpose, [x], tuple([x.shape[axis] for axis in axes]), axes=tuple(axes))

    def _reshaped(self, x: Variable, shape: Shape) -> Variable:
        return self._make(shapes.reshape, [x], shape, shape=shape)

    def _embed(self, step: Variable) -> Variable:
        """The gradient of what a loop read by index."""
        groups: defaultdict[Any, list[tuple[Variable, Region]]] = defaultdict(list)
        parts, keys = [], []
        for x, key in zip(step.args, step.params["keys"]):
            region = region_of(key, step.shape)
            if isinstance(source := self._source(x), tuple) and x.size == np.prod(shape := shape_of(region)) > 0:
                groups[source, shape].append((x, region))
            else:
                parts.append(self.find(x))
                keys.append(key)
        for (_, shape), pairs in groups.items():
            column, regions = zip(*pairs)
            stack = self._reshaped(self.stack(column), (len(pairs), *shape))
            if regions.count(regions[0]) == len(regions):
                parts.append(self._make(reductions.total, [stack], shape, axis=(0,), keepdims=False))
                keys.append(as_key(regions[0]))
            elif along := progression(regions):
                parts.append(self._reshaped(self._moved(stack, 0, along[1]), shape_of(along[0])))
                keys.append(as_key(along[0]))
            else:
                indices = [constant(each) for each in indices_of(regions, step.shape)]
                parts.append(self._make(indexing.scatter, [stack, *indices], step.shape, shape=step.shape))
                keys.append((...,))
        return self.add(replace(step, args=tuple(parts), params={**step.params, "keys": tuple(keys)}))


def _as_range(numbers: Sequence[int]) -> range | None:
    step = numbers[1] - numbers[0] if len(numbers) > 1 else 1
    is_regular = step and all(b - a == step for a, b in pairwise(numbers))
    return range(numbers[0], numbers[-1] + step, step) if is_regular else None


def progression(regions: Sequence[Region]) -> tuple[Region, int] | None:
    """If they are single slices that move evenly along one axis: the region of them all, and that axis."""
    moving = [axis for axis, ranges in enumerate(zip(*regions)) if ranges.count(ranges[0]) < len(ranges)]
    if len(moving) != 1 or len(regions[0][axis := moving[0]]) != 1:
        return None
    starts = _as_range([region[axis].start for region in regions])
    return ((*regions[0][:axis], starts, *regions[0][axis + 1 :]), axis) if starts else None


def indices_of(regions: Sequence[Region], shape: Shape) -> list[np.ndarray]:
    """An index array for each leading axis that the regions cut. Its first axis has length 1 if they all agree."""
    columns = [ranges[:1] if ranges.count(ranges[0]) == len(ranges) else ranges for ranges in zip(*regions)]
    depth = 1 + max(axis for axis, ranges in enumerate(columns) if ranges != (range(shape[axis]),))
    return [
        np.array(ranges, np.int64).reshape(len(ranges), *[-1 if other == axis else 1 for other in range(depth)])
        for axis, ranges in enumerate(columns[:depth])
    ]
