"""Finds where a NaN or an inf began, after the fact."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..engine.backward import Cotangents, input_cotangents
from ..engine.graph import RELEASED, VERSION, Node, data_of, operands_of
from ..engine.internal.access import is_shape_only
from ..engine.internal.debugging import Origin, origin_at
from ..engine.internal.masked import mask
from ..engine.value import Value
from ..ops.op import Array, Sparse, shape_of
from ..render.text import counted, visible
from .findings import Finding, findings_html, findings_text
from .gradients import looking, numbers, replay, size
from .listing import Listing, original_of
from .symbols import Writer

_MOST_OF_A_KIND = 5


@dataclass(frozen=True)
class Fault(Finding):
    """A finding of `diagnose`. `kind` is "nan", "inf" or "broadcast"; `phase` is "forward" or "backward"."""

    op: str
    phase: str = "forward"
    index: tuple[int, ...] = ()
    inputs: tuple[float | None, ...] = ()
    line: str | None = None


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """What `diagnose` found, the first cause first."""

    findings: list[Fault]

    def __repr__(self) -> str:
        return findings_text(self.findings) or "The output and its gradients are finite, and no broadcast looks wrong."

    def _repr_html_(self) -> str:
        return findings_html(self.findings) or f"<p>{self}</p>"


@looking()
def diagnose(loss: Value) -> Diagnosis:
    """The op at which a NaN or inf began, forward or backward, with the element, its inputs and a remedy.

    It reports only what reaches the loss or a leaf's gradient, and needs no earlier `backward()`. It also points
    out a column broadcast against a vector. Of a graph recorded under `ag.debug()` it gives the file and line.

    >>> d = Value([0.0, 0.0])
    >>> (fault,) = ag.diagnose(np.sqrt(np.sum(d**2))).findings
    >>> fault.kind, fault.op, fault.phase
    ('inf', 'sqrt', 'backward')
    """
    listing = Listing("ag.diagnose", [loss])
    listing.require_history()
    found = replay(listing)
    search = _Search(listing, found)
    faults = search.forward() or search.backward() or search.left_over()
    return Diagnosis([*faults, *search.broadcasts()])


def _inputs(node: Node) -> list[Array]:
    return list(map(numbers, operands_of(node)))


def _not_finite(x: Array) -> Array:
    return not math.isfinite(x) if type(x) is float else ~np.isfinite(x)


def _holds_nan(node: Node) -> bool:
    return not is_shape_only(node.data) and math.isnan(size(node.data))


def _any(flags: Array) -> bool:
    return flags if type(flags) is bool else bool(flags.any())


class _Search:
    def __init__(self, listing: Listing, found: Cotangents) -> None:
        self.listing, self.found, self.writer = listing, found, Writer(listing)

    def forward(self) -> list[Fault]:
        """Follow the output's bad elements upstream, to the ops that made them from finite numbers."""
        suspects: dict[Node, Array] = dict.fromkeys(self.listing.roots, True)  # with the elements that matter
        origins: list[tuple[Node, int | None, Array]] = []  # with the position of a constant that is at fault
        turned_nan: dict[Node, Node] = {}  # for an inf, the op that made NaN of it
        for node in self.listing.graph:
            if node not in suspects or not _any(new := self._bad_and_used(node) & suspects[node]):
                continue
            if node.op is VERSION or not node.args:
                if node.args and node.args[0].args and _any(self._bad_and_used(node.args[0])):
                    suspects[node.args[0]] = True
                else:
                    origins.append((node, None, new))
                continue
            used, inputs = new, _inputs(node)
            for position, (arg, x) in enumerate(zip(node.args, inputs)):
                inherited = self._bad_and_used(arg) if type(arg) is Node else _not_finite(x)
                culprits = inherited & np.isnan(x) if np.any(inherited & np.isnan(x)) else inherited  # NaN before inf
                inherited = inherited & used if node.op.elementwise else _any(inherited)
                if node.op.name == "where" and position:
                    inherited = inherited & (np.asarray(inputs[0], bool) == (position == 1))
                if not _any(inherited):
                    continue
                new = new & np.logical_not(inherited)
                if type(arg) is Node:
                    culprits = inherited if np.shape(inherited) == np.shape(x) != () else culprits
                    suspects[arg] = suspects.get(arg, False) | (True if is_shape_only(arg.data) else culprits)
                    if _holds_nan(node) and not _holds_nan(arg):
                        turned_nan[arg] = node
                    elif node in turned_nan:
                        turned_nan[arg] = turned_nan[node]
                else:
                    origins.append((node, position, _not_finite(x)))
            if _any(new) and not is_shape_only(node.data):
                origins.append((node, None, new))
        return [
            self._forward_fault(node, position, bad, others, turned_nan.get(node))
            for (node, position, bad), others in _first_of_each_op(origins[::-1])
        ]

    def backward(self) -> list[Fault]:
        """Follow the leaves' bad gradients downstream, to the rules that made them from finite ones."""
        bad = {node for node, g in self.found.items() if not math.isfinite(size(g))}
        reaches_a_leaf, origins = set(), []
        explained = set()
        for node in reversed(self.listing.graph):
            if node.op is VERSION or node not in self.found:
                continue
            if not node.args and node in bad:
                reaches_a_leaf.add(node)
            if not any(type(arg) is Node and original_of(arg) in reaches_a_leaf for arg in node.args):
                continue
            g = self.found[node]
            for arg, share in zip(node.args, input_cotangents(node, g)):
                if share is None or original_of(arg) not in reaches_a_leaf:
                    continue
                share = numbers(g if type(share) is Sparse else share)
                if not _any(new := _not_finite(share)):
                    continue
                explained.add(original_of(arg))
                if node in bad:
                    reaches_a_leaf.add(node)
                    new = new & np.logical_not(_not_finite(numbers(g)) if node.op.elementwise else True)
                if _any(new):
                    origins.append((node, share, new))
        faults = [self._backward_fault(*origin, others) for origin, others in _first_of_each_op(origins[::-1])]
        unexplained = sorted(reaches_a_leaf - explained, key=lambda node: -node.order)
        return faults + [self._fault_at_a_gradient(node) for node in unexplained[:_MOST_OF_A_KIND]]

    def left_over(self) -> list[Fault]:
        """A leaf whose `.grad` is bad although this graph gives it a finite one."""
        for node in self.listing.graph:
            if not node.args and (g := node.gradient()) is not None and not math.isfinite(size(g)):
                kind = "nan" if math.isnan(size(g)) else "inf"
                message = f"{self._name(node)}.grad holds {kind}, but not from this graph's rules."
                remedy = (
                    "Leaves accumulate, so call zero_grad() before backward(). "
                    "Otherwise it came from a hook, or from the gradient that backward() was given."
                )
                return [Fault(kind, message, remedy, "leaf", "backward")]
        return []

    def broadcasts(self) -> Iterator[Fault]:
        suspects = []
        for node in reversed(self.listing.graph):
            shape = shape_of(node.data)
            if node.op.elementwise and len(shape) == 2 and shape[0] == shape[1] > 1:
                sides = {shape_of(data_of(arg)): arg for arg in node.args}
                column, vector = sides.get((shape[0], 1)), sides.get(shape[:1])
                if column is None or vector is None or shape in sides:
                    continue
                # A vector against its own column, as in x[:, None] - x, is meant to give all pairs.
                if not (type(column) is type(vector) is Node and column.args and column.args[0] is vector):
                    suspects.append((node, shape[0], None))
        for (node, n, _), others in _first_of_each_op(suspects):
            message = f"{node.op.name} broadcast shape ({n}, 1) against ({n},), which gave all ({n}, {n}) pairs"
            remedy = (
                f"For {n} results, give both one shape, with .ravel() on the column. "
                "If all pairs are meant, write the vector as v[None, :]."
            )
            yield Fault("broadcast", message + self._whereabouts(node, others), remedy, node.op.name, line=_line(node))

    def _bad_and_used(self, node: Node) -> Array:
        if is_shape_only(node.data):  # its numbers were not kept, so look behind it
            return True
        bad = _not_finite(numbers(node.data))
        g = self.found.get(original_of(node))
        return bad if g is None or not _any(bad) else bad & mask(g).kept

    def _name(self, node: Node) -> str:
        return visible(self.listing.names[self.listing.place(node)] or "an unnamed Value")

    def _whereabouts(self, node: Node, others: int) -> str:
        text = f", in {self.writer.equation(self.listing.place(node))}"
        if node.metadata is not None and node.metadata.scopes:
            text += f", inside {' / '.join(visible(scope.name) for scope in node.metadata.scopes)}"
        if line := _line(node):
            text += f", at {line}"
        return text + (f". So did {counted(others, 'more such op')}." if others else ".")

    def _fault(self, node: Node, origin: Origin, bad: Array, others: int, sequel: str, remedy: str) -> Fault:
        count = int(np.count_nonzero(bad))
        message = f"{origin}{f' (and {count - 1:,} more)' if count > 1 else ''}{self._whereabouts(node, others)}"
        kind, phase = "nan" if math.isnan(origin.result) else "inf", "backward" if origin.backward else "forward"
        return Fault(kind, message + sequel, remedy, node.op.name, phase, origin.element, origin.inputs, _line(node))

    def _forward_fault(self, node: Node, position: int | None, bad: Array, others: int, later: Node | None) -> Fault:
        sequel = f" It became nan at {later.op.name}." if later else ""
        if position is None and node.args and node.op is not VERSION:
            origin = origin_at(node.op, _inputs(node), numbers(node.data), bad, backward=False)
            return self._fault(node, origin, bad, others, sequel, origin.advice)

        data = numbers(node.data) if position is None else _inputs(node)[position]
        origin = origin_at(node.op, [], data, bad, backward=False)
        if position is None:
            op, subject = "leaf", self._name(node)
            remedy = "Check its data. If it is a weight, an earlier step diverged: lower the learning rate, or clip."
            if original_of(node).op is RELEASED:
                remedy = "The graph before it was released. Diagnose the step in which it was computed."
        else:
            entry = self.listing.operands[self.listing.place(node)][position]
            name = entry is not None and self.listing.names[entry]
            op, subject = "constant", f"{visible(name or 'A constant')}, an input of {node.op.name},"
            remedy = "Clean the data: find such entries with np.isfinite, and drop them or use np.nan_to_num."
        element = f" in element {list(origin.element)}" if origin.element else ""
        message = f"{subject} already holds {origin.result}{element}{f', at {_line(node)}' if _line(node) else ''}."
        kind = "nan" if math.isnan(origin.result) else "inf"
        return Fault(kind, message + sequel, remedy, op, "forward", origin.element, (origin.result,), _line(node))

    def _backward_fault(self, node: Node, share: Array, bad: Array, others: int) -> Fault:
        origin = origin_at(node.op, _inputs(node), share, bad, backward=True)
        remedy, sequel = origin.advice, ""
        if any(not is_shape_only(x) and not math.isfinite(size(x)) for x in _inputs(node)):
            sequel = " One of its inputs was not finite, although the output is."
            remedy = "Diagnose that input to see where it began. Select with np.where before an op, not after it."
        return self._fault(node, origin, bad, others, sequel, remedy)

    def _fault_at_a_gradient(self, node: Node) -> Fault:
        kind = "nan" if math.isnan(size(self.found[node])) else "inf"
        message = f"The gradient of {self._name(node)} holds {kind}: its finite contributions overflow when added."
        return Fault(kind, message, "Scale the loss down, or use float64.", node.op.name, "backward")


def _line(node: Node) -> str | None:
    return None if node.metadata is None else node.metadata.line


def _first_of_each_op(origins: list[tuple[Node, Array, Array]]) -> list[tuple[tuple[Node, Array, Array], int]]:
    """A loop repeats one fault many times. Gives the first of each op and line, and how many more there are."""
    kinds = [(origin[0].op, _line(origin[0])) for origin in origins]
    first = dict(zip(reversed(kinds), reversed(origins)))
    return [(first[kind], count - 1) for kind, count in Counter(kinds).items()][:_MOST_OF_A_KIND]
