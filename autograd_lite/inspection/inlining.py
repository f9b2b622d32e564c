"""Lets the tools see inside `ag.checkpoint` and `ag.jit`, which keep a whole subgraph as one node."""

from __future__ import annotations

from ..engine.graph import Node
from ..engine.internal.subgraph import subgraph_of


def inlined(graph: list[Node]) -> tuple[list[Node], dict[Node, Node]]:
    """The graph, youngest first, with each such node replaced by the ops inside it, which are computed again.

    The user's graph stays as it is, so later nodes are copied. The second result maps old nodes to their stand-ins.
    """
    nodes: list[Node] = []
    copies: dict[Node, Node] = {}
    for node in reversed(graph):
        _add(node, node.order, nodes, copies)
    return nodes[::-1], copies


def _add(node: Node, order: int, nodes: list[Node], copies: dict[Node, Node]) -> None:
    args = node.args
    if copies and any(type(arg) is Node and arg in copies for arg in args):
        args = tuple([copies.get(arg, arg) if type(arg) is Node else arg for arg in args])
    if (subgraph := subgraph_of(node.op)) is not None:
        for inner in subgraph.rebuild(args):
            _add(inner, order, nodes, copies)
        copies[node] = nodes[-1]
    elif args is not node.args or node.order != order:
        copies[node] = Node(node.op, args, node.params, node.data, node.metadata)
        copies[node].order, copies[node].call = order, node.call
        nodes.append(copies[node])
    else:
        nodes.append(node)
