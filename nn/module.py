"""Parameters, and the modules that hold them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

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


class Module(ag.Block):
    """A model, or a part of one. Subclasses keep Parameters and Modules in attributes, and define `forward`.

    >>> class Scale(nn.Module):
    ...     def __init__(self):
    ...         self.factors = {"x": nn.Parameter(2.0)}
    ...
    ...     def forward(self, x):
    ...         return self.factors["x"] * x
    >>> Scale()(3.0).item(), [name for name, _ in Scale().named_parameters()]
    (6.0, ['factors.x'])
    """

    training = True

    def _members(self) -> Iterator[tuple[str, Any]]:
        """Everything in attributes, lists, tuples and dicts, at any depth, once each, with its dotted path."""
        seen: set[int] = set()
        waiting: list[tuple[str, Any]] = [("", self)]
        while waiting:
            path, item = waiting.pop()
            if id(item) in seen:
                continue
            seen.add(id(item))
            yield path, item
            children: Any = vars(item) if isinstance(item, Module) else item
            if isinstance(children, (Mapping, list, tuple)):
                pairs = children.items() if isinstance(children, Mapping) else enumerate(children)
                waiting += reversed([(f"{path}.{key}" if path else str(key), child) for key, child in pairs])

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        """Each parameter once, with its dotted path."""
        return [(path, item) for path, item in self._members() if isinstance(item, Parameter)]

    def parameters(self) -> list[Parameter]:
        """Each parameter once."""
        return [parameter for _, parameter in self.named_parameters()]

    def modules(self) -> list[Module]:
        """This module and all inside it."""
        return [item for _, item in self._members() if isinstance(item, Module)]

    def zero_grad(self) -> None:
        """Forget the gradients of all parameters."""
        for parameter in self.parameters():
            parameter.grad = None

    def train(self, mode: bool = True) -> Self:
        """Set `training` on this module and all inside it."""
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        """The same as `train(False)`."""
        return self.train(False)
