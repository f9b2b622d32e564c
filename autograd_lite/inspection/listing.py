"""The graph behind some Values, as a numbered list that the tools can work on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from ..engine.graph import RELEASED, VERSION, Node, topological_order
from ..engine.internal.access import grad_node_of, is_shape_only, node_of, numbers_of
from ..engine.internal.blocks import Block
from ..engine.value import Value
from ..ops import indexing
from ..ops.op import Array, innermost, shape_of
from .names import Names
from .unfolding import unfolded

MOST_NODES = 5_000_000
_ACTIVATIONS = frozenset({"relu", "tanh", "sigmoid", "softplus", "gelu", "softmax", "log_softmax"})


def original_of(node: Node) -> Node:
    """All versions of a Value count as one."""
    return node.args[0] if node.op is VERSION else node


def require_values(tool: str, values: Sequence[Any]) -> None:
    if not values or not all(isinstance(value, Value) for value in values):
        found = ", ".join(type(value).__name__ for value in values[:4]) or "nothing"
        hint = " Unpack a list with *." if any(isinstance(value, (list, tuple)) for value in values) else ""
        raise TypeError(f"{tool} needs a Value, such as a loss, but got {found}.{hint}")


class Listing:
    """Each op, leaf and constant is an entry, known by its place. An entry comes after all its inputs.

    A bare number is no entry, unless it has a name: it is written into the op that uses it.
    """

    def __init__(self, tool: str, outputs: Sequence[Value], most_nodes: int = MOST_NODES, unfolds: bool = True) -> None:
        require_values(tool, outputs)
        self.tool = tool
        self.nodes: list[Node | None] = []  # None for a constant
        self.data: list[Array] = []
        self.names: list[str | None] = []
        self.operands: list[tuple[int | None, ...]] = []  # the entry for each of the op's arguments
        self.inputs: list[tuple[int, ...]] = []  # the same, once each, without the bare numbers
        self.places: dict[Node, int] = {}
        self._constants: dict[Any, int] = {}
        self._known: dict[int, str | None] = {}

        numbers = [numbers_of(output) for output in outputs]
        roots = [node_of(output) for output in outputs]
        self.roots = [root for root in roots if root is not None]
        self.graph = topological_order(self.roots)
        if len(self.graph) > most_nodes:
            raise ValueError(
                f"{tool} takes up to {most_nodes:,} nodes, but this graph has {len(self.graph):,}. "
                "Use a smaller batch or fewer steps, or .detach() what came before the part that matters."
            )
        self.graph, copies = unfolded(self.graph) if unfolds else (self.graph, {})
        self.roots = [copies.get(root, root) for root in self.roots]
        self.found = Names(self._blocks())
        self.found.of_node |= {copies[node]: name for node, name in self.found.of_node.items() if node in copies}
        for node in reversed(self.graph):
            self._add_node(node)
        self.places |= {node: self.place(copy) for node, copy in copies.items()}
        self.outputs = list(
            dict.fromkeys(
                self._add(None, x, output.label or self.found.of_constant(x)) if root is None else self.place(root)
                for output, root, x in zip(outputs, roots, numbers)
            )
        )

    def __len__(self) -> int:
        return len(self.nodes)

    def place(self, node: Node) -> int:
        return self.places[original_of(node)]

    def place_of(self, value: Value) -> int | None:
        require_values(self.tool, [value])
        return self.places.get(grad_node_of(value))

    def op_node(self, entry: int) -> Node:
        """The node of an entry that is known to be no constant."""
        node = self.nodes[entry]
        assert node is not None
        return node

    def shape(self, entry: int) -> tuple[int, ...]:
        return shape_of(self.data[entry])

    def has_numbers(self, entry: int) -> bool:
        """False where the engine dropped them and kept only the shape. Such data must not be looked at."""
        return self.nodes[entry] is None or not is_shape_only(self.data[entry])

    @cached_property
    def users(self) -> list[list[int]]:
        """The entries that each one is an input of."""
        users: list[list[int]] = [[] for _ in self.nodes]
        for entry, inputs in enumerate(self.inputs):
            for each in inputs:
                users[each].append(entry)
        return users

    def op_name(self, entry: int) -> str:
        node = self.nodes[entry]
        return "constant" if node is None else node.op.name

    def is_activation(self, entry: int) -> bool:
        name = self.op_name(entry)
        return name in _ACTIVATIONS or (name == "maximum" and None in self.operands[entry])

    def is_partial_sum(self, entry: int) -> bool:
        """Whether it is a sum whose only use is to have more added to it."""
        users = self.users[entry]
        if len(users) != 1 or not self.op_name(entry) == self.op_name(users[0]) == "add":
            return False
        return self.operands[users[0]] != (entry, entry) and self.shape(entry) == self.shape(users[0])

    def downstream(self, start: int) -> list[int]:
        """The entry, and all that depend on it, in order."""
        reached = {start}
        for entry in range(start + 1, len(self)):
            if not reached.isdisjoint(self.inputs[entry]):
                reached.add(entry)
        return sorted(reached)

    def require_history(self) -> None:
        """Refuse an output whose graph is not there to be examined."""
        if any(original_of(root).op is RELEASED for root in self.roots):
            raise RuntimeError(
                f"{self.tool} needs the graph, but that was released: by ag.jit, by backward(retain_graph=False) "
                "or by a later optimizer step. Compute the output again, outside any compiled function."
            )
        if not self.roots:
            raise RuntimeError(
                f"{self.tool} needs the graph, but this Value has none: it was computed under no_grad, or only "
                "from constants. Compute it from a Value that has requires_grad=True."
            )

    def _blocks(self) -> Iterator[Block]:
        for node in self.graph:
            if node.call is not None:
                yield from (block for block, _, _ in node.calls())

    def _add(self, node: Node | None, data: Array, name: str | None, operands: tuple[int | None, ...] = ()) -> int:
        inputs: Any = operands
        if None in operands or (len(operands) > 1 and len(set(operands)) < len(operands)):
            inputs = tuple([each for each in dict.fromkeys(operands) if each is not None])
        self.nodes.append(node)
        self.data.append(data if type(data) is float else innermost(data))
        self.names.append(name)
        self.operands.append(operands)
        self.inputs.append(inputs)
        return len(self.nodes) - 1

    def _add_node(self, node: Node) -> None:
        places, metadata = self.places, node.metadata
        if node.op is VERSION:
            grad_node = node.args[0]
            if not grad_node.args or is_shape_only(grad_node.data):
                self.data[places[grad_node]] = innermost(node.data)
            return
        operands = [
            places[arg.args[0] if arg.op is VERSION else arg] if type(arg) is Node else self._constant(node, position)
            for position, arg in enumerate(node.args)
        ]
        label = None if metadata is None else metadata.label
        if not operands and (path := self.found.parameters.get(node)) and (label is None or path.endswith(label)):
            label = path
        name = self.found.of_node.get(node) if label is None else label
        places[node] = self._add(node, node.data, name, tuple(operands))

    def _constant(self, node: Node, position: int) -> int | None:
        constant = node.args[position]
        if node.op is indexing.gather:
            return None
        name = dict(node.metadata.constant_labels).get(position) if node.metadata is not None else None
        key = name, id(constant)
        if name is None:
            if id(constant) not in self._known:
                self._known[id(constant)] = self.found.of_constant(constant)
            name = self._known[id(constant)]
            if name is None and not shape_of(constant):
                return None
            key = name, 0 if name else id(constant)
        if key not in self._constants:
            self._constants[key] = self._add(None, constant, name)
        return self._constants[key]
