"""Keeps the memory of one pass for the next.

A training loop frees and allocates the same arrays at every step. If that memory goes back to the system in between,
each step faults all its pages in again, which can take half its time. Rules allocate their own temporaries, so a pool
of arrays could not serve them. Instead, we keep a stretch of the heap that is as large as a pass needs.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count

from numpy import ndarray

from ...ops.op import innermost
from ...support import heap
from ..graph import Node
from .storage import is_shape_only

MOST_BYTES = 256 << 20
_PASSES_BETWEEN_LOOKS = 16
_TEMPORARIES = 4  # that a rule may hold at once

_passes = count()
_reserved_bytes = 64 << 10  # an allocator keeps so much anyway


def keep_memory_for(nodes: Sequence[Node]) -> None:
    """Called at each backward pass. The first reserves nothing, since it may be the only one."""
    global _reserved_bytes
    if next(_passes) % _PASSES_BETWEEN_LOOKS != 1:
        return
    arrays = [x for node in nodes if type(node.data) is not float and type(x := innermost(node.data)) is ndarray]
    arrays += [x for node in nodes if node.params for x in node.params.get("residuals", ()) if type(x) is ndarray]
    largest = max([x.nbytes for x in arrays], default=0)
    kept = sum([x.nbytes for x in arrays if not is_shape_only(x)])
    if (needed := min(MOST_BYTES, 2 * kept + _TEMPORARIES * largest)) > _reserved_bytes:  # twice, for the cotangents
        _reserved_bytes = min(MOST_BYTES, 2 * needed)
        heap.reserve(_reserved_bytes, largest)
