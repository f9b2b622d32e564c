"""Has LLVM turn its language into machine code for a processor."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from ..target import Machine
from .emit.elementwise import INSTRUCTIONS


class Target(NamedTuple):
    cpu: str
    features: str

    @property
    def machine(self) -> Machine:
        features = self.features.split(",")
        if "+avx512bw" in features and "+avx512vl" in features:
            return Machine(INSTRUCTIONS, vector_bytes=64, registers=32, masked_moves=True)
        if "+avx2" in features:
            return Machine(INSTRUCTIONS, vector_bytes=32, registers=16)
        is_x86 = llvm.get_process_triple().startswith("x86")
        return Machine(INSTRUCTIONS, vector_bytes=16, registers=16 if is_x86 else 32)

    def code_generator(self, level: int) -> Any:
        target = llvm.Target.from_triple(llvm.get_process_triple())
        return target.create_target_machine(self.cpu, self.features, opt=level, jit=True)


@cache
def host() -> Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return Target(llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


class MachineCode:
    """Modules, each given as its text and a level of optimisation. Their code lives as long as this object."""

    def __init__(self, target: Target, modules: Iterable[tuple[str, int]]) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target.code_generator(0))
        for text, level in modules:
            # In a context of its own, LLVM frees the module's types and constants with it.
            with llvm.create_context() as context, llvm.parse_assembly(text, context) as parsed:
                compiled = target.code_generator(level).emit_object(parsed)
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(compiled))
        self._engine.finalize_object()

    def address(self, function: str) -> int:
        return int(self._engine.get_function_address(function))
