"""Reads Python's objects from machine code, so that a call costs a few nanoseconds for each array."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from ....support import object_layout as layout
from ....support.native import python_function
from ...ir import Variable
from ...passes.buffers import Axis, View
from ...passes.kernels import Schedule
from ...target import BYTE, INT32, INT64
from .builder import Code, Vector

IN_USE = 2  # plus the place of an allocation: what a call returns if an earlier call's result there is still in use

# The byte offsets of the columns in a row of `_table`.
_KIND, _SCALAR_KIND, _NEEDED_FLAGS, _BYTES, _RANK, _SHAPE = range(0, 48, 8)


def emit_builtin(code: Code, name: str, checks: str | None, work: str) -> None:
    """A function in CPython's own convention. It checks its arguments, and then works without the GIL."""

    def python(function: str, result: str, argument: str = "") -> str:
        return f"call {result} {code.address(python_function(function))}({argument})"

    def give(status: Vector) -> str:
        return f"ret ptr {code.assign(python('PyLong_FromSsize_t', 'ptr', str(status.astype(INT64))))}"

    if checks is not None:
        status = code.value(code.external(checks, "i32", ["ptr %objects"]), INT32)
        with code.only_if(status.differs(0)):
            code.lines.append(give(status))
            code.begin_block("unreachable")
    state = code.assign(python("PyEval_SaveThread", "ptr"))
    status = code.value(f"call i32 @{work}(ptr %objects)", INT32)
    code.lines.append(python("PyEval_RestoreThread", "void", f"ptr {state}"))
    code.lines += [give(status), f"; {name}"]  # two entry points are never merged
    code.module.define(code, "ptr", ["ptr %self", "ptr %objects"], name)


def _item(code: Code, slot: int) -> str:
    return code.load_pointer("%objects", layout.FIRST_ITEM + 8 * slot)


def data_pointer(code: Code, slot: int, is_array: bool) -> str:
    item = _item(code, slot)
    return code.load_pointer(item, layout.DATA) if is_array else code.offset(item, layout.DATA)


def row_for(schedule: Schedule, view: View) -> tuple[int, int, int]:
    """Which object holds a view, whether that is an array, and the offset there. For a constant: -1, 0, its address."""
    buffer, inputs = view.buffer, schedule.program.inputs
    if buffer.constant is not None:
        return -1, 0, buffer.constant.ctypes.data + view.offset
    slot = len(inputs) + len(schedule.allocations) if buffer.slot is None else buffer.slot
    return slot, slot >= len(inputs) or inputs[slot].kind is np.ndarray, buffer.start + view.offset


def pointer_in_row(code: Code, row: str) -> str:
    """The same as `data_pointer`, for a row that is read when the code runs."""
    slot, is_array, offset = (_field(code, row, 8 * column) for column in range(3))
    place = code.offset(code.offset("%objects", layout.FIRST_ITEM), 8, (slot < 0).choose(0, slot))
    inside = _field(code, place, 0) + layout.DATA
    # Every object is large enough to have something at this place, so reading it is harmless.
    data = is_array.differs(0).choose(_field(code, code.assign(f"inttoptr {inside} to ptr"), 0), inside)
    return code.assign(f"inttoptr {(slot < 0).choose(0, data) + offset} to ptr")


def _field(code: Code, pointer: str, offset: int, dtype: np.dtype[np.generic] = INT64) -> Vector:
    return code.load(code.offset(pointer, offset), dtype)


def _is_ndarray(code: Code, kind: Vector) -> Vector:
    return kind.equals(code.value(f"ptrtoint ptr {code.address(id(np.ndarray))} to i64", INT64))


def _has_holders(code: Code, item: str, count: int) -> Vector:
    """Whether an object has just so many references. On a free-threaded Python, one thread must have made them all."""
    is_right = _field(code, item, layout.REFERENCE_COUNT, INT32).equals(count)
    if layout.SHARED_COUNT is None:
        return is_right
    return is_right & (_field(code, item, layout.SHARED_COUNT) >> 2).equals(0)


def _table(schedule: Schedule) -> np.ndarray:
    """A row for each input and allocation: type, scalar type, flags, bytes, rank, shape, and last a status."""
    program, allocated = schedule.program, [Variable(shape, dtype) for shape, dtype in schedule.allocations]
    arrays, written = [*program.inputs, *allocated], {*program.updates, *allocated}
    rows = np.zeros((len(arrays), 6 + max((each.ndim for each in arrays), default=0)), np.int64)
    for row, each in zip(rows, arrays):
        flags = layout.C_CONTIGUOUS | layout.WRITEABLE * (each in written)
        fields = [id(each.kind), id(each.dtype.type), flags, each.size * each.dtype.itemsize, each.ndim, *each.shape]
        row[: len(fields)] = fields
    rows[len(program.inputs) :, -1] = IN_USE + np.arange(len(allocated))
    return rows


def emit_input_checks(code: Code, schedule: Schedule, arguments: set[Variable]) -> None:
    """Stop unless each input is what was recorded, no argument overlaps what is written, and the outputs are free."""
    program, table = schedule.program, _table(schedule)
    inputs, rows, most_axes = len(program.inputs), code.table(table), table.shape[1] - 6

    def for_each(start: int, stop: int, body: Callable[[list[str]], None]) -> None:
        first = [code.offset("%objects", layout.FIRST_ITEM + 8 * start), code.offset(rows, start * table.strides[0])]
        code.each([Axis(stop - start, (8, table.strides[0]))], first, body)

    def check_output(pointers: list[str]) -> None:
        item, status = code.load_pointer(pointers[0], 0), _field(code, pointers[1], table.strides[0] - 8, INT32)
        is_free = _has_holders(code, item, layout.HOLDERS_OF_A_FREE_ARRAY)
        code.fail_unless(is_free & _field(code, item, layout.WEAK_REFERENCES).equals(0), status)
        with code.only_if(_field(code, item, layout.BASE).differs(0)):  # a view of it would refer to its base
            base = code.load_pointer(item, layout.BASE)
            code.fail_unless(_has_holders(code, base, 1), status)
        _check_layout(code, pointers, most_axes, status)

    for_each(0, inputs, lambda pointers: _check_layout(code, pointers, most_axes))
    for_each(inputs, len(table), check_output)
    for slot, argument in enumerate(program.inputs):
        if argument in arguments and argument.kind is np.ndarray and program.updates:
            for_each(0, inputs, partial(_check_apart, code, slot=slot, own_row=table[slot]))


def _check_layout(code: Code, pointers: list[str], most_axes: int, status: Vector | None = None) -> None:
    item, row = code.load_pointer(pointers[0], 0), pointers[1]
    kind = _field(code, row, _KIND)
    code.fail_unless(_field(code, item, layout.TYPE).equals(kind), status)
    with code.only_if(_is_ndarray(code, kind)):
        dtype = code.load_pointer(item, layout.DTYPE)
        flags, ndim = _field(code, row, _NEEDED_FLAGS), _field(code, row, _RANK)
        code.fail_unless(
            _field(code, dtype, layout.SCALAR_TYPE).equals(_field(code, row, _SCALAR_KIND))
            & _field(code, dtype, layout.BYTE_ORDER, BYTE).differs(layout.SWAPPED)
            & (_field(code, item, layout.FLAGS, INT32).astype(INT64) & flags).equals(flags)
            & _field(code, item, layout.NDIM, INT32).astype(INT64).equals(ndim),
            status,
        )
        lengths = code.load_pointer(item, layout.DIMENSIONS)
        for axis in range(most_axes):
            with code.only_if(ndim > axis):
                code.fail_unless(_field(code, lengths, 8 * axis).equals(_field(code, row, _SHAPE + 8 * axis)), status)


def _check_apart(code: Code, pointers: list[str], slot: int, own_row: np.ndarray) -> None:
    """Stop if the argument in `slot` shares memory with another input, and either of them is written to."""
    row, (_, _, own_flags, own_bytes, *_) = pointers[1], own_row.tolist()
    own_place = code.offset("%objects", layout.FIRST_ITEM + 8 * slot)
    is_other = code.value(f"icmp ne ptr {pointers[0]}, {own_place}", np.dtype(bool))
    either_written = ((_field(code, row, _NEEDED_FLAGS) | own_flags) & layout.WRITEABLE).differs(0)
    with code.only_if(is_other & either_written & _is_ndarray(code, _field(code, row, _KIND))):
        mine = _field(code, _item(code, slot), layout.DATA)
        theirs = _field(code, code.load_pointer(pointers[0], 0), layout.DATA)
        code.fail_unless((mine + own_bytes <= theirs) | (theirs + _field(code, row, _BYTES) <= mine))
