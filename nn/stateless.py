"""Runs a module as a function of its parameters, which is the form that transforms need."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

import autograd_lite as ag

from .arguments import is_sure
from .module import Module
from .parameter import BufferValue
from .state import listed, numbers_of, overwrite


def functional_call(module: Module, parameters: Any, *args: Any, **kwargs: Any) -> Any:
    """`module(*args, **kwargs)`, with other arrays in the place of its parameters.

    `parameters` maps names to arrays, for some or all of them, or is a list in the order of `module.parameters()`.
    Buffers may be named too, as in a `state_dict`; if the call changes one, that goes into the array that was given.
    The module has its own again afterwards. Calls from several threads take turns.

    >>> layer = nn.Linear(2, 1, bias=False)
    >>> ag.grad(lambda p: nn.functional_call(layer, p, np.array([3.0, 4.0])).sum())({"weight": np.ones((1, 2))})
    {'weight': array([[3., 4.]])}
    """
    if isinstance(parameters, Mapping):
        own = dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])
        if unknown := [repr(name) for name in parameters if name not in own]:
            raise ValueError(f"The module has no parameter {listed(unknown)}. It has {listed(list(own))}.")
        pairs = [(own[name], array) for name, array in parameters.items() if _can_be_replaced(name, own[name], array)]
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
        result = module(*args, **kwargs)
        buffers = [(array, held.data) for held, array in pairs if isinstance(held, BufferValue) and _is_state(array)]
    for array, numbers in buffers:
        if not is_sure(np.equal(numbers_of(array), numbers)):
            overwrite(array, numbers)
    return result


def _can_be_replaced(name: str, held: Any, array: Any) -> bool:
    """A buffer of integers or booleans is a plain array, which nothing else can stand for."""
    if isinstance(held, ag.Value):
        return True
    if np.shape(array) != held.shape or not is_sure(np.equal(array, held)):
        raise ValueError(f"The buffer {name} holds {held.dtype}, and cannot be replaced for one call. Leave it out.")
    return False


def _is_state(array: Any) -> bool:
    """Whether it takes a buffer's changes. What is being differentiated does not."""
    return isinstance(array, np.ndarray) or (isinstance(array, ag.Value) and not array.requires_grad)
