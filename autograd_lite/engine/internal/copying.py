"""Copies of a Value, and its text."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from ...ops.op import FLOAT64
from ..graph import LEAF, Node, topological_order
from ..modes import running_levels


def is_in_transform(value: Any) -> bool:
    return value._current()._level in running_levels


def reduced(value: Any) -> tuple[Any, ...]:
    """What pickle and deepcopy make a copy from. It has a graph of its own, and is no view."""
    if is_in_transform(value):
        raise TypeError("Pickling an array inside a transform would cut its gradient. Use x.copy(), or x.detach().")
    live = value._live()
    # With the oldest nodes listed first, neither has to recurse through the graph.
    nodes = topological_order([live._grad_node])[::-1] if live._grad_node is not None else []
    slots = {"_array": live._frozen(), "_level": live._level, "_grad_node": live._grad_node}
    return _restore, (type(value), nodes), (getattr(value, "__dict__", None), slots)


def _restore(kind: Any, nodes: list[Node]) -> Any:
    value = object.__new__(kind)
    value._node, value._alias, value._lent = None, None, False
    return value


def deep_copy(value: Any, memo: dict[int, Any]) -> Any:
    if is_in_transform(value) or not (value._alias is None or value.requires_grad):
        return value.copy("K")
    restore, (kind, nodes), (attributes, slots) = reduced(value)
    twin = memo[id(value)] = restore(kind, [])  # before its graph, where a hook may lead back to it
    _copy_graph(nodes, memo)
    for name, held in copy.deepcopy((attributes or {}) | slots, memo).items():
        setattr(twin, name, held)
    return twin


def _copy_graph(nodes: list[Node], memo: dict[Any, Any]) -> None:
    """The copy of a result leads to the same leaves, so no gradient is lost, unless they are copied along with it."""
    shared = {id(node): node for node in nodes[:-1] if node.op is LEAF and id(node) not in memo}
    memo.update(shared)
    twins = [copy.deepcopy(node, memo) for node in nodes]
    for key in shared:
        del memo[key]
    users = memo.setdefault("users of shared leaves", {})
    for node, twin in zip(nodes, twins):
        for position, arg in enumerate(twin.args):
            if id(arg) in shared:
                users.setdefault(arg, []).append((twin, position))
        if node is not twin:
            for user, position in users.pop(node, ()):
                twin.order = node.order  # it must be older than its users
                user.args = (*user.args[:position], twin, *user.args[position + 1 :])


def described(value: Any) -> str:
    numbers = np.asarray(value._numbers())
    fields = [f"data={numbers}" if not numbers.ndim else f"data={np.array2string(numbers, separator=', ')}"]
    if not value.requires_grad:
        fields.append("requires_grad=False")
    elif not numbers.ndim:
        fields.append(f"grad={value.grad}")
    if value.dtype != FLOAT64:
        fields.append(f"dtype={value.dtype}")
    if value.label is not None:
        fields.append(f"label={value.label!r}")
    name = type(value).__name__
    return f"{name}({', '.join(fields)})".replace("\n", "\n" + " " * len(f"{name}(data="))
