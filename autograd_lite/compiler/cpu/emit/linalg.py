"""Kernels that factor matrices and solve with the factors. Each copies an operand into its result, and works there.

All rest on forward substitution, `x[i] = (x[i] - t[i, :i] @ x[:i]) / t[i, i]`, done for a panel of columns at a time
and a few rows at once, in registers. Back substitution is the same on a matrix that is read from its last element.
In the factorisations `t` is the part of the result that is already known.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ....ops.op import BOOL, FLOAT64, Op
from ...passes import linalg
from ...passes.buffers import Axis, View, merged_axes
from ...passes.kernels import Call
from ...target import INT64, Dtype
from . import mathematics
from .builder import Code, PointerTo, Vector
from .matrices import emit_transpose

Index = int | Vector  # known now, or only when the code runs
_HEIGHT = 4  # rows in a tile. A panel's width is a multiple of it
_UNROLLED = 4  # the loops over a matrix of up to this size are written out
_ROUNDING = 64 * float(np.finfo(np.float64).eps)  # a pivot below this share of what it was computed from may be 0


def _number(code: Code, index: Index) -> Vector:
    return index if isinstance(index, Vector) else code.constant(index, INT64)


def _range(
    code: Code, start: Index, stop: Index, step: int = 1, carried: list[Vector] | None = None
) -> Iterator[Index]:
    """The body of `for i in _range(...)` becomes that of a loop in the machine code.

    It may replace the items of `carried`, which are the variables that one pass hands to the next.
    """
    if isinstance(start, int) and isinstance(stop, int) and stop <= max(_UNROLLED, start + step):
        yield from range(start, stop, step)
        return
    carried = [] if carried is None else carried
    starts, before, label = [_number(code, start), *carried], code.block, f"for{len(code.lines)}"
    index, *current = (Vector(code, f"%{label}.{i}", each.dtype, each.lanes) for i, each in enumerate(starts))
    code.lines.append(f"br label %{label}")
    code.begin_block(label)
    phis = len(code.lines)
    code.lines.append(f"br {index < stop}, label %{label}.body, label %{label}.end")
    code.begin_block(f"{label}.body")
    carried[:] = current
    yield index
    code.lines[phis:phis] = [
        f"{now.name} = phi {now.type} [{first.name}, %{before}], [{then.name}, %{code.block}]"
        for now, first, then in zip([index, *current], starts, [index + step, *carried], strict=True)
    ]
    code.lines.append(f"br label %{label}")
    code.begin_block(f"{label}.end")
    carried[:] = current


def _blocks(code: Code, start: Index, stop: Index, size: int) -> Iterator[tuple[Index, int]]:
    """The start and length of each block. The bounds are multiples of `size`, but a known `stop` need not be."""
    rest = stop % size if isinstance(stop, int) else 0
    whole = stop - rest if rest else stop
    for index in _range(code, start, whole, size):
        yield index, size
    if rest and not (isinstance(start, int) and isinstance(whole, int) and start > whole):
        yield whole, rest


@dataclass(frozen=True)
class Matrix:
    """A matrix in memory. `down` and `across` are its strides."""

    code: Code
    pointer: str
    rows: int
    columns: int
    down: int
    across: int
    dtype: Dtype

    @staticmethod
    def of(code: Code, pointer: str, view: View) -> Matrix:
        (rows, columns), (down, across) = view.shape[-2:], view.strides[-2:]
        return Matrix(code, pointer, rows, columns, down, across, view.dtype)

    @property
    def T(self) -> Matrix:
        return replace(self, rows=self.columns, columns=self.rows, down=self.across, across=self.down)

    def upside_down(self) -> Matrix:
        return replace(self, pointer=self._at(self.rows - 1, 0), down=-self.down)

    def panels(self) -> Iterator[tuple[Index, int]]:
        """The first column and the width of each. Two vectors in each row of a tile keep the multipliers busy."""
        return _blocks(self.code, 0, self.columns, 2 * self.code.machine.lanes(self.dtype))

    def _at(self, row: Index, column: Index) -> str:
        pointer, code = self.pointer, self.code
        for i, stride in ((row, self.down), (column, self.across)):
            pointer = code.offset(pointer, i * stride) if isinstance(i, int) else code.offset(pointer, stride, i)
        return pointer

    def load(self, row: Index, column: Index, lanes: int = 1) -> Vector:
        return self.code.load(self._at(row, column), self.dtype, lanes, self.across)

    def store(self, row: Index, column: Index, vector: Vector) -> None:
        self.code.store(self._at(row, column), vector, self.across)

    def copy_from(self, source: Matrix) -> None:
        if source.down == self.dtype.itemsize != source.across and min(source.rows, source.columns) > _UNROLLED:
            rows, columns = (
                Axis(source.columns, (source.across, self.across)),
                Axis(source.rows, (source.down, self.down)),
            )
            emit_transpose(self.code, [source.pointer, self.pointer], rows, columns, self.dtype)
            return
        for row in _range(self.code, 0, source.rows):
            for column, lanes in self.panels():
                self.store(row, column, source.load(row, column, lanes))

    def swap_rows(self, first: Index, second: Index) -> None:
        with self.code.only_if(_number(self.code, first).differs(second)):
            for column, lanes in self.panels():
                one, other = self.load(first, column, lanes), self.load(second, column, lanes)
                self.store(first, column, other)
                self.store(second, column, one)


def _size(x: Vector) -> Vector:
    return x.intrinsic("fabs")


def _around_diagonal(row: Index, column: Index, left: Vector, on: Vector, right: Vector) -> Vector:
    """For the lanes from `column` on: `left` before column `row`, the scalar `on` in it, and `right` after it."""
    code, lanes = left.code, left.lanes
    numbers = "<" + ", ".join(f"i64 {lane}" for lane in range(lanes)) + ">"
    lane, diagonal = (
        Vector(code, numbers if lanes > 1 else "0", INT64, lanes),
        _number(code, row - column).resize(lanes),
    )
    return (lane < diagonal).choose(left, (lane > diagonal).choose(right, on.resize(lanes)))


# Substitution


def _tile(t: Matrix, x: Matrix, row: Index, height: int, column: Index, lanes: int, known: Index) -> list[Vector]:
    """Some rows of a panel of `x - t[:, :known] @ x[:known]`."""
    places = [row + i for i in range(height)]
    rows = [x.load(place, column, lanes) for place in places]
    for k in _range(x.code, 0, known, carried=rows):
        solved = -x.load(k, column, lanes)
        rows[:] = [solved.multiply_add(t.load(place, k).resize(lanes), each) for place, each in zip(places, rows)]
    return rows


def _substitute(
    t: Matrix, x: Matrix, start: Index, stop: Index, column: Index, lanes: int, scale: Callable[[Index, Vector], Vector]
) -> None:
    """Solve for these rows of a panel, given those above. `scale(i, row)` divides by the diagonal."""
    for row, height in _blocks(x.code, start, stop, _HEIGHT):
        rows = _tile(t, x, row, height, column, lanes, known=row)
        for i in range(height):
            for k in range(i):
                rows[i] = (-rows[k]).multiply_add(t.load(row + i, row + k).resize(lanes), rows[i])
            rows[i] = scale(row + i, rows[i])
            x.store(row + i, column, rows[i])


def _over_diagonal(t: Matrix, i: Index, row: Vector) -> Vector:
    return row / t.load(i, i).resize(row.lanes)


def _unscaled(i: Index, row: Vector) -> Vector:
    return row


def _solve_in_place(t: Matrix, x: Matrix, lower: bool, unit_diagonal: bool) -> None:
    if not lower:
        t, x = t.upside_down().T.upside_down().T, x.upside_down()
    for column, lanes in x.panels():
        _substitute(t, x, 0, x.rows, column, lanes, _unscaled if unit_diagonal else partial(_over_diagonal, t))


def _solve_triangular(lower: bool, unit_diagonal: bool, t: Matrix, b: Matrix, x: Matrix) -> None:
    x.copy_from(b)
    _solve_in_place(t, x, lower, unit_diagonal)


# Factorisations


def _cholesky(a: Matrix, u: Matrix) -> None:
    """u.T @ u = a is solved for u as any triangular system is, except that each pivot is a square root."""
    code = u.code

    def over_root(column: Index, i: Index, row: Vector) -> Vector:
        pivot = row if row.lanes == 1 else code.value(f"extractelement {row}, {_number(code, i - column)}", u.dtype)
        code.fail_unless(pivot > _size(a.load(i, i)) * _ROUNDING)
        root = pivot.intrinsic("sqrt")
        return _around_diagonal(i, column, row.like(0), root, row / root.resize(row.lanes))

    u.copy_from(a)
    for column, lanes in u.panels():
        end = column + lanes
        _substitute(u.T, u, 0, column, column, lanes, partial(_over_diagonal, u))
        _substitute(u.T, u, column, end, column, lanes, partial(over_root, column))
        for row in _range(code, end, u.rows):
            u.store(row, column, code.constant(0, u.dtype, lanes))


def _lu(a: Matrix, *others: Matrix) -> None:
    (*of_transpose, factors), code = others, a.code
    factors.copy_from(a)
    is_needed = code.constant(True, BOOL)
    if of_transpose:
        is_needed = _is_asymmetric(a)
        with code.only_if(~is_needed):
            factors.copy_from(of_transpose[0])
    with code.only_if(is_needed):
        _eliminate(factors)


def _is_asymmetric(a: Matrix) -> Vector:
    found = [a.code.constant(False, BOOL)]
    for row in _range(a.code, 0, a.rows, carried=found):
        for column in _range(a.code, 0, row, carried=found):
            found[0] |= a.load(row, column).differs(a.load(column, row))
    return found[0]


def _eliminate(factors: Matrix) -> None:
    """Gaussian elimination with partial pivoting. Each panel first catches up with the panels to its left."""
    code, size = factors.code, factors.columns
    for column, lanes in factors.panels():
        if isinstance(column, Vector) or column > 0:
            _substitute(factors, factors, 0, column, column, lanes, _unscaled)
            for row, height in _blocks(code, column, size, _HEIGHT):
                for i, vector in enumerate(_tile(factors, factors, row, height, column, lanes, known=column)):
                    factors.store(row + i, column, vector)
        for k in _range(code, column, column + lanes):
            chosen = _pivot_row(factors, k)
            factors.store(size, k, chosen.astype(FLOAT64))
            factors.swap_rows(k, chosen)
            pivot, pivot_row = factors.load(k, k), -factors.load(k, column, lanes)
            code.fail_unless(_size(pivot) < np.inf)  # any NaN or infinity in the matrix reaches a pivot
            divisor = pivot.equals(0).choose(1, pivot)  # then all below it is 0 too
            for row in _range(code, k + 1, size):
                old, multiplier = factors.load(row, column, lanes), factors.load(row, k) / divisor
                new = pivot_row.multiply_add(multiplier.resize(lanes), old)
                factors.store(row, column, _around_diagonal(k, column, old, multiplier, new))


def _pivot_row(a: Matrix, k: Index) -> Vector:
    """The first row, from k down, with the largest number in column k."""
    best = [_size(a.load(k, k)), _number(a.code, k)]
    for row in _range(a.code, k + 1, a.columns, carried=best):
        size = _size(a.load(row, k))
        is_larger = size > best[0]
        best[:] = is_larger.choose(size, best[0]), is_larger.choose(row, best[1])
    return best[1]


def _check_pivots(factors: Matrix, unused: Matrix) -> None:
    code = factors.code
    for k in _range(code, 1, factors.columns):
        pivot, is_clear = _size(factors.load(k, k)), [code.constant(True, BOOL)]
        limit = pivot * (1 / _ROUNDING)
        for i in _range(code, 0, k, carried=is_clear):
            is_clear[0] &= _size(factors.load(k, i) * factors.load(i, k)) < limit
        code.fail_unless(is_clear[0] | pivot.equals(0))


def _check_diagonal(a: Matrix, unused: Matrix) -> None:
    for i in _range(a.code, 0, a.columns):
        a.code.fail_unless(a.load(i, i).differs(0))


def _solve(factors: Matrix, b: Matrix, x: Matrix) -> None:
    size = factors.columns
    x.copy_from(b)
    for k in _range(x.code, 0, size - 1):
        x.swap_rows(k, factors.load(size, k).astype(INT64))
    square = replace(factors, rows=size)
    _solve_in_place(square, x, lower=True, unit_diagonal=True)
    _solve_in_place(square, x, lower=False, unit_diagonal=False)


def _log_determinant(factors: Matrix, result: Matrix) -> None:
    code, size = factors.code, factors.columns
    both = [code.constant(1, FLOAT64), code.constant(0, FLOAT64)]
    for k in _range(code, 0, size, carried=both):
        (sign, log), pivot = both, factors.load(k, k)
        flips = (pivot < 0) ^ factors.load(size, k).astype(INT64).differs(k)
        both[:] = pivot.equals(0).choose(0, flips.choose(0 - sign, sign)), log + mathematics.log(_size(pivot))
    for column, number in enumerate(both):
        result.store(0, column, number)


def _for_each_matrix(write: Callable[..., None], code: Code, call: Call, pointer_to: PointerTo) -> None:
    stack = call.result.shape[:-2]
    views = [view.broadcast(stack + view.shape[-2:]) for view in call.views()]

    def body(pointers: list[str]) -> None:
        write(*(Matrix.of(code, pointer, view) for pointer, view in zip(pointers, views)))

    code.each(merged_axes(stack, [view.strides[:-2] for view in views]), list(map(pointer_to, views)), body)


_WRITERS: dict[Op, Callable[..., None]] = {
    linalg.LU: _lu,
    linalg.CHECK_PIVOTS: _check_pivots,
    linalg.CHECK_DIAGONAL: _check_diagonal,
    linalg.SOLVE: _solve,
    linalg.LOG_DETERMINANT: _log_determinant,
    linalg.CHOLESKY: _cholesky,
    **{op: partial(_solve_triangular, lower, unit) for (lower, unit), op in linalg.SOLVE_TRIANGULAR.items()},
}
EMITTERS = {op: partial(_for_each_matrix, write) for op, write in _WRITERS.items()}
