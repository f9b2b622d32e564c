"""The recorded program: a list of ops on arrays of known shape and dtype."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..ops.op import Op, Params, Shape
from ..ops.products import matmul

# Its argument had the value in params["value"] when the program was recorded, and control flow
# depended on that. If it differs at replay, nothing is committed. Once simplified, its argument must be true.
GUARD = Op("guard", np.equal)


@dataclass(slots=True, eq=False)
class Variable:
    """An input (no op, no constant), a constant, or the result of an op."""

    shape: Shape
    dtype: np.dtype[Any]
    op: Op | None = None
    args: tuple[Variable, ...] = ()
    params: Params = field(default_factory=dict)
    constant: np.ndarray | None = None
    kind: type = np.ndarray
    """What the plain run holds here: an array, a NumPy scalar, or a Python number."""
    number: int = -1
    """Of a simplified step: the later it was made, the higher."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)


def constant(x: Any) -> Variable:
    array = np.array(x, order="C")
    return Variable(array.shape, array.dtype, constant=array, kind=type(x))


@dataclass(slots=True)
class Program:
    inputs: list[Variable] = field(default_factory=list)
    steps: list[Variable] = field(default_factory=list)
    outputs: list[Variable] = field(default_factory=list)
    """Each is written to new memory."""
    updates: dict[Variable, Variable] = field(default_factory=dict)
    """For each input that is changed in place, what it holds in the end."""

    def estimate(self) -> tuple[float, float]:
        """Very roughly, in nanoseconds: how long it takes compiled, and how much longer plain."""
        elements = (step.size * step.args[0].shape[-1] / 16 if step.op is matmul else step.size for step in self.steps)
        work = 500 + sum(elements) / 4
        return work, work / 2 + 1000 * len(self.steps)
