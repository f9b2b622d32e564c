"""Ways for a gradient to agree with the differences, and yet say nothing about the function that was meant."""

from __future__ import annotations

import copy
from contextlib import suppress

import numpy as np

from ..inputs.flat_function import Variable
from .comparison import Comparison
from .differences import SAFETY, largest, nearest_powers, random_direction
from .step_search import StepSearch


def cancels_in_sum(comparison: Comparison, variable: Variable) -> bool:
    """Whether a variable moves the outputs but not their sum, as with softmax, so that zeros are the sum's gradient."""
    rows = comparison.rows(variable.span)
    if (comparison.slope.magnitude[rows] > comparison.allowed[rows]).any():
        return False
    # With a seed that people use, the weights could equal the input, and a normalised input has no slope along those.
    function, rng = copy.copy(comparison.function), np.random.default_rng(718_281)
    function.weights = np.array([np.ones(function.outputs.size), rng.normal(size=function.outputs.size)])
    direction = random_direction(nearest_powers(function.point[variable.span]), rng)
    search = StepSearch(function, comparison.sampler.noise, variable.span.start, direction)
    slope = search.walk(lambda slope: slope.error <= 1e-3 * slope.magnitude[1])
    sum_moves, outputs_move = slope.magnitude > SAFETY * slope.error
    return bool(outputs_move and not sum_moves)


def is_wrong_beside_kinks(comparison: Comparison) -> bool:
    """Where a sample has left kinks unchecked: whether the gradient is wrong at a point nearby, which is off them."""
    with suppress(ArithmeticError, ValueError, AssertionError):
        if comparison.sampler.skipped_kinks:
            nearby = Comparison(comparison.function.elsewhere(), most_entries=200)
            return bool(nearby.wrong.any() or nearby.failed_directions)
    return False


def difference_on_plain_arrays(comparison: Comparison) -> str | None:
    """How a function of Values differs from itself on plain arrays. They may meet by chance, so try two points."""
    function = comparison.function
    if not function.has_plain_form:
        return None
    points = {"here": function}
    with suppress(Exception):  # the function may refuse the other point, in any way
        points["at a point nearby"] = function.elsewhere()
    for where, there in points.items():
        plain, on_values = there.on_plain_arrays(), there.outputs
        if plain is None or not np.isfinite(on_values).all():
            continue
        if plain.size != on_values.size:
            return f"it returns {on_values.size:,} numbers on Values, and {plain.size:,} on plain arrays"
        allowed = 1000 * comparison.sampler.noise + comparison.sampler.precision.slack * largest(on_values)
        if (differs := ~(np.abs(plain - on_values) <= allowed)).any():
            first = differs.argmax()
            return f"{where} it gives {on_values[first]:.10g} on Values, and {plain[first]:.10g} on plain arrays"
    return None
