"""Reads and writes safetensors files: all or nothing, and with the cause if a file is refused."""

from __future__ import annotations

import json
import os
import shutil
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

Tensors = dict[str, np.ndarray]

_LENGTH_BYTES = 8  # a file starts with the length of its JSON header
_DTYPES = {f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "FIU" for bits in (8, 16, 32, 64)} | {"BOOL": "?"}
_FROM_PYTORCH = "In PyTorch, write it with safetensors.torch.save_model(model, path)."
_OTHER_FORMATS = {
    b"PK\x03\x04": f"a zip archive, as torch.save and np.savez write. {_FROM_PYTORCH}",
    b"\x80": f"a pickle, which could run any code and so is never loaded. {_FROM_PYTORCH}",
    b"\x93NUMPY": "a NumPy array. Read it with np.load, and pass it to model.load_state_dict.",
    b"\x89HDF": "an HDF5 file. Read its arrays with h5py, and pass them to model.load_state_dict.",
    b"\x1f\x8b": "compressed with gzip. Decompress it first.",
    b"version h": "a Git LFS pointer. Fetch the file with `git lfs pull`.",
}


def write_tensors(path: Path, tensors: Mapping[str, np.ndarray], metadata: dict[str, str]) -> None:
    """Whenever this stops, `path` holds either what it held before or all of the new file."""
    from safetensors.numpy import save

    path = path.expanduser().resolve()  # a link goes on pointing to its file
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a regular file. Give the name of a file, such as model.safetensors.")
    if path.exists() and not os.access(path, os.W_OK):  # renaming would replace it all the same
        raise PermissionError(f"{path} is read-only. Save under another name, or make it writable.")
    contents = save(dict(tensors), metadata)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError as error:
        error.add_note(f"{path} was not written. Any file of that name is as it was.")
        raise
    finally:
        draft.unlink(missing_ok=True)
    with suppress(OSError):  # not every system can sync a folder; the rename then reaches the disk a little later
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def read_tensors(path: Path) -> tuple[Tensors, dict[str, str]]:
    """The arrays and the metadata. A ValueError's message goes on from the file's name."""
    from safetensors import SafetensorError, deserialize

    with path.expanduser().open("rb") as file:
        start = file.read(_LENGTH_BYTES + 1)
        if start[_LENGTH_BYTES:] != b"{":
            raise ValueError(_what_it_is(start))
        contents = start + file.read()
    header_end = _LENGTH_BYTES + int.from_bytes(start[:_LENGTH_BYTES], "little")
    try:
        entries = deserialize(contents)  # type: ignore[no-untyped-call, unused-ignore]
    except SafetensorError as error:
        raise ValueError(_damage(contents, header_end, error)) from None
    metadata = json.loads(contents[_LENGTH_BYTES:header_end]).get("__metadata__") or {}
    return {name: _array(name, **entry) for name, entry in entries}, metadata


def _what_it_is(start: bytes) -> str:
    if len(start) <= _LENGTH_BYTES:
        return f"is truncated: it has {len(start)} bytes. Copy or save it again." if start else "is empty."
    known = [name for signature, name in _OTHER_FORMATS.items() if start.startswith(signature)]
    return f"is not a safetensors file but {known[0]}" if known else "is not a safetensors file. nn.save writes those."


def _damage(contents: bytes, header_end: int, error: Exception) -> str:
    size = header_end
    with suppress(ValueError, TypeError, LookupError, AttributeError):
        header = json.loads(contents[_LENGTH_BYTES:header_end])
        size += max(entry["data_offsets"][1] for name, entry in header.items() if name != "__metadata__")
    if len(contents) < size < 1 << 48:
        return f"is truncated: it has {len(contents):,} bytes, and needs at least {size:,}. Copy or save it again."
    return f"is damaged, or not a safetensors file ({error}). Copy or save it again."


def _array(name: str, dtype: str, shape: list[int], data: Any) -> np.ndarray:
    if dtype == "BF16":  # the leading half of a float32
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
    if dtype not in _DTYPES:
        raise ValueError(f"holds {name} as {dtype}, which NumPy lacks. Convert it to float32 before saving it.")
    return np.frombuffer(data, _DTYPES[dtype]).reshape(shape)
