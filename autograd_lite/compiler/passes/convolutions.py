"""Convolutions that read their patches where they lie in the image, so that no copy is made for each tap.

Each becomes a CONTRACTION: a matrix product whose sum runs over several axes, here the channels and the taps. Its
vectors run along the batch, and on along the last axis of space if the stride there is 1.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from ...ops import arithmetic, reductions, windows
from ...ops.convolution import Geometry, convolution, kernel_gradient, transposed_convolution
from ...ops.op import Array, Op, Shape
from ..ir import CONTRACTION, Variable
from .buffers import View, merged_axes
from .kernels import Call
from .layout import Layout
from .regions import Region, region_of, slab, whole
from .rewrites import Rewriter

OPS = (convolution, transposed_convolution, kernel_gradient)
CONVOLVE = Op("convolve", np.convolve)  # of a padded image
MATCH = Op("match", np.convolve)  # a kernel gradient for each stretch of places: (groups, stretches, *size, in, out)

_LANES = 16  # the most that any machine has, so that all record the same
_LONGEST_SUM = 2048
_FEWEST_IN_A_TILE = 8  # outputs, for the vectors of a kernel gradient


def has_kernel(op: Op, args: Sequence[Array], geometry: Geometry) -> bool:
    """If not, the recording takes the ops that it is made of."""
    a, b = args
    is_unstrided = op is transposed_convolution or geometry.stride[-1] == 1
    run = a.shape[-1] * (geometry.places[-1] if is_unstrided else 1)
    fills_vectors = run >= 0.7 * _LANES * math.ceil(run / _LANES)
    return fills_vectors and bool(a.size and b.size) and a.dtype == b.dtype and a.dtype.kind == "f"


def lower(rewriter: Rewriter, step: Variable, a: Variable, b: Variable) -> Variable:
    geometry: Geometry = step.params["geometry"]
    if step.op is convolution:
        return _convolve(rewriter, _padded(rewriter, a, geometry), b, geometry)
    if step.op is transposed_convolution:
        return _spread(rewriter, a, b, geometry, step.shape)
    return _match(rewriter, _padded(rewriter, a, geometry), b, geometry, step.shape)


def _padded(rewriter: Rewriter, image: Variable, geometry: Geometry) -> Variable:
    source, target = geometry.overlap()
    part, shape = (
        rewriter.slice(image, region_of(source, image.shape)),
        (*image.shape[:2], *geometry.spans, image.shape[-1]),
    )
    return rewriter.embed([part], [region_of(target, shape)], shape, image.dtype)


def _convolve(rewriter: Rewriter, padded: Variable, kernels: Variable, geometry: Geometry) -> Variable:
    shape = (*kernels.shape[:2], *geometry.places, padded.shape[-1])
    return rewriter.make(CONVOLVE, [padded, kernels], shape, padded.dtype, geometry=geometry)


def _spread(rewriter: Rewriter, result: Variable, kernels: Variable, geometry: Geometry, shape: Shape) -> Variable:
    """Every stride-th element of the image meets the same taps. So each such phase is a convolution with stride 1."""
    phases = [list(filter(None, (_phase(first, *axis) for first in range(axis[3])))) for axis in zip(*geometry)]
    if not all(phases):
        return rewriter.zeros(shape, result.dtype)
    # One padded array serves them all.
    starts = [min(reads.start for _, _, reads in each) for each in phases]
    spans = tuple([max(reads.stop for _, _, reads in each) - start for each, start in zip(phases, starts)])
    ones = (1,) * len(spans)
    padded = _padded(rewriter, result, Geometry(geometry.places, spans, ones, ones, ones, tuple([-s for s in starts])))
    swapped = rewriter.transpose(kernels, (0, 2, 1, *range(3, kernels.ndim)))
    dilation = tuple([gap // math.gcd(gap, step) for gap, step in zip(geometry.dilation, geometry.stride)])

    parts, regions = [], []
    for phase in product(*phases):
        elements, taps, reads = zip(*phase)
        window = _inside(padded.shape, [range(r.start - s, r.stop - s) for r, s in zip(reads, starts)])
        own = Geometry((), tuple(map(len, elements)), tuple(map(len, taps)), ones, dilation, ())
        flipped = rewriter.slice(swapped, (*whole(swapped.shape[:3]), *taps))
        parts.append(_convolve(rewriter, rewriter.slice(padded, window), flipped, own))
        regions.append(_inside(shape, elements))
    return rewriter.embed(parts, regions, shape, result.dtype)


def _phase(
    first: int, space: int, places: int, size: int, stride: int, dilation: int, margin: int
) -> tuple[range, range, range] | None:
    """Along one axis: the elements of the image, their taps from last to first, and the places that they read."""
    elements = range(first, space, stride)
    taps = [tap for tap in range(size) if (first + margin - tap * dilation) % stride == 0]
    if not (elements and taps):
        return None
    lowest, highest = ((first + margin - tap * dilation) // stride for tap in (taps[-1], taps[0]))
    step = stride // math.gcd(stride, dilation)
    return elements, range(taps[-1], taps[0] - 1, -step), range(lowest, highest + len(elements))


def _inside(shape: Shape, space: Sequence[range]) -> Region:
    return (*whole(shape[:2]), *space, range(shape[-1]))


def _match(rewriter: Rewriter, padded: Variable, result: Variable, geometry: Geometry, shape: Shape) -> Variable:
    groups, outputs, channels, *size = shape
    axes, dtype = len(size), result.dtype
    if outputs < _FEWEST_IN_A_TILE:  # as in a depthwise convolution: then the vectors run along the sum
        slid_shape = (groups, channels, *result.shape[2:], *size)
        slid = rewriter.make(windows.windows, [padded], slid_shape, dtype, **geometry.sliding)
        slid = rewriter.transpose(slid, (0, 1, *range(padded.ndim, slid.ndim), *range(2, padded.ndim)))
        patches = rewriter.reshape(slid, (groups, 1, *slid.shape[1:]))
        weights = rewriter.reshape(result, (groups, outputs, *[1] * (1 + axes), *result.shape[2:]))
        terms = rewriter.elementwise(arithmetic.multiply, [patches, weights], dtype)
        return rewriter.reshape(rewriter.reduction(reductions.total, terms, tuple(range(3 + axes, terms.ndim))), shape)

    # A long sum is cut along the first axis of space, which keeps its digits, and lets threads share it.
    length, sums = geometry.places[0], []
    stretch = min(length, max(1, _LONGEST_SUM // math.prod(result.shape[3:])))
    for rows in filter(None, (range(length - length % stretch), range(length - length % stretch, length))):
        image = rewriter.slice(padded, slab(padded.shape, 2, range(rows.start * geometry.stride[0], padded.shape[2])))
        args, count = [image, rewriter.slice(result, slab(result.shape, 2, rows))], -(-len(rows) // stretch)
        matched = rewriter.make(MATCH, args, (groups, count, *size, channels, outputs), dtype, geometry=geometry)
        sums.append(rewriter.reduction(reductions.total, matched, (1,)))
    total = rewriter.reshape(rewriter.combine(arithmetic.add, sums), (groups, *size, channels, outputs))
    return rewriter.transpose(total, (0, 2 + axes, 1 + axes, *range(1, 1 + axes)))


def add_contraction(layout: Layout, step: Variable, image: View, other: View) -> None:
    """The kernel for a CONVOLVE or a MATCH. Each axis below is a length, and its stride in the three views."""
    geometry: Geometry = step.params["geometry"]
    image = image if image.is_dense and image.order == tuple(range(len(image.shape))) else layout.in_order(image)
    group, channel, *space, example = image.strides
    taps = [stride * gap for stride, gap in zip(space, geometry.dilation)]
    places = [*(stride * step for stride, step in zip(space, geometry.stride)), example]
    target = layout.new(step)
    if step.op is CONVOLVE:
        views = other, image, target
        *outer, columns = _merged(target.shape[2:], [0] * len(places), places, target.strides[2:]) or [(1, 0, 0, 0)]
        summed = zip(other.shape[2:], other.strides[2:], [channel, *taps], [0] * len(places))
        axes: list[tuple[int, ...]] = [(target.shape[0], other.strides[0], group, target.strides[0])]
        axes += [*outer, *summed, (target.shape[1], other.strides[1], 0, target.strides[1]), columns]
    else:
        other = layout.in_order(other, (0, *range(2, len(other.shape)), 1))
        views, count = (image, other, target), target.shape[1]
        stretch = other.shape[2] // count
        summed_shape, nowhere = (stretch, *other.shape[3:]), [0] * len(places)
        axes = [(target.shape[0], group, other.strides[0], target.strides[0])]
        axes += [(count, stretch * places[0], stretch * other.strides[2], target.strides[1])]
        # A tile's rows are the channels, or if those are fewer, the taps along the last axis.
        *others, rows = [
            *zip(geometry.size, taps, nowhere, target.strides[2:]),
            (target.shape[-2], channel, 0, target.strides[-2]),
        ]
        if rows[0] < others[-1][0]:
            rows, others[-1] = others[-1], rows
        axes += [*others, *_merged(summed_shape, places, other.strides[2:], nowhere), rows]
        axes += [(target.shape[-1], 0, other.strides[1], target.strides[-1])]
    shape, *strides = zip(*axes)
    left, right, result = (view._replace(shape=shape, strides=each) for view, each in zip(views, strides))
    layout.kernels.append(Call(CONTRACTION, [left, right], result))


def _merged(shape: Shape, *strides: Sequence[int]) -> list[tuple[int, ...]]:
    return [(axis.length, *axis.strides) for axis in merged_axes(shape, strides)]
