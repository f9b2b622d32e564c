"""Finds a mistake by making it: backpropagates with one fault at a time, and sees which gives the user's numbers.

Say that a hand-written gradient of sum(tanh(X @ w) ** 2) is wrong. One of the faults is to pass the cotangent through
the tanh unchanged. If a backward pass with that fault gives the same wrong numbers, that is the mistake to name.
"""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial, reduce
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ...engine.graph import VERSION, Node, operands_of
from ...engine.internal.subgraph import as_one_op
from ...ops.op import Array, shape_of
from ...ops.reductions import sum_to
from ..numeric.differences import largest
from .mistakes import Kind, Mistake, factor_mistake, is_round
from .tracing import Trace, input_cotangents

_BUDGET = 150_000  # applications of a rule to small arrays, for one diagnosis
_LONGEST_ACTIVATION = 12  # in ops

Contributions = list[tuple[Node, Array]]  # what one node adds to the cotangents of earlier ones
WrongDerivative = Callable[[Node, Node, Array], Array]  # from an activation's input, output and cotangent


def _right_rule(node: Node, g: Array) -> Contributions:
    return [(arg, part) for arg, part in zip(node.args, input_cotangents(node, g)) if part is not None]


def _added(parts: list[Array]) -> Array:
    return sum(parts[1:], parts[0])


def _assigned(parts: Iterable[Array]) -> Array:
    """Each contribution overwrites the entries that it touches."""
    return reduce(lambda kept, part: np.where(part != 0, part, kept), parts)


_WRONG_SUMS = (itemgetter(-1), itemgetter(0), _assigned, lambda parts: _assigned(reversed(parts)))


class Fault(NamedTuple):
    """A mistake to make on purpose: these nodes add up their contributions, or pass them on, in a wrong way."""

    mistake: Mistake
    nodes: Sequence[Node]
    rule: Callable[[Node, Array], Contributions] = _right_rule
    accumulate: Callable[[list[Array]], Array] = _added


class Edge(NamedTuple):
    """The backward pass on its way from a node, whose cotangent is `g`, to the argument at `position`."""

    node: Node
    position: int
    g: Array
    contribution: Array  # the right one

    def with_operand(self, position: int, operand: Array) -> Array:
        """What the contribution would be if the rule saw another operand."""
        operands = operands_of(self.node)
        operands[position] = operand
        return input_cotangents(self.node, self.g, operands)[self.position]


class Step(NamedTuple):
    """One step of the user's backward pass. In a loop it serves several nodes, and goes wrong at all of them."""

    nodes: Sequence[Node]
    position: int
    phrase: str  # such as "from the matmul on line 3 to W"

    def fault(self, kind: Kind, text: str, wrong_contribution: Callable[[Edge], Array]) -> Fault:
        def rule(node: Node, g: Array) -> Contributions:
            parts = input_cotangents(node, g)
            parts[self.position] = wrong_contribution(Edge(node, self.position, g, parts[self.position]))
            return [(arg, part) for arg, part in zip(node.args, parts) if part is not None]

        return Fault(Mistake(kind, text), self.nodes, rule)

    def scaled(self, kind: Kind, text: str, factor: float) -> Fault:
        return self.fault(kind, text, lambda edge: factor * edge.contribution)


def _is_square(x: Array) -> bool:
    return len(shape_of(x)) > 1 and x.shape[-1] == x.shape[-2] > 1


def _unsummed(edge: Edge) -> ndarray:
    """The contribution before it is summed over the axes that the operand was broadcast along."""
    broadcast = np.broadcast_to(edge.node.args[edge.position].data, shape_of(edge.node.data))
    return np.asarray(edge.with_operand(edge.position, broadcast))


def _one_slice(end: int, edge: Edge) -> Array:
    unsummed, shape = _unsummed(edge), np.shape(edge.contribution)
    padded = (1,) * (unsummed.ndim - len(shape)) + shape
    return unsummed[tuple(end if n == 1 else slice(None) for n in padded)].reshape(shape)


def _other_transposed(edge: Edge) -> Array:
    return edge.with_operand(1 - edge.position, np.swapaxes(operands_of(edge.node)[1 - edge.position], -1, -2))


def _repeats_overwritten(edge: Edge) -> Array:
    """The contribution of `x[index]`, as `dx[index] = g` gives it."""
    node, result = edge.node, np.zeros(np.shape(edge.contribution))
    sources = node.op.forward(np.arange(result.size).reshape(result.shape), *operands_of(node)[1:], **node.params or {})
    result.flat[np.ravel(sources)] = np.ravel(edge.g)
    return result


def _layout_faults(step: Step) -> Iterator[Fault]:
    """The right numbers go to the wrong entries: by a sum, a transpose or an index."""
    node, position = step.nodes[0], step.position
    if node.op.elementwise and np.size(node.args[position].data) < np.size(node.data):
        text = f"a missing sum over a broadcast axis: only one slice of the gradient gets {step.phrase}."
        yield from (step.fault("sum", text, partial(_one_slice, end)) for end in (0, -1))
        if _is_square(node.data):
            text = f"the sum over a broadcast axis takes the wrong axis, {step.phrase}."
            yield step.fault("sum", text, lambda edge: sum_to(_unsummed(edge).T, np.shape(edge.contribution)))
    if node.op.name in ("matmul", "affine", "dot") and position < 2:
        text = f"a transpose is missing, or one too many, in the step {step.phrase}."
        if _is_square(operands_of(node)[1 - position]):
            yield step.fault("transpose", text, _other_transposed)
        if _is_square(node.args[position].data):
            yield step.fault("transpose", text, lambda edge: edge.contribution.mT)
        if _is_square(node.data):
            yield step.fault("transpose", text, lambda edge: input_cotangents(edge.node, edge.g.mT)[position])
    if node.op.name == "transpose":
        text = f"a transpose is missing: the gradient is not transposed back {step.phrase}."
        yield step.fault("transpose", text, lambda edge: np.reshape(edge.g, edge.contribution.shape))
    if node.op.linear and node.op.selects and position == 0:
        text = f"an overwritten contribution: where an index occurs twice, only one contribution gets {step.phrase}."
        advice = "Use np.add.at, since += through an index array does not add repeats."
        yield step.fault("contribution", f"{text} {advice}", _repeats_overwritten)


def _dropped_or_flipped(step: Step) -> Iterator[Fault]:
    node = step.nodes[0]
    if not (node.op.name == "multiply" and node.args[0] is node.args[1]):  # by hand, x * x has one contribution
        yield step.scaled("contribution", f"a missing or overwritten contribution: nothing flows {step.phrase}.", 0.0)
    yield step.scaled("sign", f"the sign is flipped in the step {step.phrase}.", -1.0)


def _missing_factor(step: Step) -> Iterator[Fault]:
    if step.nodes[0].op.name in ("multiply", "divide"):
        other = step.nodes[0].args[1 - step.position]
        if type(other) is Node or np.ndim(other):  # a plain number is a constant factor, which has its own message
            text = f"a missing factor of the chain rule: the gradient passes unchanged {step.phrase}."
            yield step.fault("factor", text, lambda edge: sum_to(np.asarray(edge.g), np.shape(edge.contribution)))


def _possible_inputs(out: Node) -> dict[int, Node]:
    """The nodes of the same shape that `out` is a function of alone, by the number of ops between.

    For `1 / (1 + exp(-x))` they are the sum, the exp, `-x` and, four ops back, `x`.
    """
    waiting, found = {out}, {}
    for length in range(1, _LONGEST_ACTIVATION + 1):
        node = max(waiting, key=lambda each: each.order, default=None)
        if node is None or node.op is VERSION or not node.args:
            break
        waiting = (waiting - {node}) | {arg for arg in node.args if type(arg) is Node}
        if len(waiting) == 1 and shape_of((x := next(iter(waiting))).data) == shape_of(out.data):
            found[length] = x
    return found


def _is_nonlinear(out: Node, x: Node) -> bool:
    """Whether some op from `x` to `out` is curved, or applies a mask as in `x * (x > 0)`."""
    if out is x:
        return False
    tracked = [arg for arg in out.args if type(arg) is Node]
    is_curved = not out.op.linear
    if out.op.name == "divide":
        is_curved = type(out.args[1]) is Node
    elif out.op.name == "multiply" or out.op.bilinear:
        is_curved = len(tracked) == len(out.args)
    is_masked = any(type(arg) is ndarray and arg.dtype == np.bool_ for arg in out.args)
    return is_curved or is_masked or any(_is_nonlinear(arg, x) for arg in set(tracked))


def _activation_name(x: ndarray, out: Array) -> str | None:
    known = {
        "sigmoid": 1 / (1 + np.exp(-x)),
        "tanh": np.tanh(x),
        "relu": np.maximum(x, 0),
        "softplus": np.logaddexp(0, x),
        "softmax": np.exp(x) / np.exp(x).sum(axis=-1, keepdims=True) if x.ndim else np.nan,
    }
    return next((name for name, values in known.items() if np.allclose(out, values, 1e-5, 0)), None)


class Activation(NamedTuple):
    """The `length` ops that end at each of these nodes, taken as one function."""

    nodes: Sequence[Node]
    length: int
    phrase: str

    def fault(self, text: str, derivative: WrongDerivative) -> Fault:
        def rule(out: Node, g: Array) -> Contributions:
            x = _possible_inputs(out)[self.length]
            return [(x, g * derivative(x, out, g))]

        return Fault(Mistake("activation", text), self.nodes, rule)


def _derivative_at_output(x: Node, out: Node, g: Array) -> Array:
    op, inputs = as_one_op("activation", out, lambda node: node is x)
    operands = [out.data if each is x else each for each in inputs]
    parts = input_cotangents(Node(op, tuple(inputs), None, out.data), np.ones_like(out.data), operands)
    return next(part for each, part in zip(inputs, parts) if each is x)


_WRONG_DERIVATIVES: dict[str, WrongDerivative] = {
    "at the output, not at the input": _derivative_at_output,
    "as out * (1 - out)": lambda x, out, g: out.data * (1 - out.data),
    "as 1 - out**2": lambda x, out, g: 1 - out.data**2,
    "as x * (1 - x), with the input in the place of the output": lambda x, out, g: x.data * (1 - x.data),
    "as 1 - x**2, with the input in the place of the output": lambda x, out, g: 1 - x.data**2,
    "as 1 - out": lambda x, out, g: 1 - out.data,
    "as the output itself": lambda x, out, g: out.data,
    "as that of relu": lambda x, out, g: 1.0 * (x.data > 0),
    "from the sign of the gradient, not that of the input": lambda x, out, g: 1.0 * (g > 0),
}


def _other_before_activation(length: int, edge: Edge) -> Array:
    return edge.with_operand(1 - edge.position, _possible_inputs(edge.node.args[1 - edge.position])[length].data)


class FaultInjector:
    """Looks for the faults that turn the right gradients of some nodes into the `given` ones."""

    def __init__(self, trace: Trace, given: dict[Node, ndarray], sizes: dict[int, str], tolerance: float) -> None:
        self._trace, self._given, self._sizes, self._tolerance = trace, given, sizes, tolerance
        self._spent, self._constants = 0.0, set[Node]()
        self._right: dict[Node, Array] = {}
        self._right_contributions: dict[Node, Contributions] = {}
        no_fault = Fault(Mistake("other", "none"), trace.nodes)  # every node is computed, by the right rule
        self._right, self._right_contributions = self._backpropagate(no_fault)
        for node, g in self._right.items():
            # A maximum that is subtracted only to avoid overflow has no gradient, and by hand is taken as a constant.
            if node.op.name == "max" and largest(g) <= 0.01 * tolerance * largest(self._right[node.args[0]]):
                self._constants.add(node)

    def _backpropagate(self, fault: Fault) -> tuple[dict[Node, Array], dict[Node, Contributions]]:
        """Each node's cotangent and contributions. Nodes that the fault does not reach reuse the right ones."""
        arrived = {self._trace.nodes[0]: [self._trace.seed]}
        cotangents, contributions, faulty, affected = {}, {}, set(fault.nodes), set(fault.nodes)
        for node in self._trace.nodes:
            if node not in arrived or node in self._constants:
                continue
            parts, right = arrived.pop(node), self._right_contributions.get(node, [])
            if node in affected:
                accumulate, rule = (fault.accumulate, fault.rule) if node in faulty else (_added, _right_rule)
                cotangents[node] = accumulate(parts)
                contributions[node] = rule(node, cotangents[node]) if node.args else []
                affected.update(arg for arg, _ in (*contributions[node], *right))
                self._spent += 1 + sum(np.size(part) for _, part in contributions[node]) / 2000
            else:
                cotangents[node], contributions[node] = self._right.get(node), right
                self._spent += 0.05
            for arg, part in contributions[node]:
                arrived.setdefault(arg, []).append(part)
        return cotangents, contributions

    def _gradients_with(self, fault: Fault) -> dict[Node, Array]:
        with suppress(Exception):  # not every fault can be made at every node
            found, _ = self._backpropagate(fault)
            return {node: found.get(node, np.zeros(given.shape)) for node, given in self._given.items()}
        return {}

    def _matches_given(self, node: Node, gradient: Array) -> bool:
        given = self._given[node]
        error = largest(given - self._right.get(node, 0.0))
        slack = min(self._tolerance * largest(given), 0.02 * error) + 1e-3 * self._tolerance * error
        return np.shape(gradient) == given.shape and bool(np.all(np.abs(gradient - given) <= slack))

    def explain(self, failing: list[Node], thorough: bool) -> dict[Node, Mistake]:
        """For each failing node, the fault that explains it and the most others, and spoils the fewest right ones."""
        mistakes, scores = {}, dict.fromkeys(failing, -math.inf)
        for fault in self._faults(failing) if thorough else self._overwritten(failing):
            if self._spent > _BUDGET:
                break
            explained, spoilt = [], 0
            for node, gradient in self._gradients_with(fault).items():
                if node in failing and self._matches_given(node, gradient):
                    explained.append(node)
                elif node not in failing and not np.allclose(gradient, self._right.get(node, 0.0), self._tolerance, 0):
                    spoilt += 1
            for node in explained:
                if (score := 2 * len(explained) - spoilt) > scores[node]:
                    mistakes[node], scores[node] = fault.mistake, score
            if len(explained) == len(failing) and not spoilt:
                break
        return mistakes

    def _faults(self, failing: list[Node]) -> Iterator[Fault]:
        """The commonest mistakes come first, since the first that fits is named."""
        yield from self._overwritten(failing)
        groups = self._groups(failing)
        activations = [each for group in groups for each in self._activations(group)]
        activations.sort(key=lambda each: (each.phrase.startswith("the function"), each.length))  # named ones first
        for each in activations:
            text = f"a missing activation derivative: the gradient passes unchanged through {each.phrase}."
            yield each.fault(text, lambda x, out, g: 1.0)
        # A fault in a sum gives the same numbers as one in the term before it, which is the likelier place.
        groups.sort(key=lambda group: group[0].op.name == "add")
        steps = [step for group in groups for step in self._steps(group)]
        for faults_in in (_layout_faults, _dropped_or_flipped, _missing_factor, self._wrong_operand):
            yield from (fault for step in steps for fault in faults_in(step))
        for each in activations:
            for how, derivative in _WRONG_DERIVATIVES.items():
                yield each.fault(f"a wrong activation derivative: that of {each.phrase} was taken {how}.", derivative)
        yield from (fault for step in steps for fault in self._wrong_factor(step, failing))

    def _groups(self, failing: list[Node]) -> list[tuple[Node, ...]]:
        """Nodes that one mistake affects together: a line in a loop, a helper with several callers, or each alone."""
        sites = self._trace.sites
        suspects = [node for node in nodes_after(failing, self._trace.nodes) if node in sites and node in self._right]
        groups: list[tuple[Node, ...]] = []
        for depth in (None, 1):  # alike in the whole stack of calls, and then in the innermost call alone
            by_site = defaultdict(list)
            for node in suspects:
                tracked = tuple(type(arg) is Node for arg in node.args)
                by_site[(sites[node][:depth], node.op, tracked) if sites[node] else node].append(node)
            groups += map(tuple, by_site.values())
        return list(dict.fromkeys(groups + [(node,) for node in suspects]))

    def _steps(self, group: Sequence[Node]) -> Iterator[Step]:
        node, name_of = group[0], self._trace.name
        where = self._trace.line(node) or (f" that gives {name_of(node)}" if name_of(node) else "")
        tracked = [position for position, arg in enumerate(node.args) if type(arg) is Node]
        for position in tracked:
            side = f"its {('left', 'right')[position]} operand" if len(node.args) == 2 else f"operand {position + 1}"
            name = name_of(node.args[position]) or side
            if name != (name_of(group[-1].args[position]) or side):  # it is another in each turn of a loop
                name = re.sub(r"\[\d+\]$", "[t]", name)
            yield Step(group, position, f"from the {node.op.name}{where}" + (f" to {name}" if len(tracked) > 1 else ""))

    def _activations(self, group: Sequence[Node]) -> Iterator[Activation]:
        out = group[0]
        for length, x in _possible_inputs(out).items():
            if _is_nonlinear(out, x):
                name = _activation_name(np.asarray(x.data), out.data) or (out.op.name if length == 1 else "function")
                yield Activation(group, length, f"the {name}{self._trace.line(out)}")

    def _overwritten(self, failing: list[Node]) -> Iterator[Fault]:
        """`=` for `+=`: at all the failing inputs at once, and then at each node that is used more than once."""
        uses = Counter(arg for contributions in self._right_contributions.values() for arg, _ in contributions)
        reused = [node for node, count in uses.items() if count > 1 and self._trace.name(node)]
        inputs = [node for node in reused if node.op is VERSION and node.args[0] in failing]
        inputs += [node for node in reused if node in failing]
        together = [inputs] if len(inputs) > 1 else []
        for nodes in together + [[node] for node in reused[:40]]:
            name = self._trace.name(nodes[0]) if len(nodes) == 1 else "each"
            text = (
                f"a missing or overwritten contribution: {name} is used {uses[nodes[0]]} times, but only one use "
                "reaches its gradient. Add up the contributions with +=."
            )
            yield from (Fault(Mistake("contribution", text), nodes, accumulate=each) for each in _WRONG_SUMS)

    def _wrong_operand(self, step: Step) -> Iterator[Fault]:
        """The rule of a product takes the other factor from before its activation: z where it needs h = tanh(z)."""
        node = step.nodes[0]
        if node.op.name in ("multiply", "matmul", "dot") and type(other := node.args[1 - step.position]) is Node:
            for length, x in _possible_inputs(other).items():
                used, wanted = self._trace.name(x) or "an earlier value", self._trace.name(other) or "the operand"
                text = f"the step {step.phrase} uses {used} where it needs {wanted}."
                yield step.fault("other", text, partial(_other_before_activation, length))

    def _wrong_factor(self, step: Step, failing: list[Node]) -> Iterator[Fault]:
        """A gradient is linear in each step, so one pass without the step shows what factor would fit."""
        without = self._gradients_with(step.scaled("factor", "", 0.0))
        for node in failing:
            if not np.any(without.get(node, 0)):  # its whole gradient would be scaled, and that has been tried
                continue
            right, given = (np.ravel(each - without[node]) for each in (self._right.get(node, 0.0), self._given[node]))
            peak = np.abs(right).argmax()
            factor = float(given[peak] / right[peak])
            if factor and math.isfinite(factor) and (is_round(factor, self._tolerance) or given.size > 2):
                mistake = factor_mistake(factor, self._sizes, self._tolerance)
                yield step.scaled(mistake.kind, f"in the step {step.phrase}, {mistake.text}", factor)
                return


def nodes_after(sources: Iterable[Node], nodes: Sequence[Node]) -> list[Node]:
    """Those of `nodes` that are computed from any of `sources`. Both lists are in the order of the backward pass."""
    reached, found = set(sources), []
    for node in reversed(nodes):
        if any(type(arg) is Node and arg in reached for arg in node.args):
            reached.add(node)
            found.append(node)
    return found[::-1]
