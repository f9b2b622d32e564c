"""What the arrays of forward mode and of vmap have in common."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..engine.dispatch import ArrayLike
from ..engine.value import Value
from ..ops.functions import as_operand
from ..ops.indexing import setitem
from ..ops.op import Array, innermost


class StandIn(ArrayLike):
    """The argument that a transformed function gets. Like a Value, it can be assigned into."""

    __slots__ = ("_array",)

    def _constant(self, array: Array) -> Array:
        return Value(array, requires_grad=False) if array.dtype.kind == "f" else array

    @property
    def data(self) -> Array:
        """The numbers, with no derivative flowing through them."""
        detached = self.detach()
        return detached.data if isinstance(detached, Value) else np.copy(detached)[()]

    def __setitem__(self, key: Any, part: Any) -> None:
        self._check_not_view()
        result = setitem(self, key, as_operand(part))
        if getattr(result, "_level", None) != self._level:
            raise TypeError("This array belongs to an outer transform. Assign into ag.array(x), a copy of it.")
        for slot in ("_array", *self.__slots__):
            setattr(self, slot, getattr(result, slot))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({innermost(self)})"
