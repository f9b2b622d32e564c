"""The arguments of one call, in the form in which a recording takes them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...engine.internal.access import base_of, is_current, is_view, is_whole, unaliased
from ...engine.internal.storage import snapshot
from ...engine.modes import running_levels
from ...ops.op import Box, current, innermost
from ...support.trees import Opens, tree_flatten, tree_map
from .boxes import is_transformed
from .wrapper import Replay


class Call(NamedTuple):
    """The arguments of a call, with a plain array for each memory map, and a copy of each Value that is a view.

    So one recording serves `step(data[i : i + n])` for every i, as long as it changes neither `data` nor the copy.
    """

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    views: list[tuple[Any, Any]]  # each with its copy
    is_transformed: bool
    given: list[Any]  # the leaves as the caller has them

    @classmethod
    def of(cls, args: tuple[Any, ...], kwargs: dict[str, Any], opens: Opens) -> Call:
        given = tree_flatten((args, kwargs), opens)[0]
        leaves = {id(leaf): leaf for leaf in given}
        boxes = list(filter(is_transformed, leaves.values()))
        views = [(leaf, unaliased(leaf)) for leaf in leaves.values() if is_view(leaf) and not is_transformed(leaf)]
        views += [(box, snapshot(box)) for box in boxes if not (is_current(current(box)) and is_whole(box))]
        new = {id(view): copy for view, copy in views}
        new |= {key: np.asarray(leaf) for key, leaf in leaves.items() if type(leaf) is np.memmap}
        if new:
            args, kwargs = tree_map(lambda leaf: new.get(id(leaf), leaf), (args, kwargs), opens)
        return cls(args, kwargs, views, bool(boxes or running_levels), given)

    def may_use(self, replay: Replay) -> bool:
        bases = {id(base_of(view)) for view, _ in self.views}
        changed = [x for place, x in enumerate(self.given) if place in replay.changed_arguments and isinstance(x, Box)]
        return bases.isdisjoint(replay.changed_values) and bases.isdisjoint(id(base_of(x)) for x in changed)

    def pass_writes_on(self, changed: set[int]) -> None:
        """For a call that cannot be taken back. `changed` has the ids of copies that it has written into."""
        for view, copy in self.views:
            if id(copy) in changed:
                view[...] = copy
        if not all(np.array_equal(innermost(a), innermost(b), equal_nan=True) for a, b in self.views):
            raise RuntimeError(
                "A compiled function changed a Value of which an argument is a view, and that did not reach the other. "
                "Pass the whole Value and take the view inside, or leave out ag.jit."
            )
