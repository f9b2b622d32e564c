"""Combining the rows of each group: `np.maximum.at`, and `reduceat`. For sums, `add_at` is in `indexing.py`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .arithmetic import astype, cast, where
from .fast_rows import combine_rows
from .indexing import add_at, batch_put, gather, last_occurrence, parse, scatter
from .op import FLOAT64, Array, Op, define, dtype_of, innermost
from .places import Points, fitted, place_in_array
from .reductions import is_long_sum
from .shapes import ravel, reshape, size_of


def _ties(out: Array, x: Array, part: Array, indices: Sequence[Array]) -> tuple[Array, Array, Array]:
    """Which elements of x gave the result, which of the part did, and for each element of the result how many."""
    of_x, of_part = (x == out) | np.isnan(x), (part == gather(out, *indices)) | np.isnan(part)
    return of_x, of_part, add_at(astype(of_x, dtype=out.dtype), astype(of_part, dtype=out.dtype), *indices)


def _x_rule(g: Array, out: Array, x: Array, part: Array, *indices: Array) -> Array:
    wins, _, ties = _ties(out, x, part, indices)
    return g / ties * wins


def _part_rule(g: Array, out: Array, x: Array, part: Array, *indices: Array) -> Array:
    _, wins, ties = _ties(out, x, part, indices)
    return gather(g / ties, *indices) * wins


def _extreme_at(ufunc: np.ufunc) -> Op:
    """A copy of x after `ufunc.at(x, indices, part)`. As in `np.max`, ties share the gradient equally."""

    @np.errstate(invalid="ignore")  # NaN wins, with no warning
    def forward(x: Array, part: Array, *indices: Array) -> Array:
        combine_rows(ufunc, result := np.array(x), indices, part)
        return result

    return define(f"{ufunc.__name__}_at", forward, _x_rule, _part_rule, selects=True, batch=batch_put)


maximum_at, minimum_at = _extreme_at(np.maximum), _extreme_at(np.minimum)
AT: dict[np.ufunc, Op] = {np.add: add_at, np.maximum: maximum_at, np.minimum: minimum_at}


def write_extremes(ufunc: np.ufunc, x: Array, key: object, part: Array) -> None:
    """`ufunc.at(x, key, part)`, for np.maximum or np.minimum."""
    place = place_in_array(x, *parse(key))
    part = fitted(part, place.shape, x.dtype)
    if type(place) is not Points or not x.ndim:  # no element is named twice
        x[key] = ufunc(x[key], part)
    elif 4 * size_of(part) >= x.size:
        x._write(..., AT[ufunc](x, part, *place.key), is_new=True)
    else:  # work on a copy of the few rows, where the last of each group collects the result and is written last
        old, lengths, numbers = x[key], x.shape[: len(place.key)], 0
        for index, length in zip(place.key, lengths):
            numbers = numbers * length + cast(index, np.intp) % length
        groups = last_occurrence(ravel(numbers), length=math.prod(lengths))
        as_rows = (len(groups), *x.shape[len(lengths) :])
        x[key] = reshape(
            AT[ufunc](reshape(old, shape=as_rows), reshape(part, shape=as_rows), groups), shape=place.shape
        )


def has_disjoint_segments(ufunc: np.ufunc, a: Array, starts: Array) -> bool:
    """Whether `reduce_segments` applies. Under `vmap`, that must be so for every example."""
    if ufunc not in AT or dtype_of(a).kind != "f" or not size_of(starts):
        return False
    return bool(np.all(innermost((starts >= 0) & (starts >= np.concatenate([starts[:1], starts[:-1]])))))


def reduce_segments(ufunc: np.ufunc, a: Array, starts: Array) -> Array:
    """`ufunc.reduceat(a, starts)` for starts that never decrease, in shapes that do not depend on them.

    Each result begins as its segment's first row, which is also NumPy's answer for an empty segment. So the first rows,
    and those before any segment, are combined into one more result, which is dropped.
    """
    spare, dtype = len(starts), a.dtype
    a = cast(a, FLOAT64) if ufunc is np.add and is_long_sum(a, (0,)) else a
    firsts = gather(a, np.concatenate([starts, starts[:1]]))
    starting = scatter(np.ones(spare, np.intp), starts, shape=a.shape[:1])
    segment = np.cumsum(starting) - 1
    return cast(AT[ufunc](firsts, a, where((starting > 0) | (segment < 0), spare, segment))[:-1], dtype)


def reduce_slices(ufunc: np.ufunc, a: Array, starts: list[int]) -> Array:
    """The same for any ufunc and any starts, one slice at a time."""
    if bad := [start for start in starts if not 0 <= start < len(a)]:
        raise IndexError(f"index {bad[0]} out-of-bounds in {ufunc.__name__}.reduceat [0, {len(a)})")
    slices = [a[start : max(stop, start + 1)] for start, stop in zip(starts, [*starts[1:], len(a)])]
    return np.stack([ufunc.reduce(each) for each in slices]) if starts else a[:0].copy()
