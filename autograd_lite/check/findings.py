"""Puts a comparison into the rows, remarks and verdict of a report."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..ops.op import Shape
from .inputs.flat_function import FlatFunction, Variable
from .numeric.comparison import Comparison
from .numeric.sampling import Group, largest
from .report import Curve, Report, Row, Verdict


def _index(flat: int, shape: Shape) -> str:
    return f"[{', '.join(map(str, np.unravel_index(flat, shape)))}]" if shape else ""


def _output(function: FlatFunction, column: int) -> str:
    if len(function.weights) == 1 or not function.by_rows:
        return ""
    shape = function.output_shapes[0] if len(function.output_shapes) == 1 else function.outputs.shape
    return f"output {_index(column, shape)}"


def _weight(function: FlatFunction, column: int) -> float:
    return float(function.weights[column, column]) if function.by_rows else 1.0


def entry_name(comparison: Comparison, place: int) -> str:
    variable = comparison.function.variable_at(comparison.entries[place])
    return variable.name + _index(comparison.entries[place] - variable.span.start, variable.shape)


def _sides(comparison: Comparison, place: int, column: int) -> list[float]:
    value, error, jump = (float(field[place, column]) for field in comparison.slope[:3])
    sides = [value - jump / 2, value + jump / 2]
    sides = [0.0 if abs(side) <= error and (jump or error < 1e-10) else side for side in sides]
    return [side / _weight(comparison.function, column) + 0.0 for side in sides]


def _row(comparison: Comparison, variable: Variable) -> Row:
    function, places, size = comparison.function, comparison.places(variable), variable.value.size
    if variable.name in comparison.misshapen:
        shape = comparison.given[variable.place].shape
        shown = shape[1:] if shape[0] == len(function.weights) else shape[2:]
        return Row(variable.name, size, size, size, 0, f"shape {shown}", np.nan, np.nan, np.nan, np.inf)
    place, column = comparison.worst(places)
    wrong, undecided = comparison.wrong[places].any(axis=1), comparison.undecided[places].any(axis=1)
    index = tuple(map(int, np.unravel_index(comparison.entries[place] - variable.span.start, variable.shape)))
    weight, (left, right) = _weight(function, column), _sides(comparison, place, column)
    return Row(
        name=variable.name,
        size=size,
        checked=len(wrong),
        wrong=int(wrong.sum()),
        undecided=int((undecided & ~wrong).sum()),
        worst=", ".join(filter(None, [str(index or ""), _output(function, column)])),
        gradient=float(comparison.claimed[place, column]) / weight + 0.0,
        left=left,
        right=right,
        error=float(comparison.slope.error[place, column]) / abs(weight),
    )


def _why_undecided(comparison: Comparison) -> str:
    scores = np.where(comparison.undecided, comparison.badness, -1)
    place, column = map(int, np.unravel_index(scores.argmax(), scores.shape))
    entry, line = entry_name(comparison, place), comparison.line(place)
    if comparison.lossy[place, column]:
        return f"The gradient of {entry} loses its digits to rounding. Use a stabler formula, or float64."
    if comparison.unsteady[place, column]:
        return (
            f"The slope along {entry} depends on the step: long steps agree with the gradient, and short ones do not. "
            "Part of the function is lost to rounding, or it has a very fine ripple. Check at another point."
        )
    if not np.isfinite(comparison.slope.error[place, column]):
        return f"The function is not finite on either side of {entry}. Check at a point inside its domain."
    line.scan()
    slopes = map(line.at, range(len(line.steps)))
    chords = (each.steepest[column] for each in slopes if each.steepest[column] > 100 * each.rounding[column])
    if next(chords, 0) > 100 * comparison.slope.steepest[place, column]:
        return f"The function jumps at {entry}, or is infinitely steep there. Check at another point."
    size = np.abs(comparison.function.outputs).max()
    return (
        f"Rounding hides the slope along {entry}: the result, of size {size:.3g}, changes too little beside its own "
        "rounding error. Take out any large constant, or check at a point where the function is steeper."
    )


def _names(function: FlatFunction, groups: list[Group]) -> str:
    names = [each.name for each in function.variables for group in groups if each.span.start in group]
    return ", ".join(names[:5]) + ", ..." * (len(names) > 5)


def _remarks(comparison: Comparison, verdict: Verdict) -> Iterator[str]:
    function = comparison.function
    if verdict == "inconclusive" and comparison.undecided.any():
        yield _why_undecided(comparison)
    if comparison.failed_directions:
        names = _names(function, comparison.failed_directions)
        yield f"The gradient of {names} is wrong along a random direction, though no one entry was found to be."
    if comparison.blurred_directions:
        names = _names(function, comparison.blurred_directions)
        yield f"Rounding or kinks hide the slopes along random directions in {names}. Check a smaller case."
    if len(kinks := np.argwhere((comparison.slope.jump != 0) & ~comparison.undecided)):
        left, right = _sides(comparison, *kinks[0])
        others = len(np.unique(kinks[:, 0])) - 1
        where = entry_name(comparison, kinks[0][0]) + f" and {others:,} more" * bool(others)
        yield (
            f"There is a kink at {where}: the slope is {left:.6g} on the left and {right:.6g} on the right. "
            "Any value between them is accepted."
        )
    if verdict == "pass" and (faint := int(comparison.faint.any(axis=1).sum())):
        yield f"At {faint:,} of the entries, a slope is too small to measure. It is only known to be that small."
    if verdict == "pass" and not comparison.slope.steepest.any():
        yield "The result does not move with any input here, so only zeros were compared."
    if len(comparison.entries) < function.point.size:
        directions = ", and all of them together along random directions" * bool(comparison.survey.outcomes)
        yield f"Sampled: {len(comparison.entries):,} of {function.point.size:,} entries one by one{directions}."
    if len(function.weights) > 1 and not function.by_rows:
        yield f"Sampled: the {function.outputs.size:,} outputs were checked in {len(function.weights)} random sums."


def _relative_error(comparison: Comparison) -> float:
    """The largest gap in any input, as a fraction of that input's largest slope. Slopes that are zero have no size."""
    slope, errors = comparison.slope, [0.0]
    for places in map(comparison.places, comparison.function.variables):
        if comparison.wrong[places].any() or (np.abs(slope.value[places]) > comparison.allowed[places]).any():
            size = max(largest(slope.value[places]), largest(comparison.claimed[places]))
            errors.append(np.max(comparison.gap[places] / size))
    return float(np.max(errors))


def report_on(comparison: Comparison) -> Report:
    function = comparison.function
    rows = [_row(comparison, each) for each in function.variables if comparison.has_findings(each)]
    verdict: Verdict = "pass"
    if comparison.failed_directions or any(row.wrong for row in rows):
        verdict = "fail"
    elif comparison.blurred_directions or any(row.undecided for row in rows):
        verdict = "inconclusive"
    remarks = [*_remarks(comparison, verdict), *function.remarks]
    return Report(verdict, rows, remarks=remarks, relative_error=_relative_error(comparison))


def curve_of(comparison: Comparison) -> Curve | None:
    if comparison.misshapen:
        return None
    place, column = comparison.worst()
    weight, output = _weight(comparison.function, column), _output(comparison.function, column)
    steps, forward, central = comparison.line(place).quotients(column)
    entry = ", ".join(filter(None, [entry_name(comparison, place), output]))
    return Curve(entry, float(comparison.claimed[place, column]) / weight, steps, forward / weight, central / weight)
