"""An exercise: a forward pass, whose backward pass the student writes and has marked."""

from __future__ import annotations

import inspect
import linecache
import traceback
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any

import numpy as np

from ..check.diagnose.mistakes import Mistake
from ..check.gradcheck import gradcheck
from ..check.inputs.user_gradients import meant_by
from ..check.report import Report, truth
from .pages import Code, Page, listing

Function = Callable[..., Any]

TRIALS = 5
_LENGTHS = range(3, 8)
_NO_DOUT = Mistake("other", "the result does not depend on dout. By the chain rule, each gradient is built from it.")


def compiled(source: str, name: str) -> Function:
    """The one function that `source` defines. Tracebacks and diagnoses can quote its lines."""
    filename = f"<{name}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    names: dict[str, Any] = {"np": np}
    exec(compile(source, filename, "exec"), names)
    function: Function = names.get("forward") or names["backward"]
    return function


def _random_input(description: str, lengths: dict[str, int], rng: np.random.Generator) -> Any:
    """A random input for a description in course.toml: its kind and then its axes, as in "real N D"."""
    kind, *axes = description.split()
    shape = tuple(lengths.get(axis) or int(axis) for axis in axes)
    if kind.startswith("index:"):
        return rng.integers(lengths[kind.removeprefix("index:")], size=shape)
    numbers = rng.normal(0, 0.8, shape) if kind == "real" else rng.integers(2, size=shape).astype(float)
    return numbers if shape else float(numbers)


@dataclass(repr=False)
class Mark(Page):
    """The result of marking. It is truthy only if every trial passed."""

    title: str
    passed: bool
    comments: list[str]
    inputs: dict[str, Any] = field(default_factory=dict)
    """The arguments of the trial that failed, to try the function on."""
    report: Report | None = None

    def __bool__(self) -> bool:
        return truth(self.passed, self)

    def _paragraphs(self) -> list[str]:
        return [f"{self.title}: {'right' if self.passed else 'not yet'}", *self.comments]


class Exercise(Page):
    """Print it to read the task. Then write `backward`, and pass it to `check`."""

    def __init__(self, number: int, name: str, record: dict[str, Any]) -> None:
        self.number, self.name, self.title, self.task = number, name, record["title"], record["task"]
        self.hints: dict[str, str] = record["hints"]
        self.source, self.solution = Code(record["forward"].strip()), Code(record["solution"].strip())
        self.bugs: list[list[str]] = record.get("bugs", [])
        self._inputs: dict[str, str] = record["inputs"]
        self._has_upstream: bool = record.get("upstream", False)

    @cached_property
    def forward(self) -> Function:
        """The function to differentiate."""
        return compiled(self.source, f"{self.name} forward")

    @property
    def _parameters(self) -> list[str]:
        return [*self._inputs, "dout"] if self._has_upstream else list(self._inputs)

    @property
    def _returned(self) -> str:
        return ", ".join(f"d{name}" for name in self.hints)

    def _paragraphs(self) -> list[str]:
        shapes = {name: description.split()[1:] for name, description in self._inputs.items()}
        arrays = [f"{name} ({', '.join(axes)}{'' if axes[1:] else ','})" for name, axes in shapes.items() if axes]
        notes = [f"Shapes: {', '.join(arrays)}."] if arrays else []
        if self._has_upstream:
            notes.append("dout is the gradient of the loss by the output, and has the output's shape.")
        wanted = f"Write backward({', '.join(self._parameters)}) in NumPy, to return {self._returned}."
        return [f"Exercise {self.number}: {self.title}", self.task, listing(self.source), " ".join([wanted, *notes])]

    def example(self, seed: Any = None, square: bool = False) -> dict[str, Any]:
        """Random arguments for `backward`, by name. All the axes differ in length, unless `square`."""
        rng = np.random.default_rng(seed)
        letters = sorted({axis for each in self._inputs.values() for axis in each.split()[1:] if axis.isalpha()})
        drawn = rng.permutation(_LENGTHS).tolist()
        lengths = dict(zip(letters, [min(drawn[:2])] * len(letters) if square else drawn))
        inputs = {name: _random_input(description, lengths, rng) for name, description in self._inputs.items()}
        return inputs | ({"dout": rng.normal(size=self.forward(**inputs).shape)} if self._has_upstream else {})

    def check(self, backward: Function, seed: Any = None) -> Mark:
        """Mark `backward` on fresh random inputs. It returns the gradients in order, or in a dict by name.

        The dict may hold the gradients of `forward`'s own variables too, and the mark then names the first wrong step.
        """
        if not callable(backward):
            raise TypeError(f"check needs your function itself, not its result: write {self.name}.check(backward).")
        try:
            inspect.signature(backward).bind(*self._parameters)
        except TypeError:
            return Mark(self.title, False, [f"The function must take ({', '.join(self._parameters)}), in that order."])
        rng, passes = np.random.default_rng(seed), 0
        for _ in range(3 * TRIALS):  # now and then, random inputs leave differences undecided
            inputs = self.example(rng, square=passes == TRIALS - 1)
            mark = self._trial(backward, inputs)
            passes += mark.passed
            is_undecided = mark.report is not None and mark.report.verdict == "inconclusive"
            if is_undecided:
                undecided = mark
            elif passes == TRIALS or not mark:
                return mark
        return undecided  # too few trials passed, and the last of the others says why

    def _trial(self, backward: Function, inputs: dict[str, Any]) -> Mark:
        """Mark one set of inputs: `backward` must give the gradients of sum(forward(...) * dout)."""
        shapes = [f"{name} {np.shape(x)}" if np.ndim(x) else f"{name} = {x:.4g}" for name, x in inputs.items()]
        setting = f"Tried with {', '.join(shapes)}. These inputs are in .inputs."
        try:
            with np.errstate(all="ignore"):
                backward(*(np.copy(x) if np.ndim(x) else x for x in inputs.values()))
        except Exception as error:  # the student's own error is part of the mark
            where = traceback.extract_tb(error.__traceback__)[-1]
            line = f" on line {where.lineno}" + (f" (`{where.line}`)" if where.line else "")
            return Mark(self.title, False, [f"It raised {type(error).__name__}{line}: {error}", setting], inputs)

        forward, dout = self.forward, inputs.get("dout", 1.0)

        @wraps(forward)
        def loss(*arguments: Any) -> Any:
            return np.sum(forward(*arguments) * dout)

        def gradients(*arguments: Any) -> dict[str, Any]:
            return self._by_name(backward(*arguments, np.copy(dout)) if self._has_upstream else backward(*arguments))

        try:
            report = gradcheck(loss, *map(inputs.get, self._inputs), grad=gradients)
        except (TypeError, ValueError) as error:
            return Mark(self.title, False, [str(error)], inputs)
        if report:
            return Mark(self.title, True, [f"It passed on {TRIALS} sets of random inputs."], report=report)
        report.remarks = [remark for remark in report.remarks if not remark.startswith("Held fixed")]
        # The gradient nearest to the output is the one to mend first, and those come last.
        wrong = [row.name for row in report.rows if row.wrong and row.name in self.hints]
        hints = [f"Hint: {self.hints[name]}" for name in wrong[-1:]]
        if self._has_upstream and self._ignores_upstream(backward, inputs):
            report.mistakes, hints = [_NO_DOUT], []
        findings = Code(repr(report).partition("\n")[2])
        return Mark(self.title, False, [findings, *hints, setting], inputs, report)

    def _ignores_upstream(self, backward: Function, inputs: dict[str, Any]) -> bool:
        trials = (deepcopy(inputs) | {"dout": inputs["dout"] * factor} for factor in (1, -2))
        with np.errstate(all="ignore"):
            first, second = (self._by_name(backward(*trial.values())) for trial in trials)
        return all(np.array_equal(first[name], second[name]) for name in self.hints)

    def _by_name(self, returned: Any) -> dict[str, Any]:
        if isinstance(returned, Mapping):
            named = {meant_by(str(key), self._inputs) or key: part for key, part in returned.items()}
        else:
            is_several = isinstance(returned, tuple) or (isinstance(returned, list) and len(self.hints) > 1)
            parts = returned if is_several else [returned]
            named = dict(zip(self.hints, parts)) if len(parts) == len(self.hints) else {}
        if any(named.get(name) is None for name in self.hints):
            raise ValueError(f"The function must return {self._returned}.")
        return named
