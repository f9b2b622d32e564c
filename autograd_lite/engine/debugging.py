"""The checks that `ag.debug()` switches on."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from types import FrameType

import numpy as np

from ..ops.op import Array, Op, innermost
from .graph import Node
from .modes import current_mode

_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = (_PACKAGE, _PACKAGE.with_name("nn"), Path(np.__file__).parent)


def users_line() -> str:
    """The innermost line on the call stack that belongs to neither this project nor NumPy."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and any(Path(frame.f_code.co_filename).is_relative_to(each) for each in _LIBRARIES):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _stop_at_origin(what: str, causes: Sequence[Array], inputs: Sequence[Array], result: Array, line: str) -> None:
    numbers = np.asarray(innermost(result))
    for is_bad in (np.isnan, np.isinf):
        if is_bad(numbers).any() and not any(is_bad(innermost(cause)).any() for cause in causes):
            index = np.unravel_index(is_bad(numbers).argmax(), numbers.shape)
            arrays = [np.asarray(innermost(each)) for each in inputs]
            shown = [
                str(a[index] if a.shape == numbers.shape else f"shape {a.shape}" if a.ndim else a) for a in arrays[:4]
            ]
            element = f" in element {[int(each) for each in index]}" if index else ""
            raise FloatingPointError(f"{what} gave {numbers[index]} from {', '.join(shown)}{element} at {line}")


def check_forward(op: Op, inputs: Sequence[Array], result: Array) -> None:
    _stop_at_origin(op.name, inputs, inputs, result, users_line())


def check_backward(node: Node, g: Array, share: Array) -> None:
    if current_mode().debug:
        inputs = [arg.data if type(arg) is Node else arg for arg in node.args]
        line = (node.notes and node.notes.line) or "a line outside ag.debug()"
        _stop_at_origin(f"The gradient of {node.op.name}", [g], inputs, share, line)
