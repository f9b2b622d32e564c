"""The backward pass: visit the nodes youngest first, and hand each one's cotangent to its arguments."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy import ndarray

from ..ops.arithmetic import astype
from ..ops.functions import as_operand
from ..ops.op import PLAIN, Array, Sparse, dtype_of, is_differentiated, shape_of
from ..ops.reductions import sum_to
from ..ops.shapes import broadcasts_to
from .graph import ON_FLOATS, RELEASED, VERSION, Node
from .internal import debugging
from .internal.masked import Masked, has_nan, mask, mask_zeros, unmask
from .internal.storage import as_data, as_numpy, private_copy
from .modes import current_mode

Cotangents = dict[Node, Array]


@np.errstate(all="ignore")
def cotangents(nodes: Sequence[Node], seeds: Cotangents, keep_all: bool) -> Cotangents:
    """The cotangents of the leaves among `nodes`, or of all of them. Changes nothing in the graph."""
    masked_seed = nested = selects = False
    mode = current_mode()
    masking = mode.debug
    for root, seed in seeds.items():
        masked_seed |= type(seed) is Masked
        selects |= type(seed) not in (float, np.float32) or not seed
        nested |= type(root.data) not in PLAIN and is_differentiated(root.data)
    for node in nodes:
        if node.op.selects:
            selects = True
        if node.metadata is not None:
            selects |= node.metadata.has_mask
            masking |= bool(node.metadata.hooks)

    # The masked pass is slower, and differs only where a selection makes the ordinary one give NaN. It is
    # needed at once when that NaN would appear in an enclosing derivative, or a hook must not run twice.
    if not (masking or masked_seed or (selects and nested)):
        found = dict(seeds)
        if mode.observer is None:
            at_leaves = backward_pass(nodes, found, keep_all, masking=False)
        else:
            with mode.observer.sweeps(nodes):
                at_leaves = backward_pass(nodes, found, keep_all, masking=False)
        if not (selects and has_nan(at_leaves)):
            return found
    found = {root: mask_zeros(seed) for root, seed in seeds.items()}
    backward_pass(nodes, found, keep_all, masking=True)
    return found if masked_seed else {node: as_data(unmask(g)) for node, g in found.items()}


def backward_pass(nodes: Sequence[Node], found: Cotangents, keep_all: bool, masking: bool) -> list[Array]:
    """Fills `found`, which starts with the seeds. Returns the cotangents of the leaves."""
    sparse: dict[Node, list[Sparse]] = {}
    owned: set[Node] = set()  # whose cotangent is an array that this pass made, and may add to
    at_leaves = []
    remaining = iter(nodes)
    for node in remaining:
        if node.params is ON_FLOATS and not masking:
            if (following := _scalar_steps(found, chain([node], remaining), keep_all)) is None:
                break
            node = following
        if sparse and node in sparse:
            _add_sparse(found, owned, node, sparse.pop(node))
        g = found.get(node)
        if g is None:
            continue
        op, args = node.op, node.args
        if masking and node.metadata is not None and current_mode().runs_hooks:
            g = found[node] = _run_hooks(node, g)
        if not args:
            if op is RELEASED:
                raise RuntimeError(
                    "This graph was released: by backward(retain_graph=False), by a transform, by a compiled "
                    "function or by a later optimizer step. Compute the output again, or .detach() the old Value."
                )
            at_leaves.append(g)
            continue
        if op is VERSION:
            del found[node]
            found[args[0]] = found[args[0]] + g if args[0] in found else g
            owned.discard(args[0])
            continue
        if not keep_all or (node.metadata is not None and node.metadata.superseded):
            del found[node]

        if op.rule_in_place is None:
            shares = input_cotangents(node, g)
        else:
            shares = _shares_in_place(node, g, node in owned and node not in found)
            if type(shares[0]) is ndarray and args[0] not in found:
                owned.add(args[0])

        for parent, share in zip(args, shares):
            if share is None:
                continue
            primal = parent.data
            fits = type(share) is type(primal) is ndarray and share.shape == primal.shape
            if not (fits and share.dtype is primal.dtype):
                if type(share) is Sparse:
                    sparse.setdefault(parent, []).append(share)
                    if parent.params is ON_FLOATS:  # the loop for floats does not look there
                        _add_sparse(found, owned, parent, sparse.pop(parent))
                    continue
                share = unbroadcast(share, primal, op.name)
            if masking:
                share = mask(share)
                debugging.check_backward(node, g, share)
            if parent not in found:
                found[parent] = share
            elif parent in owned and type(share) is ndarray:
                found[parent] += share
            else:
                found[parent] = found[parent] + share
                (owned.add if type(found[parent]) is ndarray else owned.discard)(parent)
    return at_leaves


def input_cotangents(node: Node, g: Array, in_numpy: bool = False) -> Sequence[Array]:
    """What the node's rules give each of its arguments, or None."""
    args, params = node.args, node.params or {}
    rules: Any = node.op.rules
    operands: tuple[Array, ...]
    try:
        # One and two arguments are spelt out, since a loop would cost more than a small rule.
        if len(args) == 1 and rules and not in_numpy:
            return (rules[0](g, node.data, args[0].data, **params),)
        if len(args) == len(rules) == 2 and type(args[0]) is Node and all(rules) and not (in_numpy or params):
            both = type(args[1]) is Node
            operands = (g, node.data, args[0].data, args[1].data if both else args[1])
            return rules[0](*operands), rules[1](*operands) if both else None

        operands = (g, node.data, *[arg.data if type(arg) is Node else arg for arg in args])
        if in_numpy:
            operands = as_numpy(*operands)
        if node.op.joint_rule is not None:
            shares = node.op.joint_rule(*operands, **params)
            return [share if type(arg) is Node else None for arg, share in zip(args, shares)]
        return [rule(*operands, **params) if type(arg) is Node and rule else None for arg, rule in zip(args, rules)]
    except (ArithmeticError, ValueError):
        if in_numpy:
            raise
        return input_cotangents(node, g, in_numpy=True)


def _shares_in_place(node: Node, g: Array, may_overwrite: bool) -> Sequence[Array]:
    if not (may_overwrite and node.op.rule_in_place and type(node.args[0]) is Node):
        return input_cotangents(node, g)
    shares = node.op.rule_in_place(g, **node.params or {})
    return [share if type(arg) is Node else None for arg, share in zip(node.args, shares)]


def _scalar_steps(found: Cotangents, nodes: Iterable[Node], keep_all: bool) -> Node | None:
    """`backward_pass`'s loop for ops on Python floats. Returns the first node that needs more than that."""
    for node in nodes:
        g = found.get(node)
        if node.params is not ON_FLOATS or type(g) is not float:
            return node
        rules: Any = node.op.rules
        try:
            if len(rules) == 1:
                (left,), right = node.args, None
                to_left = float(rules[0](g, node.data, left.data))
            else:
                left, right = node.args
                if type(right) is float:
                    to_left, right = float(rules[0](g, node.data, left.data, right)), None
                elif type(left) is float:
                    to_left, left, right = float(rules[1](g, node.data, left, right.data)), right, None
                else:
                    out, x, y = node.data, left.data, right.data
                    to_left, to_right = float(rules[0](g, out, x, y)), float(rules[1](g, out, x, y))
        except (ArithmeticError, ValueError, TypeError):
            return node
        found[left] = found[left] + to_left if left in found else to_left
        if right is not None:
            found[right] = found[right] + to_right if right in found else to_right
        if not keep_all:
            del found[node]
    return None


def unbroadcast(g: Array, primal: Array, source: str) -> Array:
    """Give a cotangent its primal's shape and dtype."""
    if g.__class__ is float and primal.__class__ is float:  # as a stand-in for a float also says
        return g
    shape, given = shape_of(primal), shape_of(g)
    if given != shape:
        if not broadcasts_to(shape, given):
            raise ValueError(f"The rule of {source} gave a gradient of shape {given} for an input of shape {shape}.")
        g = sum_to(g, shape)
    dtype = dtype_of(primal)
    if dtype_of(g) != dtype:
        g = astype(g, dtype=dtype)
    return g if shape else as_data(g)


def _add_sparse(found: Cotangents, owned: set[Node], node: Node, parts: list[Sparse]) -> None:
    for total in dict.fromkeys(each.total for each in parts):
        onto = found.pop(node) if node in owned else None
        share = total([each.part for each in parts if each.total is total], shape_of(node.data), onto)
        share = unbroadcast(share, node.data, "index")
        found[node] = found[node] + share if node in found else share
        (owned.add if type(found[node]) is ndarray else owned.discard)(node)


def _run_hooks(node: Node, g: Array) -> Array:
    for hook in node.annotate().hooks:
        g = mask(g)
        replacement = hook(private_copy(g._array, g.dtype))
        if replacement is not None:
            replacement = as_operand(replacement)
            if shape_of(replacement) != g.shape:
                raise ValueError(f"A hook returned shape {shape_of(replacement)} for a gradient of shape {g.shape}.")
            replacement = private_copy(replacement, g.dtype)
            g = Masked(replacement, True if g.kept is True else g.kept | (replacement != 0))
    return g
