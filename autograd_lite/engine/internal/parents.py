"""Values for the arguments of a node, for those who walk a graph themselves.

A node does not know the Value that was made with it: a pointer back would slow every op. So the first question about
a graph searches for the Values that still exist, makes new ones for the other nodes, and remembers them all.
"""

from __future__ import annotations

from typing import Any

from ...support.cpython import live_instances
from ..graph import VERSION, Node, data_of, topological_order
from .handle import Handle
from .storage import Results, float_dtype, is_shape_only, private_copy

_MICROGRADS_SPELLING = {"add": "+", "subtract": "-", "negative": "-", "multiply": "*", "divide": "/", "relu": "ReLU"}


def _known_parents(node: Node) -> tuple[Any, ...] | None:
    return () if not node.args else None if node.metadata is None else node.metadata.parents


def parents_of(value: Handle) -> tuple[Any, ...]:
    root = _maker_of(value._ensure_grad_node())
    if _known_parents(root) is None:
        values = {each._grad_node: each for each in live_instances(Handle) if hasattr(each, "_lent")}
        for node in topological_order([root], stop_at=lambda node: _known_parents(node) is not None):
            if _known_parents(node) is None and _maker_of(node) is node and (node.op is not VERSION or node is root):
                node.annotate().parents = tuple([_parent(value, node, each, values) for each in _positions(node)])
    parents = list(_known_parents(root) or ())
    for place, (parent, position) in enumerate(zip(parents, _positions(root))):
        arg = root.args[position]
        if type(arg) is Node and parent._live()._grad_node is not _grad_node_of(arg):  # it has been written to since
            parents[place] = _parent(value, root, position, {})
            root.annotate().parents = tuple(parents)
    return tuple(parents)


def _maker_of(node: Node) -> Any:
    """The node itself, unless it only picks out one of another's several results."""
    return node.args[0] if node.args and type(data_of(node.args[0])) is Results else node


def _positions(node: Node) -> list[int]:
    return [position for position in range(len(node.args)) if node.op.has_rule(position)]


def _grad_node_of(node: Node) -> Any:
    return node.args[0] if node.op is VERSION and node.args else node


def _parent(child: Handle, node: Node, position: int, values: dict[Any, Any]) -> Any:
    arg = node.args[position]
    if type(arg) is not Node:
        if is_shape_only(arg):
            return child._without_numbers(arg, 0)
        constant = child._wrap(arg if type(arg) is float else private_copy(arg, float_dtype(arg)))
        constant.label = dict(node.annotate().constant_labels).get(position)
        return constant
    grad_node = _grad_node_of(arg)
    if grad_node not in values or values[grad_node]._live()._grad_node is not grad_node:
        if is_shape_only(arg.data):
            values[grad_node] = child._without_numbers(arg.data, child._level)
        else:
            values[grad_node] = child._wrap(arg.data, arg, child._level)
        values[grad_node]._grad_node = grad_node
    return values[grad_node]


def constant_exponent(node: Node) -> float | None:
    """micrograd writes it into the op's name, and does not count it among the operands."""
    exponent = node.args[1] if node.op.name == "power" and len(node.args) == 2 else None
    return exponent if type(exponent) in (int, float) else None


def micrograd_name(node: Node) -> str:
    if (exponent := constant_exponent(node)) is not None:
        return f"**{exponent}".removesuffix(".0")
    return _MICROGRADS_SPELLING.get(node.op.name, node.op.name) if node.args else ""
