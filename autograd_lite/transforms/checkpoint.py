"""Trading time for memory: a stretch of graph is dropped, and computed again in the backward pass."""

from __future__ import annotations

from functools import wraps
from typing import Any

from ..engine.graph import VERSION, Node, next_order
from ..engine.internal.subgraph import condense
from ..engine.modes import changed_mode, current_mode
from ..engine.value import Value, from_node
from ..support.trees import tree_flatten, tree_unflatten
from .boundary import Function
from .flatten import flatten


def _alone(results: dict[int, Value]) -> tuple[Any, Function]:
    return next(iter(results.values())), lambda only: dict.fromkeys(results, only)


def checkpoint(f: Function) -> Function:
    """`f`, keeping only its inputs and results for the backward pass, which repeats its ops.

    `f` itself runs once, so random numbers and outside Values need no care.

    >>> block = ag.checkpoint(lambda x: np.sin(np.sin(x)))
    >>> ag.grad(block)(0.0)
    1.0
    """

    @wraps(f)
    def condensed(*args: Any, **kwargs: Any) -> Any:
        start = next_order()

        def is_source(node: Node) -> bool:
            return not node.args or (node.args[0] if node.op is VERSION else node).order < start

        with changed_mode():  # outside the default mode, ops keep copies of all their constants
            leaves, structure = tree_flatten(f(*args, **kwargs))
        new = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, Value) and not leaf.is_leaf}
        new = {i: leaf for i, leaf in new.items() if not is_source(leaf._ensure_grad_node())}
        if new:
            top = max(leaf._level for leaf in new.values())
            new = {i: leaf for i, leaf in new.items() if leaf._level == top}
            # Several results go through one node, so that the ops are repeated only once.
            joined, split = flatten(new) if len(new) > 1 else _alone(new)
            output = joined._node or joined._new_version()
            op, inputs = condense("checkpoint", output, is_source)
            result = from_node(Node(op, tuple(inputs), None, output.data), top)
            if (observer := current_mode().observer) is not None:
                observer.made(result)
            for place, leaf in split(result).items():
                leaves[place] = leaf
        return tree_unflatten(structure, leaves)

    return condensed
