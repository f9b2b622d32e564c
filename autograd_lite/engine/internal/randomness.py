"""Random numbers whose whole state is one Value, so that whatever follows Values follows them too."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from ...ops.shapes import as_shape
from ..value import Value
from .storage import float_dtype

# SplitMix64 (Steele, Lea and Flood, 2014): the n-th number is a hash of n.
_STEP = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = ((np.uint64(30), np.uint64(0xBF58476D1CE4E5B9)), (np.uint64(27), np.uint64(0x94D049BB133111EB)))
_STARTS = 1 << 52  # a float counts exactly up to twice as far

# For each vmap that is running, outermost first: the number of the present example, and how many there are.
_examples: ContextVar[tuple[tuple[Any, int], ...]] = ContextVar("autograd_lite examples", default=())
running_vmaps = _examples.get


@contextmanager
def drawing_for(example: Any, count: int) -> Iterator[None]:
    """Inside the block, each draw takes numbers for `count` examples, and gives those of `example`."""
    token = _examples.set((*_examples.get(), (example, count)))
    try:
        yield
    finally:
        _examples.reset(token)


class RandomStream(Value):
    """A source of random numbers that `ag.jit` replays: compiled and plain code draw the same ones.

    `rng` is a seed or a NumPy Generator. The stream is an untracked Value, and `.data` is its position.
    Under `ag.vmap` each example gets numbers of its own, and so does each deep copy of a stream.

    >>> stream = ag.RandomStream(0)
    >>> noisy = ag.jit(lambda x: x + stream.normal(x.shape))
    >>> np.array_equal(noisy(np.zeros(3)), noisy(np.zeros(3)))
    False
    >>> np.array_equal(ag.RandomStream(1).uniform(3), ag.RandomStream(1).uniform(3))
    True
    """

    __slots__ = ("_copies",)
    _copies: tuple[float, int]  # a position, and how many deep copies were made there

    def __init__(self, rng: Any = None) -> None:
        # `import nn` makes an unseeded stream, and should not have to load np.random for it.
        start = int.from_bytes(os.urandom(8)) % _STARTS if rng is None else np.random.default_rng(rng).integers(_STARTS)
        super().__init__(float(start), requires_grad=False)

    def uniform(self, shape: Any = (), dtype: Any = np.float64) -> Any:
        """An array of numbers that are uniform in [0, 1)."""
        shape, dtype = as_shape(shape), float_dtype(0.0, dtype)
        position, count = self.data, math.prod(shape)
        bits = np.arange(count, dtype=np.uint64) + np.astype(np.positive(position), np.uint64)
        for example, examples in reversed(running_vmaps()):
            bits, count = bits + example * np.uint64(count), count * examples
        self.data = position + count
        bits *= _STEP
        for shift, factor in _ROUNDS:
            bits ^= np.right_shift(bits, shift)
            bits *= factor
        if dtype == np.float32:  # the last round changes none of the leading bits
            leading = np.right_shift(bits, np.uint64(40)).astype(np.int32)
        else:
            leading = np.right_shift(bits ^ np.right_shift(bits, np.uint64(31)), np.uint64(11)).astype(np.int64)
        return (leading.astype(dtype) * float(np.finfo(dtype).epsneg)).reshape(shape)

    def normal(self, shape: Any = (), dtype: Any = np.float64) -> Any:
        """An array of numbers from the standard normal distribution."""
        radius = np.sqrt(-2 * np.log(1 - self.uniform(shape, dtype)))
        return radius * np.cos(2 * math.pi * self.uniform(shape, dtype))

    def __copy__(self) -> Any:
        """A stream that draws the same numbers as this one."""
        return super().__deepcopy__({})

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """A stream that draws other numbers, as the copies of a layer must. This one's own are not disturbed.

        The copy starts at a hash of this position and of how many copies were made here before, so a run repeats.
        """
        position = self.item()
        last_position, made = getattr(self, "_copies", (position, 0))
        self._copies = position, 1 + (made if position == last_position else 0)
        twin = super().__deepcopy__(memo)
        twin.data = RandomStream([int(position), self._copies[1]]).data
        return twin

    def __repr__(self) -> str:
        return f"RandomStream(position={self.item():.0f})"
