"""Dropout. Its masks come from an `ag.RandomStream`, so compiled code draws the same ones as plain code."""

from __future__ import annotations

from typing import Any

import numpy as np

import autograd_lite as ag

from ..arguments import as_floats, check_range
from ..module import Module

SHARED_STREAM = ag.RandomStream()  # for calls that bring no stream of their own


def as_stream(rng: Any) -> ag.RandomStream:
    return rng if isinstance(rng, ag.RandomStream) else ag.RandomStream(rng)


def _drop(x: Any, p: float, shape: tuple[int, ...], stream: ag.RandomStream) -> Any:
    kept = stream.uniform(shape, np.float32) >= p
    scale = 1 / (1 - p) if p < 1 else 0.0
    return x * kept * (float(scale) if type(scale) is np.float64 else scale)  # NumPy's float would widen float32


def dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False, *, rng: Any = None) -> Any:
    """Sets each element to 0 with probability `p`, and scales the rest by 1 / (1 - p).

    `rng` is an `ag.RandomStream`. Without one, the masks come from an unseeded stream that all such calls share.

    >>> sorted(set(nn.dropout(np.ones(100), rng=ag.RandomStream(0)).tolist()))
    [0.0, 2.0]
    """
    check_range("p", p, 0, 1)
    x = as_floats(input)
    return _drop(x, p, x.shape, SHARED_STREAM if rng is None else as_stream(rng)) if training and p else x


class Dropout(Module):
    """`nn.dropout` while training, with a stream of its own that `rng` seeds.

    >>> layer = nn.Dropout(0.5, rng=0)
    >>> sorted(set(layer(np.ones(100)).tolist())), layer.eval()(np.ones(2))
    ([0.0, 2.0], array([1., 1.]))
    """

    def __init__(self, p: float = 0.5, inplace: bool = False, *, rng: Any = None) -> None:
        check_range("p", p, 0, 1)
        self.p, self.stream = p, as_stream(rng)

    def forward(self, input: Any) -> Any:
        return dropout(input, self.p, self.training, rng=self.stream)


class _ChannelDropout(Dropout):
    axes: int

    def forward(self, input: Any) -> Any:
        x = as_floats(input)
        if x.ndim - self.axes not in (1, 2):
            raise ValueError(
                f"{type(self).__name__} needs {self.axes + 2} axes, or one fewer, but got shape {x.shape}."
            )
        shape = x.shape[: -self.axes] + (1,) * self.axes
        return _drop(x, self.p, shape, self.stream) if self.training and self.p else x


class Dropout1d(_ChannelDropout):
    """Drops whole channels of (batch, channels, length).

    >>> np.ptp(nn.Dropout1d(rng=0)(np.ones((1, 3, 5))), axis=2)
    array([[0., 0., 0.]])
    """

    axes = 1


class Dropout2d(_ChannelDropout):
    """Drops whole channels of (batch, channels, height, width).

    >>> np.ptp(nn.Dropout2d(rng=0)(np.ones((1, 3, 5, 5))), axis=(2, 3))
    array([[0., 0., 0.]])
    """

    axes = 2
