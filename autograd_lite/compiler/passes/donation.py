"""Gets each result to where it must end up: into a new array, or back into an input."""

from __future__ import annotations

from collections import defaultdict

from ..ir import Program
from .buffers import Buffer, View
from .kernels import Call, Kernel, Loop, Scalars, Schedule
from .layout import Placement


def deliver(program: Program, placement: Placement) -> Schedule:
    plan = Schedule(program)
    _deliver_outputs(plan, placement)
    _deliver_updates(program, placement)
    return plan


def _can_move(view: View) -> bool:
    """Whether it is all of a temporary, in C order, so that the temporary can be put where the result belongs."""
    buffer = view.buffer
    return buffer.slot is None and buffer.constant is None and view.is_contiguous and buffer.nbytes == view.nbytes


def _deliver_outputs(plan: Schedule, placement: Placement) -> None:
    allocations, packs = plan.allocations, plan.scalar_packs
    for output in plan.program.outputs:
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
        plan.places.append((place, index))
        view = placement.view(output)
        buffer = view.buffer if _can_move(view) else placement.copy(view).buffer
        buffer.slot, buffer.start = len(plan.program.inputs) + place, (index or 0) * output.dtype.itemsize


def _deliver_updates(program: Program, placement: Placement) -> None:
    """Compute straight into an input where nothing can fail, or read the old numbers, afterwards."""
    finals = {target: placement.view(final) for target, final in program.updates.items()}
    # An update that is only a view of another input must be read before that input changes.
    finals |= {target: placement.copy(view) for target, view in finals.items() if view.buffer.slot is not None}
    kernels, users = placement.kernels, defaultdict[Buffer, list[int]](list)
    for time, kernel in enumerate(kernels if finals else ()):
        for buffer in {view.buffer for view in kernel.views()}:
            users[buffer].append(time)
    failures = (time for time, kernel in enumerate(kernels) if isinstance(kernel, (Call, Scalars)) and kernel.can_fail)
    last_failure = max(failures, default=-1)

    copies = []
    for target, new in finals.items():
        old, times = placement.views[target], users[new.buffer]
        if _can_move(new) and times and times[0] > last_failure:
            overlapping = sorted({*times, *(time for time in users[old.buffer] if time >= times[0])})
            if _reads_before_writing([kernels[time] for time in overlapping], old.buffer, new.buffer):
                new.buffer.slot = old.buffer.slot
                continue
        copies.append((new, old))
    # Another update may share a temporary that now lies in an input, but never the input that it is copied to.
    for source, old in copies:
        placement.copy(source, old)


def _reads_before_writing(kernels: list[Kernel], old: Buffer, new: Buffer) -> bool:
    """Whether each old element is read for the last time before the new one would take its place."""
    written: list[View] = []
    for kernel in kernels:
        reads = [view for view in kernel.views() if view.buffer is old]
        if isinstance(kernel, Loop):
            writes = [store.view for store in kernel.stores if store.view.buffer is new]
            in_step = {store.view._replace(buffer=old) for store in kernel.stores if store.fold is None}
        else:
            writes, in_step = [view for view in kernel.views() if view.buffer is new], set()
        for read in reads:
            clashes = [view for view in writes if view._replace(buffer=old) != read or read not in in_step]
            if any(read.may_overlap(view) for view in (*written, *clashes)):
                return False
        written += writes
    return True
