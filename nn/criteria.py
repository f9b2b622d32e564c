"""The loss functions as modules, which keep their options. Weights are buffers, as in PyTorch."""

from __future__ import annotations

from typing import Any

from . import losses
from .arguments import as_floats
from .module import Module
from .parameter import Buffer
from .state import numbers_of


def _buffer(weight: Any) -> Any:
    return Buffer(None if weight is None else as_floats(numbers_of(weight)))


class Loss(Module):
    """The base of the built-in losses, by which `nn.fit` tells them from a user's own."""

    def __init__(self, *, reduction: str = "mean") -> None:
        self.reduction = reduction


class MSELoss(Loss):
    """`nn.mse_loss` as a module.

    >>> print(nn.MSELoss()([3.0], [1.0]))
    4.0
    """

    def forward(self, input: Any, target: Any) -> Any:
        return losses.mse_loss(input, target, reduction=self.reduction)


class L1Loss(Loss):
    """`nn.l1_loss` as a module.

    >>> print(nn.L1Loss()([3.0], [1.0]))
    2.0
    """

    def forward(self, input: Any, target: Any) -> Any:
        return losses.l1_loss(input, target, reduction=self.reduction)


class HuberLoss(Loss):
    """`nn.huber_loss` as a module.

    >>> print(nn.HuberLoss()([3.0], [1.0]))
    1.5
    """

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        self.reduction, self.delta = reduction, delta

    def forward(self, input: Any, target: Any) -> Any:
        return losses.huber_loss(input, target, reduction=self.reduction, delta=self.delta)


class SmoothL1Loss(Loss):
    """`nn.smooth_l1_loss` as a module.

    >>> print(nn.SmoothL1Loss()([3.0], [1.0]))
    1.5
    """

    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        self.reduction, self.beta = reduction, beta

    def forward(self, input: Any, target: Any) -> Any:
        return losses.smooth_l1_loss(input, target, reduction=self.reduction, beta=self.beta)


class BCEWithLogitsLoss(Loss):
    """`nn.binary_cross_entropy_with_logits` as a module.

    >>> nn.BCEWithLogitsLoss(pos_weight=[2.0])([-100.0], [1]).item()
    200.0
    """

    def __init__(self, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None) -> None:
        self.weight, self.pos_weight = _buffer(weight), _buffer(pos_weight)
        self.reduction = reduction

    def forward(self, input: Any, target: Any) -> Any:
        return losses.binary_cross_entropy_with_logits(
            input, target, self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )


class BCELoss(Loss):
    """`nn.binary_cross_entropy` as a module.

    >>> print(nn.BCELoss()([0.0], [1]))
    100.0
    """

    def __init__(self, weight: Any = None, *, reduction: str = "mean") -> None:
        self.weight = _buffer(weight)
        self.reduction = reduction

    def forward(self, input: Any, target: Any) -> Any:
        return losses.binary_cross_entropy(input, target, self.weight, reduction=self.reduction)


class HingeLoss(Loss):
    """`nn.hinge_loss` as a module.

    >>> print(nn.HingeLoss()([0.5], [-1]))
    1.5
    """

    def __init__(self, *, margin: float = 1.0, reduction: str = "mean") -> None:
        self.margin, self.reduction = margin, reduction

    def forward(self, input: Any, target: Any) -> Any:
        return losses.hinge_loss(input, target, margin=self.margin, reduction=self.reduction)


class HingeEmbeddingLoss(Loss):
    """`nn.hinge_embedding_loss` as a module.

    >>> print(nn.HingeEmbeddingLoss()([0.25], [-1]))
    0.75
    """

    def __init__(self, margin: float = 1.0, *, reduction: str = "mean") -> None:
        self.margin, self.reduction = margin, reduction

    def forward(self, input: Any, target: Any) -> Any:
        return losses.hinge_embedding_loss(input, target, margin=self.margin, reduction=self.reduction)


class CrossEntropyLoss(Loss):
    """`nn.cross_entropy` as a module.

    >>> print(nn.CrossEntropyLoss()([[0.0, 100.0]], [0]))
    100.0
    """

    def __init__(
        self,
        weight: Any = None,
        *,
        ignore_index: int | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        self.weight = _buffer(weight)
        self.ignore_index, self.reduction, self.label_smoothing = ignore_index, reduction, label_smoothing

    def forward(self, input: Any, target: Any) -> Any:
        ignored, smoothing = self.ignore_index, self.label_smoothing
        return losses.cross_entropy(
            input, target, self.weight, ignore_index=ignored, reduction=self.reduction, label_smoothing=smoothing
        )


class NLLLoss(Loss):
    """`nn.nll_loss` as a module.

    >>> print(nn.NLLLoss()([[-0.5, -1.0]], [0]))
    0.5
    """

    def __init__(self, weight: Any = None, *, ignore_index: int | None = None, reduction: str = "mean") -> None:
        self.weight = _buffer(weight)
        self.ignore_index, self.reduction = ignore_index, reduction

    def forward(self, input: Any, target: Any) -> Any:
        return losses.nll_loss(input, target, self.weight, ignore_index=self.ignore_index, reduction=self.reduction)


class MultiMarginLoss(Loss):
    """`nn.multi_margin_loss` as a module.

    >>> print(nn.MultiMarginLoss()([[0.0, 1.0]], [0]))
    1.0
    """

    def __init__(self, p: int = 1, margin: float = 1.0, weight: Any = None, *, reduction: str = "mean") -> None:
        self.weight = _buffer(weight)
        self.p, self.margin, self.reduction = p, margin, reduction

    def forward(self, input: Any, target: Any) -> Any:
        return losses.multi_margin_loss(input, target, self.p, self.margin, self.weight, reduction=self.reduction)


class KLDivLoss(Loss):
    """`nn.kl_div` as a module.

    >>> print(nn.KLDivLoss(reduction="batchmean")([[-2.0, -1.0]], [[1.0, 0.0]]))
    2.0
    """

    def __init__(self, *, reduction: str = "mean", log_target: bool = False) -> None:
        self.reduction, self.log_target = reduction, log_target

    def forward(self, input: Any, target: Any) -> Any:
        return losses.kl_div(input, target, reduction=self.reduction, log_target=self.log_target)
