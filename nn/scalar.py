"""Networks with one Value for each number, small enough to draw whole. They have micrograd's interface.

>>> from nn.scalar import MLP
>>> model = MLP(2, [3, 1], rng=0)
>>> model
MLP of [Layer of [ReLUNeuron(2), ReLUNeuron(2), ReLUNeuron(2)], Layer of [LinearNeuron(3)]]
>>> model([1.0, -2.0]).backward()
>>> len(model.parameters()), model.layers[1].neurons[0].b.grad
(13, 1.0)
"""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

import autograd_lite as ag

from . import module
from .arguments import check_counts
from .layers.activations import as_function
from .layers.basic import layer_widths

__all__ = ["MLP", "Layer", "Module", "Neuron"]

Activation = str | Callable[[Any], Any]


class Module(module.Module):
    """An `nn.Module` that takes one example at a time, and whose parameters are all the leaf Values that it holds."""

    def _own_parameters(self, parts: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
        others = [id(buffer) for buffer in Module.buffers(self, recurse=False)] if self._buffers else ()
        return [
            (name, part)
            for name, part in parts
            if isinstance(part, ag.Value) and part.is_leaf and id(part) not in others
            if not isinstance(part, ag.RandomStream)
        ]


class Neuron(Module):
    """activation(b + w · x), or just the sum if not `nonlin`. Weights start uniform in (-1, 1), and the bias at 0.

    `rng` is a seed or a NumPy Generator. Without one, weights come from Python's `random`, as micrograd's do.
    """

    def __init__(self, nin: int, nonlin: bool = True, *, activation: Activation = "relu", rng: Any = None) -> None:
        check_counts(nin=nin)
        uniform = random.uniform if rng is None else np.random.default_rng(rng).uniform
        self.w = [ag.Value(uniform(-1, 1)) for _ in range(nin)]
        self.b = ag.Value(0.0)
        self.nonlin, self.activation = nonlin, as_function(activation)

    def forward(self, x: Iterable[Any]) -> Any:
        x = x if type(x) is list else list(x) if np.iterable(x) else [x]  # a layer of width one gives a bare Value
        if len(x) != len(self.w):
            raise ValueError(f"This neuron takes {len(self.w)} inputs, but got {len(x)}. Pass one example at a time.")
        total = self.b
        for weight, input in zip(self.w, x):
            total = total + weight * input
        return self.activation(total) if self.nonlin else total

    def __repr__(self) -> str:
        name = getattr(self.activation, "__name__", type(self.activation).__name__).title().replace("Relu", "ReLU")
        return f"{name if self.nonlin else 'Linear'}Neuron({len(self.w)})"


class Layer(Module):
    """`nout` neurons on the same inputs. It gives a list of their outputs, or the only one. Keywords go to `Neuron`."""

    def __init__(self, nin: int, nout: int, *, rng: Any = None, **kwargs: Any) -> None:
        check_counts(nout=nout)
        rng = None if rng is None else np.random.default_rng(rng)
        self.neurons = [Neuron(nin, rng=rng, **kwargs) for _ in range(nout)]

    def forward(self, x: Iterable[Any]) -> Any:
        inputs = list(x) if np.iterable(x) else [x]
        outputs = [neuron(inputs) for neuron in self.neurons]
        return outputs[0] if len(outputs) == 1 else outputs

    def __repr__(self) -> str:
        return f"Layer of {self.neurons}"


class MLP(Module):
    """Layers of the widths in `nouts`. The last has `output_activation`, which is none by default."""

    def __init__(
        self,
        nin: int,
        nouts: Sequence[int],
        activation: Activation = "relu",
        *,
        output_activation: Activation | None = None,
        rng: Any = None,
    ) -> None:
        rng = None if rng is None else np.random.default_rng(rng)
        *hidden, last = layer_widths(nin, nouts)
        self.layers = [Layer(*widths, activation=activation, rng=rng) for widths in hidden]
        nonlin = output_activation is not None
        self.layers.append(Layer(*last, nonlin=nonlin, activation=output_activation or activation, rng=rng))

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def __repr__(self) -> str:
        return f"MLP of {self.layers}"
