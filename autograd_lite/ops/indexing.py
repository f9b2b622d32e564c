"""Reading and writing by index.

Every NumPy index is split into a basic part (integers, slices, None), which is fixed, and integer
arrays, which are arguments of an op and so can be batched and compiled.

Ops never change their arguments, so a write is an op that gives a changed copy. To spare that copy,
whoever alone holds an array may pass `in_place=True`; until then they read it with `copy=True`, so
that no view of it is left to see the change. The rules do the same with a `spare` cotangent.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .arithmetic import where
from .fast_rows import combine_rows, take_rows
from .functions import as_operand, implements
from .op import OPS, PLAIN, Array, Box, Op, Shape, Sparse, define, dtype_of, lift_batch, shape_of
from .shapes import broadcast_arrays, moveaxis, ndim_of, pad_rank, ravel, reshape, size_of

Key: TypeAlias = tuple[int | slice | EllipsisType | None, ...]
ALL = slice(None)
_LONGEST_SCRATCH = 1 << 22  # beyond this, the pages of a new array cost more than sorting a few indices


def _subscript(x: Array, key: Key, copy: bool = False) -> Array:
    part = np.asarray(x)[key]
    return part.copy("K") if copy and type(part) is np.ndarray else part


# x[key], for a basic key.
subscript = define(
    "subscript",
    _subscript,
    lambda g, out, x, key, copy=False: Sparse(_total_of_subscripts, (g, key)),
    selects=True,
    linear=True,
    indexes=True,
    batch=lambda op, mapped, x, key, **copy: op(x, key=(ALL, *key), **copy),
    symbol="index",
)


def _embed(*parts: Array, keys: Sequence[Key], shape: Shape) -> Array:
    total = np.zeros(shape, dtype_of(parts[0]))
    total[keys[0]] = parts[0]
    for part, key in zip(parts[1:], keys[1:]):
        total[key] += part
    return total


def _batch_embed(op: Op, mapped: Sequence[bool], *parts: Array, keys: Sequence[Key], shape: Shape) -> Array:
    lifted = lift_batch(mapped, parts)
    return op(*lifted, keys=tuple((ALL, *key) for key in keys), shape=(lifted[0].shape[0], *shape))


# Zeros, with each part added at its key.
embed = define(
    "embed",
    _embed,
    joint_rule=lambda g, out, *parts, keys, shape: [subscript(g, key=key) for key in keys],
    linear=True,
    batch=_batch_embed,
)


def _total_of_subscripts(parts: list[tuple[Array, Key]], shape: Shape, onto: Array) -> Array:
    if onto is not None and all(type(g) in PLAIN for g, _ in parts):
        for g, key in parts:
            onto[key] += g
        return onto
    if isinstance(onto, Box):
        for g, key in parts:
            onto = replace(onto, subscript(onto, key=key, copy=True) + g, key=key, in_place=True)
        return onto
    cotangents, keys = zip(*parts)
    total = embed(*cotangents, keys=keys, shape=shape)
    return total if onto is None else onto + total


def _with_batch_index(mapped: Sequence[bool], indices: Sequence[Array], size: int) -> list[Array]:
    ndim = 1 + max(ndim_of(index) - flag for index, flag in zip(indices, mapped))
    aligned = [pad_rank(index, ndim) if flag else index for index, flag in zip(indices, mapped)]
    return [pad_rank(np.arange(size), ndim), *aligned]


def _batch_gather(op: Op, mapped: Sequence[bool], x: Array, *indices: Array) -> Array:
    size = next(arg.shape[0] for arg, flag in zip((x, *indices), mapped) if flag)
    aligned = _with_batch_index(mapped[1:], indices, size)
    return op(x, *aligned) if mapped[0] else op(x, *aligned[1:])


# x[indices], with one integer array for each of the leading axes.
gather = define(
    "gather",
    take_rows,
    lambda g, out, x, *indices: Sparse(_total_of_gathers, (g, indices)),
    selects=True,
    linear=True,
    indexes=True,
    batch=_batch_gather,
    symbol="index",
)


def _scatter(parts: Array, *indices: Array, shape: Shape) -> Array:
    total = np.zeros(shape, dtype_of(parts))
    combine_rows(np.add, total, indices, parts)
    return total


def _batch_scatter(op: Op, mapped: Sequence[bool], *args: Array, shape: Shape) -> Array:
    parts = lift_batch(mapped, args)[0]
    size = parts.shape[0]
    return op(parts, *_with_batch_index(mapped[1:], args[1:], size), shape=(size, *shape))


# The transpose of gather: zeros, with the parts added at the indices.
scatter = define(
    "scatter", _scatter, lambda g, out, parts, *indices, shape: gather(g, *indices), linear=True, batch=_batch_scatter
)


def _total_of_gathers(parts: list[tuple[Array, Sequence[Array]]], shape: Shape, onto: Array) -> Array:
    if onto is not None:
        for g, indices in parts:
            onto = add_at(onto, g, *indices, in_place=True)
        return onto
    if len(parts) == 1:
        return scatter(parts[0][0], *parts[0][1], shape=shape)
    by_depth: dict[int, list[list[Array]]] = {}
    for g, indices in parts:
        flat = [ravel(index) for index in broadcast_arrays(*indices)]
        rows = reshape(g, shape=(size_of(flat[0]), *shape[len(flat) :]))
        by_depth.setdefault(len(flat), []).append([rows, *flat])
    first, *others = (
        scatter(*(OPS["concatenate"](*column, axis=0) for column in zip(*group)), shape=shape)
        for group in by_depth.values()
    )
    return sum(others, first)


def is_lookup(contribution: Sparse) -> bool:
    """Whether it comes from `x[indices]` with one array of indices. Then its part is `(g, (indices,))`."""
    return contribution.total is _total_of_gathers and len(contribution.part[1]) == 1


def _destination(x: Array, in_place: bool) -> Array:
    return x if in_place and x.flags.writeable else np.array(x)


def _replace(x: Array, part: Array, key: Key, in_place: bool = False) -> Array:
    result = _destination(x, in_place)
    result[key] = part
    return result


def _put(x: Array, part: Array, *indices: Array, in_place: bool = False) -> Array:
    result = _destination(x, in_place)
    result[indices] = part
    return result


def _add_at(x: Array, part: Array, *indices: Array, in_place: bool = False) -> Array:
    result = _destination(x, in_place)
    combine_rows(np.add, result, indices, part)
    return result


def _zeros(part: Array, g: Array) -> Array:
    return np.zeros(shape_of(part), dtype_of(g))


def _last_occurrence(indices: Array, length: int) -> Array:
    if length > _LONGEST_SCRATCH + 16 * len(indices):
        indices, length = np.unique(indices % length, return_inverse=True)[1], len(indices)
    positions = np.empty(length, np.min_scalar_type(len(indices)))  # only the entries that are written here are read
    positions[indices] = np.arange(len(indices), dtype=positions.dtype)
    return positions.take(indices).astype(np.intp)


# For each of a vector of indices into an axis of this length, the position of the last one that names the same place.
last_occurrence = define("last_occurrence", _last_occurrence)


def _is_last_write(*indices: Array, shape: Shape) -> Array:
    """For each entry of the indices, whether no later one names the same place."""
    places = np.ravel_multi_index(indices, [max(length, 1) for length in shape], mode="wrap")
    last = _last_occurrence(np.ravel(places), math.prod(shape))
    return (last == np.arange(len(last))).reshape(np.shape(places))


is_last_write = define("is_last_write", _is_last_write)


def _put_part_rule(g: Array, out: Array, x: Array, part: Array, *indices: Array, **_: bool) -> Array:
    lasts = is_last_write(*indices, shape=x.shape[: len(indices)])
    if not isinstance(lasts, Box) and lasts.all():
        return gather(g, *indices)
    return where(reshape(lasts, shape=lasts.shape + (1,) * (x.ndim - len(indices))), gather(g, *indices), 0.0)


def batch_put(op: Op, mapped: Sequence[bool], *args: Array, **in_place: bool) -> Array:
    x, part, *_ = lift_batch(mapped, args)
    return op(x, part, *_with_batch_index(mapped[2:], args[2:], len(x)), **in_place)


_WRITE: dict[str, Any] = {"linear": True, "indexes": True, "writes": True, "selects": True}

# A copy of x, with x[key] = part. The part has the dtype and shape of x[key].
replace: Op = define(
    "replace",
    _replace,
    lambda g, out, x, part, key, spare=False, **_: replace(g, _zeros(part, g), key=key, in_place=spare),
    lambda g, out, x, part, key, spare=False, **_: subscript(g, key=key, copy=spare),
    batch=lambda op, mapped, *args, key, **in_place: op(*lift_batch(mapped, args), key=(ALL, *key), **in_place),
    symbol="assign",
    **_WRITE,
)
# The same for x[indices] = part, with one integer array for each of the leading axes. The last write to a place wins.
put: Op = define(
    "put",
    _put,
    lambda g, out, x, part, *indices, spare=False, **_: put(g, _zeros(part, g), *indices, in_place=spare),
    _put_part_rule,
    batch=batch_put,
    symbol="assign",
    **_WRITE,
)
# The same for np.add.at(x, indices, part). Like the other two, it gives x a cotangent that nothing else refers to.
add_at: Op = define(
    "add_at",
    _add_at,
    lambda g, out, x, part, *indices, spare=False, **_: g if spare else replace(g, g, key=(...,)),
    lambda g, out, x, part, *indices, **_: gather(g, *indices),
    batch=batch_put,
    **_WRITE,
)

# The plain numbers, for work whose shape depends on them. That can be neither batched nor compiled.
numbers = define("numbers", np.asarray)


@implements(np.nonzero)
def nonzero(a: Array) -> tuple[Array, ...]:
    return np.nonzero(numbers(a))


def parse(key: Any) -> tuple[list[Any], bool]:
    """The entries of an index, and whether all are basic."""
    entries, basic = list(key) if type(key) is tuple else [key], True
    for place, entry in enumerate(entries):
        if type(entry) is int or entry is None or entry is ...:
            continue
        if type(entry) is slice:
            bounds = (entry.start, entry.stop, entry.step)
            entries[place] = slice(*[None if bound is None else operator.index(bound) for bound in bounds])
        elif issubclass(type(entry), np.integer):
            entries[place] = int(entry)
        else:
            array = np.zeros(0, int) if isinstance(entry, list) and not entry else as_operand(entry)
            if dtype_of(array).kind not in "iub":
                raise IndexError(f"An index must hold integers or booleans, not {dtype_of(array)}. Use .astype(int).")
            entries[place], basic = array, False
    return entries, basic


def getitem(x: Array, key: Any) -> Array:
    """x[key], for any NumPy index."""
    entries, basic = parse(key)
    return subscript(x, key=tuple(entries)) if basic else advanced_getitem(x, entries)


def may_be_written_in_place(x: Array) -> bool:
    """If so, read a part of it as `x[key]`. An op would take hold of all of it, and the next write would copy it."""
    return isinstance(x, Box) and (x._alias is not None or x._open_loan() is not None)


def pick(x: Array, *indices: Array) -> Array:
    """`gather`, for a part that may be small."""
    return x[indices] if may_be_written_in_place(x) else gather(x, *indices)


def advanced_getitem(x: Array, entries: list[Any]) -> Array:
    if all(hasattr(entry, "dtype") and entry.dtype.kind != "b" for entry in entries):
        return gather(x, *entries)
    index = split_index(x.shape, entries)
    if any(entry != ALL for entry in index.basic):
        x = subscript(x, key=index.basic)
    return index.arranged(gather(index.indexed_first(x), *index.arrays))


class AdvancedIndex(NamedTuple):
    """An index with arrays in it, as two steps: `x[basic]`, and then one integer array for each of `axes`.

    `x[1:, [0, 2]]` has basic = (slice(1, None), ALL), axes = [1] and arrays = [[0, 2]].
    """

    basic: Key
    axes: list[int]
    arrays: list[Array]
    destination: int
    """Where the arrays' own axes go in the result: in place if they stand side by side, and first otherwise."""

    def indexed_first(self, x: Array) -> Array:
        leading = list(range(len(self.axes)))
        return x if self.axes == leading else moveaxis(x, self.axes, leading)

    def arranged(self, gathered: Array) -> Array:
        if not self.destination:
            return gathered
        width = max(map(ndim_of, self.arrays))
        return moveaxis(gathered, range(width), range(self.destination, self.destination + width))


def is_mask(entry: Any) -> bool:
    return type(entry) is bool or getattr(entry, "dtype", None) == np.bool_


def axes_consumed(entry: Any) -> int:
    return 0 if entry is None or entry is ... else ndim_of(entry) if is_mask(entry) else 1


def split_index(shape: Shape, entries: list[Any]) -> AdvancedIndex:
    spare = len(shape) - sum(map(axes_consumed, entries))
    if spare < 0 or sum(entry is ... for entry in entries) > 1:
        raise IndexError(f"too many indices, or more than one ellipsis, for an array of shape {shape}")
    basic: list[Any] = []
    arrays: list[Array] = []
    axes: list[int] = []
    places, axis = [], 0
    for place, entry in enumerate(entries):
        if entry is ...:
            basic += [ALL] * spare
            axis += spare
        elif entry is None or type(entry) is slice:
            basic.append(entry)
        else:
            if is_mask(entry) and shape_of(entry) != shape[axis : axis + ndim_of(entry)]:
                raise IndexError(f"a mask of shape {entry.shape} does not fit axis {axis} of shape {shape}")
            integers = nonzero(np.atleast_1d(entry)) if is_mask(entry) else [entry]
            places.append(place)
            axes += range(len(basic), len(basic) + len(integers))
            basic += [ALL] * len(integers) if axes_consumed(entry) else [None]
            arrays += integers
        axis += axes_consumed(entry)
    side_by_side = places[-1] - places[0] < len(places)
    return AdvancedIndex(tuple(basic), axes, arrays, axes[0] if side_by_side else 0)
