"""Forward mode. Each tangent comes from the op's reverse rule, and nothing is kept of earlier ops."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from ..engine.masked import Masked, has_nan, mask, mask_zeros, unmask
from ..engine.modes import current_mode, new_level
from ..engine.storage import as_data
from ..engine.trees import put_together, take_apart
from ..engine.value import compute_quietly
from ..ops.arithmetic import astype
from ..ops.op import Array, Op, Params, dtype_of, is_differentiated, shape_of
from ..ops.shapes import broadcast_to
from .boundary import Function, as_primal, call_on_leaves, exported, leaves_like, like, settled, zeros_like
from .reverse import Tape
from .stand_in import StandIn


class Dual(StandIn):
    """A primal, `_data`, and its tangent."""

    __slots__ = ("tangent",)
    requires_grad = True

    def __init__(self, primal: Array, tangent: Array, level: float) -> None:
        self._data, self.tangent, self._level = primal, tangent, level

    def _apply(self, op: Op, args: Sequence[Array], params: Params) -> Array:
        level = self._level
        if op.composite and not (op.elementwise or op.bilinear or op.batch):
            return op.forward(*args, **params)
        primals, tangents = [], []
        for position, arg in enumerate(args):
            mine = type(arg) is Dual and arg._level == level
            primals.append(arg._data if mine else settled(arg))
            tangents.append(arg.tangent if mine and op.has_rule(position) else None)
        out = compute_quietly(op, primals, params)
        if not op.differentiable or level < current_mode().lowest_tracked_level:
            return out
        out = as_data(settled(out))
        tangent = _push_forward(op, out, primals, tangents, params)
        if tangent is None:
            tangent = zeros_like(out)
            return Dual(out, mask_zeros(tangent) if type(self.tangent) is Masked else tangent, level)
        if shape_of(tangent) != shape_of(out):
            tangent = broadcast_to(tangent, shape=shape_of(out))
        if dtype_of(tangent) != dtype_of(out):
            tangent = astype(tangent, dtype=dtype_of(out))
        return Dual(out, mask(tangent) if type(self.tangent) is Masked else as_data(tangent), level)

    def _snapshot(self) -> Array:
        return Dual(self._data, self.tangent, self._level)

    def _may_leave(self) -> bool:
        return self._level < current_mode().lowest_tracked_level


@np.errstate(all="ignore")
def _push_forward(op: Op, out: Array, primals: list[Array], tangents: list[Array], params: Params) -> Array:
    moving = [(position, tangent) for position, tangent in enumerate(tangents) if tangent is not None]
    if not moving:
        return None
    if op.elementwise:  # its Jacobian is diagonal, so it is its own transpose
        rules: Any = op.rules
        try:
            terms = [rules[position](tangent, out, *primals, **params) for position, tangent in moving]
        except (ArithmeticError, ValueError):  # Python floats raise where NumPy gives inf or NaN
            out, *primals = (np.float64(x) if type(x) is float else x for x in (out, *primals))
            terms = [rules[position](tangent * np.float64(1), out, *primals, **params) for position, tangent in moving]
    elif op.linear:
        fixed = [
            zeros_like(primal) if op.has_rule(i) and tangents[i] is None else primal for i, primal in enumerate(primals)
        ]
        return op(*(rest if tangent is None else tangent for tangent, rest in zip(tangents, fixed)), **params)
    elif op.bilinear:
        terms = [op(*primals[:position], tangent, *primals[position + 1 :]) for position, tangent in moving]
    else:
        return _transposed_rule(op, out, primals, moving, params)
    terms = [term for term in terms if term is not None]
    return reduce(add, terms) if terms else None


def _transposed_rule(
    op: Op, out: Array, primals: list[Array], moving: list[tuple[int, Array]], params: Params
) -> Array:
    """The reverse rule is linear in the cotangent, so pulling the tangents back through it pushes them forward."""

    def rule(g: Array) -> list[Array]:
        rules: Any = op.rules
        joint = op.joint_rule(g, out, *primals, **params) if op.joint_rule else None
        shares = [rules[i](g, out, *primals, **params) if joint is None else joint[i] for i, _ in moving]
        return [zeros_like(primals[i]) if share is None else share for (i, _), share in zip(moving, shares)]

    tape = Tape(rule, zeros_like(out))
    seeds = [
        broadcast_to(t, shape=shape_of(y)) if shape_of(t) != shape_of(y) else t
        for (_, t), y in zip(moving, tape.outputs)
    ]
    return tape.pull_back(seeds)[0]


def push(f: Function, structure: Any, primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Any, Any, Any]:
    """The leaves of `f` on a tree, their tangents, and the structure of both."""

    def run(seeds: Sequence[Array]) -> tuple[Any, Any, Any]:
        level = new_level()
        results, shape = call_on_leaves(f, structure, [Dual(x, seed, level) for x, seed in zip(primals, seeds)])
        mine = [type(each) is Dual and each._level == level for each in results]
        return (
            [each._data if flag else each for each, flag in zip(results, mine)],
            [as_data(settled(unmask(each.tangent))) if flag else zeros_like(each) for each, flag in zip(results, mine)],
            shape,
        )

    # As in the backward pass, masks are carried only where they can matter.
    if not any(map(is_differentiated, primals)):
        result = run(tangents)
        with np.errstate(all="ignore"):
            if not has_nan(result[1]):
                return result
    return run([mask_zeros(tangent) for tangent in tangents])


def as_arguments(given: Any) -> tuple[Any, ...]:
    return tuple(given) if type(given) in (tuple, list) else (given,)


def jvp(f: Function, primals: Any, tangents: Any) -> tuple[Any, Any]:
    """`f(*primals)`, and its derivative in the direction `tangents`, in one forward pass.

    `primals` and `tangents` are tuples with an entry for each argument; a lone array needs no
    tuple. If a tangent comes out NaN, `f` is called a second time.

    >>> ag.jvp(lambda x, y: x * y, (2.0, 3.0), (1.0, 0.0))
    (6.0, 3.0)
    """
    leaves, structure = take_apart(as_arguments(primals))
    points = [as_primal(leaf) for leaf in leaves]
    given = leaves_like(as_arguments(tangents), structure, "tangents")
    seeds = [like(tangent, point, "tangent") for tangent, point in zip(given, points)]
    outputs, slopes, shape = push(lambda args: f(*args), structure, points, seeds)
    return put_together(shape, map(exported, outputs)), put_together(shape, map(exported, slopes))
