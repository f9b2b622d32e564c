"""Makes machine code for a program, and runs it, with NumPy calls between the compiled stretches."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir import NumPyCall, Program, Variable
from ..passes.buffers import ALIGNMENT, View
from ..passes.kernels import Call, Kernel, Parallel
from ..passes.lower import lower
from ..passes.schedule import schedule
from ..passes.slices import push_slices
from ..target import BYTE
from . import llvm
from .emit.builder import FAILED
from .emit.driver import Driver
from .emit.objects import IN_USE, python_function
from .pacing import Pacer
from .threads import pool, thread_count

Inputs = tuple[Any, ...]
Workspace = list[np.ndarray]
"""An array for each allocation of the schedule, and then the scratch block."""


# Optimising long straight-line code takes seconds, and gains almost nothing.
_LONGEST_OPTIMISED_TEXT = 100_000
_TAKES_A_TUPLE = 1  # METH_VARARGS


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    python_function("PyCFunction_NewEx")
)


class Executable:
    """A call is `start(*inputs, *workspace)`, and then `finish` if there are NumPy calls.

    Each returns 0, or else has changed none of the inputs.
    """

    def __init__(self, program: Program, arguments: set[Variable]) -> None:
        target = llvm.host()
        self.schedule = schedule(push_slices(lower(program, target.machine)), target.machine)
        self._written = [slot for slot, each in enumerate(program.inputs) if each in program.updates]
        self._only_read = [
            slot
            for slot, each in enumerate(program.inputs)
            if each in arguments and each.shape and each not in program.updates
        ]
        self.is_threaded = any(isinstance(kernel, Parallel) for kernel in self.schedule.kernels) and thread_count() > 1
        self.pacer = Pacer()
        # A thread in a call holds one pair. The two take turns, since the last call's results are often still in use.
        self.spare_workspaces: list[list[Workspace]] = []

        stretches: list[list[Kernel]] = [[]]
        self.numpy_calls: list[Call] = []
        for kernel in self.schedule.kernels:
            if isinstance(kernel, Call) and type(kernel.op) is NumPyCall:
                self.numpy_calls.append(kernel)
                stretches.append([])
            else:
                stretches[-1].append(kernel)
        driver = Driver(self.schedule, target.machine, lambda: pool().share, self.pacer.wants_help)
        for number, kernels in enumerate(stretches):
            if kernels or not number:
                driver.stretch(f"entry{number}", kernels, None if number else arguments)
        straight = str(driver.entries)
        modules = [(str(driver.kernels), 2), (straight, 0 if len(straight) > _LONGEST_OPTIMISED_TEXT else 2)]
        code = llvm.MachineCode(target, modules)

        def builtin(number: int) -> Callable[..., int]:
            definition = _MethodDef(b"compiled", code.address(f"entry{number}"), _TAKES_A_TUPLE, None)
            # The function keeps alive all that its code has the address of.
            owned = definition, code, self.schedule, driver.kernels.tables, driver.entries.tables
            function: Callable[..., int] = _new_builtin(ctypes.addressof(definition), owned, None)
            return function

        self.start = builtin(0)
        self._stages = [
            (call, builtin(number) if stretches[number] else None) for number, call in enumerate(self.numpy_calls, 1)
        ]

    @np.errstate(all="ignore")
    def finish(self, inputs: Inputs, workspace: Workspace) -> int:
        objects = [*inputs, *workspace]
        for call, following in self._stages:
            if _call_numpy(call, objects, len(inputs)) or (following is not None and following(*objects)):
                return FAILED
        workspace[:] = objects[len(inputs) :]
        return 0

    def new_workspaces(self) -> list[Workspace]:
        if self.is_threaded:
            pool().start()
        scratch = _aligned((self.schedule.scratch_bytes,), BYTE)
        return [[*(_aligned(*each) for each in self.schedule.allocations), scratch] for _ in range(2)]

    def start_again(self, status: int, inputs: Inputs, workspace: Workspace) -> Inputs | None:
        """After `start` has stopped for an argument's strides, or for a result that is still in use, mend that.

        Returns the inputs with which it then ran, or None.
        """
        strided = [slot for slot in self._only_read if not inputs[slot].flags.c_contiguous]
        if strided:
            if any(np.may_share_memory(inputs[slot], inputs[other]) for slot in strided for other in self._written):
                return None
            inputs = tuple([each.copy() if slot in strided else each for slot, each in enumerate(inputs)])
            status = self.start(*inputs, *workspace)
        allocations = self.schedule.allocations
        for _ in allocations:
            if status >= IN_USE:
                workspace[status - IN_USE] = np.empty(*allocations[status - IN_USE])
                status = self.start(*inputs, *workspace)
        return None if status else inputs


def _aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    block = np.empty(np.prod(shape, dtype=int) * dtype.itemsize + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, block, -block.ctypes.data % ALIGNMENT)


def _array(view: View, objects: list[Any]) -> np.ndarray:
    buffer = view.buffer
    if 0 in view.shape:
        return np.empty(view.shape, view.dtype)
    memory = buffer.constant if buffer.constant is not None else objects[-1 if buffer.slot is None else buffer.slot]
    return np.ndarray(view.shape, view.dtype, np.asarray(memory), buffer.start + view.offset, view.strides)


def _call_numpy(call: Call, objects: list[Any], inputs: int) -> int:
    args, target = [_array(view, objects) for view in call.args], call.result
    if not call.can_fail:
        call.op.forward(*args, out=_array(target, objects))
        return 0
    try:
        result = np.asarray(call.op.forward(*args))
    except Exception:
        return FAILED  # the plain run that follows raises it again, with the user's own traceback
    if result.shape != target.shape or result.dtype != target.dtype:
        return FAILED
    slot = target.buffer.slot or 0
    is_new = result.base is None and result.flags.carray and sys.getrefcount(result) <= 2
    if (
        is_new and slot >= inputs > 0 and target.shape and objects[slot].shape == target.shape
    ):  # an output, which needs no copy
        objects[slot] = result
    else:
        _array(target, objects)[...] = result
    return 0
