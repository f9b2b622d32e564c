"""`x.flat`: the elements of a box in a row, whatever its shape and memory order."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...ops import indexing
from ...ops.functions import as_operand
from ...ops.op import Array, shape_of
from ...ops.places import in_range, setitem
from ...ops.shapes import size_of


class Flat:
    """Like NumPy's flatiter, it reads copies and writes into the array, repeating a part that is too short."""

    def __init__(self, array: Array) -> None:
        self.base = array
        self._positions = iter(range(array.size))

    def _index(self, key: Any) -> tuple[Array, ...]:
        """The elements at these positions in the row, as one index for each axis of the array."""
        (entry,), _ = indexing.parse(key)
        if type(entry) is int:
            positions: Array = range(len(self))[entry]
        elif entry is ... or type(entry) is slice:
            positions = np.arange(*(indexing.ALL if entry is ... else entry).indices(len(self)))
        else:
            positions = np.flatnonzero(entry) if indexing.is_mask(entry) else in_range(entry, len(self))
        index = []
        for length in reversed(self.base.shape or (1,)):
            positions, place = divmod(positions, max(length, 1))
            index.append(place)
        return tuple(reversed(index))

    def __getitem__(self, key: Any) -> Array:
        return np.atleast_1d(self.base)[self._index(key)]

    def __setitem__(self, key: Any, part: Any) -> None:
        index, part = self._index(key), as_operand(part)
        shape = shape_of(index[0])
        if not size_of(part):
            return
        part = np.resize(part, shape) if shape and shape_of(part) not in (shape, ()) else part
        if self.base.ndim:
            self.base[index] = part
        else:
            self.base[...] = setitem(np.atleast_1d(self.base), index, part)[0]

    def __len__(self) -> int:
        return size_of(self.base)

    def __iter__(self) -> Iterator[Array]:
        return self

    def __next__(self) -> Array:
        return self[next(self._positions)]

    def copy(self) -> Array:
        return self.base.flatten()

    def _as_operand(self) -> Array:
        return self.copy()
