"""Rewrites a recorded program into the few forms that have kernels, and drops repeated and unused work."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..ops import arithmetic, indexing, joining, products, reductions, shapes, windows
from ..ops.op import BOOL, OPS, Op, Params, Shape
from .emit.elementwise import has_kernel
from .program import EXPECT, Program, Variable, constant

VIEWS = {shapes.reshape, shapes.transpose, shapes.broadcast_to, indexing.subscript, windows.windows}
FOLDS = {
    reductions.total: arithmetic.add,
    reductions.largest: arithmetic.maximum,
    reductions.smallest: arithmetic.minimum,
    reductions.any_true: OPS["logical_or"],
    reductions.all_true: OPS["logical_and"],
}
_MOVES = {indexing.gather, indexing.scatter, indexing.embed, indexing.replace, joining.concatenate}
_POWERS = {2.0: "square", 0.5: "sqrt", 1.0: "positive", -1.0: "reciprocal"}

# Products of more multiplications go to BLAS, since the generated kernel has no cache blocking and no threads.
MAX_NATIVE_PRODUCT = 1 << 25


def is_native(step: Variable) -> bool:
    """Whether machine code is generated for this step. If not, it is a call of NumPy."""
    if step.op in VIEWS:
        return True
    if any(each.dtype.kind == "f" and each.dtype.itemsize not in (4, 8) for each in (step, *step.args)):
        return False
    if step.op is products.matmul:
        left, right = step.args
        return step.dtype.kind == "f" and left.shape[-2] * right.shape[-2] * right.shape[-1] <= MAX_NATIVE_PRODUCT
    if step.op in (indexing.scatter, indexing.embed):
        return step.dtype.kind == "f"
    return step.op is EXPECT or step.op in FOLDS or step.op in _MOVES or has_kernel(step)


def can_fail(step: Variable) -> bool:
    """Whether a replay may stop here. Nothing may be committed before such a step."""
    if step.op is products.matmul:
        return False
    return step.op in (EXPECT, indexing.gather, indexing.scatter) or not is_native(step)


def simplify(program: Program) -> Program:
    rewriter = _Rewriter()
    for step in program.steps:
        rewriter.renamed[step] = rewriter.rewrite(step)
    outputs = [rewriter.find(output) for output in program.outputs]
    updates = {target: rewriter.find(final) for target, final in program.updates.items()}

    needed = {*outputs, *updates.values()}
    steps = []
    for step in reversed(rewriter.steps):
        if step in needed or can_fail(step):
            needed.update(step.args)
            steps.append(step)
    return Program(program.inputs, steps[::-1], outputs, updates)


class _Rewriter:
    def __init__(self) -> None:
        self.steps: list[Variable] = []
        self.renamed: dict[Variable, Variable] = {}
        self._made: dict[Any, Variable] = {}

    def find(self, variable: Variable) -> Variable:
        if variable not in self.renamed and variable.constant is not None:
            self.renamed[variable] = self.constant(variable.constant)
        return self.renamed.get(variable, variable)

    def constant(self, array: np.ndarray) -> Variable:
        data = array.tobytes()
        if array.size > 1 and data == data[: array.itemsize] * array.size:
            return self.broadcast(self.constant(np.array(array.flat[0])), array.shape)
        key = (array.shape, array.dtype, data)
        return self._made.get(key) or self._made.setdefault(key, constant(array))

    def make(self, op: Any, args: list[Variable], like_shape: Shape, like_dtype: Any, /, **params: Any) -> Variable:
        key = (op, *args, like_shape, like_dtype, repr(params) if params else None)
        if key not in self._made:
            self._made[key] = Variable(like_shape, like_dtype, op, tuple(args), params)
            self.steps.append(self._made[key])
        return self._made[key]

    def cast(self, x: Variable, dtype: Any) -> Variable:
        if x.dtype == dtype:
            return x
        if x.constant is not None:
            with np.errstate(all="ignore"):
                return self.constant(x.constant.astype(dtype))
        return self.make(arithmetic.astype, [x], x.shape, dtype, dtype=dtype)

    def reshape(self, x: Variable, shape: Shape) -> Variable:
        return x if x.shape == shape else self.make(shapes.reshape, [x], shape, x.dtype, shape=shape)

    def broadcast(self, x: Variable, shape: Shape) -> Variable:
        return x if x.shape == shape else self.make(shapes.broadcast_to, [x], shape, x.dtype, shape=shape)

    def transpose(self, x: Variable, axes: Shape) -> Variable:
        if x.op is shapes.transpose:
            x, axes = x.args[0], tuple(x.params["axes"][axis] for axis in axes)
        if axes == tuple(range(x.ndim)):
            return x
        return self.make(shapes.transpose, [x], tuple(x.shape[axis] for axis in axes), x.dtype, axes=axes)

    def _in_memory_order(self, step: Variable, args: list[Variable]) -> Variable | None:
        """An elementwise op or a fold of a transposed array, done before the transposition, as NumPy would do it."""
        shape = args[0].shape if step.op in FOLDS else step.shape
        orders = [arg.params["axes"] for arg in args if arg.op is shapes.transpose and arg.shape == shape]
        if not orders or len(shape) < 3 or not is_native(step):
            return None
        back = tuple(map(orders[0].index, range(len(shape))))
        full_rank = [self.reshape(arg, (1,) * (len(shape) - arg.ndim) + arg.shape) if arg.ndim else arg for arg in args]
        moved = [self.transpose(arg, back) if arg.ndim else arg for arg in full_rank]
        if step.op in FOLDS:
            axes = tuple(sorted(orders[0][axis] for axis in step.params["axis"]))
            kept = tuple(1 if axis in axes else length for axis, length in enumerate(moved[0].shape))
            result = self._fold(replace(step, shape=kept, params={"axis": axes}), moved)
            return self.reshape(self.transpose(result, orders[0]), step.shape)
        inner = self._elementwise(replace(step, shape=tuple(shape[axis] for axis in back)), moved)
        return inner and self.transpose(inner, orders[0])

    def rewrite(self, step: Variable) -> Variable:
        op: Any = step.op
        args = [self.find(arg) for arg in step.args]
        if op.is_builtin:
            if (op.elementwise or op in FOLDS) and (reordered := self._in_memory_order(step, args)) is not None:
                return reordered
            special = (
                self._elementwise
                if op.elementwise
                else self._fold
                if op in FOLDS
                else getattr(self, f"_{op.name}", None)
            )
            if special is not None and (rewritten := special(step, args)) is not None:
                return rewritten
        if op in _MOVES:
            args = [self.cast(arg, step.dtype if op.has_rule(i) else np.dtype(np.int64)) for i, arg in enumerate(args)]
        elif op not in VIEWS and op is not EXPECT:
            # NumPy must get Python numbers where it got them before, or it would promote differently.
            kinds = tuple(arg.kind for arg in step.args)
            return self.make(Op(op.name, partial(_call, op, kinds, step.params)), args, step.shape, step.dtype)
        return self.make(op, args, step.shape, step.dtype, **step.params)

    def _elementwise(self, step: Variable, args: list[Variable]) -> Variable | None:
        op: Any = step.op
        if op in (arithmetic.astype, arithmetic.to_integer, arithmetic.copy, arithmetic.positive):
            return self.cast(args[0], step.dtype)
        if op is arithmetic.where:
            dtypes = [BOOL, step.dtype, step.dtype]
        elif not isinstance(op.forward, np.ufunc):
            return self.make(op, args, step.shape, step.dtype) if has_kernel(step) else None
        elif op.name.startswith("logical"):
            dtypes = [BOOL] * len(args)
        else:
            given = [arg.kind if arg.kind in (int, float) else arg.dtype for arg in step.args]
            if any(arg.dtype == np.uint64 for arg in args) and any(_may_be_negative(arg) for arg in step.args):
                return None  # no machine type holds both
            dtypes = list(op.forward.resolve_dtypes((*given, None))[:-1])
            if any(
                arg.kind is int and dtype.kind in "iu" and dtype.itemsize < 8 for arg, dtype in zip(step.args, dtypes)
            ):
                # A comparison with a Python int that the narrow type cannot hold is still exact.
                dtypes = [np.dtype(np.int64)] * len(args) if step.dtype == BOOL else dtypes
        if op is arithmetic.power and step.args[1].constant is not None and not step.args[1].shape:
            exponent = float(step.args[1].constant)
            if exponent in _POWERS and step.dtype.kind == "f":
                return self.make(OPS[_POWERS[exponent]], [self.cast(args[0], step.dtype)], step.shape, step.dtype)
        args = [self.cast(arg, dtype) for arg, dtype in zip(args, dtypes)]
        return self.make(op, args, step.shape, step.dtype)

    def _fold(self, step: Variable, args: list[Variable]) -> Variable:
        x, axes = self.cast(args[0], step.dtype), step.params["axis"]
        if not x.size:
            return self.constant(np.full(step.shape, FOLDS[step.op].forward.identity or 0, step.dtype))  # type: ignore[index, attr-defined]
        if x.size != step.size:
            kept = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))
            x = self.make(step.op, [x], kept, step.dtype, axis=axes, keepdims=True)
        return self.reshape(x, step.shape)

    def _reshape(self, step: Variable, args: list[Variable]) -> Variable:
        (x,) = args
        return self.reshape(x.args[0] if x.op is shapes.reshape else x, step.shape)

    def _transpose(self, step: Variable, args: list[Variable]) -> Variable:
        return self.transpose(args[0], step.params["axes"])

    def _broadcast_to(self, step: Variable, args: list[Variable]) -> Variable:
        return self.broadcast(args[0], step.shape)

    def _stack(self, step: Variable, args: list[Variable]) -> Variable:
        axis = step.params["axis"]
        shape = (*step.shape[:axis], 1, *step.shape[axis + 1 :])
        parts = [self.reshape(self.cast(arg, step.dtype), shape) for arg in args]
        return self.make(joining.concatenate, parts, step.shape, step.dtype, axis=axis)

    def _matmul(self, step: Variable, args: list[Variable]) -> Variable:
        a, b = (self.cast(arg, step.dtype) for arg in args)
        if not (a.size and b.size):
            return self.constant(np.zeros(step.shape, step.dtype))
        a = self.reshape(a, (1, *a.shape)) if a.ndim == 1 else a
        b = self.reshape(b, (*b.shape, 1)) if b.ndim == 1 else b
        if b.ndim == 2:
            a = self.reshape(a, (a.size // b.shape[0], b.shape[0]))
        shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        if step.dtype.kind != "f" or 1 not in (*shape[-2:], a.shape[-1]):
            return self.reshape(self.make(products.matmul, [a, b], shape, step.dtype), step.shape)
        # With a vector on either side each number is used once, so a fused loop does as well as a tiled kernel.
        a, b = self.reshape(a, (*a.shape, 1)), self.reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
        terms = self.make(arithmetic.multiply, [a, b], np.broadcast_shapes(a.shape, b.shape), step.dtype)
        fold = Variable(step.shape, step.dtype, reductions.total, params={"axis": (terms.ndim - 2,)})
        return self._fold(fold, [terms])


def _may_be_negative(x: Variable) -> bool:
    return x.dtype.kind == "i" and (x.constant is None or bool((x.constant < 0).any()))


def _call(op: Op, kinds: tuple[type, ...], params: Params, *arrays: np.ndarray) -> Any:
    return op.forward(*[x if kind is np.ndarray else kind(x) for kind, x in zip(kinds, arrays)], **params)
