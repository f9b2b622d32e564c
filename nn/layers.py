"""Dense layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

import autograd_lite as ag

from .module import Module, Parameter

ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "relu": ag.relu,
    "tanh": np.tanh,
    "sigmoid": ag.sigmoid,
    "softplus": ag.softplus,
}


class Linear(Module):
    """x @ weight.T + bias. Both start uniform within 1 / sqrt(in_features) of zero.

    `rng` is a seed or a NumPy Generator.

    >>> layer = nn.Linear(3, 2, rng=0)
    >>> layer.weight.shape, layer(np.ones((5, 3))).shape
    ((2, 3), (5, 2))
    """

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, dtype: Any = np.float64, rng: Any = None
    ) -> None:
        if min(in_features, out_features) < 1:
            raise ValueError(f"A layer needs at least one input and one output, not {in_features} and {out_features}.")
        self.in_features, self.out_features = in_features, out_features
        uniform, bound = np.random.default_rng(rng).uniform, 1 / math.sqrt(in_features)
        self.weight = Parameter(uniform(-bound, bound, (out_features, in_features)), "weight", dtype=dtype)
        self.bias = Parameter(uniform(-bound, bound, out_features), "bias", dtype=dtype) if bias else None

    def forward(self, x: Any) -> Any:
        return ag.asarray(x) @ self.weight.T if self.bias is None else ag.affine(x, self.weight, self.bias)

    def __repr__(self) -> str:
        return f"Linear({self.in_features}, {self.out_features}{', bias=False' if self.bias is None else ''})"


class MLP(Module):
    """Linear layers of the widths in `nouts`, with an activation after each but the last.

    `activation` is "relu", "tanh", "sigmoid", "softplus" or a function.

    >>> model = nn.MLP(2, [16, 3], activation="tanh", rng=0)
    >>> model, model(np.ones((5, 2))).shape
    (MLP(2, [16, 3], activation='tanh'), (5, 3))
    """

    def __init__(
        self,
        nin: int,
        nouts: Sequence[int],
        activation: str | Callable[[Any], Any] = "relu",
        *,
        dtype: Any = np.float64,
        rng: Any = None,
    ) -> None:
        if not callable(activation) and activation not in ACTIVATIONS:
            raise ValueError(f"Unknown activation {activation!r}. Use a function, or one of {', '.join(ACTIVATIONS)}.")
        if not np.iterable(nouts) or not len(nouts):
            raise ValueError(f"nouts must list the width of each layer, as in [16, 1], but is {nouts!r}.")
        self.activation = activation if callable(activation) else ACTIVATIONS[activation]
        rng = np.random.default_rng(rng)
        self.layers = [Linear(*widths, dtype=dtype, rng=rng) for widths in pairwise([nin, *nouts])]
        for path, parameter in self.named_parameters():
            parameter.label = path

    def forward(self, x: Any) -> Any:
        for layer in self.layers[:-1]:
            x = self.activation(layer(x))
        return self.layers[-1](x)

    def __repr__(self) -> str:
        widths = [layer.out_features for layer in self.layers]
        name = getattr(self.activation, "__name__", self.activation)
        return f"MLP({self.layers[0].in_features}, {widths}, activation={name!r})"
