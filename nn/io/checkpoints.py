"""Checkpoints: one safetensors file, in the format that docs/checkpoints.md sets out."""

from __future__ import annotations

import copy
import json
import os
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import autograd_lite as ag

from ..interrupts import deferred_interrupt
from ..layers.dropouts import SHARED_STREAM
from ..module import Module
from ..optim.optimizer import Optimizer
from ..optim.schedules import LRScheduler
from ..state import converted, overwrite
from .files import Tensors, read_tensors, write_tensors

VERSION = 1
_VERSION, _STATE, _CHECKSUM = "autograd_lite.version", "autograd_lite.state", "autograd_lite.crc32"
_OPTIMIZER = "optimizer/"

Load = Callable[[], None]  # one change that has been checked, and is made only once all the others have been too


class Loaded(NamedTuple):
    """What `nn.load` returns."""

    extra: Any
    missing_keys: list[str]
    unexpected_keys: list[str]


def save(
    path: str | os.PathLike[str],
    model: Module,
    optimizer: Optimizer | None = None,
    *,
    scheduler: LRScheduler | None = None,
    rng: np.random.Generator | ag.RandomStream | None = None,
    extra: Any = None,
) -> None:
    """Write a model's weights, buffers and random streams, and whatever else is given, to one safetensors file.

    The file is replaced all at once, or not at all. `extra` is anything that JSON holds, such as the epoch.
    Without an optimizer, the file is a plain state_dict that PyTorch can load.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     nn.save(f"{folder}/model.safetensors", nn.Linear(2, 1), extra={"epoch": 3})
    ...     nn.load(f"{folder}/model.safetensors", nn.Linear(2, 1)).extra
    {'epoch': 3}
    """
    _check_arguments(path, model, optimizer, scheduler, rng)
    tensors = model.state_dict()
    if clashes := [key for key in tensors if key.startswith(_OPTIMIZER) or key == "__metadata__"]:
        raise ValueError(f"The file format keeps the name {clashes[0]!r} for itself. Rename that part of the model.")
    state = {"streams": {name: _position(stream) for name, stream in model.named_streams()}, "extra": extra}
    if optimizer is not None:
        state["optimizer"] = _optimizer_record(optimizer, model, tensors)
        state["shared_stream"] = _position(SHARED_STREAM)
    if scheduler is not None:
        state["scheduler"] = {"type": type(scheduler).__name__, "state": scheduler.state_dict()}
    if rng is not None:
        state["rng"] = _position(rng)
    text = json.dumps(state, default=_as_json)
    write_tensors(Path(path), tensors, {_VERSION: str(VERSION), _STATE: text, _CHECKSUM: _checksum(text, tensors)})


def load(
    path: str | os.PathLike[str],
    model: Module,
    optimizer: Optimizer | None = None,
    *,
    scheduler: LRScheduler | None = None,
    rng: np.random.Generator | ag.RandomStream | None = None,
    strict: bool = True,
) -> Loaded:
    """Restore what is given from a checkpoint, or a model from a plain safetensors state_dict, such as PyTorch's.

    All is checked before anything changes, and a ValueError says why a file is refused. With `strict=False`, keys
    that only the file or only the model has are skipped. Returns `extra`, `missing_keys` and `unexpected_keys`.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     nn.save(f"{folder}/model.safetensors", nn.Linear(2, 1, bias=False))
    ...     nn.load(f"{folder}/model.safetensors", nn.Linear(2, 1), strict=False).missing_keys
    ['bias']
    """
    _check_arguments(path, model, optimizer, scheduler, rng)
    try:
        tensors, metadata = read_tensors(Path(path))
        state = _verified_state(tensors, metadata)
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)} {error}") from None

    try:
        weights = {key: each for key, each in tensors.items() if not (state and key.startswith(_OPTIMIZER))}
        load_weights, keys = model.prepare_to_load(weights, strict)
        streams = state.get("streams", {})
        loads = [load_weights]
        loads += [_mover(each, streams[name]) for name, each in model.named_streams() if name in streams]
        if optimizer is not None:
            loads += _optimizer_loads(optimizer, _section(state, "optimizer", optimizer), model, tensors)
            loads.append(_mover(SHARED_STREAM, state["shared_stream"]))
        if scheduler is not None:
            loads.append(scheduler.prepare_to_load(_section(state, "scheduler", scheduler)["state"]))
        if rng is not None:
            loads.append(_mover(rng, _section(state, "rng")))
    except ValueError as error:
        raise ValueError(f"Nothing was loaded from {os.fspath(path)}. {error}") from None

    with deferred_interrupt() as pressed:
        for each in loads:
            each()
    if pressed:
        raise KeyboardInterrupt
    return Loaded(state.get("extra"), *keys)


def _check_arguments(path: Any, model: Any, optimizer: Any, scheduler: Any, rng: Any) -> None:
    if not isinstance(path, (str, os.PathLike)) or not isinstance(model, Module):
        given = f"{type(path).__name__} and {type(model).__name__}"
        raise TypeError(f"The first arguments must be a path and then an nn.Module, not {given}.")
    if not isinstance(optimizer, Optimizer | None) or not isinstance(scheduler, LRScheduler | None):
        raise TypeError("optimizer must be an nn.Optimizer, and scheduler an nn.LRScheduler.")
    if not isinstance(rng, np.random.Generator | ag.RandomStream | None):
        raise TypeError(f"rng must be the generator that the run draws from, np.random.default_rng(seed), not {rng!r}.")
    if scheduler is not None and scheduler.optimizer is not optimizer:
        raise ValueError("A schedule's present rates are in its optimizer. Pass that too.")


def _as_json(item: Any) -> Any:
    if isinstance(item, (np.ndarray, np.generic, ag.Value)):
        return np.asarray(item.data if isinstance(item, ag.Value) else item).tolist()
    raise TypeError(f"A checkpoint holds numbers, strings, lists and dicts, not a {type(item).__name__}. Convert it.")


def _checksum(text: str, tensors: Tensors) -> str:
    crc = zlib.crc32(text.encode())
    for name, array in sorted(tensors.items()):
        crc = zlib.crc32(f"{name}:{array.dtype.name}:{','.join(map(str, array.shape))}:".encode(), crc)
        crc = zlib.crc32(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data, crc)
    return f"{crc:08x}"


def _verified_state(tensors: Tensors, metadata: Mapping[str, str]) -> dict[str, Any]:
    """All that is not an array. It is empty for a plain state_dict."""
    if not metadata.keys() & {_VERSION, _STATE, _CHECKSUM}:
        return {}
    if metadata.get(_VERSION, str(VERSION)) != str(VERSION):
        raise ValueError(
            f"has format version {metadata[_VERSION]}, and this autograd_lite reads version {VERSION}. Upgrade it."
        )
    if _VERSION not in metadata or metadata.get(_CHECKSUM) != _checksum(metadata.get(_STATE, ""), tensors):
        raise ValueError("is damaged or was edited: its checksum does not match. Copy or save it again.")
    state: dict[str, Any] = json.loads(metadata[_STATE])
    return state


def _section(state: Mapping[str, Any], name: str, owner: Any = None) -> Any:
    if name not in state:
        raise ValueError(f"It was saved with no {name}. Leave that argument out, to load the rest.")
    if owner is not None and (saved := state[name]["type"]) != type(owner).__name__:
        raise ValueError(f"Its {name} is {saved}, not {type(owner).__name__}. Pass one of that kind, or none.")
    return state[name]


def _position(source: Any) -> Any:
    return int(source.data) if isinstance(source, ag.RandomStream) else source.bit_generator.state


def _mover(source: Any, position: Any) -> Load:
    """Puts a random generator at a saved position. That is tried on a copy first."""

    def move(source: Any) -> None:
        if isinstance(source, ag.RandomStream):
            source.data = float(position)
        else:
            source.bit_generator.state = position

    try:
        move(copy.deepcopy(source))
    except (TypeError, ValueError):
        raise ValueError(
            "It holds the state of another kind of random generator. Use the kind that was saved."
        ) from None
    return lambda: move(source)


def _paths(optimizer: Optimizer, model: Module) -> list[str | None]:
    paths: dict[ag.Value, str] = {parameter: path for path, parameter in model.named_parameters()}
    return [paths.get(parameter) for parameter in optimizer.params]


def _optimizer_record(optimizer: Optimizer, model: Module, tensors: Tensors) -> dict[str, Any]:
    """Adds the optimizer's arrays to `tensors`, and returns the rest."""
    saved, paths = optimizer.state_dict(), _paths(optimizer, model)
    steps = []
    for number, (parameter, path) in enumerate(zip(optimizer.params, paths)):
        arrays = saved["state"].get(number, {})
        steps.append(int(arrays.pop("step", 0)))
        if path is None:  # it is trained, but the model does not hold it
            arrays["value"] = parameter.data
        tensors |= {f"{_OPTIMIZER}{number}/{name}": np.array(array, order="C") for name, array in arrays.items()}
    return {"type": type(optimizer).__name__, "paths": paths, "steps": steps, "param_groups": saved["param_groups"]}


def _optimizer_loads(optimizer: Optimizer, record: Mapping[str, Any], model: Module, tensors: Tensors) -> list[Load]:
    for theirs, ours in zip(record["paths"], paths := _paths(optimizer, model)):
        if theirs != ours:
            theirs, ours = (path or "a parameter outside the model" for path in (theirs, ours))
            raise ValueError(
                f"Its optimizer has {theirs} where this one has {ours}. "
                "Make the optimizer from this model's parameters, in the order in which they were saved."
            )
    states: dict[int, dict[str, Any]] = {number: {"step": step} for number, step in enumerate(record["steps"])}
    for key, array in tensors.items():
        if key.startswith(_OPTIMIZER):
            _, number, name = key.split("/", 2)
            states[int(number)][name] = array
    stepped = {number: state for number, state in states.items() if state["step"]}
    loads = [optimizer.prepare_to_load({"state": stepped, "param_groups": record["param_groups"]})]
    for place, (parameter, path) in enumerate(zip(optimizer.params, paths)):
        if path is None:  # the model does not hold it, so its numbers were saved with the optimizer
            numbers = converted(f"Parameter {place}", states[place]["value"], parameter.shape, parameter.dtype)
            loads.append(partial(overwrite, parameter, numbers))
    return loads
