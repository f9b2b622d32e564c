"""The NumPy front end: turns operators, methods and NumPy's functions into calls of ops.

Every kind of box inherits it, so each only has to say how it applies an op.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from ..ops import indexing
from ..ops.arithmetic import stop_gradient
from ..ops.functions import FUNCTIONS, as_operand, numpy_name
from ..ops.op import OPS, UFUNCS, Array, Box, Op, Params, dtype_of, innermost
from ..ops.ufuncs import general_ufunc, unsupported

Method = Callable[..., Any]


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Method:
    op = UFUNCS[ufunc]

    def method(self: Box, other: Any) -> Any:
        kind = type(other)
        if (
            other._level == self._level
            if kind is type(self)
            else kind is float or kind is int or (kind is ndarray and other.dtype.kind == "f")
        ):
            if type(op) is Op:
                return self._apply(op, (other, self) if reflected else (self, other), {})
        elif other is None or kind is str or getattr(other, "__array_ufunc__", True) is None:
            return NotImplemented
        other = as_operand(other)
        return op(other, self) if reflected else op(self, other)

    return method


def _unary(name: str) -> Method:
    op = OPS[name]

    def method(self: Box) -> Any:
        return self._apply(op, (self,), {})

    method.__doc__ = f"The {op.name} of each element."
    return method


def _method(function: Method) -> Method:
    def method(self: ArrayLike, *args: Any, **kwargs: Any) -> Any:
        return self.__array_function__(function, (), (self, *args), kwargs)

    method.__doc__ = f"The same as `np.{function.__name__}(self, ...)`."
    return method


class ArrayLike(Box):
    """A Box that behaves like an ndarray."""

    __slots__ = ()

    def __array_function__(self, function: Method, types: Any, args: Sequence[Any], kwargs: Params) -> Any:
        lowering = FUNCTIONS.get(function)
        if lowering is None:
            raise unsupported(numpy_name(function))
        return lowering(args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        op = UFUNCS.get(ufunc)
        if op is None or method != "__call__" or kwargs:
            return general_ufunc(ufunc, method, inputs, kwargs)
        if len(inputs) == 1 and type(op) is Op:
            return self._apply(op, inputs, {})
        return op(*map(as_operand, inputs))

    # fmt: off
    __add__,      __radd__      = _operator(np.add),          _operator(np.add, True)
    __sub__,      __rsub__      = _operator(np.subtract),     _operator(np.subtract, True)
    __mul__,      __rmul__      = _operator(np.multiply),     _operator(np.multiply, True)
    __truediv__,  __rtruediv__  = _operator(np.divide),       _operator(np.divide, True)
    __floordiv__, __rfloordiv__ = _operator(np.floor_divide), _operator(np.floor_divide, True)
    __mod__,      __rmod__      = _operator(np.remainder),    _operator(np.remainder, True)
    __divmod__,   __rdivmod__   = _operator(np.divmod),       _operator(np.divmod, True)
    __pow__,      __rpow__      = _operator(np.power),        _operator(np.power, True)
    __matmul__,   __rmatmul__   = _operator(np.matmul),       _operator(np.matmul, True)
    __and__,      __rand__      = _operator(np.bitwise_and),  _operator(np.bitwise_and, True)
    __or__,       __ror__       = _operator(np.bitwise_or),   _operator(np.bitwise_or, True)
    __xor__,      __rxor__      = _operator(np.bitwise_xor),  _operator(np.bitwise_xor, True)
    __lt__,       __le__        = _operator(np.less),         _operator(np.less_equal)
    __gt__,       __ge__        = _operator(np.greater),      _operator(np.greater_equal)
    __eq__,       __ne__        = _operator(np.equal),        _operator(np.not_equal)
    __neg__,      __pos__       = _unary("negative"), _unary("positive")
    __abs__,      __invert__    = _unary("absolute"), _unary("invert")
    __hash__ = object.__hash__

    exp,     log,      tanh    = _unary("exp"),     _unary("log"),       _unary("tanh")
    sqrt,    sin,      cos     = _unary("sqrt"),    _unary("sin"),       _unary("cos")
    relu,    sigmoid,  abs     = _unary("relu"), _unary("sigmoid"), __abs__

    sum,     mean,     prod    = _method(np.sum),     _method(np.mean),     _method(np.prod)
    max,     min,      clip    = _method(np.max),     _method(np.min),      _method(np.clip)
    var,     std,      round   = _method(np.var),     _method(np.std),      _method(np.round)
    argmax,  argmin,   argsort = _method(np.argmax),  _method(np.argmin),   _method(np.argsort)
    any,     all,      nonzero = _method(np.any),     _method(np.all),      _method(np.nonzero)
    cumsum,  cumprod,  dot     = _method(np.cumsum),  _method(np.cumprod),  _method(np.dot)
    ravel,   squeeze,  repeat  = _method(np.ravel),   _method(np.squeeze),  _method(np.repeat)
    take,    diagonal, trace   = _method(np.take),    _method(np.diagonal), _method(np.trace)
    copy,    swapaxes, astype  = _method(np.copy),    _method(np.swapaxes), _method(np.astype)
    argpartition               = _method(np.argpartition)
    conj,    searchsorted      = _method(np.real),    _method(np.searchsorted)
    # fmt: on

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        """The same elements in a new shape, given as a tuple or as separate lengths."""
        return self.__array_function__(np.reshape, (), (self, shape[0] if len(shape) == 1 else shape), kwargs)

    def transpose(self, *axes: Any) -> Any:
        """The axes reversed, or in the given order."""
        return self.__array_function__(np.transpose, (), (self, axes[0] if len(axes) == 1 else axes or None), {})

    def flatten(self, order: str = "C") -> Any:
        """A copy with one axis."""
        return self.ravel(order).copy()

    def fill(self, number: Any) -> None:
        """Assign `number` to every element."""
        self[...] = number

    def sort(self, axis: int = -1, kind: Any = None) -> None:
        """Assign the sorted elements."""
        self[...] = np.sort(self, axis, kind)

    def __setitem__(self, key: Any, part: Any) -> None:
        raise TypeError("This array cannot be assigned into. Use np.where.")

    def detach(self) -> Any:
        """The same numbers, with no gradient flowing back through them."""
        return stop_gradient(self)

    @property
    def T(self) -> Any:
        """The axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Any:
        """The last two axes swapped."""
        return self.swapaxes(-1, -2)

    @property
    def real(self) -> Any:
        """The same elements, since none is complex."""
        return self

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        """The bytes in one element."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes in all elements."""
        return self.size * self.itemsize

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        # np.mean, var and std of a list cast their result to its own dtype if it has one, which would cut the graph.
        if type(self._array) is not ndarray and sys._getframe(1).f_globals.get("__name__") == "numpy._core._methods":
            raise AttributeError("dtype")
        return dtype_of(self._array)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A scalar has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return indexing.getitem(self, key)

    def _check_not_view(self) -> None:
        if hasattr(self, "_view"):
            raise ValueError(
                "This is a slice or a reshaping of another Value, which the assignment would not reach. "
                "Index the original once, as in z[i, j] = v, or assign into a .copy()."
            )

    def _numbers(self) -> Array:
        """The plain numbers inside, for looking at."""
        return innermost(self)

    def item(self, *index: int) -> float:
        """The only element, or the one at `index`, as a Python float."""
        numbers = self._numbers()
        element: float = np.asarray(numbers).item(*index)
        return element

    def tolist(self) -> Any:
        """The elements as nested lists of Python floats. Like `float`, it refuses to cut a gradient."""
        return np.asarray(self._leave()).tolist()

    def __bool__(self) -> bool:
        return bool(self._numbers())

    def __format__(self, spec: str) -> str:
        return format(self._numbers(), spec) if spec else str(self)

    def _may_leave(self) -> bool:
        """Whether turning this into plain numbers is known to lose nothing."""
        return False

    def _leave(self) -> Array:
        if not self._may_leave():
            raise TypeError(
                "Turning a tracked Value into plain numbers would cut its gradient. To keep the gradient, use "
                "NumPy's functions on it (np.exp, not math.exp), join Values with np.stack or ag.array, and "
                "assign into ag.zeros. To drop it, use .item(), .data or .detach()."
            )
        return self._array

    def __float__(self) -> float:
        return float(self._leave())

    def __int__(self) -> int:
        return int(self._numbers())  # a step function, so no gradient is lost

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if not self.shape and (dtype is None or dtype == np.object_) and not self._may_leave():
            wrapper = np.empty((), object)  # lets np.array([x, y]) keep its gradients
            wrapper[()] = self
            return wrapper
        return np.array(self._leave(), dtype)


# NumPy applies np.arctan to an object array by calling .arctan() on each element.
for _ufunc in UFUNCS:
    if (_ufunc.nin == 1 or _ufunc in (np.arctan2, np.hypot)) and not hasattr(ArrayLike, _ufunc.__name__):
        setattr(ArrayLike, _ufunc.__name__, lambda *args, ufunc=_ufunc: ufunc(*args))
