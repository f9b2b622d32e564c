"""NumPy's functions that write into their first argument, as assignments to a Value."""

from __future__ import annotations

import numpy as np

from .functions import implements, require, writable
from .indexing import numbers
from .op import Array
from .shapes import ravel
from .sorting import index_along


@implements(np.copyto, writes=True)
def _copyto(dst: Array, src: Array, casting: str = "same_kind", where: Array = None) -> None:
    require("np.copyto", "casting", casting, "same_kind", "unsafe")
    writable("np.copyto", dst)[...] = src if where is None else np.where(where, src, dst)


@implements(np.put, writes=True)
def _put(a: Array, ind: Array, v: Array, mode: str = "raise") -> None:
    require("np.put", "mode", mode, "raise", "wrap", "clip")
    positions = ind % a.size if mode == "wrap" else np.clip(ind, 0, a.size - 1) if mode == "clip" else ind
    writable("np.put", a).flat[ravel(positions)] = v


@implements(np.putmask, writes=True)
def _putmask(a: Array, mask: Array, values: Array) -> None:
    writable("np.putmask", a)[...] = np.where(np.reshape(mask, a.shape), np.resize(values, a.shape), a)


@implements(np.place, writes=True)
def _place(arr: Array, mask: Array, vals: Array) -> None:
    writable("np.place", arr).flat[np.flatnonzero(np.reshape(numbers(mask), arr.shape))] = vals


@implements(np.put_along_axis, writes=True)
def _put_along_axis(arr: Array, indices: Array, values: Array, axis: int | None) -> None:
    if axis is None:
        writable("np.put_along_axis", arr).flat[indices] = values
    else:
        writable("np.put_along_axis", arr)[index_along(arr, indices, range(arr.ndim)[axis])] = values


@implements(np.fill_diagonal, writes=True)
def _fill_diagonal(a: Array, val: Array, wrap: bool = False) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"np.fill_diagonal needs a matrix, or axes of one length, not shape {a.shape}.")
    side = a.shape[1]
    step = sum(side**power for power in range(a.ndim))
    writable("np.fill_diagonal", a).flat[: None if wrap else side**a.ndim : step] = val
