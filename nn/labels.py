"""The names of classes and of columns, which a model remembers so that they mean the same in every call."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from numbers import Number, Real
from typing import Any

import numpy as np

import autograd_lite as ag

from .layers import activations
from .layers.basic import MLP, Identity, Linear
from .layers.containers import Sequential
from .layers.dropouts import Dropout
from .state import listed


def _keeps_order(layer: Any) -> bool:
    """Whether each column of its output stands for the same column of its input."""
    is_activation = type(layer).__module__ == activations.__name__ and type(layer) is not activations.GLU
    return is_activation or isinstance(layer, Dropout) or type(layer) is Identity


def _layers_at(end: int, model: Any) -> Iterator[Any]:
    model = inspect.unwrap(model)  # as from ag.jit(model)
    if getattr(model, "__name__", None) in ("forward", "__call__"):
        model = getattr(model, "__self__", model)
    yield model
    if isinstance(model, (Sequential, MLP)) and type(model).forward in (Sequential.forward, MLP.forward):
        layers = [each for each in (model if isinstance(model, Sequential) else model.layers) if not _keeps_order(each)]
        if layers:
            yield from _layers_at(end, layers[end])


def entrances(model: Any) -> Iterator[Any]:
    """The model, and then each layer inside it that is sure to get the model's columns in their order."""
    return _layers_at(0, model)


def exits(model: Any) -> Iterator[Any]:
    """The model, and then each layer inside it whose outputs are sure to be the model's, in their order."""
    return _layers_at(-1, model)


def _plain(label: Any) -> Any:
    """A label in a form that a checkpoint holds. A date or an interval, for instance, goes by its text."""
    if isinstance(label, tuple):
        return tuple(map(_plain, label))
    label = label.item() if isinstance(label, np.generic) and label.dtype.kind in "fiubUS" else label
    return label if type(label) in (str, bytes, int, bool, float) and label == label else str(label)


def _quoted(labels: Any) -> str:
    return listed([repr(label) for label in dict.fromkeys(labels)])


def _is_missing(label: Any) -> bool:
    return label is None or str(label != label) != "False"  # NaN and NaT; pandas's NA gives NA


def _is_name(label: Any) -> bool:
    return isinstance(label, Hashable) and not (isinstance(label, (Number, np.bool_, ag.Value)) or _is_missing(label))


@dataclass
class Labels:
    """`classes` has the label of each output. `columns` has the names in each DataFrame: "x", "x[1]", "y" and so on."""

    classes: list[Any] | None = None
    columns: dict[str, list[Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._remembered = list(self.columns.values())

    @classmethod
    def of(cls, model: Any) -> Labels:
        """Those that a model remembers. It inherits those of a trained model with which it begins or ends."""
        columns: dict[str, Any] = {}
        classes = None
        for layer in reversed(list(entrances(model))):
            columns |= {name: each for name, each in (getattr(layer, "columns_", None) or {}).items() if name != "y"}
        for layer in reversed(list(exits(model))):
            columns |= {name: each for name, each in (getattr(layer, "columns_", None) or {}).items() if name == "y"}
            if getattr(layer, "classes_", None) is not None:
                classes = list(map(_plain, layer.classes_))
        if classes is not None and len(set(classes)) < len(classes):
            raise ValueError("model.classes_ has a label twice. List each once, in the order of the outputs.")
        return cls(classes, {name: list(map(_plain, each)) for name, each in columns.items()})

    def renumbered_in(self, model: Any) -> list[list[Any]]:
        """The classes of each trained part that knows these under other numbers, and may give the model's outputs."""
        model, last = next(exits(model)), [*exits(model)][-1]
        parts = [part for _, part in model.named_modules()] if hasattr(model, "named_modules") else []
        if not self.classes or Labels.of(model).classes or type(last) is Linear:  # a new head
            return []
        known = [Labels.of(part).classes or [] for part in parts]
        return [each for each in known if set(self.classes) <= set(each) and self.classes != each[: len(self.classes)]]

    def give_to(self, model: Any) -> None:
        model, found = next(entrances(model)), {"classes_": self.classes, "columns_": self.columns or None}
        for name, labels in found.items():
            if labels is not None or getattr(model, name, None) is not None:
                with suppress(AttributeError):  # a method has nowhere to keep them
                    setattr(model, name, labels)

    def in_order(self, name: str, data: Any) -> Any:
        """If `data` is a DataFrame, its known columns in their known order. The first one makes them known."""
        if type(data) is list and data and hasattr(data[0], "iloc"):
            return [self.in_order(name, row) if np.ndim(row) == 1 else row for row in data]
        is_pandas = hasattr(data, "iloc")
        if is_pandas and data.ndim == 1:
            return self.in_order(name, data.to_frame().T).iloc[0] if self._is_row(name, data) else data
        if not (is_pandas or (hasattr(data, "columns") and hasattr(data, "select"))):
            return data
        given = list(map(_plain, data.columns if is_pandas else getattr(data, "column_names", data.columns)))
        if name == "y" and len(given) == len(self.columns.get(name, given)) == 1:  # as good as a Series
            return data
        if name not in self.columns:  # it may have been passed in another way: by keyword, say
            self.columns[name] = next((each for each in self._remembered if set(each) == set(given)), given)
        known = self.columns[name]
        are_unnamed = given == list(range(len(given))) and known == list(range(len(known)))
        if given == known or are_unnamed:
            return data
        places = {label: place for place, label in enumerate(given)}
        if missing := [label for label in known if label not in places]:
            raise ValueError(
                f"{name} lacks the column {_quoted(missing)}, which the model was trained on; it has {_quoted(given)}. "
                "Add or rename it; pass an array, to go by position; or to start afresh, set model.columns_ = None."
            )
        wanted = set(known)
        if len(wanted) < len(known) or sum(label in wanted for label in given) > len(known):
            raise ValueError(f"Two columns of {name} have one name, so they cannot be matched. Rename one of them.")
        return data.iloc[:, [places[label] for label in known]] if is_pandas else data.select(known)

    def _is_row(self, name: str, series: Any) -> bool:
        """Whether a Series is one example, with its columns named by its index, and not one column of many."""
        if name == "y" or not (known := self.columns.get(name)):
            return False
        if series.index.dtype.kind in "iu":  # these are mere positions, unless the columns had such names too
            return len(known) > 1 and all(label in series.index for label in known)
        return len(known) > 1 or known[0] in series.index

    def class_numbers(self, y: np.ndarray, may_learn: bool) -> np.ndarray | None:
        """The number of each label's output, or None if `y` holds numbers that stand for themselves."""
        numbers_are_labels = any(isinstance(each, Real) for each in self.classes or ())
        if y.dtype.kind not in ("USOTfiub" if numbers_are_labels else "USOT"):
            return None
        labels = y.ravel().tolist()
        if not numbers_are_labels and not any(map(_is_name, labels)):
            return None
        distinct = set(labels)
        if any(map(_is_missing, distinct)):
            row = next(row for row, label in enumerate(labels) if _is_missing(label))
            raise ValueError(f"y holds names of classes, but {labels[row]!r} at position {row}. Drop that row.")
        if self.classes is None and may_learn:
            try:
                self.classes = list(dict.fromkeys(map(_plain, sorted(distinct))))
            except TypeError:
                kinds = listed(sorted({type(each).__name__ for each in distinct}))
                raise TypeError(f"The labels in y ({kinds}) have no order. List them in model.classes_.") from None
        places = {label: place for place, label in enumerate(self.classes or ())}
        numbers = {label: places.get(_plain(label)) for label in distinct}
        if unknown := sorted((label for label in distinct if numbers[label] is None), key=repr):
            known = f"it was trained on {_quoted(places)}" if places else "it has learnt no names of classes"
            afresh = "; or to start afresh, set that to None, also in any trained model with which this one ends"
            raise ValueError(
                f"The model has no class {_quoted(unknown)}; {known}. List all the classes in model.classes_, in the "
                f"order of the outputs{afresh if places else ''}."
            )
        return np.array([numbers[label] for label in labels], np.int64).reshape(y.shape)
