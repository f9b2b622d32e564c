"""What the arrays of forward mode and of vmap have in common."""

from __future__ import annotations

from ..engine.dispatch import ArrayLike
from ..engine.internal.storage import plain_numbers, read_only
from ..engine.value import writable_constant
from ..ops.op import Array, innermost


class StandIn(ArrayLike):
    """The argument that a transformed function gets."""

    __slots__ = ()

    def _constant(self, array: Array) -> Array:
        return writable_constant(array)

    @property
    def data(self) -> Array:
        """The numbers, with no derivative flowing through them."""
        return read_only(plain_numbers(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({innermost(self)})"
