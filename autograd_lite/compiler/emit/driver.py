"""The entry points: each runs a stretch of kernels on a tuple of arrays, and returns 0 or FAILED."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ...ops import indexing, products
from ..memory import View
from ..program import EXPECT, Variable
from ..schedule import Kernel, Loop, Schedule
from .builder import INT32, Code, Machine, Module
from .lookups import emit_expect, emit_lookup
from .loops import emit_loop
from .matrices import emit_matmul
from .objects import data_pointer, emit_input_checks, input_table

_LINES_IN_A_FUNCTION = 2000  # LLVM's time grows faster than a function's length
_EMITTERS = {
    products.matmul: emit_matmul,
    indexing.gather: emit_lookup,
    indexing.scatter: emit_lookup,
    EXPECT: emit_expect,
}


def _emit(code: Code, kernel: Kernel, pointer_to: Callable[[View], str]) -> None:
    if isinstance(kernel, Loop):
        emit_loop(code, kernel, pointer_to)
    else:
        _EMITTERS[kernel.step.op](code, kernel, pointer_to)  # type: ignore[index]


class Driver:
    """Array kernels go to one module, where equal ones are written once. Scalar code goes inline into the other."""

    def __init__(self, schedule: Schedule, machine: Machine) -> None:
        self.schedule = schedule
        self.kernels, self.entries = Module(machine, "kernel"), Module(machine, "part")
        self.table = input_table(schedule.program)

    def input_checks(self, arguments: set[Variable]) -> str:
        code = Code(self.kernels)
        emit_input_checks(code, self.schedule.program, self.table, arguments)
        return _finish(code, ["ptr %objects"])

    def stretch(self, name: str, kernels: Sequence[Kernel], first: str | None) -> None:
        entry = Code(self.entries)
        if first is not None:
            _call(entry, entry.external(first, "i32", ["ptr %objects"]))
        code = Code(self.entries)
        bases: dict[int, str] = {}
        for position, kernel in enumerate(kernels):
            self._add(code, kernel, bases)
            if len(code.lines) > _LINES_IN_A_FUNCTION or position == len(kernels) - 1:
                _call(entry, f"call i32 @{_finish(code, ['ptr %objects'])}(ptr %objects)")
                code, bases = Code(self.entries), {}
        entry.lines.append(f"; {name}")  # two entry points are never merged
        _finish(entry, ["ptr %objects"], name)

    def _add(self, code: Code, kernel: Kernel, bases: dict[int, str]) -> None:
        if all(length == 1 for view in kernel.views() for length in view.shape):
            _emit(code, kernel, lambda view: self._pointer(code, view, bases))
            return
        body, views = Code(self.kernels), []

        def parameter(view: View) -> str:
            views.append(view)
            return f"%p{len(views) - 1}"

        _emit(body, kernel, parameter)
        name = _finish(body, [f"ptr %p{place}" for place in range(len(views))])
        call = code.external(name, "i32", [f"ptr {self._pointer(code, view, bases)}" for view in views])
        if isinstance(kernel, Loop):
            code.assign(call)
        else:
            _call(code, call)

    def _pointer(self, code: Code, view: View, bases: dict[int, str]) -> str:
        buffer, inputs = view.buffer, self.schedule.program.inputs
        if buffer.constant is not None:
            return code.address(buffer.constant.ctypes.data + view.offset)
        slot = len(inputs) + len(self.schedule.allocations) if buffer.slot is None else buffer.slot
        if slot not in bases:
            bases[slot] = data_pointer(code, slot, is_array=slot >= len(inputs) or inputs[slot].kind is np.ndarray)
        return code.offset(bases[slot], buffer.start + view.offset)


def _call(code: Code, call: str) -> None:
    code.fail_unless(code.value(call, INT32).equals(0))


def _finish(code: Code, parameters: list[str], name: str | None = None) -> str:
    code.lines.append("ret i32 0")
    return code.module.define(code, "i32", parameters, name)
