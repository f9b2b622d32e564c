"""Figures that judge a model, but do not train it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..state import numbers_of


def accuracy(output: Any, target: Any, sample_weight: Any = None) -> float:
    """The fraction of examples whose highest score, along axis 1, is that of their class.

    `target` holds class numbers or probabilities. A single score is a logit: above 0 it stands for class 1.

    >>> nn.accuracy([[2.0, 1.0], [0.0, 3.0]], [0, 0]), nn.accuracy([0.5, -2.0], [1, 0])
    (0.5, 1.0)
    >>> nn.accuracy([[2.0, 1.0], [0.0, 3.0]], [0, 0], sample_weight=[3, 1])
    0.75
    """
    output, target = np.asarray(numbers_of(output)), np.asarray(numbers_of(target))
    if output.ndim < 2 or output.shape[1] == 1:
        output = output[:, 0] if output.ndim > target.ndim else output
        guesses, classes = output > 0, target > 0.5
    else:
        guesses, classes = output.argmax(1), target.argmax(1) if target.shape == output.shape else target
    if classes.shape not in (guesses.shape, (*guesses.shape, 1)) or classes.dtype.kind not in "fiub":
        raise ValueError(
            f"Scores of shape {output.shape} need class numbers of shape {guesses.shape}, "
            f"not {target.dtype} of shape {target.shape}."
        )
    right = guesses == classes.reshape(guesses.shape)
    if sample_weight is None or not right.size:
        return int(np.count_nonzero(right)) / right.size if right.size else np.nan
    return float(np.average(right.reshape(len(right), -1).mean(1), weights=numbers_of(sample_weight)))
