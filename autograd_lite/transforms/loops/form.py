"""What a loop is, and what it needs of a recording."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from ...ops.op import Array, Box

Outcome = tuple[list[Array], list[Array]]
"""The carries, and the ys: of one pass, or of all passes, stacked."""


class Loop(NamedTuple):
    """`carries, ys = body(carries, row i of each of rows)`, for each i."""

    body: Callable[[list[Array], list[Array]], Outcome]
    carries: list[Array]
    rows: list[Array]
    length: int | None  # None: until the gate is false
    reverse: bool = False
    gate: int | None = None
    """The place of a boolean among the carries and the rows. Where it is false, a pass is skipped and its ys are 0."""
    like: Sequence[Array] = ()
    """What a trial pass gave: the carries, and then its ys. Every pass is taken to give boxes of the same kinds."""


class NotOneStep(Exception):
    """The loop cannot be recorded as one step, so it is to run pass by pass."""


class Recording(Protocol):
    """What `Observer.loops` gives."""

    def trial(self) -> AbstractContextManager[Callable[[], None]]:
        """Gives a function that says that what the block computed is not used after all, nor worth checking."""

    def attempt(self) -> AbstractContextManager[None]:
        """If the block raises NotOneStep, or would end the recording, it counts as never run."""

    def state_of(self, box: Box) -> object:
        """Something that stays equal for as long as the box is not written to."""

    def traced(self, array: Array) -> Array:
        """A new array, in a form that traced numbers can be written into."""

    def varies(self, numbers: Array) -> bool:
        """Whether they change from pass to pass of the innermost loop."""

    def record(
        self,
        body: Callable[[list[Array], list[Array]], Outcome],
        carries: list[Array],
        rows: list[Array],
        length: int | None,
        reverse: bool,
        gate: int | None,
        like: Sequence[Array],
    ) -> Outcome:
        """Record a loop over plain numbers, and compute it. Calls the body once."""
