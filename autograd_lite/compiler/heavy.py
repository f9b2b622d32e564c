"""Lets the compiler serve a costly function in code that is not compiled, as it does nn's heavy layers."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, TypeVar

import numpy as np

from ..engine.internal.access import contents_of, is_view, unaliased
from ..engine.modes import current_mode
from ..engine.value import Value
from ..ops.op import Box

Function = TypeVar("Function", bound=Callable[..., Any])

LEAST_WORK = 30_000
"""A call with less work takes about a tenth of a millisecond, and never loads LLVM."""

_SHAPES_AT_ONCE = 2  # a full batch and a last one; any other waits until compiling it pays
_MOST_LAYERS = 256  # kinds of call, for each function


def heavy(work: Callable[..., float], shaped_by: int | None = None) -> Callable[[Function], Function]:
    """A decorator: a call is compiled, its derivative too, if `work` of its positional arguments is 30,000 or more.

    Count one for each element that NumPy would read or write. The function must use nothing but its arguments, and
    write into none that is tracked. The inspection tools show the ops inside, as if it were not compiled.

    Calls that agree in their settings, and in the shape of the weight at `shaped_by`, count as one layer, of which the
    first two shapes are compiled at once.

    >>> @ag.heavy(lambda x: 3 * x.size)
    ... def swish(x):
    ...     return x / (1 + np.exp(-x))
    >>> swish(Value(np.ones(10))).op, swish(Value(np.ones(100_000))).op
    ('divide', 'swish')
    """

    def decorate(function: Any) -> Any:
        @lru_cache(_MOST_LAYERS)
        def compiled(*kind: Any) -> Callable[..., Any]:
            from .jit import Layer

            return Layer(function) if shaped_by is None else Layer(function, _SHAPES_AT_ONCE)

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            mode = current_mode()
            if mode.observers or mode.scopes or work(*args) < LEAST_WORK or any(map(_is_nested, args)):
                return function(*args, **kwargs)
            shape = None if shaped_by is None else getattr(args[shaped_by], "shape", None)
            layer = compiled(shape, bool(mode.lowest_tracked_level), *map(_kind, args))
            return layer(*[unaliased(x) if is_view(x) and x.requires_grad else x for x in args], **kwargs)

        return call

    return decorate


def _is_nested(x: Any) -> bool:
    """Under forward mode, vmap or a higher derivative, each of which would need code of its own."""
    return isinstance(x, Box) and (not isinstance(x, Value) or isinstance(contents_of(x), Box))


def _kind(x: Any) -> Any:
    """What a recording depends on, but for shapes."""
    if isinstance(x, (Value, np.ndarray)):
        return x.dtype, x.ndim, getattr(x, "requires_grad", None)
    return tuple(map(_kind, x)) if isinstance(x, (tuple, list)) else x if isinstance(x, (int, str)) else type(x)
