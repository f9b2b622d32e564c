"""Cuts large kernels into pieces for threads to share.

The cuts depend only on the shapes, so results do not depend on how many threads there are.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from ...ops import products
from ..ir import Variable
from ..target import Machine, cost_of
from .buffers import Buffer, View, contiguous
from .kernels import Call, Kernel, Loop, Parallel, Store

_FEWEST_CYCLES = 16_000  # in a kernel that is worth sharing
_CYCLES_IN_A_PIECE = 12_000
_MANY_BYTES = 48 << 10
_MOST_PIECES = 32
_CYCLES_TO_MOVE_A_VECTOR = 2


def share_out(kernels: list[Kernel], machine: Machine) -> Iterator[Kernel]:
    spread: set[Buffer] = set()  # written by several threads, and so lying in several caches
    for kernel in kernels:
        parts = [kernel]
        # Fetching numbers from another core's cache costs more than a small kernel does.
        follows = sum(view.nbytes for view in kernel.views() if view.buffer in spread and view.is_dense) >= _MANY_BYTES
        if isinstance(kernel, Loop) and kernel.shape:
            parts = _share_loop(kernel, machine, _FEWEST_CYCLES * follows)
        elif isinstance(kernel, Call) and kernel.op is products.matmul:
            parts = [_share_product(kernel, machine, _FEWEST_CYCLES * follows)]
        if isinstance(parts[0], Parallel):
            written = [store.view for store in kernel.stores] if isinstance(kernel, Loop) else kernel.views()[-1:]
            spread.update(view.buffer for view in written)
        yield from parts


def _piece_length(length: int, unit: int, cycles: float) -> int:
    """A multiple of `unit` that, if possible, leaves no remainder and an even number of pieces."""
    if cycles < _FEWEST_CYCLES or length < 2 * unit:
        return length
    aim = min(max(cycles / _CYCLES_IN_A_PIECE, 2), _MOST_PIECES, length // unit)
    counts = [count for count in range(2, 2 * _MOST_PIECES, 2) if aim / 2 <= count <= aim * 2]
    exact = [count for count in counts if length % (count * unit) == 0]
    count = min(exact or counts, key=lambda count: abs(math.log(count / aim)))
    return -(-length // (count * unit)) * unit


def _cut(view: View, axis: int, length: int) -> View:
    return view._replace(shape=(*view.shape[:axis], length, *view.shape[axis + 1 :]))


def _share_loop(loop: Loop, machine: Machine, fetching: int) -> list[Kernel]:
    views = loop.views()
    lanes = min(machine.lanes(view.dtype) for view in views)
    moves = sum(any(view.strides) * (1 if view.strides[-1] in (0, view.dtype.itemsize) else 2) for view in views)
    cycles = math.prod(loop.shape) / lanes * (moves * _CYCLES_TO_MOVE_A_VECTOR + sum(map(cost_of, loop.steps)) / 2)
    axis = next((axis for axis, length in enumerate(loop.shape) if length >= 8), loop.shape.index(max(loop.shape)))
    length = loop.shape[axis]
    has_vectors = any(abs(view.strides[axis]) == view.dtype.itemsize for view in views if view.is_dense)
    piece = _piece_length(length, 2 * lanes if has_vectors else 1, max(cycles, fetching))
    if piece == length:
        return [loop]

    count, steps, finishing = length // piece, [piece * view.strides[axis] for view in views], list[Kernel]()
    reach = list(views)
    for place, store in enumerate(loop.stores, len(loop.loads)):
        if store.fold is not None and not store.view.strides[axis]:  # each piece gets a total of its own
            kept = tuple(n if stride else 1 for n, stride in zip(loop.shape, store.view.strides))
            shape, value = (-(-length // piece), *kept), Variable((), store.view.dtype)
            totals = contiguous(shape, store.view.dtype)
            one = View(totals.buffer, 0, kept, totals.strides[1:], totals.dtype).broadcast(loop.shape)
            views[place], reach[place], steps[place] = one, totals, totals.strides[0]
            result = store.view._replace(shape=kept).broadcast(shape)
            finishing.append(Loop(shape, {value: totals}, [], [Store(value, result, store.fold)]))

    def part(length: int) -> Loop:
        cut = [_cut(view, axis, length) for view in views]
        return loop.with_views(cut[0].shape, cut)

    return [Parallel(part(piece), count, steps, part(length % piece) if length % piece else None, reach), *finishing]


def _share_product(call: Call, machine: Machine, fetching: int) -> Kernel:
    result = call.result
    left, right = (view.broadcast(result.shape[:-2] + view.shape[-2:]) for view in call.args)
    *stack, rows, columns = result.shape
    cycles = math.prod(stack) * rows * left.shape[-1] * machine.vectors(columns, right.dtype) / 2 + result.nbytes / 32
    is_stack = bool(stack) and (any(left.strides[:-2]) or math.prod(stack) * columns >= rows)
    # Each thread should read only its share of the larger operand.
    if is_stack and max(stack) >= 2:
        axis, unit, moving = stack.index(max(stack)), 1, (True, True, True)
    elif columns > 2 * rows:
        axis, unit, moving = len(stack) + 1, machine.tile_columns(result.dtype), (False, True, True)
    else:
        axis, unit, moving = len(stack), machine.tile_rows(rows, columns, result.dtype), (True, False, True)
    length = result.shape[axis]
    piece = _piece_length(length, unit, max(cycles, fetching))
    if piece == length:
        return call

    def part(length: int) -> Call:
        a, b, c = (_cut(view, axis, length) if moves else view for view, moves in zip((left, right, result), moving))
        return Call(call.op, [a, b], c)

    steps = [piece * view.strides[axis] * moves for view, moves in zip((left, right, result), moving)]
    return Parallel(part(piece), length // piece, steps, part(length % piece) if length % piece else None, call.views())
