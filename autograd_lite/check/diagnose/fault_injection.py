"""Finds a mistake by making it: backpropagates with one slip at a time, and sees which gives the same wrong numbers."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import itemgetter

import numpy as np
from numpy import ndarray

from ...engine.graph import VERSION, Node, operands_of
from ...engine.internal.subgraph import condense
from ...ops.op import Array, shape_of
from ...ops.reductions import sum_to
from ..numeric.sampling import largest
from .mistakes import Kind, Mistake, is_round, scaled
from .tracing import Trace, input_cotangents

_BUDGET = 150_000  # applications of a rule to small arrays, for one diagnosis
_LONGEST_STRETCH = 12  # of ops that may make up one activation

Flows = list[tuple[Node, Array]]
Change = Callable[[Node, Array], Flows]
"""Stands in for a node's rules: from its cotangent, what flows to which earlier nodes."""


@dataclass
class Slip:
    kind: Kind
    text: str
    changes: dict[Node, Change] = field(default_factory=dict)
    overwrites: dict[Node, Callable[[list[Array]], Array]] = field(default_factory=dict)
    """What these nodes keep of their contributions, in the place of the sum."""


def _patched(parts: Iterable[Array]) -> Array:
    """Each contribution is assigned to the entries that it touches."""
    return reduce(lambda kept, part: np.where(part != 0, part, kept), parts)


_KEEPS = (itemgetter(-1), itemgetter(0), _patched, lambda parts: _patched(reversed(parts)))


def _flows(node: Node, g: Array) -> Flows:
    return [(arg, share) for arg, share in zip(node.args, input_cotangents(node, g)) if share is not None]


def _on_edge(position: int, alter: Callable[[Node, int, Array, Array], Array]) -> Change:
    """Changes the share of one argument to `alter(node, position, g, share)`."""

    def change(node: Node, g: Array) -> Flows:
        shares = input_cotangents(node, g)
        shares[position] = alter(node, position, g, shares[position])
        return [(arg, share) for arg, share in zip(node.args, shares) if share is not None]

    return change


def _times(factor: float) -> Callable[..., Array]:
    return lambda node, position, g, share: factor * share


def _unsummed(node: Node, position: int, g: Array) -> ndarray:
    operands = operands_of(node)
    operands[position] = np.broadcast_to(operands[position], shape_of(node.data))
    return np.asarray(input_cotangents(node, g, operands)[position])


def _one_slice(end: int, node: Node, position: int, g: Array, share: Array) -> Array:
    spread = _unsummed(node, position, g)
    padded = (1,) * (spread.ndim - np.ndim(share)) + np.shape(share)
    return spread[tuple(end if n == 1 else slice(None) for n in padded)].reshape(np.shape(share))


def _other_axis(node: Node, position: int, g: Array, share: Array) -> Array:
    return sum_to(_unsummed(node, position, g).T, np.shape(share))


def _other_transposed(node: Node, position: int, g: Array, share: Array) -> Array:
    operands = operands_of(node)
    operands[1 - position] = np.swapaxes(operands[1 - position], -1, -2)
    return input_cotangents(node, g, operands)[position]


def _assigned(node: Node, position: int, g: Array, share: Array) -> Array:
    """The share of a lookup, with = in the place of +=."""
    numbered = np.arange(np.size(share)).reshape(np.shape(share))
    sources = node.op.forward(numbered, *operands_of(node)[1:], **node.params or {})
    assigned = np.zeros(np.size(share))
    assigned[np.ravel(sources)] = np.ravel(g)
    return assigned.reshape(np.shape(share))


def _is_square(x: Array) -> bool:
    return len(shape_of(x)) > 1 and x.shape[-1] == x.shape[-2] > 1


def _is_curved(node: Node) -> bool:
    tracked = [type(arg) is Node for arg in node.args]
    if node.op.name == "divide":
        return tracked[1]
    return all(tracked) if node.op.name == "multiply" or node.op.bilinear else not node.op.linear


def _stretches(top: Node) -> Iterator[tuple[Node, list[Node]]]:
    """Each earlier node of the same shape that `top` is a function of alone, with the nodes between."""
    waiting, passed = {top}, list[Node]()
    while waiting and len(passed) < _LONGEST_STRETCH:
        node = max(waiting, key=lambda each: each.order)
        if node.op is VERSION or not node.args:
            return
        passed.append(node)
        waiting = (waiting - {node}) | {arg for arg in node.args if type(arg) is Node}
        if len(waiting) == 1 and shape_of((bottom := next(iter(waiting))).data) == shape_of(top.data):
            yield bottom, list(passed)


def _slope_at_output(top: Node, bottom: Node, g: Array) -> Array:
    op, inputs = condense("activation", top, lambda node: node is bottom)
    node = Node(op, tuple(inputs), None, top.data)
    operands = [top.data if each is bottom else each for each in inputs]
    return input_cotangents(node, np.ones_like(top.data), operands)[[each is bottom for each in inputs].index(True)]


_WRONG_SLOPES: dict[str, Callable[[Node, Node, Array], Array]] = {
    "was taken at the output, not at the input": _slope_at_output,
    "was taken as out * (1 - out)": lambda top, bottom, g: top.data * (1 - top.data),
    "was taken as 1 - out**2": lambda top, bottom, g: 1 - top.data**2,
    "was taken as x * (1 - x), with the input in the place of the output": lambda top, x, g: x.data * (1 - x.data),
    "was taken as 1 - x**2, with the input in the place of the output": lambda top, bottom, g: 1 - bottom.data**2,
    "was taken as 1 - out": lambda top, bottom, g: 1 - top.data,
    "was taken as the output itself": lambda top, bottom, g: top.data,
    "was taken as that of relu": lambda top, bottom, g: 1.0 * (bottom.data > 0),
    "was taken from the sign of the gradient, not that of the input": lambda top, bottom, g: 1.0 * (g > 0),
}


def _bottom(top: Node, length: int) -> Node:
    return next(bottom for bottom, passed in _stretches(top) if len(passed) == length)


def _too_early(length: int, node: Node, position: int, g: Array, share: Array) -> Array:
    """The share of a product, with its other operand taken from before an activation."""
    operands = operands_of(node)
    operands[1 - position] = _bottom(node.args[1 - position], length).data
    return input_cotangents(node, g, operands)[position]


def _bypass(length: int, slope: Callable[[Node, Node, Array], Array]) -> Change:
    def change(top: Node, g: Array) -> Flows:
        bottom = _bottom(top, length)
        return [(bottom, g * slope(top, bottom, g))]

    return change


class Search:
    """Looks for the slips that turn the true gradients of some nodes into the claimed ones."""

    def __init__(self, trace: Trace, claimed: dict[Node, ndarray], sizes: dict[int, str], closeness: float) -> None:
        self._trace, self._claimed, self._sizes, self._closeness = trace, claimed, sizes, closeness
        self._spent = 0.0
        self._true_flows: dict[Node, Flows] = {}
        self.true = self._backpropagate(None)
        # A maximum that is subtracted only to avoid overflow has no gradient, and by hand it is taken as a constant.
        self._constants = {
            node
            for node, g in self.true.items()
            if node.op.name == "max" and largest(g) <= 0.01 * closeness * largest(self.true[node.args[0]])
        }

    def _backpropagate(self, slip: Slip | None) -> dict[Node, Array]:
        """The true pass, or one with a slip, which repeats only the steps that the slip affects."""
        arrivals: defaultdict[Node, list[Array]] = defaultdict(list)
        arrivals[self._trace.nodes[0]].append(self._trace.seed)
        found, affected = {}, set[Node]()
        for node in self._trace.nodes:
            if not (parts := arrivals.pop(node, None)):
                continue
            if slip is not None and node in self._constants:
                continue
            if slip is not None and node not in affected and node not in slip.changes and node not in slip.overwrites:
                found[node], flows = self.true.get(node), self._true_flows.get(node, [])
                self._spent += 0.05
            else:
                if slip is not None and node in slip.overwrites:
                    parts = [slip.overwrites[node](parts)]
                found[node] = g = sum(parts[1:], parts[0])
                flows = (slip.changes.get(node, _flows) if slip else _flows)(node, g) if node.args else []
                if slip is None:
                    self._true_flows[node] = flows
                affected.update(arg for arg, _ in (*flows, *self._true_flows.get(node, [])))
                self._spent += 1 + sum(np.size(share) for _, share in flows) / 2000
            for arg, share in flows:
                arrivals[arg].append(share)
        return found

    def _outcome(self, slip: Slip) -> dict[Node, Array]:
        with suppress(Exception):  # not every slip can be made at every node
            found = self._backpropagate(slip)
            return {node: found.get(node, np.zeros(claim.shape)) for node, claim in self._claimed.items()}
        return {}

    def _reproduces(self, node: Node, gradient: Array) -> bool:
        claim = self._claimed[node]
        error = largest(claim - self.true.get(node, 0.0))
        slack = min(self._closeness * largest(claim), 0.02 * error) + 1e-3 * self._closeness * error
        return np.shape(gradient) == claim.shape and bool(np.all(np.abs(gradient - claim) <= slack))

    def explain(self, failing: list[Node], thorough: bool) -> dict[Node, Mistake]:
        """For each failing node that some slip explains, the slip that fits most of all the claims."""
        best: dict[Node, tuple[int, Mistake]] = {}
        for slip in self._slips(failing) if thorough else self._overwritten(failing):
            if self._spent > _BUDGET:
                break
            outcome = self._outcome(slip)
            fitting = {node for node, gradient in outcome.items() if self._reproduces(node, gradient)}
            explained = fitting.intersection(failing)
            spoilt = [
                node
                for node, gradient in outcome.items()
                if node not in failing and not np.allclose(gradient, self.true.get(node, 0.0), self._closeness, 0)
            ]
            for node in explained:
                if node not in best or 2 * len(explained) - len(spoilt) > best[node][0]:
                    best[node] = 2 * len(explained) - len(spoilt), Mistake(slip.kind, slip.text)
            if len(explained) == len(failing) and not spoilt:
                break
        return {node: mistake for node, (_, mistake) in best.items()}

    def _groups(self, failing: list[Node]) -> list[list[Node]]:
        """Nodes that one slip would affect together: a line in a loop, a helper with several callers, or each alone."""
        above, steps = set(failing), []
        for node in reversed(self._trace.nodes):
            if any(type(arg) is Node and arg in above for arg in node.args):
                above.add(node)
                steps += [node] if node in self._trace.sites and node in self.true else []
        groups: dict[tuple[Node, ...], None] = {}
        for depth in (None, 1):
            by_site = defaultdict(list)
            for node in reversed(steps):
                site = self._trace.sites.get(node)
                tracked = tuple(type(arg) is Node for arg in node.args)
                by_site[(site[:depth], node.op, tracked) if site else node].append(node)
            groups |= dict.fromkeys(map(tuple, by_site.values()))
        return [list(group) for group in groups | dict.fromkeys((node,) for node in reversed(steps))]

    def _slips(self, failing: list[Node]) -> Iterator[Slip]:
        """The commonest mistakes come first, since the first that fits is named."""
        groups = self._groups(failing)
        yield from self._overwritten(failing)
        activations = [(group, *each) for group in groups for each in self._activations(group)]
        activations.sort(key=lambda each: (each[2].startswith("the function"), each[1]))
        for group, length, name in activations:
            text = f"a missing activation derivative: the gradient passes unchanged through {name}."
            yield Slip("activation", text, dict.fromkeys(group, _bypass(length, lambda top, bottom, g: 1.0)))
        # A slip in a sum gives the same numbers as one in the term before it, which is the likelier place.
        groups.sort(key=lambda group: group[0].op.name == "add")
        for slips_at in (self._misplaced, self._dropped, self._unmultiplied, self._confused):
            for group in groups:
                yield from slips_at(group)
        for group, length, name in activations:
            for how, slope in _WRONG_SLOPES.items():
                text = f"a wrong activation derivative: that of {name} {how}."
                yield Slip("activation", text, dict.fromkeys(group, _bypass(length, slope)))
        for group in groups:
            yield from self._rescaled(group, failing)

    def _step(self, node: Node) -> str:
        name = self._trace.name(node)
        line = self._trace.line(node)
        return f"the {node.op.name}{line or (f' that gives {name}' if name else '')}"

    def _edges(self, group: list[Node]) -> Iterator[tuple[int, str]]:
        node = group[0]
        tracked = [position for position, arg in enumerate(node.args) if type(arg) is Node]
        for position in tracked:
            side = f"its {('left', 'right')[position]} operand" if len(node.args) == 2 else f"operand {position + 1}"
            name = self._trace.name(node.args[position]) or side
            if name != (self._trace.name(group[-1].args[position]) or side):  # it is another in each turn of a loop
                name = re.sub(r"\[\d+\]$", "[t]", name)
            yield position, f"from {self._step(node)}{f' to {name}' if len(tracked) > 1 else ''}"

    def _overwritten(self, failing: list[Node]) -> Iterator[Slip]:
        uses: defaultdict[Node, int] = defaultdict(int)
        for flows in self._true_flows.values():
            for arg, _ in flows:
                uses[arg] += 1
        shared = [node for node, count in uses.items() if count > 1 and self._trace.name(node)]
        inputs = [node for node in shared if node.op is VERSION and node.args[0] in failing] + [
            node for node in shared if node in failing
        ]
        for nodes in [inputs] * (len(inputs) > 1) + [[node] for node in shared[:40]]:
            name = self._trace.name(nodes[0]) if len(nodes) == 1 else "each"
            text = (
                f"a missing or overwritten contribution: {name} is used {uses[nodes[0]]} times, but only one use "
                "reaches its gradient. Add up the contributions with +=."
            )
            yield from (Slip("contribution", text, overwrites=dict.fromkeys(nodes, keep)) for keep in _KEEPS)

    def _activations(self, group: list[Node]) -> Iterator[tuple[int, str]]:
        """The stretches of ops that end at these nodes and could be one activation: their lengths and names."""
        top = group[0]
        for bottom, passed in _stretches(top):
            is_masked = any(type(arg) is ndarray and arg.dtype == np.bool_ for node in passed for arg in node.args)
            is_curved = any(map(_is_curved, passed))
            if is_masked or is_curved:
                yield len(passed), _activation_name(top, bottom, len(passed)) + self._trace.line(top)

    def _unmultiplied(self, group: list[Node]) -> Iterator[Slip]:
        for position, edge in self._edges(group) if group[0].op.name in ("multiply", "divide") else ():
            if type(other := group[0].args[1 - position]) is not Node and not np.ndim(other):
                continue  # that is a constant factor
            text = f"a missing factor of the chain rule: the gradient passes unchanged {edge}."
            alter = _on_edge(position, lambda node, position, g, share: sum_to(np.asarray(g), np.shape(share)))
            yield Slip("factor", text, dict.fromkeys(group, alter))

    def _confused(self, group: list[Node]) -> Iterator[Slip]:
        node = group[0]
        for position, edge in self._edges(group) if node.op.name in ("multiply", "matmul", "dot") else ():
            other = node.args[1 - position]
            for bottom, passed in _stretches(other) if type(other) is Node else ():
                used, wanted = (self._trace.name(each) for each in (bottom, other))
                text = f"the step {edge} uses {used or 'an earlier value'} where it needs {wanted or 'the operand'}."
                yield Slip("other", text, dict.fromkeys(group, _on_edge(position, partial(_too_early, len(passed)))))

    def _misplaced(self, group: list[Node]) -> Iterator[Slip]:
        node = group[0]
        for position, edge in self._edges(group):
            data, ways = node.args[position].data, list[tuple[Kind, str, Callable[..., Array]]]()
            if node.op.elementwise and np.size(data) < np.size(node.data):
                text = f"a missing sum over a broadcast axis: only one slice of the gradient gets {edge}."
                ways += [("sum", text, partial(_one_slice, end)) for end in (0, -1)]
                if _is_square(node.data):
                    ways.append(("sum", f"the sum over a broadcast axis takes the wrong axis, {edge}.", _other_axis))
            if node.op.name in ("matmul", "affine", "dot") and position < 2:
                text = f"a transpose is missing, or one too many, in the step {edge}."
                ways += [("transpose", text, _other_transposed)] * _is_square(operands_of(node)[1 - position])
                ways += [("transpose", text, lambda node, i, g, share: share.mT)] * _is_square(data)
                ways += [("transpose", text, lambda node, i, g, _: input_cotangents(node, g.mT)[i])] * _is_square(
                    node.data
                )
            if node.op.name == "transpose":
                text = f"a transpose is missing: the gradient is not transposed back {edge}."
                ways.append(("transpose", text, lambda node, i, g, share: np.reshape(g, share.shape)))
            if node.op.linear and node.op.selects and position == 0:
                text = (
                    f"an overwritten contribution: where an index occurs twice, only one contribution gets {edge}. "
                    "Use np.add.at, since += through an index array does not add repeats."
                )
                ways.append(("contribution", text, _assigned))
            yield from (Slip(kind, text, dict.fromkeys(group, _on_edge(position, way))) for kind, text, way in ways)

    def _dropped(self, group: list[Node]) -> Iterator[Slip]:
        is_square_of_one = group[0].op.name == "multiply" and group[0].args[0] is group[0].args[1]
        for position, edge in self._edges(group):
            text = f"a missing or overwritten contribution: nothing flows {edge}."
            if not is_square_of_one:  # by hand, that is the 2 of a square and no second contribution
                yield Slip("contribution", text, dict.fromkeys(group, _on_edge(position, _times(0.0))))
            text = f"the sign is flipped in the step {edge}."
            yield Slip("sign", text, dict.fromkeys(group, _on_edge(position, _times(-1.0))))

    def _rescaled(self, group: list[Node], failing: list[Node]) -> Iterator[Slip]:
        """A gradient is linear in each step, so one pass without the step shows what factor would fit."""
        for position, edge in self._edges(group):
            without = self._outcome(Slip("factor", "", dict.fromkeys(group, _on_edge(position, _times(0.0)))))
            for node, factor in self._factors(without, failing):
                if is_round(factor, self._closeness) or self._claimed[node].size > 2:
                    mistake = scaled(factor, self._sizes, self._closeness)
                    text = f"in the step {edge}, {mistake.text}"
                    yield Slip(mistake.kind, text, dict.fromkeys(group, _on_edge(position, _times(factor))))
                    break

    def _factors(self, without: dict[Node, Array], failing: Iterable[Node]) -> Iterator[tuple[Node, float]]:
        # Where nothing else reaches a node, its whole gradient would be scaled, and that has been tried.
        for node in [node for node in failing if np.any(without.get(node, 0))]:
            part, claimed = (
                np.ravel(self.true.get(node, 0.0) - without[node]),
                np.ravel(self._claimed[node] - without[node]),
            )
            place = np.abs(part).argmax()
            if (factor := float(claimed[place] / part[place])) and math.isfinite(factor):
                yield node, factor


def _activation_name(top: Node, bottom: Node, length: int) -> str:
    x, out = np.asarray(bottom.data), top.data
    known = {
        "sigmoid": 1 / (1 + np.exp(-x)),
        "tanh": np.tanh(x),
        "relu": np.maximum(x, 0),
        "softplus": np.logaddexp(0, x),
    }
    fallback = f"the {top.op.name}" if length == 1 else "the function"
    known["softmax"] = np.exp(x) / np.exp(x).sum(axis=-1, keepdims=True) if x.ndim else np.nan
    return next((f"the {name}" for name, values in known.items() if np.allclose(out, values, 1e-5, 0)), fallback)
