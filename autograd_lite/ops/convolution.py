"""Convolution, as one matrix product of the kernels with all patches of an image.

    image    (groups, channels, *space, batch)
    kernels  (groups, outputs, channels, *size)
    result   (groups, outputs, *places, batch)

Any two of these give the third, by an op that is linear in each. So the rules of each op are the other two.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from .indexing import ALL, embed, subscript
from .op import Array, Op, Shape, define
from .shapes import as_shape, reshape, transpose
from .windows import overlap_add, windows


class Geometry(NamedTuple):
    """Along each axis, place p and tap i of a kernel meet element `p * stride + i * dilation - margin` of the image.

    Beyond the image there are zeros.
    """

    space: Shape
    places: Shape
    size: Shape
    stride: Shape
    dilation: Shape
    margin: Shape

    @property
    def spans(self) -> Shape:
        """The lengths of the padded image, as far as any window reaches."""
        return tuple([(p - 1) * s + (k - 1) * d + 1 for p, k, s, d in zip(*self[1:5])])

    def overlap(self) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
        """The part that the image and the padded image have in common: as an index of the one, and of the other."""
        in_image, in_padded = [ALL, ALL], [ALL, ALL]
        for length, margin, span in zip(self.space, self.margin, self.spans):
            start = max(-margin, 0)
            stop = max(start, min(length, span - margin))
            in_image.append(slice(start, stop))
            in_padded.append(slice(start + margin, stop + margin))
        return tuple(in_image), tuple(in_padded)

    @property
    def sliding(self) -> dict[str, Shape]:
        axis = tuple(range(2, 2 + len(self.size)))
        return {"axis": axis, "size": self.size, "stride": self.stride, "dilation": self.dilation}


def _moved(x: Array, source: tuple[slice, ...], target: tuple[slice, ...], space: Shape) -> Array:
    """Zeros over this space, with `x[source]` at `target`."""
    part, shape = subscript(x, key=source), (*x.shape[:2], *space, x.shape[-1])
    return part if part.shape == shape else embed(part, keys=(target,), shape=shape)


def _matrices(x: Array, row_axes: int) -> Array:
    return reshape(x, shape=(len(x), math.prod(x.shape[1 : 1 + row_axes]), math.prod(x.shape[1 + row_axes :])))


def _patches(image: Array, geometry: Geometry) -> Array:
    """For each group, a matrix with a row for each channel and tap, and a column for each place and example."""
    slid = windows(_moved(image, *geometry.overlap(), geometry.spans), **geometry.sliding)
    taps_first = transpose(slid, axes=(0, 1, *range(image.ndim, slid.ndim), *range(2, image.ndim)))
    return _matrices(taps_first, 1 + len(geometry.size))


def _convolve(image: Array, kernels: Array, geometry: Geometry) -> Array:
    result = _matrices(kernels, 1) @ _patches(image, geometry)
    return reshape(result, shape=(*kernels.shape[:2], *geometry.places, image.shape[-1]))


def _spread(result: Array, kernels: Array, geometry: Geometry) -> Array:
    groups, channels, batch, axes = len(result), kernels.shape[2], result.shape[-1], len(geometry.size)
    patches = np.swapaxes(_matrices(kernels, 1), 1, 2) @ _matrices(result, 1)
    patches = reshape(patches, shape=(groups, channels, *geometry.size, *geometry.places, batch))
    slid = transpose(patches, axes=(0, 1, *range(2 + axes, patches.ndim), *range(2, 2 + axes)))
    padded = overlap_add(slid, (groups, channels, *geometry.spans, batch), **geometry.sliding)
    return _moved(padded, *geometry.overlap()[::-1], geometry.space)


def _match(image: Array, result: Array, geometry: Geometry) -> Array:
    kernels = _matrices(result, 1) @ np.swapaxes(_patches(image, geometry), 1, 2)
    return reshape(kernels, shape=(*result.shape[:2], image.shape[1], *geometry.size))


convolution: Op = define(
    "convolution",
    _convolve,
    lambda g, out, image, kernels, geometry: transposed_convolution(g, kernels, geometry=geometry),
    lambda g, out, image, kernels, geometry: kernel_gradient(image, g, geometry=geometry),
    reads=("kernels", "image"),
    composite=True,
    selects=True,
)
transposed_convolution: Op = define(
    "transposed_convolution",
    _spread,
    lambda g, out, result, kernels, geometry: convolution(g, kernels, geometry=geometry),
    lambda g, out, result, kernels, geometry: kernel_gradient(g, result, geometry=geometry),
    reads=("kernels", "result"),
    composite=True,
    selects=True,
)
kernel_gradient: Op = define(
    "kernel_gradient",
    _match,
    lambda g, out, image, result, geometry: transposed_convolution(result, g, geometry=geometry),
    lambda g, out, image, result, geometry: convolution(image, g, geometry=geometry),
    reads=("result", "image"),
    composite=True,
    selects=True,
)


def convolve(x: Array, kernels: Array, stride: Any, dilation: Any, margins: Any, transposed_to: Any) -> Array:
    size, is_transposed = kernels.shape[3:], transposed_to is not None
    if not size or x.ndim != kernels.ndim or x.shape[:2] != (len(kernels), kernels.shape[1 if is_transposed else 2]):
        raise ValueError(
            f"An array of shape {x.shape} does not fit kernels of shape {kernels.shape}. "
            "They must be (groups, channels, *space, batch) and (groups, outputs, channels, *size)."
        )
    stride, dilation = (as_shape(each) * (1 if np.iterable(each) else len(size)) for each in (stride, dilation))
    space, margins = as_shape(transposed_to) if is_transposed else x.shape[2:-1], margins or [(0, 0)] * len(size)
    if {len(size)} != set(map(len, (space, stride, dilation, margins))) or min(size + stride + dilation) < 1:
        raise ValueError(f"Kernels of size {size} need a positive stride, a dilation and margins for each axis.")
    padded = tuple([before + length + after for length, (before, after) in zip(space, margins)])
    spans = tuple([gap * (length - 1) + 1 for length, gap in zip(size, dilation)])
    places = tuple([(length - span) // step + 1 for length, span, step in zip(padded, spans, stride)])
    if min(places) < 1:
        raise ValueError(f"The kernel spans {spans}, but the padded input is only {padded}. Pad more, or pool less.")
    if is_transposed and places != x.shape[2:-1]:
        raise ValueError(f"An image of {space} gives {places} places, not {x.shape[2:-1]}. Check transposed_to.")
    geometry = Geometry(space, places, size, stride, dilation, tuple([before for before, _ in margins]))
    return (transposed_convolution if is_transposed else convolution)(x, kernels, geometry=geometry)
