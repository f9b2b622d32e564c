"""Records `ag.scan` and `ag.while_loop` as one step, whose body is a program of its own.

A recording computes for real, so that it can go on from what the loop gave. To take no longer than a short loop does,
the step is compiled and run at once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from ...engine.internal.access import level_of
from ...ops.op import FLOAT64, Array, Box, dtype_of, innermost, shape_of
from ...support.frames import not_watching
from ..ir import SCAN, Program, Scan, Variable
from .operators import fits_the_machine
from .tracer import Recorder, Tracer, concrete

Outcome = tuple[list[Array], list[Array]]

# A loop that runs until its gate is false needs a bound, and so do the stacks that its gradient reads.
_PASSES_AT_A_TIME, _PASSES_WITH_NO_STACKS = 64, 1 << 20
_ROOM_TO_GROW = 2


class LoopRecording:
    """See `Recording` in transforms/loops/form.py. `failure` is the exception that it asks for."""

    def __init__(self, recorder: Recorder, failure: type[Exception], is_untouched: Callable[[Box], bool]) -> None:
        self.recorder, self.failure, self.is_untouched = recorder, failure, is_untouched

    @contextmanager
    def trial(self) -> Iterator[Callable[[], None]]:
        steps: list[Variable] = []

        def discard() -> None:
            for step in steps:
                step.is_checked = False

        with self._new_steps(steps):
            yield discard

    @contextmanager
    def _new_steps(self, found: list[Variable]) -> Iterator[None]:
        starts = [(body.steps, len(body.steps)) for body in self.recorder.bodies]
        try:
            yield
        finally:
            found += (step for steps, start in starts for step in steps[start:])

    @contextmanager
    def attempt(self) -> Iterator[None]:
        recorder, steps = self.recorder, list[Variable]()
        if recorder.fallback_reason or recorder.mishap:
            raise self.failure
        try:
            with self._new_steps(steps):
                yield
        except Exception as error:  # the same loop will run pass by pass, and raise it again if it is the user's
            recorder.fallback_reason = recorder.mishap = None
            for step in steps:
                step.is_checked = False
            raise self.failure from error

    def state_of(self, box: Box) -> object:
        if type(numbers := innermost(box)) is not Tracer:
            return None if self.is_untouched(box) else hash(np.asarray(numbers).tobytes())
        variable = self.recorder.variable_of(numbers)
        return None if variable in self.recorder.program.inputs else variable

    def traced(self, array: Array) -> Array:
        return self.recorder.lift(array) if type(array) is np.ndarray else array

    def varies(self, numbers: Array) -> bool:
        return type(numbers) is Tracer and self.recorder.variable_of(numbers).depth == len(self.recorder.bodies) - 1

    def record(
        self,
        body: Callable[[list[Array], list[Array]], Outcome],
        carries: list[Array],
        rows: list[Array],
        length: int | None,
        reverse: bool,
        gate: int | None,
        like: Sequence[Array],
    ) -> Outcome:
        recorder = self.recorder
        if any(type(x := concrete(each)) is int and not fits_the_machine(x) for each in (*carries, *like)):
            raise self.failure
        first = 0 if length is None else self._first_pass(carries, rows, length, reverse, gate)
        given = [_as_kind(np.array(concrete(x)), model.__class__) for x, model in zip(carries, like)]
        given += [concrete(x)[first] for x in rows]
        program = self._trace(body, given, len(carries))

        args = [recorder.variable_of(x) for x in (*carries, *rows)]
        shared = _close(program, len(recorder.bodies))
        scan = Scan(program, len(carries), len(rows), length or _PASSES_AT_A_TIME, reverse, gate)
        numbers = [*map(concrete, (*carries, *rows)), *map(recorder.shared.__getitem__, shared)]
        if len(recorder.bodies) == 1:
            recorder.shared.clear()
        with not_watching():
            if length is None:
                scan, results = self._until_it_stops(scan, numbers)
            else:
                results = self._compiled(scan, numbers)(numbers)
        outcome = self._add_step(scan, [*args, *shared], results)
        if length is None:
            bool(outcome[scan.gate or 0])  # a call that needs more passes than there is room for is recorded again
        return outcome[: len(carries)], outcome[len(carries) :]

    def _first_pass(self, carries: list[Array], rows: list[Array], length: int, reverse: bool, gate: int | None) -> int:
        passes = np.arange(length)
        if gate is not None and gate >= len(carries):
            passes = passes[concrete(rows[gate - len(carries)])]
        return int(passes[-1 if reverse else 0])

    def _trace(self, body: Callable[[list[Array], list[Array]], Outcome], given: list[Array], count: int) -> Program:
        recorder, depth = self.recorder, len(self.recorder.bodies)
        program = Program([Variable(shape_of(x), dtype_of(x), kind=type(x), depth=depth) for x in given])
        tracers = [Tracer(recorder, x, variable) for x, variable in zip(given, program.inputs)]
        recorder.bodies.append(program)
        try:
            carries, ys = body(tracers[:count], tracers[count:])
            if recorder.fallback_reason or recorder.mishap or any(level_of(x) >= 0 for x in (*carries, *ys)):
                raise self.failure
            program.outputs = list(map(recorder.variable_of, (*carries, *ys)))
        finally:
            recorder.bodies.pop()
        if any((a.shape, a.dtype) != (b.shape, b.dtype) for a, b in zip(program.inputs[:count], program.outputs)):
            raise self.failure
        return program

    def _compiled(self, scan: Scan, numbers: list[Array]) -> Callable[[list[Array]], list[np.ndarray]]:
        from ..cpu.executable import Executable

        inputs = [Variable(shape_of(x), dtype_of(x)) for x in numbers]
        step = Variable((), FLOAT64, SCAN, tuple(inputs), {"scan": scan})
        outputs, compiled = scan.results(step), self.recorder.program.compiled
        executable = Executable(Program(inputs, [step, *outputs], outputs, {}, compiled), set())
        compiled.append(executable.kernels)

        def run(numbers: list[Array]) -> list[np.ndarray]:
            if (results := executable.run([np.asarray(x, order="C") for x in numbers])) is None:
                raise self.failure  # a branch goes another way in some pass, or an op raises
            return results

        return run

    def _until_it_stops(self, scan: Scan, numbers: list[Array]) -> tuple[Scan, list[np.ndarray]]:
        """Run it a stretch at a time. Returns it with room for more passes than it took, and its results."""
        gate, count, has_stacks = scan.gate or 0, scan.carries, len(scan.body.outputs) > scan.carries
        scan = scan if has_stacks else replace(scan, length=_PASSES_WITH_NO_STACKS)
        run, stretches = self._compiled(scan, numbers), list[list[np.ndarray]]()
        while not stretches or numbers[gate]:
            results = run(numbers)
            numbers = [*results[:count], *numbers[count:]]
            stretches.append(results[count:])
        stacks = [
            np.concatenate([*parts, *[np.zeros_like(parts[0])] * len(parts) * (_ROOM_TO_GROW - 1)])
            for parts in zip(*stretches)
        ]
        return replace(scan, length=scan.length * len(stretches) * _ROOM_TO_GROW), [*numbers[:count], *stacks]

    def _add_step(self, scan: Scan, args: list[Variable], numbers: list[np.ndarray]) -> list[Array]:
        recorder, depth = self.recorder, max([arg.depth for arg in args], default=0)
        step = Variable((), FLOAT64, SCAN, tuple(args), {"scan": scan}, depth=depth)
        results = scan.results(step)
        recorder.bodies[depth].steps += [step, *results]
        return [Tracer(recorder, _as_kind(x, each.kind), each) for x, each in zip(numbers, results)]


def _as_kind(array: np.ndarray, kind: type) -> Array:
    return array if kind is np.ndarray else kind(array[()])


def _close(body: Program, depth: int) -> list[Variable]:
    """Give the body an input for each variable that it reads from outside. Returns those variables."""
    inputs: dict[Variable, Variable] = {}

    def inside(x: Variable) -> Variable:
        if x.depth == depth or x.constant is not None:
            return x
        return inputs.get(x) or inputs.setdefault(x, Variable(x.shape, x.dtype, kind=x.kind, depth=depth))

    for step in body.steps:
        step.args = tuple(map(inside, step.args))
    body.outputs = list(map(inside, body.outputs))
    body.inputs += inputs.values()
    return list(inputs)
