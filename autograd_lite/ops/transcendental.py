"""Exponentials, logarithms, and circular and hyperbolic functions.

Where the textbook derivative would overflow, or lose digits when differentiated again, the slope
is an op of its own.
"""

from __future__ import annotations

import math

import numpy as np

from .arithmetic import where
from .op import FLOAT32, Array, define, ufunc

LN2, LN10 = math.log(2), math.log(10)

sech_squared = define(
    "sech_squared",
    lambda x: math.cosh(x) ** -2 if type(x) is float and abs(x) < 700 else np.square(1 / np.cosh(x)),
    lambda g, out, x: g * (-2 * np.tanh(x) * out),
    elementwise=True,
    composite=True,
)
# 1 / sqrt(1 - x**2)
arcsin_slope = define(
    "arcsin_slope",
    lambda x: 1 / np.sqrt((1 - x) * (1 + x)),
    lambda g, out, x: g * (x * out * out * out),
    elementwise=True,
    composite=True,
)


def _tanh_rule(g: Array, out: Array, x: Array) -> Array:
    # 1 - out**2 is cheaper, but rounds to 0 in the tails.
    return g * (1 - out * out if type(out) is not float and out.dtype == FLOAT32 else sech_squared(x))


def _over_squares(numerator: Array, x: Array, y: Array) -> Array:
    """numerator / (x**2 + y**2), without forming the squares."""
    radius = np.hypot(x, y)
    return numerator / radius / radius


def _hypot_rule(g: Array, out: Array, x: Array) -> Array:
    return g * (x / where(out == 0, np.inf, out))  # every derivative is 0 at the tip of the cone


# fmt: off
exp     = ufunc(np.exp,     lambda g, out, x: g * out,                  scalar=math.exp)
exp2    = ufunc(np.exp2,    lambda g, out, x: g * (out * LN2))
expm1   = ufunc(np.expm1,   lambda g, out, x: g * np.exp(x))
log     = ufunc(np.log,     lambda g, out, x: g / x,                    scalar=math.log)
log2    = ufunc(np.log2,    lambda g, out, x: g * (1 / LN2) / x)
log10   = ufunc(np.log10,   lambda g, out, x: g * (1 / LN10) / x)
log1p   = ufunc(np.log1p,   lambda g, out, x: g / (1 + x))
sin     = ufunc(np.sin,     lambda g, out, x: g * np.cos(x),            scalar=math.sin)
cos     = ufunc(np.cos,     lambda g, out, x: g * -np.sin(x),           scalar=math.cos)
tan     = ufunc(np.tan,     lambda g, out, x: g * (1 + out * out))
arcsin  = ufunc(np.arcsin,  lambda g, out, x: g * arcsin_slope(x))
arccos  = ufunc(np.arccos,  lambda g, out, x: g * -arcsin_slope(x))
arctan  = ufunc(np.arctan,  lambda g, out, x: g * arctan_slope(x))
sinh    = ufunc(np.sinh,    lambda g, out, x: g * np.cosh(x))
cosh    = ufunc(np.cosh,    lambda g, out, x: g * np.sinh(x))
tanh    = ufunc(np.tanh,    _tanh_rule,                                 scalar=math.tanh)
arcsinh = ufunc(np.arcsinh, lambda g, out, x: g / np.hypot(x, 1))
arccosh = ufunc(np.arccosh, lambda g, out, x: g / (np.sqrt(x - 1) * np.sqrt(x + 1)))
arctanh = ufunc(np.arctanh, lambda g, out, x: g * np.square(arcsin_slope(x)))
arctan2 = ufunc(np.arctan2, lambda g, out, y, x: g * _over_squares(x, x, y),
                            lambda g, out, y, x: g * _over_squares(-y, x, y))
hypot   = ufunc(np.hypot,   lambda g, out, x, y: _hypot_rule(g, out, x),
                            lambda g, out, x, y: _hypot_rule(g, out, y))
# fmt: on

arctan_slope = define(
    "arctan_slope",
    lambda x: 1 / (1 + x * x),
    lambda g, out, x: g * (-2 * (x * out) * out),
    elementwise=True,
    composite=True,
)
