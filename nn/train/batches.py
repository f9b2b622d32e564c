"""A user's data as arrays with one row for each example, from which batches are taken."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np

from ..labels import Labels
from ..state import listed, numbers_of

Batch = tuple[tuple[Any, ...], dict[str, Any], Any]  # the model's arguments, its keywords, and the targets


def _as_array(name: str, data: Any) -> np.ndarray:
    if hasattr(data, "toarray"):
        raise TypeError(f"{name} is a sparse matrix. Pass {name}.toarray().")
    if isinstance(data, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask would be ignored. Pass {name}.filled(...).")
    try:
        array = np.asarray(numbers_of(data))
    except ValueError:
        raise ValueError(f"The rows of {name} differ in length. Pad them to one length.") from None
    if not array.ndim:
        raise TypeError(f"{name} must be an array, a list or a DataFrame with a row for each example, not {data!r}.")
    return array


def _as_numbers(name: str, data: Any) -> np.ndarray:
    array = _from_pandas(name, data) if hasattr(data, "iloc") else _as_array(name, data)
    if array.dtype.kind == "O" and all(isinstance(entry, (Real, np.bool_)) for entry in array.flat):
        array = array.astype(np.float64)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}. Encode categories as numbers first.")
    return array


def _from_pandas(name: str, data: Any) -> np.ndarray:
    frame = (data if data.ndim == 2 else data.to_frame()).infer_objects()
    # A categorical column is as good as its categories.
    kinds = [dtype.categories.dtype.kind if dtype.name == "category" else dtype.kind for dtype in frame.dtypes]
    if others := [repr(column) for column, kind in zip(frame.columns, kinds) if kind not in "fiub"]:
        raise TypeError(
            f"In {name}, the column {listed(others)} holds no numbers. Drop it, or encode it with pandas.get_dummies."
        )
    uniform = len(set(frame.dtypes)) == 1 and isinstance(frame.dtypes.iloc[0], np.dtype)
    array: np.ndarray = frame.to_numpy() if uniform else frame.astype(np.float64).to_numpy()
    return array.reshape(data.shape)


def _is_several(x: Any, y: Any) -> bool:
    """Whether `x` is a tuple of inputs, and not of rows, as `x, y = zip(*pairs)` gives."""
    if type(x) is not tuple or not x or not all(getattr(each, "shape", ()) or isinstance(each, list) for each in x):
        return False
    return y is None or len(x) != len(_as_array("y", y))


@dataclass(frozen=True)
class Examples:
    """Nothing is copied but the batches, so the arrays may be memory maps. `rows` are the ones that count."""

    args: tuple[np.ndarray, ...]
    keywords: dict[str, np.ndarray]
    targets: np.ndarray | None
    rows: np.ndarray
    dtype: Any  # what floats are converted to, or None
    classes: list[Any] | None  # if the targets were labels, those that their numbers stand for

    @classmethod
    def of(cls, x: Any, y: Any, dtype: Any, labels: Labels, is_training: bool = False) -> Examples:
        """Columns and classes go by `labels`, to which those that are new are added."""

        def inputs(name: str, data: Any) -> np.ndarray:
            return _as_numbers(name, labels.in_order(name, data))

        named = x if isinstance(x, Mapping) else {}
        keywords = {name: inputs(f"x[{name!r}]", each) for name, each in named.items()}
        given = () if named else x if _is_several(x, y) else [x]
        args = tuple(inputs(f"x[{place}]" if place else "x", each) for place, each in enumerate(given))
        targets = classes = None
        if y is not None:
            y = labels.in_order("y", y)
            numbers = labels.class_numbers(_as_array("y", y), may_learn=is_training)
            targets, classes = (_as_numbers("y", y), None) if numbers is None else (numbers, labels.classes)
        lengths = [len(each) for each in (*args, *keywords.values(), targets) if each is not None]
        if len(set(lengths)) > 1:
            raise ValueError(f"x and y need one row for each example, but have {listed(list(map(str, lengths)))} rows.")
        return cls(args, keywords, targets, np.arange(lengths[0]), dtype, classes)

    def split(self, validation: Any, labels: Labels, shuffle: bool) -> tuple[Examples, Examples | None]:
        """The examples to train on, and those to validate on."""
        if validation is None:
            return self, None
        if isinstance(validation, (tuple, list)) and len(validation) == 2:
            return self, Examples.of(validation[0], validation[1], self.dtype, labels)
        if not (isinstance(validation, (float, np.floating)) and 0 < validation < 1):
            raise ValueError(f"validation must be a pair (x, y), or a share between 0 and 1, not {validation!r}.")
        # The same rows each time, so that a second call of fit never trains on what the first held out.
        rows = np.random.default_rng(0).permutation(len(self)) if shuffle else self.rows
        cut = len(self) - max(1, round(validation * len(self)))
        return replace(self, rows=np.sort(rows[:cut])), replace(self, rows=np.sort(rows[cut:]))

    def as_column(self) -> Examples:
        """With a vector of inputs read as one feature."""
        return replace(self, args=tuple(each[:, None] if each.ndim == 1 else each for each in self.args))

    def __len__(self) -> int:
        return len(self.rows)

    def batches(self, size: int, rng: np.random.Generator | None = None) -> list[np.ndarray]:
        """The rows of each batch. One row left over joins the batch before, since BatchNorm cannot use it alone."""
        rows = self.rows if rng is None else rng.permutation(self.rows)
        last_start = len(rows) - 2 if size > 1 else len(rows) - 1
        return [rows[start:stop] for start, stop in pairwise([0, *range(size, last_start + 1, size), None])]

    def take(self, rows: np.ndarray) -> Batch:
        keywords = {name: self._take(each, rows) for name, each in self.keywords.items()}
        targets = None if self.targets is None else self._take(self.targets, rows)
        return tuple([self._take(each, rows) for each in self.args]), keywords, targets

    def _take(self, array: np.ndarray, rows: np.ndarray) -> np.ndarray:
        part = array.take(rows, 0) if array.flags.c_contiguous else array[rows]  # take would copy all of it first
        if self.dtype is not None and part.dtype.kind == "f":
            return part.astype(self.dtype, copy=False)
        return part if part.dtype.isnative else part.astype(part.dtype.newbyteorder())

    def rows_not_finite(self, rows: np.ndarray) -> list[int]:
        args, keywords, targets = self.take(rows)
        parts = [each for each in (*args, *keywords.values(), targets) if each is not None]
        return sorted({int(row) for part in parts for row in rows[~np.isfinite(part).reshape(len(rows), -1).all(1)]})
