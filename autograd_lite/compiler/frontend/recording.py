"""One recorded call: runs the function for real, and notes what it read and what it left behind."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from ...engine.graph import CONSTANT, LEAF, RELEASED, VERSION, Marker, Node, Unreached, next_order, topological_order
from ...engine.internal.randomness import RandomStream
from ...engine.internal.subgraph import condense
from ...engine.modes import changed_mode, new_level
from ...engine.value import Value
from ...ops.op import Box, Op
from ...support.trees import tree_flatten, tree_unflatten
from ..ir import Variable
from .tracer import Recorder, Tracer, concrete, is_real

Outcome = Variable | None


@dataclass(slots=True)
class State:
    """A Value that is older than the call, and what the call did to it."""

    value: Value
    grad_node: Node
    op: Op
    hooks: tuple[Any, ...]
    data: Variable
    new_data: Outcome = None
    grad_touched: bool = False
    grad_read: bool = False
    grad: Outcome = None
    grad_written: bool = False
    new_grad: Outcome = None


class Spent(NamedTuple):
    """A result whose backward pass has run inside the call."""

    data: Variable
    grad: Outcome
    label: str | None


class GradOf(NamedTuple):
    state: State


class Plain(NamedTuple):
    data: Variable


class Untracked(NamedTuple):
    data: Variable


class Tracked(NamedTuple):
    """A result that the caller may yet differentiate."""

    data: Variable
    op: Op
    args: list[Any]  # States, other results, Variables and constants
    label: str | None


class Trace(Recorder):
    """As the engine's Observer, it slips a Tracer into each Value just before the call uses it."""

    def __init__(self, watch: object) -> None:
        super().__init__()
        self._watch = watch  # the guards' trace function
        self.states: dict[Node, State] = {}
        self.arguments: list[Any] = []  # for each leaf of the arguments: its Variable, or the leaf itself
        self.results: list[Any] = []
        self.late_fallback_reason: str | None = None  # an obstacle that belongs to no single line
        self._first_level, self._first_order = new_level(), next_order()
        self._inputs: dict[Variable, Tracer] = {}
        self._at_start: dict[Variable, tuple[Any, Any]] = {}  # each input, and a copy of what it held
        self._met: dict[int, Value] = {}
        self._made: dict[int, ref[Value]] = {}  # a WeakValueDictionary would take a third of a scalar op's time

    def new_input(self, concrete: Any) -> Tracer:
        tracer = super().new_input(concrete)
        self._inputs[tracer.variable] = tracer
        may_change = type(concrete) is np.ndarray and concrete.flags.writeable
        self._at_start[tracer.variable] = concrete, concrete.copy() if may_change else concrete
        return tracer

    def _is_mine(self, x: Any) -> bool:
        return type(x) is Tracer and x.recorder is self

    def made(self, value: Value) -> None:
        self._made[id(value)] = ref(value)
        if isinstance(value, RandomStream):
            self.give_up("it seeds a new stream of random numbers; make an ag.RandomStream outside, and use that")
        if not isinstance(value._array, Box) and not value._level and self.fallback_reason is None:
            value._array, value._node = self.lift(value._array), None

    def touches(self, value: Value) -> None:
        if id(value) in self._met or self._is_mine(value._array) or value._level > self._first_level:
            return
        if (id(value) in self._made and self._made[id(value)]() is value) or self.fallback_reason is not None:
            return
        self._met[id(value)] = value
        if value._level or isinstance(value._array, Box) or value._ensure_grad_node() in self.states:
            self.give_up("it uses a Value that belongs to an enclosing transform; apply ag.jit outermost")
            return
        tracer, grad_node = self.new_input(value.data), value._ensure_grad_node()
        value._array, value._node = tracer, None
        self.states[grad_node] = State(value, grad_node, grad_node.op, hooks_of(grad_node), tracer.variable)

    def touches_grad(self, grad_node: Node, reading: bool) -> None:
        state = self.states.get(grad_node)
        if state is None:
            if grad_node.order < self._first_order:
                self.give_up("its backward pass reaches a graph that was built before the call; build all of it inside")
        elif not state.grad_touched:
            state.grad_touched, state.grad_read = True, reading
            if reading and (gradient := grad_node.gradient()) is not None:
                grad_node.grad = self.new_input(gradient)
                state.grad = grad_node.grad.variable
            elif reading:
                grad_node.grad = None

    @contextmanager
    def sweeps(self, nodes: Sequence[Node]) -> Iterator[None]:
        """Built-in rules run none of the user's code, and watching for that would triple their time."""
        watch = sys.gettrace()
        is_safe = watch == self._watch and all(
            op.is_builtin or type(op) is Marker for op in {node.op for node in nodes}
        )
        if is_safe:
            sys.settrace(None)
        try:
            yield
        finally:
            if is_safe:
                sys.settrace(watch)

    def run(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call the function. Whatever happens, it leaves behind what a plain call would."""
        leaves, self.argument_structure = tree_flatten((args, kwargs))
        stand_ins = [self.new_input(leaf) if type(leaf) is float or is_real(leaf) else leaf for leaf in leaves]
        self.arguments = [each.variable if self._is_mine(each) else each for each in stand_ins]
        copies = tree_unflatten(self.argument_structure, stand_ins)
        pairs = list(zip(_containers((args, kwargs)), _containers(copies)))
        result = None
        try:
            with changed_mode(observer=self):
                result = function(*copies[0], **copies[1])
                self._note_outcome(result)
        finally:
            now, structure = tree_flatten(copies)
            if structure != self.argument_structure or any(a is not b for a, b in zip(now, stand_ins)):
                self.late_fallback_reason = "it changes a list or dict that it was given; return the new one"
                _write_back(pairs)
            result = _settle(result, {id(copy): original for original, copy in pairs})
            self._settle_values([*self._met.values(), *self._still_there()])
        return result

    def _note_outcome(self, result: Any) -> None:
        leaves, self.result_structure = tree_flatten(result)
        for leaf in leaves:
            if isinstance(leaf, Value):
                self.touches(leaf)
        for grad_node, state in self.states.items():
            value = state.value
            if (
                value._grad_node is not grad_node
                or grad_node.op is not state.op
                or hooks_of(grad_node) is not state.hooks
            ):
                self.late_fallback_reason = "it changes what an outside Value is tracked through; do that outside"
            elif value._array is not self._inputs[state.data]:
                state.new_data = self.variable_of(value._array)
            if state.grad_touched:
                gradient, before = grad_node.gradient(), state.grad and self._inputs[state.grad]
                state.grad_written = not state.grad_read or gradient is not before
                if state.grad_written and gradient is not None:
                    state.new_grad = self.variable_of(gradient)
        for variable, tracer in self._inputs.items():
            if (final := self.variable_of(tracer)) is not variable:
                self.program.updates[variable] = final
                if not tracer._array.flags.c_contiguous:
                    self.late_fallback_reason = "it writes into an argument that is not contiguous; pass a copy"

        # Older Values come first, since the graph of a later one may lead to them.
        described: dict[int, Any] = {}
        for leaf in sorted(leaves, key=lambda leaf: leaf._ensure_grad_node().order if isinstance(leaf, Value) else 0):
            if id(leaf) not in described:
                described[id(leaf)] = self._describe(leaf, described)
                if isinstance(leaf, Value):
                    described[id(leaf._grad_node)] = described[id(leaf)]
        self.results = [described[id(leaf)] for leaf in leaves]

    def _describe(self, leaf: Any, earlier: dict[int, Any]) -> Any:
        if isinstance(leaf, Value):
            return self.states.get(leaf._ensure_grad_node()) or self._describe_value(leaf, earlier)
        if type(leaf) is Tracer or is_real(leaf):
            owners = (
                state for grad_node, state in self.states.items() if grad_node.grad is leaf and state.grad_written
            )
            return GradOf(owner) if leaf.shape and (owner := next(owners, None)) else Plain(self.variable_of(leaf))
        if not isinstance(leaf, (int, float, str, bytes, np.dtype)):
            self.late_fallback_reason = f"it returns a {type(leaf).__name__}; return arrays in tuples, lists or dicts"
        return leaf

    def _describe_value(self, value: Value, earlier: dict[int, Any]) -> Any:
        data, grad_node = self.variable_of(value._array), value._ensure_grad_node()
        if grad_node.op is CONSTANT:
            return Untracked(data)
        if grad_node.op is LEAF:
            self.late_fallback_reason = "it returns a leaf that it made; return the leaf's .data and .grad"
            return None
        gradient = grad_node.gradient()
        spent = Spent(data, None if gradient is None else self.variable_of(gradient), value.label)
        if grad_node.op is RELEASED or gradient is not None:
            return spent

        def is_source(node: Node) -> bool:
            return not node.args or id(node) in earlier or (node.op is VERSION and node.args[0] in self.states)

        output: Any = value._node or value._new_version()
        op, inputs = condense("jit", output, is_source)
        args: list[Any] = []
        for each in inputs:
            if type(each) is not Node:
                args.append(self.variable_of(each) if isinstance(each, (Tracer, np.ndarray)) else each)
            elif id(each) in earlier:
                args.append(earlier[id(each)])
            elif each.args:
                args.append(state := self.states[each.args[0]])
                if state.new_data or state.data in self.program.updates:
                    return spent  # the numbers that it was computed from are gone
            else:  # a leaf that was made inside, whose gradient nobody can read
                args.append(None)
        return Tracked(data, op, args, value.label)

    def _settle_values(self, values: Iterable[Value]) -> None:
        """Put the real arrays back into the Values and their graphs."""
        roots: list[Node] = []
        for value in values:
            value._array = concrete(value._array)
            roots += [node for node in (value._node, value._grad_node) if node is not None]
        for node in topological_order(roots, stop_at=lambda node: node.order < self._first_order):
            node.data, node.args = concrete(node.data), tuple(map(concrete, node.args))
            node.grad = Unreached(concrete(node.grad.zeros)) if type(node.grad) is Unreached else concrete(node.grad)
        self._inputs.clear()

    def undo(self) -> None:
        """Put the arguments, the Values and their gradients back as they were before the call."""
        for variable in self.program.updates:
            np.copyto(*self._at_start[variable])
        for grad_node, state in self.states.items():
            if state.new_data is not None or state.data in self.program.updates:
                value = state.value
                value._array, value._lent, value._node = self._at_start[state.data][0], bool(state.data.shape), None
            if state.grad_read:
                grad_node.grad = state.grad and self._at_start[state.grad][0]
        self._at_start.clear()

    def has_leaked(self, result: Any) -> bool:
        """Whether the call stored something that it computed where a replay would not."""
        returned = {id(leaf) for leaf in tree_flatten(result)[0]}
        if self.alive or set(map(id, self._still_there())) - returned:
            gc.collect()
        return bool(self.alive or set(map(id, self._still_there())) - returned)

    def _still_there(self) -> list[Value]:
        """Of the Values that the call made."""
        return [value for weak in self._made.values() if (value := weak()) is not None]


def hooks_of(grad_node: Node) -> tuple[Any, ...]:
    return () if grad_node.metadata is None else grad_node.metadata.hooks


def _containers(tree: Any) -> Iterable[Any]:
    if tree_flatten(tree)[1] not in (..., None):
        yield tree
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from _containers(child)


def _settle(tree: Any, originals: dict[int, Any]) -> Any:
    """`tree` without stand-ins: neither for arrays, nor for the caller's own containers."""
    if id(tree) in originals:
        return originals[id(tree)]
    if type(tree) is Tracer:
        return tree._array
    leaves, structure = tree_flatten(tree)
    if not any(type(leaf) is Tracer for leaf in leaves):
        return tree
    children = [_settle(child, originals) for child in (tree.values() if isinstance(tree, dict) else tree)]
    return tree_unflatten(structure._replace(children=(...,) * len(children)), children)


def _write_back(pairs: list[tuple[Any, Any]]) -> None:
    originals = {id(copy): original for original, copy in pairs}
    for original, copy in pairs:
        if isinstance(original, list):
            original[:] = [_settle(item, originals) for item in copy]
        elif isinstance(original, dict):
            original.clear()
            original.update({key: _settle(item, originals) for key, item in copy.items()})
