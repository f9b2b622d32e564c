"""One recorded call: runs the function for real, and notes what it read and what it left behind."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from ...engine.graph import LEAF, RELEASED, VERSION, Marker, Node, Unreached, next_order, topological_order
from ...engine.internal import access
from ...engine.internal.access import contents_of, grad_node_of, level_of, set_numbers
from ...engine.internal.randomness import RandomStream
from ...engine.internal.rows import Expanded, expanded, form_of, map_arrays
from ...engine.internal.subgraph import condense
from ...engine.modes import Reading, new_level, observing
from ...engine.value import Value
from ...ops.op import Box, Op, current
from ...ops.shapes import reshape
from ...support.frames import not_watching
from ...support.trees import Opens, fields_of, no_dataclass, tree_flatten, tree_map, tree_unflatten
from ..ir import Variable
from . import operators  # noqa: F401
from .changing import Numbers, Source, arguments_by_path
from .loops import LoopRecording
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
    had_grad: bool = False
    old_grad: Any = None  # if it was read, the gradient from before the call: with Tracers, once its numbers are needed
    grad: Any = None  # the same with Variables
    expands_grad: bool = False
    grad_form: object = None
    grad_written: bool = False
    new_grad: Any = None


class Spent(NamedTuple):
    """A result whose backward pass has run inside the call."""

    data: Variable
    grad: Outcome
    label: str | None


class GradOf(NamedTuple):
    state: State


class Argument(NamedTuple):
    """A result that is one of the array arguments itself."""

    variable: Variable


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

    def __init__(self, copies_of_views: Iterable[Value], changing: Iterable[Source] = ()) -> None:
        super().__init__()
        self.numbers = Numbers(self, changing)
        self._copies_of_views = set(map(id, copies_of_views))
        self.states: dict[Node, State] = {}
        self.arguments: list[Any] = []  # for each leaf of the arguments: its Variable, or the leaf itself
        self.results: list[Any] = []
        self.late_fallback_reason: str | None = None  # one that belongs to no single line
        self.wrote = False
        self.originals: dict[int, Any] = {}  # the containers among the arguments, by the ids of the function's copies
        self.needs_originals = False  # the function has changed a copy, or asked which object it is
        self._opens: Opens = no_dataclass
        self.odd_strides: dict[Variable, tuple[int, ...]] = {}  # of the inputs that are not in C order
        self._first_level, self._first_order = new_level(), next_order()
        self._inputs: dict[Variable, Tracer] = {}
        self._at_start: dict[Variable, tuple[Any, Any]] = {}  # each input, and a copy of what it held
        self._tracers_of_arrays: dict[int, Tracer] = {}
        self._met: dict[int, Value] = {}
        self._outside_views: dict[int, ref[Value]] = {}
        self._made: dict[int, ref[Value]] = {}  # a WeakValueDictionary would take a third of a scalar op's time

    def new_input(self, concrete: Any) -> Tracer:
        tracer = super().new_input(concrete)
        self._inputs[tracer.variable] = tracer
        if type(concrete) is np.ndarray and not concrete.flags.c_contiguous:
            self.odd_strides[tracer.variable] = concrete.strides
        may_change = type(concrete) is np.ndarray and concrete.flags.writeable
        self._at_start[tracer.variable] = concrete, concrete.copy() if may_change else concrete
        return tracer

    def _is_mine(self, x: Any) -> bool:
        return type(x) is Tracer and x.recorder is self

    def made(self, value: Value) -> None:
        self._made[id(value)] = ref(value)
        if isinstance(value, RandomStream):
            self.give_up("it seeds a new stream of random numbers; make an ag.RandomStream outside, and use that")
        contents = contents_of(value)
        if type(contents) is not Tracer and not (isinstance(contents, Box) or level_of(value) or self.fallback_reason):
            set_numbers(value, self.lift(contents))

    def uses(self, value: Value, as_operand: bool) -> None:
        if id(value) in self._met or self._made_here(value) or self.fallback_reason or access.is_view(value):
            return
        contents = contents_of(value)
        if self._is_mine(contents) or max(level_of(value), level_of(contents)) > self._first_level:
            return
        self._met[id(value)], grad_node = value, grad_node_of(value)
        if level_of(value) or isinstance(contents, Box) or grad_node in self.states:
            self.give_up("it uses a Value that belongs to an enclosing transform; apply ag.jit outermost")
            return
        tracer = self.new_input(value.data)
        set_numbers(value, tracer)
        self.states[grad_node] = State(value, grad_node, grad_node.op, hooks_of(grad_node), tracer.variable)

    def _made_here(self, value: Value) -> bool:
        return (made := self._made.get(id(value))) is not None and made() is value

    def uses_view(self, view: Any, base: Any) -> None:
        if isinstance(base, Value):
            if access.is_current(base):
                self.uses(base, as_operand=True)
            if id(base) in self._met:  # the view will read its tracer, and must forget that afterwards
                self._outside_views[id(view)] = ref(view) if isinstance(view, Value) else ref(base)

    def loops(self, failure: type[Exception]) -> LoopRecording | None:
        return None if self.fallback_reason else LoopRecording(self, failure, self._is_untouched)

    def _is_untouched(self, box: Any) -> bool:
        """Whether it is an outside Value, or a view of one, that the call has not yet used."""
        base = access.base_of(box)
        return level_of(base) == 0 and id(base) not in self._met and not self._made_here(base)

    def writes(self) -> None:
        self.wrote = True

    def uses_grad(self, grad_node: Node, reading: Reading | None) -> None:
        state = self.states.get(grad_node)
        if state is None:
            if grad_node.order < self._first_order:
                self.give_up("its backward pass reaches a graph that was built before the call; build all of it inside")
        elif not state.grad_touched:
            state.grad_touched, state.grad_read = True, bool(reading)
            if reading:
                state.old_grad = grad_node.grad = grad_node.gradient()
                state.had_grad = state.old_grad is not None
        if reading in (None, "presence") or (gradient := grad_node.gradient()) is None:
            return
        if state is not None and gradient is state.old_grad:
            if state.grad is None:
                self._take_gradient(state, expands=reading == "array")
        elif not self.fallback_reason:  # parts may be constants, but traced numbers may be written into them
            grad_node.grad = map_arrays(lambda x: self.lift(x) if type(x) is np.ndarray else x, gradient)

    def _take_gradient(self, state: State, expands: bool) -> None:
        """Make inputs of the gradient from before the call. Adding to its rows would give each call another shape."""
        gradient = expanded(state.old_grad) if expands else state.old_grad
        state.expands_grad, state.grad_form = expands, form_of(gradient, expands)
        state.old_grad = state.grad_node.grad = map_arrays(self.new_input, gradient)
        state.grad = map_arrays(self.variable_of, state.old_grad)

    def during_backward(self, nodes: Sequence[Node]) -> AbstractContextManager[None]:
        """Built-in rules run none of the user's code, and watching for that would triple their time."""
        is_built_in = all(op.is_builtin or type(op) is Marker for op in {node.op for node in nodes})
        return not_watching() if is_built_in else nullcontext()

    def run(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], opens: Opens) -> Any:
        """Call the function. Whatever happens, it leaves behind what a plain call would."""
        self._opens, self.argument_structure = opens, tree_flatten((args, kwargs), opens)[1]
        stand_ins = [self._argument(path, leaf) for path, leaf in arguments_by_path(args, kwargs, opens)]
        self._tracers_of_arrays.clear()
        self.arguments = [each.variable if self._is_mine(each) else each for each in stand_ins]
        self._array_arguments = {id(each) for each in stand_ins if self._is_mine(each)}
        copies = tree_unflatten(self.argument_structure, stand_ins)
        pairs = list(zip(*(_containers(tree, self.argument_structure) for tree in ((args, kwargs), copies))))
        self.originals = {id(copy): original for original, copy in pairs}
        result = None
        try:
            with observing(self):
                result = function(*copies[0], **copies[1])
                if not self.fallback_reason and any(map(access.is_view, tree_flatten(result, opens)[0])):
                    result = tree_map(self._own_value, result, opens)
                self._note_outcome(result)
        except Exception:
            if self.numbers.traced and not self.fallback_reason:  # a stand-in may be to blame, so prepare to undo
                with observing(self):
                    self._note_outcome(None)
            raise
        finally:
            now, structure = tree_flatten(copies, opens)
            if structure != self.argument_structure or any(a is not b for a, b in zip(now, stand_ins)):
                self.late_fallback_reason = "it changes a dataclass, list or dict that it was given; return the new one"
                self.needs_originals = True
                _write_back(pairs, opens)
            result = _settle(result, self.originals, opens)
            self.originals = {}
            # Some NumPy functions give a Value of which no observer has heard, so the results are named too.
            returned = [leaf for leaf in tree_flatten(result, opens)[0] if isinstance(leaf, Value)]
            self._settle_values([*self._met.values(), *self._still_there(), *returned])
        return result

    def _argument(self, path: str, leaf: Any) -> Any:
        """What the function gets in its place. An array that is passed twice is one object there too."""
        if type(leaf) is int:
            return self.numbers.argument(path, leaf)
        if not (type(leaf) is float or is_real(leaf)) or type(leaf) is np.bool_:
            return leaf
        self.traced_arguments.add(id(leaf))
        tracer = self._tracers_of_arrays[id(leaf)] if id(leaf) in self._tracers_of_arrays else self.new_input(leaf)
        if type(leaf) is np.ndarray:
            self._tracers_of_arrays[id(leaf)] = tracer
        else:
            self.formulas.scalar_arguments.add(tracer.variable)
        return tracer

    def _own_value(self, leaf: Any) -> Any:
        """A replay gives each result memory of its own, so none is a view."""
        if access.is_view(leaf):
            self.made(leaf := access.unaliased(leaf))
        return leaf

    def _note_outcome(self, result: Any) -> None:
        leaves, self.result_structure = tree_flatten(result, self._opens)
        values = [current(leaf) for leaf in leaves if isinstance(leaf, Value)]
        for value in values:
            self.uses(value, as_operand=False)
        for state in self.states.values():
            self._note_changes(state)
        for variable, tracer in self._inputs.items():
            if (final := self.variable_of(tracer)) is not variable:
                self.program.updates[variable] = final
                if not concrete(tracer).flags.c_contiguous:
                    self.late_fallback_reason = "it writes into an argument that is not contiguous; pass a copy"

        # Older Values come first, since the graph of a later one may lead to them.
        described: dict[int, Any] = {}
        for leaf in sorted(leaves, key=lambda leaf: grad_node_of(leaf).order if isinstance(leaf, Value) else 0):
            if id(leaf) not in described:
                described[id(leaf)] = self._describe(leaf, described)
                if isinstance(leaf, Value):
                    described[id(grad_node_of(leaf))] = described[id(leaf)]
        self.results = [described[id(leaf)] for leaf in leaves]

    def _note_changes(self, state: State) -> None:
        node = grad_node_of(state.value)
        if node is not state.grad_node and id(state.value) in self._copies_of_views:
            state.new_data = self.variable_of(contents_of(state.value))  # dropping the copy takes this back
        elif node is not state.grad_node or node.op is not state.op or hooks_of(node) is not state.hooks:
            self.late_fallback_reason = "it changes what an outside Value is tracked through; do that outside"
        elif (contents := contents_of(state.value)) is not self._inputs[state.data]:
            state.new_data = self.variable_of(contents)
        if state.grad_touched:
            gradient = state.grad_node.gradient()
            state.grad_written = not state.grad_read or gradient is not state.old_grad
            if state.grad_written and gradient is not None:
                state.new_grad = map_arrays(self.variable_of, gradient)

    def changes_data(self, state: State) -> bool:
        return state.new_data is not None or state.data in self.program.updates

    def _describe(self, leaf: Any, earlier: dict[int, Any]) -> Any:
        if isinstance(leaf, Value):
            return self.states.get(grad_node_of(leaf)) or self._describe_value(leaf, earlier)
        if id(leaf) in self._array_arguments:
            return Argument(leaf.variable)
        if type(leaf) is Tracer or is_real(leaf):
            owners = (state for state in self.states.values() if state.grad_written and _is_grad_of(leaf, state))
            return GradOf(owner) if leaf.shape and (owner := next(owners, None)) else Plain(self.variable_of(leaf))
        if not isinstance(leaf, (int, float, str, bytes, np.dtype)) and id(leaf) not in map(id, self.arguments):
            self.late_fallback_reason = f"it returns a {type(leaf).__name__}; return arrays in tuples, lists or dicts"
        return leaf

    def _describe_value(self, value: Value, earlier: dict[int, Any]) -> Any:
        data, grad_node = self.variable_of(contents_of(value)), grad_node_of(value)
        if (output := access.node_of(value)) is None:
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

        op, inputs = condense("jit", output, is_source)
        args = [self._describe_source(each, earlier) for each in inputs]
        if any(type(arg) is State and self.changes_data(arg) for arg in args):
            return spent  # the numbers that it was computed from are gone
        return Tracked(data, op, args, value.label)

    def _describe_source(self, source: Any, earlier: dict[int, Any]) -> Any:
        if type(source) is not Node:
            return self.variable_of(source) if isinstance(source, (Tracer, np.ndarray)) else source
        if id(source) in earlier:
            return earlier[id(source)]
        return self.states[source.args[0]] if source.args else None  # nobody can read the gradient of an inside leaf

    def _settle_values(self, values: Iterable[Value]) -> None:
        """Put the real arrays back into the Values and their graphs."""
        for view in self._outside_views.values():
            if (alive := view()) is not None:
                access.forget_contents(alive)
        roots = [node for value in values for node in access.unwrap_in_place(value, concrete)]
        for node in topological_order(roots, stop_at=lambda node: node.order < self._first_order):
            node.data, node.args = concrete(node.data), tuple(map(concrete, node.args))
            node.grad = Unreached(concrete(node.grad.zeros)) if type(node.grad) is Unreached else node.grad
            node.grad = map_arrays(concrete, node.grad)
        for state in self.states.values():
            state.old_grad = map_arrays(concrete, state.old_grad)
        self._inputs.clear()

    @property
    def strides_matter(self) -> bool:
        """Whether a reshaping is a view depends on strides, and that shows once something is written."""
        return self.wrote and any(step.op is reshape for step in self.program.steps)

    def undo(self) -> None:
        """Put the arguments, the Values, their gradients and the outside numbers back as they were before the call."""
        for variable in self.program.updates:
            np.copyto(*self._at_start[variable])
        for grad_node, state in self.states.items():
            if self.changes_data(state):
                set_numbers(state.value, self._at_start[state.data][0], lent=bool(state.data.shape))
            if state.grad_read:
                grad_node.grad, state.old_grad = state.old_grad, None
        self._at_start.clear()
        self._inputs_by_owner.clear()  # an array that is still held stays lent, which slows later plain calls
        self.numbers.undo()

    def has_leaked(self, result: Any) -> bool:
        """Whether the call stored something that it computed where a replay would not."""
        returned = {id(leaf) for leaf in tree_flatten(result, self._opens)[0]}
        if self.alive or set(map(id, self._still_there())) - returned:
            gc.collect()
        return bool(self.alive or set(map(id, self._still_there())) - returned)

    def _still_there(self) -> list[Value]:
        """Of the Values that the call made."""
        return [value for weak in self._made.values() if (value := weak()) is not None]


def _is_grad_of(array: Any, state: State) -> bool:
    gradient = state.grad_node.grad
    return array is (gradient.array if type(gradient) is Expanded else gradient)


def hooks_of(grad_node: Node) -> tuple[Any, ...]:
    return () if grad_node.metadata is None else grad_node.metadata.hooks


def _containers(tree: Any, structure: Any) -> Iterable[Any]:
    if structure not in (..., None):
        yield tree
        for part, child in zip(structure.parts_of(tree), structure.children):
            yield from _containers(part, child)


def _settle(tree: Any, originals: dict[int, Any], opens: Opens) -> Any:
    """`tree` without stand-ins: neither for arrays, nor for the caller's own containers."""
    if id(tree) in originals:
        return originals[id(tree)]
    if type(tree) is Tracer:
        return concrete(tree)
    leaves, structure = tree_flatten(tree, opens)
    if not any(type(leaf) is Tracer for leaf in leaves):
        return tree
    children = [_settle(child, originals, opens) for child in structure.parts_of(tree)]
    return tree_unflatten(structure._replace(children=(...,) * len(children)), children)


def _write_back(pairs: list[tuple[Any, Any]], opens: Opens) -> None:
    settled = partial(_settle, originals={id(copy): original for original, copy in pairs}, opens=opens)
    for original, copy in pairs:
        if isinstance(original, list):
            original[:] = map(settled, copy)
        elif isinstance(original, dict):
            original.clear()
            original.update({key: settled(item) for key, item in copy.items()})
        elif not isinstance(original, tuple):
            for name in dict.fromkeys([*(fields_of(original) or ()), *getattr(copy, "__dict__", ())]):
                object.__setattr__(original, name, settled(getattr(copy, name)))
