"""Whole Jacobians and Hessians: a batch of unit vectors, pushed forward or pulled back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ..engine.internal.storage import as_data, float_dtype
from ..engine.value import as_seed
from ..ops.op import Array, innermost, shape_of
from ..ops.shapes import moveaxis, reshape, size_of
from ..support.trees import tree_flatten, tree_unflatten
from .batching import over_rows
from .boundary import Argnums, Function, as_primal, exported, of_chosen
from .forward import jvp, push
from .primitive import is_users
from .reverse import Tape, grad

# Unit vectors go through in batches that keep the largest intermediate under this many elements.
_ELEMENTS_AT_ONCE = 1 << 18
_FEWEST_AT_ONCE = 16


def _on_unit_vectors(
    linear: Callable[[list[Array]], list[Array]], space: Sequence[Array], width: int
) -> list[list[Array]]:
    """blocks[i][j] is result j of `linear` for each element of space[i], along a new first axis."""
    edges = list(accumulate(map(size_of, space), initial=0))
    step, batches = max(_FEWEST_AT_ONCE, _ELEMENTS_AT_ONCE // max(width, 1)), []
    for start in range(0, max(edges[-1], 1), step):
        count = min(step, edges[-1] - start)
        seeds = [
            np.eye(count, size_of(x), start - offset, float_dtype(x)).reshape(count, *shape_of(x))
            for x, offset in zip(space, edges)
        ]
        batches.append(over_rows(linear, seeds))
    wholes = [parts[0] if len(parts) == 1 else np.concatenate(parts) for parts in zip(*batches)]
    return [[whole if len(space) == 1 else whole[a:b] for whole in wholes] for a, b in pairwise(edges)]


def jacobian(f: Function, argnums: Argnums = 0, mode: str | None = None) -> Function:
    """Turn `f` into its Jacobian, of shape `output.shape + input.shape`.

    It takes one pass for each element of the input in "forward" mode, and of the output in
    "reverse" mode; by default, whichever is fewer. If both are nested, the result is nested like
    the output, with something nested like the input in the place of each array.

    >>> ag.jacobian(lambda x: x * x[0])(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """
    if mode not in (None, "forward", "reverse"):
        raise ValueError(f"The mode of a Jacobian is 'forward', 'reverse' or None, not {mode!r}.")

    @wraps(f)
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        function, tree = of_chosen(f, argnums, args, kwargs)
        leaves, structure = tree_flatten(tree)
        inputs = [as_primal(leaf) for leaf in leaves]
        width, blocks = sum(map(size_of, inputs)), None
        if mode != "forward":
            tape = Tape(function, tree)
            outputs, output_structure, reverse = tape.outputs, tape.output_structure, mode == "reverse"
            reverse |= sum(map(size_of, outputs)) <= width
            # A user's own rule may be written for plain arrays only, which forward mode cannot use.
            reverse |= any(is_users(node.op) and not node.op.elementwise for node in tape.nodes)
            width = max((size_of(node.data) for node in tape.nodes), default=1)
            if reverse and len(outputs) == 1 and not shape_of(outputs[0]):
                blocks = [tape.pull_back([as_seed(None, outputs[0])])]
            elif reverse:
                blocks = _on_unit_vectors(tape.pull_back, outputs, width) if outputs else []
            tape.release()
            del tape
        if blocks is None:
            runs: list[list[Array]] = []

            def pushed(seeds: list[Array]) -> list[Array]:
                nonlocal outputs, output_structure
                outputs, tangents, output_structure = push(function, structure, inputs, seeds)
                runs.append([innermost(output) for output in outputs] if len(runs) < 2 else [])
                if len(runs) == 2 and not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(*runs)):
                    raise ValueError("Forward mode calls f repeatedly, and its result changed. Pass mode='reverse'.")
                return list(tangents)

            blocks = [[moveaxis(each, 0, -1) for each in row] for row in zip(*_on_unit_vectors(pushed, inputs, width))]

        def shaped(output: Array, row: list[Array]) -> Any:
            parts = [reshape(block, shape=shape_of(output) + shape_of(x)) for block, x in zip(row, inputs)]
            return tree_unflatten(structure, (exported(as_data(part)) for part in parts))

        return tree_unflatten(output_structure, map(shaped, outputs, blocks))

    return evaluate


def hessian(f: Function, argnums: Argnums = 0) -> Function:
    """Turn `f` into its second derivatives, of shape `output.shape + input.shape + input.shape`.

    >>> ag.hessian(lambda x: x[0] ** 2 * x[1])(np.array([1.0, 3.0]))
    array([[6., 2.],
           [2., 0.]])
    """
    return jacobian(jacobian(f, argnums, "reverse"), argnums, "reverse")


def hvp(f: Function, primals: Any = None, tangents: Any = None) -> Any:
    """The Hessian of `f` at `primals` times `tangents`, at a few times the cost of one gradient.

    The arguments are those of `jvp`. `hvp(f)` gives a function of `(x, v)`, which fits
    `scipy.optimize.minimize(..., hessp=)`.

    >>> ag.hvp(lambda x: np.sum(x**3), np.array([1.0, 2.0]), np.array([1.0, 0.0]))
    array([6., 0.])
    """
    if primals is None:
        return lambda x, v, *args: hvp(lambda x: f(x, *args), (x,), (v,))[0]
    argnums = tuple(range(len(primals))) if type(primals) in (tuple, list) else 0
    return jvp(grad(f, argnums), primals, tangents)[1]
