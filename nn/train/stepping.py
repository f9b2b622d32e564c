"""One guarded training step after another: the weights are never left torn, nor ruined by a NaN."""

from __future__ import annotations

import math
from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np

import autograd_lite as ag

from ..interrupts import deferred_interrupt
from ..layers.dropouts import SHARED_STREAM
from ..module import Module, clear_gradients
from ..optim.clipping import clip_grad_norm_
from ..optim.optimizer import Optimizer
from ..state import listed, overwrite
from .batches import Batch, Examples
from .objective import Objective

Snapshot = list[tuple[Any, Any]]  # Values or arrays, each with a copy of its numbers


class NotFinite(Exception):
    """Its argument says what was not."""


def _training_step(
    objective: Objective, optimizer: Optimizer, own: list[ag.Value], max_grad_norm: float | None
) -> Callable[[Batch], Any]:
    parameters, in_model, optimized = tuple(dict.fromkeys([*own, *optimizer.params])), set(own), set(optimizer.params)
    # Either alone may be meant: a weight outside the model, or a part that is not to be trained.
    outside = tuple(each for each in optimizer.params if each not in in_model)
    left_out = tuple(each for each in own if each not in optimized) if outside else ()

    def step(batch: Batch) -> Any:
        clear_gradients(parameters, set_to_none=True)
        loss, output = objective(batch)
        if not np.isfinite(loss):
            raise NotFinite("loss")
        if not getattr(loss, "requires_grad", False):
            raise ValueError("The loss depends on no parameter. Are all frozen, or does the model leave the graph?")
        loss.backward()
        finite = [np.all(np.isfinite(each.grad)) for each in optimizer.params if each.has_grad]
        if not finite:
            raise ValueError("The loss depends on none of the optimizer's parameters. Make it from model.parameters().")
        if any(each.has_grad for each in left_out) and not all(each.has_grad for each in outside):
            raise ValueError(
                "The optimizer holds parameters that the model does not use, and lacks some that it does. If a layer "
                "was replaced, make the optimizer after that. To leave a part untrained, freeze it."
            )
        if not np.all(np.stack(finite)):
            raise NotFinite("gradient")
        if max_grad_norm is not None:
            clip_grad_norm_(optimizer.params, max_grad_norm)
        optimizer.step()
        return loss, output

    return step


class ModelState:
    """All that a step may change in a model: trained parameters, buffers and random streams."""

    def __init__(self, model: Module, optimizer: Optimizer) -> None:
        self._model, self._optimizer = model, optimizer
        streams = [each for _, each in model.named_streams() if isinstance(each, ag.RandomStream)]
        self._streams = [*streams, SHARED_STREAM]
        # A step may put a new object in a buffer's place, so buffers go by name.
        self._buffers = [(part, name) for part in model.modules() for name, _ in part.named_buffers(recurse=False)]

    def _trained(self) -> list[ag.Value]:
        return [each for each in self._optimizer.params if each.requires_grad]

    def snapshot(self, whole: bool = False) -> Snapshot:
        """One that is kept for longer than a step must be `whole`, since a callback may thaw any parameter."""
        parameters = dict.fromkeys([*self._model.parameters(), *self._optimizer.params]) if whole else self._trained()
        held = [*(getattr(module, name) for module, name in self._buffers), *parameters, *self._streams]
        return [(each, copy(each.data if isinstance(each, ag.Value) else each)) for each in held]

    def restore(self, snapshot: Snapshot) -> None:
        with deferred_interrupt():  # a Ctrl-C may follow the one that led here
            for target, numbers in snapshot:
                if target is not None:
                    overwrite(target, numbers)
            for (module, name), (held, _) in zip(self._buffers, snapshot):
                setattr(module, name, held)

    def is_finite(self) -> bool:
        return all(np.isfinite(each.data).all() for each in self._trained())


class Stepper:
    """Takes the steps of one call of `fit`."""

    def __init__(
        self, model: Module, objective: Objective, optimizer: Optimizer, max_grad_norm: float | None, compile: bool
    ) -> None:
        self.model, self.objective, self.optimizer = model, objective, optimizer
        self.state = ModelState(model, optimizer)
        self._plain = _training_step(objective, optimizer, [*model.parameters()], max_grad_norm)
        # No variant waits to be compiled, since a resumed run would then round differently.
        self._step: Any = ag.jit(self._plain, at_once=32) if compile else self._plain
        self.compilation = "step runs uncompiled: compile=False"
        self._last_good: tuple[Snapshot, Batch] | None = None  # weights, and a batch on which they were finite

    @property
    def has_stepped(self) -> bool:
        return self._last_good is not None

    def report(self) -> str:
        return self.compilation if self._step is self._plain else str(self._step.report())

    def train_on(self, batch: Batch) -> tuple[Any, Any]:
        """Take one step, and return the loss and the output. If that raises, it is undone."""
        before, (_, _, target) = self.state.snapshot(), batch
        try:
            if self.has_stepped:
                loss, output = self._step(batch)
            else:
                loss, output = self._first_step(batch, before)
                self._check_loss(output, target)
        except BaseException:
            self.state.restore(before)
            raise
        self._last_good = before, batch
        return loss, output

    def _first_step(self, batch: Batch, before: Snapshot) -> Any:
        try:
            return self._step(batch)
        except Exception as error:
            if self._step is self._plain or isinstance(error, NotFinite):
                raise
            self.compilation = f"step runs uncompiled: recording it raised {error!r}"
        # Code that insists on real arrays may still run plain. If not, its own error is the clearer one.
        self.state.restore(before)
        self._step = self._plain
        return self._step(batch)

    def _check_loss(self, output: Any, target: Any) -> None:
        may_broadcast = self.objective.may_broadcast(output, target)
        if may_broadcast or self.objective.asks_for_accuracy:
            after = self.state.snapshot()  # the loss may have buffers or streams
            if may_broadcast:
                self.objective.refuse_broadcast(output, target)
            self.objective.find_scale_of_score(output, target)
            self.state.restore(after)

    def evaluate(self, batch: Batch) -> tuple[Any, Any]:
        with ag.no_grad():
            loss, output = self.objective(batch)
        if not math.isfinite(ag.asarray(loss).item()):
            raise NotFinite("validation loss")
        return loss, output

    def explain(self, what: str, where: str, examples: Examples, rows: np.ndarray) -> FloatingPointError:
        """The error for a batch that was not finite. Leaves the latest weights that are not to blame."""
        now = self.state.snapshot()
        loss, _ = self.objective(examples.take(rows))
        diagnosis = ag.diagnose(loss) if getattr(loss, "requires_grad", False) else None
        self.state.restore(now)
        left = "The model keeps the weights that it had before this batch."
        if self._last_good is not None:
            earlier, batch = self._last_good
            with ag.no_grad():
                diverged = not (self.state.is_finite() and np.isfinite(self.objective(batch)[0]))
            self.state.restore(earlier if diverged else now)
            if diverged:
                for group in self.optimizer.param_groups:  # its running averages would repeat that update
                    group.load({})
                left = (
                    "The last update made the weights diverge, and has been undone; the optimizer starts afresh. "
                    "Lower the learning rate, scale the inputs, or pass max_grad_norm."
                )
        lines = [f"Training stopped {where}: the {what} is not finite. {left}"]
        if bad := list(map(str, examples.rows_not_finite(rows))):
            lines.append(f"The data holds NaN or inf in {'rows' if len(bad) > 1 else 'row'} {listed(bad)}.")
        if diagnosis is not None and diagnosis.findings:
            lines.append(str(diagnosis))
        error = FloatingPointError("\n".join(lines))
        vars(error)["diagnosis"] = diagnosis
        return error
