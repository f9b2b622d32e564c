"""Lets the compiler serve a costly function in code that is not compiled, as it does nn's heavy layers."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, TypeVar

import numpy as np

from ..engine.graph import Node
from ..engine.internal.access import contents_of, is_view, node_of, unaliased
from ..engine.internal.subgraph import subgraph_of
from ..engine.modes import current_mode
from ..engine.value import Value
from ..ops.op import Box, Op

Function = TypeVar("Function", bound=Callable[..., Any])

LEAST_WORK = 30_000
"""A call with less work takes about a tenth of a millisecond, and never loads LLVM."""

_SHAPES_AT_ONCE = 2  # a full batch and a last one; any other waits until compiling it pays
_FARTHEST_BACK = 9
_MOST_LAYERS = 256  # kinds of call, for each function


def heavy(
    work: Callable[..., float], shaped_by: int | None = None, *, only_after_heavy: bool = False
) -> Callable[[Function], Function]:
    """A decorator: a call is compiled, its derivative too, if `work` of its positional arguments is 30,000 or more.

    Count one for each element that NumPy would read or write. The function must use nothing but its arguments, and
    write into none that is tracked. The inspection tools show the ops inside, as if it were not compiled.

    Calls that agree in their settings, and in the shape of the weight at `shaped_by`, count as one layer, of which the
    first two shapes are compiled at once. With `only_after_heavy`, the first argument must come from another such
    call, by at most 8 ops.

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
            if only_after_heavy and not _follows_heavy(args[0]):
                return function(*args, **kwargs)
            shape = None if shaped_by is None else getattr(args[shaped_by], "shape", None)
            layer = compiled(shape, bool(mode.lowest_tracked_level), *map(_kind, args))
            return layer(*[unaliased(x) if is_view(x) and x.requires_grad else x for x in args], **kwargs)

        return call

    return decorate


def is_heavy(op: Op) -> bool:
    """Whether a node with this op stands for such a call."""
    return subgraph_of(op) is not None and op.name not in ("jit", "checkpoint")


def _follows_heavy(x: Any) -> bool:
    node = node_of(x) if isinstance(x, Value) else None
    for _ in range(_FARTHEST_BACK):
        if node is None or is_heavy(node.op):
            return node is not None
        node = next((arg for arg in node.args if type(arg) is Node), None)
    return False


def _is_nested(x: Any) -> bool:
    """Under forward mode, vmap or a higher derivative, each of which would need code of its own."""
    return isinstance(x, Box) and (not isinstance(x, Value) or isinstance(contents_of(x), Box))


def _kind(x: Any) -> Any:
    """What a recording depends on, but for shapes."""
    if isinstance(x, (Value, np.ndarray)):
        return x.dtype, x.ndim, getattr(x, "requires_grad", None)
    return tuple(map(_kind, x)) if isinstance(x, (tuple, list)) else x if isinstance(x, (int, str)) else type(x)
