"""The code for one segment of a long run of scalar steps, as `passes/reroll.py` has planned it."""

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
    # There is one moving pointer into the tape for each stride.
    strides = list(dict.fromkeys(operand.stride for operand in (*segment.saved.values(), *segment.tape_reads())))

    def body(pointers: list[str]) -> None:
        row, moving = pointers[0], dict(zip(strides, pointers[1:]))
        values: list[Vector] = []

        def fetch(operand: Operand, dtype: Dtype) -> Vector:
            if operand.kind == "register":
                return values[int(operand.where)]
            if operand.kind == "constant":
                return code.constant(operand.where, dtype)
            if operand.kind == "tape":
                return code.load(code.offset(moving[operand.stride], operand.where), dtype)
            cell = code.offset(row, CELL * operand.where)
            return code.load(cell if operand.kind == "column" else code.offset(tape, 1, code.load(cell, INT64)), dtype)

        for place, (step, operands) in enumerate(zip(segment.steps, segment.operands)):
            args = [fetch(operand, arg.dtype) for operand, arg in zip(operands, step.args)]
            if step.op is GUARD:
                code.fail_unless(args[0])
            values.append(args[0] if step.op is GUARD else compute(step, args))
            if (saved := segment.saved.get(place)) is not None:
                code.store(code.offset(moving[saved.stride], saved.where), values[-1])

    iterations = Axis(segment.iterations, (CELL * len(segment.columns), *strides))
    code.each([iterations], [code.table(table), *[tape] * len(strides)], body)
