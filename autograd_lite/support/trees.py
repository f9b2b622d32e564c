"""Pytrees: nested lists, tuples, named tuples, dicts and dataclasses, taken apart and put together again."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

_CONTAINERS = (list, tuple, dict, type(None))
_DEEPEST = 50
Opens = Callable[[Any], bool]


class _NoTree(Exception):
    """Dataclasses are nested so deeply that they must refer to one another. The outermost is then a leaf."""


class TreeDef(NamedTuple):
    """A container with its leaves taken out. A child that is `...` stands for a leaf."""

    kind: type
    keys: tuple[Any, ...] | None  # those of a dict, or the names of a dataclass's fields
    children: tuple[Any, ...]
    static: tuple[tuple[str, Any], ...] = ()  # the fields of a dataclass that are no part of the tree

    @property
    def has_fields(self) -> bool:
        return self.keys is not None and not issubclass(self.kind, dict)

    def parts_of(self, container: Any) -> list[Any]:
        """What stands in the place of each child, in a container of this kind."""
        if self.keys is None:
            return list(container)
        return [getattr(container, key) if self.has_fields else container[key] for key in self.keys]


def fields_of(item: Any) -> tuple[str, ...] | None:
    """The names of a dataclass's fields, if it can be made again from those alone."""
    if not hasattr(type(item), "__dataclass_fields__") or isinstance(item, _CONTAINERS):
        return None
    names = tuple([field.name for field in dataclasses.fields(item)])
    others = getattr(item, "__dict__", {}).keys() - names
    are_derived = all(isinstance(getattr(type(item), name, None), cached_property) for name in others)
    return names if are_derived and all(hasattr(item, name) for name in names) else None


def no_dataclass(item: Any) -> bool:
    """For `opens`: each dataclass is a leaf."""
    return False


def tree_flatten(tree: Any, opens: Opens | None = None) -> tuple[list[Any], Any]:
    """The leaves of a tree, and its structure. None is a container with no leaves.

    A dataclass's text, its functions and its fields with `metadata={"static": True}` are kept in the structure.
    Given `opens`, only the dataclasses that it accepts are containers, and all their fields are children.
    """
    if not (isinstance(tree, _CONTAINERS) or hasattr(type(tree), "__dataclass_fields__")):
        return [tree], ...
    leaves: list[Any] = []
    return leaves, _visit(tree, leaves, opens, 0)


def _visit(item: Any, leaves: list[Any], opens: Opens | None, depth: int) -> Any:
    """`depth` counts the dataclasses around it."""
    kind = type(item)
    if kind is list or kind is tuple or (issubclass(kind, tuple) and hasattr(item, "_fields")):
        return TreeDef(kind, None, tuple([_visit(child, leaves, opens, depth) for child in item]))
    if kind is dict or kind is OrderedDict:
        return TreeDef(kind, tuple(item), tuple([_visit(child, leaves, opens, depth) for child in item.values()]))
    if item is None:
        return None
    names = fields_of(item) if hasattr(kind, "__dataclass_fields__") else None
    if names is not None and (opens is None or opens(item)):
        if depth == _DEEPEST:
            raise _NoTree
        static = {} if opens else {name: getattr(item, name) for name in names if _is_static(item, name)}
        keys, count = tuple([name for name in names if name not in static]), len(leaves)
        try:
            children = tuple([_visit(getattr(item, name), leaves, opens, depth + 1) for name in keys])
            return TreeDef(kind, keys, children, tuple(static.items()))
        except _NoTree:
            if depth:
                raise
            del leaves[count:]
    leaves.append(item)
    return ...


def _is_static(item: Any, name: str) -> bool:
    held = getattr(item, name)
    is_function = callable(held) and fields_of(held) is None
    return is_function or isinstance(held, str) or bool(item.__dataclass_fields__[name].metadata.get("static"))


def tree_unflatten(structure: Any, leaves: Iterable[Any]) -> Any:
    return next(iter(leaves)) if structure is ... else _build(structure, iter(leaves))


def _build(structure: Any, leaves: Iterator[Any]) -> Any:
    if structure is ...:
        return next(leaves)
    if structure is None:
        return None
    kind, keys, children, static = structure
    items = [_build(child, leaves) for child in children]
    if keys is None:
        return kind(items) if kind in (list, tuple) else kind._make(items)
    return kind(zip(keys, items)) if issubclass(kind, dict) else with_fields(kind, dict([*zip(keys, items), *static]))


def with_fields(kind: type, fields: dict[str, Any]) -> Any:
    """A dataclass that is made without `__post_init__`, whose checks and conversions are not meant for gradients."""
    made: Any = object.__new__(kind)
    for name, item in fields.items():
        object.__setattr__(made, name, item)
    return made


def tree_map(function: Callable[[Any], Any], tree: Any, opens: Opens | None = None) -> Any:
    leaves, structure = tree_flatten(tree, opens)
    return tree_unflatten(structure, map(function, leaves))


def paths(structure: Any, name: str) -> Iterator[str]:
    """The Python expression for each leaf of a tree called `name`."""
    if structure is ...:
        yield name
    elif structure is not None:
        for key, child in zip(structure.keys or range(len(structure.children)), structure.children):
            yield from paths(child, f"{name}.{key}" if structure.has_fields else f"{name}[{key!r}]")
