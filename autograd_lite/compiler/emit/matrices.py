"""Kernels that keep a tile of a matrix in registers: the product and the transpose."""

from __future__ import annotations

from collections.abc import Callable

from ..kernels import Call
from ..memory import View
from .builder import Axis, Code, Dtype, Vector, merged_axes


def emit_matmul(code: Code, call: Call, pointer_to: Callable[[View], str]) -> None:
    """Each step of the inner loop adds one column of the left operand times one row of the right to the tile."""
    c = call.result
    a, b = (view.broadcast(c.shape[:-2] + view.shape[-2:]) for view in call.args)
    dtype, width = c.dtype, code.machine.lanes(c.dtype)
    rows = Axis(c.shape[-2], (a.strides[-2], 0, c.strides[-2]))
    columns = Axis(c.shape[-1], (0, b.strides[-1], dtype.itemsize))
    inner = Axis(a.shape[-1], (a.strides[-1], b.strides[-2], 0))

    height = code.machine.tile_rows(rows.length, columns.length, dtype)

    def tile(pointers: list[str], tile_rows: int, tile_columns: int) -> None:
        pieces = [(start, min(width, tile_columns - start)) for start in range(0, tile_columns, width)]
        lanes = 1 << (pieces[0][1] - 1).bit_length()

        def step(at: list[str], sums: list[Vector]) -> list[Vector]:
            right = [
                code.load(code.offset(at[1], start * b.strides[-1]), dtype, count, b.strides[-1]).resize(lanes)
                for start, count in pieces
            ]
            updated: list[Vector] = []
            for row in range(tile_rows):
                left = code.load(code.offset(at[0], row * a.strides[-2]), dtype, lanes, stride=0)
                updated += [left.multiply_add(each, sums[len(updated) + i]) for i, each in enumerate(right)]
            return updated

        sums = iter(code.nest([inner], pointers, step, [code.constant(0, dtype, lanes)] * (tile_rows * len(pieces))))
        for row in range(tile_rows):
            for start, count in pieces:
                code.store(
                    code.offset(pointers[2], row * c.strides[-2] + start * dtype.itemsize), next(sums).resize(count)
                )

    def panel(pointers: list[str], tile_columns: int) -> None:
        code.blocks(rows, height, pointers, lambda at, tile_rows: tile(at, tile_rows, tile_columns))

    batch = merged_axes(c.shape[:-2], [view.strides[:-2] for view in (a, b, c)])
    code.each(
        batch,
        [pointer_to(view) for view in (a, b, c)],
        lambda at: code.blocks(columns, code.machine.panel(dtype), at, panel),
    )


def emit_transpose(code: Code, pointers: list[str], rows: Axis, columns: Axis, dtype: Dtype) -> None:
    """A copy whose source is contiguous along `columns`, and whose target is along `rows`."""
    size = min(8, code.machine.lanes(dtype))
    low = [lane // 2 + lane % 2 * size for lane in range(size)]
    high = [pick + size // 2 for pick in low]

    def tile(at: list[str], tile_rows: int, tile_columns: int) -> None:
        loaded = [code.load(code.offset(at[0], row * rows.strides[0]), dtype, tile_columns) for row in range(tile_rows)]
        vectors = [each.resize(size) for each in loaded] + [code.constant(0, dtype, size)] * (size - tile_rows)
        for _ in range(size.bit_length() - 1):  # interleaving the two halves log2(size) times transposes
            pairs = zip(vectors[: size // 2], vectors[size // 2 :])
            vectors = [first.shuffle(picks, second) for first, second in pairs for picks in (low, high)]
        for column in range(tile_columns):
            code.store(code.offset(at[1], column * columns.strides[1]), vectors[column].resize(tile_rows))

    def strip(at: list[str], tile_rows: int) -> None:
        code.blocks(columns, size, at, lambda corner, tile_columns: tile(corner, tile_rows, tile_columns))

    code.blocks(rows, size, pointers, strip)
