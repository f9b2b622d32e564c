"""Turns a simplified program into a list of kernels, and chooses the order in which each result lies in memory."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from ...ops import indexing, products, shapes
from ...ops.op import Shape
from ..ir import (
    ASSEMBLE,
    BLAS_PRODUCT,
    OVERLAY,
    REDUCTIONS,
    REPLACE,
    NumPyCall,
    Program,
    Variable,
    base_of,
    can_fail,
    constant,
)
from ..target import BYTE, Machine
from .buffers import View, contiguous, pack_temporaries
from .donation import deliver
from .fuse import PUT, Group, fuse
from .kernels import Call, Loop, Scalars, Schedule, Store
from .layout import Placement
from .partition import share_out
from .products import add_product

_SHORTEST_WORTH_TRANSPOSING = 8


def schedule(program: Program, machine: Machine) -> Schedule:
    scheduler = _Scheduler(program, machine)
    plan = deliver(program, scheduler)
    plan.kernels = list(share_out(scheduler.kernels, machine))
    plan.scratch_bytes = pack_temporaries([[view.buffer for view in kernel.views()] for kernel in plan.kernels])
    return plan


class _Scheduler(Placement):
    def __init__(self, program: Program, machine: Machine) -> None:
        super().__init__(program)
        self.machine, groups, finals = machine, fuse(program.steps), [*program.outputs, *program.updates.values()]
        self.last_read: dict[Variable, Group | None] = {}
        for group in groups:
            self.last_read |= dict.fromkeys(map(base_of, group.operands()), group)
        self.last_read |= dict.fromkeys(map(base_of, finals))
        self.multiplied = Counter(arg for step in program.steps if step.op is products.matmul for arg in step.args)
        self.wanted_order = dict(filter(None, map(_order_wanted, finals)))
        for group in groups:
            {"loop": self._add_loop, "scalars": self._add_scalars, "call": self._add_call}[group.kind](group)

    def _zeroed(self, variable: Variable) -> View:
        return self.copy(self.view(constant(np.zeros((), variable.dtype))), self.new(variable))

    def _add_call(self, group: Group) -> None:
        (step,) = group.steps
        op: Any = step.op
        if op is ASSEMBLE:  # its parts have been put in place
            return
        args = [self.view(arg) for arg in step.args]
        if op is products.matmul:
            uses = [self.multiplied[arg] for arg in step.args]
            self.views[step] = add_product(
                self, self.machine, args[0], args[1], step.shape, self.wanted_order.get(step), uses
            )
        elif op is OVERLAY:
            whole = self._zeroed(step)
            for part, region in zip(args, step.params["regions"]):
                self.copy(part, whole.sliced(region), add=True)
        elif op is REPLACE:
            old, new = step.args
            is_spare = old.op is REPLACE and self.last_read[old] is group and base_of(new) is not old
            whole = self.views[step] = args[0] if is_spare else self.copy(args[0])
            self.forget_copies(whole.buffer)
            self.copy(args[1], whole.sliced(step.params["region"]))
        else:
            follows_operand = isinstance(op.forward, np.ufunc) and type(op) is NumPyCall and op is not BLAS_PRODUCT
            order = args[0].order if follows_operand and args[0].shape == step.shape and args[0].is_dense else None
            result = self._zeroed(step) if op is indexing.scatter else self.new(step, order)
            self.kernels.append(Call(op, args, result, can_fail(step)))

    def _add_scalars(self, group: Group) -> None:
        members = set(group.steps)
        loads = {arg: self.view(arg) for step in group.steps for arg in step.args if arg not in members}
        stores = [Store(step, self.new(step)) for step in group.steps if step in self.last_read]
        tape = contiguous((8 * (len(loads) + len(members)),), BYTE)
        self.kernels.append(Scalars(loads, group.steps, stores, tape, any(map(can_fail, group.steps))))

    def _add_loop(self, group: Group) -> None:
        shape, members = group.shape, set(group.steps)
        loads = {x: self.view(x).broadcast(shape) for step in group.steps for x in step.args if x not in members}
        targets = {step: self._target(step) for step in group.steps if step.op is PUT}
        # A result lies as its operands do, so that a transposition costs nothing until someone needs it.
        wanted = [self.wanted_order[step] for step in group.steps if step in self.wanted_order and step.shape == shape]
        votes = Counter([*wanted, *(view.order for view in loads.values() if view.is_dense)])
        orders = [*(view.order for view in targets.values()), *(order for order, _ in votes.most_common(1))]
        order = orders[0] if orders else tuple(range(len(shape)))

        steps = [step for step in group.steps if step.op is not PUT and step.op not in REDUCTIONS]
        stores = [Store(step, self.new(step, order)) for step in steps if step in self.last_read]
        stores += [Store(step.args[0], view) for step, view in targets.items()]
        for step in group.steps:
            if step.op in REDUCTIONS:
                result = self.new(step, self.wanted_order.get(step, order))
                stores.append(Store(step.args[0], result.broadcast(shape), REDUCTIONS[step.op]))
        if steps or len(loads) > 1:
            loads = {x: self.in_order(view, order) if _goes_across(view, order) else view for x, view in loads.items()}
        self.add_loop(Loop(shape, loads, steps, stores), order)

    def _target(self, put: Variable) -> View:
        whole = put.params["whole"]
        if whole not in self.views:
            is_covered = sum(part.size for part in whole.args) == whole.size
            self.new(whole) if is_covered else self._zeroed(whole)
        target = self.views[whole].sliced(whole.params["regions"][put.params["place"]]).reshaped(put.shape)
        assert target is not None  # only axes of length 1 differ
        return target


def _goes_across(view: View, order: Shape) -> bool:
    """Whether a loop in this order would load it one element at a time, so that it is better transposed first."""
    if not view.is_dense or view.dtype.kind != "f" or view.size <= 1:
        return False
    mine, loops = ([axis for axis in each if view.shape[axis] > 1][-1] for each in (view.order, order))
    is_long = min(view.shape[mine], view.shape[loops]) >= _SHORTEST_WORTH_TRANSPOSING
    return mine != loops and is_long and view.strides[mine] == view.dtype.itemsize


def _order_wanted(final: Variable) -> tuple[Variable, Shape] | None:
    """A result leaves in C order. This is what that asks of the step that computes it."""
    while final.op is shapes.reshape:
        final = final.args[0]
    if final.op is shapes.transpose:
        return final.args[0], final.params["axes"]
    return (final, tuple(range(final.ndim))) if final.ndim > 1 else None
