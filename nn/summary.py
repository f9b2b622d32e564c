"""A model's modules as a table."""

from __future__ import annotations

import copy
import html
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import autograd_lite as ag

if TYPE_CHECKING:
    from .module import Module


class Summary:
    """What `Module.summary` returns. It prints, and shows itself in a notebook.

    Each row counts the parameters of a module and of all inside it. `total` and `trainable` count the model's.
    """

    def __init__(self, model: Module, inputs: Sequence[Any]) -> None:
        shapes = _output_shapes(model, inputs) if inputs else None
        self.total, self.trainable = _counts(model)
        self.rows = [["Module", "Type", *(["Output"] if inputs else []), "Parameters", "Trainable"]]
        for path, module in model.named_modules():
            output = [] if shapes is None else [shapes.get(path, "")]
            counts = [f"{count:,}" for count in _counts(module)]
            self.rows.append([path or "total", type(module).__name__, *output, *counts])
        self.rows.append(self.rows.pop(1))  # the model itself came first, but a total goes last

    def __repr__(self) -> str:
        heading, *modules, total = table(self.rows, text_columns=len(self.rows[0]) - 2)
        rule = "-" * len(heading)
        return "\n".join([heading, rule, *modules, rule, total] if modules else [heading, rule, total])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def table(rows: Sequence[Sequence[str]], text_columns: int) -> list[str]:
    """Lines in which the columns of text are flush left, and the numbers after them flush right."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    aligns = [str.ljust] * text_columns + [str.rjust] * len(widths)
    return ["  ".join(align(cell, width) for align, cell, width in zip(aligns, row, widths)) for row in rows]


def _counts(module: Module) -> tuple[int, int]:
    parameters = module.parameters()
    return sum(each.size for each in parameters), sum(each.size for each in parameters if each.requires_grad)


def _shape_text(output: Any) -> str:
    if isinstance(output, (tuple, list)):
        shapes = [_shape_text(part) for part in output if part is not None]
        return f"{len(shapes)} x {shapes[0]}" if len(shapes) > 2 and len(set(shapes)) == 1 else ", ".join(shapes)
    return str(getattr(output, "shape", type(output).__name__))


def _output_shapes(model: Module, inputs: Sequence[Any]) -> dict[str, str]:
    """Runs a copy of the model that shares its parameters, so that no buffer or random stream moves."""
    ready: dict[int, Any] = {id(parameter): parameter for parameter in model.parameters()}
    ready |= {id(each): copy.copy(each) for _, each in model.named_streams() if isinstance(each, ag.RandomStream)}
    model = copy.deepcopy(model, ready).eval()
    shapes: dict[str, str] = {}
    for path, module in model.named_modules():
        module.register_forward_hook(lambda _, args, output, path=path: shapes.update({path: _shape_text(output)}))
    with ag.no_grad():
        model(*inputs)
    return shapes
