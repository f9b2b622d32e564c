"""After a failure: which mistake was made, and in which step or op."""

from __future__ import annotations

import math
from collections import Counter
from contextlib import suppress

import numpy as np

from ...engine.graph import Node
from ...engine.internal.access import grad_node_of
from ...engine.value import Value
from ...ops.op import shape_of
from ..findings import entry_name
from ..inputs.flat_function import FlatFunction, Variable
from ..inputs.state import reachable
from ..numeric.comparison import Comparison
from ..numeric.sampling import largest
from .fault_injection import Search
from .mistakes import Evidence, Mistake, certain, likely
from .tracing import Trace, traces_of

_MOST_DIAGNOSED = 40  # inputs


def sizes_around(function: FlatFunction) -> dict[int, str]:
    """What each length that a constant factor might be stands for."""
    around = reachable({**function.call.inputs, "f": function.call.f})
    arrays = [(name, item) for name, item in around if isinstance(item, (np.ndarray, Value))]
    checked = {variable.name for variable in function.variables}
    arrays = sorted(arrays[:200], key=lambda pair: pair[0] in checked)  # the data before the weights
    shapes = {name: shape_of(item) for name, item in arrays if shape_of(item)}

    sizes: dict[int, str] = {}
    for name, shape in shapes.items():
        sizes.setdefault(shape[0], f"the batch size (the length of {name})")
    # The first axis of a weight matrix is a width, which also shows as a later axis of something else.
    leading = Counter(shape[0] for shape in shapes.values())
    later = Counter(n for shape in shapes.values() for n in shape[1:])
    sizes = {n: text for n, text in sizes.items() if not later[n] or leading[n] > later[n] + 1}
    for name, shape in shapes.items():
        for axis, length in enumerate(shape):
            sizes.setdefault(length, f"the length of axis {axis} of {name}{', perhaps the batch size' * (not axis)}")
    for name, shape in shapes.items():
        sizes.setdefault(math.prod(shape), f"the number of entries in {name}")
    return {n: text for n, text in sizes.items() if n > 1}


def merged(found: list[tuple[str, Mistake]]) -> list[Mistake]:
    """One mistake for all the names that it was found under."""
    names: dict[Mistake, list[str]] = {}
    for name, mistake in found:
        names.setdefault(mistake, []).append(name)
    return [mistake._replace(where=tuple(where)) for mistake, where in names.items()]


def in_numbers(
    comparison: Comparison, trace: Trace | None, sizes: dict[int, str], node: Node | None = None
) -> list[Mistake]:
    """The mistakes in hand-written gradients. If they are of an intermediate, `node` is its place in the trace."""
    variables = sorted(comparison.function.variables, key=lambda each: not is_wrong(comparison, each))
    evidence = [Evidence(comparison, variable) for variable in variables[:_MOST_DIAGNOSED]]
    failing = [each for each, variable in zip(evidence, variables) if is_wrong(comparison, variable)]
    found = {each: next(certain(each, failing, sizes), None) for each in failing}

    # Where a gradient is a multiple of the right one, a skipped or doubled step may still be the cause.
    unexplained = [each for each, mistake in found.items() if mistake is None and each.given.any()]
    multiples = [each for each, mistake in found.items() if mistake and mistake.kind == "factor"]
    causes: dict[Node, Mistake] = {}
    if trace is not None and (unexplained or multiples):
        fitting = [each for each in evidence if not each.is_misshapen]
        claimed = {node or each.grad_node: each.given.sum(axis=0) for each in fitting}
        search = Search(trace, claimed, sizes, evidence[0].closeness)
        causes = search.explain(
            [node or each.grad_node for each in unexplained + multiples], thorough=bool(unexplained)
        )

    mistakes, guesses, alternatives = [], [], []
    for each, mistake in found.items():
        cause = causes.get(node or each.grad_node)
        if mistake is not None and cause is not None and cause.kind != mistake.kind:
            if any(causes.get(node or other.grad_node) == cause for other in unexplained):
                mistake = None
            else:
                alternatives.append((each.name, cause._replace(text=f"or else {cause.text}")))
        if mistake := mistake or cause:
            mistakes.append((each.name, mistake))
        elif guess := next(likely(each), None):
            guesses.append((each.name, guess))
    return merged(mistakes + guesses + alternatives)


def is_wrong(comparison: Comparison, variable: Variable) -> bool:
    return variable.name in comparison.misshapen or bool(comparison.wrong[comparison.places(variable)].any())


def _by_chain_rule(comparison: Comparison, trace: Trace) -> np.ndarray:
    """The trace's own gradient at each checked entry."""
    found, variables = trace.cotangents(), comparison.function.variables
    gradients = [found.get(grad_node_of(each.value), np.zeros(each.shape)) for each in variables]
    sampled: np.ndarray = np.concatenate(gradients, axis=None)[comparison.entries]
    return sampled


def confirmed_trace(comparison: Comparison) -> Trace | None:
    """The function's graph, if its gradient is the measured one. It is not if it has missed part of the function."""
    for trace in traces_of(comparison.function):
        derived, slope = _by_chain_rule(comparison, trace), comparison.slope
        slack = (2 * comparison.allowed + np.abs(slope.jump)).sum(axis=1) + 1e-6 * largest(derived)
        if not (np.abs(derived - slope.value.sum(axis=1)) > slack).any():
            return trace
    return None


def excuse(comparison: Comparison, trace: Trace | None) -> str | None:
    """Why differences may be at fault, when the claims that they reject are just what the chain rule gives."""
    wrong, slope = comparison.wrong, comparison.slope
    if trace is None or comparison.misshapen or comparison.failed_directions or not wrong.any():
        return None
    apart = np.abs(_by_chain_rule(comparison, trace) - comparison.claimed.sum(axis=1))
    if not (apart <= 0.01 * np.where(wrong, comparison.gap, 0).sum(axis=1))[wrong.any(axis=1)].all():
        return None
    if slope.jump[wrong].all():
        return (
            "Several kinks meet here. The gradient follows the chain rule, but is not between the slopes of the two "
            "sides. Check at another point, such as one with no exact zeros."
        )
    # What the rounding of each step can do to the result, beside what the longest step would have shown.
    found, single = trace.cotangents(), comparison.function.single
    reach = {node: float(largest(np.asarray(g * node.data))) for node, g in found.items() if node.args}
    shown = 1e-3 * largest(comparison.gap[wrong]) * max(largest(comparison.function.point), 1)
    for node, size in reach.items():
        if size * np.finfo(np.float32 if single else float).eps > shown and node.op.name in ("add", "subtract"):
            huge = largest(np.asarray(node.data))
            return f"Rounding hides the slope: a sum{trace.line(node)}, of size {huge:.3g}, swallows small changes."
    return None


def doubt(comparison: Comparison, trace: Trace | None) -> str | None:
    """Where a slope is too small to measure, the chain rule can still speak against a claim."""
    if trace is None or len(comparison.function.weights) > 1:
        return None
    claimed, derived = comparison.claimed[:, 0], _by_chain_rule(comparison, trace)
    is_apart = np.abs(claimed - derived) > 0.6 * np.maximum(np.abs(claimed), np.abs(derived))
    is_apart &= comparison.faint[:, 0] & (np.abs(claimed) > 100 * comparison.claim_noise[:, 0]) & (derived != 0)
    if not is_apart.any():
        return None
    place = int(is_apart.argmax())
    return (
        f"The slope along {entry_name(comparison, place)} is too small to measure. Its gradient is "
        f"{claimed[place]:.3g}, but the chain rule gives {derived[place]:.3g}. Check that part by itself."
    )


def outside_rules(comparison: Comparison, trace: Trace, sizes: dict[int, str]) -> list[Mistake]:
    """Why a function of Values has a wrong gradient, though the rule of each op is right."""
    guesses = in_numbers(comparison, None, sizes)
    if all(guess.kind == "nan" for guess in guesses):
        return guesses
    where = tuple(dict.fromkeys(name for guess in guesses for name in guess.where))
    if hooked := [node for node in trace.nodes if node.metadata is not None and node.metadata.hooks]:
        text = f"Every op's rule is right, but a hook on {trace.name(hooked[0]) or hooked[0].op.name} can change it."
        return [guesses[0]._replace(text=f"{guesses[0].text} {text}"), *guesses[1:]]
    with suppress(ArithmeticError, ValueError):
        nearby = Comparison(comparison.function.elsewhere(), most_entries=200)
        if not (nearby.wrong.any() or nearby.undecided.any() or nearby.failed_directions):
            text = (
                "an op is exactly at a kink or a branch, where the chain rule does not give the slope of the whole. "
                "The gradient is right at a point nearby."
            )
            return [Mistake("kink", text, where)]
    text = (
        "a missing contribution: every op's rule is right, so part of the result is computed outside the graph. "
        "Look for .detach(), .data, .item() or no_grad."
    )
    return [Mistake("contribution", text, where)]
