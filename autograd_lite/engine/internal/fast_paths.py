"""Operators that do, for tracked floats and arrays, just what `Value._apply` would, in a fraction of the time.

A scalar network makes a node for every multiplication, so here each line counts. Whatever is not
the usual case goes the general way.
"""

from __future__ import annotations

from typing import Any

from numpy import ndarray

from ...ops.op import OPS, Op
from ..dispatch import Method
from ..graph import ON_FLOATS, Node, next_order
from ..modes import DEFAULT, current_mode

_NUMBERS = {float, ndarray}
_allocate = object.__new__
_OPERATORS = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"}
_METHODS = {"__neg__": "negative", **{name: name for name in ("exp", "log", "sqrt", "tanh", "relu", "sigmoid")}}


def add_shortcuts(cls: Any) -> None:
    for name, op in _OPERATORS.items():
        for method, reflected in ((f"__{name}__", False), (f"__r{name}__", True)):
            setattr(cls, method, _shortcut(cls, OPS[op], getattr(cls, method), reflected))
    for method, op in _METHODS.items():
        setattr(cls, method, _shortcut(cls, OPS[op], getattr(cls, method), reflected=False))


def _shortcut(cls: Any, op: Op, general: Method, reflected: bool) -> Method:
    on_floats: Any = op.scalar
    on_arrays, unary = op.forward, len(op.rules) == 1

    def method(self: Any, other: Any = None) -> Any:
        data, kind = None, type(other)
        if current_mode() is DEFAULT and (left := self._node or self._new_version()):
            x, right, y = left.data, None, None
            if kind is float or kind is int:
                right = y = float(other)
            elif (kind is cls or isinstance(other, cls)) and other._level == self._level:
                right = other._node or other._new_version()
                y = right and right.data
            try:
                if unary:
                    if type(x) is float:
                        params, data = ON_FLOATS, on_floats(x)
                elif type(x) is type(y) is float:
                    params, data = ON_FLOATS, on_floats(y, x) if reflected else on_floats(x, y)
                elif type(x) in _NUMBERS and type(y) in _NUMBERS:
                    params, data = {}, on_arrays(y, x) if reflected else on_arrays(x, y)
            except (ArithmeticError, ValueError):
                pass  # NumPy gives inf or NaN, or the error again
        if data is None:
            return general(self) if unary else general(self, other)

        node, value = _allocate(Node), _allocate(cls)
        node.op = op
        node.args = (left,) if unary else (right, left) if reflected else (left, right)
        node.params = params
        node.order = next_order()
        node.grad = node.metadata = node.call = None
        node.data = value._array = data
        value._node = value._grad_node = node
        value._level = self._level
        value._lent = False
        return value

    method.__doc__ = general.__doc__
    return method
