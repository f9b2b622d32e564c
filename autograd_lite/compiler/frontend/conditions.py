"""A replay's checks are Python expressions, which `wrapper.py` joins into one function."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

UNMET = (LookupError, AttributeError, ValueError, ArithmeticError)
"""A condition that raises one of these does not hold."""


class Namespace:
    """The objects that generated code refers to."""

    def __init__(self) -> None:
        self.objects: dict[str, Any] = {}
        self._names: dict[int, str] = {}

    def name(self, item: Any) -> str:
        if id(item) not in self._names:
            self._names[id(item)] = f"_{len(self._names)}"
            self.objects[self._names[id(item)]] = item
        return self._names[id(item)]


class Condition(NamedTuple):
    source: str
    name: str  # the variable or attribute that led here


def first_broken(conditions: Iterable[Condition], objects: dict[str, Any], **variables: Any) -> Condition | None:
    for condition in conditions:
        try:
            if not eval(condition.source, objects, variables):
                return condition
        except UNMET:
            return condition
    return None
