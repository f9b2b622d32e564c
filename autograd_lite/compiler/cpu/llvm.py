"""Has LLVM turn its language into machine code for a processor."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from ..target import C_FUNCTIONS, Machine
from .cache import cached
from .emit.builder import Source
from .emit.elementwise import INSTRUCTIONS

# If any symbol is missing, LLVM's linker says nothing and fills in no address at all, so a call would jump to 0.
# We learn of that from a pointer, `is_linked`, which is to be given the address of a symbol that surely exists.
_LINK_CHECK = "@autograd_lite_symbol = external global i8\n@is_linked = global ptr @autograd_lite_symbol"


class Target(NamedTuple):
    cpu: str
    features: str

    @property
    def machine(self) -> Machine:
        features, ops = self.features.split(","), _elementwise_ops()
        if "+avx512bw" in features and "+avx512vl" in features:
            return Machine(ops, vector_bytes=64, registers=32, masked_moves=True)
        if "+avx2" in features:
            return Machine(ops, vector_bytes=32, registers=16)
        is_x86 = llvm.get_process_triple().startswith("x86")
        return Machine(ops, vector_bytes=16, registers=16 if is_x86 else 32)

    def code_generator(self, level: int) -> Any:
        target = llvm.Target.from_triple(llvm.get_process_triple())
        return target.create_target_machine(self.cpu, self.features, opt=level, jit=True)


@cache
def host() -> Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.add_symbol("autograd_lite_symbol", id(llvm))  # any address will do
    target = Target(llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    _new_engine(target).close()  # LLVM finds the C library's symbols only once it has made an engine
    return target


def _elementwise_ops() -> dict[str, set[str]]:
    """The emitter's ops, less those that this C library lacks, as Windows' does `hypotf`. NumPy will compute them."""
    found = llvm.address_of_symbol
    lacking = {op for op, name in C_FUNCTIONS.items() if not (found(name) and found(f"{name}f"))}
    return {kind: ops.keys() - lacking for kind, ops in INSTRUCTIONS.items()}


def _new_engine(target: Target) -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target.code_generator(0))


def _new_context() -> Any:
    if llvm.llvm_version_info[0] > 15:
        return llvm.create_context()
    return llvm.ContextRef(llvm.ffi.lib.LLVMPY_ContextCreate(True))  # LLVM 15 reads the type `ptr` only if asked to


def _object_code(target: Target, text: str, level: int) -> bytes:
    def compile_module() -> bytes:
        # In a context of its own, LLVM frees the module's types and constants with it.
        with _new_context() as context, llvm.parse_assembly(text, context) as parsed:
            return bytes(target.code_generator(level).emit_object(parsed))

    compiler = llvmlite.__version__, llvm.llvm_version_info
    return cached(f"{compiler} {llvm.get_process_triple()} {target} {level}\n{text}", compile_module)


# Engines wait here to be freed by the next compilation. So LLVM only runs under jit's lock, and never during a fork.
_retired: list[Any] = []


class MachineCode:
    """Modules, compiled and linked together. Their code lives as long as this object."""

    def __init__(self, target: Target, modules: Sequence[Source]) -> None:
        _retired.clear()
        self._engine = _new_engine(target)
        weakref.finalize(self, _retired.append, self._engine).atexit = False
        first, *others = modules
        for text, _, level in [first._replace(text=f"{first.text}\n{_LINK_CHECK}"), *others]:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(_object_code(target, text, level)))
        self._engine.finalize_object()
        if not self.words("is_linked", 1)[0]:
            raise ImportError("its machine code needs a function that this system's C library lacks")
        for module in modules:
            for name, addresses in module.addresses.items():
                self.words(name, len(addresses))[:] = addresses

    def words(self, variable: str, count: int) -> np.ndarray:
        """The memory of a global variable."""
        address = self._engine.get_global_value_address(variable)
        return np.asarray((ctypes.c_int64 * count).from_address(address))

    def address(self, function: str) -> int:
        return int(self._engine.get_function_address(function))
