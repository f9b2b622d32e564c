"""Rolls the steps of a Python loop up into one Scan, so that the passes after this see its body only once.

    before:  u1 = sin(u0) * x[0];  u2 = sin(u1) * x[1];  u3 = sin(u2) * x[2];  ...
    after:   scan(lambda u, row: sin(u) * row, u0, x)

First it finds where the ops repeat. Then it takes each operand of the body, and looks at the *column* of variables that
the passes have in that place. It is a step of the same pass or an earlier one (a carry), one variable throughout
(shared), or something else in each pass (a row). A loop's backward pass is a loop too, whose rows are the first's ys.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...ops import indexing, shapes
from ...ops.op import FLOAT64
from ...support.repeats import Run, find_runs
from ..ir import RESULT, SCAN, Program, Scan, Variable, constant
from .regions import region_of, shape_of
from .stacks import Builder, Row, indices_of, progression

_FEWEST_PASSES, _FEWEST_STEPS = 8, 200  # fewer compile quickly as they are, and can then be fused with each other
_LONGEST_SCALAR_BODY = 1000  # a longer one is left to reroll.py, which needs less machine code for it
_FARTHEST_CARRIED = 4  # passes
_MOST_PEELED = 4  # passes at each end that may differ from the others
_MOST_ELEMENTS_GATHERED = 64  # in a variable that has to be copied into a stack, one for each pass
_VIEWS = (indexing.subscript, shapes.reshape, shapes.transpose, shapes.broadcast_to)
_WITH_KEYS = (indexing.subscript, indexing.replace)


def roll(program: Program) -> Program:
    """The same program, with a Scan for each loop that is worth it. The variables of `program` are left as they are."""
    steps, roller = _without_trials(program), _Roller()
    runs, done = _runs(steps) if len(steps) >= _FEWEST_STEPS else [], 0
    on_scalars = [run for run in runs if not any(step.shape for step in steps[run.start : run.start + run.period])]
    if any(run.period > _LONGEST_SCALAR_BODY for run in on_scalars):  # stacks would cut its run of scalars apart
        runs = sorted(set(runs) - set(on_scalars))
    for run in runs:
        done = roller.add_run(steps, done, run)
    roller.add_steps(steps[done:])
    outputs = list(map(roller.find, program.outputs))
    updates = {target: roller.find(final) for target, final in program.updates.items()}
    for loop in roller.loops:
        loop.finish()
    roller.became.clear()  # these make cycles, and Python's collector would take long over so many objects
    roller.loops.clear()
    return Program(program.inputs, roller.steps, outputs, updates)


def _without_trials(program: Program) -> list[Variable]:
    if all(step.is_checked for step in program.steps):
        return program.steps
    needed = set(program.results())
    for step in reversed(program.steps):
        if step.is_checked or step in needed:
            needed.update((step, *step.args))
    return [step for step in program.steps if step in needed]


def _runs(steps: list[Variable]) -> list[Run]:
    """Stretches in which the ops repeat, in order. The longest go first, and the others get what those leave free."""
    numbers: dict[Any, int] = {}
    codes = [numbers.setdefault(_code(step), len(numbers)) for step in steps]
    free, runs = np.ones(len(steps), bool), []
    for start, stop, period in find_runs(codes):
        shortest = max(_FEWEST_PASSES * period, _FEWEST_STEPS)
        if stop - start >= shortest:
            ends_of_gaps = start + np.flatnonzero(np.diff(free[start:stop], prepend=False, append=False))
            for first, last in ends_of_gaps.reshape(-1, 2).tolist():
                if last - first >= shortest:
                    runs.append(Run(first, last - (last - first) % period, period))
                    free[first : runs[-1].stop] = False
    return sorted(runs)


def _code(step: Variable) -> Any:
    """Equal for steps that are alike but for their arguments, and for where their indices start."""
    params = step.params
    if step.op in _WITH_KEYS:
        settings: Any = tuple([each.step or 1 if type(each) is slice else type(each) for each in params["key"]])
    else:
        settings = params and tuple(map(_setting, params.values()))
    return step.op, step.shape, step.dtype, step.kind, len(step.args), settings or None


def _setting(x: Any) -> Any:
    if type(x) in (tuple, list):
        return tuple(map(_setting, x))
    if type(x) is np.ndarray:
        return x.shape, x.dtype, x.tobytes()
    return (
        x
        if type(x) is int
        else repr(x)
        if isinstance(x, (int, float, str, slice, range, np.generic, np.dtype))
        else id(x)
    )


class _Irregular(Exception):
    """The passes differ too much. Perhaps they do not, without so many at the front and at the back."""

    def __init__(self, front: int = 0, back: int = 0) -> None:
        self.front, self.back = front, back


class _Roller(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.loops: list[_Loop] = []

    def add_steps(self, steps: Sequence[Variable]) -> None:
        for step in steps:
            if step.op is SCAN:
                scan = step.params["scan"]
                self.add_step(step, {"scan": replace(scan, body=roll(scan.body))})
            else:
                self.add_step(step, step.params)

    def add_run(self, steps: list[Variable], done: int, run: Run) -> int:
        """Add the steps from `done` on, up to the end of the run if it can be rolled. Returns how far that is."""
        start, stop, period = run
        for _ in range(2 * _MOST_PEELED):
            self.add_steps(steps[done:start])
            done = start
            try:
                _Loop(self, steps[start:stop], period)
            except _Irregular as found:  # any steps that it has added are dead, and will be dropped
                start, stop = start + found.front * period, stop - found.back * period
                if not 0 < max(found.front, found.back) <= _MOST_PEELED or stop - start < _FEWEST_PASSES * period:
                    break
            else:
                return stop
        return done


@dataclass(slots=True)
class _Inputs:
    """Of one kind, for a body: each with the variable that it takes, by a key that keeps it from being made twice."""

    pairs: dict[Any, tuple[Variable, Variable]] = field(default_factory=dict)

    def get(self, key: Any, like: Variable, outside: Variable) -> Variable:
        if key not in self.pairs:
            self.pairs[key] = Variable(like.shape, like.dtype, kind=like.kind), outside
        return self.pairs[key][0]


class _Loop:
    """Making one adds its step. It gets ys, and carries that keep a last value, as later steps ask for them."""

    def __init__(self, outer: _Roller, steps: list[Variable], period: int) -> None:
        self.outer, self.steps, self.period, self.length = outer, steps, period, len(steps) // period
        self.carries, self.rows, self.shared = _Inputs(), _Inputs(), _Inputs()
        self.body: list[Variable] = []
        self.made: list[Variable] = []  # what has become of each step of a pass
        self.hoisted: set[Variable] = set()  # those that are the same in every pass, and so come before the loop
        self.results: dict[tuple[int, bool], Variable] = {}  # by the place in a pass, and whether it is stacked
        self._gathered, self._peel = 0, _Irregular()
        self._places = {step: place for place, step in enumerate(steps[-(_FARTHEST_CARRIED + 1) * period :])}
        self._members = set(steps)
        for place in range(period):
            self.made.append(self._step(steps[place::period]))
        if self._peel.front or self._peel.back or 4 * self._gathered > period:
            raise _Irregular(self._peel.front, self._peel.back)

        self.step = Variable((), FLOAT64, SCAN)
        if not self.hoisted.issuperset(self.made):  # else all passes compute the same
            outer.steps.append(self.step)
            outer.loops.append(self)
        for place, made in enumerate(self.made):
            column = steps[place::period]
            rows = [made] * self.length if made in self.hoisted else [Row(self, place, i) for i in range(self.length)]
            outer.became.update(zip(column, rows))
        del self._members, self._places

    def _step(self, column: list[Variable]) -> Variable:
        """One step of the body, for this column of steps."""
        model = column[0]
        operands = [self._operand(list(each)) for each in zip(*[step.args for step in column])]
        if model.op in _WITH_KEYS and any(step.params["key"] != model.params["key"] for step in column):
            return self._at_moving_index(column, operands)
        step = replace(model, args=tuple(operands))
        if all(each in self.hoisted or each.constant is not None for each in operands):
            self.hoisted.add(step)
            self.outer.steps.append(step)
            return step
        return self._add(step)

    def _add(self, step: Variable) -> Variable:
        step.args = tuple([self.shared.get(x, x, x) if x in self.hoisted else x for x in step.args])
        self.body.append(step)
        return step

    def _operand(self, column: list[Variable]) -> Variable:
        if column[-1] in self._members:
            return self._from_this_loop(column)
        if not self._members.isdisjoint(column):
            return self._without(column, [x not in self._members for x in column])
        middle = column[len(column) // 2]
        if all(x is middle for x in column) and middle.constant is None:
            found: list[Variable | Row] = [self.outer.find(middle)]
        else:
            found = list(map(self.outer.look_up, column))
        if found.count(found[0]) == len(found) or _is_one_constant(found):
            self.hoisted.add(shared := self.outer.find(middle))
            return shared
        if len({(x.shape, x.dtype, x.kind) for x in column}) > 1:
            return self._without(column, [_form(x) == _form(middle) for x in column])
        return self._rows(column, found)

    def _from_this_loop(self, column: list[Variable]) -> Variable:
        if column[-1] not in self._places:  # something of the first pass that the others use again
            return self._without(column, [x is column[-1] for x in column], at_least=1)
        passes_from_the_end, place = divmod(self._places[column[-1]] - len(self._places), self.period)
        lag = -passes_from_the_end - 1
        sources = [*column[:lag], *self.steps[place :: self.period]][: self.length]
        is_first = [x not in self._members and _form(x) == _form(column[-1]) for x in column[:lag]]
        if column != sources or not all(is_first):
            return self._without(column, [*is_first, *(x is y for x, y in zip(column[lag:], sources[lag:]))])
        return self._carry(place, tuple(column[:lag])) if lag else self.made[place]

    def _carry(self, place: int, firsts: tuple[Variable, ...]) -> Variable:
        """The step at `place`, as it was so many passes ago as there are `firsts`, which the first passes take."""
        if len(firsts) > 1:
            self._carry(place, firsts[1:])
        return self.carries.get((place, firsts), firsts[0], self.outer.find(firsts[0]))

    def _rows(self, column: list[Variable], found: list[Variable | Row]) -> Variable:
        middle = found[len(found) // 2]
        if isinstance(middle, Row):
            fits = [type(x) is Row and x.loop is middle.loop and x.place == middle.place for x in found]
            if not all(fits):
                return self._without(column, fits)
            if (
                column[0].op in _VIEWS and column[0].args[0].size <= 2 * column[0].size
            ):  # its base may be stacked anyway
                return self._step(column)
        elif middle.constant is None:
            fits = [x is middle for x in found]
            if fits.count(False) <= 2 * _MOST_PEELED < len(fits) // 2:
                return self._without(column, fits)
            if middle.size > _MOST_ELEMENTS_GATHERED:
                raise _Irregular
            self._gathered += tuple(column) not in self.rows.pairs
        key = tuple(column)
        return (
            self.rows.pairs[key][0]
            if key in self.rows.pairs
            else self.rows.get(key, column[0], self.outer.stack(column))
        )

    def _without(self, column: list[Variable], fits: list[bool], at_least: int = 0) -> Variable:
        """Note that the passes that do not fit must stay outside the loop. Gives something to go on with."""
        half = len(fits) // 2
        front = max([index + 1 for index in range(half) if not fits[index]], default=at_least)
        back = max([len(fits) - index for index in range(half, len(fits)) if not fits[index]], default=0)
        self._peel = _Irregular(max(front, self._peel.front), max(back, self._peel.back))
        if max(front, back) > _MOST_PEELED:
            raise _Irregular(self._peel.front, self._peel.back)
        return Variable(column[half].shape, column[half].dtype)

    def _at_moving_index(self, column: list[Variable], operands: list[Variable]) -> Variable:
        """`x[t]`, or `x[t] = part`."""
        model, (x, *parts) = column[0], operands
        regions = [region_of(step.params["key"], x.shape) for step in column]
        sizes = list(map(shape_of, regions))
        if sizes.count(shape := sizes[len(sizes) // 2]) < len(sizes):
            return self._without(column, [each == shape for each in sizes])
        if 0 in shape or regions.count(regions[0]) == len(regions):
            return self._add(replace(model, args=tuple(operands)))
        if not parts and (x in self.hoisted or x.constant is not None) and (along := progression(regions)):
            return self.rows.get(model, model, self.outer.rows_of(x, *along, model.shape))

        indices = []
        for each in indices_of(regions, x.shape):
            first = constant(each[0])
            indices.append(first if len(each) == 1 else self.rows.get(first, first, constant(each)))
        if not parts:
            gathered = self._add(Variable(shape, x.dtype, indexing.gather, (x, *indices)))
            return self._add(replace(model, op=shapes.reshape, args=(gathered,), params={"shape": model.shape}))
        picked = np.broadcast_to(False, x.shape)[model.params["key"]].shape
        spread = self._add(Variable(picked, parts[0].dtype, shapes.broadcast_to, (parts[0],), {"shape": picked}))
        part = self._add(Variable(shape, spread.dtype, shapes.reshape, (spread,), {"shape": shape}))
        return self._add(replace(model, op=indexing.put, args=(x, part, *indices), params={}))

    def result(self, place: int, stacked: bool) -> Variable:
        """The step at `place` in the last pass, or else in all passes."""
        if (place, stacked) not in self.results:
            like = self.made[place]
            shape, kind = ((self.length, *like.shape), np.ndarray) if stacked else (like.shape, like.kind)
            self.results[place, stacked] = self.outer.add(Variable(shape, like.dtype, RESULT, (self.step,), kind=kind))
        return self.results[place, stacked]

    def finish(self) -> None:
        """Now that nothing more will be asked of it, fill in its step and number its results."""
        for place, stacked in self.results:
            if not stacked and not any(key[0] == place and len(key[1]) == 1 for key in self.carries.pairs):
                zeros = np.broadcast_to(np.zeros((), self.made[place].dtype), self.made[place].shape)
                self.carries.get((place, (None,)), self.made[place], constant(zeros))
        keys = list(self.carries.pairs)
        outputs = [
            self.carries.pairs[place, firsts[1:]][0] if firsts[1:] else self.made[place] for place, firsts in keys
        ]
        for (place, stacked), result in self.results.items():
            last = (index for index, key in enumerate(keys) if key[0] == place and len(key[1]) == 1)
            result.params = {"index": len(outputs) if stacked else next(last)}
            outputs += [self.made[place]] if stacked else []
        outputs = [self.shared.get(x, x, x) if x in self.hoisted else x for x in outputs]
        inputs, args = zip(*[pair for each in (self.carries, self.rows, self.shared) for pair in each.pairs.values()])
        body = roll(Program(list(inputs), self.body, outputs))
        self.step.args = args
        self.step.params = {"scan": Scan(body, len(keys), len(self.rows.pairs), self.length)}


def _form(x: Variable) -> Any:
    return x.shape, x.dtype, x.kind


def _is_one_constant(found: list[Any]) -> bool:
    first = getattr(found[0], "constant", None)
    if first is None or any(getattr(x, "constant", None) is None or _form(x) != _form(found[0]) for x in found):
        return False
    bits = first.tobytes()
    return all(x.constant is first or x.constant.tobytes() == bits for x in found)
