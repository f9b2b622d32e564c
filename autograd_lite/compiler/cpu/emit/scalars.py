"""The code for a long stretch of scalar steps."""

from __future__ import annotations

import numpy as np

from ...ir import GUARD
from ...passes.buffers import Axis
from ...passes.reroll import CELL, Operand, Segment
from ...target import INT64, Dtype
from .builder import Code, Vector
from .elementwise import compute


def emit_segment(code: Code, segment: Segment, tape: str) -> None:
    table = np.stack(segment.columns, axis=1) if segment.columns else np.zeros((1, 0), np.int64)
    on_tape = [
        *segment.kept.values(),
        *(each for operands in segment.operands for each in operands if each.kind == "tape"),
    ]
    strides = list(dict.fromkeys(operand.stride for operand in on_tape))

    def body(pointers: list[str]) -> None:
        row, moving = pointers[0], dict(zip(strides, pointers[1:]))
        values: list[Vector] = []

        def fetch(operand: Operand, dtype: Dtype) -> Vector:
            if operand.kind == "register":
                return values[int(operand.first)]
            if operand.kind == "number":
                return code.constant(operand.first, dtype)
            if operand.kind == "tape":
                return code.load(code.offset(moving[operand.stride], operand.first), dtype)
            cell = code.offset(row, CELL * operand.first)
            return code.load(cell if operand.kind == "column" else code.offset(tape, 1, code.load(cell, INT64)), dtype)

        for place, (step, operands) in enumerate(zip(segment.steps, segment.operands)):
            args = [fetch(operand, arg.dtype) for operand, arg in zip(operands, step.args)]
            if step.op is GUARD:
                code.fail_unless(args[0])
            values.append(args[0] if step.op is GUARD else compute(step, args))
            if (kept := segment.kept.get(place)) is not None:
                code.store(code.offset(moving[kept.stride], kept.first), values[-1])

    passes = Axis(segment.passes, (table.strides[0] * bool(table.size), *strides))
    code.each([passes], [code.table(table), *[tape] * len(strides)], body)
