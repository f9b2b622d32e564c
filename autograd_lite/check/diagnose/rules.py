"""Finds the op of a graph whose rule is wrong, by checking each op alone on the operands that it got."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ...engine.graph import VERSION, Node, operands_of
from ...engine.internal.subgraph import Subgraph
from ...engine.value import Value
from ...ops.op import Array, Op, shape_of
from ...transforms.primitive import is_users
from ..inputs.by_hand import HandWritten
from ..inputs.calls import Call, positional_names
from ..inputs.flat_function import FlatFunction
from ..numeric.comparison import Comparison
from .diagnosis import confirmed_trace, in_numbers
from .mistakes import Mistake
from .tracing import Trace, input_cotangents

_MOST_USES = 30  # of one op, whose rule is checked at each
_MOST_ENTRIES = 200


def wrong_rules(trace: Trace, sizes: dict[int, str], order: int = 1) -> Iterator[Mistake]:
    """The mistakes in users' own ops, or if there are none, in the built-in ones."""
    met: dict[Node, Array] = {}
    with suppress(ValueError):  # a rule's result has the wrong shape
        met = trace.cotangents()
    uses, blamed = Counter[Op](), set[Op]()
    for builtin in (False, True):
        for node in trace.nodes:
            op = node.op
            if not node.args or op is VERSION or op.is_builtin != builtin or op in blamed:
                continue
            uses[op] += 1
            if uses[op] > (2 if builtin else _MOST_USES):
                continue
            if mistakes := _Use(node, trace, sizes).mistakes(met.get(node), order):
                blamed.add(op)
                yield from mistakes
        if blamed:
            return


class _Use:
    """One application of an op, as a function of the operands that are tracked."""

    def __init__(self, node: Node, trace: Trace, sizes: dict[int, str]) -> None:
        self._applied, self._op, self._params, self._sizes = node, node.op, node.params or {}, sizes
        self._operands, self._line = operands_of(node), trace.line(node)
        self._forward = getattr(node.op.forward, "__wrapped__", node.op) if is_users(node.op) else node.op
        names = positional_names(self._forward) if is_users(node.op) else []
        names += [f"argument {position}" for position in range(len(names), len(node.args))]
        self._names = {position: names[position] for position, arg in enumerate(node.args) if type(arg) is Node}
        self._inputs = {name: self._operands[position] for position, name in self._names.items()}

    def mistakes(self, met: Array, order: int) -> list[Mistake]:
        """`met` is the gradient that reached the op in its graph."""
        if isinstance(getattr(self._op.forward, "__self__", None), Subgraph):  # a checkpoint holds ops of its own
            inner = FlatFunction(Call(lambda *changed: self._op.forward(*self._merged(changed)), self._inputs))
            with inner.state:
                inner.prepare()
                found = wrong_rules(Trace(inner), self._sizes, order)
                return [each._replace(where=(each.where[0].partition(", called")[0],)) for each in found]

        # Both signs and many sizes, so that a rule cannot get by with the special gradient that it met.
        g = np.random.default_rng(0).uniform(0.5, 1.5, shape_of(self._applied.data))
        g = (g * np.resize([-1, 1], g.shape)).astype(np.result_type(self._applied.data))[()]
        mistakes = self._of_first_order(g) if order == 1 else self._of_second_order(g)
        if not mistakes and order == 1 and met is not None and np.isfinite(met).all():
            mistakes = self._of_first_order(met)
        return [each._replace(where=(self._rule(each.where),)) for each in mistakes]

    def _rule(self, arguments: tuple[str, ...]) -> str:
        which = f" for {' and '.join(arguments)}" if arguments and len(self._operands) > 1 else ""
        return f"the rule of {self._op.name}{which}{f', called{self._line}' if self._line else ''}"

    def _merged(self, changed: tuple[Array, ...]) -> list[Array]:
        by_position = dict(zip(self._names, changed))
        return [by_position.get(position, operand) for position, operand in enumerate(self._operands)]

    def _shares(self, g: Array, changed: tuple[Array, ...]) -> dict[str, Array]:
        operands = self._merged(changed)
        out = self._op(*operands, **self._params)
        try:
            shares = input_cotangents(Node(self._op, self._applied.args, self._applied.params, out), g, operands)
        except ValueError:  # the engine has refused a result for its shape, which is what to look at
            rules: Any = [getattr(rule, "__wrapped__", rule) for rule in self._op.rules]
            shares = [
                rule(g, out, *operands, **self._params) if i in self._names else 0 for i, rule in enumerate(rules)
            ]
        zeros = [np.zeros(shape_of(operand)) for operand in operands]
        return {name: zeros[i] if shares[i] is None else shares[i] for i, name in self._names.items()}

    def _of_first_order(self, g: Array) -> list[Mistake]:
        def weighted(*changed: Array) -> Array:
            # On Values, the user's own function shows its steps, where the op would be one node.
            function = self._forward if any(isinstance(each, Value) for each in changed) else self._op
            return np.sum(g * function(*self._merged(changed), **self._params))

        function = HandWritten(Call(weighted, self._inputs), lambda *changed: self._shares(g, changed))
        with function.state:
            try:
                function.prepare()
                comparison = Comparison(function, _MOST_ENTRIES)
            except ValueError as error:
                return [Mistake("shape", f"it raised an error, as from a wrong shape or a missing transpose: {error}")]
            if not (comparison.wrong.any() or comparison.misshapen):
                return []
            if not comparison.misshapen and (ignoring := self._ignoring(g)):
                return [Mistake("factor", "it ignores the gradient that it is given. Multiply by g.", ignoring)]
            return in_numbers(comparison, confirmed_trace(comparison), self._sizes)

    def _ignoring(self, g: Array) -> tuple[str, ...]:
        once, twice = (self._shares(each, tuple(self._inputs.values())) for each in (g, -2 * g))
        return tuple(name for name in once if np.any(once[name]) and np.array_equal(once[name], twice[name]))

    def _of_second_order(self, g: Array) -> list[Mistake]:
        def shares(*changed: Array) -> dict[str, Array]:
            return self._shares(changed[-1], changed[:-1])

        function = FlatFunction(Call(shares, {**self._inputs, "the gradient": g}))
        with function.state:
            function.prepare()
            if not Comparison(function, _MOST_ENTRIES).wrong.any():
                return []
        text = "its result is right, but not its own derivative. Write it in NumPy's functions, with no detach."
        return [Mistake("contribution", text)]
