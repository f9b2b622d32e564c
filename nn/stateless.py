"""Runs a module as a function of its parameters, which is the form that transforms need."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from .module import Module
from .state import listed


def functional_call(module: Module, parameters: Any, *args: Any, **kwargs: Any) -> Any:
    """`module(*args, **kwargs)`, with other arrays in the place of its parameters.

    `parameters` maps names to arrays, for some or all of them, or is a list in the order of `module.parameters()`.
    The module has its own again afterwards. Calls from several threads take turns.

    >>> layer = nn.Linear(2, 1, bias=False)
    >>> ag.grad(lambda p: nn.functional_call(layer, p, np.array([3.0, 4.0])).sum())({"weight": np.ones((1, 2))})
    {'weight': array([[3., 4.]])}
    """
    if isinstance(parameters, Mapping):
        own = dict(module.named_parameters(remove_duplicate=False))
        if unknown := [repr(name) for name in parameters if name not in own]:
            raise ValueError(f"The module has no parameter {listed(unknown)}. It has {listed(list(own))}.")
        pairs = [(own[name], array) for name, array in parameters.items()]
    else:
        given, all_own = list(parameters), module.parameters()
        if len(given) != len(all_own):
            raise ValueError(f"The module has {len(all_own)} parameters, but {len(given)} arrays were given.")
        pairs = list(zip(all_own, given))
    if len({id(parameter) for parameter, _ in pairs}) < len({(id(parameter), id(array)) for parameter, array in pairs}):
        raise ValueError("Two of the names are one shared parameter, but have different arrays. Give only one of them.")
    with ExitStack() as stack:
        for parameter, array in pairs:
            stack.enter_context(parameter.standing_for(array))
        return module(*args, **kwargs)
