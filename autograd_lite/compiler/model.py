"""A compiled model, which can be used as the model itself is."""

from __future__ import annotations

from collections.abc import Callable
from functools import update_wrapper, wraps
from types import MethodType
from typing import Any


class CompiledModel:
    """What `ag.jit` returns for a Block, or another object that can be called. It has that object's attributes.

    It holds a `Compiled` and is not one, since `__getattr__` and `__setattr__` would slow each of its calls.
    """

    __slots__ = ("__call__", "__dict__", "__weakref__")
    __wrapped__: Any
    __call__: MethodType

    def __init__(self, model: Any, compiled: Callable[..., Any]) -> None:
        object.__setattr__(self, "__call__", compiled.__call__)  # type: ignore[operator]
        update_wrapper(self, model, updated=())

    def report(self) -> str:
        """What was compiled, what was not, and why."""
        return str(self.__call__.__self__.report())  # type: ignore[attr-defined]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        model = self.__wrapped__
        found = getattr(model, name)
        if name == "forward" or not (type(found) is MethodType and found.__self__ is model):
            return found

        @wraps(found)
        def method(*args: Any, **kwargs: Any) -> Any:
            result = found(*args, **kwargs)
            return self if result is model else result  # so that `model = model.eval()` stays compiled

        return method

    def __setattr__(self, name: str, item: Any) -> None:
        object.__setattr__(self, name, item) if name.startswith("__") else setattr(self.__wrapped__, name, item)

    def __delattr__(self, name: str) -> None:
        delattr(self.__wrapped__, name)

    def __dir__(self) -> list[str]:
        return [*dir(self.__wrapped__), "report"]

    def __repr__(self) -> str:
        return f"ag.jit({self.__wrapped__!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledModel, (self.__wrapped__, self.__call__.__self__)
