"""Checks the intermediate gradients of hand-written backpropagation."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..engine.graph import Node
from ..engine.recipe import condense
from .calls import Call
from .claims import meant_by
from .subjects import HandWritten
from .tracing import Trace, operands_of


def claimed_steps(steps: dict[str, Any], trace: Trace | None, ignored: list[str]) -> list[tuple[str, Node, Any]]:
    """Each intermediate with its claimed gradient, in the order of the backward pass. Other keys go to `ignored`."""
    if trace is None:
        raise ValueError(
            f"grad= gave {', '.join(map(str, steps))}, which are not inputs of f. To check them as intermediates, f "
            "must also run on Values: write it in NumPy's functions, without np.asarray, math or SciPy."
        )
    names = {name.partition("[")[0] for name in trace.named}
    found = []
    for key, claim in steps.items():
        name = meant_by(str(key), names | trace.named.keys())
        parts = list(_parts(name, claim, trace)) if name else []
        ignored += [] if parts else [str(key)]
        found += parts
    return sorted(found, key=lambda step: -step[1].order)


def _parts(name: str, claim: Any, trace: Trace) -> Iterator[tuple[str, Node, Any]]:
    if name in trace.named:
        yield from [(name, trace.named[name], claim)] if claim is not None else ()
    elif isinstance(claim, (dict, list, tuple, np.ndarray)) and np.iterable(claim):
        for key, part in claim.items() if isinstance(claim, dict) else enumerate(claim):
            if any(path.startswith(f"{name}[{key!r}]") for path in trace.named):
                yield from _parts(f"{name}[{key!r}]", part, trace)


def subject_of_step(name: str, node: Node, claim: Any, trace: Trace) -> HandWritten:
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
