"""Finds what the user calls each Value: by the path of a parameter, or by a variable of the calling code."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from ..engine.graph import Node
from ..engine.internal.blocks import Block
from ..engine.internal.debugging import users_frame
from ..engine.value import Value

_MOST_OBJECTS = 100_000
_DEEPEST = 6
_MOST_FRAMES = 3
_NOTEBOOK_HISTORY = ("In", "Out")
_LIBRARIES = ("builtins", "autograd_lite", "numpy", "IPython", "ipykernel", "matplotlib", "_pytest", "doctest")


class Names:
    """Names for the Values and Blocks that the calling code can reach, and for the given Blocks and their parts."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        self.of_node: dict[Node, str] = {}
        self.of_block: dict[int, str] = {}
        self.parameters: dict[Node, str] = {}
        self.models: list[Any] = []  # the Blocks that are inside no other
        self._constants: dict[Any, list[tuple[str, Any]]] = {}
        found = self._read_variables()
        self._read_models(blocks, found)

    def of_constant(self, constant: Any) -> str | None:
        """The graph holds a copy of an array, so it is known by its contents."""
        if type(constant) is not np.ndarray:
            return next((name for name, _ in self._constants.get(id(constant), ())), None)
        candidates = self._constants.get((constant.shape, constant.dtype), ())
        return next((name for name, array in candidates if np.array_equal(array, constant, equal_nan=True)), None)

    def _read_variables(self) -> list[Block]:
        waiting = deque(
            (name, item, 0)
            for variables in _variables_in_reach()
            for name, item in variables.items()
            if str(name).isidentifier() and name[0] != "_" and name not in _NOTEBOOK_HISTORY
        )
        waiting = deque(sorted(waiting, key=lambda each: not issubclass(type(each[1]), Value)))
        seen, blocks, room = set(), [], _MOST_OBJECTS
        while waiting:
            name, item, depth = waiting.popleft()
            if id(item) in seen:
                continue
            seen.add(id(item))
            kind = type(item)
            if issubclass(kind, Value):
                self._name_value(item, name, depth)
            elif issubclass(kind, Block):
                self.of_block[id(item)] = name
                blocks.append(item)
            elif kind is np.ndarray and item.dtype.kind in "fiub" and not depth:
                self._constants.setdefault((item.shape, item.dtype), []).append((name, item))
            if depth < _DEEPEST and room > 0 and not hasattr(kind, "named_parameters"):
                members = list(islice(_members(name, item), room))
                self._outrank_loop_variable(members)
                waiting += [(*member, depth + 1) for member in members]
                room -= len(members)
        return blocks

    def _name_value(self, value: Value, name: str, depth: int) -> None:
        if value.requires_grad:
            self.of_node.setdefault(value._ensure_grad_node(), name)
        elif type(value._array) is float:
            self._constants.setdefault(id(value._array), []).append((name, value._array))
        elif type(value._array) is np.ndarray and depth <= 1:
            self._constants.setdefault((value.shape, value.dtype), []).append((name, value._array))

    def _outrank_loop_variable(self, members: list[tuple[str, Any]]) -> None:
        """After `for p in weights`, the last weight is also `p`. If it alone has a name, that is why."""
        if len(members) > 1 and all(issubclass(type(item), Value) and item.is_leaf for _, item in members[-2:]):
            (_, before), (name, last) = members[-2:]
            if (
                last._grad_node in self.of_node
                and before._grad_node not in self.of_node
                and "[" not in self.of_node[last._grad_node]
            ):
                self.of_node[last._grad_node] = name

    def _read_models(self, called: Iterable[Block], found: list[Block]) -> None:
        called = list(called)
        models = {id(block): block for block in (*called, *found) if hasattr(block, "named_modules")}
        inner: set[int] = set()
        parts = {}
        for key, model in models.items():
            if key not in inner:
                parts[key] = [(path, part) for path, part in model.named_modules() if part is not model]
                inner.update(id(part) for _, part in parts[key])
        self.models = [model for key, model in models.items() if key not in inner]
        used = set(map(id, called))
        several = sum(id(m) in used or any(id(p) in used for _, p in parts[id(m)]) for m in self.models) > 1
        for model in self.models:
            is_numbered = any(path[:1].isdigit() for path, _ in parts[id(model)][:1])  # "0" alone says little
            is_bare = not parts[id(model)] and id(model) in self.of_block  # and so does "weight"
            prefix = (
                f"{self.of_block.get(id(model), type(model).__name__)}." if several or is_numbered or is_bare else ""
            )
            self.of_block |= {id(part): prefix + path for path, part in parts[id(model)]}
            for path, parameter in model.named_parameters():
                self.parameters.setdefault(parameter._ensure_grad_node(), prefix + path)
                if not parameter.requires_grad and type(parameter._array) is np.ndarray:
                    self._name_value(parameter, prefix + path, 0)


def _variables_in_reach() -> list[dict[str, Any]]:
    """Those of the caller, then of its own callers, in case it is only a helper, and then the globals."""
    frames = [users_frame()]
    while (frame := frames[-1]).f_back and frame.f_locals is not frame.f_globals and len(frames) < _MOST_FRAMES:
        if str(frame.f_back.f_globals.get("__name__")).startswith(_LIBRARIES):
            break
        frames.append(frame.f_back)
    return [*(dict(frame.f_locals) for frame in frames), dict(frames[0].f_globals)]


def _members(name: str, item: Any) -> Iterator[tuple[str, Any]]:
    """What is inside a container or a plain object. It runs none of the user's code."""
    kind = type(item)
    if kind is np.ndarray:
        if item.dtype == object:
            yield from ((f"{name}[{', '.join(map(str, index))}]", each) for index, each in np.ndenumerate(item))
    elif kind in (list, tuple):
        if item and type(item[-1]) not in (float, int, str):
            yield from ((f"{name}[{index}]", each) for index, each in enumerate(item))
    elif issubclass(kind, dict):
        yield from ((f"{name}[{key!r}]", each) for key, each in dict.items(item) if type(key) in (str, int))
    elif issubclass(kind, tuple):
        yield from ((f"{name}.{field}", each) for field, each in zip(getattr(kind, "_fields", ()), item))
    elif kind.__dictoffset__ and not (issubclass(kind, type) or str(kind.__module__).startswith(_LIBRARIES)):
        with suppress(AttributeError):
            attributes = object.__getattribute__(item, "__dict__")
            yield from ((f"{name}.{key}", each) for key, each in attributes.items() if str(key)[:1] != "_")
