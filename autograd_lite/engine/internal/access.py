"""What the floors above the engine may do with a Value, beyond its public names. They never touch its slots."""

from __future__ import annotations

import copy
from contextlib import AbstractContextManager
from typing import Any

from numpy import ndarray

from ...ops.op import Array, Box
from ..graph import VERSION, Node, Unreached
from ..modes import Observer, observing
from ..value import Value
from .rows import Expanded
from .storage import is_shape_only, shape_only_like
from .views import Substituted, View, Written, base_of

__all__ = ["base_of", "is_shape_only"]  # those defined below are public too


def node_of(value: Value) -> Node | None:
    """The node that an op on `value` would point to, or None if it is not tracked."""
    live = value._live()
    return live._node or live._new_version()


def grad_node_of(value: Value) -> Node:
    """The node that holds its gradient, label and hooks. It stays the same when `value.data` is changed."""
    return (value._alias is None and value._grad_node) or value._live()._ensure_grad_node()


def hooks_of(grad_node: Node) -> tuple[Any, ...]:
    return () if grad_node.metadata is None else grad_node.metadata.hooks


def level_of(x: Any) -> float:
    """The level of a box: 0 for the user's own Values, and more inside a transform. Plain numbers are below all."""
    return (x if x._alias is None else x._current())._level if isinstance(x, Box) else -2


def opened(x: Any, level: float) -> tuple[Node, Array] | None:
    """The node and the contents of a snapshot, if it is a tracked Value of this level."""
    return (x._node, x._array) if type(x) is Value and x._level == level and x._node else None


def contents_of(box: Box) -> Array:
    """What is just inside a box: its numbers, or a box of a lower level. No observer hears of it."""
    return (box if box._alias is None else box._current())._array


def numbers_of(value: Value) -> Array:
    """Its numbers, to look at. Unlike `value.data` this makes no copy, so they must not be written to."""
    return value._numbers()


def set_numbers(value: Value, data: Array, lent: bool | None = None) -> None:
    """Like `value.data = data`, but it takes over `data` with no copy, in whatever precision that has.

    `lent` says whether the user may hold `data`, and write to it later.
    """
    live = value._live()
    live._array, live._node, live._lent = data, None, live._lent if lent is None else lent
    grad_node = live._grad_node
    if (
        grad_node is not None
        and not grad_node.args
        and getattr(grad_node.data, "dtype", None) != getattr(data, "dtype", None)
    ):
        grad_node.data = shape_only_like(data)  # a gradient takes its precision from here


def relink(value: Value, node: Node, data: Array) -> None:
    """Give `value` another history for the same numbers."""
    node.annotate().label = value.label
    value._node = value._grad_node = node
    value._array, value._lent = data, False


def renew_node(value: Value) -> Node:
    """Give it a new node for the numbers that it now holds, through which the gradient passes on to its old one."""
    value._node = Node(VERSION, (value._node,), None, value._array)
    return value._node


def forget_contents(value: Value) -> None:
    """If it is a view, let go of what it has read, and of the graph behind that. Its next use reads again."""
    if type(view := value._alias) is View:
        view.contents = view.version = value._node = value._grad_node = None
        value._array = shape_only_like(value._array)


def is_view(x: Any) -> bool:
    return isinstance(x, Value) and type(x._alias) is View


def is_substituted(value: Value) -> bool:
    """Whether it is inside a block of `standing_for`."""
    return type(value._alias) is Substituted


def is_whole(box: Box) -> bool:
    """Whether it shares its numbers with no other array but its own views. It may have been written into."""
    return box._alias is None or type(box._alias) is Written


def is_current(box: Box) -> bool:
    """Whether its own slots hold its contents. Unlike the other accessors, asking does not bring them up to date."""
    return box._alias is None and not (box._level and type(box) is Value and box._node is None)


def unaliased(x: Any) -> Any:
    """In the place of a view, a Value with its present contents and history. Anything else stays as it is."""
    return x._current()._twin() if is_view(x) else x._current() if isinstance(x, Value) else x


def unwrap_in_place(value: Value, unwrap: Any) -> list[Node]:
    """Apply `unwrap` to the numbers in its own slots. Returns the nodes that those point to."""
    holders = [value] if value._alias is None or is_view(value) else [value._live(), value]
    for each in holders:
        each._array = unwrap(each._array)
    return [node for each in holders for node in (each._node, each._grad_node) if node is not None]


def observing_whole_graph(observer: Observer) -> AbstractContextManager[None]:
    """Inside the block, `observer` is told of each op, and every node keeps its numbers."""
    return observing(observer, keeps_operands=True, epoch=None)


class SavedValue:
    """A Value's numbers, graph and gradient, to be put back after code that may change them."""

    def __init__(self, value: Value) -> None:
        self.value, self.grad_node = value, grad_node_of(value)
        self.slots, self.grad, self.shown = value._slots(), self.grad_node.grad, self.grad_node.data
        self.copies = self.slots | {"_array": value._array.copy("K") if value._lent else value._array, "_lent": False}
        self.scratch_grad = (
            copy.deepcopy(self.grad) if isinstance(self.grad, (ndarray, Unreached, Expanded)) else self.grad
        )

    def reset(self) -> None:
        """Put copies back, since the user may hold the originals and a write would reach them."""
        self._put_back(self.copies, self.scratch_grad)

    def restore(self) -> None:
        """Put the originals back."""
        self._put_back(self.slots, self.grad)

    def _put_back(self, slots: dict[str, Any], grad: Array) -> None:
        self.value._set_slots(slots)
        self.grad_node.grad, self.grad_node.data = grad, self.shown
        if type(slots["_alias"]) is View:
            slots["_alias"].version = None


class Source:
    """The same for generated code, where a call would cost too much. Each takes and gives Python source."""

    @staticmethod
    def is_own(value: str) -> str:
        """Whether it is a Value of level 0 whose slots are up to date."""
        return f"{value}._alias is None and not {value}._level"

    @staticmethod
    def snapshot(box: str) -> str:
        """A box whose slots hold what this one does. Often that is this one."""
        return f"({box} if {box}._alias is None else {box}._snapshot())"

    @staticmethod
    def level(box: str) -> str:
        return f"{box}._level"

    @staticmethod
    def own_node(value: str) -> str:
        """None if its numbers are out on loan, or have changed since it was last used."""
        return f"{value}._node"

    @staticmethod
    def grad_node(value: str) -> str:
        """`grad_node_of`, except that it may be None for an untracked Value."""
        return f"{value}._grad_node"

    @staticmethod
    def node(value: str) -> str:
        return f"({value}._node or {value}._new_version())"

    @staticmethod
    def numbers(value: str) -> str:
        return f"{value}._array"

    @staticmethod
    def data(value: str) -> str:
        """`value.data`, for an array."""
        return f"({value}._array if {value}._lent else {value}.data)"

    @staticmethod
    def set_numbers(value: str, data: str) -> str:
        return f"{value}._array = {data}; {value}._node = None"
