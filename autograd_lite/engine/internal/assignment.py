"""Item assignment on a Value.

Assignment gives the Value a new node, and earlier uses keep the old one. A copy for each would make
filling an array in a loop quadratic. So a large array is written in place while nothing else refers
to it, and its nodes are hollow: they keep only its shape, which is all that their rules read. An op
that needs the numbers takes a VERSION node, whose reference makes the next assignment copy.
"""

from __future__ import annotations

from sys import getrefcount
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from ...ops import indexing
from ...ops.arithmetic import stop_gradient
from ...ops.functions import as_operand
from ...ops.op import PLAIN, Array, Box, innermost
from ..graph import LEAF, Node
from ..modes import DEFAULT, current_mode
from .storage import ONE_HOLDER, snapshot

if TYPE_CHECKING:
    from ..value import Value

_SMALLEST_IN_PLACE = 256


def assign(target: Value, key: Any, part: Any) -> None:
    target._check_not_view()
    lowest, label = current_mode().lowest_tracked_level, target.label
    part = as_operand(part)
    if isinstance(part, Box) and part._level >= 0:
        part = snapshot(part if part._level >= lowest else stop_gradient(part))
    recorded = target.requires_grad and target._level >= lowest
    if not recorded and target.shape and innermost(part) is part and innermost(target._array) is target._array:
        target.data[key] = part
    elif target._ensure_grad_node().op is LEAF:
        raise RuntimeError(
            "Assigning into a leaf would lose its gradient. Assign into v.copy(), start from ag.zeros, "
            "or change the numbers alone with v.data[i] = x."
        )
    elif not (recorded and _assign_in_place(target, key, part)):
        target._become(indexing.setitem(target, key, part))
    if label is not None:
        target.label = label


def _assign_in_place(target: Value, key: Any, part: Array) -> bool:
    if type(target._array) is not ndarray or target._array.size < _SMALLEST_IN_PLACE or current_mode() is not DEFAULT:
        return False
    entries, basic = indexing.parse(key)
    is_value = hasattr(part, "_node") and part._level == target._level
    if not basic or type(part._array if is_value else part) not in PLAIN:
        return False
    part, previous = indexing.fitted_to(target, tuple(entries), part), target._ensure_grad_node()
    target._node = None
    if target._array.base is not None or getrefcount(target._array) > ONE_HOLDER:
        target._array = target._array.copy()
    target._array[tuple(entries)] = part._array if is_value else part

    hollow = is_shape_only(previous)
    outline = previous.data if hollow else np.broadcast_to(target.dtype.type(0), target.shape)
    grad_node = Node(indexing.replace, (previous, part._node if is_value else part), {"key": tuple(entries)}, outline)
    grad_node.annotate().hollow = True
    previous.annotate().superseded = hollow
    target._grad_node, target._lent = grad_node, False
    return True


def is_shape_only(node: Node | None) -> bool:
    return node is not None and node.metadata is not None and node.metadata.hollow


def read(source: Value, key: Any) -> Array:
    """`source[key]`, for a source that is being filled in place. The result does not hold on to its array."""
    result = indexing.getitem(source, key)
    if current_mode() is DEFAULT and (node := getattr(result, "_node", None)):
        if node.args[0] is source._node:
            node.args = (source._grad_node, *node.args[1:])
        if type(node.data) is ndarray:
            node.data = result._array = node.data.copy()
    return result
