"""The loss functions as modules, which keep their options. Weights are buffers, as in PyTorch."""

from __future__ import annotations

from typing import Any

from . import losses
from .arguments import as_floats
from .module import Module
from .state import numbers_of


class _Loss(Module):
    function: Any

    def _keep(self, **options: Any) -> None:
        self._names = tuple(options)
        for name, option in options.items():
            if name.endswith("weight"):
                self.register_buffer(name, None if option is None else as_floats(numbers_of(option)))
            else:
                setattr(self, name, option)

    def forward(self, input: Any, target: Any) -> Any:
        return type(self).function(input, target, **{name: getattr(self, name) for name in self._names})


class MSELoss(_Loss):
    """`nn.mse_loss` as a module.

    >>> print(nn.MSELoss()([3.0], [1.0]))
    4.0
    """

    function = losses.mse_loss

    def __init__(self, *, reduction: str = "mean") -> None:
        self._keep(reduction=reduction)


class L1Loss(_Loss):
    """`nn.l1_loss` as a module.

    >>> print(nn.L1Loss()([3.0], [1.0]))
    2.0
    """

    function = losses.l1_loss

    def __init__(self, *, reduction: str = "mean") -> None:
        self._keep(reduction=reduction)


class HuberLoss(_Loss):
    """`nn.huber_loss` as a module.

    >>> print(nn.HuberLoss()([3.0], [1.0]))
    1.5
    """

    function = losses.huber_loss

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        self._keep(reduction=reduction, delta=delta)


class SmoothL1Loss(_Loss):
    """`nn.smooth_l1_loss` as a module.

    >>> print(nn.SmoothL1Loss()([3.0], [1.0]))
    1.5
    """

    function = losses.smooth_l1_loss

    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        self._keep(reduction=reduction, beta=beta)


class BCEWithLogitsLoss(_Loss):
    """`nn.binary_cross_entropy_with_logits` as a module.

    >>> nn.BCEWithLogitsLoss(pos_weight=[2.0])([-100.0], [1]).item()
    200.0
    """

    function = losses.binary_cross_entropy_with_logits

    def __init__(self, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None) -> None:
        self._keep(weight=weight, reduction=reduction, pos_weight=pos_weight)


class BCELoss(_Loss):
    """`nn.binary_cross_entropy` as a module.

    >>> print(nn.BCELoss()([0.0], [1]))
    100.0
    """

    function = losses.binary_cross_entropy

    def __init__(self, weight: Any = None, *, reduction: str = "mean") -> None:
        self._keep(weight=weight, reduction=reduction)


class HingeLoss(_Loss):
    """`nn.hinge_loss` as a module.

    >>> print(nn.HingeLoss()([0.5], [-1]))
    1.5
    """

    function = losses.hinge_loss

    def __init__(self, *, margin: float = 1.0, reduction: str = "mean") -> None:
        self._keep(margin=margin, reduction=reduction)


class HingeEmbeddingLoss(_Loss):
    """`nn.hinge_embedding_loss` as a module.

    >>> print(nn.HingeEmbeddingLoss()([0.25], [-1]))
    0.75
    """

    function = losses.hinge_embedding_loss

    def __init__(self, margin: float = 1.0, *, reduction: str = "mean") -> None:
        self._keep(margin=margin, reduction=reduction)


class CrossEntropyLoss(_Loss):
    """`nn.cross_entropy` as a module.

    >>> print(nn.CrossEntropyLoss()([[0.0, 100.0]], [0]))
    100.0
    """

    function = losses.cross_entropy

    def __init__(
        self,
        weight: Any = None,
        *,
        ignore_index: int | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        self._keep(weight=weight, ignore_index=ignore_index, reduction=reduction, label_smoothing=label_smoothing)


class NLLLoss(_Loss):
    """`nn.nll_loss` as a module.

    >>> print(nn.NLLLoss()([[-0.5, -1.0]], [0]))
    0.5
    """

    function = losses.nll_loss

    def __init__(self, weight: Any = None, *, ignore_index: int | None = None, reduction: str = "mean") -> None:
        self._keep(weight=weight, ignore_index=ignore_index, reduction=reduction)


class MultiMarginLoss(_Loss):
    """`nn.multi_margin_loss` as a module.

    >>> print(nn.MultiMarginLoss()([[0.0, 1.0]], [0]))
    1.0
    """

    function = losses.multi_margin_loss

    def __init__(self, p: int = 1, margin: float = 1.0, weight: Any = None, *, reduction: str = "mean") -> None:
        self._keep(p=p, margin=margin, weight=weight, reduction=reduction)


class KLDivLoss(_Loss):
    """`nn.kl_div` as a module.

    >>> print(nn.KLDivLoss(reduction="batchmean")([[-2.0, -1.0]], [[1.0, 0.0]]))
    2.0
    """

    function = losses.kl_div

    def __init__(self, *, reduction: str = "mean", log_target: bool = False) -> None:
        self._keep(reduction=reduction, log_target=log_target)
