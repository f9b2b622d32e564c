"""Nested lists, tuples and dicts, taken apart and put together again."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

_CONTAINERS = (list, tuple, dict, type(None))


class TreeDef(NamedTuple):
    """A container with its leaves taken out. A child that is `...` stands for a leaf."""

    kind: type
    keys: tuple[Any, ...] | None
    children: tuple[Any, ...]


def tree_flatten(tree: Any) -> tuple[list[Any], Any]:
    """The leaves of a tree, and its hashable structure. None is a container with no leaves."""
    if not isinstance(tree, _CONTAINERS):
        return [tree], ...
    leaves: list[Any] = []
    return leaves, _visit(tree, leaves)


def _visit(item: Any, leaves: list[Any]) -> Any:
    kind = type(item)
    if kind is list or kind is tuple or (issubclass(kind, tuple) and hasattr(item, "_fields")):
        return TreeDef(kind, None, tuple([_visit(child, leaves) for child in item]))
    if kind is dict or kind is OrderedDict:
        return TreeDef(kind, tuple(item), tuple([_visit(child, leaves) for child in item.values()]))
    if item is None:
        return None
    leaves.append(item)
    return ...


def tree_unflatten(structure: Any, leaves: Iterable[Any]) -> Any:
    return next(iter(leaves)) if structure is ... else _build(structure, iter(leaves))


def _build(structure: Any, leaves: Iterator[Any]) -> Any:
    if structure is ...:
        return next(leaves)
    if structure is None:
        return None
    kind, keys, children = structure
    items = [_build(child, leaves) for child in children]
    if keys is not None:
        return kind(zip(keys, items))
    return kind(items) if kind in (list, tuple) else kind(*items)


def tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = tree_flatten(tree)
    return tree_unflatten(structure, map(function, leaves))


def paths(structure: Any, name: str) -> Iterator[str]:
    """The Python expression for each leaf of a tree called `name`."""
    if structure is ...:
        yield name
    elif structure is not None:
        for key, child in zip(structure.keys or range(len(structure.children)), structure.children):
            yield from paths(child, f"{name}[{key!r}]")
