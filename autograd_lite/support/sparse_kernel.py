"""SciPy's loop for a sparse matrix times a dense one, which unlike its public product adds to a result in place."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

RowAdder = Callable[[np.ndarray, np.ndarray, np.ndarray], None]


@cache
def row_adder() -> RowAdder | None:
    """A function that does `np.add.at(total, indices, rows)` in the same order, or None if SciPy has changed.

    It checks nothing. It needs two float matrices of one dtype and width, and indices from 0 to len(total) - 1.
    `total` must be writable and in C order.
    """

    def add_rows(total: np.ndarray, indices: np.ndarray, rows: np.ndarray) -> None:
        count, width = rows.shape  # column i of the sparse matrix has a single 1, in row indices[i]
        ones = np.ones(count, rows.dtype)
        csc_matvecs(len(total), count, width, np.arange(count + 1), indices, ones, rows.ravel(), total.ravel())

    try:
        from scipy.sparse._sparsetools import csc_matvecs

        add_rows(probe := np.ones((3, 2)), np.array([2, 2]), np.array([[1.0, 2.0], [3.0, np.inf]]))
    except Exception:
        return None
    return add_rows if probe.tolist() == [[1, 1], [1, 1], [5, np.inf]] else None
