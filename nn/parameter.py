"""The two kinds of state that a module holds: what is trained, and what is only kept."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import autograd_lite as ag


def _in_place(update: Callable[[Any, Any], Any]) -> Callable[[Parameter, Any], Parameter]:
    def method(self: Parameter, other: Any) -> Parameter:
        if ag.is_grad_enabled():
            raise RuntimeError(
                "An in-place update of a Parameter cannot be differentiated. To train it, update it inside "
                "`with ag.no_grad():` or write to p.data. To compute with it, write `q = p + x`."
            )
        self.data = update(self.data, other.data if isinstance(other, ag.Value) else other)
        return self

    return method


class Parameter(ag.Value):
    """A Value that modules report and optimizers train.

    >>> p = nn.Parameter([1.0, 2.0])
    >>> with ag.no_grad():
    ...     p -= 0.5
    >>> p
    Parameter(data=[0.5, 1.5])
    """

    __slots__ = ()

    def __init__(self, data: Any, label: str | None = None, *, requires_grad: bool = True, dtype: Any = None) -> None:
        with ag.no_grad():  # a Parameter is always a leaf, whatever it is made from
            data = ag.asarray(data)
            data = data.detach() if isinstance(data, ag.Value) else data
        super().__init__(data, label, requires_grad=requires_grad, dtype=dtype)

    __iadd__ = _in_place(operator.iadd)
    __isub__ = _in_place(operator.isub)
    __imul__ = _in_place(operator.imul)
    __itruediv__ = _in_place(operator.itruediv)
    __ifloordiv__ = _in_place(operator.ifloordiv)
    __imod__ = _in_place(operator.imod)
    __ipow__ = _in_place(operator.ipow)
    __imatmul__ = _in_place(operator.matmul)


def _in_place_unless_tracked(update: Callable[[Any, Any], Any]) -> Callable[[BufferValue, Any], Any]:
    def method(self: BufferValue, other: Any) -> Any:
        result = update(self, other)
        if result.requires_grad:
            return result
        self.data = result
        return self

    return method


class BufferValue(ag.Value):
    """The untracked Value in a buffer. As in PyTorch, `+=` and its like change it in place, which `ag.jit` follows."""

    __slots__ = ()

    __iadd__ = _in_place_unless_tracked(operator.add)
    __isub__ = _in_place_unless_tracked(operator.sub)
    __imul__ = _in_place_unless_tracked(operator.mul)
    __itruediv__ = _in_place_unless_tracked(operator.truediv)


class Buffer(NamedTuple):
    """State that is saved but not trained. Assigning one to an attribute is the same as `register_buffer`.

    >>> module = nn.Module()
    >>> module.total = nn.Buffer(np.zeros(2))
    >>> module.state_dict()
    {'total': array([0., 0.])}
    """

    data: Any
    persistent: bool = True
