"""Finds what a model holds that asks for a gradient, but that `parameters()` would leave out."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

import autograd_lite as ag

from .hooks import HookedForward
from .parameter import Parameter

PLAIN = frozenset({bool, int, float, str, type(None), np.ndarray})
# A model may hold a whole data set, and `parameters()` may be called at each step. So only the nearest are looked into.
_MOST_OPENED = _MOST_ENTRIES = 100


def refuse_untrained(parts: list[tuple[str, Any, Any]], modules: list[Any], parameters: Mapping[int, Any]) -> None:
    """Raise for the first such thing that a part leads to, other than through the model's modules and parameters.

    Each part comes with its path, and with the module that holds it.
    """
    seen = {id(module): module for module in modules} | dict(parameters)  # held, so that none takes another's id
    for start, part, holder in parts:
        waiting, opened = deque([(start, part)]), 0
        while waiting:
            path, item = waiting.popleft()
            if id(item) in seen:
                continue
            seen[id(item)] = item
            if isinstance(item, ag.Value) or _is_pytorchs(item):
                _refuse_if_trainable(path, item)
            elif (opened := opened + 1) <= _MOST_OPENED:
                held = [(f"{path}.{name}", each) for name, each in _contents(item) if type(each) not in PLAIN]
                if any(each is holder or each is modules[0] for _, each in held):  # a trainer may have other models
                    held = [(name, each) for name, each in held if isinstance(each, ag.Value)]
                waiting += held


def _is_pytorchs(item: Any) -> bool:
    return hasattr(type(item), "requires_grad_") and not isinstance(item, ag.Block)


def _contents(item: Any) -> Iterable[tuple[Any, Any]]:
    """What an object holds, by name."""
    if isinstance(item, (dict, list, tuple, set, frozenset, deque)):
        return islice(item.items() if isinstance(item, dict) else enumerate(item), _MOST_ENTRIES)
    if isinstance(item, MethodType):
        return [("__self__", item.__self__)]
    if isinstance(item, partial):
        return [("func", item.func), ("args", item.args), ("keywords", item.keywords)]
    if "__wrapped__" in getattr(item, "__dict__", ()):
        return [("__wrapped__", item.__wrapped__)]
    found = []
    if isinstance(item, FunctionType):
        for name, cell in zip(item.__code__.co_freevars, item.__closure__ or ()):
            with suppress(ValueError):  # the variable has not been assigned yet
                found.append((name, cell.cell_contents))
    elif _may_hold_weights(item):
        slots = [name for kind in type(item).__mro__ for name in vars(kind).get("__slots__", ()) if "__" not in name]
        found = [*getattr(item, "__dict__", {}).items(), *((name, getattr(item, name, None)) for name in slots)]
    return found


def _may_hold_weights(item: Any) -> bool:
    """Not so Python's own objects, such as a logger; nor an optimizer, a hook or a schedule, which only use them."""
    package = type(item).__module__
    if package in ("types", "argparse"):  # their namespaces
        return not isinstance(item, ModuleType)
    is_pythons = package.partition(".")[0] in sys.stdlib_module_names
    return not (is_pythons or isinstance(item, (type, HookedForward)) or hasattr(type(item), "add_param_group"))


def _refuse_if_trainable(path: str, part: Any) -> None:
    if not isinstance(part, ag.Value):
        if any(each.requires_grad for each in (part.parameters() if hasattr(part, "parameters") else [part])):
            raise TypeError(
                f"{path} is a PyTorch {type(part).__name__}, which nn cannot train. Use nn's own layers and "
                "Parameters; or, if it is not to be trained, freeze it with requires_grad_(False)."
            )
    elif isinstance(part, Parameter) and part.requires_grad:
        raise TypeError(
            f"{path} is inside an object that is not a Module, so it would never be trained or saved. Make that "
            "object an nn.Module, or keep this in an attribute of the model too; or freeze it, if it is not to be."
        )
    elif part.requires_grad and part.is_leaf:
        raise TypeError(
            f"{path} is a tracked Value but not a Parameter, so it would never be trained or saved. Make it an "
            "nn.Parameter of a Module; or, if it is not to be trained, keep its .detach(), or an nn.Buffer."
        )
