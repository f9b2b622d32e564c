"""Lets an optimizer free the graphs of its earlier steps."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING
from weakref import ref

from ..graph import Node, release

if TYPE_CHECKING:
    from ..value import Value


_NEAR = 32  # nodes from the output, among which the terms of a loss are looked for

# For each live output that has been differentiated: the leaves that its pass reached, and those of
# them that an optimizer has stepped since.
_passes: dict[ref[Node], tuple[list[Node], set[Node | None]]] = {}


def _forget(output: ref[Node]) -> None:
    _passes.pop(output, None)


def _reduces_an_array(node: Node) -> bool:
    """Whether it is where arrays become a scalar, as in a loss."""
    if node.op.scalar is not None or getattr(node.data, "shape", None):
        return False
    return any(type(arg) is Node and getattr(arg.data, "shape", None) for arg in node.args)


def remember_pass(output: Node, nodes: list[Node], leaves: list[Node]) -> None:
    if not output.args:
        return
    output.annotate().differentiated = True
    _passes[ref(output, _forget)] = leaves, set()
    if output.op.scalar is not None or not (getattr(output.data, "shape", None) or _reduces_an_array(output)):
        for node in nodes[1:_NEAR]:  # in `(loss + penalty).backward()`, it is these that the user keeps
            if node.op.scalar is None and node.args and _reduces_an_array(node):
                _passes[ref(node, _forget)] = leaves, set()


def release_earlier_graphs(parameters: Iterable[Value]) -> None:
    """Free the graph of each output that was differentiated before the last call with these parameters.

    An optimizer calls this once a step. The latest loss can then still be drawn, while a list of
    old losses holds only their numbers.

    >>> w = Value(1.0)
    >>> loss = w * w
    >>> loss.backward()
    >>> ag.release_earlier_graphs([w])  # the step that uses this gradient
    >>> ag.release_earlier_graphs([w])  # the next step
    >>> loss.backward()
    Traceback (most recent call last):
    RuntimeError: This graph was released...
    """
    grad_nodes = {parameter._grad_node for parameter in parameters}
    for weak_output, (leaves, stepped) in _passes.copy().items():
        reached = grad_nodes.intersection(leaves)
        if stepped.isdisjoint(reached):
            stepped.update(reached)
        elif (output := weak_output()) is not None:
            release([output])
            _forget(weak_output)
