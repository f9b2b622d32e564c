"""The gradient of a table whose rows were looked up, kept as just those rows until someone wants the whole array.

    table[[7, 2, 7]].sum().backward()    the leaf holds RowGradient(indices=[7, 2, 7], rows=[0, 1, 2], length)
    table.grad                           now it holds Expanded(the array, which rows were looked up)

So a step of an embedding costs what its rows cost, and a look at `.grad` changes nothing but the cost.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...ops.arithmetic import cast
from ...ops.indexing import add_at, last_occurrence, put, scatter
from ...ops.op import Array, Shape
from ...ops.shapes import reshaped, size_of
from .storage import shape_only

_LARGEST_SHARE = 0.25  # of a table's rows; for more, working on the whole table is quicker


class RowGradient(NamedTuple):
    """A gradient that is zero but for `grad[indices] = rows`.

    So that the shapes do not depend on the data, an index may repeat. Its last row then has the total, and the others
    are zero. The last write wins, so assigning them gives what adding them does.
    """

    indices: Array
    rows: Array
    length: int

    @property
    def shape(self) -> Shape:
        return (self.length, *self.rows.shape[1:])

    @property
    def is_last(self) -> Array:
        """For each index, whether no later one names the same row."""
        return last_occurrence(self.indices, length=self.length) == np.arange(len(self.indices))


class Expanded(NamedTuple):
    """A table's whole gradient, and for each row whether it was looked up, which a gradient of zero does not tell."""

    array: Array
    looked_up: Array


OF_A_TABLE = (RowGradient, Expanded)


def from_lookups(lookups: Sequence[tuple[Array, Array]], table: Array) -> RowGradient | Expanded:
    """The sum of these cotangents of `table[indices]`, each given with its indices. It shares no memory with them."""
    length, *row = table.shape
    flat = [(reshaped(g, (size_of(i), *row)), reshaped(cast(i, np.intp), (size_of(i),))) for g, i in lookups]
    rows, indices = flat[0] if len(flat) == 1 else map(np.concatenate, zip(*flat))
    rows = cast(rows, table.dtype, copy=False)
    if len(indices) > _LARGEST_SHARE * length:
        return _expand(indices, rows, length)
    return RowGradient(indices, _summed_at(last_occurrence(indices, length=length), rows), length)


def _summed_at(last: Array, rows: Array) -> Array:
    """`scatter(rows, last)`. In a large table few rows repeat, and it is quicker to copy all and then mend those."""
    if type(last) is not np.ndarray or type(rows) is not np.ndarray:
        return scatter(rows, last, shape=rows.shape)
    (earlier,) = (last != np.arange(len(last))).nonzero()
    if 16 * len(earlier) > len(last):
        return scatter(rows, last, shape=rows.shape)
    summed = rows.copy()
    if len(earlier):
        later = last[earlier]
        summed[earlier] = summed[later] = 0
        add_at(summed, rows[earlier], later, in_place=True)
        summed[later] += rows[later]
    return summed


def no_rows(table: Array) -> RowGradient:
    return RowGradient(np.zeros(0, np.intp), np.zeros((0, *table.shape[1:]), table.dtype), len(table))


def has_no_rows(gradient: Any) -> bool:
    return type(gradient) is RowGradient and not len(gradient.indices)


def _expand(indices: Array, rows: Array, length: int) -> Expanded:
    array = scatter(rows, indices, shape=(length, *rows.shape[1:]))
    return Expanded(array, put(np.zeros(length, bool), np.True_, indices))


def expanded(gradient: Any) -> Any:
    return _expand(*gradient) if type(gradient) is RowGradient else gradient


def as_array(gradient: Any) -> Array:
    return expanded(gradient).array if type(gradient) in OF_A_TABLE else gradient


def added(a: Any, b: Any) -> Any:
    """The sum of two gradients of any form, which may be `b` itself. It changes neither."""
    if type(a) not in OF_A_TABLE and type(b) not in OF_A_TABLE:
        return a + b
    if type(a) is type(b) is RowGradient:
        both = [(a.rows, a.indices), (b.rows, b.indices)]
        return b if has_no_rows(a) else from_lookups(both, shape_only(b.shape, b.rows.dtype))
    if type(a) is RowGradient:
        a, b = b, a
    if type(b) is RowGradient:
        marks = a.looked_up if type(a) is Expanded else np.zeros(b.length, bool)
        return Expanded(add_at(as_array(a), b.rows, b.indices), put(marks, np.True_, b.indices))
    masks = [each.looked_up for each in (a, b) if type(each) is Expanded]
    return Expanded(as_array(a) + as_array(b), masks[0] | masks[-1])


def map_arrays(function: Callable[[Any], Any], gradient: Any) -> Any:
    """A gradient of the same form, with `function` applied to each array in it."""
    if type(gradient) in OF_A_TABLE:
        return type(gradient)(function(gradient[0]), function(gradient[1]), *gradient[2:])
    return function(gradient)


def form_of(gradient: Any, once_expanded: bool) -> object:
    """The same for gradients that hold the same kinds of array, in the same shapes."""
    return gradient.rows.shape if type(gradient) is RowGradient and not once_expanded else type(gradient) in OF_A_TABLE
