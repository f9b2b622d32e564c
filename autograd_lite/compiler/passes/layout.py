"""Gives each variable a view of memory, and moves elements where a kernel needs them in another order."""

from __future__ import annotations

from ...ops import arithmetic
from ...ops.op import Shape
from ..ir import Program, Variable
from .buffers import Buffer, View, contiguous
from .kernels import Kernel, Loop, Store


class Placement:
    def __init__(self, program: Program) -> None:
        self.kernels: list[Kernel] = []
        self.views: dict[Variable, View] = {
            each: contiguous(each.shape, each.dtype, Buffer(each.size * each.dtype.itemsize, slot))
            for slot, each in enumerate(program.inputs)
        }
        self._copies: dict[tuple[View, Shape], View] = {}

    def view(self, variable: Variable) -> View:
        pending = []
        while variable not in self.views and variable.constant is None:
            pending.append(variable)
            variable = variable.args[0]
        if variable not in self.views:
            self.views[variable] = contiguous(variable.shape, variable.dtype, Buffer(0, constant=variable.constant))
        view = self.views[variable]
        for step in reversed(pending):
            found = view.through(step) or self.in_order(view, tuple(range(len(view.shape)))).through(step)
            assert found is not None
            view = self.views[step] = found
        return view

    def new(self, variable: Variable, order: Shape | None = None) -> View:
        self.views[variable] = contiguous(variable.shape, variable.dtype, order=order)
        return self.views[variable]

    def has_copy(self, view: View, order: Shape) -> bool:
        return (view, order) in self._copies

    def forget_copies(self, buffer: Buffer) -> None:
        """It is about to change."""
        self._copies = {key: copy for key, copy in self._copies.items() if key[0].buffer is not buffer}

    def in_order(self, view: View, order: Shape) -> View:
        """A copy whose axes lie in this order, the outermost first. It is made once, however often it is asked for."""
        if (view, order) not in self._copies:
            self._copies[view, order] = self.copy(view, contiguous(view.shape, view.dtype, order=order))
        return self._copies[view, order]

    def copy(self, source: View, target: View | None = None, add: bool = False) -> View:
        target = target or contiguous(source.shape, source.dtype)
        value = Variable(target.shape, target.dtype)
        loop = Loop(target.shape, {value: source.broadcast(target.shape)}, [], [Store(value, target)])
        if add:
            before = Variable(target.shape, target.dtype)
            loop.loads[before] = target
            loop.steps.append(Variable(target.shape, target.dtype, arithmetic.add, (before, value)))
            loop.stores = [Store(loop.steps[0], target)]
        self.add_loop(loop, target.order)
        return target

    def add_loop(self, loop: Loop, order: Shape) -> None:
        """Add the loop, with its axes in this order and as few as they can be."""
        if 0 in loop.shape:
            return
        views = loop.views()
        shape: list[int] = []
        strides: list[list[int]] = []
        for axis in order:
            length, along = loop.shape[axis], [view.strides[axis] for view in views]
            if strides and strides[-1] == [length * stride for stride in along]:
                shape[-1] *= length
                strides[-1] = along
            elif length != 1:
                shape.append(length)
                strides.append(along)
        merged = [
            View(v.buffer, v.offset, tuple(shape), tuple(s[i] for s in strides), v.dtype) for i, v in enumerate(views)
        ]
        self.kernels.append(loop.with_views(tuple(shape), merged))
