"""When a call that fits no recording is worth compiling.

It goes by counts and estimates, in nanoseconds, and never by the clock, so that a run can be repeated bit for bit.
A *variant* is what one recording serves: some shapes, one path through the branches, and so on.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple, Protocol

from .ir import GUARD, Program

AT_ONCE = 8
"""The default of `ag.jit`'s option. A full and a last batch, in training and in evaluation, take half of these."""

_FEW = 4  # more paths than this, or recordings that were never used again, show a run that keeps changing
_OVERHEAD = 0.15  # of a plain call's time: what may be risked on compiling and on trying recordings
_CALLS_LOST = 4  # for each variant that is compiled at once: the plain calls' time that failed branches may waste
_REPAYMENTS_WITHOUT_SAVINGS = 5
_SPARE_SAVINGS = 10  # with savings of so many compilations, one more needs no evidence
_MOST_VARIANTS_COUNTED = 10_000


class Costs(NamedTuple):
    plain: float
    saving: float  # by each replay
    failing: float  # a replay that stops at a branch
    compiling: float

    @classmethod
    def of(cls, program: Program) -> Costs:
        work, saving = program.estimate()
        steps = program.steps
        branches = [place for place, step in enumerate(steps) if step.op is GUARD]
        failing, _ = Program(steps=steps[: branches[len(branches) // 2] if branches else 0]).estimate()
        on_arrays = sum(bool(step.shape) for step in steps)
        return cls(work + saving, saving, failing, 7e7 + 1e5 * on_arrays + 2e4 * len(steps))


class Recording(Protocol):
    costs: Costs
    uses: int  # after the call that made it


class Policy:
    """The first few variants are compiled when they are first seen, so that a run of fixed shapes always rounds alike.

    A later one waits until its plain calls have cost what compiling it will. If many variants did that, a run that ends
    just then would take twice as long. So one among many waits several times longer, unless savings pay for it.
    """

    def __init__(self, at_once: int) -> None:
        self.at_once = self._left = self._refunds = at_once
        self.balance = 0.0  # what replays have saved, less what failed ones have wasted, plus the overhead allowed
        self.plain_calls = 0
        self._few = max(at_once - _FEW, min(at_once, _FEW))
        self._paths = 1
        self._spent = 0.0
        self._seen: Counter[Hashable] = Counter()

    def is_due(self, variant: Hashable, recordings: Sequence[Recording], is_new_path: bool, is_general: bool) -> bool:
        """Whether to record this call. One that `is_general` would serve for all values of a changing number.

        A plain call does not show its path, so paths are counted together. The commonest is likeliest to be next.
        """
        costs, unused = recordings[0].costs, sum(not each.uses for each in recordings)
        spare = self.balance - self._spent
        self._paths += is_new_path
        is_steady = not self.plain_calls and unused < self._few and self._paths <= self._few
        if self._left > 1 and (is_steady or is_general):
            self._left -= 1
            self._spent += costs.compiling
            return True
        if spare >= _SPARE_SAVINGS * costs.compiling * 2**unused:
            self._spent += _SPARE_SAVINGS * costs.compiling
            return True
        if len(self._seen) > _MOST_VARIANTS_COUNTED:
            self._seen.clear()
        self._seen[variant] += 1
        is_usual = not is_new_path and 2 * self._seen[variant] > self.plain_calls
        repayments = 1 if is_usual or spare >= costs.compiling else _REPAYMENTS_WITHOUT_SAVINGS
        caution = 2 ** max(0, unused - self._few)  # what is counted together may never come twice
        if self._seen[variant] * costs.saving >= repayments * caution * costs.compiling:
            del self._seen[variant]
            self._spent += costs.compiling
            return True
        self.plain_calls += 1
        self.balance += _OVERHEAD * costs.plain
        return False

    def dropped(self, count: int) -> None:
        """Recordings have made way for one that takes a number as an input. Their variants will be wanted again."""
        count = min(count, self._refunds)
        self._left, self._refunds = self._left + count, self._refunds - count

    def is_losing(self, costs: Costs) -> bool:
        """Whether trying the wrong recordings first costs more than compiling saves."""
        return self.balance < -_CALLS_LOST * max(self.at_once, 8) * costs.plain
