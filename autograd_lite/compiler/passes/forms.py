"""The few forms of step that a simplified program is made of."""

from __future__ import annotations

import math
from typing import TypeAlias

import numpy as np

from ...ops import arithmetic, indexing, products, reductions, shapes, windows
from ...ops.op import OPS, Op, Shape
from ..ir import GUARD, Variable

Region: TypeAlias = tuple[range, ...]
"""Some elements of an array: a range for each axis."""

SLICE = Op("slice", np.take)  # params: region
ASSEMBLE = Op("assemble", np.block)  # zeros, with each argument put in its own one of params["regions"]
OVERLAY = Op("overlay", np.block)  # the same, for regions that overlap, and add up
REPLACE = Op("replace", np.put)  # the first argument, with the second in params["region"]

VIEWS = {shapes.reshape, shapes.transpose, shapes.broadcast_to, SLICE, windows.windows}
FOLDS: dict[Op | None, Op] = {
    reductions.total: arithmetic.add,
    reductions.largest: arithmetic.maximum,
    reductions.smallest: arithmetic.minimum,
    reductions.any_true: OPS["logical_or"],
    reductions.all_true: OPS["logical_and"],
}
_CHECKED = {GUARD, indexing.gather, indexing.scatter}


class NumPyCall(Op):
    """An op for which no machine code is generated."""


BLAS_PRODUCT = NumPyCall("matmul", products.matmul.forward)


def is_elementwise(step: Variable) -> bool:
    return step.op is not None and step.op.elementwise


def can_fail(step: Variable) -> bool:
    """Whether a replay may stop here. Nothing may be committed before such a step."""
    return step.op in _CHECKED or (type(step.op) is NumPyCall and not isinstance(step.op.forward, np.ufunc))


def base_of(x: Variable) -> Variable:
    """What a view is a view of."""
    while x.op in VIEWS:
        x = x.args[0]
    return x


def whole(shape: Shape) -> Region:
    return tuple(map(range, shape))


def shape_of(region: Region) -> Shape:
    return tuple(map(len, region))


def size_of(region: Region) -> int:
    return math.prod(map(len, region))


def as_key(region: Region) -> tuple[slice, ...]:
    return tuple([slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0) for r in region])


def region_of(key: indexing.Key, shape: Shape) -> Region:
    """The elements that a basic index picks."""
    entries = [entry for entry in key if entry is not None]
    place = entries.index(...) if ... in entries else len(entries)
    entries[place : place + 1] = [slice(None)] * (len(shape) - len(entries) + (place < len(entries)))
    picked = (range(length)[entry] for length, entry in zip(shape, entries))  # type: ignore[index]
    return tuple([range(each, each + 1) if isinstance(each, int) else each for each in picked])


def within(outer: Region, inner: Region) -> Region:
    """Where `inner`, which counts inside `outer`, lies in the array."""
    return tuple([outside[key] for outside, key in zip(outer, as_key(inner))])


def relative(outer: Region, region: Region) -> Region | None:
    """The inverse of `within`, or None if `outer` does not hold all of `region`."""
    inner = []
    for outside, wanted in zip(outer, region):
        if not wanted or any(each not in outside for each in (*wanted[:2], wanted[-1])):
            return None
        first = outside.index(wanted[0])
        step = outside.index(wanted[1]) - first if len(wanted) > 1 else 1
        inner.append(range(first, first + step * len(wanted), step))
    return tuple(inner)


def are_apart(one: Region, other: Region) -> bool:
    """Whether on some axis one ends before the other begins. Neither is empty."""
    return any(max(a[0], a[-1]) < min(b[0], b[-1]) or max(b[0], b[-1]) < min(a[0], a[-1]) for a, b in zip(one, other))


def of_operand(region: Region, shape: Shape) -> Region:
    """The elements of a broadcast operand that a region of the result reads."""
    return tuple([range(1) if n == 1 else r for r, n in zip(region[len(region) - len(shape) :], shape)])


def long_axes(shape: Shape) -> Shape:
    """What is left without the axes of length 1. A reshape that keeps this only renumbers the axes."""
    return tuple([length for length in shape if length != 1])


def only_renumbers(step: Variable) -> bool:
    return step.op is shapes.reshape and long_axes(step.shape) == long_axes(step.args[0].shape)


def inverse(axes: Shape) -> Shape:
    return tuple(map(axes.index, range(len(axes))))
