"""The backward pass: visit the nodes youngest first, and hand each one's cotangent to its arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ops.arithmetic import astype
from ..ops.functions import as_operand
from ..ops.op import Array, Sparse, dtype_of, shape_of
from ..ops.reductions import sum_to
from . import debugging
from .graph import RELEASED, VERSION, Node
from .masked import Masked, has_nan, is_differentiated, mask, mask_zeros, unmask
from .modes import current_mode
from .storage import as_data, private_copy

Cotangents = dict[Node, Array]


@np.errstate(all="ignore")
def cotangents(nodes: Sequence[Node], seeds: Cotangents, keep_all: bool) -> Cotangents:
    """The cotangents of the leaves among `nodes`, or of all of them. Changes nothing in the graph."""
    masked_seed = nested = False
    for root, seed in seeds.items():
        masked_seed |= type(seed) is Masked
        nested |= type(root.data) is not float and is_differentiated(root.data)
    leaves, hooked = [], False
    for node in nodes:
        if not node.args:
            leaves.append(node)
        if node.notes is not None and node.notes.hooks:
            hooked = True

    # The masked pass is slower and differs only where this one gives NaN. It is needed at once when
    # the NaN would appear in an enclosing derivative, or when a hook must not run twice.
    if not (masked_seed or nested or hooked or current_mode().debug):
        found = _sweep(nodes, dict(seeds), keep_all, masking=False)
        if not has_nan([found[leaf] for leaf in leaves if leaf in found]):
            return found
    found = _sweep(nodes, {root: mask_zeros(seed) for root, seed in seeds.items()}, keep_all, masking=True)
    return found if masked_seed else {node: as_data(unmask(g)) for node, g in found.items()}


def _sweep(nodes: Sequence[Node], found: Cotangents, keep_all: bool, masking: bool) -> Cotangents:
    sparse: dict[Node, list[Sparse]] = {}
    for node in nodes:
        if sparse and node in sparse:
            _add_sparse(found, node, sparse.pop(node))
        g = found.get(node)
        if g is None:
            continue
        op, args = node.op, node.args
        if masking and node.notes is not None:
            g = found[node] = _run_hooks(node, g)
        if not args:
            if op is RELEASED:
                raise RuntimeError(
                    "This graph was released: by backward(retain_graph=False), by a transform, by a compiled "
                    "function or by a later optimizer step. Compute the output again, or .detach() the old Value."
                )
            continue
        if not keep_all or op is VERSION:
            del found[node]

        if op is VERSION:
            found[args[0]] = found[args[0]] + g if args[0] in found else g
        elif type(g) is not float or len(args) != 2 or not _scalar_step(found, node, g):
            for parent, share in _shares(node, g):
                if type(share) is Sparse:
                    sparse.setdefault(parent, []).append(share)
                elif share is not None:
                    share = fit(share, parent.data, op.name)
                    if masking:
                        share = mask(share)
                        debugging.check_backward(node, g, share)
                    found[parent] = found[parent] + share if parent in found else share
    return found


def _shares(node: Node, g: Array, as_numpy: bool = False) -> list[tuple[Node, Array]]:
    """What the node's rules give each of its tracked arguments."""
    op, args, out, params = node.op, node.args, node.data, node.params or {}
    inputs = [arg.data if type(arg) is Node else arg for arg in args]
    if as_numpy:
        g, out, *inputs = [np.float64(x) if type(x) is float else x for x in (g, out, *inputs)]
    try:
        if op.joint_rule is not None:
            return [
                pair for pair in zip(args, op.joint_rule(g, out, *inputs, **params)) if type(pair[0]) is Node
            ]
        shares = []
        for arg, rule in zip(args, op.rules):
            if type(arg) is Node and rule is not None:
                shares.append((arg, rule(g, out, *inputs, **params)))
        return shares
    except (ArithmeticError, ValueError):
        if as_numpy:
            raise
        return _shares(node, g, as_numpy=True)  # Python floats raise where NumPy gives inf or NaN


def _scalar_step(found: Cotangents, node: Node, g: float) -> bool:
    """The usual step of a scalar graph, in which two floats meet. Says whether this was one."""
    left, right = node.args
    x = left.data if type(left) is Node else left
    y = right.data if type(right) is Node else right
    if type(x) is not float or type(y) is not float or node.op.scalar is None:
        return False
    left_rule: Any
    right_rule: Any
    left_rule, right_rule = node.op.rules
    try:
        to_left = left_rule(g, node.data, x, y) if x is not left else 0.0
        to_right = right_rule(g, node.data, x, y) if y is not right else 0.0
    except (ArithmeticError, ValueError):
        return False
    if type(to_left) is not float or type(to_right) is not float:
        return False
    if x is not left:
        found[left] = found[left] + to_left if left in found else to_left
    if y is not right:
        found[right] = found[right] + to_right if right in found else to_right
    return True


def fit(g: Array, primal: Array, source: str) -> Array:
    """Give a cotangent its primal's shape and dtype."""
    if type(g) is float and type(primal) is float:
        return g
    shape, given = shape_of(primal), shape_of(g)
    if given != shape:
        if len(given) < len(shape) or any(
            want not in (1, have) for want, have in zip(shape[::-1], given[::-1])
        ):
            raise ValueError(
                f"The rule of {source} gave a gradient of shape {given} for an input of shape {shape}."
            )
        g = sum_to(g, shape)
    dtype = dtype_of(primal)
    if dtype_of(g) != dtype:
        g = astype(g, dtype=dtype)
    return g if shape else as_data(g)


def _add_sparse(found: Cotangents, node: Node, parts: list[Sparse]) -> None:
    for total in dict.fromkeys(each.total for each in parts):
        share = total([each.part for each in parts if each.total is total], shape_of(node.data))
        share = fit(share, node.data, "index")
        found[node] = found[node] + share if node in found else share


def _run_hooks(node: Node, g: Array) -> Array:
    for hook in node.annotate().hooks:
        g = mask(g)
        replacement = hook(private_copy(g._data, g.dtype))
        if replacement is not None:
            replacement = as_operand(replacement)
            if shape_of(replacement) != g.shape:
                raise ValueError(
                    f"A hook returned shape {shape_of(replacement)} for a gradient of shape {g.shape}."
                )
            replacement = private_copy(replacement, g.dtype)
            g = Masked(replacement, True if g.kept is True else g.kept | (replacement != 0))
    return g
