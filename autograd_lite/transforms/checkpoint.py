"""Trading time for memory: a stretch of graph is dropped, and computed again in the backward pass."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from ..engine.graph import VERSION, Node, next_order
from ..engine.internal.access import base_of, contents_of, forget_contents, grad_node_of, level_of, node_of, relink
from ..engine.internal.subgraph import as_one_op
from ..engine.modes import changed_mode, current_mode, new_level
from ..engine.value import Value, from_node
from ..ops.op import current
from ..support.trees import tree_flatten
from .boundary import Function
from .flatten import flatten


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

        # The ops will be repeated, so they must keep all their operands, and overwrite none from before.
        with changed_mode(keeps_operands=True, epoch=None if current_mode().epoch is None else new_level()):
            result = f(*args, **kwargs)
            values = [leaf for leaf in tree_flatten(result)[0] if isinstance(leaf, Value)]
            bases = [current(base_of(value)) for value in values]
            new = [each for each in bases if isinstance(each, Value) and not is_source(grad_node_of(each))]
            if len(new) > 1:
                level = max(map(level_of, new))
                new = list(dict.fromkeys(each for each in new if level_of(each) == level))
            if new:
                _condense(new, is_source)
                for value, base in zip(values, bases):
                    if value is not base and id(base) in map(id, new):
                        forget_contents(value)
        return result

    return condensed


def _condense(values: list[Value], is_source: Callable[[Node], bool]) -> None:
    """Put one node in the place of all that computed the Values. They stay the same objects, and keep their views."""
    # Several go through that one node together, so that the ops are repeated only once.
    joined, split = flatten(values) if len(values) > 1 else (values[0], lambda only: [only])
    output: Any = node_of(joined)
    op, inputs = as_one_op("checkpoint", output, is_source)
    whole = from_node(
        Node(op, tuple(inputs), None, output.data if output.op is VERSION else contents_of(joined)), level_of(joined)
    )
    for observer in current_mode().observers:
        observer.made(whole)
    for value, part in zip(values, split(whole)):
        relink(value, grad_node_of(part), contents_of(part))
