"""The instructions for each elementwise op. All operands of one op have the same dtype."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from ....ops.op import Op
from ...ir import Variable
from . import mathematics
from .builder import Dtype, Vector

Instructions = Callable[..., Vector]


def _is_nan(x: Vector) -> Vector:
    return x.differs(x)


def _extreme(beats: Instructions) -> Instructions:
    return lambda x, y: (beats(x, y) | _is_nan(x)).choose(x, y)


def _intrinsic(name: str) -> Instructions:
    return lambda x, *others: x.intrinsic(name, *others)


_C_NAMES = {
    **{name: name for name in ("tan", "sinh", "exp2", "log2", "log10", "cbrt", "fmod", "hypot")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "power": "pow",
}
_VECTOR_FUNCTIONS = ("exp", "expm1", "log", "log1p", "tanh", "cosh", "sin", "cos", "erf", "erfc")
LANE_BY_LANE = set(_C_NAMES)
_COSTS = {
    "divide": 6,
    "reciprocal": 6,
    "sqrt": 8,
    **dict.fromkeys(_VECTOR_FUNCTIONS, 25),
    **dict.fromkeys(_C_NAMES, 400),
}

_FOR_ALL: dict[str, Instructions] = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": Vector.equals,
    "not_equal": Vector.differs,
    "isnan": _is_nan,
    "maximum": _extreme(operator.gt),
    "minimum": _extreme(operator.lt),
    "multiply": operator.mul,
    "where": Vector.choose,
}
_FOR_NUMBERS: dict[str, Instructions] = {
    "add": operator.add,
    "subtract": operator.sub,
    "negative": operator.neg,
    "positive": lambda x: x,
    "square": lambda x: x * x,
    "absolute": lambda x: x.intrinsic("fabs") if x.dtype.kind == "f" else (x < 0).choose(-x, x),
    "sign": lambda x: (x > 0).choose(1, (x < 0).choose(-1, x.equals(0).choose(0, x))),
}
_FOR_FLOATS: dict[str, Instructions] = {
    "divide": operator.truediv,
    "reciprocal": lambda x: 1 / x,
    "isinf": lambda x: x.intrinsic("fabs").equals(float("inf")),
    "isfinite": lambda x: x.intrinsic("fabs") < float("inf"),
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")},
    **{name: getattr(mathematics, name) for name in _VECTOR_FUNCTIONS},
    **{name: mathematics.from_c_library(c_name) for name, c_name in _C_NAMES.items()},
}
_FOR_BITS: dict[str, Instructions] = {
    **dict.fromkeys(("logical_and", "bitwise_and"), operator.and_),
    **dict.fromkeys(("logical_or", "bitwise_or"), operator.or_),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), operator.xor),
    **dict.fromkeys(("logical_not", "invert"), operator.invert),
}
_FOR_UNSIGNED: dict[str, Instructions] = {
    "right_shift": lambda x, y: (y < 8 * x.dtype.itemsize).choose(x.same(f"lshr {x}, {y.name}"), 0),
}
_BY_KIND = {
    "f": _FOR_ALL | _FOR_NUMBERS | _FOR_FLOATS,
    "i": _FOR_ALL | _FOR_NUMBERS | _FOR_BITS,
    "u": _FOR_ALL | _FOR_NUMBERS | _FOR_BITS | _FOR_UNSIGNED,
    "b": _FOR_ALL | _FOR_BITS,
}


def has_kernel(op: Op, dtypes: Sequence[Dtype]) -> bool:
    return (op.name == "where" or dtypes[0] == dtypes[-1]) and op.name in _BY_KIND[dtypes[-1].kind]


def cost_of(step: Variable) -> int:
    """Roughly, in instructions for one vector."""
    return _COSTS.get(step.op.name, 1) if step.op else 0


def apply(name: str, *args: Vector) -> Vector:
    return _BY_KIND[args[-1].dtype.kind][name](*args)


def compute(step: Variable, args: Sequence[Vector]) -> Vector:
    assert step.op is not None
    return args[0].astype(step.dtype) if step.op.name == "astype" else apply(step.op.name, *args)
