"""What the arrays of forward mode and of vmap have in common."""

from __future__ import annotations

from ..engine.dispatch import ArrayLike
from ..engine.internal.storage import plain_numbers, read_only
from ..engine.value import writable_constant
from ..ops.op import Array, innermost
from ..support.call_sites import assignment_through_attribute

_READ_ONLY = (
    "Under jvp and vmap, and in a Hessian, an array's .data cannot be changed, since its derivative or its batch "
    "would not follow. Change the array itself: write `x -= y`, `x[i] = y` or `x = y`."
)


class StandIn(ArrayLike):
    """The argument that a transformed function gets."""

    __slots__ = ()

    def _constant(self, array: Array) -> Array:
        return writable_constant(array)

    @property
    def data(self) -> Array:
        """The numbers, with no derivative flowing through them."""
        if assignment_through_attribute():
            raise ValueError(_READ_ONLY)
        return read_only(plain_numbers(self))

    @data.setter
    def data(self, new: Array) -> None:
        raise ValueError(_READ_ONLY)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({innermost(self)})"
