"""After a failure: which mistake was made, and in which step or op."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..engine.graph import VERSION, Node
from ..engine.recipe import Recipe
from ..engine.trees import take_apart
from ..ops.op import shape_of
from ..transforms.primitive import is_users
from .calls import Call, positional_names
from .comparison import Comparison, largest
from .mistakes import Evidence, Mistake, certain, likely
from .slips import Search
from .state import reachable
from .subjects import HandWritten, RuleError, Subject, Variable
from .tracing import Trace, operands_of, shares_of, trace_of

_MOST_DIAGNOSED = 40  # inputs
_MOST_USES = 30  # of one op, whose rule is checked at each


def sizes_around(subject: Subject) -> dict[int, str]:
    """What each length that a constant factor might be stands for."""
    inputs = {variable.name: variable.shape for variable in subject.variables}
    checked = {id(leaf) for leaf in take_apart(tuple(subject.call.inputs.values()))[0]}
    checked |= {id(variable.value) for variable in subject.variables}
    around = reachable({**subject.call.inputs, "f": subject.call.f})
    arrays = [(name, item) for name, item in around if isinstance(item, np.ndarray) or hasattr(item, "requires_grad")]
    shapes = {name: shape_of(item) for name, item in arrays[:200] if id(item) not in checked} | {
        name: shape_of(item) for name, item in arrays[:200] if id(item) in checked
    }
    shapes = {name: shape for name, shape in (shapes or inputs).items() if shape}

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
    variables = sorted(comparison.subject.variables, key=lambda each: not is_wrong(comparison, each))
    evidence = [Evidence(comparison, variable) for variable in variables[:_MOST_DIAGNOSED]]
    failing = [each for each, variable in zip(evidence, variables) if is_wrong(comparison, variable)]
    found = {each: next(certain(each, failing, sizes), None) for each in failing}

    # Where a gradient is a multiple of the right one, a skipped or doubled step may still be the cause.
    unexplained = [each for each, mistake in found.items() if mistake is None and each.given.any()]
    multiples = [each for each, mistake in found.items() if mistake and mistake.kind == "factor"]
    causes: dict[Node, Mistake] = {}
    if trace is not None and (unexplained or multiples):
        fitting = [each for each in evidence if not each.is_misshapen]
        claimed = {node or each.home: each.given.sum(axis=0) for each in fitting}
        search = Search(trace, claimed, sizes, evidence[0].closeness)
        if all(_is_confirmed(each, search.true.get(node or each.home)) for each in unexplained + multiples):
            wrong = [node or each.home for each in unexplained + multiples]
            causes = search.explain(wrong, thorough=bool(unexplained))

    mistakes, alternatives = [], []
    for each, mistake in found.items():
        cause = causes.get(node or each.home)
        if mistake is not None and cause is not None and cause.kind != mistake.kind:
            if any(causes.get(node or other.home) == cause for other in unexplained):
                mistake = None
            else:
                alternatives.append((each.name, cause._replace(text=f"or else {cause.text}")))
        if mistake := mistake or cause or next(likely(each), None):
            mistakes.append((each.name, mistake))
    return merged(mistakes + alternatives)


def is_wrong(comparison: Comparison, variable: Variable) -> bool:
    return variable.name in comparison.misshapen or bool(comparison.wrong[comparison.places(variable)].any())


def _is_confirmed(evidence: Evidence, gradient: Any) -> bool:
    """Whether a trace's gradient is the measured one. It is not if the trace has missed part of the function."""
    if gradient is None:
        return False
    gap = np.abs(np.ravel(gradient)[evidence.entries] - evidence.true.sum(axis=1))
    slack = (evidence.allowed + np.abs(evidence.slope.jump)).sum(axis=1) + evidence.closeness * largest(gradient)
    return not (gap > slack).any()


def in_graph(comparison: Comparison, sizes: dict[int, str]) -> list[Mistake]:
    """The ops of a function of Values whose rules are wrong, or else what has cut its gradient."""
    trace = Trace(comparison.subject)
    if wrong_rules := list(_wrong_rules(trace, sizes)):
        return wrong_rules
    guesses = in_numbers(comparison, None, sizes)
    if all(guess.kind in ("kink", "nan") for guess in guesses):
        return guesses
    where = tuple(dict.fromkeys(name for guess in guesses for name in guess.where))
    if hooked := [node for node in trace.nodes if node.notes is not None and node.notes.hooks]:
        text = f"Every op's rule is right, but a hook on {trace.name(hooked[0]) or hooked[0].op.name} can change it."
        return [guesses[0]._replace(text=f"{guesses[0].text} {text}"), *guesses[1:]]
    text = (
        "a missing contribution: every op's rule is right, so part of the result is computed outside the graph. "
        "Look for .detach(), .data, .item() or no_grad."
    )
    return [Mistake("contribution", text, where)]


def _wrong_rules(trace: Trace, sizes: dict[int, str]) -> Iterator[Mistake]:
    """Check each op alone, on the operands that it got."""
    uses: Counter[object] = Counter()
    blamed: set[object] = set()
    for builtin in (False, True):
        for node in trace.nodes:
            op = node.op
            if not node.args or op is VERSION or op.is_builtin != builtin or op in blamed:
                continue
            uses[op] += 1
            if uses[op] <= (2 if builtin else _MOST_USES) and (mistakes := _in_rule(node, trace, sizes)):
                blamed.add(op)
                yield from mistakes
        if blamed:
            return


def _in_rule(node: Node, trace: Trace, sizes: dict[int, str]) -> list[Mistake]:
    op, params, operands = node.op, node.params or {}, operands_of(node)
    forward = getattr(op.forward, "__wrapped__", op.forward) if is_users(op) else op
    names = positional_names(forward) if is_users(op) else []
    names += [f"argument {position}" for position in range(len(names), len(operands))]
    tracked = [position for position, arg in enumerate(node.args) if type(arg) is Node]
    # Both signs and many sizes, so that a rule cannot get by with the special gradient that it met in this graph.
    g = np.random.default_rng(0).uniform(0.5, 1.5, shape_of(node.data))
    g = (g * np.resize([-1, 1], g.shape)).astype(np.result_type(node.data))[()]

    def merge(changed: tuple[Any, ...]) -> list[Any]:
        return [changed[tracked.index(i)] if i in tracked else operand for i, operand in enumerate(operands)]

    def result(*changed: Any) -> Any:
        return op.forward(*merge(changed), **params)

    def weighted(*changed: Any) -> Any:
        on_values = any(hasattr(each, "requires_grad") for each in changed)
        return np.sum(g * (forward(*merge(changed), **params) if on_values else result(*changed)))

    def rules(*changed: Any) -> dict[str, Any]:
        shares = shares_of(Node(op, node.args, node.params, result(*changed)), g, merge(changed))
        return {names[i]: np.zeros(shape_of(operands[i])) if shares[i] is None else shares[i] for i in tracked}

    call = Call(weighted, {names[position]: operands[position] for position in tracked})
    if isinstance(getattr(op.forward, "__self__", None), Recipe):  # a checkpoint holds ops of its own
        inner = Subject(call)
        with inner.state:
            inner.prepare()
            return list(_wrong_rules(Trace(inner), sizes))
    subject = HandWritten(call, rules)
    with subject.state:
        try:
            subject.prepare()
            comparison = Comparison(subject, most_entries=200)
        except (RuleError, ValueError):
            return []
        mistakes = in_numbers(comparison, trace_of(subject), sizes) if comparison.wrong.any() else []
    rule = f"the rule of {op.name}" + " for {}" * (len(operands) > 1)
    called = f", called{trace.line(node)}" if trace.line(node) else ""
    return [each._replace(where=(rule.replace("{}", " and ".join(each.where)) + called,)) for each in mistakes]
