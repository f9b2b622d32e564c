"""Joining arrays and splitting them."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .arithmetic import cast
from .functions import as_operand, implements
from .indexing import ALL, subscript
from .memory import in_c_order, row_by_row, strided, with_memory_order
from .op import Array, define, shift_axis
from .shapes import ndim_of, ravel


def along(x: Array, axis: int, entry: int | slice) -> Array:
    """x, indexed on one non-negative axis."""
    return subscript(x, key=(*(ALL,) * axis, entry))


def _concatenate_rule(g: Array, out: Array, *parts: Array, axis: int) -> list[Array]:
    edges = accumulate((part.shape[axis] for part in parts), initial=0)
    return [along(g, axis, slice(start, stop)) for start, stop in pairwise(edges)]


def _stack(*parts: Array, axis: int) -> Array:
    if axis or ndim_of(parts[0]):
        return np.stack(parts, axis)
    # Python floats take the precision of their neighbours, as they do in arithmetic.
    return np.array(parts, np.result_type(*{type(part): part for part in parts}.values()))


concatenate = define(
    "concatenate",
    lambda *parts, axis: np.concatenate(parts, axis),
    joint_rule=_concatenate_rule,
    linear=True,
    batch=shift_axis,
)
stack = define(
    "stack",
    _stack,
    joint_rule=lambda g, out, *parts, axis: [along(g, axis, place) for place in range(len(parts))],
    linear=True,
    batch=shift_axis,
)


def _operands(arrays: Iterable[Any], dtype: Any = None) -> list[Array]:
    parts = [as_operand(each) for each in arrays]
    return parts if dtype is None else [cast(part, dtype, copy=False) for part in parts]


@implements(np.concatenate)
def join(arrays: Iterable[Any], axis: int | None = 0, *, dtype: Any = None) -> Array:
    parts = _operands(arrays, dtype)
    if axis is None:
        return concatenate(*map(ravel, parts), axis=0)
    return concatenate(*parts, axis=normalize_axis_index(axis, ndim_of(parts[0])))


@implements(np.stack)
def _np_stack(arrays: Iterable[Any], axis: int = 0, *, dtype: Any = None) -> Array:
    parts = _operands(arrays, dtype)
    return stack(*parts, axis=normalize_axis_index(axis, ndim_of(parts[0]) + 1))


@implements(np.hstack)
def _hstack(tup: Iterable[Any], *, dtype: Any = None) -> Array:
    parts = [np.atleast_1d(part) for part in _operands(tup, dtype)]
    return concatenate(*parts, axis=0 if parts[0].ndim == 1 else 1)


@implements(np.vstack)
def _vstack(tup: Iterable[Any], *, dtype: Any = None) -> Array:
    return concatenate(*map(np.atleast_2d, _operands(tup, dtype)), axis=0)


@implements(np.dstack)
def _dstack(tup: Iterable[Any]) -> Array:
    return concatenate(*map(np.atleast_3d, _operands(tup)), axis=2)


@implements(np.column_stack)
def _column_stack(tup: Iterable[Any]) -> Array:
    return concatenate(*(x if ndim_of(x) > 1 else np.reshape(x, (-1, 1)) for x in _operands(tup)), axis=1)


@implements(np.append)
def _append(arr: Array, values: Array, axis: int | None = None) -> Array:
    return join([arr, values], axis)


_LARGE_BLOCK = 2 * 512 * 512  # past this many elements copied, NumPy fills one new array instead of joining


@implements(np.block, never_scalar=True)
def _block(arrays: Any) -> Array:
    def depth(item: Any) -> int:
        return 1 + max(map(depth, item)) if type(item) is list else 0

    def rank(item: Any) -> int:
        return max(map(rank, item)) if type(item) is list else np.ndim(item)

    def assemble(item: Any, remaining: int) -> Array:
        if (type(item) is list) != bool(remaining):
            raise ValueError("np.block needs lists that are all nested to the same depth.")
        if remaining:
            return join([assemble(each, remaining - 1) for each in item], -remaining)
        blocks.append(np.reshape(item, (1,) * (ndim - np.ndim(item)) + np.shape(item)))
        return blocks[-1]

    ndim, blocks = max(depth(arrays), rank(arrays)), list[Array]()
    result = assemble(arrays, depth(arrays))
    if depth(arrays) * result.size > _LARGE_BLOCK:
        flags = [strided(block).flags for block in blocks]
        by_columns = all(each.f_contiguous for each in flags) and not all(each.c_contiguous for each in flags)
        return with_memory_order(result, row_by_row(result)[:: -1 if by_columns else 1])
    return result if depth(arrays) else in_c_order(result)


@implements(np.array_split, view=True)
def _array_split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    axis = normalize_axis_index(axis, ndim_of(ary))
    if np.ndim(indices_or_sections):
        edges = [0, *map(operator.index, indices_or_sections), None]
    else:
        sizes = map(len, np.array_split(np.empty((ary.shape[axis], 0)), operator.index(indices_or_sections)))
        edges = list(accumulate(sizes, initial=0))
    return [along(ary, axis, slice(start, stop)) for start, stop in pairwise(edges)]


@implements(np.split, view=True)
def _split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    if not np.ndim(indices_or_sections) and ary.shape[axis] % indices_or_sections:
        raise ValueError(
            f"{ary.shape[axis]} elements do not split into {indices_or_sections} equal parts. Use np.array_split."
        )
    return _array_split(ary, indices_or_sections, axis)


@implements(np.vsplit, view=True)
def _vsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    return _split(ary, indices_or_sections, 0)


@implements(np.hsplit, view=True)
def _hsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    return _split(ary, indices_or_sections, int(ary.ndim > 1))


@implements(np.dsplit, view=True)
def _dsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    return _split(ary, indices_or_sections, 2)


@implements(np.unstack, view=True)
def _unstack(x: Array, *, axis: int = 0) -> tuple[Array, ...]:
    axis = normalize_axis_index(axis, ndim_of(x))
    return tuple(along(x, axis, place) for place in range(x.shape[axis]))


@implements(np.apply_along_axis, calls_back=True, never_scalar=True)
def _apply_along_axis(func1d: Any, axis: int, arr: Array, *args: Any, **keywords: Any) -> Array:
    axis, rows = normalize_axis_index(axis, ndim_of(arr)), np.moveaxis(arr, axis, -1)
    results = _np_stack(
        [func1d(row, *args, **keywords) for row in rows.reshape(math.prod(rows.shape[:-1]), rows.shape[-1])]
    )
    extra = results.ndim - 1
    return np.moveaxis(
        results.reshape(rows.shape[:-1] + results.shape[1:]), range(-extra, 0), range(axis, axis + extra)
    )
