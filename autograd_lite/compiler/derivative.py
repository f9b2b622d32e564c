"""A compiled call as one node of the caller's graph, whose rule is a compiled function too.

The recording keeps the call's graph without its numbers. Each replay also returns the *residuals*: the few results of
costly ops that the rules read. The node's rule builds the graph again on those, and runs an ordinary backward pass.
That is a function of arrays like any other, so `jit` compiles it, and under a further transform does all this again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..engine.backward import backward_pass
from ..engine.graph import Node
from ..engine.internal.accumulation import Accumulator, Cotangents
from ..engine.internal.masked import Masked
from ..engine.internal.masked_pass import MaskedAccumulator
from ..engine.internal.several import JointOp, cotangents_of, result_nodes
from ..engine.internal.storage import Results, as_data
from ..engine.internal.subgraph import Step, Subgraph, is_cheap
from ..ops.op import Array, Op
from ..transforms.primitive import is_users


class Compiler(NamedTuple):
    """What compiles a derivative, and what the call's node is named."""

    compile: Callable[[Callable[..., Any]], Callable[..., Any]]
    name: str


_SMALLEST_SAVED = 512  # elements; passing a smaller result on costs more than computing it again
_MOST_RESIDUALS = 500  # more come from a loop, which can be rolled up only if the backward pass runs it again


def _is_worth_saving(step: Step, size: int) -> bool:
    is_compiled = step.op.is_builtin or step.op.composite
    return not is_cheap(step.op) and (size >= _SMALLEST_SAVED or not is_compiled)


class Derivative:
    """`is_known(place)` says whether the recording still has the numbers of that step."""

    def __init__(self, subgraph: Subgraph, is_known: Callable[[int], bool], compiler: Compiler) -> None:
        self.subgraph = subgraph
        self._needed, self.saved = subgraph.residuals(lambda place, *why: is_known(place) and _is_worth_saving(*why))
        self._all_needed, _ = subgraph.residuals(lambda *_: False)
        if len(self.saved) > _MOST_RESIDUALS:
            self._needed, self.saved = self._all_needed, []

        marked = [step.metadata for step in subgraph.steps if step.metadata is not None]
        self._has_hooks = any(each.hooks for each in marked)
        self._results, self._pull_back = subgraph.results, self._plain_pull_back
        if not self._has_hooks:
            self._results, self._pull_back = compiler.compile(self._results), compiler.compile(self._pull_back)
        self._users_ops = tuple({step.op: None for step in subgraph.steps if is_users(step.op)})
        selects = any(step.op.selects for step in subgraph.steps) or any(each.has_mask for each in marked)
        self._has_one_result = len(subgraph.outputs) == 1
        kind = Op if self._has_one_result else JointOp
        self.op = kind(
            compiler.name, self._forward, joint_rule=self._rule, selects=selects, composite=self._has_one_result
        )

    def nodes(self, args: tuple[Any, ...], outputs: list[Array], residuals: list[Array]) -> list[Node]:
        """A node for each output of a replay. Each of `args` is a node, or a constant that cannot change."""
        if self._has_one_result:
            return [Node(self.op, args, {"residuals": residuals}, outputs[0])]
        return result_nodes(Node(self.op, args, {"residuals": residuals}, Results(outputs)), len(outputs))

    def _forward(self, *inputs: Array, residuals: Any = None) -> Array:
        results = self._results(*inputs)
        return results[0] if self._has_one_result else Results(results)

    def _rule(self, g: Array, out: Array, *inputs: Array, residuals: list[Array] | None = None) -> list[Array]:
        """`ag.checkpoint` lets go of the residuals, and then all are computed again."""
        if self._has_one_result:
            return self._pull_back((g,), (out,), inputs, residuals, self._users_ops)
        return self._pull_back(cotangents_of(g, len(out.items)), out.items, inputs, residuals, self._users_ops)

    def _plain_pull_back(
        self,
        given: Sequence[Array],
        outputs: Sequence[Array],
        inputs: Sequence[Array],
        residuals: list[Array] | None,
        to_be_guarded: object,
    ) -> list[Array]:
        subgraph = self.subgraph
        known = {place: Results(x) if type(x) is list else x for place, x in zip(self.saved, residuals or ())}
        known |= zip(subgraph.outputs, outputs)
        sources = subgraph.sources(inputs)
        graph = subgraph.rebuild(sources, known, self._all_needed if residuals is None else self._needed)
        seeds: Cotangents = {graph[place]: as_data(g) for place, g in zip(subgraph.outputs, given) if g is not None}
        totals = (MaskedAccumulator if self._has_hooks or Masked in map(type, given) else Accumulator)(seeds, False)
        backward_pass([node for node in reversed((*sources, *graph)) if type(node) is Node], totals)
        found = totals.result() if isinstance(totals, MaskedAccumulator) else totals.totals
        return [found.get(source) if type(source) is Node else None for source in sources]
