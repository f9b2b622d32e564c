"""An op with several results. It is one node, whose data holds them all, and one more node picks out each.

    args --> [scan] --> [result 0] --> ...
                    \\-> [result 1] --> ...

Each pick hands its cotangent on as a sparse one, so the op's rule runs once, when all have arrived.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...ops.op import Array, Op, Params, Shape, Sparse, define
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


result = define(
    "result",
    lambda results, index: results.items[index],
    lambda g, out, results, index: Sparse(_together, (index, g)),
    reads="",
)


def record_results(
    op: JointOp, args: Sequence[Any], results: Results, count: int, level: float, params: Params | None = None
) -> list[Value]:
    """The first `count` results as Values of this level. Each of `args` is a node, or a constant that cannot change."""
    node = Node(op, tuple(args), params, results)
    values = [from_node(Node(result, (node,), {"index": i}, results.items[i]), level) for i in range(count)]
    for observer in current_mode().observers:
        for value in values:
            observer.made(value)
    return values
