"""Automatic differentiation for NumPy that you can read, draw, check and compile."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .engine.internal.blocks import Block
from .engine.internal.lifetime import release_earlier_graphs
from .engine.internal.randomness import RandomStream
from .engine.modes import debug, is_grad_enabled, no_grad, scope
from .engine.value import Value
from .functions import (
    affine,
    array,
    as_indices,
    asarray,
    cross_entropy,
    digamma,
    erf,
    erfc,
    first_max,
    gammaln,
    gelu,
    log_sigmoid,
    log_softmax,
    logsumexp,
    ones,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
    solve_triangular,
    windows,
    zeros,
)
from .transforms.batching import vmap
from .transforms.checkpoint import checkpoint
from .transforms.flatten import flatten
from .transforms.forward import jvp
from .transforms.jacobians import hessian, hvp, jacobian
from .transforms.primitive import primitive
from .transforms.reverse import grad, value_and_grad, vjp

__version__ = "0.2.0"

if TYPE_CHECKING:
    from . import exercises
    from .check.gradcheck import gradcheck
    from .compiler.jit import JitWarning, jit
    from .inspection.diagnose import diagnose
    from .inspection.draw import draw
    from .inspection.explain import explain
    from .inspection.explore import explore
    from .inspection.gradient_flow import FlowRecorder, gradient_flow
    from .render.plot import Plot

__all__ = [
    "Block",
    "FlowRecorder",
    "JitWarning",
    "Plot",
    "RandomStream",
    "Value",
    "affine",
    "array",
    "as_indices",
    "asarray",
    "checkpoint",
    "cross_entropy",
    "debug",
    "diagnose",
    "digamma",
    "draw",
    "erf",
    "erfc",
    "exercises",
    "explain",
    "explore",
    "first_max",
    "flatten",
    "gammaln",
    "gelu",
    "grad",
    "gradcheck",
    "gradient_flow",
    "hessian",
    "hvp",
    "is_grad_enabled",
    "jacobian",
    "jit",
    "jvp",
    "log_sigmoid",
    "log_softmax",
    "logsumexp",
    "no_grad",
    "ones",
    "primitive",
    "release_earlier_graphs",
    "relu",
    "scope",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "solve_triangular",
    "value_and_grad",
    "vjp",
    "vmap",
    "windows",
    "zeros",
]

_LOADED_ON_FIRST_USE = {
    "FlowRecorder": ".inspection.gradient_flow",
    "JitWarning": ".compiler.jit",
    "Plot": ".render.plot",
    "diagnose": ".inspection.diagnose",
    "draw": ".inspection.draw",
    "explain": ".inspection.explain",
    "explore": ".inspection.explore",
    "gradcheck": ".check.gradcheck",
    "gradient_flow": ".inspection.gradient_flow",
    "jit": ".compiler.jit",
}


def __getattr__(name: str) -> Any:
    if name == "exercises":
        return import_module(".exercises", __name__)
    if name not in _LOADED_ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = globals()[name] = getattr(import_module(_LOADED_ON_FIRST_USE[name], __name__), name)
    return found


def __dir__() -> list[str]:
    return __all__
