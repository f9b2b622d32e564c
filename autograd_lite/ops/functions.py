"""The table of NumPy functions that work on boxes, and the conversion of their operands."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy import ndarray

from .op import OPS, PLAIN, Array, Box, Params, Shape, shape_of

F = TypeVar("F", bound=Callable[..., Any])

FUNCTIONS: dict[Callable[..., Any], Lowering] = {}


@dataclass(eq=False)
class Lowering:
    """A NumPy function, rewritten in terms of ops. Parameters annotated `Array` arrive as operands."""

    numpy_function: Callable[..., Any]
    function: Callable[..., Any]
    view: bool = False
    """NumPy's result may share memory with its argument."""
    writes: bool = False
    """It changes its first argument."""
    calls_back: bool = False
    """It calls a function that it is given."""

    def __post_init__(self) -> None:
        function = self.function
        code = function.__code__
        self._operands = {key for key, kind in function.__annotations__.items() if kind == "Array"}
        self._positions = [i for i in range(code.co_argcount) if code.co_varnames[i] in self._operands]

    def __call__(self, args: Sequence[Any], kwargs: Params) -> Any:
        for position in self._positions:
            if position >= len(args):
                break
            if not isinstance(args[position], Box) and args[position] is not None:
                args = (*args[:position], as_operand(args[position]), *args[position + 1 :])
        if kwargs:
            kwargs = {
                key: as_operand(given) if key in self._operands and given is not None else given
                for key, given in kwargs.items()
                if key != "out" or given is not None
            }
        try:
            result = self.function(*args, **kwargs)
        except TypeError:
            if len(args) > self.function.__code__.co_argcount and (named := self._named(args)):
                return self(args[: -len(named)], named | kwargs)
            self._check_arguments(args, kwargs)
            raise
        if self.view:
            for part in result if type(result) in (list, tuple) else (result,):
                if isinstance(part, Box) and part is not args[0]:
                    part._view = True
        return result

    def _named(self, args: Sequence[Any]) -> Params:
        """The positional arguments from `out` on, which only NumPy's own signature can name."""
        with suppress(ValueError):  # some of NumPy's C functions have no signature
            parameters = list(inspect.signature(self.numpy_function).parameters.values())
            if len(args) <= len(parameters) and all(p.kind != p.VAR_POSITIONAL for p in parameters):
                return {p.name: arg for p, arg in list(zip(parameters, args))[self.function.__code__.co_argcount :]}
        return {}

    @property
    def name(self) -> str:
        return numpy_name(self.numpy_function)

    def _check_arguments(self, args: Sequence[Any], kwargs: Params) -> None:
        signature = inspect.signature(self.function)
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            raise UnsupportedError(
                f"{self.name} on a Value: {error}. It takes {', '.join(signature.parameters)}."
            ) from None


class UnsupportedError(TypeError):
    """A NumPy function, or one of its keywords, that has no meaning on a Value."""


def numpy_name(function: Callable[..., Any]) -> str:
    module = getattr(function, "__module__", None)
    return f"{module.replace('numpy', 'np')}.{function.__name__}" if module else function.__name__


def implements(*numpy_functions: Callable[..., Any], **traits: bool) -> Callable[[F], F]:
    """Declare what NumPy functions do on boxes."""

    def register(function: F) -> F:
        for each in numpy_functions:
            FUNCTIONS[each] = Lowering(each, function, **traits)
        return function

    return register


def require(function: str, keyword: str, given: object, *supported: object) -> None:
    """Refuse a keyword's value by name rather than ignore it."""
    if given not in supported:
        choices = " or ".join(map(repr, supported))
        raise UnsupportedError(f"{function} on a Value does not support {keyword}={given!r}. Use {choices}.")


def as_operand(x: Any) -> Array:
    """`x` as a number, a real array or a Box. Lists and object arrays that hold boxes are stacked."""
    kind = type(x)
    if kind is not ndarray:
        if kind in PLAIN or isinstance(x, Box):
            return x
        if isinstance(x, (list, tuple)) and _holds_box(x):
            return _stack([as_operand(item) for item in x])
        if isinstance(x, np.ma.MaskedArray):
            raise TypeError("Masked arrays are not supported. Pass array.filled(...) and select with np.where.")
        try:
            x = x if isinstance(x, np.generic) else np.asarray(x)
        except ValueError as error:
            raise ValueError(f"Ragged data is not supported: give every row the same length. {error}") from None
    if x.dtype.kind in "fiub":
        return x
    return _from_objects(x)


def _holds_box(items: Sequence[Any]) -> bool:
    if set(map(type, items)) <= {float, int}:
        return False
    return any(
        isinstance(item, Box)
        or (_holds_box(item) if isinstance(item, (list, tuple)) else getattr(item, "dtype", None) == "O")
        for item in items
    )


def _stack(items: list[Array]) -> Array:
    shapes: set[Shape] = {shape_of(item) for item in items}
    if len(shapes) > 1:
        raise ValueError(f"Ragged data is not supported: items have shapes {sorted(shapes)}. Give them one shape.")
    return OPS["stack"](*items, axis=0)


def _from_objects(array: Any) -> Array:
    kind = array.dtype.kind
    if kind == "c":
        raise TypeError("Complex data is not supported. Use one real Value for each of the two parts.")
    if kind in "US":
        raise TypeError("String data is not supported. Convert it to numbers first.")
    if kind != "O":
        raise TypeError(f"Data of dtype {array.dtype} is not supported. Convert it to real numbers first.")
    items = array.ravel().tolist()
    for position, item in enumerate(items):
        if isinstance(item, (Box, list, tuple, ndarray, str, complex)):
            items[position] = as_operand(item)
        elif hasattr(item, "__float__"):
            items[position] = float(item)
        else:
            raise TypeError(f"Expected real numbers, got {type(item).__name__}. Pass a number, list or array.")
    if not array.ndim:
        return items[0]
    if not items:
        return np.zeros(array.shape)
    stacked = _stack(items)
    return stacked if array.ndim == 1 else OPS["reshape"](stacked, shape=array.shape + stacked.shape[1:])
