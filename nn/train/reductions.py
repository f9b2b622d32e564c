"""A built-in loss as a total over a count. In that form examples can be weighted, and a batch can be taken in parts.

The mean that `cross_entropy` takes with class weights, for instance, is the total of the weighted losses over the total
of the weights. Totals and counts add up over parts; means do not.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

import autograd_lite as ag

from .. import criteria, losses
from ..state import numbers_of

_WEIGHTED_MEANS = (losses.cross_entropy, losses.nll_loss)
_WEIGHTED_MEAN_MODULES = (criteria.CrossEntropyLoss, criteria.NLLLoss)


def _function_of(loss: Any) -> Any:
    return loss.func if isinstance(loss, partial) and not loss.args else loss


def _option(loss: Any, name: str, default: Any = None) -> Any:
    return loss.keywords.get(name, default) if isinstance(loss, partial) else getattr(loss, name, default)


def reduction_of(loss: Any) -> str | None:
    """How a built-in loss reduces, be it a function, a `partial` of one or a module. None for a user's own."""
    function = type(loss).forward if isinstance(loss, criteria.Loss) else _function_of(loss)  # a subclass may differ
    is_built_in = getattr(function, "__module__", None) in (losses.__name__, criteria.__name__)
    return _option(loss, "reduction", "mean") if is_built_in else None


class _Unreduced:
    """Has the options of a loss module, but for one."""

    reduction = "none"

    def __init__(self, module: Any) -> None:
        self.module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(self.module, name)


def unreduced(loss: Any, output: Any, target: Any) -> Any:
    """A built-in loss for each element."""
    if isinstance(loss, criteria.Loss):
        return type(loss).forward(_Unreduced(loss), output, target)  # type: ignore[arg-type]
    return loss(output, target, reduction="none")


def weighted_sum(terms: Any, weights: Any) -> Any:
    """The sum of an array with a row for each example. Weights of None are all 1."""
    if weights is None:
        return np.sum(terms)
    return np.sum(terms * weights.reshape(-1, *[1] * (terms.ndim - 1)))


def _takes_classes(loss: Any) -> bool:
    return isinstance(loss, _WEIGHTED_MEAN_MODULES) or _function_of(loss) in _WEIGHTED_MEANS


def weighs_classes(loss: Any) -> bool:
    """Whether some labels count for more than others in its mean."""
    return _takes_classes(loss) and any(_option(loss, name) is not None for name in ("weight", "ignore_index"))


def count_of(loss: Any, output: Any, target: Any, weights: Any) -> Any:
    """What a built-in loss divides its total by; None if it takes no mean."""
    if (reduction := reduction_of(loss)) not in ("mean", "batchmean"):
        return None
    count = len(target) if reduction == "batchmean" else target.size
    if _takes_classes(loss):
        by_class, ignored = _option(loss, "weight"), _option(loss, "ignore_index")
        if target.shape == output.shape:  # probabilities
            count //= target.shape[1]
        elif by_class is not None or ignored is not None:
            kept = np.ones(target.shape, bool) if ignored is None else target != ignored
            classes = np.where(kept, target, 0).astype(np.intp).ravel()
            shares = (
                1.0 if by_class is None else np.take_along_axis(ag.asarray(by_class), classes, 0).reshape(kept.shape)
            )
            return numbers_of(weighted_sum(np.where(kept, shares, 0.0), weights))
    return count if weights is None else np.sum(weights) * (count // len(weights))
