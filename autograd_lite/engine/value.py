"""Value: a number or an array that records what is computed from it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from sys import getrefcount
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ..ops import indexing
from ..ops.arithmetic import stop_gradient
from ..ops.functions import as_operand
from ..ops.op import FLOAT32, FLOAT64, PLAIN, Array, Box, Op, Params, dtype_of, shape_of
from ..ops.shapes import broadcast_to
from .backward import cotangents
from .dispatch import ArrayLike
from .graph import CONSTANT, LEAF, RELEASED, VERSION, Node, Notes, Unreached, ancestry, release
from .internal import assignment, debugging
from .internal.fast_paths import add_shortcuts
from .internal.lifetime import remember_pass
from .internal.storage import ONE_HOLDER, as_data, float_dtype, lend, private_copy, snapshot, taken_back
from .modes import DEFAULT, Mode, current_mode

_allocate = object.__new__
_ONE = np.float32(1)


class HookHandle(NamedTuple):
    """What `register_hook` returns."""

    node: Node
    hook: Callable[[Array], Array]

    def remove(self) -> None:
        """Stop calling the hook."""
        notes = self.node.annotate()
        notes.hooks = tuple(hook for hook in notes.hooks if hook is not self.hook)


class Value(ArrayLike):
    """A scalar or an array whose uses are recorded, so that gradients can flow back to it.

    Operators, ndarray's methods and NumPy's functions all work on it. `data` is copied; integers
    become float64, and float32 stays float32.

    >>> a, b = Value(-4.0, "a"), Value(2.0, "b")
    >>> y = a * b + b**3
    >>> y.backward()
    >>> a.grad, b.grad
    (2.0, 8.0)
    >>> x = Value([1, 2, 3])
    >>> np.sum(x * x).backward()
    >>> x.grad
    array([2., 4., 6.])
    """

    __slots__ = ("__weakref__", "_data", "_home", "_lent", "_node")
    _home: Node | None  # where its gradient, label and hooks live
    _node: Node | None  # the node that holds its present data; None until the next use after a write
    _lent: bool  # `_data` was handed out through `.data`, so it may be written to at any time

    def __init__(self, data: Any, label: str | None = None, *, requires_grad: bool = True, dtype: Any = None) -> None:
        self._level, self._lent, self._node = 0, False, None
        if type(data) is not float or dtype is not None:
            data = as_operand(data)
            if isinstance(data, Box) and data._level >= 0:
                data = snapshot(data if requires_grad else stop_gradient(data))
            data = private_copy(data, float_dtype(data, dtype))
        if isinstance(data, Box) and data._level >= 0:  # made from tracked Values, so their gradient flows on
            self._become(data)
        else:
            self._data = data
            self._home = Node(LEAF if requires_grad else CONSTANT, (), None, data if type(data) is float else None)
            if requires_grad and type(data) is float:
                self._node = self._home
        if label is not None:
            self.label = label
        if (watcher := current_mode().watcher) is not None:
            watcher.made(self)

    # Recording

    def _apply(self, op: Op, args: Sequence[Array], params: Params) -> Array:
        """Compute the op, and record it if a gradient could flow through it."""
        mode, level, node = current_mode(), self._level, self._node
        if len(args) == 1 and node and type(node.data) is ndarray and mode is DEFAULT and op.differentiable:
            return from_node(Node(op, (node,), params, as_data(op.forward(node.data, **params))), level)

        recording = op.differentiable and level >= mode.lowest_tracked_level
        inputs, edges = [], []  # for each argument: its numbers, and what the node points to
        tracked = constants = nested = False
        for arg in args:
            kind = type(arg)
            if kind is ndarray:
                constants = True
            elif kind is not float and kind is not int:
                if (kind is Value or isinstance(arg, Value)) and (arg._level == level or not arg.requires_grad):
                    if mode.watcher is not None:
                        mode.watcher.touches(arg)
                    if recording and (node := arg._node or arg._new_version()) is not None:
                        tracked, data = True, node.data
                        edges.append(node)
                        inputs.append(data)
                        if type(data) not in PLAIN:
                            nested = True
                        continue
                    # The result of a linear op may be a view, so it must not see later writes either.
                    arg = arg._frozen() if recording or op.linear or op is stop_gradient else arg._data
                constants, nested = True, nested or type(arg) not in PLAIN
            edges.append(arg)
            inputs.append(arg)

        if nested or (type(inputs[0]) is not ndarray and type(inputs[-1]) is not ndarray):
            result = compute_quietly(op, inputs, params)
        else:
            result = op.forward(*inputs, **params)
        if not op.differentiable and op is not stop_gradient:
            return result
        if type(result) is not ndarray or not result.ndim:
            result = as_data(result)
        if tracked:
            notes = _protect_constants(op, args, edges, op.linear and mode is DEFAULT) if constants else None
            value = from_node(Node(op, tuple(edges), params, result, notes), level)
        elif nested and isinstance(result, Box) and result._level >= 0:
            return result
        else:
            value = constant(result)
        if mode is not DEFAULT:
            _report(value, op, inputs, mode)
        return value

    def _frozen(self) -> Array:
        """The data, in a form that will not change."""
        if self._lent:
            if type(self._data) is not ndarray or getrefcount(self._data) > ONE_HOLDER:
                return snapshot(self._data)
            self._lent = False  # whoever had the array has let go of it
            self._data = taken_back(self._data)
        return self._data

    def _new_version(self) -> Node | None:
        """A node for the present data, or None if this Value is not tracked."""
        home = self._home
        if home is None or home.op is CONSTANT:
            return None
        node = Node(VERSION, (home,), None, self._frozen() if self._lent else self._data)
        if not self._lent:
            self._node = node
        return node

    def _snapshot(self) -> Array:
        node = self._touched()._node or self._new_version()
        return self._frozen() if node is None else from_node(node, self._level)

    def _constant(self, array: Array) -> Array:
        return Value(array, requires_grad=False) if array.dtype.kind == "f" else array

    def _become(self, other: Box) -> None:
        self._lent = False
        if isinstance(other, Value):
            self._data, self._level, self._node, self._home = other._data, other._level, other._node, other._home
        else:  # an untracked wrapper, just outside the box of a transform
            self._data, self._level, self._node, self._home = other, other._level + 0.5, None, None

    def _touched(self) -> Value:
        if (watcher := current_mode().watcher) is not None:
            watcher.touches(self)
        return self

    def _homed(self) -> Node:
        if self._home is None:
            self._home = Node(CONSTANT, (), None, None)
        return self._home

    # Differentiating

    def backward(self, gradient: Any = None, retain_graph: bool = True) -> None:
        """Add this Value's gradient to `.grad` of every leaf that it depends on.

        An output with several elements needs `gradient`, the weight of each. With
        `retain_graph=False`, the graph is freed and intermediate Values get no `.grad`.
        """
        if self._level:
            raise RuntimeError("backward() does not work inside a transform. Use ag.grad or ag.vjp there.")
        watcher = current_mode().watcher
        root = (self if watcher is None else self._touched())._node or self._new_version()
        if root is None:
            raise RuntimeError(
                "This Value is not tracked, so it has no gradient: it was computed under no_grad, or only from "
                "constants. Compute it from a Value that has requires_grad=True."
            )
        nodes = ancestry([root])
        found = cotangents(nodes, {root: as_seed(gradient, root.data)}, keep_all=retain_graph)

        leaves = []
        for node, g in found.items():
            if node.args:
                node.grad = g
            elif node.op is LEAF:
                if watcher is not None:
                    watcher.touches_grad(node, reading=True)
                if node.grad is not None and (before := node.gradient()) is not None:
                    node.grad = before + g
                else:  # one array may have reached several nodes
                    node.grad = g if type(g) is float or not g.shape else g.copy()
                leaves.append(node)
        home = self._homed()
        if home.args:
            home.annotate().differentiated = True
        if retain_graph:
            remember_pass(home, nodes, leaves)
        else:
            release(nodes)

    def register_hook(self, hook: Callable[[Array], Array]) -> HookHandle:
        """Call `hook(gradient)` once in each backward pass. If it returns an array, that flows on instead.

        >>> x = Value(3.0)
        >>> handle = x.register_hook(lambda g: min(g, 1.0))
        >>> (x * x).backward()
        >>> x.grad
        1.0
        """
        if not self._touched().requires_grad:
            raise RuntimeError("No gradient reaches an untracked Value. Make it with requires_grad=True.")
        self._homed().annotate().hooks += (hook,)
        return HookHandle(self._homed(), hook)

    # Attributes

    @property
    def data(self) -> Any:
        """The numbers: a float, or an array that may be written to. Graphs recorded earlier keep the old ones."""
        if current_mode() is not DEFAULT:
            self._touched()
        data = self._data
        if self._lent or type(data) is float:
            return data
        if type(data) is not ndarray and isinstance(data, Box) and data._level >= 0:
            return snapshot(stop_gradient(data))
        if data.shape:
            self._data = data = lend(data)
            if type(self) is Value and hasattr(self, "_view") and type(data) is ndarray:
                data.flags.writeable = False  # a write would not reach the Value that this is a slice of
            self._lent, self._node = True, None
        return data

    @data.setter
    def data(self, new: Any) -> None:
        if current_mode() is not DEFAULT:
            self._touched()
        old = self._data
        if new is old:
            return
        if type(new) is not float or type(old) is not float:
            new = _plain(new)
            if shape_of(new) != self.shape:
                raise ValueError(
                    f"Cannot put data of shape {shape_of(new)} into a Value of shape {self.shape}. "
                    "Make a new Value, or fill this one with v.data[...] = x."
                )
            if isinstance(new, Box) and new._level > self._level:
                raise TypeError(
                    "Under vmap these numbers stand for all examples at once, so an outside Value cannot keep them. "
                    "Return them instead; call .eval() on a model with BatchNorm."
                )
            new = private_copy(new, self.dtype)
        self._data, self._lent, self._node = new, False, None

    def descend(self, step: Any) -> None:
        """`v.data -= step`, without the copy that lending out `data` takes. Optimizers use it."""
        data = self._data
        is_usual = type(data) is type(step) is ndarray and data.dtype is step.dtype and data.shape == step.shape
        if is_usual and not (self._lent or hasattr(self, "_view")) and current_mode() is DEFAULT:
            self._data, self._node = data - step, None
        else:
            self.data -= step

    @property
    def grad(self) -> Any:
        """The gradient, with the shape and dtype of `data`; zero before a backward pass. None resets it."""
        home = self._home if current_mode() is DEFAULT and self._home else self._grad_home(reading=True)
        if home.grad is None:
            zeros = np.zeros(self.shape, self.dtype)
            if not self.shape:
                return as_data(zeros)
            home.grad = Unreached(self._data._constant(zeros) if isinstance(self._data, Box) else zeros)
        if type(home.grad) is Unreached:
            return home.grad.zeros
        if (
            home.args
            and type(home.grad) is ndarray
            and (home.grad.base is not None or getrefcount(home.grad) > ONE_HOLDER)
        ):
            home.grad = home.grad.copy()  # intermediates share arrays until someone looks
        return home.grad

    @grad.setter
    def grad(self, new: Any) -> None:
        home = self._home if current_mode() is DEFAULT and self._home else self._grad_home(reading=False)
        if new is None or new is home.grad:
            home.grad = new
        elif type(self._data) is float and type(new) in (int, float):
            home.grad = float(new)
        else:
            new = _plain(new)
            if shape_of(new) not in ((), self.shape):
                raise ValueError(f"A gradient of shape {shape_of(new)} does not fit a Value of shape {self.shape}.")
            home.grad = private_copy(broadcast_to(new, shape=self.shape), self.dtype)

    def _grad_home(self, reading: bool) -> Node:
        home = self._homed()
        if (watcher := current_mode().watcher) is not None:
            watcher.touches(self)
            watcher.touches_grad(home, reading)
        return home

    @property
    def has_grad(self) -> bool:
        """Whether a backward pass or an assignment has given it a gradient, be that zero."""
        home = self._home if current_mode() is DEFAULT and self._home else self._grad_home(reading=True)
        return home.grad is not None and home.gradient() is not None

    @property
    def requires_grad(self) -> bool:
        """Whether gradients flow to this Value. Set it on a leaf to freeze or thaw it."""
        return self._home is not None and self._home.op is not CONSTANT

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        home = self._touched()._homed()
        if wanted != self.requires_grad:
            if not self.is_leaf or self._level:
                raise RuntimeError("requires_grad can be changed only on a leaf. Use .detach() to get one.")
            home.op, self._node = LEAF if wanted else CONSTANT, None

    @property
    def is_leaf(self) -> bool:
        """Whether it starts a graph, and is not the result of a recorded op."""
        return self._home is None or self._home.op is LEAF or self._home.op is CONSTANT

    @property
    def label(self) -> str | None:
        """The name shown in pictures."""
        return None if self._home is None or self._home.notes is None else self._home.notes.label

    @label.setter
    def label(self, label: str | None) -> None:
        if not (label is None or isinstance(label, str)):
            raise TypeError(f"A label must be a string, not {type(label).__name__}. For an array, write Value([a, b]).")
        self._homed().annotate().label = label

    def __getitem__(self, key: Any) -> Any:
        return assignment.read(self, key) if assignment.is_hollow(self._home) else indexing.getitem(self, key)

    def __setitem__(self, key: Any, part: Any) -> None:
        assignment.assign(self, key, part)

    def _numbers(self) -> Array:
        data = self._touched()._data
        return data._numbers() if isinstance(data, ArrayLike) and data._level >= 0 else data

    def _may_leave(self) -> bool:
        self._touched()
        if not self.requires_grad or self._level < current_mode().lowest_tracked_level:
            return True
        home = self._homed()
        return home.op is RELEASED or (home.notes is not None and home.notes.differentiated)

    def __repr__(self) -> str:
        numbers = np.asarray(self._numbers())
        grad = None if self._home is None else self._grad_home(reading=True).gradient()
        fields = [f"data={numbers}" if not numbers.ndim else f"data={np.array2string(numbers, separator=', ')}"]
        if not self.requires_grad:
            fields.append("requires_grad=False")
        elif not numbers.ndim:
            fields.append(f"grad={0.0 if grad is None else grad}")
        if self.dtype != FLOAT64:
            fields.append(f"dtype={self.dtype}")
        if self.label is not None:
            fields.append(f"label={self.label!r}")
        name = type(self).__name__
        return f"{name}({', '.join(fields)})".replace("\n", "\n" + " " * len(f"{name}(data="))

    def __copy__(self) -> Value:
        return copy.deepcopy(self) if self.is_leaf else +self

    def __reduce__(self) -> tuple[Any, ...]:
        # With the oldest nodes listed first, pickle and deepcopy never have to recurse through the graph.
        nodes = ancestry([self._home])[::-1] if self._home is not None else []
        slots = {"_data": self._frozen(), "_level": self._level, "_home": self._home, "_node": None, "_lent": False}
        return _restore, (type(self), nodes), (getattr(self, "__dict__", None), slots)


add_shortcuts(Value)


def from_node(node: Node, level: float) -> Value:
    value = _allocate(Value)
    value._data = node.data
    value._node = value._home = node
    value._level = level
    value._lent = False
    return value


def constant(data: Array) -> Value:
    """An untracked Value that takes over `data`."""
    value = _allocate(Value)
    value._data, value._node, value._home, value._level, value._lent = data, None, None, 0, False
    return value


def _restore(kind: type[Value], nodes: list[Node]) -> Value:
    return _allocate(kind)


def compute_quietly(op: Op, inputs: list[Array], params: Params) -> Array:
    """The op's result. Scalars give inf and NaN as arrays do, and with no warning."""
    if not (op.elementwise and type(inputs[0]) in (float, int) and type(inputs[-1]) in (float, int)):
        return op(*inputs, **params)
    if op.scalar is not None:
        with suppress(ArithmeticError, ValueError):
            return op.scalar(*inputs)
    with np.errstate(all="ignore"):
        return op(*inputs, **params)


def _report(value: Value, op: Op, inputs: list[Array], mode: Mode) -> None:
    """Tell the modes that are on of a new result."""
    if value._home is not None and (mode.scopes or mode.debug):
        notes = value._home.annotate()
        notes.scopes, notes.line = mode.scopes, debugging.users_line() if mode.debug else None
    if mode.debug:
        debugging.check_forward(op, inputs, value._data)
    if mode.watcher is not None:
        mode.watcher.made(value)


def _protect_constants(op: Op, args: Sequence[Array], edges: list[Array], linear: bool) -> Notes | None:
    """Copy the constants, but for those that no rule will read. Returns what else is worth keeping about them."""
    labels: tuple[tuple[int, str], ...] = ()
    has_mask = False
    for position, edge in enumerate(edges):
        if edge is args[position]:
            if type(edge) is float or type(edge) is int:
                continue
            has_mask |= dtype_of(edge).kind == "b"
            if not (linear and op.has_rule(position)):
                edges[position] = snapshot(edge)
        elif type(edge) is not Node and (label := args[position].label) is not None:
            labels += ((position, label),)
    return Notes(constant_labels=labels, has_mask=has_mask) if labels or has_mask else None


def _plain(x: Any) -> Array:
    x = as_operand(x)
    return snapshot(stop_gradient(x)) if isinstance(x, Box) and x._level >= 0 else x


def as_seed(gradient: Any, output: Array) -> Array:
    """The cotangent that starts a backward pass."""
    shape = shape_of(output)
    if gradient is None and not shape:
        return _ONE if type(output) is not float and dtype_of(output) == FLOAT32 else 1.0
    if gradient is None:
        if np.size(output) != 1:
            raise ValueError(
                f"backward() needs a single number, but this Value has shape {shape}. Reduce it first, "
                "as in y.sum().backward(), or pass a gradient of that shape."
            )
        return np.ones(shape, output.dtype)
    gradient = _plain(gradient)
    if shape_of(gradient) != shape:
        raise ValueError(f"The gradient has shape {shape_of(gradient)}, but the output has shape {shape}.")
    return private_copy(gradient, float_dtype(output))
