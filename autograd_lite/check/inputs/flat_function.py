"""The function under test, seen as a map from one flat vector to another, and its claimed derivatives."""

from __future__ import annotations

import copy
from bisect import bisect_right
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ...engine.backward import cotangents
from ...engine.graph import Marker, topological_order
from ...engine.internal.access import grad_node_of, node_of, numbers_of, set_numbers, standing_for
from ...engine.internal.storage import as_data, snapshot
from ...engine.modes import changed_mode, no_grad
from ...engine.value import Value
from ...ops.functions import as_operand
from ...ops.joining import join
from ...ops.op import FLOAT32, FLOAT64, Array, Shape
from ...support.trees import paths, tree_flatten, tree_unflatten
from ...transforms.reverse import grad
from .calls import NOTHING_TO_CHECK, Call, Listed, is_module, named_parameters
from .state import State
from .user_gradients import numbers

_MOST_ROWS, _MOST_CELLS = 128, 1_000_000  # of a Jacobian that is checked whole
_RANDOM_SUMS = 3


class Variable(NamedTuple):
    """A checked input. Its Value is the caller's own, a module's parameter, or one made for plain numbers."""

    name: str
    value: Value
    shape: Shape
    dtype: np.dtype[Any]
    place: int
    """Among the variables."""
    span: slice
    """In the flat vector."""


class RuleError(ValueError):
    """The backward pass itself refused a rule's result."""


def _kind(leaf: Any) -> str:
    return np.asarray(leaf).dtype.kind if isinstance(leaf, (int, float, complex, ndarray, np.generic)) else "O"


def is_single(x: Any) -> bool:
    return getattr(x, "dtype", None) in (FLOAT32, np.float16)


def as_vector(result: Any) -> Array:
    """All of a function's outputs in one row, with their graph."""
    leaves = outputs_in(result)
    return join([as_operand(leaf) for leaf in leaves], axis=None)


def outputs_in(result: Any) -> list[Any]:
    leaves, _ = tree_flatten(result)
    if not leaves:
        raise ValueError("gradcheck needs a function that returns numbers, but this one returned none.")
    return leaves


class FlatFunction:
    """A function of Values, whose claimed derivatives are those of its graph. Use it inside `with function.state`."""

    by_hand = False
    is_fixed = False
    """The claim is for this one point."""

    def __init__(self, call: Call, *others: Any) -> None:
        self.call = call
        self._leaves, self._structure = tree_flatten(tuple(call.inputs.values()))
        self._paths = [path for pair in zip(self._structure.children, call.inputs) for path in paths(*pair)]
        self._holders = {
            place: leaf if isinstance(leaf, Value) and leaf.is_leaf else Value(numbers(leaf))
            for place, leaf in enumerate(self._leaves)
            if isinstance(leaf, Value) or _kind(leaf) in "fiuc"
        }
        self.state = State({"call": call, "holders": self._holders, "others": others})
        self.variables: list[Variable] = []
        self.remarks: list[str] = []
        self.single = False  # some of it is computed in float32
        self.is_built_in = False  # every derivative in it is one of the engine's own
        self._may_widen = not (call.in_place and any(isinstance(leaf, ndarray) for leaf in self._leaves))
        self._mode: Callable[[], AbstractContextManager[None]] = no_grad

    def prepare(self) -> None:
        """Choose what to check, and call the function for the first time."""
        self._choose(self._candidates(integers=False) or self._candidates(integers=True))
        self._first_call()

    def _candidates(self, integers: bool) -> dict[str, Value]:
        found: dict[str, Value] = {}
        several = sum(map(is_module, self._leaves)) > 1
        for place, (leaf, path) in enumerate(zip(self._leaves, self._paths)):
            if is_module(leaf):
                found |= {f"{path}.{name}" if several else name: each for name, each in named_parameters(leaf)}
            elif _kind(leaf) in "iu" and not integers:  # they are labels or sizes, as a rule
                continue
            elif place in self._holders and self._holders[place].requires_grad:
                found[f"input {path}" if path in found else path] = self._holders[place]
        return found

    def _choose(self, chosen: dict[str, Value]) -> None:
        self._chosen: set[Value] = set()
        start = 0
        for name, value in chosen.items():
            if value not in self._chosen and value.size:
                self._chosen.add(value)
                name = value.label if value.label and name.startswith("input ") else name
                span = slice(start, start + value.size)
                self.variables.append(Variable(name, value, value.shape, value.dtype, len(self.variables), span))
                start += value.size
        if not self.variables:
            raise ValueError(NOTHING_TO_CHECK)
        self._starts = [variable.span.start for variable in self.variables]
        self.point = np.concatenate([np.ravel(numbers_of(each.value)) for each in self.variables], dtype=FLOAT64)
        self._wide = [as_data(self.point[each.span].reshape(each.shape)) for each in self.variables]
        if left := [self._paths[place] for place, holder in self._holders.items() if holder not in self._chosen]:
            self.remarks.append(f"Held fixed, and not checked: {', '.join(left[:5])}{', ...' * (len(left) > 5)}.")

    def _first_call(self) -> None:
        self._place(wide=False)
        try:
            leaves = self._output_arrays()
        except RuntimeError:  # it may need its graph, for a hook or a backward pass of its own
            self._mode = partial(changed_mode, lowest_tracked_level=0)
            self.state.note_changes()
            self._place(wide=False)
            leaves = self._output_arrays()
        self.state.note_changes()
        self.output_shapes = [leaf.shape for leaf in leaves]
        self.single |= any(map(is_single, (*leaves, *self.variables)))
        try:
            self.outputs = self.evaluate()
        except (TypeError, ValueError, AssertionError):  # it may insist on float32
            self._may_widen = False
            self.outputs = self.evaluate()
        if not self.outputs.size:
            raise ValueError("gradcheck needs a function that returns numbers, but this one returned an empty array.")
        self._place()
        self.stays_single = any(map(is_single, self._output_arrays()))  # even with inputs in float64
        self.by_rows = self.outputs.size <= _MOST_ROWS and self.outputs.size * self.point.size <= _MOST_CELLS
        self.by_rows |= self.outputs.size == 1

    def elsewhere(self) -> FlatFunction:
        """The same function, at a point nearby."""
        other = copy.copy(self)
        fractions = np.random.default_rng(0).uniform(0.03, 0.1, self.point.shape)
        other.point = np.where(self.point, self.point * (1 - fractions), fractions)
        other._wide = [as_data(other.point[each.span].reshape(each.shape)) for each in self.variables]
        other.outputs = self.nearby(0, other.point)
        return other

    # Calling

    def variable_at(self, entry: int) -> Variable:
        return self.variables[bisect_right(self._starts, entry) - 1]

    def _place(self, wide: bool = True, start: int = 0, moved: ndarray | None = None, rewind: bool = True) -> None:
        """Put the variables at the point, but for the entries from `start` on, which get the numbers in `moved`."""
        self.state.reset(rewind)
        stop = start if moved is None else start + moved.size
        for variable, data in zip(self.variables, self._wide):
            span = variable.span
            if moved is not None and span.start < stop and start < span.stop:
                low, high = max(start, span.start), min(stop, span.stop)
                data = self.point[span].copy()
                data[low - span.start : high - span.start] = moved[low - start : high - start]
                data = as_data(data.reshape(variable.shape))
            if variable.dtype == FLOAT32 and not (wide and self._may_widen):
                data = as_data(np.asarray(data, FLOAT32))
            set_numbers(variable.value, data)

    def _arguments(self, plain: bool) -> Any:
        leaves = list(self._leaves)
        for place, holder in self._holders.items():
            given = leaves[place]
            if isinstance(given, Listed):
                leaves[place] = (
                    numbers_of(holder).tolist() if plain or holder not in self._chosen else _as_lists(holder)
                )
            elif holder in self._chosen and self.call.in_place and isinstance(given, ndarray):
                given[...] = numbers_of(holder)
            elif holder in self._chosen:
                leaves[place] = _like(given, numbers_of(holder)) if plain and not isinstance(given, Value) else holder
        return tree_unflatten(self._structure, leaves)

    @property
    def read_in_place(self) -> dict[int, Value]:
        """The Values that stand for the arrays which the function reads from outside, by the arrays' ids."""
        holders = self._holders.items() if self.call.in_place else ()
        return {id(self._leaves[place]): holder for place, holder in holders if type(self._leaves[place]) is ndarray}

    def settle(self) -> None:
        """Go back to the point, and call the function there, so that any notes it leaves on objects are true."""
        self._place(wide=False)
        self._output_arrays()

    def whole_result(self, plain: bool = False) -> Any:
        return self.call.f(*self._arguments(plain))

    def output_in(self, result: Any) -> Any:
        return result

    def result(self) -> Any:
        return self.output_in(self.whole_result(plain=self.by_hand))

    def on_values(self) -> Any:
        """What the function returns at the point, with its graph."""
        self._place()
        with changed_mode(lowest_tracked_level=0):
            return self.whole_result()

    def evaluate(self, start: int = 0, moved: ndarray | None = None, rewind: bool = True) -> ndarray:
        """The outputs. They are computed in float64 if the function allows, whatever the inputs' dtype."""
        self._place(True, start, moved, rewind)
        return np.concatenate(self._output_arrays(), axis=None, dtype=FLOAT64)

    def _output_arrays(self) -> list[ndarray]:
        with self._mode():
            return [numbers(leaf) for leaf in outputs_in(self.result())]

    def nearby(self, start: int, moved: ndarray) -> ndarray:
        """The outputs at another point, or NaN if that is outside the function's domain."""
        try:
            outputs = self.evaluate(start, moved)
        except (ArithmeticError, ValueError, AssertionError):
            return np.full(self.outputs.shape, np.nan)
        return outputs if outputs.shape == self.outputs.shape else np.full(self.outputs.shape, np.nan)

    # Claims

    @cached_property
    def weights(self) -> ndarray:
        """Each row weighs the outputs for one backward pass. Rules meet both signs, and numbers other than 1."""
        count, rng = self.outputs.size, np.random.default_rng(0)
        if count == 1:
            return np.full((1, 1), -2.0)
        if self.by_rows:
            return np.diag(np.resize([2.0, -0.5, -4.0, 0.25, 1.0], count))
        shape = (_RANDOM_SUMS, count)
        weights: ndarray = rng.integers(512, 1536, shape) / 1024 * rng.choice([-1, 1], shape)
        return weights

    def claims(self, wide: bool, start: int = 0, moved: ndarray | None = None) -> list[ndarray]:
        """For each variable, the claimed gradient of each row of `weights` times the outputs."""
        self._place(wide, start, moved)
        with changed_mode(lowest_tracked_level=0):
            output = as_vector(self.result())
        root = node_of(output) if isinstance(output, Value) else None
        nodes = topological_order([root] if root else [])
        try:
            passes = [cotangents(nodes, {root: w.astype(output.dtype)}, False) if root else {} for w in self.weights]
        except ValueError as error:
            raise RuleError(str(error)) from error
        self.single |= any(is_single(node.data) for node in nodes)
        self.is_built_in = all(node.op.is_builtin or isinstance(node.op, Marker) for node in nodes)
        return [
            np.array([found.get(grad_node_of(each.value), np.zeros(each.shape)) for found in passes], FLOAT64)
            for each in self.variables
        ]


def _as_lists(x: Value) -> Any:
    return [_as_lists(part) for part in x] if x.ndim else x


def _like(given: Any, data: Array) -> Array:
    """A copy of `data`, as the kind of thing that the caller gave."""
    if isinstance(given, ndarray):
        return np.array(data)
    return np.array(data)[()] if isinstance(given, np.generic) else data


def gradient_function(function: FlatFunction) -> Callable[..., Any]:
    """The gradient of the function's weighted outputs, as a function whose own gradient can be checked."""
    values, weights = [variable.value for variable in function.variables], function.weights.sum(axis=0)
    weights = weights if len(weights) > 1 else np.ones(1)  # so that the report shows the second derivative itself

    def gradient(*_: Any) -> Any:
        # The Values themselves stand in for the inner inputs, since a module or a closure may hold them.
        def weighted(inner: list[Value]) -> Any:
            with standing_for(values, inner):
                output = as_vector(function.result())
                return np.sum(output * weights.astype(output.dtype))

        return grad(weighted)([snapshot(value) for value in values])

    return gradient
