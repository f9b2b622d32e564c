"""Softmax and its logarithms, right for huge and for infinite logits."""

from __future__ import annotations

import numpy as np

from .arithmetic import where
from .op import Array, Shape, define, dtype_of, shift_axis
from .reductions import largest, total, unreduce


@np.errstate(invalid="ignore", over="ignore")
def _below_peak(x: Array, axis: Shape) -> tuple[Array, Array]:
    """x - max(x), and max(x). Logits that tie at infinity share the weight."""
    peak = largest(x, axis=axis, keepdims=True)
    return where(x == peak, 0.0, x - peak), peak


def _softmax(x: Array, axis: Shape) -> Array:
    weights = np.exp(_below_peak(x, axis)[0])
    return weights / total(weights, axis=axis, keepdims=True)


def _log_softmax(x: Array, axis: Shape) -> Array:
    shifted, _ = _below_peak(x, axis)
    return shifted - np.log(total(np.exp(shifted), axis=axis, keepdims=True))


def _logsumexp(x: Array, axis: Shape, keepdims: bool) -> Array:
    if 0 in np.shape(x):
        return total(x, axis=axis, keepdims=keepdims) + dtype_of(x).type(-np.inf)
    shifted, peak = _below_peak(x, axis)
    summed = total(np.exp(shifted), axis=axis, keepdims=keepdims)
    return np.log(summed) + np.reshape(peak, np.shape(summed))


softmax = define(
    "softmax",
    lambda x, axis: x if 0 in np.shape(x) else _softmax(x, axis),
    lambda g, out, x, axis: (g - total(g * out, axis=axis, keepdims=True)) * out,
    composite=True,
    batch=shift_axis,
)
log_softmax = define(
    "log_softmax",
    lambda x, axis: x if 0 in np.shape(x) else _log_softmax(x, axis),
    lambda g, out, x, axis: g - total(g, axis=axis, keepdims=True) * np.exp(out),
    composite=True,
    batch=shift_axis,
)
# exp(x - out) would be cheaper, but out has lost the log term when the logits are huge.
logsumexp = define(
    "logsumexp",
    _logsumexp,
    lambda g, out, x, axis, keepdims: unreduce(g, x, axis) * softmax(x, axis=axis),
    composite=True,
    batch=shift_axis,
)
