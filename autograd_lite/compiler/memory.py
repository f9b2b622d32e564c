"""Where arrays live: buffers, strided views of them, and the packing of temporaries into one block."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..ops import indexing, shapes
from ..ops.op import Op, Params, Shape

ALIGNMENT = 64


@dataclass(slots=True, eq=False)
class Buffer:
    """Memory: a constant, item `slot` of the tuple that a call is given, or else part of the scratch block."""

    nbytes: int
    slot: int | None = None
    start: int = 0
    constant: np.ndarray | None = None


class View(NamedTuple):
    """An array inside a buffer. Offset and strides count bytes."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape
    dtype: np.dtype[Any]

    def through(self, op: Op, params: Params) -> View | None:
        """The view that an op which only rearranges gives, or None if it must copy."""
        if op is shapes.broadcast_to:
            return self.broadcast(params["shape"])
        # NumPy works out the strides on a stand-in, whose memory is never read.
        stand_in = np.lib.stride_tricks.as_strided(np.empty(1, self.dtype), self.shape, self.strides)
        if op is indexing.subscript:
            result = stand_in[params["key"] if ... in params["key"] else (*params["key"], ...)]
        elif op is not shapes.reshape:
            result = op.forward(stand_in, **params)
        else:
            try:
                result = stand_in.reshape(params["shape"], copy=False)
            except ValueError:
                return None
        moved = result.ctypes.data - stand_in.ctypes.data if result.size else 0
        return View(self.buffer, self.offset + moved, result.shape, result.strides, self.dtype)

    def broadcast(self, shape: Shape) -> View:
        if shape == self.shape:
            return self
        strides = [0 if length == 1 else stride for length, stride in zip(self.shape, self.strides)]
        return self._replace(shape=shape, strides=(*[0] * (len(shape) - len(strides)), *strides))


def contiguous(shape: Shape, dtype: np.dtype[Any], buffer: Buffer | None = None) -> View:
    """A C-ordered array that fills `buffer`, or a new temporary."""
    strides = tuple(dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return View(buffer or Buffer(dtype.itemsize * math.prod(shape)), 0, shape, strides, dtype)


def pack_temporaries(uses: Sequence[Iterable[Buffer]]) -> int:
    """Place each temporary in the scratch block, given the buffers of each kernel. Returns the block's size.

    Memory is reused as soon as its last reader is done, which keeps the working set in cache.
    """
    temporaries = [[b for b in dict.fromkeys(used) if b.slot is None and b.constant is None] for used in uses]
    last_use = {buffer: time for time, used in enumerate(temporaries) for buffer in used}
    free: defaultdict[int, list[int]] = defaultdict(list)
    sizes: dict[Buffer, int] = {}
    total = 0
    for time, used in enumerate(temporaries):
        for buffer in used:
            if buffer not in sizes:
                unit = 8 if buffer.nbytes <= 8 else ALIGNMENT
                size = sizes[buffer] = max(1, -(-buffer.nbytes // unit)) * unit
                if free[size]:
                    buffer.start = free[size].pop()
                else:
                    buffer.start = -(-total // unit) * unit
                    total = buffer.start + size
        for buffer in used:
            if last_use[buffer] == time:
                free[sizes[buffer]].append(buffer.start)
    return total
