"""Arithmetic on regions. For an x of shape (9, 4), the region of `x[2:8:2]` is `(range(2, 8, 2), range(4))`."""

import math

from ...ops.indexing import Key
from ...ops.op import Shape

Region = tuple[range, ...]


def whole(shape: Shape) -> Region:
    return tuple(map(range, shape))


def slab(shape: Shape, axis: int, span: range) -> Region:
    """The region that is cut on one axis only."""
    return (*whole(shape[:axis]), span, *whole(shape[axis + 1 :]))


def shape_of(region: Region) -> Shape:
    return tuple(map(len, region))


def size_of(region: Region) -> int:
    return math.prod(map(len, region))


def as_key(region: Region) -> tuple[slice, ...]:
    return tuple([slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0) for r in region])


def region_of(key: Key, shape: Shape) -> Region:
    """The elements that a basic index picks."""
    entries = [entry for entry in key if entry is not None]
    place = entries.index(...) if ... in entries else len(entries)
    entries[place : place + 1] = [slice(None)] * (len(shape) - len(entries) + (place < len(entries)))
    picked = (range(length)[entry] for length, entry in zip(shape, entries))  # type: ignore[index]
    return tuple([range(each, each + 1) if isinstance(each, int) else each for each in picked])


def within(outer: Region, inner: Region) -> Region:
    """The region of `x[outer][inner]` in `x`."""
    return tuple([outside[key] for outside, key in zip(outer, as_key(inner))])


def relative(outer: Region, region: Region) -> Region | None:
    """The inverse of `within`, or None if `outer` does not hold all of `region`."""
    inner = []
    for outside, wanted in zip(outer, region):
        if not wanted or any(each not in outside for each in (*wanted[:2], wanted[-1])):
            return None
        first = outside.index(wanted[0])
        step = outside.index(wanted[1]) - first if len(wanted) > 1 else 1
        inner.append(range(first, first + step * len(wanted), step))
    return tuple(inner)


def are_apart(one: Region, other: Region) -> bool:
    """Whether on some axis one ends before the other begins. Neither is empty."""
    return any(max(a[0], a[-1]) < min(b[0], b[-1]) or max(b[0], b[-1]) < min(a[0], a[-1]) for a, b in zip(one, other))


def of_operand(region: Region, shape: Shape) -> Region:
    """The elements of a broadcast operand that a region of the result reads."""
    return tuple([range(1) if n == 1 else r for r, n in zip(region[len(region) - len(shape) :], shape)])


def inverse(axes: Shape) -> Shape:
    """The transposition that undoes this one."""
    return tuple(map(axes.index, range(len(axes))))
