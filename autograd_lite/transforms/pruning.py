"""Frees the arrays of a graph that no rule will read. A transform's graph is never drawn, so it can spare them."""

from __future__ import annotations

import dis
from collections.abc import Sequence
from functools import cache
from sys import getrefcount

import numpy as np

from ..engine.graph import VERSION, Node
from ..engine.internal.storage import ONE_HOLDER
from ..ops.op import Op

WORTH_PRUNING = 1 << 15  # elements


@cache
def _operands_read(op: Op) -> list[set[int]]:
    """For each rule, which of `out, *args` its code mentions."""
    reads = []
    for rule in op.rules:
        used: set[object] = set()
        for instruction in dis.get_instructions(rule) if rule else ():
            used.update(instruction.argval if type(instruction.argval) is tuple else [instruction.argval])
        names = rule.__code__.co_varnames[1 : len(op.rules) + 2] if rule else ()
        reads.append({place for place, name in enumerate(names) if name in used})
    return reads


def prune(nodes: Sequence[Node]) -> None:
    needed: set[Node] = set()
    for node in nodes:
        op, operands = node.op, [each if type(each) is Node else None for each in (node, *node.args)]
        if op is VERSION or not node.args:
            pass
        elif op.joint_rule is not None or not op.is_builtin:
            needed.update(each for each in operands if each and not op.linear)
        elif not op.linear:
            for tracked, places in zip(operands[1:], _operands_read(op)):
                needed.update(each for place in places if tracked and (each := operands[place]))
        # Its consumers are all younger, so they have had their say.
        large = type(node.data) is np.ndarray and node.data.size >= WORTH_PRUNING
        if large and node not in needed and getrefcount(node.data) == ONE_HOLDER:  # or else a Value may still use it
            node.data = np.ndarray(node.data.shape, node.data.dtype, bytes(8), 0, (0,) * node.data.ndim)
