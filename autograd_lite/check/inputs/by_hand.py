"""A function whose gradient is written by hand, in any of the forms that people give one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy import ndarray

from ...engine.modes import changed_mode
from ...ops.op import FLOAT64
from ...support.trees import tree_flatten, tree_unflatten
from .calls import NOTHING_TO_CHECK, Call, takes_nothing
from .flat_function import FlatFunction, Variable, is_single, outputs_in
from .user_gradients import by_path, numbers, upstream_place


class HandWritten(FlatFunction):
    """A plain NumPy function, with the gradient that someone wrote for it."""

    by_hand = True

    def __init__(self, call: Call, grad: Any, intermediates: Any = None) -> None:
        super().__init__(call, grad, intermediates)
        self._grad, self._intermediates = grad, intermediates
        self._upstream = upstream_place(grad, list(call.inputs), len(call.inputs)) if callable(grad) else None
        self._summed, self.is_fixed = False, not (callable(grad) or grad is True)

    def prepare(self) -> None:
        if not (candidates := self._candidates(integers=True)):
            raise ValueError(NOTHING_TO_CHECK)
        self._chosen = set((self._candidates(integers=False) or candidates).values())
        self.output_shapes = [np.shape(leaf) for leaf in outputs_in(self.result())]
        self.state.note_changes()
        self.state.reset()
        claimed, self.steps = self._ask(np.ones(sum(map(math.prod, self.output_shapes))))
        if self._intermediates is not None:
            given = self._intermediates
            self.steps |= given(*self._arguments(plain=True)) if callable(given) else given
        self.state.note_changes()
        # Zeros for an integer input say that it has no gradient. Anything else is a claim to check.
        chosen = {
            name: value
            for name, value in candidates.items()
            if name in claimed and (value in self._chosen or numbers(claimed[name]).any())
        }
        if not chosen:
            raise ValueError(
                "grad= must give the gradient of the first input, a tuple with one for each input, or a dict "
                f"with some of the names {', '.join(list(candidates)[:8])}."
            )
        self._names = {value: name for name, value in chosen.items()}
        self._choose(chosen)
        self._first_call()
        if self._upstream is None and self.outputs.size > 1:
            sizes = [(numbers(claimed[self._names[each.value]]).size, each.value.size) for each in self.variables]
            self._summed = not any(given == self.outputs.size * own for given, own in sizes)
        if self._upstream is not None and self.steps:  # they depend on the output's gradient, which is known only now
            self._place(wide=False)
            self.steps |= self._ask(self.weights.sum(axis=0))[1]
        if self._upstream is None and self.outputs.size == 1:
            self.weights = np.ones((1, 1))
        if self._summed:
            self.by_rows = False
            self.weights = np.ones((1, self.outputs.size))
            self.remarks.append(
                f"f returns {self.outputs.size:,} numbers, and grad= is no Jacobian, so it was taken as the gradient "
                "of their sum."
            )

    def output_in(self, result: Any) -> Any:
        """Of (output, gradient) or (output, dict of intermediates), the output."""
        is_pair = isinstance(result, (tuple, list)) and len(result) == 2
        if self._grad is True and not is_pair:
            raise ValueError("With grad=True, f must return its value and its gradient.")
        return result[0] if is_pair and (self._grad is True or isinstance(result[1], dict)) else result

    def _ask(self, weights: ndarray) -> tuple[dict[str, Any], dict[str, Any]]:
        with changed_mode(lowest_tracked_level=0):
            result = self.whole_result(plain=True)  # a backward pass may rely on what the forward pass has left
            claim = result[1] if self._grad is True else self._grad
            if callable(claim):
                self.state.rewind()
                arguments = [] if takes_nothing(claim) else list(self._arguments(plain=True))
                if self._upstream is not None:
                    arguments.insert(self._upstream, _shaped_like(self.output_in(result), weights))
                claim = claim(*arguments)
        return by_path(claim, self.call.inputs)

    def claims(self, wide: bool, start: int = 0, moved: ndarray | None = None) -> list[ndarray]:
        rows = []
        for weights in self.weights if self._upstream is not None else self.weights[:1]:
            self._place(wide, start, moved)
            claimed, _ = self._ask(weights)
            rows.append([numbers(claimed[self._names[variable.value]]) for variable in self.variables])
        self.single |= any(map(is_single, rows[0]))
        stacked = [np.array(each, FLOAT64) for each in zip(*rows)]
        if self._upstream is not None or self._summed or self.outputs.size == 1:
            return stacked
        return [self._weighed(jacobian[0], variable) for jacobian, variable in zip(stacked, self.variables)]

    def _weighed(self, jacobian: ndarray, variable: Variable) -> ndarray:
        count = self.outputs.size
        if jacobian.shape not in [(*shape, *variable.shape) for shape in (*self.output_shapes, (count,))] + [
            (count, variable.value.size)
        ]:
            return jacobian[None, None]  # of no shape that could be right
        rows = jacobian.reshape(count, -1)
        weighed = self.weights.diagonal()[:, None] * rows if self.by_rows else self.weights @ rows
        return np.reshape(weighed, (-1, *variable.shape))


def _shaped_like(output: Any, flat: ndarray) -> Any:
    leaves, structure = tree_flatten(output)
    parts = np.split(flat, np.cumsum([np.size(leaf) for leaf in leaves])[:-1])
    shaped = [
        part.reshape(np.shape(leaf)).astype(np.result_type(numbers(leaf), 1.0)) for part, leaf in zip(parts, leaves)
    ]
    return tree_unflatten(structure, [part[()] for part in shaped])
