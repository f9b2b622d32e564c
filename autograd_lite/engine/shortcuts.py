"""Operators that do for Python floats just what `Value._apply` would, in a fraction of the time.

A scalar network makes a node for every multiplication, so here each line counts. Whatever is not
the usual case goes the general way.
"""

from __future__ import annotations

from typing import Any

from ..ops.op import OPS, Op
from .dispatch import Method
from .graph import ON_FLOATS, Node, next_order
from .modes import DEFAULT, current_mode

_allocate = object.__new__
_OPERATORS = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"}
_METHODS = {"__neg__": "negative", **{name: name for name in ("exp", "log", "sqrt", "tanh", "relu", "sigmoid")}}


def add_scalar_shortcuts(cls: Any) -> None:
    for name, op in _OPERATORS.items():
        for method, reflected in ((f"__{name}__", False), (f"__r{name}__", True)):
            setattr(cls, method, _shortcut(cls, OPS[op], getattr(cls, method), reflected))
    for method, op in _METHODS.items():
        setattr(cls, method, _shortcut(cls, OPS[op], getattr(cls, method), reflected=False))


def _shortcut(cls: Any, op: Op, general: Method, reflected: bool) -> Method:
    compute: Any = op.scalar
    unary = len(op.rules) == 1

    def method(self: Any, other: Any = None) -> Any:
        x, data = self._data, None
        if type(x) is float and current_mode() is DEFAULT and (left := self._node or self._new_version()):
            kind = type(other)
            try:
                if kind is cls or (kind is not float and isinstance(other, cls)):
                    y, right = other._data, other._node or other._new_version()
                    if type(y) is float and right and other._level == self._level:
                        args, data = ((right, left), compute(y, x)) if reflected else ((left, right), compute(x, y))
                elif kind is float or kind is int:
                    y = float(other)
                    args, data = ((y, left), compute(y, x)) if reflected else ((left, y), compute(x, y))
                elif unary:
                    args, data = (left,), compute(x)  # type: ignore[assignment]
            except (ArithmeticError, ValueError):
                pass  # NumPy gives inf or NaN
        if data is None:
            return general(self) if unary else general(self, other)

        node, value = _allocate(Node), _allocate(cls)
        node.op = op
        node.args = args
        node.params = ON_FLOATS
        node.order = next_order()
        node.grad = node.notes = None
        node.data = value._data = data
        value._node = value._home = node
        value._level = self._level
        value._lent = False
        return value

    method.__doc__ = general.__doc__
    return method
