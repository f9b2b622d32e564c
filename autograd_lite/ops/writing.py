"""NumPy's functions that write into their first argument, as assignments to a Value."""

from __future__ import annotations

from typing import Any

import numpy as np

from .functions import UnsupportedError, implements, require
from .indexing import numbers, setitem
from .op import Array, Box
from .shapes import ravel
from .sorting import index_along, take


def _assign(function: str, target: Array, key: Any, part: Array, flat: bool = False) -> None:
    if not isinstance(target, Box):
        raise UnsupportedError(
            f"{function} cannot write a Value into a plain array: the gradient would be lost. Start from ag.zeros."
        )
    array: Any = target
    if flat:
        array[...] = setitem(ravel(array), key, part).reshape(array.shape)
    else:
        array[key] = part


@implements(np.copyto, writes=True)
def _copyto(dst: Array, src: Array, casting: str = "same_kind", where: Array = None) -> None:
    require("np.copyto", "casting", casting, "same_kind", "unsafe")
    _assign("np.copyto", dst, ..., src if where is None else np.where(where, src, dst))


@implements(np.put, writes=True)
def _put(a: Array, ind: Array, v: Array, mode: str = "raise") -> None:
    positions = take(np.arange(a.size), ravel(ind), mode=mode)
    _assign("np.put", a, positions, np.resize(v, positions.size), flat=True)


@implements(np.putmask, writes=True)
def _putmask(a: Array, mask: Array, values: Array) -> None:
    _assign("np.putmask", a, ..., np.where(np.reshape(mask, a.shape), np.resize(values, a.shape), a))


@implements(np.place, writes=True)
def _place(arr: Array, mask: Array, vals: Array) -> None:
    positions = np.flatnonzero(numbers(mask))
    _assign("np.place", arr, positions, np.resize(vals, positions.size), flat=True)


@implements(np.put_along_axis, writes=True)
def _put_along_axis(arr: Array, indices: Array, values: Array, axis: int | None) -> None:
    key = indices if axis is None else index_along(arr, indices, range(arr.ndim)[axis])
    _assign("np.put_along_axis", arr, key, values, flat=axis is None)


@implements(np.fill_diagonal, writes=True)
def _fill_diagonal(a: Array, val: Array, wrap: bool = False) -> None:
    on_diagonal = np.zeros(a.shape, bool)
    np.fill_diagonal(on_diagonal, True, wrap)
    _assign("np.fill_diagonal", a, on_diagonal, np.resize(val, on_diagonal.sum()))
