"""Where only slices of an elementwise result are used, computes just those, so that they fuse with their users.

before:  t = x * x;  y = t[1:] - t[:-1]
after:   y = x[1:] * x[1:] - x[:-1] * x[:-1]
"""

from __future__ import annotations

from collections import defaultdict

from ...ops import shapes
from ...ops.op import Shape
from ..ir import REDUCTIONS, SLICE, Program, Variable, is_trivial_reshape
from ..target import cost_of
from .regions import Region, inverse, of_operand, shape_of, size_of, whole, within
from .rewrites import MOST_PIECES, Rewriter

_MOST_REPEATS = 3  # of a cheap op, for slices that overlap as x[1:] and x[:-1] do
_CHEAP = 2


def push_slices(program: Program) -> Program:
    if not any(step.op is SLICE and step.base.is_elementwise for step in program.steps):
        return program
    # Backwards, find the regions of each step that are wanted. The inner dicts are sets that keep their order.
    wanted: defaultdict[Variable, dict[Region, None]] = defaultdict(dict)
    for result in program.results():
        wanted[result][whole(result.shape)] = None
    for step in reversed(program.steps):
        if not _is_worth_slicing(step, wanted[step]):
            wanted[step] = {whole(step.shape): None}
        for region in wanted[step]:
            for arg, part in zip(step.args, _regions_read(step, region)):
                wanted[arg][part] = None

    rewriter, built = Rewriter(), dict[tuple[Variable, Region], Variable]()

    def find(x: Variable, region: Region) -> Variable:
        return built.get((x, region)) or rewriter.slice(built.get((x, whole(x.shape)), x), region)

    for step in program.steps:
        for region in wanted[step]:
            args = list(map(find, step.args, _regions_read(step, region)))
            built[step, region] = _rebuild(rewriter, step, args, shape_of(region))
    return rewriter.finish(program, lambda result: find(result, whole(result.shape)))


def _is_worth_slicing(step: Variable, regions: dict[Region, None]) -> bool:
    if step.op in (SLICE, shapes.transpose) or is_trivial_reshape(step):
        return True
    if not step.is_elementwise or whole(step.shape) in regions or len(regions) > 4 * MOST_PIECES:
        return False
    return sum(map(size_of, regions)) <= step.size * (_MOST_REPEATS if cost_of(step) <= _CHEAP else 1)


def _regions_read(step: Variable, region: Region) -> list[Region]:
    """For each argument, the region that is needed to compute this region of the step."""
    if step.op is SLICE:
        return [within(step.params["region"], region)]
    if step.op is shapes.transpose:
        return [tuple(region[axis] for axis in inverse(step.params["axes"]))]
    if is_trivial_reshape(step):
        ranges = (each for each, length in zip(region, step.shape) if length != 1)
        return [tuple(range(1) if length == 1 else next(ranges) for length in step.args[0].shape)]
    return [of_operand(region, x.shape) if step.is_elementwise else whole(x.shape) for x in step.args]


def _rebuild(rewriter: Rewriter, step: Variable, args: list[Variable], shape: Shape) -> Variable:
    assert step.op is not None
    if step.op is SLICE:
        return args[0]
    if step.op is shapes.transpose:
        return rewriter.transpose(args[0], step.params["axes"])
    if step.op is shapes.reshape:
        return rewriter.reshape(args[0], shape)
    if step.op in REDUCTIONS:
        return rewriter.reduction(step.op, args[0], step.params["axis"])
    if step.is_elementwise:
        return rewriter.elementwise(step.op, args, step.dtype)
    return rewriter.make(step.op, args, shape, step.dtype, **step.params)
