"""Flipping, rolling, repeating and padding; triangles and diagonals."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from .arithmetic import cast, where
from .functions import as_operand, implements, require
from .indexing import ALL, embed, gather, numbers, pick, subscript
from .joining import along, concatenate
from .memory import (
    copy,
    in_c_order,
    memory_order,
    order_to_keep,
    reversed_if_operand_is,
    row_by_row,
    strided,
    with_memory_order,
)
from .op import Array, Box, dtype_of, shape_of
from .reductions import axes_of
from .shapes import as_shape, broadcast_to, expand_dims, moveaxis, ndim_of, ravel, reshape, size_of, swapaxes
from .sorting import take


def _positions(x: Array, start: int = 0) -> Array:
    return np.arange(start, start + size_of(x)).reshape(shape_of(x))


def _by_positions(function: Callable[..., Any]) -> Callable[..., Array]:
    """A function that only moves elements: NumPy moves their positions, and one gather follows them."""

    @implements(function)
    def lowered(a: Array, *args: Any, **keywords: Any) -> Array:
        args = tuple(numbers(arg) if isinstance(arg, Box) else arg for arg in args)
        positions = function(_positions(a), *args, **keywords)
        result = gather(ravel(a), positions)
        if positions.ndim < 2:
            return result
        example = positions if strided(a).flags.c_contiguous else function(strided(a), *args, **keywords)
        return with_memory_order(result, memory_order(example))

    return lowered


_by_positions(np.delete)
_repeat_unevenly = _by_positions(np.repeat)


@implements(np.resize)
def _resize(a: Array, new_shape: Any) -> Array:
    return gather(ravel(a), np.resize(_positions(a), new_shape)) if size_of(a) else np.zeros(new_shape, dtype_of(a))


@implements(np.insert, memory_order=reversed_if_operand_is)
def _insert(arr: Array, obj: Any, values: Array, axis: int | None = None) -> Array:
    positions = np.insert(_positions(arr), obj, _positions(values, size_of(arr)), axis)
    return gather(np.concatenate([arr, values], axis=None, dtype=dtype_of(arr)), positions)


@implements(np.trim_zeros, makes_views=True)
def _trim_zeros(filt: Array, trim: Any = "fb") -> Array:
    values: Any = numbers(filt)
    if values.ndim != 1:
        raise ValueError("np.trim_zeros on a Value takes a vector.")
    start = len(values) - len(np.trim_zeros(values, "f")) if "f" in trim.lower() else 0
    return filt[start : start + len(np.trim_zeros(values, trim))]


@implements(np.flip, view=True)
def flip(m: Array, axis: Any = None) -> Array:
    axes = axes_of(m, axis)
    return subscript(m, key=tuple(slice(None, None, -1) if each in axes else ALL for each in range(ndim_of(m))))


@implements(np.flipud, view=True)
def _flipud(m: Array) -> Array:
    return flip(m, (0,))


@implements(np.fliplr, view=True)
def _fliplr(m: Array) -> Array:
    return flip(m, 1)


@implements(np.rot90, view=True)
def _rot90(m: Array, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Array:
    first, second = normalize_axis_tuple(axes, ndim_of(m))
    flipped = flip(m, [(), (second,), (first, second), (first,)][k % 4])
    return swapaxes(flipped, first, second) if k % 2 else flipped


@implements(np.rollaxis, view=True)
def _rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    axis, start = normalize_axis_index(axis, ndim_of(a)), start + ndim_of(a) * (start < 0)
    return moveaxis(a, axis, start - (start > axis))


@implements(np.roll, never_scalar=True)
def _roll(a: Array, shift: Any, axis: Any = None) -> Array:
    if axis is None:
        rolled = _roll(ravel(a), shift, 0)
        return rolled if ndim_of(a) == 1 else reshape(rolled, shape=shape_of(a))
    pairs = [(shift, axis)] if type(shift) is type(axis) is int else np.broadcast(as_shape(shift), as_shape(axis))
    given = a
    for distance, each in pairs:
        each = normalize_axis_index(each, a.ndim)
        cut = -int(distance) % max(a.shape[each], 1)
        a = concatenate(along(a, each, slice(cut, None)), along(a, each, slice(cut)), axis=each)
    return a if a.ndim < 2 else with_memory_order(a, order_to_keep(given))


@implements(np.repeat, memory_order=row_by_row)
def _repeat(a: Array, repeats: Any, axis: int | None = None) -> Array:
    if np.ndim(repeats):
        return _repeat_unevenly(a, repeats, axis)
    a, axis = (ravel(a), 0) if axis is None or not ndim_of(a) else (a, normalize_axis_index(axis, a.ndim))
    before, length, after, repeats = (a.shape[:axis], a.shape[axis], a.shape[axis + 1 :], operator.index(repeats))
    copies = broadcast_to(expand_dims(a, axis + 1), shape=(*before, length, repeats, *after))
    return reshape(copies, shape=(*before, length * repeats, *after))


@implements(np.tile, never_scalar=True)
def _tile(A: Array, reps: Any) -> Array:
    reps, shape = as_shape(reps), shape_of(A)
    if math.prod(reps) == 1:  # NumPy then copies, and keeps the order in memory
        A = A if len(reps) <= len(shape) else np.reshape(A, (1,) * (len(reps) - len(shape)) + shape)
        return copy(A, order=order_to_keep(A)) if shape_of(A) else np.copy(A)
    pairs = list(zip((1,) * (len(shape) - len(reps)) + reps, (1,) * (len(reps) - len(shape)) + shape))
    spaced = reshape(A, shape=tuple([n for _, length in pairs for n in (1, length)]))
    copies = broadcast_to(spaced, shape=tuple(chain(*pairs)))
    return in_c_order(reshape(copies, shape=tuple(map(math.prod, pairs))))


_PAD_KEYWORDS = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    **dict.fromkeys(("edge", "wrap", "empty")),
    **dict.fromkeys(("reflect", "symmetric"), "reflect_type"),
    **dict.fromkeys(("maximum", "minimum", "mean", "median"), "stat_length"),
}
_STATISTICS: dict[str, Any] = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}


@implements(np.pad, memory_order=reversed_if_operand_is, never_scalar=True)
def _pad(array: Array, pad_width: Any, mode: str = "constant", **keywords: Any) -> Array:
    require("np.pad", "mode", mode, *_PAD_KEYWORDS)
    for keyword in keywords:
        require(f"np.pad with mode={mode!r}", "the keyword", keyword, _PAD_KEYWORDS[mode])
    option = next(iter(keywords.values()), None)
    widths = np.broadcast_to(pad_width, (ndim_of(array), 2)).tolist()
    if any(operator.index(width) < 0 for pair in widths for width in pair):
        raise ValueError("np.pad needs widths of 0 or more.")
    if mode in ("constant", "empty") and option is None:
        key = tuple(slice(before, before + length) for (before, _), length in zip(widths, shape_of(array)))
        return embed(array, keys=(key,), shape=tuple(sum(pair) + n for pair, n in zip(widths, shape_of(array))))
    for axis, pair in enumerate(widths):
        if mode in ("edge", "wrap", "reflect", "symmetric"):
            array = _pad_with_own(array, axis, pair, mode, option)
        else:
            options = (None, None) if option is None else np.broadcast_to(as_operand(option), (array.ndim, 2))[axis]
            before, after = (_margin(array, axis, side, pair[side], mode, options[side]) for side in (0, 1))
            array = concatenate(before, array, after, axis=axis)
    return array


def _pad_with_own(array: Array, axis: int, widths: list[int], mode: Any, reflect_type: str | None) -> Array:
    require("np.pad", "reflect_type", reflect_type, None, "even", "odd")
    length = array.shape[axis]
    if reflect_type == "odd" and max(widths) >= length:
        raise ValueError("np.pad on a Value with reflect_type='odd' needs widths below the length of the axis.")
    sources = np.pad(np.arange(length), widths, mode)
    margins = [take(array, part, axis) for part in (sources[: widths[0]], sources[widths[0] + length :])]
    if reflect_type == "odd":
        margins = [2 * along(array, axis, edge) - part for edge, part in zip((slice(1), slice(-1, None)), margins)]
    return concatenate(margins[0], array, margins[1], axis=axis)


def _margin(array: Array, axis: int, side: int, width: int, mode: str, option: Array) -> Array:
    if mode == "linear_ramp":
        end = 0.0 if option is None else option
        ramp = np.linspace(end, along(array, axis, -side), width, endpoint=False, axis=axis)
        option = flip(ramp, axis) if side else ramp
    elif mode != "constant":
        near = (
            array if option is None else along(array, axis, slice(-int(option), None) if side else slice(int(option)))
        )
        option = _STATISTICS[mode](near, axis, keepdims=True)
    return broadcast_to(cast(option, array.dtype), shape=(*array.shape[:axis], width, *array.shape[axis + 1 :]))


@lru_cache(8)
def _triangle(rows: int, columns: int, diagonal: int) -> Array:
    mask = np.tri(rows, columns, diagonal, bool)
    mask.flags.writeable = False
    return mask


def _at_or_below(m: Array, diagonal: int) -> Array:
    return _triangle(m.shape[-2 if m.ndim > 1 else -1], m.shape[-1], diagonal)


@implements(np.tril)
def tril(m: Array, k: int = 0) -> Array:
    return where(_at_or_below(m, k), m, m.dtype.type(0))


@implements(np.triu)
def triu(m: Array, k: int = 0) -> Array:
    return where(_at_or_below(m, k - 1), m.dtype.type(0), m)


def _diagonal_key(rows: int, columns: int, offset: int) -> tuple[Any, slice]:
    """Where a diagonal lies in a matrix that is laid out row by row."""
    count = max(0, min(rows + min(offset, 0), columns - max(offset, 0)))
    start = offset if offset >= 0 else -offset * columns
    return ..., slice(start, start + count * (columns + 1), columns + 1)


@implements(np.diagonal, view=True)
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    if (ndim_of(a), axis1, axis2) == (2, 0, 1):  # a gather's gradient is sparse in the matrix itself
        places = np.arange(max(0, min(a.shape[0] + min(offset, 0), a.shape[1] - max(offset, 0))))
        return pick(a, places - min(offset, 0), places + max(offset, 0)) if offset else pick(a, places, places)
    a = moveaxis(a, (axis1, axis2), (-2, -1))
    *batch, rows, columns = a.shape
    result = subscript(reshape(a, shape=(*batch, rows * columns)), key=_diagonal_key(rows, columns, offset))
    return with_memory_order(result, tuple(dict.fromkeys(min(axis, len(batch)) for axis in memory_order(a))))


def diagonal_matrices(v: Array, offset: int = 0) -> Array:
    """A matrix for each vector along the last axis."""
    batch, size = v.shape[:-1], v.shape[-1] + abs(offset)
    flat = embed(v, keys=(_diagonal_key(size, size, offset),), shape=(*batch, size * size))
    return reshape(flat, shape=(*batch, size, size))


@implements(np.diag, view=lambda v, k=0: v.diagonal(k) if v.ndim == 2 else None)
def _diag(v: Array, k: int = 0) -> Array:
    if ndim_of(v) not in (1, 2):
        raise ValueError(f"np.diag needs a vector or a matrix, not shape {shape_of(v)}.")
    return diagonal_matrices(v, k) if v.ndim == 1 else diagonal(v, k)


@implements(np.diagflat)
def _diagflat(v: Array, k: int = 0) -> Array:
    return diagonal_matrices(ravel(v), k)


@implements(np.trace)
def _trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    return np.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


@implements(np.linalg.diagonal, view=True)
def _last_diagonal(x: Array, *, offset: int = 0) -> Array:
    return diagonal(x, offset, -2, -1)


@implements(np.linalg.trace)
def _last_trace(x: Array, *, offset: int = 0, dtype: Any = None) -> Array:
    return _trace(x, offset, -2, -1, dtype)
