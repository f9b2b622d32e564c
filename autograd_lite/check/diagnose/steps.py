"""Checks the intermediate gradients of hand-written backpropagation."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...engine.graph import Node, operands_of
from ...engine.internal.subgraph import condense
from ..inputs.by_hand import HandWritten
from ..inputs.calls import Call
from ..inputs.user_gradients import meant_by
from .tracing import Trace


def functions_of_steps(function: HandWritten, trace: Trace | None) -> list[tuple[Node, HandWritten]]:
    """For each intermediate with a claimed gradient, its node and what to check, in the order of the backward pass."""
    if not function.steps:
        return []
    if trace is None:
        raise ValueError(
            f"grad= gave {', '.join(map(str, function.steps))}, which are not inputs of f. To check them as "
            "intermediates, f must also run on Values: write it in NumPy's functions alone."
        )
    names = trace.named.keys() | {name.partition("[")[0] for name in trace.named}
    steps = []
    for key, claim in function.steps.items():
        if (name := meant_by(str(key), names)) is None:
            known = ", ".join([name for name, node in trace.named.items() if node.args][:20]) or "none"
            raise ValueError(f"{key!r} is no input of f, nor a variable behind its result. Those are: {known}.")
        steps += [(node, _function_of_step(path, node, part, trace)) for path, node, part in _parts(name, claim, trace)]
    for _, step in steps:
        step.single = function.single
    return sorted(steps, key=lambda step: -step[0].order)


def _parts(name: str, claim: Any, trace: Trace) -> Iterator[tuple[str, Node, Any]]:
    if name in trace.named:
        yield from [(name, trace.named[name], claim)] if claim is not None else ()
    elif isinstance(claim, (dict, list, tuple, np.ndarray)) and np.iterable(claim):
        for key, part in claim.items() if isinstance(claim, dict) else enumerate(claim):
            if any(path.startswith(f"{name}[{key!r}]") for path in trace.named):
                yield from _parts(f"{name}[{key!r}]", part, trace)


def _function_of_step(name: str, node: Node, claim: Any, trace: Trace) -> HandWritten:
    """The rest of the function, from one intermediate on, so that differences can move that alone."""
    later = {node}
    for each in reversed(trace.nodes):
        if any(type(arg) is Node and arg in later for arg in each.args):
            later.add(each)
    rest, inputs = condense("rest", trace.nodes[0], lambda each: each is node or each not in later)
    operands = operands_of(Node(rest, tuple(inputs), None, None))

    def output(x: Any) -> Any:
        moved = [x if source is node else operand for source, operand in zip(inputs, operands)]
        return np.sum(trace.seed * (x if node is trace.root else rest.forward(*moved)))

    return HandWritten(Call(output, {name: node.data}), {name: claim})
