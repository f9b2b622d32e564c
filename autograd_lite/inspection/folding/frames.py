"""Which ops were recorded inside each `ag.scope` block and each call of a module."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Any

from ...engine.modes import Scope
from ..listing import Listing


@dataclass(eq=False)
class Frame:
    """The ops among entries `start` to `stop`, and the frames inside."""

    start: int
    stop: int
    name: str | None
    block: Any = None  # None for a scope
    inner: list[Frame] = field(default_factory=list)


def outermost_frames(listing: Listing, ops: list[int]) -> list[Frame]:
    """`ops` are the entries to look among, in order."""
    orders = [listing.op_node(entry).order for entry in ops]
    ranked: list[tuple[tuple[int, int, int], Frame]] = []
    calls = set()
    open_scopes: dict[Scope, tuple[Frame, int]] = {}
    for place, entry in enumerate(ops):
        node = listing.op_node(entry)
        if node.metadata is None and node.call is None:
            continue
        for depth, scope in enumerate(node.metadata.scopes if node.metadata else ()):
            frame, last_place = open_scopes.get(scope, (None, None))
            if frame is None or last_place != place - 1:  # a generator may leave its scope and come back
                frame = Frame(entry, entry, scope.name)
                ranked.append(((entry, 0, depth), frame))
            frame.stop, open_scopes[scope] = entry + 1, (frame, place)
        for block, start, stop in node.calls():
            if start not in calls and start < orders[place] < stop:  # else it was computed again
                calls.add(start)
                first, last = ops[bisect_left(orders, start)], ops[bisect_left(orders, stop) - 1]
                frame = Frame(first, last + 1, listing.user_names.of_block.get(id(block)), block)
                ranked.append(((first, 1, start), frame))

    ranked.sort(key=lambda pair: (pair[1].start, -pair[1].stop, pair[0]))
    around = [Frame(0, len(listing), None)]
    for _, frame in ranked:
        while frame.start >= around[-1].stop:
            around.pop()
        frame.stop = min(frame.stop, around[-1].stop)
        around[-1].inner.append(frame)
        around.append(frame)
    return around[0].inner
