"""What an operation is, and how a call finds the kind of array that should handle it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy import ndarray

Array: TypeAlias = Any
"""A Python number, a NumPy array or a `Box`: whatever NumPy code can run on."""
Shape: TypeAlias = tuple[int, ...]
Params: TypeAlias = dict[str, Any]
Rule: TypeAlias = Callable[..., Array]

FLOAT32, FLOAT64, BOOL = np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.bool_)

PLAIN = frozenset({ndarray, float, int, np.float32, np.float64})
"""The commonest types that are not boxes. Looking one up here is quicker than a failing isinstance."""

OPS: dict[str, Op] = {}
"""Every built-in op, by name."""
UFUNCS: dict[np.ufunc, Callable[..., Array]] = {}
"""What stands in for each NumPy ufunc when an operand is a Box."""


class Box:
    """An array with something attached: a graph node, a tangent, a batch axis, a recording.

    Boxes nest. An op goes to the operand of the highest level, which opens the boxes of its own
    level, calls the op again on their contents, and boxes the result.
    """

    __slots__ = ("_level", "_view")
    _level: float
    _view: bool  # set only where NumPy would have returned a view
    _array: Array

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return getattr(self._array, "shape", ())

    @property
    def dtype(self) -> np.dtype[Any]:
        raise NotImplementedError

    def _apply(self, op: Op, args: Sequence[Array], params: Params) -> Array:
        raise NotImplementedError

    def _snapshot(self) -> Array:
        """The same contents, out of reach of later writes."""
        return self

    def _constant(self, array: Array) -> Array:
        """`array` in a form that boxes of this kind can be assigned into."""
        return array

    def _as_scalar(self) -> Array:
        """This float64 scalar, promoting like a Python float."""
        return self


@dataclass(slots=True, eq=False, repr=False)
class Op:
    """A primitive: what it computes, and its derivative, both in plain NumPy.

    `rules[i](g, out, *args, **params)` turns the cotangent `g` of the output into the cotangent of
    argument `i`. It may leave the result broadcast or in a wider dtype, and may return None for
    zero. An argument with no rule carries no gradient.
    """

    name: str
    forward: Callable[..., Array]
    rules: tuple[Rule | None, ...] = ()
    _: KW_ONLY
    joint_rule: Callable[..., Sequence[Array]] | None = None
    """Instead of `rules`: gives the cotangents of all arguments at once."""
    rule_in_place: Callable[..., Sequence[Array]] | None = None
    """`rule_in_place(g, **params)`: the same for a plain `g`, which it turns into the first cotangent."""
    elementwise: bool = False
    linear: bool = False
    """Linear in all its differentiable arguments together, so its rules read only their shapes."""
    bilinear: bool = False
    """A sum of products: linear in each of its two arguments."""
    selects: bool = True
    """Its rules may leave elements out, so that an exact zero could meet an infinite slope upstream."""
    composite: bool = False
    """`forward` itself runs on boxes, so batching and compiling can look inside it."""
    core_ndim: int | None = None
    """It works on this many trailing axes and broadcasts over the others."""
    batch: Callable[..., Array] | None = None
    """`batch(op, mapped, *args, **params)`: the op over an extra first axis on the `mapped` arguments."""
    scalar: Callable[..., float] | None = None
    """A faster `forward` for Python floats. It may raise where NumPy gives inf or NaN."""
    symbol: str | None = None
    differentiable: bool = field(init=False)

    def __post_init__(self) -> None:
        self.differentiable = any(self.rules) or self.joint_rule is not None

    def __call__(self, *args: Array, **params: Any) -> Array:
        top = None
        for arg in args:
            if type(arg) in PLAIN or not isinstance(arg, Box):
                continue
            if top is None or arg._level > top._level:
                top = arg
        if top is None:
            return self.forward(*args, **params)
        return top._apply(self, args, params)

    @property
    def is_builtin(self) -> bool:
        """False for a user's primitive, or an op made on the fly, whatever its name."""
        return OPS.get(self.name) is self

    def has_rule(self, position: int) -> bool:
        """Whether a gradient flows to the argument at `position`."""
        return self.joint_rule is not None or (position < len(self.rules) and self.rules[position] is not None)

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.is_builtin:
            return _find_op, (self.name,)
        return object.__reduce_ex__(self, protocol)


def _find_op(name: str) -> Op:
    return OPS[name]


def define(name: str, forward: Callable[..., Array], *rules: Rule | None, **traits: Any) -> Op:
    """Declare a built-in op."""
    op = OPS[name] = Op(name, forward, rules, **{"selects": False, **traits})
    return op


def ufunc(function: np.ufunc, *rules: Rule | None, **traits: Any) -> Op:
    """Declare an elementwise op that stands in for a NumPy ufunc."""
    op = UFUNCS[function] = define(function.__name__, function, *rules, elementwise=True, **traits)
    return op


class Sparse(NamedTuple):
    """A cotangent that is zero almost everywhere.

    The backward pass collects an array's sparse cotangents and calls `total(parts, shape, onto)` once,
    so reading n elements one by one costs O(n). `onto` is None, or an array that may be added to.
    """

    total: Callable[[list[Any], Shape, Array], Array]
    part: Any


def shape_of(x: Array) -> Shape:
    return getattr(x, "shape", ())


def dtype_of(x: Array) -> np.dtype[Any]:
    dtype: np.dtype[Any] | None = getattr(x, "dtype", None)
    return np.dtype(type(x)) if dtype is None else dtype


def innermost(x: Array) -> Array:
    """The numbers inside all boxes. Negative levels stand in for numbers, so they stay closed."""
    while type(x) not in PLAIN and isinstance(x, Box) and x._level >= 0:
        x = x._array
    return x


def is_differentiated(x: Array) -> bool:
    """Whether some enclosing derivative depends on `x`."""
    while type(x) not in PLAIN and isinstance(x, Box):
        if getattr(x, "requires_grad", False):
            return True
        x = x._array if x._level >= 0 else None
    return False


def lift_batch(mapped: Sequence[bool], args: Sequence[Array]) -> list[Array]:
    """Give the batch axis to the arguments that lack it."""
    size = next(arg.shape[0] for arg, flag in zip(args, mapped) if flag)
    return [arg if flag else OPS["broadcast_to"](arg, shape=(size, *shape_of(arg))) for arg, flag in zip(args, mapped)]


def shift_axis(op: Op, mapped: Sequence[bool], *args: Array, axis: int | Shape, **params: Any) -> Array:
    """The batch rule of every op whose only geometry is a non-negative `axis`."""
    shifted = tuple(each + 1 for each in axis) if isinstance(axis, tuple) else axis + 1
    return op(*lift_batch(mapped, args), axis=shifted, **params)
