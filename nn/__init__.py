"""Neural networks on autograd_lite, with PyTorch's names, defaults and weight layouts."""

from .layers import MLP, Linear
from .losses import cross_entropy, mse_loss
from .module import Module, Parameter
from .optimizers import SGD, Adam, Optimizer

__all__ = ["MLP", "SGD", "Adam", "Linear", "Module", "Optimizer", "Parameter", "cross_entropy", "mse_loss"]
