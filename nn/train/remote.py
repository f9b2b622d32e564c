"""A Dask array that stays on its cluster, and from which batches are taken in any order."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

# Shuffled rows lie in every chunk, and a visit to a chunk is a task. So a worker gets many batches' rows at once.
WINDOW_BYTES = 1 << 26


def is_dask(data: Any) -> bool:
    return hasattr(data, "__dask_graph__") and hasattr(data, "map_overlap")  # an array or a DataFrame, and no wrapper


class Window(NamedTuple):
    """Some rows of the array, in sorted order, and the future of the one NumPy array that holds them."""

    rows: np.ndarray
    future: Any


class RemoteArray:
    """The chunks are computed once and kept by the workers. Dask computes again those that a dead worker had."""

    def __init__(self, client: Any, array: Any, dtype: Any) -> None:
        array = array.astype(dtype) if dtype is not None and array.dtype.kind == "f" else array
        self._client, self._chunked = client, client.persist(array)
        if np.isnan(array.shape).any():  # as after a filter, or from a DataFrame
            with client.as_current():
                self._chunked.compute_chunk_sizes()
        self._windows: dict[int, Window] = {}

    def __len__(self) -> int:
        return len(self._chunked)

    def __getitem__(self, rows: np.ndarray | None) -> Any:
        """Brings these rows to this process."""
        rows = np.arange(len(self)) if rows is None else rows
        window = self._window(rows)
        return window.future.result()[np.searchsorted(window.rows, rows)]

    def _window(self, rows: np.ndarray) -> Window:
        rows = np.unique(rows)
        return Window(rows, self._client.compute(self._chunked[rows]))

    def locate(self, place: int, rows: np.ndarray, later: Iterable[np.ndarray]) -> tuple[Any, np.ndarray]:
        """For the worker at `place`: the future of an array that has `rows`, and their positions in that.

        `later` gives the rows that this worker will want next.
        """
        window = self._windows.get(place)
        if window is None or not np.array_equal(window.rows.take(window.rows.searchsorted(rows), mode="clip"), rows):
            row_bytes = self._chunked.itemsize * math.prod(self._chunked.shape[1:])
            wanted, room = [rows], WINDOW_BYTES // (row_bytes + rows.itemsize) - len(rows)
            for more in later:
                if (room := room - len(more)) < 0:
                    break
                wanted.append(more)
            window = self._windows[place] = self._window(np.concatenate(wanted))
        return window.future, np.searchsorted(window.rows, rows)
