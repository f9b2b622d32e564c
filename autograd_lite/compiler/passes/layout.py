"""Gives each variable a view of memory, and adds a copy only where a kernel needs its elements in another order.

x.T               the buffer of x, with the strides swapped
x.T.reshape(-1)   no strides can express it, so x.T is first copied in C order
"""

from __future__ import annotations

from ...ops import arithmetic
from ...ops.op import Shape
from ..ir import Variable
from .buffers import Buffer, View, contiguous, merged_axes
from .kernels import Kernel, Loop, Store


class Layout:
    """An order lists axes from the outermost in memory to the innermost. Where none is given, it is C order."""

    def __init__(self, inputs: dict[Variable, View]) -> None:
        self.kernels: list[Kernel] = []
        self.views = inputs
        self.may_overwrite: set[Variable] = set()  # the inputs whose memory is free once they have been read
        self._copies: dict[tuple[View, Shape], View] = {}

    def view(self, x: Variable) -> View:
        """Inputs and the results of kernels have theirs already. Constants and VIEWS get one when first asked."""
        if x not in self.views and x.constant is not None:
            self.views[x] = contiguous(x.shape, x.dtype, Buffer(constant=x.constant))
        elif x not in self.views:
            source = self.view(x.args[0])
            view = source.through(x) or self.in_order(source).through(x)
            assert view is not None
            self.views[x] = view
        return self.views[x]

    def new(self, variable: Variable, order: Shape | None = None) -> View:
        self.views[variable] = contiguous(variable.shape, variable.dtype, order=order)
        return self.views[variable]

    def has_copy_in_c_order(self, view: View) -> bool:
        return (view, tuple(range(len(view.shape)))) in self._copies

    def forget_copies(self, buffer: Buffer) -> None:
        """The buffer is about to be written to, so copies of it go stale."""
        self._copies = {key: copy for key, copy in self._copies.items() if key[0].buffer is not buffer}

    def in_order(self, view: View, order: Shape | None = None) -> View:
        """A copy whose axes lie in this order. It is made once, however often it is asked for."""
        order = order or tuple(range(len(view.shape)))
        if (view, order) not in self._copies:
            self._copies[view, order] = self.copy(view, contiguous(view.shape, view.dtype, order=order))
        return self._copies[view, order]

    def copy(self, source: View, target: View | None = None) -> View:
        target = target or contiguous(source.shape, source.dtype)
        value = Variable(target.shape, target.dtype)
        loads = {value: source.broadcast(target.shape)}
        self.add_loop(Loop(target.shape, loads, [], [Store(value, target)]), target.order)
        return target

    def accumulate(self, source: View, target: View) -> None:
        """target += source"""
        addend, old = Variable(target.shape, target.dtype), Variable(target.shape, target.dtype)
        total = Variable(target.shape, target.dtype, arithmetic.add, (old, addend))
        self.add_loop(Loop(target.shape, {addend: source, old: target}, [total], [Store(total, target)]), target.order)

    def add_loop(self, loop: Loop, order: Shape) -> None:
        """Add the loop, with its axes in this order and as few as they can be."""
        if 0 in loop.shape:
            return
        views = loop.views()
        axes = merged_axes([loop.shape[i] for i in order], [[view.strides[i] for i in order] for view in views])
        shape = tuple([axis.length for axis in axes])
        for place, view in enumerate(views):
            strides = tuple([axis.strides[place] for axis in axes])
            views[place] = View(view.buffer, view.offset, shape, strides, view.dtype)
        self.kernels.append(loop.with_views(views))
