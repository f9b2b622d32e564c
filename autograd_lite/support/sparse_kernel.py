"""SciPy's loop for a sparse matrix times a dense one, which unlike its public product adds to a result in place."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np

RowAdder = Callable[[np.ndarray, np.ndarray, np.ndarray, float], None]


def _columns(count: int, sign: float, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    """Of the sparse matrix whose column i has a single entry, in row indices[i]: where each starts, and the entries."""
    return np.arange(count + 1), np.full(count, sign, dtype)


_MOST_KEPT, _kept_columns = 1 << 14, lru_cache(8)(_columns)


@cache
def row_adder() -> RowAdder | None:
    """A function that does `np.add.at(total, indices, sign * rows)` in the same order, or None if SciPy has changed.

    It checks nothing. It needs two float matrices of one dtype and width, and indices from 0 to len(total) - 1.
    `total` must be writable and in C order.
    """

    def add_rows(total: np.ndarray, indices: np.ndarray, rows: np.ndarray, sign: float) -> None:
        count, width = rows.shape
        starts, signs = (_kept_columns if count <= _MOST_KEPT else _columns)(count, sign, rows.dtype)
        csc_matvecs(len(total), count, width, starts, indices, signs, rows.ravel(), total.ravel())

    try:
        from scipy.sparse._sparsetools import csc_matvecs

        add_rows(probe := np.ones((3, 2)), np.array([2, 2]), np.array([[1.0, 2.0], [3.0, np.inf]]), 1)
    except Exception:
        return None
    return add_rows if probe.tolist() == [[1, 1], [1, 1], [5, np.inf]] else None
