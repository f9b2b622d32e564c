"""A stretch of graph without its numbers, which computes them again when a gradient is needed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...ops.op import Array, Op, Params
from ..backward import cotangents
from ..graph import INPUT, VERSION, Metadata, Node, topological_order
from .saving import forget_overwritten
from .storage import as_data, evaluate


class _Step(NamedTuple):
    op: Op
    places: tuple[int, ...]  # of its arguments: inputs count down from -1, steps up from 0
    params: Params | None
    metadata: Metadata | None
    call: Any


class Subgraph(NamedTuple):
    steps: tuple[_Step, ...]
    tracked: tuple[bool, ...]

    def rebuild(self, sources: Sequence[Array]) -> list[Node]:
        """The stretch's nodes, oldest first, on top of the given nodes and constants."""
        nodes: list[Node] = []
        for op, places, params, metadata, call in self.steps:
            args = tuple([nodes[place] if place >= 0 else sources[~place] for place in places])
            data = [arg.data if type(arg) is Node else arg for arg in args]
            if op is VERSION:  # its data was written from outside, and came as one more argument
                node = Node(op, args[:1], None, data[1], metadata)
            else:
                node = Node(op, args, params, as_data(evaluate(op, data, params or {})), metadata)
            node.call = call
            nodes.append(node)
            if op.writes:
                forget_overwritten(node)
        return nodes

    def _rebuild(self, inputs: tuple[Array, ...]) -> tuple[list[Node], list[Array]]:
        sources = [Node(INPUT, (), None, x) if tracked else x for x, tracked in zip(inputs, self.tracked)]
        return [*(each for each in sources if type(each) is Node), *self.rebuild(sources)], sources

    def forward(self, *inputs: Array) -> Array:
        return self._rebuild(inputs)[0][-1].data

    def pull_back(self, g: Array, out: Array, *inputs: Array) -> list[Array]:
        nodes, sources = self._rebuild(inputs)
        found = cotangents(nodes[::-1], {nodes[-1]: g}, keep_all=False)
        return [found.get(source) if type(source) is Node else None for source in sources]


def subgraph_of(op: Op) -> Subgraph | None:
    """What `condense` made this op from."""
    subgraph = getattr(op.forward, "__self__", None) if op.composite else None
    return subgraph if type(subgraph) is Subgraph else None


def condense(name: str, output: Node, is_source: Callable[[Node], bool]) -> tuple[Op, list[Array]]:
    """One op that does all from the source nodes up to `output`, and its arguments: those nodes, and constants."""
    inputs: list[Array] = []
    places: dict[int, int] = {}

    def place_of(arg: Array) -> int:
        if id(arg) not in places:
            places[id(arg)] = ~len(inputs)
            inputs.append(arg)
        return places[id(arg)]

    steps = []
    for node in reversed(topological_order([output], stop_at=is_source)):
        if node.args and not is_source(node):
            args = (*node.args, node.data) if node.op is VERSION else node.args
            steps.append(_Step(node.op, tuple(map(place_of, args)), node.params, node.metadata, node.call))
            places[id(node)] = len(steps) - 1
    subgraph = Subgraph(tuple(steps), tuple(type(each) is Node for each in inputs))
    return Op(name, subgraph.forward, joint_rule=subgraph.pull_back, composite=True), inputs
