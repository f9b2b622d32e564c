"""Kernels for indexing by arrays. An index that is out of range stops the call."""

from __future__ import annotations

import numpy as np

from ....ops import indexing
from ...passes.buffers import Axis, merged_axes
from ...passes.kernels import Call
from ...target import INT64
from .builder import Code, PointerTo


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
    code.each(axes, [pointer_to(view) for view in (rows, *indices)], row)
