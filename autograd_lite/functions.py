"""The functions that NumPy lacks. Each takes Values, and gives plain NumPy for plain NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import ndarray

from .engine.value import Value
from .ops import activations, logspace, products
from .ops.functions import as_operand
from .ops.op import Array, Box, dtype_of
from .ops.reductions import axes_of


def _real(x: Any) -> Array:
    if isinstance(x, Value):
        return x
    x = as_operand(x)
    return x if dtype_of(x).kind == "f" else x * 1.0


def array(data: Any, dtype: Any = None) -> Value:
    """A constant Value that can be assigned into. Gradients still flow to any Values inside `data`.

    >>> x = Value(3.0)
    >>> ag.array([x * x, x]).sum().backward()
    >>> x.grad
    7.0
    """
    data = as_operand(data)
    return Value(data, requires_grad=getattr(data, "requires_grad", False), dtype=dtype)


def zeros(shape: Any, dtype: Any = np.float64) -> Value:
    """A constant Value of zeros. Unlike np.zeros, it keeps the gradients of what is assigned into it.

    >>> x, z = Value(3.0), ag.zeros(2)
    >>> z[0] = x * x
    >>> z.sum().backward()
    >>> x.grad
    6.0
    """
    return array(np.zeros(shape), dtype)


def ones(shape: Any, dtype: Any = np.float64) -> Value:
    """A constant Value of ones.

    >>> ag.ones(2)
    Value(data=[1., 1.], requires_grad=False)
    """
    return array(np.ones(shape), dtype)


def relu(x: Any) -> Any:
    """max(x, 0), with slope 0 at 0. NaN stays NaN.

    >>> ag.relu([-1.0, 2.0])
    array([0., 2.])
    """
    return activations.relu(_real(x))


def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(-x)).

    >>> ag.sigmoid([-1000.0, 0.0])
    array([0. , 0.5])
    """
    return activations.sigmoid(_real(x))


def softplus(x: Any) -> Any:
    """log(1 + exp(x)), without overflow.

    >>> ag.softplus([-1000.0, 1000.0])
    array([   0., 1000.])
    """
    return activations.softplus(_real(x))


def softmax(x: Any, axis: Any = -1) -> Any:
    """exp(x), scaled to sum to 1 along `axis`.

    >>> ag.softmax([1e17, 1e17, -np.inf])
    array([0.5, 0.5, 0. ])
    """
    x = _real(x)
    return logspace.softmax(x, axis=axes_of(x, axis))


def log_softmax(x: Any, axis: Any = -1) -> Any:
    """log(softmax(x)), finite even where the softmax rounds to 0.

    >>> ag.log_softmax([0.0, -1000.0])
    array([    0., -1000.])
    """
    x = _real(x)
    return logspace.log_softmax(x, axis=axes_of(x, axis))


def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    """log(sum(exp(x))) over `axis`, without overflow.

    >>> print(ag.logsumexp([-np.inf, 2000.0]))
    2000.0
    """
    x = _real(x)
    return logspace.logsumexp(x, axis=axes_of(x, axis), keepdims=keepdims)


def affine(x: Any, weight: Any, bias: Any) -> Any:
    """x @ weight.T + bias as one op: a dense layer, with one row of `weight` for each output.

    >>> ag.affine([1.0, 2.0], [[3.0, 4.0]], [5.0])
    array([16.])
    """
    x, weight, bias = asarray(x), asarray(weight), asarray(bias)
    given, shape = x.shape, weight.shape
    if len(shape) != 2 or not given or given[-1] != shape[1] or bias.shape != shape[:1]:
        raise ValueError(
            f"An input of shape {given} does not fit a weight of shape {shape} and a bias of shape "
            f"{bias.shape}. They must be (..., inputs), (outputs, inputs) and (outputs,)."
        )
    return products.affine(x, weight, bias)


def cross_entropy(logits: Any, labels: Any, scale: float | None = None) -> Any:
    """-log_softmax(logits)[row, labels[row]] for each row; or, given `scale`, their sum times that.

    `nn.cross_entropy` builds on it, and takes more shapes.

    >>> ag.cross_entropy([[0.0, 0.0], [1e17, 1e17]], [0, 1])
    array([0.69314718, 0.69314718])
    """
    logits, labels = _real(logits), asarray(labels)
    shape = logits.shape
    if len(shape) != 2 or labels.shape != shape[:1]:
        raise ValueError(
            f"Logits of shape {shape} need one label for each row, not labels of shape {labels.shape}."
        )
    numbers = labels
    if labels.dtype.kind not in "iu":
        with np.errstate(invalid="ignore"):
            numbers = labels.astype(np.intp)
    # As unsigned integers, negative labels are too large as well.
    if shape[0] and (
        numbers.astype(np.uintp).max() >= shape[1] or (numbers is not labels and (numbers != labels).any())
    ):
        bad = next(label for label in labels.tolist() if label not in range(shape[1]))
        raise ValueError(
            f"{bad} is not a class label. With {shape[1]} classes, use whole numbers from 0 to {shape[1] - 1}."
        )
    return logspace.cross_entropy(logits, numbers, scale=scale)


def asarray(x: Any) -> Any:
    """np.asarray for code that may be differentiated or compiled: Values and their stand-ins pass through.

    >>> ag.asarray([1, 2]), ag.asarray([Value(1.0), 2.0])
    (array([1, 2]), Value(data=[1., 2.]))
    """
    if type(x) is not ndarray and isinstance(x, Box):
        return x
    x = as_operand(x)
    return np.asarray(x) if type(x) is float or type(x) is int else x
