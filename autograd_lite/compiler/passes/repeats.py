"""Schedules a loop. Its body is scheduled once, on buffers that move on with each pass.

xs     a row is read where it lies
ys     a row is computed straight into its place in the stack
carry  lies in the stack, if it is stacked too; else it is updated in place, or takes turns between two places
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...ops.op import Shape
from ..ir import Program, Scan, Variable, constant
from ..target import INT64
from .buffers import Buffer, Inside, View, contiguous
from .donation import can_move, may_take_over
from .kernels import Repeat
from .layout import Layout

LayOut = Callable[[Program, Layout], object]
_ALL_ROWS, _TWO_ROWS = -1, 1  # masks for the number of a pass


def add_repeat(outer: Layout, scan: Scan, args: list[View], lay_out: LayOut) -> list[View]:
    """Add the kernel, and return the view of each result. `lay_out` adds a program's kernels to a layout."""
    return _Plan(outer, scan, args, lay_out).results


class _Body(Layout):
    """If it needs something that all passes share in another order, that is copied once, before the loop."""

    def __init__(self, outer: Layout, plan: _Plan) -> None:
        super().__init__({})
        self._outer, self._plan = outer, plan
        self._shared: dict[Buffer, Buffer] = {}

    def share(self, view: View) -> View:
        buffer = Buffer(inside=Inside(self._plan.use(view).buffer))
        self._shared[buffer] = view.buffer
        return view._replace(buffer=buffer)

    def has_copy_in_c_order(self, view: View) -> bool:
        return view.buffer in self._shared or super().has_copy_in_c_order(view)

    def in_order(self, view: View, order: Shape | None = None) -> View:
        if view.buffer not in self._shared:
            return super().in_order(view, order)
        return self.share(self._outer.in_order(view._replace(buffer=self._shared[view.buffer]), order))


class _Plan:
    def __init__(self, outer: Layout, scan: Scan, args: list[View], lay_out: LayOut) -> None:
        self.outer, self.scan, self.used = outer, scan, list[View]()
        self.counter = self.use(contiguous((), INT64))
        body, count = scan.body, scan.carries
        ys = body.outputs[count:]
        given = body.inputs[:count]  # a carry that only takes over another's numbers leaves the stacking to that one
        is_stacked = [
            scan.gate is None and (old in ys or (new in ys and new not in given))
            for old, new in zip(given, body.outputs)
        ]

        inner = self.inner = _Body(outer, self)
        for place, (x, arg) in enumerate(zip(body.inputs, args)):
            if place < count:  # where it is to lie is settled below
                inner.views[x] = contiguous(x.shape, x.dtype, Buffer(inside=Inside(arg.buffer)))
                inner.may_overwrite |= set() if is_stacked[place] else {x}
            else:
                inner.views[x] = self._row(arg) if place < count + scan.rows else inner.share(arg)
        lay_out(body, inner)

        # First each output gets a temporary of its own. Only then is it known what reads each carry last.
        self._taken: set[Buffer] = set()
        olds = [inner.views[x] for x in body.inputs[:count]]
        news = [
            old if inner.view(x) == old and not stacked else self._own(x)
            for x, old, stacked in zip(body.outputs, olds, is_stacked)
        ]
        in_stacks = {
            each for place in range(count) if is_stacked[place] for each in (body.inputs[place], body.outputs[place])
        }
        stacks = {y: self._stack(self._own(y)) for y in dict.fromkeys(ys) if y not in in_stacks}
        in_place = [new is old or may_take_over(inner.kernels, old.buffer, new.buffer) for old, new in zip(olds, news)]

        self.results = []
        for place, (old, new, first) in enumerate(zip(olds, news, args)):
            if is_stacked[place]:
                last, before, after = self._in_turns(old, new, first, _ALL_ROWS)
                stacks |= {body.inputs[place]: before, body.outputs[place]: after}
            elif in_place[place] or scan.gate is not None:  # a pass that is skipped would not take its turn
                last = self._in_one_place(old, new, first, in_place[place])
            else:
                last, _, _ = self._in_turns(old, new, first, _TWO_ROWS)
            self.results.append(last)
        self.results += [stacks[y] for y in ys]
        gate = None if scan.gate is None else inner.views[body.inputs[scan.gate]]
        stops = scan.gate is not None and scan.gate < count
        outer.kernels.append(Repeat(inner.kernels, scan.length, scan.reverse, self.counter, gate, stops, self.used))

    def use(self, view: View) -> View:
        """It must last as long as the loop."""
        self.used.append(view)
        return view

    def _row(self, stack: View) -> View:
        buffer = Buffer(inside=self._moving(stack))
        return View(buffer, 0, stack.shape[1:], stack.strides[1:], stack.dtype)

    def _moving(self, stack: View, shift: int = 0, mask: int = _ALL_ROWS) -> Inside:
        return Inside(self.use(stack).buffer, stack.offset, stack.strides[0], self.counter, shift, mask)

    def _own(self, output: Variable) -> View:
        view = self.inner.view(output)
        view = view if can_move(view) and view.buffer not in self._taken else self.inner.copy(view)
        self._taken.add(view.buffer)
        return view

    def _stack(self, row: View) -> View:
        stack = contiguous((self.scan.length, *row.shape), row.dtype)
        if self.scan.gate is not None:
            self.outer.copy(self.outer.view(constant(np.zeros((), row.dtype))), stack)
        row.buffer.inside = self._moving(stack)
        return stack

    def _in_one_place(self, old: View, new: View, first: View, is_in_place: bool) -> View:
        home = self.use(self.outer.copy(first.broadcast(old.shape)))
        old.buffer.inside = Inside(home.buffer)
        if is_in_place:
            new.buffer.inside = old.buffer.inside
        else:
            self.inner.copy(new, old)
        return home

    def _in_turns(self, old: View, new: View, first: View, mask: int) -> tuple[View, View, View]:
        """Pass i goes from row i to row i + 1, or back. Returns the last carry, those before a pass, those after."""
        length, is_reversed = self.scan.length, self.scan.reverse
        rows = contiguous((length + 1 if mask == _ALL_ROWS else 2, *old.shape), old.dtype)
        old.buffer.inside, new.buffer.inside = (
            self._moving(rows, int(shift), mask) for shift in (is_reversed, not is_reversed)
        )

        def row(number: int) -> View:
            return old._replace(buffer=rows.buffer, offset=(number & mask) * rows.strides[0])

        early = rows._replace(shape=(length, *old.shape))
        late = early._replace(offset=rows.strides[0])
        self.outer.copy(first, row(length * is_reversed))
        return (row(0), late, early) if is_reversed else (row(length), early, late)
