"""Gets each result to where it must end up, without a copy if possible: into an output, or back into an input.

    before:  t = w - 0.1 * g;  copy t to w
    after:   w = w - 0.1 * g                  (w has donated its memory to t)

A call that fails must leave the inputs as they were, so only kernels after the last that can fail write to them.
A write by index waits until then too, so that changing a few rows of a table copies none of the others.
"""

from collections import defaultdict

import numpy as np

from ...ops.indexing import gather
from ...ops.op import Shape
from ..ir import INDEXED_WRITES, Program, constant
from ..target import BYTE, Dtype
from .buffers import Buffer, View, contiguous
from .kernels import Call, Kernel, Loop, OutputPlace
from .layout import Layout


def place_outputs(program: Program, layout: Layout) -> tuple[list[tuple[Shape, Dtype]], list[OutputPlace]]:
    """The arrays that a call needs for its outputs, and where in them each output is."""
    allocations: list[tuple[Shape, Dtype]] = []
    last_scalar: dict[Dtype, tuple[int, int]] = {}
    places = []
    for output in program.outputs:
        allocation, element = len(allocations), 0
        if output.shape:
            allocations.append((output.shape, output.dtype))
        else:
            allocation, element = last_scalar.get(output.dtype, (allocation, 0))
            last_scalar[output.dtype] = allocation, element + 1
            allocations[allocation : allocation + 1] = [((element + 1,), output.dtype)]  # appends, or grows by one
        places.append(OutputPlace(allocation, None if output.shape else element))
        view = layout.view(output)
        buffer = view.buffer if can_move(view) else layout.copy(view).buffer
        buffer.slot, buffer.start = len(program.inputs) + allocation, element * output.dtype.itemsize
    return allocations, places


def donate_inputs(program: Program, layout: Layout) -> None:
    """Compute each update straight into its input where that is safe, and else copy it there at the very end."""
    updates = {target: layout.view(new) for target, new in program.updates.items()}
    # An update that is only a view of another input must be read before that input changes.
    updates |= {target: layout.copy(new) for target, new in updates.items() if new.buffer.slot is not None}
    for target, final in program.updates.items():
        if final.base.op in INDEXED_WRITES:
            _postpone_writes(layout, layout.views[target].buffer, updates[target].buffer)
    kernels, uses = layout.kernels, defaultdict[Buffer, list[int]](list)
    for time, kernel in enumerate(kernels if updates else ()):
        for buffer in {view.buffer for view in kernel.views()}:
            uses[buffer].append(time)
    last_failure = max((time for time, kernel in enumerate(kernels) if kernel.can_fail), default=-1)

    def can_overwrite(old: Buffer, new: Buffer) -> bool:
        if not uses[new] or uses[new][0] <= last_failure:
            return False
        times = sorted({time for time in uses[old] + uses[new] if time >= uses[new][0]})
        return _reads_before_writing([kernels[time] for time in times], old, new)

    for target, new in updates.items():
        old = layout.views[target]
        if can_move(new) and can_overwrite(old.buffer, new.buffer):
            new.buffer.slot = old.buffer.slot
        else:  # `new` may by now lie in another input, but no later copy writes to that one
            layout.copy(new, old)
    kernels[:] = [kernel for kernel in kernels if not _copies_onto_itself(kernel)]


def _postpone_writes(layout: Layout, old: Buffer, new: Buffer) -> None:
    """If `new` is just a copy of `old` with writes by index, do those last, and only check the indices before."""
    kernels = layout.kernels
    times = [time for time, kernel in enumerate(kernels) if any(view.buffer is new for view in kernel.views())]
    first, *others = (kernels[time] for time in times)
    writes = [each for each in others if isinstance(each, Call) and each.op in INDEXED_WRITES]
    only_writes = len(writes) == len(others) and all(view.buffer is not new for each in writes for view in each.args)
    if only_writes and _is_copy(first) and first.views()[0].buffer is old:
        nothing = layout.view(constant(np.zeros((), BYTE)))
        for time, write in zip(times[1:], writes):
            _, *indices = write.args
            found = contiguous(np.broadcast_shapes(*(each.shape for each in indices)), BYTE)
            kernels[time] = Call(gather, [nothing.broadcast(write.result.shape[: len(indices)]), *indices], found, True)
            write.can_fail = False
        kernels += [kernels.pop(times[0]), *writes]


def _is_copy(kernel: Kernel) -> bool:
    is_move = isinstance(kernel, Loop) and len(kernel.loads) == len(kernel.stores) == 1 and not kernel.steps
    return is_move and kernel.stores[0].reduction is None  # type: ignore[union-attr]


def _copies_onto_itself(kernel: Kernel) -> bool:
    if not _is_copy(kernel):
        return False
    source, target = kernel.views()
    is_same_memory = source.buffer.slot is not None and source.buffer.slot == target.buffer.slot
    return is_same_memory and source.buffer.start == target.buffer.start and source[1:] == target[1:]


def can_move(view: View) -> bool:
    """Whether it is all of a temporary, in C order, so that the temporary can be put where the result belongs."""
    return view.buffer.is_temporary and view.is_contiguous and view.buffer.nbytes == view.nbytes


def may_take_over(kernels: list[Kernel], old: Buffer, new: Buffer) -> bool:
    """Whether `new` can be computed in the memory of `old`."""
    using = [kernel for kernel in kernels if any(view.buffer is old or view.buffer is new for view in kernel.views())]
    return _reads_before_writing(using, old, new)


def _reads_before_writing(kernels: list[Kernel], old: Buffer, new: Buffer) -> bool:
    """Whether each old element is read for the last time before the new one would take its place."""
    written: list[View] = []
    for kernel in kernels:
        if isinstance(kernel, Loop):
            writes = [store.view for store in kernel.stores if store.view.buffer is new]
            # A loop loads each element before it stores it, so it may read exactly the view that it writes.
            harmless = {store.view._replace(buffer=old) for store in kernel.stores if store.reduction is None}
        else:
            writes, harmless = [view for view in kernel.views() if view.buffer is new], set()
        for read in (view for view in kernel.views() if view.buffer is old):
            clashes = [view for view in writes if view._replace(buffer=old) != read or read not in harmless]
            if any(read.may_overlap(view) for view in written + clashes):
                return False
        written += writes
    return True
