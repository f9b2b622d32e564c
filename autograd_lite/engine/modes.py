"""Modes change how ops are recorded. Each belongs to the thread or task that entered it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from .graph import Node
    from .value import Value

# Level 0 is the user's own graph. Each call of a transform takes a new, higher level, which is why
# nested derivatives never confuse their variables.
new_level = count(1).__next__


class Observer:
    """Is told of each Value that is made, read or written, and of each backward pass. By default it ignores them."""

    def made(self, value: Value) -> None: ...
    def touches(self, value: Value) -> None: ...
    def touches_grad(self, grad_node: Node, reading: bool) -> None: ...

    def sweeps(self, nodes: Sequence[Node]) -> AbstractContextManager[None]:
        return nullcontext()


class Scope(NamedTuple):
    """One entry into a `scope` block."""

    name: str
    serial: int


@dataclass(frozen=True, slots=True)
class Mode:
    lowest_tracked_level: int = 0
    scopes: tuple[Scope, ...] = ()
    debug: bool = False
    runs_hooks: bool = True
    observer: Observer | None = None


DEFAULT = Mode()
_mode = ContextVar("autograd_lite mode", default=DEFAULT)
current_mode = _mode.get


@contextmanager
def changed_mode(**changes: Any) -> Iterator[None]:
    token = _mode.set(replace(current_mode(), **changes))
    try:
        yield
    finally:
        _mode.reset(token)


@contextmanager
def no_grad() -> Iterator[None]:
    """Compute without recording a graph. Works as a `with` block and as a decorator.

    >>> with ag.no_grad():
    ...     (Value(2.0) * 3).requires_grad
    False
    """
    with changed_mode(lowest_tracked_level=new_level()):
        yield


def is_grad_enabled() -> bool:
    """Whether ops on Values are being recorded, that is, whether we are outside `no_grad`.

    >>> ag.is_grad_enabled()
    True
    """
    return current_mode().lowest_tracked_level == 0


@contextmanager
def scope(name: str) -> Iterator[None]:
    """Name a block of ops. Pictures draw a frame around them.

    >>> with ag.scope("neuron"):
    ...     y = (Value(2.0) * 3).tanh()
    >>> "neuron" in ag.draw(y).source
    True
    """
    with changed_mode(scopes=(*current_mode().scopes, Scope(str(name), new_level()))):
        yield


def debug() -> AbstractContextManager[None]:
    """Stop at the op that first gives NaN or inf, forward or backward, and name the line that called it.

    >>> with ag.debug():
    ...     Value(-1.0).log()
    Traceback (most recent call last):
    FloatingPointError: log gave nan from -1.0 ...
    """
    return changed_mode(debug=True)
