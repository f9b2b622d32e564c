"""Decides by the clock whether helper threads pay. The results are the same either way.

They do not when other programs hold the cores, or when the cores share no cache and the kernels are small.
"""

from __future__ import annotations

import numpy as np

_CALLS_IN_A_ROUND = 6
_FRACTION_SPENT_ON_TRIALS = 0.01
_FEWEST_ROUNDS_BETWEEN_TRIALS = 8


class Pacer:
    """Times rounds of calls. Now and then it tries a round the other way, and it keeps the quicker way."""

    def __init__(self) -> None:
        self.wants_help = np.ones(1, bool)  # the machine code reads it
        self._calls, self._seconds = 0, 0.0
        self._usual = 0.0  # seconds for a round in the present way
        self._other = 0.0  # and in the other, when that was last tried
        self._rounds_to_trial, self._is_trial = _FEWEST_ROUNDS_BETWEEN_TRIALS, False

    def note(self, seconds: float) -> None:
        self._seconds += seconds if self._calls else 0.0  # the first call of a round may find the caches cold
        self._calls += 1
        if self._calls >= _CALLS_IN_A_ROUND:
            self._end_round(self._seconds)
            self._calls, self._seconds = 0, 0.0

    def _end_round(self, seconds: float) -> None:
        if self._is_trial:
            if seconds >= self._usual:  # no quicker, so go back
                self.wants_help[0] ^= True
            self._usual, self._other = sorted((seconds, self._usual))
            loss = min(self._other / (self._usual + 1e-9) - 1, 2)
            self._rounds_to_trial = max(round(loss / _FRACTION_SPENT_ON_TRIALS), _FEWEST_ROUNDS_BETWEEN_TRIALS)
            self._is_trial = False
            return
        self._usual = (self._usual + seconds) / 2 if self._usual else seconds
        self._rounds_to_trial -= _FEWEST_ROUNDS_BETWEEN_TRIALS if self._usual > self._other > 0 else 1
        if self._rounds_to_trial <= 0:
            self.wants_help[0] ^= True
            self._is_trial = True
