"""A copy of a plain function that also runs on Values, though it calls math, np.asarray or np.zeros.

It serves only to find a mistake, and only after its gradient has been seen to match the measured slopes.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from ..engine.value import Value, constant
from ..ops.functions import as_operand
from .state import is_machinery, names_in


def _keeping(convert: Callable[..., Any], x: Any, *args: Any, **kwargs: Any) -> Any:
    with suppress(TypeError, ValueError):
        if isinstance(operand := as_operand(x), Value):
            return operand.copy() if convert is np.array else operand
    return convert(x, *args, **kwargs)


def _assignable(make: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    array = make(*args, **kwargs)
    return constant(array) if isinstance(array, np.ndarray) and array.dtype.kind == "f" and array.ndim else array


_NUMPY = {name: partial(_keeping, getattr(np, name)) for name in ("asarray", "asanyarray", "array")} | {
    name: partial(_assignable, getattr(np, name)) for name in ("zeros", "empty", "zeros_like", "empty_like")
}
_MATH = {name: getattr(np, name) for name in vars(math) if isinstance(getattr(np, name, None), np.ufunc)}
_STAND_INS = {
    id(np): SimpleNamespace(**vars(np) | _NUMPY),
    id(math): SimpleNamespace(**vars(math) | _MATH),
    **{id(getattr(math, name)): ufunc for name, ufunc in _MATH.items()},
}


def ported(item: Any, depth: int = 5) -> Any:
    """The item, with the same done to the functions that it calls by name."""
    if inspect.ismethod(item):
        return MethodType(ported(item.__func__, depth), item.__self__)
    if not (inspect.isfunction(item) and depth):
        return _STAND_INS.get(id(item), item)
    names = item.__globals__
    if not is_machinery(item.__code__.co_filename):
        used = {name: ported(names[name], depth - 1) for name in names_in(item.__code__) if name in names}
        names = {"float": partial(_keeping, float), **names, **used}
    cells = tuple(CellType(ported(cell.cell_contents, depth - 1)) for cell in item.__closure__ or ())
    copy = FunctionType(item.__code__, names, item.__name__, item.__defaults__, cells)
    copy.__kwdefaults__ = item.__kwdefaults__
    return copy
