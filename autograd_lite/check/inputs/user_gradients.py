"""Matches what a hand-written `grad` returns with the inputs and the intermediate results that it speaks of."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ...engine.internal.access import numbers_of
from ...engine.value import Value
from .calls import Function, is_module, named_parameters, positional_names

_SEQUENCES = (list, tuple)
_DECORATED = re.compile(r"(?:d(?:L|J|C|E|loss)_?d|d_|d|grad_|grad|g_|nabla_)(.+)|(.+?)_?(?:grad|bar)")
_UPSTREAM = re.compile(r"g|dout|dy|d_?out(put)?|(grad|g)_?(out(put)?|y)|upstream.*|cotangent")


def numbers(x: Any) -> np.ndarray:
    if isinstance(x, _SEQUENCES):
        return np.array([numbers(each) for each in x])
    array = np.array(numbers_of(x) if isinstance(x, Value) else x)
    if array.dtype == np.object_ and all(isinstance(each, (Value, int, float)) for each in array.flat):
        return numbers(array.tolist())
    if array.dtype.kind not in "fiub":
        kind = type(x).__name__ if array.dtype == np.object_ else array.dtype.name
        raise (ValueError if array.dtype.kind == "c" else TypeError)(f"gradcheck needs real numbers, but got {kind}.")
    return array


def meant_by(key: str, names: Container[str]) -> str | None:
    """The name that a key such as "z", "dz" or "grad_z" stands for."""
    bare = _DECORATED.fullmatch(key)
    return next((name for name in (key, *(bare.groups() if bare else ())) if name and name in names), None)


def upstream_place(grad: Function, f_names: list[str], count: int) -> int | None:
    """Where `grad` takes the gradient of the output, if it has one more parameter than there are inputs."""
    names = positional_names(grad, required=True)
    if len(names) != count + 1:
        return None
    return 0 if names[1:] == f_names or (_UPSTREAM.fullmatch(names[0]) and names[:-1] != f_names) else count


def _children(path: str, tree: Any) -> dict[Any, tuple[str, Any]] | None:
    if isinstance(tree, dict):
        return {key: (f"{path}[{key!r}]", child) for key, child in tree.items()}
    if isinstance(tree, _SEQUENCES):
        return {place: (f"{path}[{place}]", child) for place, child in enumerate(tree)}
    return {name: (name, each) for name, each in named_parameters(tree)} if is_module(tree) else None


def _pairs(path: str, tree: Any, claim: Any) -> Iterator[tuple[str, Any]]:
    """Each leaf's path, with the part of the claim that stands in the same place."""
    children = _children(path, tree)
    if claim is None or tree is None:
        return
    if children is None:
        yield path, claim
    elif isinstance(claim, Mapping):
        for key, part in claim.items():
            name = key if key in children else meant_by(str(key), children)
            if name is None:
                raise ValueError(f"grad= returned a gradient for {key!r}, but {path} has no such entry.")
            yield from _pairs(*children[name], part)
    elif np.iterable(claim) and len(list(claim)) == len(children):
        for child, part in zip(children.values(), claim):
            yield from _pairs(*child, part)
    else:
        raise ValueError(f"{path} has {len(children)} parts, so grad= must return as many for it, nested alike.")


def _fits(tree: Any, claim: Any) -> bool:
    """Whether a claim has the form of this one input, and so is not a list with one part for each input."""
    children = _children("", tree)
    if not isinstance(claim, _SEQUENCES):
        return children is None or claim is None or np.iterable(claim)
    if children is not None:
        is_alike = len(claim) == len(children) and not isinstance(tree, dict)
        return is_alike and all(_fits(child, part) for (_, child), part in zip(children.values(), claim))
    with suppress(TypeError, ValueError):  # it is ragged
        return bool(numbers(claim).shape == np.shape(tree))
    return False


def by_path(claim: Any, inputs: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The claimed gradients of the inputs by path, and those under other names, which are of intermediates."""
    first = next(iter(inputs.values()))
    if isinstance(claim, Mapping) and all(isinstance(key, str) for key in claim):
        return _by_name(claim, inputs)
    are_scalars = len(inputs) > 1 and all(isinstance(each, (int, float, np.generic)) for each in inputs.values())
    if are_scalars and isinstance(claim, np.ndarray) and claim.shape[-1:] == (len(inputs),):
        claim = tuple(np.moveaxis(claim, -1, 0))
    if isinstance(claim, _SEQUENCES) and not _fits(first, claim):
        if len(claim) == 2 and isinstance(claim[1], Mapping) and not isinstance([*inputs.values(), 0][1], Mapping):
            return by_path(claim[0], inputs)[0], dict(claim[1])
        if len(claim) <= len(inputs):
            return dict(pair for each, part in zip(inputs.items(), claim) for pair in _pairs(*each, part)), {}
        if isinstance(claim, tuple) and len(inputs) > 1:
            raise ValueError(f"grad= returned {len(claim)} gradients, but f has only {len(inputs)} inputs.")
    return dict(_pairs(next(iter(inputs)), first, claim)), {}


def _by_name(claim: Mapping[str, Any], inputs: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    known = {name: (name, tree) for name, tree in inputs.items()}
    for name, tree in inputs.items():
        known = (_children(name, tree) or {}) | known
    found, others = dict[str, Any](), dict[str, Any]()
    for key, part in claim.items():
        if (meant := meant_by(key, known)) is None:
            others[key] = part
        else:
            found.update(_pairs(*known[meant], part))
    return found, others
