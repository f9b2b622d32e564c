"""Loss functions. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

from typing import Any

import numpy as np

import autograd_lite as ag


def _reduce(losses: Any, reduction: str, sign: int = 1) -> Any:
    if reduction == "mean":
        return losses.sum() / (sign * losses.size)
    if reduction not in ("sum", "none"):
        raise ValueError(f"Unknown reduction {reduction!r}. Use 'mean', 'sum' or 'none'.")
    return sign * (losses.sum() if reduction == "sum" else losses)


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
    if target.dtype.kind != "f" and input.dtype.kind == "f":
        target = target.astype(input.dtype)
    return _reduce(np.square(input - target), reduction)


def cross_entropy(input: Any, target: Any, *, reduction: str = "mean") -> Any:
    """The negative log-probability that softmax gives to each target class.

    `input` holds logits of shape (classes,) or (batch, classes, ...). `target` holds class numbers,
    and has the same shape less the class axis.

    >>> round(nn.cross_entropy(Value([[0.0, 0.0]]), [1]), 4)
    0.6931
    """
    input, target = ag.asarray(input), ag.asarray(target)
    shape = input.shape
    axis = 0 if len(shape) == 1 else 1
    if not shape or target.shape != shape[:axis] + shape[axis + 1 :]:
        raise ValueError(
            f"cross_entropy got logits of shape {shape} and targets of shape {target.shape}. "
            "For logits of shape (batch, classes), give one class number for each row."
        )
    labels = _class_numbers(target, shape[axis])
    index = list(np.indices(target.shape, sparse=True)) if len(shape) != 2 else [np.arange(shape[0])]
    index.insert(axis, labels)
    return _reduce(ag.log_softmax(input, axis)[tuple(index)], reduction, sign=-1)


def _class_numbers(target: Any, classes: int) -> Any:
    target = target.data if isinstance(target, ag.Value) else target
    valid = (target >= 0) & (target < classes)
    if ag.asarray(target).dtype.kind == "f":
        valid = valid & (target == np.floor(target))
    if not np.all(valid):
        bad = np.asarray(target)[~np.asarray(valid)].flat[0]
        raise ValueError(
            f"{bad} is not a class label. With {classes} classes, use whole numbers from 0 to {classes - 1}."
        )
    return ag.asarray(target).astype(np.intp, copy=False)
