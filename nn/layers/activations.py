"""Activations, as functions and as modules. At a kink each has the slope that PyTorch gives it.

`inplace` is accepted and ignored: the result is always new.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import autograd_lite as ag

from ..arguments import as_floats, check_counts
from ..module import Module
from ..parameter import Parameter


def relu(input: Any, inplace: bool = False) -> Any:
    """max(x, 0).

    >>> nn.relu([-1.0, 2.0])
    array([0., 2.])
    """
    return ag.relu(input)


def tanh(input: Any) -> Any:
    """The hyperbolic tangent.

    >>> nn.tanh([0.0, np.inf])
    array([0., 1.])
    """
    return np.tanh(as_floats(input))


def sigmoid(input: Any) -> Any:
    """1 / (1 + exp(-x)).

    >>> nn.sigmoid([0.0, 1000.0])
    array([0.5, 1. ])
    """
    return ag.sigmoid(input)


def logsigmoid(input: Any) -> Any:
    """log(sigmoid(x)), finite even where the sigmoid rounds to 0.

    >>> nn.logsigmoid([-1000.0])
    array([-1000.])
    """
    return ag.log_sigmoid(input)


def gelu(input: Any, approximate: str = "none") -> Any:
    """x times the normal distribution's cumulative probability at x, or with "tanh" the usual approximation.

    >>> nn.gelu([0.0, 100.0])
    array([  0., 100.])
    """
    return ag.gelu(input, approximate)


def leaky_relu(input: Any, negative_slope: Any = 0.01, inplace: bool = False) -> Any:
    """x where it is positive, and negative_slope × x elsewhere.

    >>> nn.leaky_relu([-1.0, 2.0])
    array([-0.01,  2.  ])
    """
    x = as_floats(input)
    return np.where(x > 0, x, negative_slope * x)


def hardtanh(input: Any, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Any:
    """x, clipped.

    >>> nn.hardtanh([-3.0, 0.5])
    array([-1. ,  0.5])
    """
    if min_val > max_val:
        raise ValueError(f"min_val must not be above max_val, but they are {min_val} and {max_val}.")
    x = as_floats(input)
    return np.where(x <= min_val, min_val, np.where(x >= max_val, max_val, x))


def relu6(input: Any, inplace: bool = False) -> Any:
    """x, clipped to 0 and 6.

    >>> nn.relu6([-1.0, 7.0])
    array([0., 6.])
    """
    return hardtanh(input, 0.0, 6.0)


def hardsigmoid(input: Any, inplace: bool = False) -> Any:
    """relu6(x + 3) / 6.

    >>> nn.hardsigmoid([0.0, 3.0])
    array([0.5, 1. ])
    """
    return relu6(as_floats(input) + 3) / 6


def hardswish(input: Any, inplace: bool = False) -> Any:
    """x × hardsigmoid(x).

    >>> nn.hardswish([1.5, 4.0])
    array([1.125, 4.   ])
    """
    return as_floats(input) * hardsigmoid(input)


def elu(input: Any, alpha: float = 1.0, inplace: bool = False) -> Any:
    """x where it is positive, and alpha × (exp(x) - 1) elsewhere.

    >>> nn.elu([-np.inf, 2.0])
    array([-1.,  2.])
    """
    x = as_floats(input)
    positive = x > 0
    return np.where(positive, x, alpha * np.expm1(np.where(positive, 0.0, x)))


def selu(input: Any, inplace: bool = False) -> Any:
    """The scaled elu that keeps mean 0 and variance 1 (Klambauer et al., 2017).

    >>> nn.selu([1.0]).round(4)
    array([1.0507])
    """
    return 1.0507009873554805 * elu(input, 1.6732632423543772)


def silu(input: Any, inplace: bool = False) -> Any:
    """x × sigmoid(x).

    >>> nn.silu([0.0, 100.0])
    array([  0., 100.])
    """
    return ag.silu(input)


def softplus(input: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    """log(1 + exp(beta × x)) / beta, and x itself where beta × x is above the threshold.

    >>> nn.softplus([0.0, 30.0]).round(4)
    array([ 0.6931, 30.    ])
    """
    x = as_floats(input)
    scaled = beta * x
    return np.where(scaled > threshold, x, ag.softplus(scaled) / beta)


def softsign(input: Any) -> Any:
    """x / (1 + |x|).

    >>> nn.softsign([-1.0, 3.0])
    array([-0.5 ,  0.75])
    """
    x = as_floats(input)
    return x / (1 + np.abs(x))


def mish(input: Any, inplace: bool = False) -> Any:
    """x × tanh(softplus(x)).

    >>> nn.mish([0.0, 30.0])
    array([ 0., 30.])
    """
    x = as_floats(input)
    return x * np.tanh(ag.softplus(x))


def glu(input: Any, dim: int = -1) -> Any:
    """The first half along `dim`, times the sigmoid of the second.

    >>> nn.glu([4.0, 0.0])
    array([2.])
    """
    values, gates = np.split(as_floats(input), 2, dim)
    return values * ag.sigmoid(gates)


def _class_axis(x: Any, dim: int | None) -> int:
    """PyTorch guesses the first axis of three, which is rarely meant, so beyond two there is no guess."""
    if dim is None and np.ndim(x) > 2:
        raise ValueError(f"Say along which axis of shape {np.shape(x)} the softmax goes, as in dim=-1.")
    return -1 if dim is None else dim


def softmax(input: Any, dim: int | None = None) -> Any:
    """exp(x), scaled to sum to 1 along `dim`, which a vector or a matrix may leave out for the last.

    >>> nn.softmax([[1.0, 1.0]], dim=1)
    array([[0.5, 0.5]])
    """
    return ag.softmax(input, _class_axis(input, dim))


def log_softmax(input: Any, dim: int | None = None) -> Any:
    """log(softmax(x)), finite even where the softmax rounds to 0.

    >>> nn.log_softmax([0.0, -1000.0], dim=0)
    array([    0., -1000.])
    """
    return ag.log_softmax(input, _class_axis(input, dim))


BY_NAME: dict[str, Callable[[Any], Any]] = {
    "relu": ag.relu,
    "tanh": np.tanh,
    "sigmoid": ag.sigmoid,
    "softplus": ag.softplus,
    "gelu": ag.gelu,
    "silu": ag.silu,
    "elu": elu,
    "selu": selu,
    "mish": mish,
    "leaky_relu": leaky_relu,
}


def as_function(activation: str | Callable[[Any], Any]) -> Callable[[Any], Any]:
    if isinstance(activation, type):
        raise TypeError(f"The activation must be a name, a function or a module. Write {activation.__name__}().")
    if not callable(activation) and activation not in BY_NAME:
        raise ValueError(f"Unknown activation {activation!r}. Use a function, or one of {', '.join(BY_NAME)}.")
    return activation if callable(activation) else BY_NAME[activation]


class _Fixed(Module):
    """An activation with no settings."""

    function: Any

    def __init__(self, inplace: bool = False) -> None:
        pass

    def forward(self, input: Any) -> Any:
        return type(self).function(input)


class ReLU(_Fixed):
    """`nn.relu` as a module.

    >>> nn.ReLU()([-1.0, 2.0])
    array([0., 2.])
    """

    function = ag.relu


class ReLU6(_Fixed):
    """`nn.relu6` as a module.

    >>> nn.ReLU6()([7.0])
    array([6.])
    """

    function = relu6


class Tanh(_Fixed):
    """`nn.tanh` as a module.

    >>> nn.Tanh()([0.0])
    array([0.])
    """

    function = tanh


class Sigmoid(_Fixed):
    """`nn.sigmoid` as a module.

    >>> nn.Sigmoid()([0.0])
    array([0.5])
    """

    function = ag.sigmoid


class LogSigmoid(_Fixed):
    """`nn.logsigmoid` as a module.

    >>> nn.LogSigmoid()([-1000.0])
    array([-1000.])
    """

    function = ag.log_sigmoid


class SiLU(_Fixed):
    """`nn.silu` as a module.

    >>> nn.SiLU()([100.0])
    array([100.])
    """

    function = ag.silu


class SELU(_Fixed):
    """`nn.selu` as a module.

    >>> nn.SELU()([0.0])
    array([0.])
    """

    function = selu


class Mish(_Fixed):
    """`nn.mish` as a module.

    >>> nn.Mish()([30.0])
    array([30.])
    """

    function = mish


class Softsign(_Fixed):
    """`nn.softsign` as a module.

    >>> nn.Softsign()([1.0])
    array([0.5])
    """

    function = softsign


class Hardsigmoid(_Fixed):
    """`nn.hardsigmoid` as a module.

    >>> nn.Hardsigmoid()([0.0])
    array([0.5])
    """

    function = hardsigmoid


class Hardswish(_Fixed):
    """`nn.hardswish` as a module.

    >>> nn.Hardswish()([4.0])
    array([4.])
    """

    function = hardswish


class LeakyReLU(Module):
    """`nn.leaky_relu` as a module.

    >>> nn.LeakyReLU(0.5)([-1.0])
    array([-0.5])
    """

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = negative_slope

    def forward(self, input: Any) -> Any:
        return leaky_relu(input, self.negative_slope)


class ELU(Module):
    """`nn.elu` as a module.

    >>> nn.ELU()([-np.inf])
    array([-1.])
    """

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha = alpha

    def forward(self, input: Any) -> Any:
        return elu(input, self.alpha)


class GELU(Module):
    """`nn.gelu` as a module.

    >>> nn.GELU()([100.0])
    array([100.])
    """

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, input: Any) -> Any:
        return ag.gelu(input, self.approximate)


class Hardtanh(Module):
    """`nn.hardtanh` as a module.

    >>> nn.Hardtanh()([3.0])
    array([1.])
    """

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        self.min_val, self.max_val = min_val, max_val

    def forward(self, input: Any) -> Any:
        return hardtanh(input, self.min_val, self.max_val)


class Softplus(Module):
    """`nn.softplus` as a module.

    >>> nn.Softplus()([30.0])
    array([30.])
    """

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self.beta, self.threshold = beta, threshold

    def forward(self, input: Any) -> Any:
        return softplus(input, self.beta, self.threshold)


class GLU(Module):
    """`nn.glu` as a module.

    >>> nn.GLU()([4.0, 0.0])
    array([2.])
    """

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, input: Any) -> Any:
        return glu(input, self.dim)


class Softmax(Module):
    """`nn.softmax` as a module.

    >>> nn.Softmax(dim=0)([1.0, 1.0])
    array([0.5, 0.5])
    """

    def __init__(self, dim: int | None = None) -> None:
        self.dim = dim

    def forward(self, input: Any) -> Any:
        return softmax(input, self.dim)


class LogSoftmax(Module):
    """`nn.log_softmax` as a module.

    >>> nn.LogSoftmax(dim=0)([5.0])
    array([0.])
    """

    def __init__(self, dim: int | None = None) -> None:
        self.dim = dim

    def forward(self, input: Any) -> Any:
        return log_softmax(input, self.dim)


class PReLU(Module):
    """`nn.leaky_relu` with a trained slope: one for all, or one for each channel along axis 1.

    >>> nn.PReLU()([-4.0])
    Value(data=[-1.])
    """

    def __init__(self, num_parameters: int = 1, init: float = 0.25, *, dtype: Any = np.float64) -> None:
        check_counts(num_parameters=num_parameters)
        self.num_parameters = num_parameters
        self.weight = Parameter(np.full(num_parameters, init), dtype=dtype)

    def forward(self, input: Any) -> Any:
        x = as_floats(input, self.weight)
        if self.num_parameters > 1 and x.shape[1:2] != (self.num_parameters,):
            raise ValueError(f"PReLU needs {self.num_parameters} channels along axis 1, but got shape {x.shape}.")
        return leaky_relu(x, self.weight.reshape((-1, *[1] * (x.ndim - 2)) if x.ndim else ()))
