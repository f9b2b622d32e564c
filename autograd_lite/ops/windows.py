"""Sliding windows, from which convolution and pooling are built."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .functions import implements
from .indexing import ALL, embed, subscript
from .op import Array, Box, Op, Shape, define, shape_of, shift_axis
from .reductions import count_of, largest, unreduce
from .shapes import as_shape, ndim_of


def _windows(x: Array, axis: Shape, size: Shape, stride: Shape, dilation: Shape) -> Array:
    shape, strides = [*x.shape, *size], list(x.strides)
    for each, length, step, gap in zip(axis, size, stride, dilation):
        shape[each] = (shape[each] - gap * (length - 1) - 1) // step + 1
        strides[each] *= step
        strides.append(gap * x.strides[each])
    return np.lib.stride_tricks.as_strided(x, shape, strides, writeable=False)


def overlap_add(g: Array, shape: Shape, axis: Shape, size: Shape, stride: Shape, dilation: Shape) -> Array:
    """Add the windows back where they came from: one whole window at a time, or one element of all of them."""
    counts = tuple(g.shape[each] for each in axis)
    by_window = math.prod(counts) < math.prod(size)
    if by_window:  # the axes that count windows change places with those inside a window
        for inner, each in enumerate(axis, len(shape)):
            g = np.swapaxes(g, each, inner)
        size, counts, stride, dilation = counts, size, dilation, stride
    parts, keys = [], []
    for offsets in np.ndindex(size):
        key = [ALL] * len(shape)
        for each, offset, count, step, gap in zip(axis, offsets, counts, stride, dilation):
            key[each] = slice(offset * gap, offset * gap + (count - 1) * step + 1, step)
        parts.append(subscript(g, key=(..., *offsets)))
        keys.append(tuple(key))
    return embed(*parts, keys=tuple(keys), shape=shape) if parts else None


# A view, with one new last axis for each of `axis`, all of which differ.
windows: Op = define(
    "windows",
    _windows,
    lambda g, out, x, **sliding: overlap_add(g, shape_of(x), **sliding),
    linear=True,
    selects=True,
    batch=shift_axis,
)


def sliding_windows(x: Array, size: Any, stride: Any, dilation: Any, axis: Any) -> Array:
    size = as_shape(size)
    axis = normalize_axis_tuple(range(-len(size), 0) if axis is None else axis, ndim_of(x))
    stride, dilation = (
        as_shape(each) if np.iterable(each) else as_shape(each) * len(size) for each in (stride, dilation)
    )
    if not len(axis) == len(size) == len(stride) == len(dilation) or min(stride + dilation, default=1) < 1:
        raise ValueError(f"Windows of size {size} need one axis, one positive stride and one positive dilation each.")
    if any(length < 0 or gap * (length - 1) >= x.shape[each] for each, length, gap in zip(axis, size, dilation)):
        raise ValueError(
            f"A window of size {size} and dilation {dilation} does not fit axes {axis} of shape {x.shape}."
        )
    slid = partial(windows, axis=axis, size=size, stride=stride, dilation=dilation)
    return x._view(slid, lambda: slid(x)) if isinstance(x, Box) else slid(x)


@implements(np.lib.stride_tricks.sliding_window_view, makes_views=True)
def _sliding_window_view(x: Array, window_shape: Any, axis: Any = None) -> Array:
    axes = normalize_axis_tuple(range(ndim_of(x)) if axis is None else axis, ndim_of(x), allow_duplicate=True)
    for each, size in zip(axes, as_shape(window_shape), strict=True):
        x = sliding_windows(x, size, 1, 1, each)
    return x


def _first_max_rule(g: Array, out: Array, x: Array, axis: Shape) -> Array:
    count = count_of(x, axis)
    # The earlier an element comes, the higher its rank, so one of those that tie has the highest.
    ranks = np.arange(count, 0, -1, dtype=np.min_scalar_type(count))
    ranks = ranks.reshape([length if each in axis else 1 for each, length in enumerate(x.shape)])
    winners = x == unreduce(out, x, axis)
    scores = (winners if type(out) is np.ndarray and not np.isnan(out).any() else winners | np.isnan(x)) * ranks
    return unreduce(g, x, axis) * (scores == largest(scores, axis=axis, keepdims=True))


first_max = define(
    "first_max",
    lambda x, axis: largest(x, axis=axis, keepdims=False),
    _first_max_rule,
    selects=True,
    composite=True,
    batch=shift_axis,
    symbol="max",
)
