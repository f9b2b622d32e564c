"""How `nn.fit` gets from a batch to a loss and to metrics."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

import autograd_lite as ag

from .. import criteria, losses, scalar
from ..layers.activations import BY_NAME
from ..module import Module
from .batches import Batch, Examples
from .metrics import accuracy
from .outputs import joined_for_metrics, plain_numbers

Function = Callable[..., Any]

_ON_ARRAYS = tuple(BY_NAME.values())
_CLASS_FUNCTIONS = (losses.cross_entropy, losses.nll_loss, losses.multi_margin_loss)
_CLASS_MODULES = (criteria.CrossEntropyLoss, criteria.NLLLoss, criteria.MultiMarginLoss)
_LOGIT_FUNCTIONS = (losses.binary_cross_entropy_with_logits, losses.hinge_loss)
_LOGIT_MODULES = (criteria.BCEWithLogitsLoss, criteria.HingeLoss)
_TARGET_WORDS = {"true", "truth", "target", "targets", "actual"}
_OUTPUT_WORDS = {"pred", "preds", "predicted", "prediction", "predictions", "output", "outputs", "logits"}


def _takes_columns(model: scalar.Module) -> bool:
    """Whether a scalar network is sure to work on a whole batch of each input at once, which is far quicker."""
    return all(
        type(each) in (scalar.MLP, scalar.Layer) or (type(each) is scalar.Neuron and each.activation in _ON_ARRAYS)
        for each in scalar.Module.modules(model)
    )


def run(model: Function, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """The model's output for a batch."""
    if not isinstance(model, scalar.Module):
        return model(*args, **keywords)
    if len(args) == 1 and args[0].ndim == 2 and _takes_columns(model):
        output = model(list(args[0].T))
        return np.stack(output, axis=1) if isinstance(output, list) else output
    count = len([*args, *keywords.values()][0])
    return ag.asarray(
        [model(*(x[row] for x in args), **{name: x[row] for name, x in keywords.items()}) for row in range(count)]
    )


def _output_first(function: Function) -> Function:
    """A function of (output, target), from one whose signature may show the other order, as in (y_true, y_pred)."""
    with suppress(TypeError, ValueError):  # it has no signature, or only one parameter
        parameters = inspect.signature(function.forward if isinstance(function, Module) else function).parameters
        first, second, *_ = (set(name.lower().split("_")) for name in parameters)
        if (first & _TARGET_WORDS or second & _OUTPUT_WORDS) and not (first & _OUTPUT_WORDS or second & _TARGET_WORDS):
            return lambda *arguments: function(*arguments[::-1])
    return function


def named_metrics(metrics: Any) -> dict[str, Function] | None:
    if metrics is None:
        return None
    if not isinstance(metrics, Mapping):
        listed = metrics if isinstance(metrics, (list, tuple)) else [metrics]
        metrics = {}
        for each in listed:
            name = stem = getattr(each, "__name__", type(each).__name__)
            number = 1
            while name in metrics:  # all lambdas have one name
                name = f"{stem}_{(number := number + 1)}"
            metrics[name] = each
    if not all(map(callable, metrics.values())) or metrics.keys() & {"loss", "lr"}:
        raise TypeError("metrics must be functions of (output, target), such as nn.accuracy, not named loss or lr.")
    if taken := metrics.keys() & {f"val_{name}" for name in ("loss", *metrics)}:
        raise ValueError(f"The history keeps the name {min(taken)!r} for validation. Give that metric another.")
    return {name: _output_first(metric) for name, metric in metrics.items()}


class Objective:
    """A model with its loss and metrics. A loss or metrics of None are chosen from the shapes."""

    def __init__(
        self,
        model: Function,
        loss: Function | None,
        metrics: dict[str, Function] | None,
        examples: Examples,
        renumbered: list[list[Any]],
    ) -> None:
        """`renumbered` holds the classes of trained parts of the model, where they differ from those of `examples`."""
        self.model, self.loss, self.metrics = model, loss, metrics
        self.named_classes, self._targets = len(examples.classes or ()), examples.targets
        self._renumbered = {len(classes): classes for classes in renumbered}
        self.asks_for_accuracy = any(metric is accuracy for metric in (metrics or {}).values())
        self.gives_probability = False
        is_built_in = isinstance(loss, criteria.Loss) or getattr(loss, "__module__", None) == losses.__name__
        self.is_users_loss = loss is not None and not is_built_in
        if loss is not None and not is_built_in:
            self.loss = _output_first(loss)
        self.takes_classes = is_built_in and (loss in _CLASS_FUNCTIONS or isinstance(loss, _CLASS_MODULES))
        self.takes_one_logit = is_built_in and (loss in _LOGIT_FUNCTIONS or isinstance(loss, _LOGIT_MODULES))

    def __call__(self, batch: Batch) -> tuple[Any, Any]:
        """The loss, and the output if a metric or a check needs it."""
        args, keywords, target = batch
        output = run(self.model, args, keywords)
        if self._renumbered:
            self._refuse_renumbering(output)
        if target is None:
            loss = output if self.loss is None else self.loss(output)
        else:
            target = self.aligned(output, target)
            loss = self._default_loss(output, target) if self.loss is None else self.loss(output, target)
        if np.size(loss) != 1:
            advice = "Pass the targets, y." if target is None else "Take its mean."
            raise ValueError(f"The loss must be one number, but has shape {np.shape(loss)}. {advice}")
        needed = self.metrics_for(output, target) or self.may_broadcast(output, target)
        return loss, plain_numbers(output) if needed else None

    def _refuse_renumbering(self, output: Any) -> None:
        shape = getattr(output, "shape", None)
        if shape and (classes := self._renumbered.get(max([*shape[1:2], 2]))):
            raise ValueError(
                f"A part of the model was trained on the classes {classes}, and y alone would number them otherwise. "
                f"If that part gives the outputs, set model.classes_ = {classes}; if not, list the new classes there."
            )

    def find_scale_of_score(self, output: Any, target: Any) -> None:
        """For `accuracy`: a single score is a logit if the loss rewards one below 0, and otherwise a probability."""
        is_single = target is not None and np.size(target) == getattr(output, "size", None)
        if self.takes_one_logit or not is_single or not self.asks_for_accuracy:
            return
        target, loss = self.aligned(output, target), self.loss or losses.mse_loss
        negative = -1 if np.min(self._targets) < 0 else 0  # type: ignore[arg-type]

        def loss_at(score: float, label: int) -> float:
            scores = ag.Value(np.full_like(output, score))
            try:
                with ag.no_grad():
                    return float(ag.asarray(loss(scores, np.full_like(target, label))).item())
            except (ArithmeticError, AssertionError, ValueError):  # it refuses what is no probability
                return np.nan

        self.gives_probability = not (loss_at(-0.5, negative) < loss_at(-0.25, negative) and loss_at(-0.5, 1) < np.inf)

    def accuracy(self, output: Any, target: Any) -> float:
        return accuracy(output - 0.5 if self.gives_probability else output, target)

    def may_broadcast(self, output: Any, target: Any) -> bool:
        """Whether a user's own loss gets a column and a vector."""
        if not self.is_users_loss or target is None:
            return False
        return {getattr(output, "shape", None), target.shape} == {(len(target),), (len(target), 1)}

    def refuse_broadcast(self, output: Any, target: Any) -> None:
        """`output - target` would compare all pairs of examples, and train the model to give the mean."""
        try:
            findings = ag.diagnose(self.loss(ag.Value(output, "output"), target)).findings  # type: ignore[misc]
        except RuntimeError:  # the loss also uses a part of the step's graph, which is gone
            return
        for finding in findings:
            if finding.kind == "broadcast":
                raise ValueError(f"The loss compares each output with every target: {finding.message} {finding.remedy}")

    def _default_loss(self, output: Any, target: Any) -> Any:
        if not hasattr(output, "shape"):
            raise TypeError(f"The model gives a {type(output).__name__}. Pass a loss that takes (output, target).")
        if output.shape != target.shape:
            try:
                return losses.cross_entropy(output, target)
            except ValueError as error:
                error.add_note(
                    f"With no loss given, fit took y for classes, since the output has shape {output.shape} and the "
                    f"targets {target.shape}. Give the model one output for each class, or for each column of y. "
                    "Numbers in y count the outputs from 0, unless you list others, as in model.classes_ = [1, 2, 5]."
                )
                raise
        if self.named_classes:
            raise ValueError(
                f"y names {self.named_classes} classes, but the model gives one score. Give it one output for each "
                "class, or for two classes pass loss=nn.binary_cross_entropy_with_logits."
            )
        return losses.mse_loss(output, target)

    def aligned(self, output: Any, target: Any) -> Any:
        """Adds or drops the axis of a single column. A user's own loss gets the targets as they were given."""
        if self.is_users_loss or not hasattr(output, "shape"):
            return target
        if not self.takes_classes and output.shape == (*target.shape, 1):
            return target[..., None]
        is_column = target.ndim == 2 and target.shape[1] == 1
        return target[:, 0] if is_column and output.ndim <= 2 and output.shape != target.shape else target

    def metrics_for(self, output: Any, target: Any) -> dict[str, Function]:
        if self.metrics is not None or target is None:
            return self.metrics or {}
        if self.loss is None:
            classifies = output.shape != target.shape
        elif self.takes_one_logit:
            classifies = output.size == len(output)
        else:
            classifies = self.takes_classes and getattr(self.loss, "ignore_index", None) is None
        return {"accuracy": accuracy} if classifies else {}


class Tally:
    """The loss and metrics of one pass over a set of examples.

    The loss and accuracy are means, so they are summed batch by batch. Any other metric, such as F1, may not be one,
    so the outputs are kept, and it is computed on all of them at the end.
    """

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.metrics: dict[str, Function] = {}
        self.totals: dict[str, float] = {}
        self.sizes: list[int] = []
        self.kept: list[tuple[Any, ...]] = []  # for each batch, the arguments of a metric

    def add(self, loss: Any, output: Any, target: Any, size: int) -> dict[str, float]:
        """Count a batch, and return those of its figures that are means."""
        figures = {"loss": ag.asarray(loss).item()}
        if output is not None:
            arguments = (output,) if target is None else (output, self.objective.aligned(output, target))
            self.metrics = self.objective.metrics_for(output, None if target is None else arguments[-1])
            means = [name for name, metric in self.metrics.items() if metric is accuracy]
            figures |= {name: self.objective.accuracy(*arguments) for name in means}
            if self.metrics.keys() - figures.keys():
                self.kept.append(arguments)
        self.sizes.append(size)
        for name, figure in figures.items():
            self.totals[name] = self.totals.get(name, 0.0) + figure * size
        return figures

    def figures(self) -> dict[str, float]:
        """The loss and each metric for the whole set."""
        found = {name: total / sum(self.sizes) for name, total in self.totals.items()}
        if self.kept:
            whole = joined_for_metrics(self.kept, self.sizes)
            found |= {name: float(metric(*whole)) for name, metric in self.metrics.items() if name not in found}
        return {name: found[name] for name in ("loss", *self.metrics)}
