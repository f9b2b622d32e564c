"""Plans a matrix product: along which side of the result the vectors run, and which operand is copied first."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...ops import products
from ...ops.op import Shape
from ..target import Machine
from .buffers import View, contiguous
from .kernels import Call
from .layout import Placement

_CYCLES_TO_TRANSPOSE = 0.25  # for each element
_LARGE = 256 << 10  # bytes of an operand that is worth putting in a better order
_CROWDED_STRIDE = 1 << 10  # rows a multiple of this apart compete for the same few lines of cache
_WORTH_COPYING = 96  # uses of each element


def add_product(
    placement: Placement, machine: Machine, a: View, b: View, shape: Shape, wanted: Shape | None, uses: Sequence[int]
) -> View:
    """Add the kernels for a @ b, and return its view.

    `wanted` is the order that its user needs, if known. `uses` counts the products that share each operand.
    """
    straight = tuple(range(len(shape)))
    # The transposed product has the vectors run down the columns.
    choices = {straight: (a, b), _swapped(straight): (b.mT, a.mT)}

    def cycles(order: Shape) -> float:
        left, right = choices[order]
        inner, columns = right.shape[-2:]
        multiplying = math.prod(shape) // columns * inner * machine.vectors(columns, right.dtype) / 2
        is_ready = _has_rows(right) or placement.has_copy(right, tuple(range(len(right.shape))))
        transposed = (0 if is_ready else right.size / uses[order == straight]) + (
            math.prod(shape) if wanted not in (None, order) else 0
        )
        return multiplying + _CYCLES_TO_TRANSPOSE * transposed

    order = min(choices, key=cycles)
    result = contiguous(shape, a.dtype, order=order)
    _add_kernels(placement, machine, *choices[order], result if order == straight else result.mT)
    return result


def _swapped(order: Shape) -> Shape:
    return (*order[:-2], order[-1], order[-2])


def _has_rows(x: View) -> bool:
    return x.strides[-1] in (0, x.dtype.itemsize)


def _add_kernels(placement: Placement, machine: Machine, left: View, right: View, result: View) -> None:
    (rows, inner), columns, width = left.shape[-2:], right.shape[-1], machine.tile_columns(right.dtype)
    if columns >= _WORTH_COPYING * 4 and _is_crowded(left.strides[-1], inner) and left.nbytes > _LARGE:
        left = placement.in_order(left, tuple(range(len(left.shape))))
    is_large = len(result.shape) == 2 and columns > width and rows >= _WORTH_COPYING and right.nbytes > _LARGE
    if not (is_large and (not _has_rows(right) or _is_crowded(right.strides[-2], inner))):
        right = right if _has_rows(right) else placement.in_order(right, tuple(range(len(right.shape))))
        placement.kernels.append(Call(products.matmul, [left, right], result))
        return
    # A copy in panels, each of which the kernel reads from start to end.
    done = 0
    for count, length in ((columns // width, width), (1, columns % width)):
        if count * length:
            source, target = (_panels(each, done, count, length) for each in (right, result))
            placement.kernels.append(Call(products.matmul, [left, placement.in_order(source, (0, 1, 2))], target))
            done += count * length


def _is_crowded(stride: int, count: int) -> bool:
    return stride != 0 and stride % _CROWDED_STRIDE == 0 and count >= 64


def _panels(matrix: View, start: int, count: int, length: int) -> View:
    down, across = matrix.strides
    shape, strides = (count, matrix.shape[0], length), (length * across, down, across)
    return View(matrix.buffer, matrix.offset + start * across, shape, strides, matrix.dtype)
