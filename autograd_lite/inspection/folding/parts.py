"""Folds, and how a list of entries and folds is wired together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from ..listing import Listing


@dataclass(eq=False)
class Fold:
    """Several ops drawn as one box. No path leaves a fold and comes back, so the boxes never form a cycle.

    `kind` is "graph", "scope", "module", "sum", "neuron", "layer", "parallel" (alike, side by side), "loop",
    "repeat" (one pass of a loop), "stretch" (ops that merely follow one another) or "inputs".
    """

    kind: str
    parts: list[Part]  # in an order in which they could be computed
    _: KW_ONLY
    name: str | None = None
    family: Hashable = None  # folds of one kind and family count as alike
    block: Any = None
    calls: int = 1
    first: int = 1  # where it starts in a series, counting from 1
    sources: list[int] = field(default_factory=list)  # the leaves and constants that only its ops use
    needs: set[int] | None = None

    @cached_property
    def ops(self) -> list[int]:
        ops, waiting = [], self.parts[::-1]
        while waiting:
            part = waiting.pop()
            if isinstance(part, int):
                ops.append(part)
            elif "ops" in vars(part):
                ops += part.ops
            else:
                waiting += reversed(part.parts)
        return ops

    @property
    def has_frames(self) -> bool:
        """Whether it is, or holds, a scope or a module."""
        return self.is_frame or any(isinstance(part, Fold) and part.has_frames for part in self.parts)

    @property
    def is_frame(self) -> bool:
        return self.kind in ("scope", "module")

    @property
    def is_series(self) -> bool:
        return self.kind in ("loop", "parallel")


Part: TypeAlias = int | Fold


def entries_of(part: Part) -> list[int]:
    return [part] if isinstance(part, int) else part.sources + part.ops


def signature(listing: Listing, part: Part) -> Hashable:
    return listing.op_name(part) if isinstance(part, int) else (part.kind, part.family)


class Extent(NamedTuple):
    """How much room a drawing takes."""

    boxes: int
    edges: int
    ranks: int
    height: int  # the most boxes in one rank

    def fits(self, room: Extent) -> bool:
        return all(mine <= most for mine, most in zip(self, room))


class Wiring:
    """Which of some parts feed which. Parts are known by their places in the list, and each follows its inputs."""

    def __init__(self, listing: Listing, parts: Sequence[Part]) -> None:
        self.listing, self.parts = listing, parts
        self.owner: dict[int, int] = {}
        for place, part in enumerate(parts):
            if isinstance(part, int):
                self.owner[part] = place
            else:
                self.owner |= dict.fromkeys(entries_of(part), place)

    def _needs(self, part: Part) -> Iterable[int]:
        if isinstance(part, int):
            return self.listing.inputs[part]
        if part.needs is None:
            part.needs = {each for op in part.ops for each in self.listing.inputs[op]}.difference(part.ops)
        return part.needs

    @cached_property
    def inputs(self) -> list[list[int]]:
        owner = self.owner
        inputs = [[owner[each] for each in self._needs(part) if each in owner] for part in self.parts]
        for place, found in enumerate(inputs):
            if len(found) > 1 or place in found:
                inputs[place] = sorted(set(found) - {place})
        return inputs

    def ranks(self, free: Sequence[bool] | None = None) -> list[int]:
        """The length of the longest path to each part, in which the `free` parts do not count."""
        ranks: list[int] = []
        for place, inputs in enumerate(self.inputs):
            before = (ranks[inputs[0]] if len(inputs) == 1 else max(map(ranks.__getitem__, inputs))) if inputs else -1
            ranks.append(before if free and free[place] else before + 1)
        return ranks

    def extent(self) -> Extent:
        ranks = self.ranks()
        first_use: dict[int, int] = {}  # a box with no inputs is drawn just before that
        for place, inputs in enumerate(self.inputs):
            for each in inputs:
                if not self.inputs[each]:
                    first_use[each] = min(first_use.get(each, ranks[place]), ranks[place])
        heights = Counter(first_use[place] - 1 if place in first_use else rank for place, rank in enumerate(ranks))
        edges = sum(map(len, self.inputs))
        return Extent(len(self.parts), edges, max(ranks, default=0) + 1, max(heights.values(), default=0))
