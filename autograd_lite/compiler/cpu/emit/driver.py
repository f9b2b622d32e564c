"""The entry points: each runs a stretch of kernels on a tuple of arrays, and returns 0 or why it stopped."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ....ops import indexing, products
from ....ops.op import BOOL
from ...ir import GUARD, Variable
from ...passes.buffers import Axis, View
from ...passes.kernels import Call, Kernel, Loop, Parallel, Scalars, Schedule
from ...passes.reroll import reroll
from ...target import INT32, INT64, Dtype, Machine
from .builder import Code, Module, Vector
from .lookups import emit_guard, emit_lookup
from .loops import emit_loop
from .matrices import emit_matmul
from .objects import data_pointer, emit_builtin, emit_input_checks, pointer_in_row, row_for
from .scalars import emit_segment

_LINES_IN_A_FUNCTION = 2000  # LLVM's time grows faster than a function's length
_EMITTERS = {
    products.matmul: emit_matmul,
    indexing.gather: emit_lookup,
    indexing.scatter: emit_lookup,
    GUARD: emit_guard,
}


def _emit(code: Code, kernel: Loop | Call, pointer_to: Callable[[View], str]) -> None:
    if isinstance(kernel, Loop):
        emit_loop(code, kernel, pointer_to)
    else:
        _EMITTERS[kernel.op](code, kernel, pointer_to)


class Driver:
    """Loops go to one module, where equal ones are written once. Straight code goes to the other."""

    def __init__(self, schedule: Schedule, machine: Machine, share: Callable[[], int], wants_help: np.ndarray) -> None:
        self.schedule, self.share, self.wants_help = schedule, share, wants_help
        self.kernels, self.entries = Module(machine, "kernel"), Module(machine, "part")
        self._functions: dict[Any, tuple[str, list[int]]] = {}
        self._bases: dict[int, str] = {}

    def stretch(self, name: str, kernels: Sequence[Kernel], arguments: set[Variable] | None) -> None:
        """`arguments` are given for the first stretch, which checks what it is called with."""
        checks, parts = None, []
        if arguments is not None:
            code = Code(self.kernels)
            emit_input_checks(code, self.schedule, arguments)
            checks = _finish(code, ["ptr %objects"])
        code, self._bases = Code(self.entries), {}
        for position, kernel in enumerate(kernels):
            self._add(code, kernel)
            if len(code.lines) > _LINES_IN_A_FUNCTION or position == len(kernels) - 1:
                parts.append(_finish(code, ["ptr %objects"]))
                code, self._bases = Code(self.entries), {}
        for part in parts:
            _call(code, part, ["ptr %objects"])
        emit_builtin(Code(self.entries), name, checks, _finish(code, ["ptr %objects"]))

    def _add(self, code: Code, kernel: Kernel) -> None:
        if isinstance(kernel, Scalars):
            self._add_scalars(code, kernel)
        elif isinstance(kernel, Parallel):
            self._add_shared(code, kernel)
        elif all(length == 1 for view in kernel.views() for length in view.shape):
            _emit(code, kernel, lambda view: self._pointer(code, view))
        else:
            name, used = self._function(kernel)
            views = kernel.views()
            _call(code, name, [f"ptr {self._pointer(code, views[place])}" for place in used], _can_fail(kernel))

    def _function(self, kernel: Loop | Call) -> tuple[str, list[int]]:
        """The kernel as a function, and the places among its views of those that it takes pointers to."""
        key = _likeness(kernel)
        if key not in self._functions:
            body, used = Code(self.kernels), list[int]()
            # Each view is told from the others by its offset, which no kernel looks at.
            views = [view._replace(offset=place) for place, view in enumerate(kernel.views())]
            numbered = (
                kernel.with_views(kernel.shape, views)
                if isinstance(kernel, Loop)
                else Call(kernel.op, views[:-1], views[-1])
            )

            def parameter(view: View) -> str:
                used.append(view.offset)
                return f"%p{len(used) - 1}"

            _emit(body, numbered, parameter)
            self._functions[key] = _finish(body, [f"ptr %p{place}" for place in range(len(used))]), used
        return self._functions[key]

    def _add_shared(self, code: Code, shared: Parallel) -> None:
        task, piece = Code(self.kernels), "%piece"
        number = Vector(task, piece, INT64, 1)
        for kernel, applies in ((shared.kernel, number < shared.count), (shared.rest, number >= shared.count)):
            if kernel is not None:
                name, used = self._function(kernel)
                with task.only_if(applies):
                    starts = {place: task.load_pointer("%arguments", 8 * place) for place in used}
                    pointers = [f"ptr {task.offset(starts[place], shared.steps[place], number)}" for place in used]
                    _call(task, name, pointers, can_fail=False)
        task.lines.append("ret void")
        name = self.kernels.define(task, "void", ["ptr %arguments", f"i64 {piece}"])
        code.module.declarations[name] = f"declare void @{name}(ptr, i64)"

        views = shared.kernel.views()
        arguments = code.on_stack(len(views))
        for place, view in enumerate(views):
            code.lines.append(f"store ptr {self._pointer(code, view)}, ptr {code.offset(arguments, 8 * place)}")
        count = shared.count + (shared.rest is not None)
        wants_help = code.load(code.table(self.wants_help), BOOL)
        code.lines.append(
            f"call void {code.address(self.share())}(ptr @{name}, ptr {arguments}, i64 {count}, {wants_help})"
        )

    def _add_scalars(self, code: Code, kernel: Scalars) -> None:
        (segments, offsets), tape = reroll(kernel), self._pointer(code, kernel.tape)
        self._move(code, tape, [(view, offsets[x]) for x, view in kernel.loads.items() if x in offsets], inwards=True)
        for segment in segments:
            body = Code(self.kernels if segment.passes > 1 else self.entries)
            emit_segment(body, segment, "%tape")
            _call(code, _finish(body, ["ptr %tape"]), [f"ptr {tape}"], kernel.can_fail)
        self._move(code, tape, [(store.view, offsets[store.value]) for store in kernel.stores], inwards=False)

    def _move(self, code: Code, tape: str, pairs: Iterable[tuple[View, int]], inwards: bool) -> None:
        """Copy scalars onto the tape or off it, with one loop for each dtype."""
        tables: defaultdict[Dtype, list[tuple[int, ...]]] = defaultdict(list)
        for view, offset in pairs:
            tables[view.dtype].append((offset, *row_for(self.schedule, view)))
        for dtype, rows in tables.items():

            def move(at: list[str], dtype: Dtype = dtype) -> None:
                ends = [pointer_in_row(code, code.offset(at[0], 8)), code.offset(tape, 1, code.load(at[0], INT64))]
                code.store(ends[inwards], code.load(ends[not inwards], dtype))

            table = np.array(rows, np.int64)
            code.each([Axis(len(table), table.strides[:1])], [code.table(table)], move)

    def _pointer(self, code: Code, view: View) -> str:
        slot, is_array, offset = row_for(self.schedule, view)
        if slot < 0:
            return code.address(offset)
        if slot not in self._bases:
            self._bases[slot] = data_pointer(code, slot, bool(is_array))
        return code.offset(self._bases[slot], offset)


def _likeness(kernel: Loop | Call) -> Any:
    """Equal for kernels that have the same code."""
    views = tuple((v.shape, v.strides, v.dtype, v.buffer.constant is not None and v.buffer) for v in kernel.views())
    if isinstance(kernel, Call):
        return kernel.op, views
    numbers = {variable: number for number, variable in enumerate((*kernel.loads, *kernel.steps))}
    steps = tuple((step.op, step.dtype, *map(numbers.__getitem__, step.args)) for step in kernel.steps)
    return views, steps, tuple((numbers[store.value], store.fold) for store in kernel.stores)


def _can_fail(kernel: Loop | Call) -> bool:
    return isinstance(kernel, Call) and kernel.can_fail


def _call(code: Code, name: str, arguments: list[str], can_fail: bool = True) -> None:
    is_here = name.startswith(code.module.prefix)
    call = f"call i32 @{name}({', '.join(arguments)})" if is_here else code.external(name, "i32", arguments)
    status = code.value(call, INT32)
    if can_fail:
        code.fail_unless(status.equals(0))


def _finish(code: Code, parameters: list[str]) -> str:
    code.lines.append("ret i32 0")
    return code.module.define(code, "i32", parameters)
