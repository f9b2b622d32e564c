"""What a schedule is made of: kernels, which work on views of memory."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...ops.op import Op, Shape
from ..ir import Program, Variable
from .buffers import View


class Store(NamedTuple):
    """With `fold`, the values are combined along the axes on which the view's stride is 0."""

    value: Variable
    view: View
    fold: Op | None = None


@dataclass(slots=True)
class Loop:
    """For each element of `shape`: load, compute `steps`, store. All views have that shape."""

    shape: Shape
    loads: dict[Variable, View]
    steps: list[Variable]
    stores: list[Store]

    def views(self) -> list[View]:
        return [*self.loads.values(), *(store.view for store in self.stores)]

    def with_views(self, shape: Shape, views: list[View]) -> Loop:
        stores = [store._replace(view=view) for store, view in zip(self.stores, views[len(self.loads) :])]
        return Loop(shape, dict(zip(self.loads, views)), self.steps, stores)


@dataclass(slots=True)
class Call:
    """One op that is not elementwise, on whole arrays."""

    op: Op
    args: list[View]
    result: View
    can_fail: bool = False

    def views(self) -> list[View]:
        return [*self.args, self.result]


@dataclass(slots=True)
class Scalars:
    """A long stretch of scalar steps. What one needs from another lies on `tape`."""

    loads: dict[Variable, View]
    steps: list[Variable]
    stores: list[Store]
    tape: View
    can_fail: bool

    def views(self) -> list[View]:
        return [*self.loads.values(), self.tape, *(store.view for store in self.stores)]


@dataclass(slots=True)
class Parallel:
    """`count` copies of a kernel, which threads share out. Each view moves on by its step from one to the next.

    `rest` then finishes what they left. Its views move on in the same way.
    """

    kernel: Loop | Call
    count: int
    steps: list[int]
    rest: Loop | Call | None
    reach: list[View]  # all that they touch together

    def views(self) -> list[View]:
        return self.reach


Kernel = Loop | Call | Scalars | Parallel


@dataclass(slots=True)
class Schedule:
    """A call is given the inputs, then one array for each entry of `allocations`, then the scratch block."""

    program: Program
    kernels: list[Kernel] = field(default_factory=list)
    allocations: list[tuple[Shape, np.dtype[Any]]] = field(default_factory=list)
    places: list[tuple[int, int | None]] = field(default_factory=list)
    """For each output, its allocation and, for a scalar, its index there."""
    scalar_packs: dict[np.dtype[Any], int] = field(default_factory=dict)
    """The allocation that holds the scalar outputs of each dtype."""
    scratch_bytes: int = 0
