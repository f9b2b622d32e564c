"""Rewrites each recorded op into the forms that have kernels, or else into a call of NumPy."""

from __future__ import annotations

from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ...ops import arithmetic, indexing, products, reductions, windows
from ...ops.op import BOOL, FLOAT32, FLOAT64, OPS, Op, Params, Shape
from ..ir import ASSEMBLE, BLAS_PRODUCT, GUARD, REDUCTIONS, REPLACE, NumPyCall, Program, Variable
from ..target import C_FUNCTIONS, INT64, Machine
from .regions import region_of, shape_of, whole
from .rewrites import Builder

_CASTS = (arithmetic.astype, arithmetic.to_integer, arithmetic.copy, arithmetic.positive)
_VIEWS = ("reshape", "transpose", "broadcast_to", "subscript", "windows")
_ON_ANY_FLOAT64 = {
    OPS[name] for name in ("add", "subtract", "multiply", "divide", "negative", "tanh", "exp", "maximum")
}
_LARGEST_PRODUCT_BESIDE_LAPACK = 1 << 22
_HIGHEST_MULTIPLIED_POWER = 8
_MOST_LANE_BY_LANE = 512  # elements; on more, NumPy's own vector code wins
_LONGEST_SUM_OF_PRODUCTS = 2048  # so that a panel of the right operand stays in cache


def lower(program: Program, machine: Machine) -> Program:
    # After a call of LAPACK, BLAS's own threads hold the cores for a while, so large products are quicker there.
    factorises = any(step.op is not None and step.op.core_ndim == 2 for step in program.steps)
    rewriter = _Rewriter(machine, _LARGEST_PRODUCT_BESIDE_LAPACK if factorises else machine.largest_product)
    for step in program.steps:
        rewriter.renamed[step] = rewriter.rewrite(step)
    return rewriter.program(program, rewriter.find)


class _Rewriter(Builder):
    """The method `_name` rewrites the op of that name. It gives None where there is no kernel."""

    def __init__(self, machine: Machine, largest_product: int) -> None:
        super().__init__()
        self.machine, self.largest_product = machine, largest_product
        self.renamed: dict[Variable, Variable] = {}

    def find(self, variable: Variable) -> Variable:
        found = self.renamed.get(variable)
        if found is None:
            found = self.renamed[variable] = variable if variable.constant is None else self.constant(variable.constant)
        return found

    def rewrite(self, step: Variable) -> Variable:
        op: Any = step.op
        args = list(map(self.find, step.args))
        if not step.shape and op in _ON_ANY_FLOAT64 and args[0].dtype is args[-1].dtype is FLOAT64:
            return self.make(op, args, (), FLOAT64)  # most of a scalar program
        has_odd_floats = any(x.dtype.kind == "f" and x.dtype not in (FLOAT32, FLOAT64) for x in (step, *args))
        if (op.is_builtin or op is GUARD) and (op.name in _VIEWS or not has_odd_floats):
            special = self._elementwise if op.elementwise else self._fold if op in REDUCTIONS else None
            special = special or getattr(self, f"_{op.name}", None)
            if special is not None and (rewritten := special(step, args)) is not None:
                return rewritten
        # NumPy must get Python numbers where it got them before, or it would promote differently.
        call = partial(_call, op, tuple(arg.kind for arg in step.args), step.params)
        return self.make(NumPyCall(op.name, call), args, step.shape, step.dtype)

    def _guard(self, step: Variable, args: list[Variable]) -> Variable:
        x = self.reshape(args[0], ())
        holds = self.elementwise(OPS["equal"], [x, self.constant(step.params["value"].reshape(()))], BOOL)
        return self.make(GUARD, [holds], (), BOOL)

    # Arithmetic

    def _elementwise(self, step: Variable, args: list[Variable]) -> Variable | None:
        op: Any = step.op
        if op in _CASTS:
            return self.cast(args[0], step.dtype)
        dtypes = _operand_dtypes(step)
        if dtypes is None:
            return None
        args = [self.cast(arg, dtype) for arg, dtype in zip(args, dtypes)]
        if op is arithmetic.power and (multiplied := self._small_power(*args)) is not None:
            return multiplied
        if op is arithmetic.add and (patched := self._patched(*args) or self._patched(*args[::-1])) is not None:
            return patched
        is_ufunc = isinstance(op.forward, np.ufunc)
        is_quicker_in_numpy = is_ufunc and op.name in C_FUNCTIONS and step.size > _MOST_LANE_BY_LANE
        if self.machine.has_kernel(op, dtypes) and not is_quicker_in_numpy:
            return self.elementwise(op, args, step.dtype)
        if is_ufunc and all(dtype.kind == "f" for dtype in dtypes):  # it cannot raise
            return self.make(NumPyCall(op.name, op.forward), args, step.shape, step.dtype)
        return None

    def _patched(self, x: Variable, addend: Variable) -> Variable | None:
        """Adding a little to an array that is being written piece by piece is one more such write."""
        if x.op is not REPLACE or addend.op is not ASSEMBLE or addend.shape != x.shape or len(addend.args) > 8:
            return None
        for part, region in zip(addend.args, addend.params["regions"]):
            if part is not self.zeros(part.shape, part.dtype):
                total = self.elementwise(arithmetic.add, [self.slice(x, region), part], x.dtype)
                x = self.make(REPLACE, [x, total], x.shape, x.dtype, region=region)
        return x

    def _small_power(self, x: Variable, power: Variable) -> Variable | None:
        if x.dtype.kind != "f" or power.constant is None or power.shape:
            return None
        exponent = float(power.constant)

        def apply(name: str, *args: Variable) -> Variable:
            return self.elementwise(OPS[name], args, x.dtype)

        if exponent == -1 or (exponent == 0.5 and x.shape):  # for a scalar, NumPy's is no square root at -inf
            return apply("sqrt" if exponent > 0 else "reciprocal", x)
        if exponent not in range(1, _HIGHEST_MULTIPLIED_POWER + 1):
            return None
        result = x
        for bit in f"{int(exponent):b}"[1:]:
            result = apply("multiply", apply("square", result), x) if bit == "1" else apply("square", result)
        return result

    def _fold(self, step: Variable, args: list[Variable]) -> Variable:
        op: Any = step.op
        if not args[0].size:
            return self.constant(np.full(step.shape, op is reductions.all_true, step.dtype))
        return self.reshape(self.fold(op, self.cast(args[0], step.dtype), step.params["axis"]), step.shape)

    def _matmul(self, step: Variable, args: list[Variable]) -> Variable | None:
        if step.dtype.kind != "f":
            return None
        a, b = (self.cast(arg, step.dtype) for arg in args)
        if not (a.size and b.size):
            return self.zeros(step.shape, step.dtype)
        a = self.reshape(a, (1, *a.shape)) if a.ndim == 1 else a
        b = self.reshape(b, (*b.shape, 1)) if b.ndim == 1 else b
        if b.ndim == 2:
            a = self.reshape(a, (a.size // b.shape[0], b.shape[0]))
        shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        if 1 in (*shape[-2:], a.shape[-1]):  # each number is used once, so a fused loop does as well as tiles
            a, b = self.reshape(a, (*a.shape, 1)), self.reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
            terms = self.elementwise(arithmetic.multiply, [a, b], step.dtype)
            return self.reshape(self.fold(reductions.total, terms, (terms.ndim - 2,)), step.shape)
        if a.shape[-2] * a.shape[-1] * b.shape[-1] > self.largest_product:
            return self.reshape(self.make(BLAS_PRODUCT, [a, b], shape, step.dtype), step.shape)
        return self.reshape(self._product(a, b, shape), step.shape)

    def _product(self, a: Variable, b: Variable, shape: Shape) -> Variable:
        """A long sum is cut into a stack of shorter ones, which also gives threads something to share."""
        inner = a.shape[-1]
        if inner <= _LONGEST_SUM_OF_PRODUCTS:
            return self.make(products.matmul, [a, b], shape, a.dtype)
        fewest = -(-inner // _LONGEST_SUM_OF_PRODUCTS)
        count = next((count for count in range(fewest, 2 * fewest + 1) if inner % count == 0), fewest)
        length, axis = inner // count, len(shape) - 2

        def between(start: int, stop: int) -> tuple[Variable, Variable]:
            terms, (*rows, _), (*stack, _, columns) = range(start, stop), whole(a.shape), whole(b.shape)
            return self.slice(a, (*rows, terms)), self.slice(b, (*stack, terms, columns))

        left, right = between(0, count * length)
        left, last = self.reshape(left, (*a.shape[:-1], count, length)), a.ndim
        left = self.transpose(left, (*range(last - 2), last - 1, last - 2, last))
        right = self.reshape(right, (*b.shape[:-2], count, length, shape[-1]))
        sums = self._product(left, right, (*shape[:axis], count, *shape[axis:]))
        total = self.reshape(self.fold(reductions.total, sums, (axis,)), shape)
        if count * length == inner:
            return total
        return self.elementwise(arithmetic.add, [total, self._product(*between(count * length, inner), shape)], a.dtype)

    # Moving elements

    def _reshape(self, step: Variable, args: list[Variable]) -> Variable:
        return self.reshape(args[0], step.shape)

    def _transpose(self, step: Variable, args: list[Variable]) -> Variable:
        return self.transpose(args[0], step.params["axes"])

    def _broadcast_to(self, step: Variable, args: list[Variable]) -> Variable:
        return self.broadcast(args[0], step.shape)

    def _windows(self, step: Variable, args: list[Variable]) -> Variable:
        return self.make(windows.windows, args, step.shape, step.dtype, **step.params)

    def _subscript(self, step: Variable, args: list[Variable]) -> Variable:
        return self.reshape(self.slice(args[0], region_of(step.params["key"], args[0].shape)), step.shape)

    def _replace(self, step: Variable, args: list[Variable]) -> Variable:
        region = region_of(step.params["key"], step.shape)
        part = self._filling(self.cast(args[1], step.dtype), step.params["key"], step.shape)
        if region == whole(step.shape) or not part.size:
            return part if part.shape == step.shape else self.cast(args[0], step.dtype)
        return self.make(REPLACE, [self.cast(args[0], step.dtype), part], step.shape, step.dtype, region=region)

    def _filling(self, part: Variable, key: indexing.Key, shape: Shape) -> Variable:
        """The part, in the shape of the region that it is written to."""
        picked = np.broadcast_to(False, shape)[key].shape
        return self.reshape(self.broadcast(part, picked), shape_of(region_of(key, shape)))

    def _embed(self, step: Variable, args: list[Variable]) -> Variable | None:
        if step.dtype.kind != "f":
            return None
        keys = step.params["keys"]
        parts = [self._filling(self.cast(arg, step.dtype), key, step.shape) for arg, key in zip(args, keys)]
        return self.embed(parts, [region_of(key, step.shape) for key in keys], step.shape, step.dtype)

    def _concatenate(self, step: Variable, args: list[Variable]) -> Variable:
        return self._joined(step, args, [arg.shape[step.params["axis"]] for arg in args])

    def _stack(self, step: Variable, args: list[Variable]) -> Variable:
        return self._joined(step, args, [1] * len(args))

    def _joined(self, step: Variable, args: list[Variable], lengths: list[int]) -> Variable:
        axis, everything = step.params["axis"], whole(step.shape)
        ranges = (range(*ends) for ends in pairwise(accumulate(lengths, initial=0)))
        regions = [(*everything[:axis], each, *everything[axis + 1 :]) for each in ranges]
        return self.embed([self.cast(arg, step.dtype) for arg in args], regions, step.shape, step.dtype)

    def _gather(self, step: Variable, args: list[Variable]) -> Variable:
        table, *indices = args
        return self.make(indexing.gather, [table, *(self.cast(i, INT64) for i in indices)], step.shape, step.dtype)

    def _scatter(self, step: Variable, args: list[Variable]) -> Variable | None:
        if step.dtype.kind != "f":
            return None
        rows, *indices = args
        operands = [self.cast(rows, step.dtype), *(self.cast(index, INT64) for index in indices)]
        return self.make(indexing.scatter, operands, step.shape, step.dtype)


def _operand_dtypes(step: Variable) -> list[np.dtype[Any]] | None:
    """What NumPy casts the operands of an elementwise op to. None if no machine type would do."""
    op: Any = step.op
    if op is arithmetic.where:
        return [BOOL, step.dtype, step.dtype]
    if not isinstance(op.forward, np.ufunc):
        return None if step.params else [arg.dtype for arg in step.args]
    if op.name.startswith("logical"):
        return [BOOL] * len(step.args)
    if any(arg.dtype == np.uint64 for arg in step.args) and any(map(_may_be_negative, step.args)):
        return None
    given = [arg.kind if arg.kind in (int, float) else arg.dtype for arg in step.args]
    dtypes = list(op.forward.resolve_dtypes((*given, None))[:-1])
    is_narrowed = (arg.kind is int and to.kind in "iu" and to.itemsize < 8 for arg, to in zip(step.args, dtypes))
    # A comparison with a Python int that the narrow type cannot hold is still exact.
    return [INT64] * len(dtypes) if step.dtype == BOOL and any(is_narrowed) else dtypes


def _may_be_negative(x: Variable) -> bool:
    return x.dtype.kind == "i" and (x.constant is None or bool((x.constant < 0).any()))


def _call(op: Op, kinds: tuple[type, ...], params: Params, *arrays: np.ndarray) -> Any:
    return op.forward(*[x if kind is np.ndarray else kind(x) for kind, x in zip(kinds, arrays)], **params)
