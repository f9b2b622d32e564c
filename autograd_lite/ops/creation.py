"""New arrays shaped like a given one. They are constants that can be assigned into."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .arithmetic import cast
from .functions import implements
from .op import Array, Box
from .shapes import as_shape, broadcast_to


@implements(np.full_like)
def _full_like(a: Array, fill_value: Array, dtype: Any = None, *, shape: Any = None) -> Array:
    shape, dtype = a.shape if shape is None else as_shape(shape), a.dtype if dtype is None else dtype
    if isinstance(fill_value, Box):
        return np.copy(broadcast_to(cast(fill_value, dtype), shape=shape))
    return a._constant(np.full(shape, fill_value, dtype))


def _filled_with(number: int) -> Callable[..., Array]:
    def lowered(a: Array, dtype: Any = None, *, shape: Any = None) -> Array:
        return _full_like(a, number, dtype, shape=shape)

    return lowered


implements(np.zeros_like, np.empty_like)(_filled_with(0))
implements(np.ones_like)(_filled_with(1))
