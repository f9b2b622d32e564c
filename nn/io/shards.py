"""Weights in several safetensors files, with the `*.safetensors.index.json` that says which file has each."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from ..module import Module
from ..state import IncompatibleKeys, listed, match_state, numbers_of, overwrite
from .files import TensorFile

_INDEX = "*.safetensors.index*.json"  # a variant's name may come before .json, as in .index.fp16.json


def file_to_load(path: Path) -> Path:
    """The path itself; or for a folder, its index, or else its one safetensors file."""
    if not path.is_dir():
        return path
    for pattern in (_INDEX, "*.safetensors"):
        found = sorted(each.name for each in path.glob(pattern) if not each.name.startswith("."))
        if len(found) == 1:
            return path / found[0]
        if found:
            advice = "" if pattern == _INDEX else " If they are shards, fetch their .safetensors.index.json too."
            raise ValueError(f"is a folder with {listed(found)}. Name the one to load.{advice}")
    raise FileNotFoundError(f"The folder {path} has no .safetensors file, and no .safetensors.index.json.")


def is_index(path: Path) -> bool:
    """`nn.save` takes any name. But its files start with a length in eight bytes, which no JSON looks like."""
    with path.open("rb") as file:
        return path.suffix.lower() == ".json" and file.read(9)[4:] != b"\0\0\0\0{"


def read_index(index: Path) -> dict[str, TensorFile]:
    """The shard of each tensor. A ValueError's message goes on from the index's name."""
    names = _weight_map(index)
    # Only the names are judged. Links are followed, since Hugging Face's cache is a folder of them.
    places = {name: PureWindowsPath(name) for name in names.values()}  # which knows both kinds of slash, and drives
    if outside := [repr(name) for name, place in places.items() if place.anchor or ".." in place.parts]:
        raise ValueError(f"names {listed(outside)}, outside its folder. Put the shards beside it, and name them so.")
    paths = {name: index.parent.joinpath(*place.parts) for name, place in places.items()}
    if missing := [repr(name) for name, path in paths.items() if not path.is_file()]:
        raise FileNotFoundError(
            f"{index} names the shard {listed(missing)}, which its folder lacks. Fetch all of them."
        )
    shards = {}
    for name, path in paths.items():
        try:
            shards[name] = TensorFile(path)
        except ValueError as error:
            raise ValueError(f"names the shard {name}, which {error}") from None
    if absent := [f"{key} in {name}" for key, name in names.items() if key not in shards[name].shapes]:
        raise ValueError(f"puts {listed(absent)}, which has no such tensor. Fetch the index and its shards together.")
    return {key: shards[name] for key, name in names.items()}


def _weight_map(index: Path) -> dict[str, str]:
    try:
        contents = json.loads(index.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"is not valid JSON ({error}). Copy or fetch it again.") from None
    names = contents.get("weight_map") if isinstance(contents, dict) else None
    if not (names and isinstance(names, dict) and all(isinstance(each, str) for each in names.values())):
        raise ValueError('is no index of shards, which has a "weight_map" from the name of each tensor to its file.')
    return names


def prepare_to_load_shards(
    model: Module, shards: Mapping[str, TensorFile], strict: bool
) -> tuple[Callable[[], None], IncompatibleKeys]:
    """As `Module.prepare_to_load`, but with one tensor in memory at a time. So one that needs a check is read twice."""
    targets = {key: entry.held for key, entry in model._persistent().items()}
    blanks = {
        key: np.broadcast_to(np.zeros((), targets[key].dtype if key in targets else bool), shard.shapes[key])
        for key, shard in shards.items()
    }
    _, keys = match_state(targets, blanks, strict)  # the names and shapes
    names_of: dict[int, list[str]] = {}  # a shared weight has several
    for key, target in targets.items():
        if key in shards:
            names_of.setdefault(id(target), []).append(key)

    def read(names: list[str]) -> tuple[Any, np.ndarray]:
        (pair,), _ = match_state({key: targets[key] for key in names}, {key: shards[key][key] for key in names}, True)
        return pair

    for key, *others in names_of.values():
        if others or not np.can_cast(shards[key].dtypes[key], targets[key].dtype):
            read([key, *others])

    def load_one(key: str) -> None:
        target, numbers = read([key])
        overwrite(numbers_of(target) if target.ndim else target, numbers)

    def load() -> None:
        for key, *_ in names_of.values():
            load_one(key)

    return load, keys
