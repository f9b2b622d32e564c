"""Fast paths for indexing by integer arrays. Each gives the very numbers of the NumPy call in its docstring."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy import ndarray

from ..support.sparse_kernel import row_adder
from .op import FLOAT32, FLOAT64, Array, Shape

_FEWEST_ELEMENTS = 1 << 12  # on fewer, the gain is too small to load SciPy for
_ELEMENTS_AT_ONCE = 1 << 16


def take_rows(x: Array, *indices: Array) -> Array:
    """`x[indices]`, in memory of its own."""
    index = indices[0]
    if len(indices) == 1 and type(x) is type(index) is ndarray and index.ndim and index.dtype.kind == "i":  # noqa: SIM102
        if x.ndim and x.flags.c_contiguous and x.flags.aligned and index.flags.c_contiguous:  # or `take` would copy
            return x.take(index, 0)
    part = x[indices]
    is_view = type(part) is ndarray and not any(type(each) is ndarray for each in indices)  # all are scalars
    return part.copy("K") if is_view else part


def combine_rows(ufunc: np.ufunc, total: Array, indices: Sequence[Array], parts: Array) -> None:
    """`ufunc.at(total, indices, parts)`, which is ten to forty times slower on rows than it need be."""
    found = _as_matrices(total, indices, parts) if type(parts) is ndarray and parts.size >= _FEWEST_ELEMENTS else None
    if found is None:
        ufunc.at(total, tuple(indices), parts)
    elif ufunc in (np.add, np.subtract) and (add_rows := row_adder()) is not None:
        add_rows(*found, 1 if ufunc is np.add else -1)
    else:  # NumPy is quick on a vector
        matrix, places, rows = found
        width = matrix.shape[1]
        count = 1 + _ELEMENTS_AT_ONCE // width
        for start in range(0, len(places), count):
            elements = places[start : start + count, None] * width + np.arange(width)
            ufunc.at(matrix.ravel(), elements.ravel(), rows[start : start + count].ravel())


def _as_matrices(total: Array, indices: Sequence[Array], parts: ndarray) -> tuple[ndarray, ndarray, ndarray] | None:
    """The total and the parts as matrices, and between them the number of each part's row. None for a rarer case."""
    lengths, row = total.shape[: len(indices)], total.shape[len(indices) :]
    is_usual = total.flags.carray and total.dtype == parts.dtype and parts.dtype in (FLOAT32, FLOAT64)
    if not is_usual or total.ndim < max(2, len(indices)) or np.may_share_memory(total, parts):
        return None
    places = _row_numbers(indices, lengths)
    if places is None or parts.shape != places.shape + row:
        return None
    return total.reshape(-1, math.prod(row)), places.ravel(), parts.reshape(-1, math.prod(row))


def _row_numbers(indices: Sequence[Array], lengths: Shape) -> Array:
    """None if an index is negative or wrong, which is left to NumPy."""
    index = indices[0]
    if len(indices) == 1 and type(index) is ndarray and index.dtype == np.intp and index.size:
        return index if np.maximum.reduce(index.view(np.uintp), None) < lengths[0] else None
    with suppress(ValueError, TypeError):
        return np.ravel_multi_index(tuple(indices), lengths)
    return None
