"""Ops that rearrange elements, and the NumPy functions that only change an array's shape."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from .functions import as_operand, implements, require
from .memory import copy, inverse
from .op import Array, Op, Shape, define, shape_of

reshape: Op = define(
    "reshape",
    lambda x, shape: np.asarray(x).reshape(shape),
    lambda g, out, x, shape: reshape(g, shape=shape_of(x)),
    linear=True,
    batch=lambda op, mapped, x, shape: op(x, shape=(x.shape[0], *shape)),
)
transpose: Op = define(
    "transpose",
    lambda x, axes: np.asarray(x).transpose(axes),
    lambda g, out, x, axes: transpose(g, axes=inverse(axes)),
    linear=True,
    batch=lambda op, mapped, x, axes: op(x, axes=(0, *(axis + 1 for axis in axes))),
)


def _broadcast(x: Array, shape: Shape, view: bool = False) -> Array:
    """With `view`, it has NumPy's strides of 0, which decide how whatever is computed from it lies in memory."""
    x = np.asarray(x)
    if x.ndim:
        if view or x.ndim > len(shape) or math.prod(shape) > 2048 or not x.flags.c_contiguous:
            return np.broadcast_to(x, shape)
        filled = np.empty(shape, x.dtype)  # for so few elements a copy is quicker than a view
        filled[...] = x
        return filled
    return np.ndarray(shape, x.dtype, x.tobytes(), 0, (0,) * len(shape))


def _batch_broadcast(op: Op, mapped: Sequence[bool], x: Array, shape: Shape, **view: bool) -> Array:
    return op(pad_rank(x, len(shape) + 1), shape=(x.shape[0], *shape), **view)


broadcast_to = define("broadcast_to", _broadcast, lambda g, out, x, shape, **_: g, linear=True, batch=_batch_broadcast)


def pad_rank(x: Array, ndim: int) -> Array:
    """Insert axes of length 1 after the first, so that a batch of arrays broadcasts as one of them would."""
    size, *rest = x.shape
    return x if len(rest) + 1 >= ndim else reshape(x, shape=(size, *(1,) * (ndim - 1 - len(rest)), *rest))


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    return len(shape) <= len(target) and all(have in (1, want) for have, want in zip(shape[::-1], target[::-1]))


def as_shape(shape: Any) -> Shape:
    return tuple(map(operator.index, shape)) if type(shape) is tuple or np.iterable(shape) else (operator.index(shape),)


def size_of(x: Array) -> int:
    return math.prod(getattr(x, "shape", ()))


def ndim_of(x: Array) -> int:
    return len(getattr(x, "shape", ()))


def transposed(x: Array, axes: Shape) -> Array:
    return x if axes == tuple(range(len(axes))) else transpose(x, axes=axes)


def reshaped(x: Array, shape: Shape) -> Array:
    return x if shape_of(x) == shape else reshape(x, shape=shape)


@implements(np.copy, makes_views=True)
def _copy(a: Array, order: str = "K") -> Array:
    require("np.copy", "order", order, "K", "C", "F")
    if not a.shape:
        return copy(a, order="C")._as_array()
    return copy(a, order=tuple(range(a.ndim))[::-1] if order == "F" else order)


def _reshaped_view(x: np.ndarray, shape: Any, order: Any = "C", *, copy: bool | None = None) -> np.ndarray | None:
    """NumPy's view, or None where it would copy."""
    if order == "C" and not copy and x.flags.c_contiguous:
        return x.reshape(shape)
    if order != "C":
        require("np.reshape", "order", order, "C", "F")
    is_view = copy is False or (not copy and _can_view(x.shape, x.strides, x.dtype, as_shape(shape), order))
    return x.reshape(shape, order=order, copy=False) if is_view else None


@lru_cache(256)
def _can_view(given: Shape, strides: Shape, dtype: np.dtype[Any], shape: Shape, order: Any) -> bool:
    try:
        np.lib.stride_tricks.as_strided(np.empty(1, dtype), given, strides).reshape(shape, order=order, copy=False)
    except ValueError:
        return False
    return True


def _raveled_view(x: np.ndarray, order: Any = "C") -> np.ndarray | None:
    if order == "C":
        return x.ravel() if x.flags.c_contiguous else None
    require("np.ravel", "order", order, "C", "F")
    return x.ravel("F") if x.flags.f_contiguous else None


@lru_cache(256)
def resolved_shape(given: Shape, shape: Shape) -> Shape:
    """NumPy fills in a -1, and refuses a shape that does not fit."""
    return np.broadcast_to(False, given).reshape(shape).shape


@implements(np.reshape, view=_reshaped_view)
def _reshape(a: Array, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    shape = resolved_shape(shape_of(a), as_shape(shape))
    if order == "F":
        return _transpose(reshape(_transpose(a), shape=shape[::-1]))
    return reshape(np.copy(a, "C") if copy else a, shape=shape)


@implements(np.ravel, view=_raveled_view)
def ravel(a: Array, order: str = "C") -> Array:
    return reshape(a, shape=(size_of(a),)) if order == "C" else _reshape(a, -1, order)


@implements(np.transpose, view=lambda a, axes=None: a.transpose(axes))
def _transpose(a: Array, axes: Sequence[int] | None = None) -> Array:
    ndim = ndim_of(a)
    return transpose(a, axes=tuple(range(ndim))[::-1] if axes is None else normalize_axis_tuple(axes, ndim))


@implements(np.swapaxes, view=True)
def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    axes = list(range(ndim_of(a)))
    first, second = normalize_axis_index(axis1, len(axes)), normalize_axis_index(axis2, len(axes))
    axes[first], axes[second] = second, first
    return transpose(a, axes=tuple(axes))


@implements(np.matrix_transpose, np.linalg.matrix_transpose, view=True)
def _matrix_transpose(x: Array) -> Array:
    return swapaxes(x, -1, -2)


@implements(np.moveaxis, view=True)
def moveaxis(a: Array, source: Any, destination: Any) -> Array:
    ndim = ndim_of(a)
    sources, destinations = normalize_axis_tuple(source, ndim), normalize_axis_tuple(destination, ndim)
    axes = [axis for axis in range(ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        axes.insert(place, axis)
    return transpose(a, axes=tuple(axes))


@implements(np.expand_dims, view=True)
def expand_dims(a: Array, axis: Any) -> Array:
    added = as_shape(axis)
    ndim, lengths = ndim_of(a) + len(added), iter(shape_of(a))
    added = normalize_axis_tuple(added, ndim)
    return reshape(a, shape=tuple(1 if each in added else next(lengths) for each in range(ndim)))


@implements(np.squeeze, view=True)
def _squeeze(a: Array, axis: Any = None) -> Array:
    return reshape(a, shape=placeholder(a).squeeze(axis).shape)


@implements(np.broadcast_to, view=True)
def _broadcast_to(array: Array, shape: Any) -> Array:
    return broadcast_to(array, shape=as_shape(shape), view=True)


@implements(np.broadcast_arrays, makes_views=True)
def broadcast_arrays(*args: Any) -> tuple[Array, ...]:
    arrays = [as_operand(arg) for arg in args]
    shapes = {shape_of(array) for array in arrays}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    return tuple(array if shape_of(array) == shape else np.broadcast_to(array, shape) for array in arrays)


def placeholder(x: Array) -> Array:
    """An array of x's shape that takes no memory, for asking NumPy what shape a call would give."""
    shape = shape_of(x)
    return np.ndarray(shape, bool, b"\0", strides=(0,) * len(shape))


def _at_least(function: Any) -> None:
    @implements(function, makes_views=True)
    def lowered(*arys: Any) -> Array:
        arrays = [as_operand(each) for each in arys]
        shapes = [function(placeholder(array)).shape for array in arrays]
        results = tuple(a if shape_of(a) == shape else np.reshape(a, shape) for a, shape in zip(arrays, shapes))
        return results[0] if len(results) == 1 else results


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    _at_least(_function)


@implements(np.shape)
def _shape(a: Array) -> Shape:
    return shape_of(a)


@implements(np.ndim)
def _ndim(a: Array) -> int:
    return ndim_of(a)


@implements(np.size)
def _size(a: Array, axis: int | None = None) -> int:
    return np.size(placeholder(a), axis)
