"""Matrix products and the NumPy functions built on them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.lib.array_utils import normalize_axis_tuple

from .functions import implements
from .op import UFUNCS, Array, Op, define, shape_of
from .reductions import column_sums
from .shapes import expand_dims, ndim_of, pad_rank, ravel, reshape, size_of, transpose


def _as_rows(x: Array) -> Array:
    """All leading axes merged into one."""
    return x if x.ndim == 2 else reshape(x, shape=(math.prod(x.shape[:-1]), x.shape[-1]))


def _times(a: Array, b: Array) -> Array:
    """a @ b, where b is a matrix. For small ones, dot does the same in half the time."""
    return a.dot(b) if type(a) is type(b) is ndarray and a.ndim == 2 and a.size < 1 << 14 else a @ b


def _left_rule(g: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return (g if a.ndim == 1 else expand_dims(g, -1)) * b
    if a.ndim == 1:
        return b @ g if b.ndim == 2 else (expand_dims(g, -2) @ b.mT)[..., 0, :]
    return _times(g, b.T) if b.ndim == 2 else g @ b.mT


def _right_rule(g: Array, out: Array, a: Array, b: Array) -> Array:
    if a.ndim == 1:
        return g * a if b.ndim == 1 else expand_dims(a, -1) * expand_dims(g, -2)
    if b.ndim == 1:
        return ravel(g) @ _as_rows(a)
    # One product over all rows is cheaper than one per matrix and then their sum.
    return _times(_as_rows(a).T, _as_rows(g)) if b.ndim == 2 else a.mT @ g


def _batch_matmul(op: Op, mapped: Sequence[bool], a: Array, b: Array) -> Array:
    left_ndim, right_ndim = ndim_of(a) - mapped[0], ndim_of(b) - mapped[1]
    if not (left_ndim and right_ndim):
        raise ValueError("matmul needs operands with at least one axis. Use * for scalars.")
    if not mapped[1] and right_ndim <= 2:
        product = op(_as_rows(a), b)
        return reshape(product, shape=a.shape[:-1] + b.shape[1:])
    if not mapped[0] and left_ndim <= 2 and right_ndim == 1:
        return op(b, a.T)
    a, b = expand_dims(a, -2) if left_ndim == 1 else a, expand_dims(b, -1) if right_ndim == 1 else b
    ndim = 1 + max(left_ndim, right_ndim, 2)
    product = op(pad_rank(a, ndim) if mapped[0] else a, pad_rank(b, ndim) if mapped[1] else b)
    *leading, rows, columns = product.shape
    return reshape(product, shape=(*leading, *[rows] * (left_ndim > 1), *[columns] * (right_ndim > 1)))


matmul = UFUNCS[np.matmul] = define(
    "matmul", np.matmul, _left_rule, _right_rule, bilinear=True, batch=_batch_matmul, symbol="@"
)

# A dense layer as one node: it gives the weight's gradient in the weight's own layout, with no transposed copy.
affine = define(
    "affine",
    lambda x, weight, bias: _times(x, weight.T) + bias,
    lambda g, out, x, weight, bias: _times(g, weight),
    lambda g, out, x, weight, bias: _times(g.T, x) if x.ndim == 2 else _as_rows(g).T @ _as_rows(x),
    lambda g, out, x, weight, bias: column_sums(g) if x.ndim == 2 else g,
    composite=True,
    symbol="x Wᵀ + b",
)


@implements(np.tensordot)
def tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    summed = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = (normalize_axis_tuple(each, ndim_of(x)) for each, x in zip(summed, (a, b), strict=True))
    lengths = [shape_of(a)[axis] for axis in left]
    if lengths != [shape_of(b)[axis] for axis in right]:
        raise ValueError(
            f"cannot sum axes {left} of shape {shape_of(a)} against axes {right} of {shape_of(b)}"
        )
    rows = [axis for axis in range(ndim_of(a)) if axis not in left]
    columns = [axis for axis in range(ndim_of(b)) if axis not in right]
    row_shape, column_shape = [a.shape[axis] for axis in rows], [b.shape[axis] for axis in columns]
    a = reshape(transpose(a, axes=(*rows, *left)), shape=(math.prod(row_shape), math.prod(lengths)))
    b = reshape(transpose(b, axes=(*right, *columns)), shape=(math.prod(lengths), math.prod(column_shape)))
    return reshape(matmul(a, b), shape=(*row_shape, *column_shape))


@implements(np.dot)
def _dot(a: Array, b: Array) -> Array:
    if not (ndim_of(a) and ndim_of(b)):
        return np.multiply(a, b)
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@implements(np.vdot)
def _vdot(a: Array, b: Array) -> Array:
    return matmul(ravel(a), ravel(b))


@implements(np.outer, np.linalg.outer)
def _outer(a: Array, b: Array) -> Array:
    return matmul(reshape(a, shape=(size_of(a), 1)), reshape(b, shape=(1, size_of(b))))
