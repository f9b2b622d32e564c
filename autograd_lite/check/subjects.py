"""The function under test, seen as a map from named arrays to one vector, and its claimed gradient."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..engine.backward import cotangents
from ..engine.graph import ancestry
from ..engine.modes import changed_mode, no_grad
from ..engine.storage import as_data
from ..engine.trees import paths, put_together, take_apart
from ..engine.value import Value
from ..ops.functions import as_operand
from ..ops.joining import join
from ..ops.op import Array
from ..transforms.boundary import leaves_like


def _argument_names(f: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = inspect.signature(f).parameters.values()
    except ValueError:  # some built-in functions have no signature
        parameters = {}.values()
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return names[:count] + [f"input {place}" for place in range(len(names), count)]


def _has_kind(leaf: Any, kinds: str) -> bool:
    return isinstance(leaf, (int, float, np.ndarray, np.generic)) and np.asarray(leaf).dtype.kind in kinds


def _as_reals(given: Any) -> Any:
    """In a list such as [1, 2.5], the integers are not labels."""
    is_mixed = type(given) is list and set(map(type, given)) == {int, float}
    return [float(number) for number in given] if is_mixed else given


class Subject:
    """Each checked input is a Value: the caller's own, a module's parameter, or one made for plain numbers."""

    def __init__(self, f: Callable[..., Any], inputs: Sequence[Any], grad: Callable[..., Any] | None) -> None:
        self._f, self._grad = f, grad
        self._leaves, self._structure = take_apart(tuple(map(_as_reals, inputs)))
        children = zip(self._structure.children, _argument_names(f, len(inputs)))
        self._paths = [path for child, name in children for path in paths(child, name)]
        self.variables: dict[Value, str] = {}
        self._places: dict[int, Value] = {}
        self.has_module = any(hasattr(leaf, "named_parameters") for leaf in self._leaves)
        for kinds in ("f", "iu"):  # integers are labels or sizes, unless there is nothing else to check
            if not self.variables:
                self._collect(kinds)
        if not self.variables:
            raise ValueError("gradcheck found nothing to check. Pass the numbers, arrays, Values or modules after f.")

    @property
    def fixed(self) -> list[str]:
        leaves = enumerate(zip(self._leaves, self._paths))
        return [path for place, (leaf, path) in leaves if place not in self._places and _has_kind(leaf, "iu")]

    def _collect(self, kinds: str) -> None:
        for place, (leaf, path) in enumerate(zip(self._leaves, self._paths)):
            if hasattr(leaf, "named_parameters"):
                self.variables |= {p: name for name, p in leaf.named_parameters() if p.requires_grad}
            elif _has_kind(leaf, kinds) or (isinstance(leaf, Value) and leaf.requires_grad):
                self._places[place] = leaf if isinstance(leaf, Value) and leaf.is_leaf else Value(_numbers(leaf))
                self.variables.setdefault(self._places[place], path)

    def _arguments(self, plain: bool) -> Any:
        leaves = list(self._leaves)
        for place, variable in self._places.items():
            leaves[place] = as_data(np.array(variable._data)) if plain else variable
        return put_together(self._structure, leaves)

    def _vector(self, plain: bool) -> Array:
        results, _ = take_apart(self._f(*self._arguments(plain)))
        if not results:
            raise ValueError("gradcheck needs a function that returns numbers, but this one returned none.")
        return join([as_operand(result) for result in results], axis=None)

    def evaluate(self) -> np.ndarray:
        with no_grad():
            return np.array(_numbers(self._vector(plain=self._grad is not None)))

    def gradients(self, weights: np.ndarray) -> list[Array]:
        """The claimed gradient of weights @ f, for each variable."""
        if self._grad is not None:
            return self._handwritten(self._grad, weights)
        with changed_mode(lowest_tracked_level=0):
            output = self._vector(plain=False)
        root = output._node if isinstance(output, Value) else None
        found = {} if root is None else cotangents(ancestry([root]), {root: weights.astype(output.dtype)}, False)
        return [found.get(variable._homed(), np.zeros(variable.shape)) for variable in self.variables]

    def _handwritten(self, grad: Callable[..., Any], weights: np.ndarray) -> list[Array]:
        """`grad` gives one gradient for each input, or for the first input alone."""
        claimed, structure = grad(*self._arguments(plain=True)), self._structure
        if not isinstance(claimed, tuple) or (len(structure.children) == 1 and structure.children[0] is not ...):
            claimed = (claimed,)
        given = leaves_like(claimed, structure._replace(children=structure.children[: len(claimed)]), "gradients")
        by_variable = {
            v: np.asarray(_numbers(given[place]), float) for place, v in self._places.items() if place < len(given)
        }
        self.variables = {variable: self.variables[variable] for variable in by_variable}
        if not by_variable:
            raise ValueError("grad= must return the gradient of the first input, or a tuple with one for each input.")
        if weights.size == 1:
            return list(by_variable.values())
        return [_weighted_rows(jacobian, weights, variable) for variable, jacobian in by_variable.items()]

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Lets the block change the variables' data and gradients, and puts them back whatever happens."""
        saved = [(v, v._data, v._node, v._lent, v._homed().grad) for v in self.variables]
        try:
            yield
        finally:
            for v, data, node, lent, grad in saved:
                v._data, v._node, v._lent, v._homed().grad = data, node, lent, grad


def _weighted_rows(jacobian: np.ndarray, weights: np.ndarray, variable: Value) -> Array:
    if jacobian.size != weights.size * variable.size:
        raise ValueError(
            f"f returns {weights.size} numbers, so grad= must return its Jacobian, not shape {jacobian.shape}. "
            "To check a gradient, let f return one number, such as the sum."
        )
    return np.tensordot(weights, jacobian.reshape(weights.size, *variable.shape), 1)


def move(variable: Value, point: np.ndarray) -> None:
    """Put a variable at `point`, in that array's precision."""
    variable._data, variable._node, variable._lent = as_data(point), None, False


def _numbers(x: Any) -> Array:
    return x._numbers() if isinstance(x, Value) else x
