"""The two kinds of state that a module holds: what is trained, and what is only kept."""

from __future__ import annotations

from typing import Any, NamedTuple

import autograd_lite as ag

from .state import refuse_if_differentiated


class Parameter(ag.Value):
    """A Value that modules report and optimizers train.

    >>> p = nn.Parameter([1.0, 2.0])
    >>> with ag.no_grad():
    ...     p -= 0.5
    >>> p
    Parameter(data=[0.5, 1.5])
    """

    __slots__ = ()
    updates_in_place = True

    def __init__(self, data: Any, label: str | None = None, *, requires_grad: bool = True, dtype: Any = None) -> None:
        refuse_if_differentiated(data)
        with ag.no_grad():  # a Parameter is always a leaf, whatever it is made from
            data = ag.asarray(data)
            data = data.detach() if isinstance(data, ag.Value) else data
        super().__init__(data, label, requires_grad=requires_grad, dtype=dtype)


class BufferValue(ag.Value):
    """The untracked Value in a buffer."""

    __slots__ = ()
    updates_in_place = True


class Buffer(NamedTuple):
    """State that is saved but not trained. Assigning one to an attribute is the same as `register_buffer`.

    >>> module = nn.Module()
    >>> module.total = nn.Buffer(np.zeros(2))
    >>> module.state_dict()
    {'total': array([0., 0.])}
    """

    data: Any
    persistent: bool = True
