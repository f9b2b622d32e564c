"""The outside variables that a function holds."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any


def closure(function: FunctionType) -> Iterator[tuple[str, CellType, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # a cell may still be empty
            yield name, cell, cell.cell_contents
