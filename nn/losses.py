"""Loss functions. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

from typing import Any

import numpy as np

import autograd_lite as ag


def _scale(reduction: str, count: int) -> float | None:
    """What the sum of the losses is multiplied by, or None if they are not summed."""
    if reduction == "mean":
        return 1 / count if count else np.nan
    if reduction not in ("sum", "none"):
        raise ValueError(f"Unknown reduction {reduction!r}. Use 'mean', 'sum' or 'none'.")
    return 1.0 if reduction == "sum" else None


def mse_loss(input: Any, target: Any, *, reduction: str = "mean") -> Any:
    """The squared error. The shapes must be equal: broadcasting here is almost always a mistake.

    >>> nn.mse_loss(Value([1.0, 2.0]), [1.0, 4.0]).item()
    2.0
    """
    input, target = ag.asarray(input), ag.asarray(target)
    if input.shape != target.shape:
        raise ValueError(
            f"mse_loss got an input of shape {input.shape} and a target of shape {target.shape}. "
            "Reshape one of them so that both are the same."
        )
    if input.dtype.kind != "f":
        input = input.astype(np.float64)
    if target.dtype.kind != "f":
        target = target.astype(input.dtype)
    losses, scale = np.square(input - target), _scale(reduction, input.size)
    return losses if scale is None else losses.sum() * scale


def cross_entropy(input: Any, target: Any, *, reduction: str = "mean") -> Any:
    """The negative log-probability that softmax gives to each target class.

    `input` holds logits of shape (classes,) or (batch, classes, ...). `target` holds class numbers,
    and has the same shape less the class axis.

    >>> round(nn.cross_entropy(Value([[0.0, 0.0]]), [1]), 4)
    0.6931
    """
    input, target = ag.asarray(input), ag.asarray(target)
    shape, scale = input.shape, _scale(reduction, target.size)
    if len(shape) == 2:
        return ag.cross_entropy(input, target, scale)
    axis = 0 if len(shape) == 1 else 1
    if not shape or target.shape != shape[:axis] + shape[axis + 1 :]:
        raise ValueError(
            f"cross_entropy got logits of shape {shape} and targets of shape {target.shape}. "
            "The targets need the shape of the logits, less the class axis."
        )
    losses = ag.cross_entropy(np.moveaxis(input, axis, -1).reshape(-1, shape[axis]), target.ravel(), scale)
    return losses.reshape(target.shape) if scale is None else losses
