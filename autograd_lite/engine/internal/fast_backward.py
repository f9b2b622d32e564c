"""A fast path: the usual nodes of a backward pass, with the calls spelt out.

For the nodes that it does not yield, `unusual_nodes` does just what the body of `backward_pass` would.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from numpy import ndarray

from ...ops.arithmetic import multiply
from ...ops.op import Sparse
from ..graph import INPUT, LEAF, VERSION, Node
from .accumulation import Accumulator, unbroadcast

enabled = True


def unusual_nodes(nodes: Iterable[Node], cotangents: Accumulator) -> Iterable[Node]:
    return _run_usual_nodes(nodes, cotangents) if enabled else nodes


def _run_usual_nodes(nodes: Iterable[Node], cotangents: Accumulator) -> Iterator[Node]:
    totals, sparse, keep_all = cotangents.totals, cotangents.sparse, cotangents.keep_all
    rules: Any
    for node in nodes:
        if sparse and node in sparse:
            cotangents.add_sparse(node)
        g, args, out = totals.get(node), node.args, node.data
        if g is None:
            continue
        op = node.op
        rules = op.rules
        try:
            if type(g) is float and op.scalar is not None and type(out) is float:  # one or two scalars to a float
                if len(args) == 1:
                    left, right = args[0], None
                    x = y = left.data
                    to_left = float(rules[0](g, out, x))
                else:
                    left, right = args
                    if type(right) is float:
                        x = y = left.data
                        to_left, right = float(rules[0](g, out, x, right)), None
                    elif type(left) is float:
                        x = y = right.data
                        to_left, left, right = float(rules[1](g, out, left, y)), right, None
                    else:
                        x, y = left.data, right.data
                        to_left, to_right = float(rules[0](g, out, x, y)), float(rules[1](g, out, x, y))
                if type(x) is type(y) is float:
                    totals[left] = totals[left] + to_left if left in totals else to_left
                    if right is not None:
                        totals[right] = totals[right] + to_right if right in totals else to_right
                    if not keep_all:
                        del totals[node]
                    continue
                contributions: Any = None
            elif op is LEAF or op is INPUT:
                cotangents.at_leaves.append(g)
                continue
            elif op is VERSION and args[0] not in totals and not args[0].args:
                totals[args[0]] = totals.pop(node)
                continue
            elif op.writes or op is VERSION or not args:
                contributions = None
            elif len(args) == 1 and rules:
                params = node.params
                contributions = (
                    rules[0](g, out, args[0].data, **params) if params else rules[0](g, out, args[0].data),
                )
            elif len(args) == len(rules) == 2 and type(args[0]) is Node and not node.params and None not in rules:
                x, y = args[0].data, args[1]
                if type(y) is Node:
                    contributions = rules[0](g, out, x, y.data), rules[1](g, out, x, y.data)
                else:
                    contributions = (rules[0](g, out, x, y),)
            else:
                contributions = _contributions(node, g)
        except (
            ArithmeticError,
            ValueError,
            TypeError,
            AttributeError,
        ):  # the general way avoids it, or raises it again
            contributions = None
        if contributions is None:
            yield node
            continue

        if not keep_all:
            del totals[node]
        for parent, part in zip(args, contributions):
            like = None if part is None else parent.data
            if not (type(part) is type(like) is ndarray and part.shape == like.shape and part.dtype is like.dtype):
                if part is None:
                    continue
                if type(part) is Sparse:
                    sparse.setdefault(parent, []).append(part)
                    continue
                part = unbroadcast(part, like, op.name)
            if parent not in totals:
                totals[parent] = part
            elif op is multiply and type(part) is type(totals[parent]) is ndarray:  # a product is a new array
                part += totals[parent]
                totals[parent] = part
                cotangents.owned.add(parent)
            else:
                cotangents.add_to_total(parent, part)


def _contributions(node: Node, g: Any) -> list[Any]:
    args, params = node.args, node.params or {}
    operands = (g, node.data, *[arg.data if type(arg) is Node else arg for arg in args])
    if node.op.joint_rule is not None:
        return [part if type(arg) is Node else None for arg, part in zip(args, node.op.joint_rule(*operands, **params))]
    return [rule(*operands, **params) if rule and type(arg) is Node else None for arg, rule in zip(args, node.op.rules)]
