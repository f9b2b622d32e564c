"""Turns a simplified program into a list of kernels: fuses elementwise ops, and gives each result a place."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np

from ..ops import arithmetic, indexing, joining, products, shapes
from ..ops.op import Op, Shape
from .memory import Buffer, View, contiguous, pack_temporaries
from .program import EXPECT, Program, Variable, constant
from .simplify import FOLDS, VIEWS, can_fail, is_native

MAX_FUSED = 100  # ops in one loop; more would only spill registers


@dataclass(slots=True)
class Loop:
    """For each element of `shape`: load, compute `steps`, store. All views have that shape.

    If `fold` is set, the last store combines with it along the axes on which its stride is 0.
    """

    shape: Shape
    loads: dict[Variable, View]
    steps: list[Variable]
    stores: list[tuple[Variable, View]]
    fold: Op | None = None

    def views(self) -> list[View]:
        return [*self.loads.values(), *(view for _, view in self.stores)]


@dataclass(slots=True)
class Call:
    """One op that is not elementwise, on whole arrays."""

    step: Variable
    args: list[View]
    result: View

    def views(self) -> list[View]:
        return [*self.args, self.result]


Kernel = Loop | Call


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


def schedule(program: Program) -> Schedule:
    return _Scheduler(program).schedule


def _fuse(steps: list[Variable]) -> list[list[Variable]]:
    """Groups of steps, in an order in which they can run. Each group's last step is its root.

    Working backwards, an elementwise step joins the first group that needs it, provided that this
    group reads it element for element.
    """
    groups: list[list[Variable]] = []  # the last to run comes first
    first_use: dict[Variable, tuple[int, bool]] = {}

    def use(variable: Variable, group: int, in_loop: bool) -> None:
        earlier, only_in_loop = first_use.get(variable, (-1, True))
        if group >= earlier:
            first_use[variable] = group, in_loop and (only_in_loop or group > earlier)

    for step in reversed(steps):
        group, in_loop = first_use.get(step, (-1, False))
        if step.op in VIEWS:
            use(step.args[0], group, in_loop=False)
            continue
        fusible = is_native(step) and step.op is not None and step.op.elementwise
        if not (fusible and in_loop and len(groups[group]) < MAX_FUSED):
            group = len(groups)
            groups.append([])
        groups[group].append(step)
        for arg in step.args:
            use(arg, group, (fusible and arg.shape == step.shape) or (step.op in FOLDS and is_native(step)))
    return [group[::-1] for group in reversed(groups)]


class _Scheduler:
    def __init__(self, program: Program) -> None:
        self.schedule = Schedule(program)
        self.kernels = self.schedule.kernels
        self.views: dict[Variable, View] = {}
        for slot, each in enumerate(program.inputs):
            self.views[each] = contiguous(each.shape, each.dtype, Buffer(each.size * each.dtype.itemsize, slot))

        groups = _fuse(program.steps)
        group_of = {step: index for index, group in enumerate(groups) for step in group}
        self.stored = {*program.outputs, *program.updates.values()}
        self.stored.update(a for step in program.steps for a in step.args if group_of.get(a) != group_of.get(step))
        for group in groups:
            self._add_group(group)
        self._deliver_outputs(program)
        self._deliver_updates(program)
        uses = [[view.buffer for view in kernel.views()] for kernel in self.kernels]
        self.schedule.scratch_bytes = pack_temporaries(uses)

    def view(self, variable: Variable) -> View:
        pending = []
        while variable not in self.views and variable.constant is None:
            pending.append(variable)
            variable = variable.args[0]
        if variable not in self.views:
            self.views[variable] = contiguous(variable.shape, variable.dtype, Buffer(0, constant=variable.constant))
        view = self.views[variable]
        for step in reversed(pending):
            op: Any = step.op
            found: Any = view.through(op, step.params) or self._copy(view).through(op, step.params)
            view = self.views[step] = found
        return view

    def _new(self, variable: Variable) -> View:
        self.views[variable] = contiguous(variable.shape, variable.dtype)
        return self.views[variable]

    def _copy(self, source: View, target: View | None = None, add: bool = False) -> View:
        target = target or contiguous(source.shape, source.dtype)
        value = Variable(target.shape, target.dtype)
        loop = Loop(target.shape, {value: source.broadcast(target.shape)}, [], [(value, target)])
        if add:
            before = Variable(target.shape, target.dtype)
            loop.loads[before] = target
            loop.steps.append(Variable(target.shape, target.dtype, arithmetic.add, (before, value)))
            loop.stores = [(loop.steps[0], target)]
        self.kernels.append(loop)
        return target

    def _zeroed(self, variable: Variable) -> View:
        return self._copy(self.view(constant(np.zeros((), variable.dtype))), self._new(variable))

    def _add_group(self, group: list[Variable]) -> None:
        root = group[-1]
        op: Any = root.op
        if is_native(root) and (op.elementwise or op in FOLDS):
            self._add_loop(group)
            return
        args = [self.view(arg) for arg in root.args]
        if not is_native(root) or op in (EXPECT, indexing.gather):
            self.kernels.append(Call(root, args, self._new(root)))
        elif op is indexing.scatter:
            self.kernels.append(Call(root, args, self._zeroed(root)))
        elif op is products.matmul:
            left, right = args
            if right.strides[-1] != right.dtype.itemsize:  # the kernel loads the right operand's rows as vectors
                right = self._packed(root.args[1])
            self.kernels.append(Call(root, [left, right], self._new(root)))
        elif op is indexing.replace:
            self._copy(args[1], _part(self._copy(args[0], self._new(root)), root.params["key"]))
        elif op is indexing.embed:
            whole = self._zeroed(root)
            for part, key in zip(args, root.params["keys"]):
                self._copy(part, _part(whole, key), add=True)
        elif op is joining.concatenate:
            whole, axis = self._new(root), root.params["axis"]
            for part, start in zip(args, accumulate((part.shape[axis] for part in args), initial=0)):
                self._copy(part, whole._replace(offset=start * whole.strides[axis], shape=part.shape))

    def _packed(self, variable: Variable) -> View:
        self.views[variable] = self._copy(self.view(variable))  # a recurrent net packs its weights only once
        return self.views[variable]

    def _add_loop(self, group: list[Variable]) -> None:
        root = group[-1]
        fold = FOLDS.get(root.op)  # type: ignore[arg-type]
        shape, members = root.args[0].shape if fold else root.shape, set(group)
        loads = {a: self.view(a).broadcast(shape) for step in group for a in step.args if a not in members}
        steps = group[:-1] if fold else group
        stores = [(step, self._new(step)) for step in steps if step in self.stored]
        if fold:
            stores.append((root.args[0], self._new(root).broadcast(shape)))
        self.kernels.append(Loop(shape, loads, steps, stores, fold))

    def _whole_temporary(self, variable: Variable) -> Buffer | None:
        """The temporary that holds just this variable, and so can be moved to where the variable must end up."""
        view = self.view(variable)
        buffer = view.buffer
        if buffer.slot is not None or buffer.constant is not None:
            return None
        flat = view.through(shapes.reshape, {"shape": (variable.size,)})
        in_order = flat is not None and (variable.size <= 1 or flat.strides == (view.dtype.itemsize,))
        return buffer if in_order and buffer.nbytes == variable.size * view.dtype.itemsize else None

    def _deliver_outputs(self, program: Program) -> None:
        allocations, packs = self.schedule.allocations, self.schedule.scalar_packs
        for output in program.outputs:
            index = None
            if output.shape:
                place = len(allocations)
                allocations.append((output.shape, output.dtype))
            else:
                place = packs.setdefault(output.dtype, len(allocations))
                if place == len(allocations):
                    allocations.append(((0,), output.dtype))
                (index,), _ = allocations[place]
                allocations[place] = (index + 1,), output.dtype
            self.schedule.places.append((place, index))
            buffer = self._whole_temporary(output) or self._copy(self.view(output)).buffer
            buffer.slot, buffer.start = len(program.inputs) + place, (index or 0) * output.dtype.itemsize

    def _deliver_updates(self, program: Program) -> None:
        """Compute straight into an input where nothing can fail, or read the old numbers, afterwards."""
        # An update that is only a view of another input must be read before that input changes.
        finals = {
            target: self._copy(self.view(final)) if self.view(final).buffer.slot is not None else self.view(final)
            for target, final in program.updates.items()
        }
        users: defaultdict[Buffer, list[int]] = defaultdict(list)
        last_failure = -1
        for time, kernel in enumerate(self.kernels):
            for view in kernel.views():
                users[view.buffer].append(time)
            if isinstance(kernel, Call) and can_fail(kernel.step):
                last_failure = time

        copies = []
        for target, final in program.updates.items():
            old, buffer = self.views[target], self._whole_temporary(final)
            written = users[buffer][0] if buffer else -1
            last_read = max(users[old.buffer], default=-1)
            if buffer and written > last_failure and last_read <= written:
                writer = self.kernels[written]
                if last_read < written or _reads_each_element_first(writer, old, self.view(final)):
                    buffer.slot = old.buffer.slot
                    continue
            copies.append((finals[target], old))
        for source, old in copies:
            self._copy(source, old)


def _part(whole: View, key: indexing.Key) -> View:
    part: Any = whole.through(indexing.subscript, {"key": key})
    return View(*part)


def _reads_each_element_first(kernel: Kernel, old: View, new: View) -> bool:
    if not isinstance(kernel, Loop) or kernel.fold is not None:
        return False
    reads = [view for view in kernel.loads.values() if view.buffer is old.buffer]
    return all(view == old for view in reads) and any(view == new for _, view in kernel.stores)
