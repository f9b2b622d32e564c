"""Makes machine code for a schedule, and runs it, with NumPy calls between the compiled stretches."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from ..ops import products
from .emit.builder import FAILED, Machine
from .emit.driver import Driver
from .memory import ALIGNMENT, View
from .program import Variable
from .schedule import Call, Kernel, Schedule
from .simplify import is_native

Objects = tuple[Any, ...]

_ENTRY_POINT = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.py_object)  # releases the GIL
# Optimising long straight-line code takes seconds, and gains almost nothing.
_LONGEST_OPTIMISED_TEXT = 100_000


class Target(NamedTuple):
    cpu: str
    features: str

    @property
    def machine(self) -> Machine:
        features = self.features.split(",")
        if "+avx512bw" in features and "+avx512vl" in features:
            return Machine(vector_bytes=64, registers=32, masked_moves=True)
        if "+avx2" in features:
            return Machine(vector_bytes=32, registers=16, masked_moves=False)
        is_x86 = llvm.get_process_triple().startswith("x86")
        return Machine(vector_bytes=16, registers=16 if is_x86 else 32, masked_moves=False)

    def code_generator(self, level: int) -> Any:
        target = llvm.Target.from_triple(llvm.get_process_triple())
        return target.create_target_machine(self.cpu, self.features, opt=level, jit=True)


@cache
def host() -> Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return Target(llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


class Executable:
    """`run(objects)` returns 0, or else has changed none of its inputs. `Schedule` says what the objects are."""

    def __init__(self, schedule: Schedule, arguments: set[Variable]) -> None:
        self.schedule = schedule
        self.spare_workspaces: list[tuple[np.ndarray, ...]] = []  # each thread in a call holds one
        target = host()
        driver = Driver(schedule, target.machine)
        self._table = driver.table  # the machine code holds its address, as it does those of the schedule's constants

        stretches: list[list[Kernel]] = [[]]
        self.numpy_calls: list[Call] = []
        for kernel in schedule.kernels:
            if isinstance(kernel, Call) and not is_native(kernel.step):
                self.numpy_calls.append(kernel)
                stretches.append([])
            else:
                stretches[-1].append(kernel)
        for number, kernels in enumerate(stretches):
            driver.stretch(f"entry{number}", kernels, None if number else driver.input_checks(arguments))

        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target.code_generator(0))
        for module in (driver.kernels, driver.entries):
            text = str(module)
            level = 0 if module is driver.entries and len(text) > _LONGEST_OPTIMISED_TEXT else 2
            # In a context of its own, LLVM frees the module's types and constants with it.
            with llvm.create_context() as context, llvm.parse_assembly(text, context) as parsed:
                machine_code = target.code_generator(level).emit_object(parsed)
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
        self._engine.finalize_object()

        entries = [_ENTRY_POINT(self._engine.get_function_address(f"entry{n}")) for n in range(len(stretches))]
        stages: list[Callable[[Objects], int]] = [entries[0]]
        for call, entry in zip(self.numpy_calls, entries[1:]):
            stages += [partial(_call_numpy, call), entry]
        self.run = stages[0] if len(stages) == 1 else lambda objects: any(stage(objects) for stage in stages)

    def new_workspace(self) -> tuple[np.ndarray, ...]:
        """What a call needs only while it lasts: the scratch block, and the arrays that carry out scalars."""
        plan = self.schedule
        block = np.empty(plan.scratch_bytes + 2 * ALIGNMENT, np.uint8)
        packs = [np.empty(*plan.allocations[place]) for place in plan.scalar_packs.values()]
        return block[-block.ctypes.data % ALIGNMENT :], *packs


def _array(view: View, objects: Objects) -> np.ndarray:
    buffer = view.buffer
    if 0 in view.shape:
        return np.empty(view.shape, view.dtype)
    memory = buffer.constant if buffer.constant is not None else objects[-1 if buffer.slot is None else buffer.slot]
    return np.ndarray(view.shape, view.dtype, np.asarray(memory), buffer.start + view.offset, view.strides)


@np.errstate(all="ignore")
def _call_numpy(call: Call, objects: Objects) -> int:
    op: Any = call.step.op
    *args, target = (_array(view, objects) for view in call.views())
    if op is products.matmul:
        np.matmul(args[0], args[1], out=target)
        return 0
    try:
        result = np.asarray(op.forward(*args))
    except Exception:
        return FAILED  # the plain run that follows raises it again, with the user's own traceback
    if result.shape != target.shape or result.dtype != target.dtype:
        return FAILED
    target[...] = result
    return 0
