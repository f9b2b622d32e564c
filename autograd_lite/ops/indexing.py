"""Reading and writing by index.

Every NumPy index is split into a basic part (integers, slices, None), which is fixed, and integer
arrays, which are arguments of an op and so can be batched and compiled.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np

from .arithmetic import cast, where
from .functions import as_operand, implements
from .op import OPS, PLAIN, Array, Box, Op, Shape, Sparse, define, dtype_of, lift_batch, shape_of
from .shapes import broadcast_arrays, broadcast_to, moveaxis, ndim_of, pad_rank, placeholder, ravel, reshape, size_of

Key: TypeAlias = tuple[int | slice | EllipsisType | None, ...]
ALL = slice(None)

subscript = define(
    "subscript",
    lambda x, key: np.asarray(x)[key],
    lambda g, out, x, key: Sparse(_total_of_subscripts, (g, key)),
    selects=True,
    linear=True,
    batch=lambda op, mapped, x, key: op(x, key=(ALL, *key)),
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
    lambda x, *indices: x[indices],
    lambda g, out, x, *indices: Sparse(_total_of_gathers, (g, indices)),
    selects=True,
    linear=True,
    batch=_batch_gather,
    symbol="index",
)


def _add_at(total: Array, indices: Sequence[Array], parts: Array) -> None:
    if len(indices) == 1 and ndim_of(indices[0]) == 1 and total.size > 128 * len(total):
        for row, part in zip(indices[0].tolist(), parts):  # np.add.at goes element by element
            total[row] += part
    else:
        np.add.at(total, tuple(indices), parts)


def _scatter(parts: Array, *indices: Array, shape: Shape) -> Array:
    total = np.zeros(shape, dtype_of(parts))
    _add_at(total, indices, parts)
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
    if onto is not None and all(type(x) in PLAIN for g, indices in parts for x in (g, *indices)):
        for g, indices in parts:
            _add_at(onto, indices, g)
        return onto
    if onto is not None:
        return onto + _total_of_gathers(parts, shape, None)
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


def _replace(x: Array, part: Array, key: Key) -> Array:
    result = np.array(x, order="C")
    result[key] = part
    return result


def _replace_rule_in_place(g: Array, key: Key) -> tuple[Array, Array]:
    to_part = g[key].copy()
    g[key] = 0
    return g, to_part


# A copy of x, with x[key] = part.
replace: Op = define(
    "replace",
    _replace,
    lambda g, out, x, part, key: replace(g, np.zeros(shape_of(part), dtype_of(g)), key=key),
    lambda g, out, x, part, key: subscript(g, key=key),
    selects=True,
    linear=True,
    batch=lambda op, mapped, *args, key: op(*lift_batch(mapped, args), key=(ALL, *key)),
    symbol="assign",
    rule_in_place=_replace_rule_in_place,
)


def _last_writer(positions: Array, size: int) -> Array:
    writers = np.full(size, -1)
    writers[positions] = np.arange(len(positions))
    return writers


# For each of `size` places, the last index at which `positions` names it, or -1.
last_writer = define("last_writer", _last_writer)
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
    if type(key) is np.ndarray and key.dtype.kind == "i":
        return gather(x, key)
    entries, basic = parse(key)
    if basic:
        result = subscript(x, key=tuple(entries))
        if isinstance(result, Box):
            result._view = True
        return result
    if all(hasattr(entry, "dtype") and entry.dtype.kind != "b" for entry in entries):
        return gather(x, *entries)
    return _mixed_getitem(x, entries)


def _mixed_getitem(x: Array, entries: list[Any]) -> Array:
    def consumed(entry: Any) -> int:
        if entry is None or entry is ...:
            return 0
        return ndim_of(entry) if getattr(entry, "dtype", None) == np.bool_ else 1

    spare = ndim_of(x) - sum(map(consumed, entries))
    if spare < 0 or sum(entry is ... for entry in entries) > 1:
        raise IndexError(f"too many indices, or more than one ellipsis, for an array of shape {x.shape}")
    basic: list[Any] = []
    indices: list[Array] = []
    axes: list[int] = []
    places, axis = [], 0
    for place, entry in enumerate(entries):
        if entry is ...:
            basic += [ALL] * spare
            axis += spare
        elif entry is None or type(entry) is slice:
            basic.append(entry)
        else:
            arrays = [entry]
            if dtype_of(entry).kind == "b":
                if shape_of(entry) != x.shape[axis : axis + ndim_of(entry)]:
                    raise IndexError(f"a mask of shape {entry.shape} does not fit axis {axis} of shape {x.shape}")
                arrays = list(nonzero(np.atleast_1d(entry)))
            places.append(place)
            axes += range(len(basic), len(basic) + len(arrays))
            basic += [ALL] * len(arrays) if consumed(entry) else [None]
            indices += arrays
        axis += consumed(entry)

    if any(entry != ALL for entry in basic):
        x = subscript(x, key=tuple(basic))
    leading = list(range(len(axes)))
    result = gather(x if axes == leading else moveaxis(x, axes, leading), *indices)
    # NumPy leaves the indexed axes in place if the arrays stand side by side, and first otherwise.
    if axes[0] == 0 or places[-1] - places[0] >= len(places):
        return result
    width = max(map(ndim_of, indices))
    return moveaxis(result, range(width), range(axes[0], axes[0] + width))


def _fitted(part: Array, shape: Shape) -> Array:
    while ndim_of(part) > len(shape) and part.shape[0] == 1:
        part = reshape(part, shape=part.shape[1:])
    return part if shape_of(part) == shape else broadcast_to(part, shape=shape)


def fitted_to(x: Array, key: Key, part: Array) -> Array:
    """`part` in the dtype and shape of x[key], for a basic key."""
    return _fitted(part if dtype_of(part) == x.dtype else cast(part, x.dtype), shape_of(placeholder(x)[key]))


def setitem(x: Array, key: Any, part: Array) -> Array:
    """What x holds after x[key] = part. Where an index repeats, the last part wins."""
    entries, basic = parse(key)
    part, shape = as_operand(part), shape_of(x)
    if basic:
        return replace(x, fitted_to(x, tuple(entries), part), key=tuple(entries))
    part = cast(part, x.dtype, copy=False)
    if len(entries) == 1 and dtype_of(entries[0]).kind == "b" and shape_of(entries[0]) == shape and not ndim_of(part):
        return where(entries[0], part, x)
    size = math.prod(shape)
    positions = getitem(np.arange(size).reshape(shape), key)
    part = ravel(_fitted(part, shape_of(positions)))
    if not size_of(part):
        return np.copy(x)
    writers = reshape(last_writer(ravel(positions), size=size), shape=shape)
    return where(writers >= 0, gather(part, writers), x)


def summed_at(x: Array, key: Any, part: Array) -> Array:
    """Zeros like x, with `part` added at the index as often as it names each place."""
    positions = getitem(np.arange(x.size).reshape(x.shape), key)
    part = cast(_fitted(part, shape_of(positions)), x.dtype, copy=False)
    return reshape(scatter(part, positions, shape=(x.size,)), shape=x.shape)
