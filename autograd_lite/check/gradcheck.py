"""Compares a gradient with finite differences, and judges the gap against their own error."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import wraps
from typing import Any

import numpy as np

from ..engine.graph import ancestry
from ..engine.modes import changed_mode
from ..engine.trees import map_leaves, take_apart
from ..engine.value import Value
from ..ops.op import FLOAT32
from ..transforms.reverse import vjp
from .differences import Slope, slope_at_zero
from .report import Report, Row, Verdict
from .subjects import Subject, move

MOST_ENTRIES = 5000  # of one input, checked one by one
SAMPLED_ENTRIES, RANDOM_DIRECTIONS = 100, 8
_SAFETY = 4  # how many times its estimate the error of the differences may be


def gradcheck(f: Callable[..., Any], *inputs: Any, grad: Callable[..., Any] | None = None, order: int = 1) -> Report:
    """Check the gradient of `f(*inputs)` against finite differences.

    Inputs may be numbers, arrays, Values and modules, in nested lists and dicts; integers are held
    fixed. With `grad`, both are plain NumPy functions and `grad(*inputs)` is what is checked.
    `order=2` checks second derivatives too. The verdict is "pass", "fail" or "inconclusive".

    >>> ag.gradcheck(lambda x: np.sum(np.sin(x)), np.array([1.0, 2.0])).verdict
    'pass'
    >>> print(ag.gradcheck(lambda x: 1e-8 * x**2, 3.0, grad=lambda x: -2e-8 * x))
    gradcheck: fail
    input  checked  wrong  undecided  worst at  gradient  differences
    x      1        1      0          ()        -6e-08    6e-08
    """
    if order not in (1, 2):
        raise ValueError(f"gradcheck checks derivatives of order 1 or 2, not {order!r}.")
    if order == 2 and grad is not None:
        raise ValueError(
            "order=2 needs a function of Values. To check a hand-written Hessian, pass f=gradient, grad=hessian."
        )
    subject = Subject(f, inputs, grad)
    with subject.borrowed(), np.errstate(all="ignore"):
        report = _check(subject)
    if subject.fixed:
        report.remarks.append(
            f"Held fixed, as integers: {', '.join(subject.fixed[:5])}{', ...' * (len(subject.fixed) > 5)}"
        )
    if order == 2 and report:
        second = gradcheck(_gradient_function(f, subject), *inputs)
        report.rows += [row._replace(name=f"{row.name}, order 2") for row in second.rows]
        return Report(second.verdict, report.rows, list(dict.fromkeys(report.remarks + second.remarks)))
    return report


def _weights(shape: Any) -> np.ndarray:
    """Several outputs are checked through one sum of them, with weights that no mistake is likely to cancel."""
    return np.random.default_rng(0).uniform(0.5, 1.5, shape) if np.prod(shape) > 1 else np.ones(shape)


def _depends(output: Value, variables: list[Value]) -> bool:
    return not {each._home for each in variables}.isdisjoint(ancestry([output._homed()]))


def _gradient_function(f: Callable[..., Any], subject: Subject) -> Callable[..., Any]:
    if subject.has_module:
        raise ValueError("order=2 does not take a module. Pass its weights as arrays.")

    uses_its_arguments = False

    @wraps(f)
    def gradient(*inputs: Any) -> Any:
        nonlocal uses_its_arguments
        variables = [leaf for leaf in take_apart(inputs)[0] if isinstance(leaf, Value)]

        def of_variables(*replacements: Any) -> Any:
            remaining = iter(replacements)
            return f(*map_leaves(lambda leaf: next(remaining) if isinstance(leaf, Value) else leaf, inputs))

        if not uses_its_arguments:
            with changed_mode(lowest_tracked_level=0):
                outputs, _ = vjp(of_variables, *(variable.detach() for variable in variables))
            if any(isinstance(leaf, Value) and _depends(leaf, variables) for leaf in take_apart(outputs)[0]):
                raise ValueError("order=2 needs f to use its arguments, not the same Values from outside.")
            uses_its_arguments = True
        outputs, pull_back = vjp(of_variables, *variables)
        return pull_back(map_leaves(lambda output: _weights(np.shape(output)), outputs))

    return gradient


def _check(subject: Subject) -> Report:
    outputs = subject.evaluate()
    if not np.isfinite(outputs).all():
        return Report("inconclusive", remarks=["The function is NaN or infinite here. Check it at another point."])
    if not np.array_equal(outputs, subject.evaluate()):
        return Report("inconclusive", remarks=["Two calls gave different results. Fix the function's random numbers."])
    weights = _weights(outputs.shape)
    gradients = subject.gradients(weights)
    single = outputs.dtype == FLOAT32 or any(variable.dtype == FLOAT32 for variable in subject.variables)

    # Differences are taken in float64, whatever the precision of the gradient.
    for variable in subject.variables:
        move(variable, np.array(variable._data, np.float64))
    report = Report("pass")
    largest = max(map(_largest, gradients))
    for (variable, name), gradient in zip(subject.variables.items(), gradients):
        if np.shape(gradient) != variable.shape:
            remark = f"The gradient of {name} has shape {np.shape(gradient)}, but {name} has shape {variable.shape}."
            return Report("fail", report.rows, [remark])
        if variable.size > MOST_ENTRIES:
            report.remarks.append(f"{name} was sampled: {SAMPLED_ENTRIES} entries and {RANDOM_DIRECTIONS} directions.")
        if variable.size:
            measured = list(_measure(subject, variable, np.asarray(gradient, np.float64), weights, single))
            report.rows.append(_judge(name, measured, largest, single))

    verdict: Verdict = "pass"
    if any(row.wrong for row in report.rows):
        verdict = "fail"
    elif any(row.undecided for row in report.rows):
        verdict = "inconclusive"
        report.remarks.append("Rounding, a jump or the edge of the domain hides some slopes. Check at another point.")
    return Report(verdict, report.rows, report.remarks)


def _largest(gradient: Any) -> float:
    return float(np.max(np.abs(gradient), initial=0, where=np.isfinite(gradient)))


def _noise(subject: Subject, variable: Value, point: np.ndarray, outputs: np.ndarray) -> Any:
    """How far each output strays from a parabola over tiny steps. A sum that cancels is noisier than it looks."""
    rng = np.random.default_rng(0)
    steps, direction = np.sort(rng.random(10)), point * rng.uniform(1e-10, 1e-9, point.shape)
    samples = []
    for step in steps:
        move(variable, point + step * direction)
        with suppress(ArithmeticError, ValueError):
            samples.append(subject.evaluate() - outputs)
    if len(samples) < len(steps) or not np.isfinite(samples).all():
        return 0.0
    parabolas = np.vander(steps, 3)
    return np.abs(samples - parabolas @ np.linalg.pinv(parabolas) @ samples).max(axis=0)


def _measure(
    subject: Subject, variable: Value, gradient: np.ndarray, weights: np.ndarray, single: bool
) -> Iterator[tuple[str, float, Slope]]:
    """For each entry or direction: its name, the claimed slope and the measured one."""
    point, outputs = np.array(variable._data), subject.evaluate()
    # Outputs that do not move cancel exactly, so only those that do bring rounding.
    rounding = np.maximum(np.spacing(np.abs(outputs)), _noise(subject, variable, point, outputs)) * weights

    def slope(index: Any, direction: Any, scale: float) -> Slope:
        def change(step: float) -> tuple[float, float]:
            moved = point.copy()
            moved[index] += step * direction
            move(variable, moved)
            try:
                difference = subject.evaluate() - outputs
            except (ArithmeticError, ValueError):  # the step left the function's domain
                return np.nan, np.nan
            changed = difference != 0
            return float(weights @ difference), float(
                rounding[changed].sum() if changed.any() else rounding.max(initial=0)
            )

        return slope_at_zero(change, scale, 1e-5 if single else 1e-7)

    entries: Any = range(point.size)
    if point.size > MOST_ENTRIES:
        rng = np.random.default_rng(0)
        entries = rng.choice(point.size, SAMPLED_ENTRIES, replace=False)
        for _ in range(RANDOM_DIRECTIONS):
            direction = rng.choice([-1.0, 1.0], point.shape) * np.ldexp(1.0, np.frexp(point)[1])
            yield "a direction", float(np.sum(gradient * direction)), slope(..., direction, 1.0)
    for entry in entries:
        index = tuple(map(int, np.unravel_index(entry, point.shape)))
        yield str(index), float(gradient[index]), slope(index, 1.0, abs(float(point[index])))
    move(variable, point)


def _judge(name: str, measured: list[tuple[str, float, Slope]], largest: float, single: bool) -> Row:
    places, claims, slopes = zip(*measured)
    claimed, (value, error, jump) = np.array(claims), np.array(slopes).T
    # The gradient has rounding of its own, also from sums that cancel.
    neighbours = np.where(np.abs(value) <= _SAFETY * error, largest, _largest(claimed))
    own_rounding = 1e-4 * np.abs(value) + 1e-5 * neighbours if single else 1e-7 * np.abs(value) + 1e-13 * neighbours
    allowed = _SAFETY * error + jump / 2 + own_rounding
    gap = np.abs(claimed - value)
    known = np.isfinite(value)
    wrong = known & ~(gap <= allowed) & (np.isfinite(claimed) | (error <= 1e-3 * np.abs(value)) | (error < 1e-6))
    size = np.maximum(np.abs(value) + jump, 1e-2 * largest)
    sharp = (error <= (1e-3 if single else 1e-5) * size) | ((claimed == 0) & (error < 1e-10))
    undecided = ~wrong & ~(known & sharp & (gap <= allowed))
    worst = int(np.lexsort((np.nan_to_num(gap / allowed), undecided, wrong))[-1])
    return Row(
        name, len(claimed), int(wrong.sum()), int(undecided.sum()), places[worst], claims[worst], slopes[worst].value
    )
