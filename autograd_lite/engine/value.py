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
from .graph import CONSTANT, LEAF, RELEASED, VERSION, Metadata, Node, Unreached, release, topological_order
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
        metadata = self.node.annotate()
        metadata.hooks = tuple(hook for hook in metadata.hooks if hook is not self.hook)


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

    __slots__ = ("__weakref__", "_array", "_grad_node", "_lent", "_node")
    _grad_node: Node | None  # where its gradient, label and hooks live
    _node: Node | None  # the node that holds its present data; None until the next use after a write
    _lent: bool  # `_array` was handed out through `.data`, so it may be written to at any time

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
            self._array = data
            self._grad_node = Node(LEAF if requires_grad else CONSTANT, (), None, data if type(data) is float else None)
            if requires_grad and type(data) is float:
                self._node = self._grad_node
        if label is not None:
            self.label = label
        if (observer := current_mode().observer) is not None:
            observer.made(self)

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
                    if mode.observer is not None:
                        mode.observer.touches(arg)
                    if recording and (node := arg._node or arg._new_version()) is not None:
                        tracked, data = True, node.data
                        edges.append(node)
                        inputs.append(data)
                        if type(data) not in PLAIN:
                            nested = True
                        continue
                    # The result of a linear op may be a view, so it must not see later writes either.
                    arg = arg._frozen() if recording or op.linear or op is stop_gradient else arg._array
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
            metadata = _protect_constants(op, args, edges, op.linear and mode is DEFAULT) if constants else None
            value = from_node(Node(op, tuple(edges), params, result, metadata), level)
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
            if type(self._array) is not ndarray or getrefcount(self._array) > ONE_HOLDER:
                return snapshot(self._array)
            self._lent = False  # whoever had the array has let go of it
            self._array = taken_back(self._array)
        return self._array

    def _new_version(self) -> Node | None:
        """A node for the present data, or None if this Value is not tracked."""
        grad_node = self._grad_node
        if grad_node is None or grad_node.op is CONSTANT:
            return None
        node = Node(VERSION, (grad_node,), None, self._frozen() if self._lent else self._array)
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
            self._array, self._level, self._node, self._grad_node = (
                other._array,
                other._level,
                other._node,
                other._grad_node,
            )
        else:  # an untracked wrapper, just outside the box of a transform
            self._array, self._level, self._node, self._grad_node = other, other._level + 0.5, None, None

    def _touched(self) -> Value:
        if (observer := current_mode().observer) is not None:
            observer.touches(self)
        return self

    def _ensure_grad_node(self) -> Node:
        if self._grad_node is None:
            self._grad_node = Node(CONSTANT, (), None, None)
        return self._grad_node

    # Differentiating

    def backward(self, gradient: Any = None, retain_graph: bool = True) -> None:
        """Add this Value's gradient to `.grad` of every leaf that it depends on.

        An output with several elements needs `gradient`, the weight of each. With
        `retain_graph=False`, the graph is freed and intermediate Values get no `.grad`.
        """
        if self._level:
            raise RuntimeError("backward() does not work inside a transform. Use ag.grad or ag.vjp there.")
        observer = current_mode().observer
        root = (self if observer is None else self._touched())._node or self._new_version()
        if root is None:
            raise RuntimeError(
                "This Value is not tracked, so it has no gradient: it was computed under no_grad, or only from "
                "constants. Compute it from a Value that has requires_grad=True."
            )
        nodes = topological_order([root])
        found = cotangents(nodes, {root: as_seed(gradient, root.data)}, keep_all=retain_graph)

        leaves = []
        for node, g in found.items():
            if node.args:
                node.grad = g
            elif node.op is LEAF:
                if observer is not None:
                    observer.touches_grad(node, reading=True)
                if node.grad is not None and (before := node.gradient()) is not None:
                    node.grad = before + g
                else:  # one array may have reached several nodes
                    node.grad = g if type(g) is float or not g.shape else g.copy()
                leaves.append(node)
        grad_node = self._ensure_grad_node()
        if grad_node.args:
            grad_node.annotate().differentiated = True
        if retain_graph:
            remember_pass(grad_node, nodes, leaves)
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
        self._ensure_grad_node().annotate().hooks += (hook,)
        return HookHandle(self._ensure_grad_node(), hook)

    # Attributes

    @property
    def data(self) -> Any:
        """The numbers: a float, or an array that may be written to. Graphs recorded earlier keep the old ones."""
        if current_mode() is not DEFAULT:
            self._touched()
        data = self._array
        if self._lent or type(data) is float:
            return data
        if type(data) is not ndarray and isinstance(data, Box) and data._level >= 0:
            return snapshot(stop_gradient(data))
        if data.shape:
            self._array = data = lend(data)
            if type(self) is Value and hasattr(self, "_view") and type(data) is ndarray:
                data.flags.writeable = False  # a write would not reach the Value that this is a slice of
            self._lent, self._node = True, None
        return data

    @data.setter
    def data(self, new: Any) -> None:
        if current_mode() is not DEFAULT:
            self._touched()
        old = self._array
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
        self._array, self._lent, self._node = new, False, None

    def descend(self, step: Any) -> None:
        """`v.data -= step`, without the copy that lending out `data` takes. Optimizers use it."""
        data = self._array
        is_usual = type(data) is type(step) is ndarray and data.dtype is step.dtype and data.shape == step.shape
        if is_usual and not (self._lent or hasattr(self, "_view")) and current_mode() is DEFAULT:
            self._array, self._node = data - step, None
        else:
            self.data -= step

    @property
    def grad(self) -> Any:
        """The gradient, with the shape and dtype of `data`; zero before a backward pass. None resets it."""
        grad_node = self._grad_node if current_mode() is DEFAULT and self._grad_node else self._grad_home(reading=True)
        if grad_node.grad is None:
            zeros = np.zeros(self.shape, self.dtype)
            if not self.shape:
                return as_data(zeros)
            grad_node.grad = Unreached(self._array._constant(zeros) if isinstance(self._array, Box) else zeros)
        if type(grad_node.grad) is Unreached:
            return grad_node.grad.zeros
        if (
            grad_node.args
            and type(grad_node.grad) is ndarray
            and (grad_node.grad.base is not None or getrefcount(grad_node.grad) > ONE_HOLDER)
        ):
            grad_node.grad = grad_node.grad.copy()  # intermediates share arrays until someone looks
        return grad_node.grad

    @grad.setter
    def grad(self, new: Any) -> None:
        grad_node = self._grad_node if current_mode() is DEFAULT and self._grad_node else self._grad_home(reading=False)
        if new is None or new is grad_node.grad:
            grad_node.grad = new
        elif type(self._array) is float and type(new) in (int, float):
            grad_node.grad = float(new)
        else:
            new = _plain(new)
            if shape_of(new) not in ((), self.shape):
                raise ValueError(f"A gradient of shape {shape_of(new)} does not fit a Value of shape {self.shape}.")
            grad_node.grad = private_copy(broadcast_to(new, shape=self.shape), self.dtype)

    def _grad_home(self, reading: bool) -> Node:
        grad_node = self._ensure_grad_node()
        if (observer := current_mode().observer) is not None:
            observer.touches(self)
            observer.touches_grad(grad_node, reading)
        return grad_node

    @property
    def has_grad(self) -> bool:
        """Whether a backward pass or an assignment has given it a gradient, be that zero."""
        grad_node = self._grad_node if current_mode() is DEFAULT and self._grad_node else self._grad_home(reading=True)
        return grad_node.grad is not None and grad_node.gradient() is not None

    @property
    def requires_grad(self) -> bool:
        """Whether gradients flow to this Value. Set it on a leaf to freeze or thaw it."""
        return self._grad_node is not None and self._grad_node.op is not CONSTANT

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        grad_node = self._touched()._ensure_grad_node()
        if wanted != self.requires_grad:
            if not self.is_leaf or self._level:
                raise RuntimeError("requires_grad can be changed only on a leaf. Use .detach() to get one.")
            grad_node.op, self._node = LEAF if wanted else CONSTANT, None

    @property
    def is_leaf(self) -> bool:
        """Whether it starts a graph, and is not the result of a recorded op."""
        return self._grad_node is None or self._grad_node.op is LEAF or self._grad_node.op is CONSTANT

    @property
    def label(self) -> str | None:
        """The name shown in pictures."""
        return None if self._grad_node is None or self._grad_node.metadata is None else self._grad_node.metadata.label

    @label.setter
    def label(self, label: str | None) -> None:
        if not (label is None or isinstance(label, str)):
            raise TypeError(f"A label must be a string, not {type(label).__name__}. For an array, write Value([a, b]).")
        self._ensure_grad_node().annotate().label = label

    def __getitem__(self, key: Any) -> Any:
        return assignment.read(self, key) if assignment.is_shape_only(self._grad_node) else indexing.getitem(self, key)

    def __setitem__(self, key: Any, part: Any) -> None:
        assignment.assign(self, key, part)

    def _numbers(self) -> Array:
        data = self._touched()._array
        return data._numbers() if isinstance(data, ArrayLike) and data._level >= 0 else data

    def _may_leave(self) -> bool:
        self._touched()
        if not self.requires_grad or self._level < current_mode().lowest_tracked_level:
            return True
        grad_node = self._ensure_grad_node()
        return grad_node.op is RELEASED or (grad_node.metadata is not None and grad_node.metadata.differentiated)

    def __repr__(self) -> str:
        numbers = np.asarray(self._numbers())
        grad = None if self._grad_node is None else self._grad_home(reading=True).gradient()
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
        nodes = topological_order([self._grad_node])[::-1] if self._grad_node is not None else []
        slots = {
            "_array": self._frozen(),
            "_level": self._level,
            "_grad_node": self._grad_node,
            "_node": None,
            "_lent": False,
        }
        return _restore, (type(self), nodes), (getattr(self, "__dict__", None), slots)


add_shortcuts(Value)


def from_node(node: Node, level: float) -> Value:
    value = _allocate(Value)
    value._array = node.data
    value._node = value._grad_node = node
    value._level = level
    value._lent = False
    return value


def constant(data: Array) -> Value:
    """An untracked Value that takes over `data`."""
    value = _allocate(Value)
    value._array, value._node, value._grad_node, value._level, value._lent = data, None, None, 0, False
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
    if value._grad_node is not None and (mode.scopes or mode.debug):
        metadata = value._grad_node.annotate()
        metadata.scopes, metadata.line = mode.scopes, debugging.users_line() if mode.debug else None
    if mode.debug:
        debugging.check_forward(op, inputs, value._array)
    if mode.observer is not None:
        mode.observer.made(value)


def _protect_constants(op: Op, args: Sequence[Array], edges: list[Array], linear: bool) -> Metadata | None:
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
    return Metadata(constant_labels=labels, has_mask=has_mask) if labels or has_mask else None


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
