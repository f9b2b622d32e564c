"""What the floors above the engine may do with a Value, beyond its public names. They never touch its slots."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from numpy import ndarray

from ...ops.op import Array
from ..graph import Node, Unreached
from ..modes import Observer, changed_mode
from ..value import Value


def node_of(value: Value) -> Node | None:
    """The node that an op on `value` would point to, or None if it is not tracked."""
    return value._node or value._new_version()


def grad_node_of(value: Value) -> Node:
    """The node that holds its gradient, label and hooks. It stays the same when `value.data` is changed."""
    return value._ensure_grad_node()


def numbers_of(value: Value) -> Array:
    """Its numbers, to look at. Unlike `value.data` this makes no copy, so they must not be written to."""
    return value._numbers()


def set_numbers(value: Value, data: Array) -> None:
    """Like `value.data = data`, but it takes over `data` with no copy, in whatever precision that has."""
    value._array, value._node = data, None


def is_shape_only(x: Array) -> bool:
    """Whether `x` is what a node keeps in the place of numbers that it has dropped."""
    return type(x) is ndarray and x.size >= 256 and not any(x.strides) and not x.flags.writeable and not x.flat[0]


def observing_whole_graph(observer: Observer) -> AbstractContextManager[None]:
    """Inside the block, `observer` is told of each op, and every node keeps its numbers."""
    return changed_mode(observer=observer)


@contextmanager
def standing_for(values: Sequence[Value], others: Sequence[Value]) -> Iterator[None]:
    """Inside the block, each of `values` is just another name for its partner in `others`."""
    before = [(value._array, value._level, value._node, value._grad_node) for value in values]
    for value, other in zip(values, others):
        value._become(other)
    try:
        yield
    finally:
        for value, slots in zip(values, before):
            value._array, value._level, value._node, value._grad_node = slots


class SavedValue:
    """A Value's numbers, graph and gradient, to be put back after code that may change them."""

    def __init__(self, value: Value) -> None:
        self.value, self.grad_node = value, value._ensure_grad_node()
        self.slots, self.grad = (value._array, value._level, value._node, value._lent), self.grad_node.grad
        self.data = value._array.copy() if value._lent else value._array
        self.scratch_grad = copy.deepcopy(self.grad) if isinstance(self.grad, (ndarray, Unreached)) else self.grad

    def reset(self) -> None:
        """Put copies back, since the user may hold the originals and a write would reach them."""
        value, (_, level, node, _) = self.value, self.slots
        value._array, value._level, value._node, value._lent = self.data, level, node, False
        value._grad_node, self.grad_node.grad = self.grad_node, self.scratch_grad

    def restore(self) -> None:
        """Put the originals back."""
        value = self.value
        value._array, value._level, value._node, value._lent = self.slots
        value._grad_node, self.grad_node.grad = self.grad_node, self.grad
