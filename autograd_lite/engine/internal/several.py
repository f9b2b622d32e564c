"""An op with several results. It is one node, whose data holds them all, and one more node picks out each.

    args --> [scan] --> [pick 0] --> ...
                    \\-> [pick 1] --> ...

Each pick hands its cotangent on as a sparse one, so the op's rule runs once, when all have arrived.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from ...ops.op import Array, Op, Params, Shape, Sparse
from ..graph import Node
from ..modes import current_mode
from ..value import Value, from_node
from .storage import Results


class JointOp(Op):
    """`forward(*args)` gives Results, and deals with any boxes itself.

    `joint_rule(g, results, *args)` finds the cotangent of each result with `cotangents_of`.
    """

    def __call__(self, *args: Array, **params: Any) -> Array:
        return self.forward(*args, **params)


def cotangents_of(g: Sparse, count: int) -> list[Array]:
    """For each of the first `count` results, its cotangent, or None if nothing has used it."""
    return list(map(dict(g.part).get, range(count)))


def _together(parts: list[tuple[int, Array]], shape: Shape, onto: Array) -> Sparse:
    return Sparse(_together, parts)


def _pick(results: Results, index: int) -> Array:
    return results.items[index]


def _hand_on(g: Array, out: Array, results: Results, index: int) -> Sparse:
    return Sparse(_together, (index, g))


@lru_cache(256)
def _pick_named(name: str) -> Op:
    return Op(name, _pick, (_hand_on,), reads="", selects=False)


def is_pick(op: Op) -> bool:
    return op.forward is _pick


def result_nodes(node: Node, count: int) -> list[Node]:
    """The picks go by the name of the op, since that is what made their numbers."""
    pick = _pick_named(node.op.name)
    return [Node(pick, (node,), {"index": index}, node.data.items[index]) for index in range(count)]


def op_of_one_result(pick: Any) -> Op:
    """The op that a pick's node picks from, as if it had only that result."""
    (node,), index = pick.args, pick.params["index"]

    def rule(g: Array, out: Array, *args: Array) -> Any:
        return node.op.joint_rule(Sparse(_together, [(index, g)]), node.data, *args, **node.params or {})

    return Op(node.op.name, lambda *args: node.op(*args).items[index], joint_rule=rule)


def record_results(
    op: JointOp, args: Sequence[Any], results: Results, count: int, level: float, params: Params | None = None
) -> list[Value]:
    """The first `count` results as Values of this level. Each of `args` is a node, or a constant that cannot change."""
    values = [from_node(node, level) for node in result_nodes(Node(op, tuple(args), params, results), count)]
    for observer in current_mode().observers:
        for value in values:
            observer.made(value)
    return values
