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
        g, op, out = totals.get(node), node.op, node.data
        rules = op.rules
        try:
            if type(g) is float is type(out) and op.scalar:  # from one or two scalars, which must be floats too
                if len(rules) == 1:
                    (left,), right = node.args, None
                    to_left = rules[0](g, out, x := left.data)
                else:
                    left, right = node.args
                    if type(right) is float:
                        to_left, right = rules[0](g, out, x := left.data, right), None
                    elif type(left) is float:
                        to_left, left, right = rules[1](g, out, left, x := right.data), right, None
                    elif type(y := right.data) is float:
                        to_left, to_right = rules[0](g, out, x := left.data, y), float(rules[1](g, out, x, y))
                    else:
                        x = None
                if type(x) is float:
                    totals[left] = totals[left] + float(to_left) if left in totals else float(to_left)
                    if right is not None:
                        totals[right] = totals[right] + to_right if right in totals else to_right
                    if not keep_all:
                        del totals[node]
                    continue
                contributions: Any = None
            elif g is None:
                continue
            elif op is LEAF or op is INPUT:
                cotangents.at_leaves.append(g)
                continue
            elif (args := node.args) and op is VERSION and args[0] not in totals and not args[0].args:
                totals[args[0]] = totals.pop(node)
                continue
            elif op.writes or op is VERSION or not args or type(g) is Sparse:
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
        except (ArithmeticError, ValueError, TypeError, AttributeError):  # the general way avoids or repeats it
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
