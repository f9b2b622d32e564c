"""Joining arrays and splitting them."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .arithmetic import cast
from .functions import as_operand, implements
from .indexing import ALL, subscript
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
