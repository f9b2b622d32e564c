"""Finds the loops that recorded a list of parts: the same ops again and again, each time on the last results."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..listing import Listing
from .parts import Fold, Part, Wiring, signature

_FEWEST_REPEATS = 3
_FEW_REPEATS = 12
_LONGEST_SAMPLE = 1024


class _Run(NamedTuple):
    start: int
    stop: int
    period: int


def fold_loops(listing: Listing, parts: list[Part]) -> list[Part]:
    codes: dict[Hashable, int] = {}
    sequence = [codes.setdefault(signature(listing, part), len(codes)) for part in parts]
    runs = _runs(np.array(sequence, np.uint64))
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


def _runs(sequence: np.ndarray) -> list[_Run]:
    """The stretches that repeat with some period, the longest first."""
    runs = []
    for period in _likely_periods(sequence):
        same = np.concatenate([[False], sequence[:-period] == sequence[period:], [False]])
        starts, stops = np.flatnonzero(same[1:] != same[:-1]).reshape(-1, 2).T
        long = stops - starts >= (_FEWEST_REPEATS - 1) * period
        runs += [_Run(start, stop + period, period) for start, stop in zip(starts[long].tolist(), stops[long].tolist())]
    return sorted(runs, key=lambda run: (run.start - run.stop, run.period, run.start))


def _likely_periods(sequence: np.ndarray) -> set[int]:
    """The commonest distances at which a sample of 1, 2, 4, ... ops comes again."""
    periods, hashes, length = set(), sequence, 1
    while length <= min(_LONGEST_SAMPLE, len(sequence) // _FEWEST_REPEATS):
        order = np.argsort(hashes, kind="stable")
        distances, counts = np.unique(np.diff(order)[np.diff(hashes[order]) == 0], return_counts=True)
        if not len(distances):
            break
        periods.update(distances[np.argsort(-counts, kind="stable")[:3]].tolist())
        hashes = hashes[:-length] * np.uint64(pow(0x9E3779B97F4A7C15, length, 1 << 64)) + hashes[length:]
        length *= 2
    return periods


def _phase(wiring: Wiring, start: int, period: int) -> int:
    """Where a pass begins: at the cut that the fewest values cross."""
    last_use = {}
    for place in range(start, start + _FEWEST_REPEATS * period):
        last_use.update({each: place for each in wiring.inputs[place] if each >= max(start, place - period)})
    changes = np.zeros(_FEWEST_REPEATS * period + 1, int)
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
