"""How `nn.fit` gets from a batch to a loss and to metrics."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from functools import partial, wraps
from typing import Any, NamedTuple

import numpy as np

import autograd_lite as ag

from .. import criteria, losses, scalar
from ..layers.activations import BY_NAME
from ..module import Module, uncompiled
from .batches import Batch, Examples, Selection, Source
from .metrics import accuracy
from .outputs import joined_for_metrics, plain_numbers
from .reductions import count_of, reduction_of, unreduced, weighs_classes, weighted_sum

Function = Callable[..., Any]

_ON_ARRAYS = tuple(BY_NAME.values())
_CLASS_FUNCTIONS = (losses.cross_entropy, losses.nll_loss, losses.multi_margin_loss)
_CLASS_MODULES = (criteria.CrossEntropyLoss, criteria.NLLLoss, criteria.MultiMarginLoss)
_LOGIT_FUNCTIONS = (losses.binary_cross_entropy_with_logits, losses.hinge_loss)
_LOGIT_MODULES = (criteria.BCEWithLogitsLoss, criteria.HingeLoss)
_TARGET_WORDS = {"true", "truth", "target", "targets", "actual"}
_OUTPUT_WORDS = {"pred", "preds", "predicted", "prediction", "predictions", "output", "outputs", "logits"}


def _itself(output: Any) -> Any:
    return output


def _takes_columns(model: scalar.Module) -> bool:
    """Whether a scalar network is sure to work on a whole batch of each input at once, which is far quicker."""
    return all(
        type(each) in (scalar.MLP, scalar.Layer) or (type(each) is scalar.Neuron and each.activation in _ON_ARRAYS)
        for each in scalar.Module.modules(model)
    )


def run(model: Function, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """The model's output for a batch."""
    if not isinstance(uncompiled(model), scalar.Module):
        return model(*args, **keywords)
    if len(args) == 1 and args[0].ndim == 2 and _takes_columns(uncompiled(model)):
        output = model(list(args[0].T))
        return np.stack(output, axis=1) if isinstance(output, list) else output
    count = len([*args, *keywords.values()][0])
    return ag.asarray(
        [model(*(x[row] for x in args), **{name: x[row] for name, x in keywords.items()}) for row in range(count)]
    )


def _named_function(function: Any) -> Any:
    """The function whose signature names the arguments."""
    return function.forward if isinstance(uncompiled(function), Module) else function


def _parameter_names(function: Function) -> list[str]:
    with suppress(TypeError, ValueError):  # it has no signature
        return list(inspect.signature(_named_function(function)).parameters)
    return []


def _output_first(function: Function) -> Function:
    """A function of (output, target), from one whose signature may show the other order, as in (y_true, y_pred)."""
    first, second, *_ = (set(name.lower().split("_")) for name in (*_parameter_names(function), "", ""))
    if (first & _TARGET_WORDS or second & _OUTPUT_WORDS) and not (first & _OUTPUT_WORDS or second & _TARGET_WORDS):
        like = wraps(_named_function(function), updated=())
        return like(lambda *arguments, **options: function(*arguments[::-1], **options))
    return function


def _takes_weights(function: Function) -> bool:
    return "sample_weight" in _parameter_names(function)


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


class Score(NamedTuple):
    """How a model did on one batch."""

    loss: Any  # what the step lowers
    mean: Any  # what is reported; None if that is the loss
    count: Any  # what that is the mean of; None if each element of the targets counts alike
    output: Any  # None unless a metric or a check needs it


class Objective:
    """A model with its loss and metrics. A loss or metrics of None are chosen from the shapes."""

    def __init__(
        self,
        model: Function,
        loss: Function | None,
        metrics: dict[str, Function] | None,
        source: Source,
        renumbered: list[list[Any]],
    ) -> None:
        """`renumbered` holds the classes of trained parts of the model, where they differ from those of `source`."""
        if loss is not None and (isinstance(loss, type) or not callable(loss)):
            raise TypeError(f"loss must be a function or a module, such as nn.mse_loss or nn.MSELoss(), not {loss!r}.")
        self.model, self.loss, self.metrics = model, loss, metrics
        self.named_classes, self.mean_weight = len(source.classes or ()), source.mean_weight()
        self._renumbered = {len(classes): classes for classes in renumbered}
        self.asks_for_accuracy = any(metric is accuracy for metric in (metrics or {}).values())
        targets = source.arrays[2] if isinstance(source, Examples) and self.asks_for_accuracy else None
        self._has_negative_targets = isinstance(targets, np.ndarray) and bool(np.min(targets, initial=0) < 0)
        self._gives_probability = {False: False, True: False}  # by whether there are negative targets
        self._has_had_weights = False
        is_built_in = isinstance(loss, criteria.Loss) or getattr(loss, "__module__", None) == losses.__name__
        self.is_users_loss = loss is not None and not is_built_in
        self._weighs_classes = weighs_classes(loss)
        self.averages_elements = loss is None or reduction_of(loss) == "mean"
        self._takes_weights = loss is not None and _takes_weights(loss)
        if loss is not None and not is_built_in:
            self.loss = _output_first(loss)
        self.takes_classes = is_built_in and (loss in _CLASS_FUNCTIONS or isinstance(loss, _CLASS_MODULES))
        self.takes_one_logit = is_built_in and (loss in _LOGIT_FUNCTIONS or isinstance(loss, _LOGIT_MODULES))

    def __call__(self, batch: Batch) -> Score:
        args, keywords, target, weights = batch
        return self.score(run(self.model, args, keywords), target, weights)

    def score(self, output: Any, target: Any, weights: Any) -> Score:
        target = self._checked(output, target)
        if weights is not None and not self._takes_weights:
            total, count = self._sums(output, target, weights)
            factor, mean = self.reduced(total, count, weights)
            return Score(total * factor, plain_numbers(mean), count, self._kept(output, target))
        function = self._loss_for(output, target)
        loss = self._applied(function if weights is None else partial(function, sample_weight=weights), output, target)
        if np.size(loss) != 1:
            if self._has_had_weights and weights is None:  # it gives one for each example, here with no weights
                return self.score(output, target, np.ones(len(loss), loss.dtype))
            advice = "Pass the targets, y." if target is None else "Take its mean."
            raise ValueError(f"The loss must be one number, but has shape {np.shape(loss)}. {advice}")
        count = count_of(function, output, target, None) if self._weighs_classes and target is not None else None
        return Score(loss, None, count, self._kept(output, target))

    def sums(self, batch: Batch) -> tuple[Any, Any, Any]:
        """The loss's total and count, which add up over the parts of a batch; and the output if it is needed."""
        args, keywords, target, weights = batch
        output = run(self.model, args, keywords)
        target = self._checked(output, target)
        return *self._sums(output, target, weights), self._kept(output, target)

    def reduced(self, total: Any, count: Any, weights: Any) -> tuple[Any, Any]:
        """What to multiply the total by for the loss to train on; and the loss to report."""
        if count is None:
            return 1.0, total
        if weights is None:
            return 1 / count, total / count
        count = np.where(count == 0, 1, count).astype(weights.dtype)  # then the total is 0 too
        # A batch of heavy examples counts for more than one of light ones. Otherwise, with one example in each batch,
        # the weights would cancel out.
        return np.mean(weights) / self.mean_weight / count, total / count

    def for_workers(self, with_loss: bool) -> Objective:
        """A copy with only what `sums` needs, or only the model. The rest may not pickle, or may change."""
        twin = copy(self)
        twin.metrics = self.metrics and {"any": accuracy}
        twin._has_had_weights, twin._has_negative_targets, twin._gives_probability = False, False, {}
        twin.loss = self.loss if with_loss else None
        return twin

    def note(self, selection: Selection) -> None:
        """Hear of each batch before it is scored, and outside of compiled code."""
        self._has_had_weights |= selection.weights is not None

    def _checked(self, output: Any, target: Any) -> Any:
        if self._renumbered:
            self._refuse_renumbering(output)
        return None if target is None else self.aligned(output, target)

    def _kept(self, output: Any, target: Any) -> Any:
        return plain_numbers(output) if self.metrics_for(output, target) or self.may_broadcast(output, target) else None

    def _sums(self, output: Any, target: Any, weights: Any) -> tuple[Any, Any]:
        function = self._loss_for(output, target)
        if target is not None and reduction_of(function) not in (None, "none"):
            terms = self._applied(lambda *pair: unreduced(function, *pair), output, target)
            self._check_rows(terms, weights)
            return weighted_sum(terms, weights), count_of(function, output, target, weights)
        terms = self._applied(function, output, target)
        self._check_rows(terms, weights)
        has_all_pairs = terms.shape[1:] == weights.shape != (1,) and self.may_broadcast(output, target)
        if has_all_pairs or (self.loss is None and terms.size > len(weights)):
            advice = "Pass the targets, y." if self.loss is None else "Give the output and the targets one shape."
            raise ValueError(f"For {len(weights)} examples, the loss has shape {terms.shape}. {advice}")
        return weighted_sum(terms, weights), np.sum(weights) * (terms.size // len(weights))

    @staticmethod
    def _check_rows(terms: Any, weights: Any) -> None:
        if weights is not None and np.shape(terms)[:1] != weights.shape:
            raise ValueError(
                f"sample_weight needs a loss for each of {len(weights)} examples, but the loss has shape "
                f'{np.shape(terms)}. Leave out its mean, as reduction="none" does; or give your loss a parameter '
                "named sample_weight, and apply the weights there."
            )

    def _refuse_renumbering(self, output: Any) -> None:
        shape = getattr(output, "shape", None)
        if shape and (classes := self._renumbered.get(max([*shape[1:2], 2]))):
            raise ValueError(
                f"A part of the model was trained on the classes {classes}, and y alone would number them otherwise. "
                f"If that part gives the outputs, set model.classes_ = {classes}; if not, list the new classes there."
            )

    def try_loss(self, output: Any, target: Any) -> None:
        """Learn what is needed of the loss, by calling it on the first batch."""
        if self.may_broadcast(output, target):
            self._refuse_broadcast(output, target)
        self._find_scale_of_score(output, target)

    def _find_scale_of_score(self, output: Any, target: Any) -> None:
        """For `accuracy`: a single score is a logit if the loss rewards one below 0, and otherwise a probability."""
        is_single = target is not None and np.size(target) == getattr(output, "size", None)
        if self.takes_one_logit or not is_single or not self.asks_for_accuracy:
            return
        target, loss = self.aligned(output, target), self.loss or losses.mse_loss
        options = self._even_weights(target)

        def loss_at(score: float, label: int) -> float:
            scores = ag.Value(np.full_like(output, score))
            try:
                with ag.no_grad():
                    return float(np.mean(plain_numbers(loss(scores, np.full_like(target, label), **options))))
            except (ArithmeticError, AssertionError, ValueError):  # it refuses what is no probability
                return np.nan

        for negative in (0, -1):
            is_logit = loss_at(-0.5, negative) < loss_at(-0.25, negative) and loss_at(-0.5, 1) < np.inf
            self._gives_probability[negative < 0] = not is_logit

    def accuracy(self, output: Any, target: Any, weights: Any) -> float:
        if self._gives_probability[False] != self._gives_probability[True]:  # a loader's targets are seen as they come
            self._has_negative_targets |= bool(np.min(target) < 0)
        return accuracy(
            output - 0.5 if self._gives_probability[self._has_negative_targets] else output, target, weights
        )

    def may_broadcast(self, output: Any, target: Any) -> bool:
        """Whether a user's own loss gets a column and a vector."""
        if not self.is_users_loss or target is None:
            return False
        return {getattr(output, "shape", None), target.shape} == {(len(target),), (len(target), 1)}

    def _even_weights(self, target: Any) -> dict[str, Any]:
        """For a trial of a user's loss, which may insist on its weights."""
        return {"sample_weight": np.ones(len(target))} if self._takes_weights and self._has_had_weights else {}

    def _refuse_broadcast(self, output: Any, target: Any) -> None:
        """`output - target` would compare all pairs of examples, and train the model to give the mean."""
        try:
            loss = self.loss(ag.Value(output, "output"), target, **self._even_weights(target))  # type: ignore[misc]
            findings = ag.diagnose(np.sum(loss)).findings
        except RuntimeError:  # the loss also uses a part of the step's graph, which is gone
            return
        for finding in findings:
            if finding.kind == "broadcast":
                raise ValueError(f"The loss compares each output with every target: {finding.message} {finding.remedy}")

    def _loss_for(self, output: Any, target: Any) -> Function:
        if self.loss is not None or target is None:
            return self.loss or _itself
        if not hasattr(output, "shape"):
            raise TypeError(f"The model gives a {type(output).__name__}. Pass a loss that takes (output, target).")
        if output.shape != target.shape:
            return losses.cross_entropy
        if self.named_classes:
            raise ValueError(
                f"y names {self.named_classes} classes, but the model gives one score. Give it one output for each "
                "class, or for two classes pass loss=nn.binary_cross_entropy_with_logits."
            )
        return losses.mse_loss

    def _applied(self, function: Function, output: Any, target: Any) -> Any:
        try:
            return function(output) if target is None else function(output, target)
        except ValueError as error:
            if self.loss is None:
                error.add_note(
                    f"With no loss given, fit took y for classes, since the output has shape {output.shape} and the "
                    f"targets {target.shape}. Give the model one output for each class, or for each column of y. "
                    "Numbers in y count the outputs from 0, unless you list others, as in model.classes_ = [1, 2, 5]."
                )
            raise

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
        self.sums: dict[str, tuple[float, float]] = {}  # for each mean, a total and a count
        self.sizes: list[int] = []
        self.kept: list[tuple[Any, ...]] = []  # for each batch, the arguments of a metric
        self.weights: list[Any] = []  # and its weights

    def add(self, score: Score, selection: Selection) -> dict[str, float]:
        """Count a batch, and return those of its figures that are means."""
        output, target, weights = score.output, selection.target, selection.weights
        heft = selection.size if weights is None else float(weights.sum())
        elements = heft if target is None else heft * target.size / selection.size  # sequences may differ in length
        count = (
            float(score.count) if score.count is not None else elements if self.objective.averages_elements else heft
        )
        means = {"loss": (ag.asarray(score.loss if score.mean is None else score.mean).item(), count)}
        if output is not None:
            arguments = (output,) if target is None else (output, self.objective.aligned(output, target))
            self.metrics = self.objective.metrics_for(output, None if target is None else arguments[-1])
            for name, metric in self.metrics.items():
                if metric is accuracy:
                    right = self.objective.accuracy(*arguments, weights) if heft else 0.0  # type: ignore[call-arg]
                    means[name] = right, elements
            if self.metrics.keys() - means.keys():
                self.kept.append(arguments)
                self.weights.append(weights)
        self.sizes.append(selection.size)
        for name, (mean, count) in means.items():
            total, before = self.sums.get(name, (0.0, 0.0))
            self.sums[name] = total + mean * count, before + count
        return {name: mean for name, (mean, _) in means.items()}

    def figures(self) -> dict[str, float]:
        """The loss and each metric for the whole set."""
        if not self.sums["loss"][1]:
            raise ValueError("No example counts: each has a weight of 0, or a label that is ignored.")
        found = {name: total / count for name, (total, count) in self.sums.items()}
        if self.kept:
            whole, options = joined_for_metrics(self.kept, self.sizes), {}
            if any(each is not None for each in self.weights):
                filled = [np.ones(size) if each is None else each for each, size in zip(self.weights, self.sizes)]
                options["sample_weight"] = np.concatenate(filled)
            for name, metric in self.metrics.items():
                if name not in found:
                    found[name] = float(metric(*whole, **(options if _takes_weights(metric) else {})))
        return {name: found[name] for name in ("loss", *self.metrics)}
