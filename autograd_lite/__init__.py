"""Automatic differentiation for NumPy that you can read, draw, check and compile."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .engine.lifetime import release_earlier_graphs
from .engine.modes import debug, is_grad_enabled, no_grad, scope
from .engine.value import Value
from .functions import (
    affine,
    array,
    asarray,
    cross_entropy,
    log_softmax,
    logsumexp,
    ones,
    relu,
    sigmoid,
    softmax,
    softplus,
    zeros,
)
from .transforms.reverse import grad, value_and_grad, vjp

if TYPE_CHECKING:
    from .check.gradcheck import gradcheck
    from .compiler.jit import JitWarning, jit
    from .inspection.draw import draw

__all__ = [
    "JitWarning",
    "Value",
    "affine",
    "array",
    "asarray",
    "cross_entropy",
    "debug",
    "draw",
    "grad",
    "gradcheck",
    "is_grad_enabled",
    "jit",
    "log_softmax",
    "logsumexp",
    "no_grad",
    "ones",
    "release_earlier_graphs",
    "relu",
    "scope",
    "sigmoid",
    "softmax",
    "softplus",
    "value_and_grad",
    "vjp",
    "zeros",
]

_LOADED_ON_FIRST_USE = {
    "JitWarning": ".compiler.jit",
    "draw": ".inspection.draw",
    "gradcheck": ".check.gradcheck",
    "jit": ".compiler.jit",
}


def __getattr__(name: str) -> Any:
    if name not in _LOADED_ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = globals()[name] = getattr(import_module(_LOADED_ON_FIRST_USE[name], __name__), name)
    return found


def __dir__() -> list[str]:
    return __all__
