"""The backward pass. A node's cotangent is the gradient of the output with respect to that node."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..ops.op import Array
from ..ops.reductions import has_nan
from .graph import Node, operands_of
from .internal.accumulation import Accumulator, Cotangents, unbroadcast
from .internal.fast_backward import unusual_nodes
from .internal.masked_pass import MaskedAccumulator, masking_for
from .internal.storage import as_numpy
from .internal.workspace import keep_memory_for
from .modes import current_mode

__all__ = ["Cotangents", "backward_pass", "cotangents", "input_cotangents", "unbroadcast"]


def backward_pass(nodes: Iterable[Node], cotangents: Accumulator) -> None:
    """Apply the chain rule from the outputs back to the leaves.

    Each of `nodes` comes before its arguments, so every use of a node has added its
    contribution before that node hands the total on to its own inputs. `cotangents.add` is the `+=`.
    """
    for node in nodes:
        if (g := cotangents.total(node)) is not None:
            for parent, contribution in zip(node.args, input_cotangents(node, g, cotangents.is_spare(node))):
                if contribution is not None:
                    cotangents.add(parent, unbroadcast(contribution, parent.data, node.op.name), source=node)


def input_cotangents(node: Node, g: Array, spare: bool = False) -> Sequence[Array]:
    """What the node's rules make of its cotangent `g`: a contribution for each argument, or None for a constant.

    If `g` is `spare`, nothing else refers to it, and the rules of a write may overwrite it.
    """
    operands = (g, node.data, *operands_of(node))
    params = {**(node.params or {}), "spare": True} if spare else node.params or {}
    try:
        return _apply_rules(node, operands, params)
    except (ArithmeticError, ValueError):  # Python's floats raise where NumPy's give inf or NaN
        return _apply_rules(node, as_numpy(*operands), params)


def _apply_rules(node: Node, operands: Sequence[Array], params: dict[str, Any]) -> list[Array]:
    op, contributions = node.op, [None] * len(node.args)
    joint = op.joint_rule and op.joint_rule(*operands, **params)
    for position in reversed(range(len(node.args))):  # a write's first rule may overwrite g, so it comes last
        if type(node.args[position]) is Node and op.has_rule(position):
            rule: Any = joint or op.rules[position]
            contributions[position] = joint[position] if joint else rule(*operands, **params)
    return contributions


@np.errstate(all="ignore")
def cotangents(nodes: Sequence[Node], seeds: Cotangents, keep_all: bool, by_rows: bool = False) -> Cotangents:
    """The cotangents of the leaves among `nodes`, or of all of them, given those of the outputs. Changes no node.

    `np.where(x > 0, np.sqrt(x), x)` gives the root a zero cotangent where x is negative, and its slope
    there is NaN. When such a product spoils the result, a slower pass tells exact zeros from the others.
    """
    keep_memory_for(nodes)
    masking = masking_for(nodes, seeds)
    if not masking.at_once:
        found = Accumulator(seeds, keep_all, by_rows)
        remaining = unusual_nodes(nodes, found)  # a fast path runs the usual ones as they come, to the same effect
        if observers := current_mode().observers:
            with observers[0].during_backward(nodes):
                backward_pass(remaining, found)
        else:
            backward_pass(remaining, found)
        if not (masking.after_nan and has_nan(found.at_leaves)):
            return found.result()
    masked = MaskedAccumulator(seeds, keep_all, by_rows)
    backward_pass(nodes, masked)
    return masked.result()
