"""The layout in which convolution and pooling work: (channels, *space, batch).

With the batch last, every copy and sum runs over long contiguous stretches, whatever the kernel, the
stride and the number of channels. Results are handed on as transposed views, and NumPy's elementwise
functions keep that order in memory, so the next layer's transposition moves nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import autograd_lite as ag

Sizes = tuple[int, ...]
Margins = Sequence[tuple[int, int]]

_AXES = {1: "length", 2: "height, width", 3: "depth, height, width"}


def batch_last(x: Any, axes: int) -> Any:
    if x.ndim == axes + 2:
        return x.transpose(*range(1, x.ndim), 0)
    if x.ndim == axes + 1:
        return x.reshape(*x.shape, 1)
    raise ValueError(f"The input must be (batch, channels, {_AXES[axes]}), or one example, but has shape {x.shape}.")


def batch_first(y: Any, like: Any) -> Any:
    """Undoes `batch_last(like)`."""
    return y.transpose(y.ndim - 1, *range(y.ndim - 1)) if y.ndim == like.ndim else y.reshape(y.shape[:-1])


def padded(x: Any, margins: Margins, *mode: Any, **options: Any) -> Any:
    return np.pad(x, [(0, 0), *margins, (0, 0)], *mode, **options) if any(map(any, margins)) else x


def patches(x: Any, size: Sizes, stride: Sizes, dilation: Sizes) -> Any:
    """A view of shape (channels, *size, *places, batch)."""
    axes, space = len(size), x.shape[1:-1]
    spans = tuple(gap * (length - 1) + 1 for length, gap in zip(size, dilation))
    if any(span > length for span, length in zip(spans, space)):
        raise ValueError(f"The kernel spans {spans}, but the padded input is only {space}. Pad more, or pool less.")
    windows = ag.windows(x, size, stride, dilation, axis=range(1, 1 + axes))
    return windows.transpose(0, *range(x.ndim, x.ndim + axes), *range(1, x.ndim))
