"""Which dataclasses among a function's arguments are pytrees, whose fields are inputs.

One may be data, such as parameters or a batch, of which each call brings a new instance. Or it may be an object that
lasts, such as settings or a trainer, which is better guarded as an outside object, by what the function reads of it.
The first guess goes by what it holds, and is corrected by what the calls show.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ...ops.op import Box
from ...support.trees import fields_of, tree_flatten
from ...support.user_code import is_machinery
from .boxes import is_transformed

_DATA = (np.ndarray, np.generic, Box, int, float, str)
_MOST_THAT_LAST = 2  # as settings for training and for testing


class Opening:
    """What a compiled function has learnt about the classes of its arguments."""

    def __init__(self) -> None:
        self.lasting: set[type] = set()  # the function has assigned into one, or asked which one it is
        self._met: defaultdict[type, list[Any]] = defaultdict(list)

    def opens(self, item: Any) -> bool:
        """Whether it is taken for data: it is frozen or holds only data, and has an array or keeps being replaced."""
        leaves, options = tree_flatten(item, lambda each: True)[0], item.__dataclass_params__
        is_data = options.frozen or all(isinstance(leaf, _DATA) for leaf in leaves)
        is_replaced = len(self._met.get(type(item), ())) > _MOST_THAT_LAST
        has_array = any(isinstance(leaf, np.ndarray) or is_transformed(leaf) for leaf in leaves)
        may_be_a_key = not (options.eq or options.frozen)  # it hashes by identity, which a copy would not have
        return is_data and (is_replaced or (has_array and not may_be_a_key)) and type(item) not in self.lasting

    def meet(self, leaves: Iterable[Any]) -> bool:
        """Note the dataclasses that are leaves of a call which no recording serves. Returns whether any is new."""
        is_new = False
        for leaf in leaves:
            met = self._met[type(leaf)] if fields_of(leaf) is not None else None
            if met is not None and len(met) <= _MOST_THAT_LAST and id(leaf) not in map(id, met):
                met.append(leaf)
                is_new = True
        return is_new


def classes_in(structure: Any) -> Iterator[type]:
    """The user's named tuples and dataclasses in a structure. The function may read their methods and attributes."""
    if structure not in (..., None):
        if not is_machinery(structure.kind):
            yield structure.kind
        for child in structure.children:
            yield from classes_in(child)
