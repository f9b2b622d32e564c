"""Finds where a long sequence repeats itself, as the ops of an unrolled loop do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

FEWEST_REPEATS = 3
_LONGEST_SAMPLE = 1024


class Run(NamedTuple):
    start: int
    stop: int
    period: int


def find_runs(codes: Sequence[int]) -> list[Run]:
    """The stretches that repeat with some period, the longest first. They may overlap."""
    sequence, runs = np.array(codes, np.uint64), []
    for period in _likely_periods(sequence):
        same = np.concatenate([[False], sequence[:-period] == sequence[period:], [False]])
        starts, stops = np.flatnonzero(same[1:] != same[:-1]).reshape(-1, 2).T
        long = stops - starts >= (FEWEST_REPEATS - 1) * period
        runs += [Run(start, stop + period, period) for start, stop in zip(starts[long].tolist(), stops[long].tolist())]
    return sorted(runs, key=lambda run: (run.start - run.stop, run.period, run.start))


def _likely_periods(sequence: np.ndarray) -> set[int]:
    """The commonest distances at which a sample of 1, 2, 4, ... ops comes again."""
    periods, hashes, length = set(), sequence, 1
    while length <= min(_LONGEST_SAMPLE, len(sequence) // FEWEST_REPEATS):
        order = np.argsort(hashes, kind="stable")
        distances, counts = np.unique(np.diff(order)[np.diff(hashes[order]) == 0], return_counts=True)
        if not len(distances):
            break
        periods.update(distances[np.argsort(-counts, kind="stable")[:3]].tolist())
        hashes = hashes[:-length] * np.uint64(pow(0x9E3779B97F4A7C15, length, 1 << 64)) + hashes[length:]
        length *= 2
    return periods
