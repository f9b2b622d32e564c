"""What a Dask worker holds: a copy of the model, which does its part of each batch with a compiled step.

A copy remembers nothing that matters. Each job brings the weights and the positions of the random streams, so any
worker can do any job, and do it again if another has died.
"""

from __future__ import annotations

import io
import pickle
import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

import autograd_lite as ag

from ..module import clear_gradients
from ..state import view_of
from .batches import Batch, mapped, rows_of
from .objective import Objective, run
from .outputs import parts_of, plain_numbers
from .stepping import Compiled


class Blueprint:
    """A pickled objective, less the numbers that change at each step. So its `text` changes only if the rest does."""

    def __init__(self, objective: Any) -> None:
        import cloudpickle  # type: ignore[import-untyped, unused-ignore]

        self.moving: list[ag.Value] = []  # the tracked leaves and the random streams
        self.keeps_results = False  # as after `self.penalty = ...` in `forward`
        self.classes: list[type] = []
        self._records: dict[int, tuple[Any, ...]] = {}
        file = io.BytesIO()
        pickler = type("Pickler", (cloudpickle.Pickler,), {"persistent_id": staticmethod(self._record)})
        pickler(file).dump(objective)
        self.text = file.getvalue()

    def _record(self, item: Any) -> tuple[Any, ...] | None:
        """What stands for a Value in the text. Its gradient and its hooks stay here."""
        if isinstance(item, type):
            self.classes.append(item)
        if not isinstance(item, ag.Value):
            return None
        if not item.is_leaf:
            self.keeps_results = True
            return ()
        if id(item) not in self._records:
            moves = item.requires_grad or isinstance(item, ag.RandomStream)
            numbers = len(self.moving) if moves else np.array(view_of(item), item.dtype)
            self.moving += [item] * moves
            self._records[id(item)] = (
                len(self._records),
                type(item),
                numbers,
                item.dtype.name,
                getattr(item, "__dict__", {}),
            )
        return self._records[id(item)]


class Pick(NamedTuple):
    """Rows of one of the arrays that come with a job, and that were already on the cluster."""

    window: int
    rows: np.ndarray


class Job(NamedTuple):
    """One part of one batch."""

    task: str  # a name in `Replica.tasks`
    numbers: list[Any]  # those of the blueprint's moving Values
    batch: Batch
    span: tuple[int, int, int]  # the part's first row, the one after its last, and the length of the whole batch
    seeds: list[Any]  # the gradient of the loss with respect to each of the task's results
    compile: bool


class Parcel:
    """Dask looks through tuples and lists for its own keys and tasks, and logs them if a task fails. Not so this."""

    def __init__(self, job: Job) -> None:
        self.job = job


class Gradient(NamedTuple):
    array: Any
    reached: Any  # for each row, whether it was looked up or has a gradient


class Answer(NamedTuple):
    result: Any
    gradients: list[Gradient | None]  # for each moving Value
    positions: list[float]  # of the random streams
    target: Any  # if it was on the cluster, and is needed
    report: str


class _PartStream(ag.RandomStream):
    """Gives a part of a batch the numbers that it would get in the whole, so dropout's masks are one process's."""

    span = (0, 1, 1)  # as in a job
    axes: dict[int, int | None]  # by a draw's number of axes, the one along the batch; None if examples share it
    shapes: list[tuple[int, ...]] | None = None  # while the axes are being found, those of all draws

    def uniform(self, shape: Any = (), dtype: Any = np.float64) -> Any:
        shape = tuple(shape) if np.iterable(shape) else (shape,)
        if self.shapes is not None:
            self.shapes.append(shape)
        if self.shapes is not None or (axis := self.axes.get(len(shape), 0 if shape else None)) is None:
            return super().uniform(shape, dtype)
        start, stop, size = self.span
        if axis:
            each = shape[axis] // (stop - start)  # more than 1 if the batch was merged with another axis
            whole = super().uniform((*shape[:axis], size * each, *shape[axis + 1 :]), dtype)
            return whole[(slice(None),) * axis + (slice(start * each, stop * each),)]
        each = int(np.prod(shape)) // (stop - start)
        self.data = self.data + start * each  # the other parts' numbers are skipped, and never computed
        numbers = super().uniform(shape, dtype)
        self.data = self.data + (size - stop) * each
        return numbers


class Replica:
    def __init__(self, text: bytes, numbers: list[Any], batch: Batch, compile: bool, at_once: int | None) -> None:
        self.moving: list[Any] = [None] * len(numbers)
        self._made: dict[int, Any] = {}
        self._spans: dict[Any, Any] = {}  # one object for each, since `ag.jit` knows a tuple by its identity
        load = staticmethod(lambda record: self._value(numbers, *record) if record else None)
        self.objective: Objective = type("Unpickler", (pickle.Unpickler,), {"persistent_load": load})(
            io.BytesIO(text)
        ).load()
        self.streams = [each for each in self.moving if isinstance(each, _PartStream)]
        self.tasks = {
            task.__name__: Compiled(task, compile, at_once) for task in _tasks(self.objective, tuple(self.moving))
        }
        if self.streams:
            self._find_batch_axes(batch)

    def _value(self, moving: list[Any], key: int, kind: type, numbers: Any, dtype: str, attributes: Any) -> ag.Value:
        if key not in self._made:
            moves, is_stream = isinstance(numbers, int), issubclass(kind, ag.RandomStream)
            value: ag.Value = object.__new__(_PartStream if is_stream else kind)
            self._made[key] = value
            tracked = moves and not is_stream
            ag.Value.__init__(value, moving[numbers] if moves else numbers, requires_grad=tracked, dtype=dtype)
            getattr(value, "__dict__", {}).update(attributes)
            if moves:
                self.moving[numbers] = value
        return self._made[key]  # type: ignore[no-any-return]

    def _find_batch_axes(self, batch: Batch) -> None:
        """It is the axis of a draw that is longer for three examples than for two."""
        drawn = []
        for size in (2, 3):
            for stream in self.streams:
                stream.shapes = []
            with ag.no_grad():
                run(self.objective.model, *rows_of(batch, [0] * size)[:2])
            drawn.append([stream.shapes or [] for stream in self.streams])
        for stream, for_two, for_three in zip(self.streams, *drawn):
            stream.shapes, stream.axes = None, {}
            for two, three in zip(for_two, for_three):
                stream.axes[len(two)] = next((axis for axis, (a, b) in enumerate(zip(two, three)) if a != b), None)

    def do(self, job: Job, batch: Batch) -> tuple[Any, list[Any], list[float], str]:
        def start() -> None:
            for value, numbers in zip(self.moving, job.numbers):
                value.data = numbers
            for stream in self.streams:
                stream.span = self._spans.setdefault(job.span, job.span)

        start()
        task = self.tasks[job.task]
        result = task(batch, job.seeds, undo=start) if job.compile else task.plain(batch, job.seeds)
        gradients = [Gradient(each.grad, each.reached_rows) if each.has_grad else None for each in self.moving]
        clear_gradients(self.moving, set_to_none=True)
        return result, gradients, [stream.item() for stream in self.streams], task.report()


def pull_back(results: list[Any], seeds: list[Any], leaves: Iterable[ag.Value]) -> None:
    """Give the leaves their gradients, from that of each result. A seed of None is 0."""
    clear_gradients(leaves, set_to_none=True)
    tracked = [(each, seed) for each, seed in zip(results, seeds) if getattr(each, "requires_grad", False)]
    if terms := [np.sum(each * seed) for each, seed in tracked if seed is not None]:
        sum(terms[1:], terms[0]).backward()


def _tasks(objective: Objective, moving: tuple[ag.Value, ...]) -> list[Any]:
    """All that a worker can be asked. Each takes a batch and seeds."""

    def step(batch: Batch, seeds: list[Any]) -> Any:
        """The total and the count of a built-in loss. It leaves the gradient of that total."""
        total, count, output = objective.sums(batch)
        pull_back([total], [1.0], moving)
        return plain_numbers(total), count, output

    def score(batch: Batch, seeds: list[Any]) -> Any:
        with ag.no_grad():
            total, count, output = objective.sums(batch)
        return plain_numbers(total), count, output

    def forward(batch: Batch, seeds: list[Any]) -> Any:
        """The model's output, and which of its parts are Values."""
        with ag.no_grad():
            output = run(objective.model, batch[0], batch[1])
        return plain_numbers(output), [isinstance(each, ag.Value) for each in parts_of(output)]

    def backward(batch: Batch, seeds: list[Any]) -> None:
        pull_back(parts_of(run(objective.model, batch[0], batch[1])), seeds, moving)

    return [step, score, forward, backward]


class Workshop:
    """A blueprint's text on a worker, with the replicas made from it. They last until the client lets go of this."""

    def __init__(self, text: bytes, compile: bool, at_once: int | None) -> None:
        self._settings = text, compile, at_once
        self._idle: list[Replica] = []
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Workshop, self._settings  # replicas do not travel

    def gradients(self, parcel: Parcel, *windows: np.ndarray) -> Answer:
        """The one Dask task. A replica does one job at a time, so jobs in several threads each get their own."""
        job = parcel.job
        batch = mapped(lambda each: windows[each.window][each.rows] if isinstance(each, Pick) else each, job.batch)
        with self._lock:
            replica = self._idle.pop() if self._idle else None
        with np.errstate(all="ignore"):  # the client looks at what comes out
            replica = replica or Replica(self._settings[0], job.numbers, batch, *self._settings[1:])
            result, gradients, positions, report = replica.do(job, batch)
        self._idle.append(replica)
        needs_target = job.task == "forward" or (result is not None and result[-1] is not None)
        target = batch[2] if needs_target and isinstance(job.batch[2], Pick) else None
        return Answer(result, gradients, positions, target, report)
