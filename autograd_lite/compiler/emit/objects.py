"""Reads Python's objects from machine code, so that a call costs a few nanoseconds for each array.

It relies only on layouts that NumPy's and CPython's C interfaces expose to extension modules.
"""

from __future__ import annotations

import numpy as np

from ..program import Program, Variable
from .builder import BYTE, INT32, INT64, Axis, Code, Vector

_HEADER = object.__basicsize__
_TYPE = _HEADER - 8
_FIRST_ITEM = tuple.__basicsize__
# PyArrayObject_fields. A float or a NumPy scalar holds its number where an array holds its data pointer.
_DATA, _NDIM, _DIMENSIONS, _DESCRIPTION, _FLAGS = (_HEADER + offset for offset in (0, 8, 16, 40, 48))
_SCALAR_TYPE, _BYTE_ORDER = _HEADER, _HEADER + 10  # PyArray_Descr
_C_CONTIGUOUS, _WRITEABLE = 0x1, 0x400
_SWAPPED = ord(">" if np.little_endian else "<")


def _item(code: Code, slot: int) -> str:
    return code.load_pointer("%objects", _FIRST_ITEM + 8 * slot)


def data_pointer(code: Code, slot: int, is_array: bool) -> str:
    item = _item(code, slot)
    return code.load_pointer(item, _DATA) if is_array else code.offset(item, _DATA)


def _field(code: Code, pointer: str, offset: int, dtype: np.dtype[np.generic] = INT64) -> Vector:
    return code.load(code.offset(pointer, offset), dtype)


def input_table(program: Program) -> np.ndarray:
    """A row for each input: its type, and for an array its scalar type, flags, size in bytes, rank and shape."""
    rows = np.zeros((len(program.inputs), 5 + max((each.ndim for each in program.inputs), default=0)), np.int64)
    for row, each in zip(rows, program.inputs):
        flags = _C_CONTIGUOUS | _WRITEABLE * (each in program.updates)
        fields = [id(each.kind), id(each.dtype.type), flags, each.size * each.dtype.itemsize, each.ndim, *each.shape]
        row[: len(fields)] = fields
    return rows


def emit_input_checks(code: Code, program: Program, table: np.ndarray, arguments: set[Variable]) -> None:
    """Fail unless each input is what was recorded, and no argument shares memory with something that is written."""

    def check(pointers: list[str]) -> None:
        item, row = code.load_pointer(pointers[0], 0), pointers[1]
        kind = _field(code, row, 0)
        code.fail_unless(_field(code, item, _TYPE).equals(kind))
        with code.only_if(kind.equals(id(np.ndarray))):
            description, flags, ndim = (
                code.load_pointer(item, _DESCRIPTION),
                _field(code, row, 16),
                _field(code, row, 32),
            )
            code.fail_unless(
                _field(code, description, _SCALAR_TYPE).equals(_field(code, row, 8))
                & _field(code, description, _BYTE_ORDER, BYTE).differs(_SWAPPED)
                & (_field(code, item, _FLAGS, INT32).astype(INT64) & flags).equals(flags)
                & _field(code, item, _NDIM, INT32).astype(INT64).equals(ndim)
            )
            lengths = code.load_pointer(item, _DIMENSIONS)
            for axis in range(table.shape[1] - 5):
                with code.only_if(ndim > axis):
                    code.fail_unless(_field(code, lengths, 8 * axis).equals(_field(code, row, 40 + 8 * axis)))

    def for_each_input(body: object) -> None:
        first = [code.offset("%objects", _FIRST_ITEM), code.address(table.ctypes.data)]
        code.each([Axis(len(table), (8, table.strides[0]))], first, body)  # type: ignore[arg-type]

    for_each_input(check)
    for slot, argument in enumerate(program.inputs):
        if argument in arguments and argument.kind is np.ndarray and program.updates:
            for_each_input(lambda at, slot=slot: _check_apart(code, at, slot, table[slot]))


def _check_apart(code: Code, pointers: list[str], slot: int, own_row: np.ndarray) -> None:
    row = pointers[1]
    is_other = code.value(
        f"icmp ne ptr {pointers[0]}, {code.offset('%objects', _FIRST_ITEM + 8 * slot)}", np.dtype(bool)
    )
    either_written = ((_field(code, row, 16) | int(own_row[2])) & _WRITEABLE).differs(0)
    with code.only_if(is_other & either_written & _field(code, row, 0).equals(id(np.ndarray))):
        mine, theirs = (_field(code, _item(code, slot), _DATA), _field(code, code.load_pointer(pointers[0], 0), _DATA))
        code.fail_unless((mine + int(own_row[3]) <= theirs) | (theirs + _field(code, row, 24) <= mine))
