"""The order in which an array's axes lie in memory. It decides whether a reshaping is a view, so it must be NumPy's."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from .op import Array, Box, Shape, define, shape_of


@lru_cache(256)
def inverse(axes: Shape) -> Shape:
    return tuple(map(axes.index, range(len(axes))))


def memory_order(x: Array) -> Shape:
    """The axes of `x`, the outermost first: (0, 1) for a matrix that lies row by row, and (1, 0) for its transpose."""
    ndim = len(shape_of(x))
    while ndim > 1 and type(x) is not np.ndarray and isinstance(x, Box):
        x = x._array if x._alias is None else x._alias.last_contents(x)._array
    if ndim < 2 or x.flags.c_contiguous:
        return tuple(range(ndim))
    strides = x.strides[-ndim:]  # those before are batch axes
    return tuple(sorted(range(ndim), key=lambda axis: -abs(strides[axis])))


def strided(x: Array) -> np.ndarray:
    """A plain array that is laid out as `x` would be in NumPy, with the gaps and reversals of a view."""
    return x._strided() if isinstance(x, Box) else np.asarray(x)


def order_to_keep(x: Array) -> Shape:
    """What `order="K"` means for `x`. A view goes by its strides in NumPy, as its contents may be a copy."""
    return memory_order(x if getattr(x, "_alias", None) is None else x._strided())


def _copy(x: Array, order: str | Shape) -> Array:
    if isinstance(order, str):
        return np.array(x, order=order)  # type: ignore[call-overload]
    batch = x.ndim - len(order)
    axes = (*range(batch), *(batch + axis for axis in order))
    return np.array(x.transpose(axes), order="C").transpose(inverse(axes))


# `order` is "C", "K" or a memory order.
copy = define("copy", _copy, lambda g, out, x, order: g, elementwise=True, linear=True)


def with_memory_order(x: Array, order: Shape) -> Array:
    """`x`, or else a copy that lies in this order. Where an axis of length 1 lies makes no difference."""
    found = memory_order(x)
    if found == order or [axis for axis in found if x.shape[axis] > 1] == [axis for axis in order if x.shape[axis] > 1]:
        return x
    return copy(x, order=order)


def in_c_order(x: Array) -> Array:
    return with_memory_order(x, row_by_row(x)) if len(shape_of(x)) > 1 else x


# NumPy's usual choices for a result, for `implements(memory_order=...)`.


def row_by_row(result: Array, operand: Array = None) -> Shape:
    return tuple(range(result.ndim))


def like_operand(result: Array, operand: Array) -> Shape:
    return order_to_keep(operand) if len(shape_of(operand)) == result.ndim else row_by_row(result)


def reversed_if_operand_is(result: Array, operand: Array) -> Shape:
    """Column by column only if the operand is so without gaps or reversals, as `x.T` is and `x.T[::-1]` is not."""
    return row_by_row(result)[::-1] if strided(operand).flags.fnc else row_by_row(result)


def matrix_by_matrix(result: Array, operand: Array) -> Shape:
    """For linear algebra on a stack: the stack lies as the operand's does, and each matrix in it row by row."""
    stacked = operand.ndim - 2
    if stacked < 2:
        return row_by_row(result)
    return (*(axis for axis in memory_order(operand) if axis < stacked), *range(stacked, result.ndim))
