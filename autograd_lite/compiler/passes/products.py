"""Plans a matrix product. Its kernel loads vectors along the rows of the right operand, which must be contiguous.

before:  a @ b.T
after:   a @ copy(b.T), or (b @ copy(a.T)).T, whichever takes fewer cycles
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from ...ops.op import Shape
from ...ops.products import matmul
from ..target import Machine
from .buffers import View, contiguous
from .kernels import Call
from .layout import Layout

_CYCLES_TO_TRANSPOSE = 0.25  # for each element
_LARGE = 256 << 10  # bytes of an operand that is worth putting in a better order
_CROWDED_STRIDE = 1 << 10  # rows a multiple of this apart compete for the same few lines of cache
_WORTH_COPYING = 96  # uses of each element


def add_product(
    layout: Layout, machine: Machine, a: View, b: View, shape: Shape, wanted: Shape | None, uses: Sequence[int]
) -> View:
    """Add the kernels for a @ b, and return its view.

    `wanted` is the order that its user needs, if known. `uses` counts the products that read each operand.
    """
    straight = tuple(range(len(shape)))
    transposed = (*straight[:-2], straight[-1], straight[-2])

    def cycles(right: View, order: Shape, right_uses: int) -> float:
        inner, columns = right.shape[-2:]
        multiplying = math.prod(shape) // columns * inner * machine.vectors(columns, right.dtype) / 2
        is_ready = right.has_contiguous_rows or layout.has_copy_in_c_order(right)
        copied_before = 0 if is_ready else right.size / right_uses
        copied_after = 0 if wanted in (None, order) else math.prod(shape)
        return multiplying + _CYCLES_TO_TRANSPOSE * (copied_before + copied_after)

    if cycles(b, straight, uses[1]) <= cycles(a.mT, transposed, uses[0]):
        return _add_kernels(layout, machine, a, b, contiguous(shape, a.dtype))
    return _add_kernels(layout, machine, b.mT, a.mT, contiguous(shape, a.dtype, order=transposed).mT).mT


def _add_kernels(layout: Layout, machine: Machine, left: View, right: View, result: View) -> View:
    (rows, inner), columns, width = left.shape[-2:], right.shape[-1], machine.tile_columns(right.dtype)
    if columns >= _WORTH_COPYING * 4 and _is_crowded(left.strides[-1], inner) and left.nbytes > _LARGE:
        left = layout.in_order(left)
    is_large = len(result.shape) == 2 and columns > width and rows >= _WORTH_COPYING and right.nbytes > _LARGE
    is_slow_to_read = not right.has_contiguous_rows or _is_crowded(right.strides[-2], inner)
    if is_large and is_slow_to_read:  # copy it in panels one tile wide, which the kernel reads from start to end
        for source, target in zip(_panels(right, width), _panels(result, width)):
            layout.kernels.append(Call(matmul, [left, layout.in_order(source)], target))
    else:
        right = right if right.has_contiguous_rows else layout.in_order(right)
        layout.kernels.append(Call(matmul, [left, right], result))
    return result


def _is_crowded(stride: int, count: int) -> bool:
    return stride != 0 and stride % _CROWDED_STRIDE == 0 and count >= 64


def _panels(matrix: View, width: int) -> Iterator[View]:
    """The matrix as a stack of panels of `width` columns, and then any columns that are left, as a stack of one."""
    (rows, columns), (down, across) = matrix.shape, matrix.strides
    count, rest = divmod(columns, width)
    yield matrix._replace(shape=(count, rows, width), strides=(width * across, down, across))
    if rest:
        offset = matrix.offset + count * width * across
        yield matrix._replace(offset=offset, shape=(1, rows, rest), strides=(rest * across, down, across))
