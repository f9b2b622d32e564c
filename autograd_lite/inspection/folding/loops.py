"""Finds the loops that recorded a list of parts: the same ops again and again, each time on the last results."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import pairwise

import numpy as np

from ...support.repeats import FEWEST_REPEATS, find_runs
from ..listing import Listing
from .parts import Fold, Part, Wiring, signature

_FEW_REPEATS = 12


def fold_loops(listing: Listing, parts: list[Part]) -> list[Part]:
    codes: dict[Hashable, int] = {}
    sequence = [codes.setdefault(signature(listing, part), len(codes)) for part in parts]
    runs = find_runs(sequence)
    if not runs:
        return parts
    wiring = Wiring(listing, parts)
    # Adding to a running total does not make one pass depend on the last.
    ranks = np.array(wiring.ranks(free=[isinstance(part, int) and listing.is_partial_sum(part) for part in parts]))
    taken, side_by_side = np.zeros(len(parts), bool), np.zeros(len(parts), bool)
    loops = []
    for start, stop, period in runs:
        repeats = (stop - start) // period
        # A few layers for each of many examples are better seen layer by layer.
        if taken[start:stop].any() or (repeats <= _FEW_REPEATS and side_by_side[start:stop].all()):
            continue
        by_repeat = ranks[start : start + repeats * period].reshape(repeats, period)
        if (np.diff(by_repeat, axis=0) > 0).any(axis=1).mean() < 0.9:
            side_by_side[start:stop] |= by_repeat[-2].max() == by_repeat[0].max()
            continue
        cuts = list(range(start + _phase(wiring, start, period), stop + 1, period))
        body = sequence[cuts[0] : cuts[1]]
        # The first pass may have had constants to work on, and the last may have had results that nothing used.
        before = _partial_pass(sequence[max(cuts[0] - period, 0) : cuts[0]][::-1], body[::-1])
        after = _partial_pass(sequence[cuts[-1] : cuts[-1] + period], body)
        if before and not taken[cuts[0] - before : cuts[0]].any():
            cuts.insert(0, cuts[0] - before)
        if after and not taken[cuts[-1] : cuts[-1] + after].any():
            cuts.append(cuts[-1] + after)
        taken[cuts[0] : cuts[-1]] = True
        loops.append((cuts, tuple(signature(listing, part) for part in parts[cuts[1] : cuts[2]])))

    folded: list[Part] = []
    done = 0
    for cuts, family in sorted(loops, key=lambda loop: loop[0][0]):
        passes = [
            parts[start] if stop == start + 1 else Fold("repeat", parts[start:stop], first=number)
            for number, (start, stop) in enumerate(pairwise(cuts), 1)
        ]
        folded += [*parts[done : cuts[0]], Fold("loop", passes, family=family)]
        done = cuts[-1]
    return folded + parts[done:]


def _phase(wiring: Wiring, start: int, period: int) -> int:
    """Where a pass begins: at the cut that the fewest values cross."""
    last_use = {}
    for place in range(start, start + FEWEST_REPEATS * period):
        last_use.update({each: place for each in wiring.inputs[place] if each >= max(start, place - period)})
    changes = np.zeros(FEWEST_REPEATS * period + 1, int)
    np.add.at(changes, np.array(list(last_use), int) - start + 1, 1)
    np.add.at(changes, np.array(list(last_use.values()), int) - start + 1, -1)
    return int(changes.cumsum()[period : 2 * period].argmin())


def _partial_pass(ops: Sequence[int], body: Sequence[int]) -> int:
    """How many of the first ops are the body cut short, or with gaps. 0 if that is less than half of it."""
    remaining, best = iter(body), 0
    for count, op in enumerate(ops, 1):
        if op not in remaining:
            break
        if op == body[-1] or (best == count - 1 and op == body[best]):
            best = count
    return best if 2 * best >= len(body) else 0
