"""Gradients for the tools to look at, from the rules that `backward` uses. Nothing here changes a graph."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ..engine.backward import Cotangents, cotangents, input_cotangents, unbroadcast
from ..engine.graph import RELEASED, Node
from ..engine.internal.masked import mask, unmask
from ..engine.internal.storage import as_data
from ..engine.modes import changed_mode
from ..ops.op import Array, Sparse, dtype_of, innermost, shape_of
from ..support.cpython import without_collecting
from .listing import Listing


@contextmanager
def looking() -> Iterator[None]:
    """NaN and inf are what the tools report, so they neither warn nor stop `ag.debug()`. No hook is called."""
    with np.errstate(all="ignore"), changed_mode(debug=False, runs_hooks=False), without_collecting():
        yield


def numbers(x: Array) -> Array:
    """A float or a plain array."""
    if type(x) is float:
        return x
    array = np.asarray(innermost(unmask(x)))
    return array if array.ndim else float(array)


def size(x: Array) -> float:
    """The Euclidean norm, free of overflow and underflow. NaN anywhere wins over inf."""
    x = numbers(x)
    if type(x) is float:
        return abs(x)
    flat = np.asarray(x, np.float64).ravel()
    largest = float(np.abs(flat).max(initial=0))
    return largest * float(np.linalg.norm(flat / largest)) if 0 < largest < math.inf else largest


def joint_size(sizes: list[float]) -> float:
    return math.nan if any(map(math.isnan, sizes)) else math.hypot(*sizes)


def ones_like(x: Array) -> Array:
    return as_data(np.ones(shape_of(x), dtype_of(x)))


def replay(listing: Listing) -> Cotangents:
    """The gradient of the sum of the outputs' elements at each node, whether or not `backward` has run.

    If a number is not finite, each comes with the mask of the elements that selections kept.
    """
    nodes = [node for node in listing.graph if node.op is not RELEASED]
    seeds = {root: ones_like(root.data) for root in listing.roots}
    found = cotangents(nodes, seeds, keep_all=True)
    if all(math.isfinite(size(g)) for g in found.values()) and _all_finite(listing):
        return found
    return cotangents(nodes, {root: mask(seed) for root, seed in seeds.items()}, keep_all=True)


def _all_finite(listing: Listing) -> bool:
    return all(
        math.isfinite(x) if type(x) is float else not listing.has_numbers(entry) or np.isfinite(x).all()
        for entry, x in enumerate(listing.data)
    )


def contributions(node: Node, g: Array) -> list[Array]:
    """What the upstream gradient `g` adds to that of each argument, or None.

    For an index that is only the part that is not zero, since the whole may be far larger.
    """
    shares = [*input_cotangents(node, g), None][: len(node.args)]
    for position, share in enumerate(shares):
        if type(share) is Sparse:
            shares[position] = numbers(g)
        elif share is not None and type(share) is not float:
            shares[position] = numbers(unbroadcast(share, node.args[position].data, node.op.name))
    return shares


def local_derivatives(node: Node) -> list[Array]:
    """The slope in each argument, of an op that works element by element or on scalars."""
    shares = input_cotangents(node, ones_like(node.data))
    return [None if share is None else 1.0 if type(share) is Sparse else numbers(share) for share in shares]
