"""The loss functions as modules, which keep their options."""

from __future__ import annotations

from . import losses
from .layers.wrapping import FunctionModule


class Loss(FunctionModule):
    """The base of the built-in losses, by which `nn.fit` tells them from a user's own."""

    reduction: str


class MSELoss(Loss, function=losses.mse_loss, inputs=2):
    """`nn.mse_loss` as a module."""


class L1Loss(Loss, function=losses.l1_loss, inputs=2):
    """`nn.l1_loss` as a module."""


class HuberLoss(Loss, function=losses.huber_loss, inputs=2):
    """`nn.huber_loss` as a module."""


class SmoothL1Loss(Loss, function=losses.smooth_l1_loss, inputs=2):
    """`nn.smooth_l1_loss` as a module."""


class GaussianNLLLoss(Loss, function=losses.gaussian_nll_loss, inputs=3):
    """`nn.gaussian_nll_loss` as a module."""


class PoissonNLLLoss(Loss, function=losses.poisson_nll_loss, inputs=2):
    """`nn.poisson_nll_loss` as a module."""


class BCEWithLogitsLoss(Loss, function=losses.binary_cross_entropy_with_logits, inputs=2):
    """`nn.binary_cross_entropy_with_logits` as a module."""


class BCELoss(Loss, function=losses.binary_cross_entropy, inputs=2):
    """`nn.binary_cross_entropy` as a module."""


class HingeLoss(Loss, function=losses.hinge_loss, inputs=2):
    """`nn.hinge_loss` as a module."""


class HingeEmbeddingLoss(Loss, function=losses.hinge_embedding_loss, inputs=2):
    """`nn.hinge_embedding_loss` as a module."""


class MarginRankingLoss(Loss, function=losses.margin_ranking_loss, inputs=3):
    """`nn.margin_ranking_loss` as a module."""


class CosineEmbeddingLoss(Loss, function=losses.cosine_embedding_loss, inputs=3):
    """`nn.cosine_embedding_loss` as a module."""


class TripletMarginLoss(Loss, function=losses.triplet_margin_loss, inputs=3):
    """`nn.triplet_margin_loss` as a module."""


class TripletMarginWithDistanceLoss(Loss, function=losses.triplet_margin_with_distance_loss, inputs=3):
    """`nn.triplet_margin_with_distance_loss` as a module."""


class CrossEntropyLoss(Loss, function=losses.cross_entropy, inputs=2):
    """`nn.cross_entropy` as a module."""


class NLLLoss(Loss, function=losses.nll_loss, inputs=2):
    """`nn.nll_loss` as a module."""


class MultiMarginLoss(Loss, function=losses.multi_margin_loss, inputs=2):
    """`nn.multi_margin_loss` as a module."""


class KLDivLoss(Loss, function=losses.kl_div, inputs=2):
    """`nn.kl_div` as a module."""
