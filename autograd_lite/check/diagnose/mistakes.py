"""The mistakes that show in a gradient's numbers alone, whatever the function is."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations, permutations
from typing import Literal, NamedTuple

import numpy as np
from numpy import ndarray

from ...engine.internal.access import grad_node_of
from ..inputs.flat_function import Variable
from ..numeric.comparison import Comparison
from ..numeric.differences import Slope
from ..numeric.sampling import gap_between, largest

Kind = Literal[
    "sign", "factor", "transpose", "sum", "activation", "contribution", "shape",
    "nan", "order", "kink", "entries", "other",
]  # fmt: skip


class Mistake(NamedTuple):
    kind: Kind
    text: str
    """What was done wrong, as a clause that follows the name of the gradient or the rule."""
    where: tuple[str, ...] = ()

    def __str__(self) -> str:
        names = [*self.where[:3], f"{len(self.where) - 3} more"] if len(self.where) > 4 else list(self.where)
        listed = " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
        return f"{listed}: {self.text}" if listed else self.text


class Evidence:
    """One variable's claimed gradient, beside the slopes that were measured."""

    def __init__(self, comparison: Comparison, variable: Variable) -> None:
        function, places = comparison.function, comparison.places(variable)
        self._function, self._variable = function, variable
        self.name, self.shape, self.grad_node = variable.name, variable.shape, grad_node_of(variable.value)
        self.point = function.point[variable.span].reshape(variable.shape)
        self.given = comparison.given[variable.place]
        self.is_misshapen = variable.name in comparison.misshapen
        self.entries = comparison.entries[places] - variable.span.start
        self.slope = Slope(*(field[places] for field in comparison.slope))
        self.claimed, self.true, self.wrong = comparison.claimed[places], self.slope.value, comparison.wrong[places]
        self.closeness = 1e-4 if function.single else 1e-6
        self.allowed = 2 * comparison.allowed[places]
        # A mended gradient gets more room, but never so much that a wrong entry would count as mended.
        room = self.allowed + 1e-6 * self.closeness * largest(self.true)
        cap = np.fmax(comparison.gap[places] / 2, comparison.allowed[places])
        self._room = np.where(self.wrong & np.isfinite(self.claimed), np.minimum(room, cap), room)
        # How well the ratio of a claim to its slope can be known.
        self.sharpness = max(self.closeness, np.fmin.reduce(self.allowed / np.abs(self.true), None, initial=0.05) / 4)
        self.row_weights = function.weights.diagonal() if function.by_rows else None

    def sample(self, gradients: ndarray) -> ndarray:
        sampled: ndarray = gradients.reshape(len(gradients), -1).T[self.entries]
        return sampled

    def agrees(self, sampled: ndarray) -> bool:
        """Whether these would be right, at the entries that were measured."""
        return bool(((gap_between(sampled, self.slope) <= self._room) | ~np.isfinite(self.true)).all())

    def mended_by(self, gradients: ndarray) -> bool:
        return gradients.shape == (self.true.shape[1], *self.shape) and self.agrees(self.sample(gradients))

    @property
    def telling(self) -> ndarray:
        """Where the slope is known well, and is not zero."""
        telling: ndarray = (np.abs(self.true) > 20 * self.allowed) & (self.slope.jump == 0)
        return telling

    @property
    def factor(self) -> float | None:
        """The one number that the claims are the slopes times, if there is one."""
        if not self.telling.any():
            return None
        best = np.where(self.telling, np.abs(self.true) / self.allowed, 0).argmax()
        factor = float(self.claimed.flat[best] / self.true.flat[best])
        return factor if factor and math.isfinite(factor) and self.agrees(self.claimed / factor) else None

    def is_constant(self, factor: float) -> bool:
        """Any one number is a multiple of another. So where all slopes are the same, a second point decides."""
        if np.ptp(np.abs(self.true[self.telling])) > 0.01 * largest(self.true):
            return True
        if not self._function.is_fixed and self._function.point.size <= 100:
            with suppress(ArithmeticError, ValueError, AssertionError):  # that point may be outside the domain
                other = Evidence(Comparison(self._function.elsewhere()), self._variable)
                is_remembered = np.array_equal(other.given, self.given) and not other.agrees(self.true)
                if other.telling.any() and not is_remembered:
                    return other.agrees(other.claimed / factor)
        return is_round(factor, self.closeness)


def is_round(factor: float, closeness: float) -> bool:
    """Whether a factor or its reciprocal is a whole number, which would hardly be chance."""
    size = max(abs(factor), 1 / abs(factor))
    return (size > 1.5 or factor < 0) and size * closeness < 0.02 and abs(size - round(size)) <= 4 * closeness * size


_CONSTANTS = {"ln 2": math.log(2), "ln 10": math.log(10), "180/π, for degrees": 180 / math.pi, "π": math.pi}


def scaled(factor: float, sizes: dict[int, str], closeness: float) -> Mistake:
    """The mistake of a gradient that is `factor` times the right one."""
    size = max(abs(factor), 1 / abs(factor))
    if factor < 0 and size - 1 <= 4 * closeness:
        return Mistake("sign", "the sign is flipped.")
    too_large = abs(factor) > 1
    is_a_length = round(size) in sizes and abs(round(size) / size - 1) <= 4 * closeness
    whole = round(size) if is_a_length or is_round(factor, closeness) else None
    digits = max(round(-math.log10(closeness)), 2 - math.floor(math.log10(size - 1 or 1)))
    text = f"it is {whole or format(size, f'.{digits}g')} times too {'large' if too_large else 'small'}"
    if whole in sizes and whole is not None:
        advice = "Divide by it, as a mean does." if too_large else "Sum over it, and do not divide by it again."
        text += f", and {whole} is {sizes[whole]}. {advice}"
        if whole == 2:
            text += " Or look at the 2 of a square."
    elif whole == 2:
        text += ". Look at the 2 of a square, or for a value that is used twice."
    else:
        near = [name for name, x in _CONSTANTS.items() if abs(max(x, 1 / x) / size - 1) <= 4 * closeness]
        ratios = [n for n in sizes if abs(n / (n - 1) / size - 1) <= min(4 * closeness, 0.1 / n**2)]
        near += [f"{n}/{n - 1}, where {n} is {sizes[n]}" for n in ratios]
        roots = [n for n in sizes if abs(math.sqrt(n) / size - 1) <= min(4 * closeness, 0.1 / n)]
        near += [f"√{n}, where {n} is {sizes[n]}" for n in roots]
        text += f", which is a factor of {near[0]}." if near else "."
    return Mistake("factor", f"a constant factor: {text}{' The sign is flipped too.' * (factor < 0)}")


def _axes(axes: tuple[int, ...]) -> str:
    return f"axis {axes[0]}" if len(axes) == 1 else f"axes {axes}"


def of_shape(evidence: Evidence) -> Mistake:
    """Why a gradient has another shape than its input."""
    given, wanted = evidence.given, evidence.shape
    if given.shape[0] != evidence.true.shape[1]:
        if given.shape[2:] == (evidence.point.size, evidence.true.shape[1]):
            return Mistake("transpose", "the Jacobian is transposed. It has a row for each output.")
        return Mistake("shape", f"a wrong shape, {given.shape[2:]}: a Jacobian has the output's axes, then {wanted}.")
    shape = given.shape[1:]
    shapes = f"The gradient has shape {shape}, but must have shape {wanted}."
    squeezed, target = ([n for n in each if n != 1] for each in (shape, wanted))
    if len(shape) == len(wanted) == 2 and shape == wanted[::-1] and evidence.mended_by(given.swapaxes(1, 2)):
        return Mistake("transpose", f"it is transposed, and so has the wrong shape. {shapes}")
    if math.prod(shape) == math.prod(wanted) and evidence.mended_by(given.reshape(-1, *wanted)):
        return Mistake("shape", f"the numbers are right, but in the wrong shape. {shapes} Reshape it.")
    if sorted(squeezed) == sorted(target) and squeezed != target:
        return Mistake("transpose", f"it is transposed, and so has the wrong shape. {shapes}")

    sums = [
        (axes, given.sum(axis=tuple(axis + 1 for axis in axes)))
        for count in range(1, len(shape) + 1)
        for axes in combinations(range(len(shape)), count)
        if [n for axis, n in enumerate(shape) if axis not in axes and n != 1] == target
    ]
    for axes, total in sums:
        if evidence.mended_by(total.reshape(-1, *wanted)):
            text = f"a missing sum over a broadcast axis, and so a wrong shape. {shapes} Sum it over {_axes(axes)}."
            return Mistake("sum", text)
    if sums:
        return Mistake("sum", f"a missing sum over a broadcast axis, and more: no sum alone mends its shape. {shapes}")
    if len(evidence.entries) == evidence.point.size > 1:
        totals = given.reshape(len(given), -1).sum(axis=1)
        if (np.abs(totals - evidence.true.sum(axis=0)) <= evidence.allowed.sum(axis=0)).all():
            return Mistake("shape", f"a wrong shape, from a sum over the wrong axis or over too many. {shapes}")
    return Mistake("shape", f"a wrong shape. {shapes}")


def certain(evidence: Evidence, others: list[Evidence], sizes: dict[int, str]) -> Iterator[Mistake]:
    """The mistakes whose undoing makes every measured entry right."""
    claimed, wrong, given = evidence.claimed, evidence.wrong, evidence.given
    if evidence.is_misshapen:
        yield of_shape(evidence)
    elif not np.isfinite(claimed[wrong]).any():
        what = "NaN" if np.isnan(claimed[wrong]).any() else "infinite"
        advice = "Look for 0/0, 0 * inf or an exp that overflows, also in the branch that np.where discards."
        yield Mistake("nan", f"it is {what} where the slope is finite. {advice}")
    elif evidence.slope.jump[wrong].all() and wrong.any():
        yield Mistake("kink", "at a kink, it is not between the slopes of the two sides.")
    else:
        if (factor := evidence.factor) is not None and evidence.is_constant(factor):
            yield scaled(factor, sizes, evidence.sharpness)
        # Of a sample with few wrong entries, a rearrangement may merely have moved those out of sight.
        if len(evidence.entries) == evidence.point.size or wrong.mean() > 0.3:
            yield from _rearranged(evidence)
    for other in others:
        if other is not evidence and other.given.any() and evidence.mended_by(other.given) and other.mended_by(given):
            yield Mistake("order", "the gradients are swapped. Return them in the order of the inputs.")


def _rearranged(evidence: Evidence) -> Iterator[Mistake]:
    given, shape, weights = evidence.given, evidence.shape, evidence.row_weights
    for order in list(permutations(range(1, given.ndim)))[1:24]:
        if evidence.mended_by(given.transpose(0, *order)):
            which = "" if len(shape) == 2 else f" Its axes belong in the order {tuple(axis - 1 for axis in order)}."
            yield Mistake("transpose", f"it is transposed.{which}")
            return
    if weights is not None and len(weights) == evidence.point.size > 1:
        jacobian = given.reshape(len(weights), -1) / weights[:, None]
        if evidence.agrees(evidence.sample(jacobian.T * weights[:, None])):
            yield Mistake("transpose", "the Jacobian is transposed. It has a row for each output.")
    if len(shape) == 2:
        flips = (given.reshape(-1, *shape[::-1]).swapaxes(1, 2), given.swapaxes(1, 2).reshape(given.shape))
        if any(map(evidence.mended_by, flips)):
            yield Mistake("transpose", "its entries are in transposed order. A reshape is not a transpose.")
    if shape and any(evidence.mended_by(np.flip(given, axes)) for axes in (-1, 1, tuple(range(1, given.ndim)))):
        yield Mistake("order", "its entries are in reverse order.")
    elif shape and any(evidence.mended_by(np.roll(given, by, axis)) for by in (1, -1) for axis in (1, -1)):
        yield Mistake("order", "its entries are shifted by one place.")


def activation_slopes(x: ndarray) -> dict[str, ndarray]:
    sigmoid = 1 / (1 + np.exp(-x))
    return {
        "sigmoid": sigmoid * (1 - sigmoid),
        "tanh": 1 / np.cosh(x) ** 2,
        "relu": 1.0 * (x > 0),
        "softplus": sigmoid,
        "exp": np.exp(x),
        "sin": np.cos(x),
    }


def likely(evidence: Evidence) -> Iterator[Mistake]:
    """The mistakes that the pattern of the errors suggests, the more particular first."""
    claimed, true, wrong, telling = evidence.claimed, evidence.true, evidence.wrong, evidence.telling
    if evidence.is_misshapen or not wrong.any():
        return
    if not evidence.given.any():
        yield Mistake("contribution", "a missing contribution: it is zero everywhere, so nothing has reached it.")
        return
    if (np.abs(true) <= evidence.allowed).all():
        yield Mistake("other", "it is not zero, but the result does not move with this input.")
        return
    x = evidence.sample(evidence.point[None])
    for name, slope in activation_slopes(x).items():
        if slope.any() and evidence.agrees(claimed * slope):
            yield Mistake("activation", f"a missing activation derivative. Multiply by the derivative of {name}.")
    terms = {
        "times the input itself, as from weight decay": x,
        "in every entry": np.ones(x.shape),
        "times the sign of the input, as from an L1 penalty": np.sign(x),
    }
    for name, term in terms.items() if wrong.sum() > 2 else ():
        amount = float(np.median(((true - claimed) / term)[wrong]))
        if evidence.agrees(claimed + amount * term):
            yield Mistake("contribution", f"a missing contribution: it lacks {amount:.6g} {name}.")
    if (factor := evidence.factor) is not None:
        yield Mistake(
            "other", f"it is {factor:.6g} times the slope here. Check each derivative, and where it is taken."
        )
    elif evidence.agrees(np.where(wrong, -claimed, claimed)):
        yield Mistake("sign", "the sign is flipped in the entries that are off. Look at each branch.")
    elif (np.abs(true) <= evidence.allowed)[wrong].all():
        yield Mistake("activation", "a missing activation derivative or mask: it is not zero where the slope is.")
    elif not claimed[wrong].any():
        yield Mistake("contribution", "a missing or overwritten contribution: the entries that are off are zero.")
    elif wrong.sum() <= max(1, telling.sum() // 2):
        hint = "Look at the ends of a loop, at a branch, or at an index that occurs twice and is overwritten."
        yield Mistake("entries", f"only some entries are off. {hint}")
    elif telling.sum() > 4 and np.mean(((ratios := (true / claimed)[telling]) > 0) & (ratios < 1)) > 0.9:
        yield Mistake("activation", "it is too large by varying factors, as with a missing activation derivative.")
    else:
        yield Mistake("other", "no one common slip explains it. Check each derivative, and each contribution.")
