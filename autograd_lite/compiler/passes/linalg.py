"""Rewrites linear algebra into factorisations and substitutions, so that a matrix is factored only once.

before:  solve(a, b)                   slogdet(a)             inv(a)
after:   f = LU(a);  SOLVE(f, b)       LOG_DETERMINANT(f)     SOLVE(f, eye)
"""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np

from ...ops import arithmetic
from ...ops.op import BOOL, FLOAT32, FLOAT64, OPS, Op
from ..ir import CheckedOp, Variable
from ..target import Machine
from .regions import slab
from .rewrites import Rewriter

# L below the diagonal and U from it up, as LAPACK has them. One more row says which row each was swapped with.
# A second argument is LU of the transpose, which is the answer if the matrix proves to be symmetric.
LU = CheckedOp("lu", np.linalg.solve)
# Stops the call if a pivot of LU is only rounding. Whether that matrix counts as singular is for NumPy to say.
CHECK_PIVOTS = CheckedOp("check_pivots", np.all)
CHECK_DIAGONAL = CheckedOp("check_diagonal", np.all)  # stops the call if there is a 0 on it
SOLVE = Op("solve", np.linalg.solve)
LOG_DETERMINANT = Op("log_determinant", np.linalg.slogdet)  # a row that holds the sign and the logarithm
CHOLESKY = CheckedOp("cholesky", np.linalg.cholesky)  # the upper factor, from the upper triangle
SOLVE_TRIANGULAR = {  # by whether it is lower, and whether its diagonal is taken to be ones
    kind: Op("solve_triangular", np.linalg.solve) for kind in product((False, True), repeat=2)
}
_SMALLEST_TESTED_FOR_SYMMETRY = 16
_NAMES = ("solve", "inv", "det", "slogdet", "cholesky", "solve_triangular")


def has_kernel(step: Variable, machine: Machine) -> bool:
    """Whether a recorded step is linear algebra that machine code does quicker than LAPACK."""
    if step.op is None or not step.op.is_builtin or step.op.name not in _NAMES:
        return False
    if step.dtype not in (FLOAT32, FLOAT64) or not all(arg.size for arg in step.args):
        return False
    rows, columns = step.args[-1].shape[-2:]
    return rows * rows * max(rows, columns) <= machine.largest_elimination


def lower(rewriter: Rewriter, step: Variable, args: list[Variable], factored: dict[Variable, Variable]) -> Variable:
    """`factored` holds LU of each matrix so far."""
    op: Any = step.op
    if op.name == "solve_triangular":
        solver = SOLVE_TRIANGULAR[bool(step.params["lower"]), bool(step.params["unit_diagonal"])]
        a, b = (rewriter.cast(arg, step.dtype) for arg in args)
        if not step.params["unit_diagonal"]:
            rewriter.make(CHECK_DIAGONAL, [a], (*a.shape[:-2], 1, 1), BOOL)
        return rewriter.make(solver, [a, b], step.shape, step.dtype)
    a, *right = (rewriter.cast(arg, FLOAT64) for arg in args)  # NumPy too works in float64
    *stack, size, _ = a.shape
    swapped = (*range(len(stack)), a.ndim - 1, a.ndim - 2)
    if op.name == "cholesky":
        upper = rewriter.make(CHOLESKY, [rewriter.transpose(a, swapped)], a.shape, FLOAT64)
        return rewriter.cast(rewriter.transpose(upper, swapped), step.dtype)
    if a not in factored:
        # A gradient solves with the transpose. That gets pivots of its own, as in NumPy: where rows differ in scale,
        # the first ones would lose digits.
        mirror = factored.get(rewriter.transpose(a, swapped)) if size >= _SMALLEST_TESTED_FOR_SYMMETRY else None
        factored[a] = rewriter.make(LU, [a, mirror] if mirror else [a], (*stack, size + 1, size), FLOAT64)
    factors = factored[a]
    if op.name != "det" and size > 1:
        rewriter.make(CHECK_PIVOTS, [factors], (*stack, 1, 1), BOOL)
    if op.name in ("solve", "inv"):
        rewriter.make(CHECK_DIAGONAL, [factors], (*stack, 1, 1), BOOL)
        b = right[0] if right else rewriter.constant(np.eye(size))
        return rewriter.cast(rewriter.make(SOLVE, [factors, b], step.shape, FLOAT64), step.dtype)
    result = rewriter.make(LOG_DETERMINANT, [factors], (*stack, 1, 2), FLOAT64)
    if op.name == "det":  # from its logarithm, so that no product of pivots overflows on the way
        sign, log = (rewriter.slice(result, slab(result.shape, a.ndim - 1, range(i, i + 1))) for i in (0, 1))
        result = rewriter.combine(arithmetic.multiply, [sign, rewriter.elementwise(OPS["exp"], [log], FLOAT64)])
    return rewriter.cast(rewriter.reshape(result, step.shape), step.dtype)
