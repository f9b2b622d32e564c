"""exp, log and their relatives on whole vectors, each within a few units in the last place."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import wraps

import numpy as np

from .builder import INT32, INT64, Code, Vector

Function = Callable[[Vector], Vector]

# ln 2 in two parts. The first has so few digits that its product with any exponent is exact.
_LN2 = {4: (0.693359375, -2.1219444005469057e-4), 8: (0.6931471803691238, 1.9082149292705877e-10)}


def _shared(write: Function) -> Function:
    """A scalar program may use the function thousands of times, so there it is written once and called."""

    @wraps(write)
    def call(x: Vector) -> Vector:
        if x.lanes > 1:
            return write(x.resize(1 << (x.lanes - 1).bit_length())).resize(x.lanes)
        module, key = x.code.module, (write, x.dtype)
        if key not in module.helpers:
            code = Code(module)
            code.lines.append(f"ret {write(Vector(code, '%x', x.dtype, 1))}")
            module.helpers[key] = module.define(code, f"internal {x.type}", [f"{x.type} %x"])
        return x.same(f"call {x.type} @{module.helpers[key]}({x})")

    return call


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """The even and odd terms form two chains, which the processor runs side by side."""
    square = x * x
    chains = []
    for part in (coefficients[1::2], coefficients[0::2]):
        total = x.like(part[-1])
        for coefficient in part[-2::-1]:
            total = total.multiply_add(square, coefficient)
        chains.append(total)
    return chains[0].multiply_add(x, chains[1])


def _integers(x: Vector) -> Vector:
    return x.bits_as(INT32 if x.dtype.itemsize == 4 else INT64)


def _power_of_two(n: Vector, like: Vector) -> Vector:
    info = np.finfo(like.dtype)
    return ((n + (info.maxexp - 1)) << info.nmant).bits_as(like.dtype)


def _split_exp(x: Vector) -> tuple[Vector, Vector]:
    """n and q, with exp(x) = 2**n * (1 + q)."""
    high, low = _LN2[x.dtype.itemsize]
    rounder = x.like(1.5 * 2.0 ** np.finfo(x.dtype).nmant)  # adding it leaves the nearest integer in the low bits
    shifted = x.multiply_add(1 / math.log(2), rounder)
    n = shifted - rounder
    r = n.multiply_add(-low, n.multiply_add(-high, x))
    taylor = [1 / math.factorial(k) for k in range(2, 8 if x.dtype.itemsize == 4 else 14)]
    return _integers(shifted) - _integers(rounder), (r * r).multiply_add(_polynomial(r, taylor), r)


def _at_most(x: Vector, limit: float) -> Vector:
    return (x > limit).choose(limit, x)  # written so that NaN passes


@_shared
def exp(x: Vector) -> Vector:
    limit = 110 if x.dtype.itemsize == 4 else 750
    n, q = _split_exp((x < -limit).choose(-limit, _at_most(x, limit)))
    half = n >> 1  # two factors reach both the subnormal numbers and infinity
    return (q + 1) * _power_of_two(half, x) * _power_of_two(n - half, x)


@_shared
def tanh(x: Vector) -> Vector:
    size = _at_most(x.intrinsic("fabs"), 20)
    n, q = _split_exp(size + size)
    scale = _power_of_two(n, x)
    expm1 = scale.multiply_add(q, scale - 1)
    return (expm1 / (expm1 + 2)).intrinsic("copysign", x)


def cosh(x: Vector) -> Vector:
    root = exp(x.intrinsic("fabs") * 0.5)  # exp(x) itself overflows before cosh does
    return (root * 0.5) * root + 0.5 / (root * root)


@_shared
def log(x: Vector) -> Vector:
    info, (high, low) = np.finfo(x.dtype), _LN2[x.dtype.itemsize]
    subnormal = x < info.tiny
    bits = _integers(subnormal.choose(x * 2.0**60, x))
    exponent = (bits - _integers(x.like(math.sqrt(0.5)))) >> info.nmant
    f = (bits - (exponent << info.nmant)).bits_as(x.dtype) - 1  # x = 2**exponent * (1 + f), with 1 + f near 1
    n = exponent.astype(INT32).astype(x.dtype) - subnormal.choose(x.like(60), 0)
    s = f / (f + 2)  # log(1 + f) = 2 artanh(s)
    series = _polynomial(s * s, [2 / (2 * k + 1) for k in range(1, 5 if x.dtype.itemsize == 4 else 11)])
    result = n.multiply_add(high, n.multiply_add(low, f - s * (f - s * s * series)))
    at_edge = x.equals(0).choose(-np.inf, (x < 0).choose(np.nan, x))
    return ((x > 0) & (x < np.inf)).choose(result, at_edge)


def log1p(x: Vector) -> Vector:
    u = x + 1
    correction = ((u > 0) & (u < np.inf)).choose(((u - 1) - x) / u, 0)  # for what rounding took from u
    return u.equals(1).choose(x, log(u) - correction)


def from_c_library(name: str) -> Callable[..., Vector]:
    """A function that has no vector form here, called lane by lane."""

    def call(*args: Vector) -> Vector:
        result = args[0]
        for lane in range(result.lanes):
            scalars = [arg.shuffle([lane]) for arg in args]
            symbol = name + "f" * (result.dtype.itemsize == 4)
            result = result.with_lane(lane, scalars[0].same(result.code.external(symbol, scalars[0].type, scalars)))
        return result

    return call
