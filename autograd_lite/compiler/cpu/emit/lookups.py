"""Kernels for indexing by arrays. An index that is out of range stops the call."""

from __future__ import annotations

import numpy as np

from ....ops import indexing
from ...passes.buffers import Axis, merged_axes
from ...passes.kernels import Call
from ...target import INT64, Dtype
from .builder import Code, PointerTo, Vector
from .elementwise import apply

_LARGEST_CACHED_TABLE, _CACHE_LINE, _MOST_PREFETCHED = 4 << 20, 64, 512  # in bytes
_ROWS_AT_ONCE = 64


def _checked_index(code: Code, pointer: str, length: int, dtype: Dtype = INT64) -> Vector:
    index = code.load(pointer, dtype).astype(INT64)
    index = (index < 0).choose(index + length, index)
    code.fail_unless((index >= 0) & (index < length))
    return index


def emit_sparse_product(code: Code, call: Call, pointer_to: PointerTo) -> None:
    """For each entry of the sparse matrix, `result[row] += entry * x[column]`."""
    x, entries, rows, columns, result = call.views()
    across, dtype = Axis(x.shape[1], (x.strides[1], result.strides[1])), result.dtype
    source, target = pointer_to(x), pointer_to(result)

    def one_entry(pointers: list[str]) -> None:
        def add(at: list[str], lanes: int) -> None:
            term, total = (code.load(pointer, dtype, lanes, stride) for pointer, stride in zip(at, across.strides))
            code.store(at[1], term.multiply_add(entry.resize(lanes), total), across.strides[1])

        entry = code.load(pointers[0], dtype)
        row = code.offset(target, result.strides[0], _checked_index(code, pointers[1], result.shape[0], rows.dtype))
        column = code.offset(source, x.strides[0], _checked_index(code, pointers[2], x.shape[0], columns.dtype))
        code.blocks(across, code.machine.lanes(dtype), [column, row], add)

    matrix = entries, rows, columns
    along = Axis(entries.size, tuple(view.strides[0] for view in matrix))
    code.each([along], list(map(pointer_to, matrix)), one_entry)


def emit_lookup(code: Code, call: Call, pointer_to: PointerTo) -> None:
    """gather copies rows out of a table, put copies them in, and the others combine them. Indices are checked."""
    gathering = call.op is indexing.gather
    table, rows = (call.args[0], call.result) if gathering else (call.result, call.args[0])
    depth = len(call.args) - 1
    shape = np.broadcast_shapes(*(view.shape for view in call.args[1:]))
    indices = [view.broadcast(shape) for view in call.args[1:]]
    rows = rows.broadcast(shape + table.shape[depth:])
    row_axes = merged_axes(table.shape[depth:], [table.strides[depth:], rows.strides[len(shape) :]])
    *outer, across = row_axes or [Axis(1, (0, 0))]

    def move(at: list[str], lanes: int) -> None:
        entry = code.load(at[0], table.dtype, lanes, across.strides[0])
        if gathering:
            code.store(at[1], entry, across.strides[1])
        elif call.op is indexing.put:
            code.store(at[0], code.load(at[1], table.dtype, lanes, across.strides[1]), across.strides[0])
        else:
            combining = "add" if call.op is indexing.scatter else call.op.name.removesuffix("_at")
            part = code.load(at[1], table.dtype, lanes, across.strides[1])
            code.store(at[0], apply(combining, entry, part), across.strides[0])

    def row(pointers: list[str]) -> None:
        entry = table_pointer
        for pointer, length, stride in zip(pointers[1:], table.shape, table.strides):
            entry = code.offset(entry, stride, _checked_index(code, pointer, length))
        width = code.machine.lanes(table.dtype)
        code.each(outer, [entry, pointers[0]], lambda at: code.blocks(across, width, at, move))

    table_pointer = pointer_to(table)
    axes = merged_axes(shape, [view.strides[: len(shape)] for view in (rows, *indices)])
    pointers = [pointer_to(view) for view in (rows, *indices)]
    if not (gathering and len(axes) == depth == 1 and table.is_contiguous and table.nbytes > _LARGEST_CACHED_TABLE):
        return code.each(axes, pointers, row)

    def prefetch(at: list[str]) -> None:
        entry = code.offset(table_pointer, table.strides[0], code.load(at[1], INT64))  # a wrong address does no harm
        for line in range(0, min(table.strides[0] + _CACHE_LINE - 1, _MOST_PREFETCHED), _CACHE_LINE):
            arguments = [f"ptr {code.offset(entry, line)}", "i32 0", "i32 2", "i32 1"]  # to read, to L2, as data
            code.lines.append(code.external("llvm.prefetch.p0", "void", arguments))

    def block(at: list[str], count: int) -> None:
        """Asks for all its rows first, so that the waits for memory overlap."""
        for body in prefetch, row:
            code.each([axes[0]._replace(length=count)], at, body)

    return code.blocks(axes[0], _ROWS_AT_ONCE, pointers, block)
