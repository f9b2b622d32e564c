"""Draws the graph behind a Value."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..engine.graph import INPUT, LEAF, RELEASED, VERSION, Node, ancestry
from ..engine.value import Value
from ..ops import indexing
from ..ops.op import Array, innermost
from ..render.diagram import Box, Picture, diagram

MOST_BOXES = 2000
_ORDER_MATTERS = {"subtract", "divide", "power", "matmul"}
_MOST_NUMBERS_SHOWN = 4


def draw(*outputs: Value, max_boxes: int = 200) -> Picture:
    """A picture of how the outputs were computed: each op, name, value or shape, and gradient.

    Of a larger graph it shows the `max_boxes` nodes nearest to the outputs, and counts the others.

    >>> a = Value(3.0, "a")
    >>> y = a * a
    >>> y.backward()
    >>> "grad 6" in ag.draw(y).source
    True
    """
    if not outputs or not all(isinstance(output, Value) for output in outputs):
        found = ", ".join(type(output).__name__ for output in outputs) or "nothing"
        raise TypeError(f"ag.draw needs one or more Values, such as a loss, but got {found}.")
    if not 1 <= max_boxes <= MOST_BOXES:
        raise ValueError(f"max_boxes must be from 1 to {MOST_BOXES}: Graphviz takes minutes over more.")

    boxes: list[Box] = []
    roots = []
    for output in outputs:
        node = output._touched()._node or output._new_version()
        if node is None:
            boxes.append(_constant_box(output._numbers(), output.label))
        else:
            roots.append(node)

    # Breadth first, so that a cut leaves out what is farthest from the outputs.
    shown = {_home(root): root.data for root in roots}
    queue, budget = list(shown), max_boxes - len(shown)
    for node in queue:
        new = {_home(arg): arg.data for arg in node.args if type(arg) is Node and _home(arg) not in shown}
        budget -= len(new) + len(_constants(node))
        if budget < 0:
            del queue[queue.index(node) :]
            break
        shown |= new
        queue += new

    places = {node: place for place, node in enumerate(sorted(shown, key=lambda each: each.order), len(boxes))}
    finals = set(map(_home, roots))
    boxes += [_box(node, shown[node], node in finals) for node in places]
    arrows: list[tuple[int, int, str | None]] = []
    named_constants: dict[tuple[str, int], int] = {}
    for node in queue:
        for position, arg in enumerate(node.args):
            side = ("left", "right")[position] if node.op.name in _ORDER_MATTERS and not _inline(node) else None
            if type(arg) is Node:
                arrows.append((places[_home(arg)], places[node], side))
            elif position in _constants(node):
                label = dict(node.notes.constant_labels).get(position) if node.notes else None
                place = len(boxes) if label is None else named_constants.setdefault((label, id(arg)), len(boxes))
                if place == len(boxes):
                    boxes.append(_constant_box(arg, label)._replace(frames=() if label else boxes[places[node]].frames))
                arrows.append((place, places[node], side))

    opened = set(queue)
    if cut := [node for node in places if node.args and node not in opened]:
        hidden = sum(node.op is not VERSION and node not in shown for node in ancestry(cut))
        arrows += [(len(boxes), places[node], None) for node in cut]
        boxes.append(Box("constant", None, "…", f"{hidden:,} earlier values"))
    return diagram(boxes, arrows)


def _home(node: Node) -> Node:
    """All versions of a Value share one box."""
    return node.args[0] if node.op is VERSION else node


def _inline(node: Node) -> str | None:
    """An operator with a bare number as its one other operand, written as in `× 2` or `1 −`."""
    if (
        len(node.args) != 2
        or not (node.op.elementwise and node.op.symbol)
        or (node.notes and node.notes.constant_labels)
    ):
        return None
    left, right = node.args
    if isinstance(right, (int, float)):
        return f"{node.op.symbol} {right:.4g}"
    return f"{left:.4g} {node.op.symbol}" if isinstance(left, (int, float)) else None


def _constants(node: Node) -> list[int]:
    """The positions of the arguments that get a box although no gradient reaches them."""
    if _inline(node) or node.op is indexing.gather:
        return []
    return [position for position, arg in enumerate(node.args) if type(arg) is not Node]


def _numbers(x: Array) -> str | None:
    """A scalar or a short vector in full."""
    array = np.asarray(innermost(x))
    if array.ndim > 1 or array.size > _MOST_NUMBERS_SHOWN:
        return None
    listed = ", ".join(f"{number + 0:.4g}" for number in array.flat)
    return f"[{listed}]" if array.ndim else listed


def _value_text(x: Array) -> str:
    return _numbers(x) or f"shape {np.shape(innermost(x))}"


def _gradient_text(gradient: Array) -> str:
    if gradient is None:
        return "no grad"
    with np.errstate(all="ignore"):
        return f"grad {_numbers(gradient) or f'norm {np.hypot.reduce(np.ravel(gradient), initial=0):.3g}'}"


def _constant_box(x: Array, label: str | None) -> Box:
    return Box("constant", label, "constant" if label is None else None, _value_text(x))


def _key_text(entry: Any) -> str:
    if type(entry) is not slice:
        return "..." if entry is ... else str(entry)
    bounds = (entry.start, entry.stop) if entry.step is None else (entry.start, entry.stop, entry.step)
    return ":".join("" if bound is None else str(bound) for bound in bounds)


def _op_text(node: Node) -> str | None:
    if node.op in (LEAF, INPUT) or (not node.args and node.op is not RELEASED):
        return None
    if node.op is RELEASED:
        return "(graph released)"
    if node.op is indexing.subscript and node.params:
        return f"[{', '.join(map(_key_text, node.params['key']))}]"
    return _inline(node) or node.op.symbol or node.op.name


def _box(node: Node, data: Array, is_output: bool) -> Box:
    gradient, op = node.gradient(), _op_text(node)
    return Box(
        kind="output" if is_output else "leaf" if op is None else "op",
        name=node.notes.label if node.notes else None,
        op=op,
        value=_value_text(data),
        gradient=_gradient_text(gradient),
        alarming=not all(np.isfinite(innermost(each)).all() for each in (data, gradient) if each is not None),
        frames=node.notes.scopes if node.notes else (),
    )
