"""Kernels for indexing by arrays. An index that is out of range stops the call."""

from __future__ import annotations

import numpy as np

from ....ops import indexing
from ...passes.buffers import Axis, merged_axes
from ...passes.kernels import Call
from ...target import INT64
from .builder import Code, PointerTo

_LARGEST_CACHED_TABLE, _CACHE_LINE, _MOST_PREFETCHED = 4 << 20, 64, 512  # in bytes
_ROWS_AT_ONCE = 64


def emit_lookup(code: Code, call: Call, pointer_to: PointerTo) -> None:
    """gather copies rows out of a table, put copies them in, and the others add them. Each index is checked first."""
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
            code.store(at[0], entry + code.load(at[1], table.dtype, lanes, across.strides[1]), across.strides[0])

    def row(pointers: list[str]) -> None:
        entry = table_pointer
        for pointer, length, stride in zip(pointers[1:], table.shape, table.strides):
            index = code.load(pointer, INT64)
            index = (index < 0).choose(index + length, index)
            code.fail_unless((index >= 0) & (index < length))
            entry = code.offset(entry, stride, index)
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
