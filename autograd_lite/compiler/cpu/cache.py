"""Keeps object code, in memory and on disk, so that LLVM need not compile the same module again.

An entry is named by a hash of all that went into it, so it cannot be stale. Its file holds a checksum and then the
code. Whatever goes wrong with a file or the folder, the module is simply compiled.
"""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_MOST_BYTES_IN_MEMORY = 16 << 20
_MOST_BYTES_ON_DISK = 128 << 20
_MOST_FILES = 2000  # each write lists them all
_SUFFIX = ".jit"  # no other file is ever deleted
_CHECKSUM_BYTES = 32

_recent: dict[str, bytes] = {}  # the least recently used comes first; jit's lock guards it


def cached(inputs: str, compile_module: Callable[[], bytes]) -> bytes:
    """What `compile_module` returns, which must depend on nothing but `inputs`."""
    key = hashlib.sha256(inputs.encode()).hexdigest()
    code = _recent.pop(key, None)
    if code is None:
        folder = _private_folder()
        code = _read(folder, key) if folder else None
        if code is None:
            code = compile_module()
            if folder:
                _write(folder, key, code)
    _recent[key] = code
    excess = sum(map(len, _recent.values())) - _MOST_BYTES_IN_MEMORY
    while excess > 0:
        excess -= len(_recent.pop(next(iter(_recent))))
    return code


def _private_folder() -> Path | None:
    """Where the entries are, unless the cache is off or there is no safe place for it."""
    chosen = os.environ.get("AUTOGRAD_LITE_CACHE")
    if chosen == "":
        return None
    with suppress(OSError, ImportError, RuntimeError):  # pathlib raises the last for a user who has no home
        if chosen is None:
            import platformdirs

            chosen = platformdirs.user_cache_dir("autograd_lite", appauthor=False)
        # A folder of our own inside the chosen one, which may hold other files or be shared.
        folder = Path(chosen).expanduser() / "machine-code"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(folder.stat()):
            return folder
    return None


def _is_private(status: os.stat_result) -> bool:
    """Whoever can write an entry can run code as this user. Windows has no such modes to check."""
    return not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()  # with the key, so that a file under a wrong name fails too


def _read(folder: Path, key: str) -> bytes | None:
    path = folder / (key + _SUFFIX)
    with suppress(OSError), path.open("rb") as file:
        if _is_private(os.fstat(file.fileno())):
            checksum, code = file.read(_CHECKSUM_BYTES), file.read()
            if checksum == _checksum(key, code):
                with suppress(OSError):  # a read-only cache still serves
                    os.utime(path)
                return code
    return None


def _write(folder: Path, key: str, code: bytes) -> None:
    """Other processes see the whole entry or none, since it gets its name only once it is written."""
    if _CHECKSUM_BYTES + len(code) > _MOST_BYTES_ON_DISK:
        return
    with suppress(OSError):
        # If this process is killed, the suffix lets the unfinished file be evicted like any other.
        descriptor, unfinished = tempfile.mkstemp(_SUFFIX, dir=folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, code) + code)
            os.replace(unfinished, folder / (key + _SUFFIX))
        except OSError:
            os.unlink(unfinished)
        _evict(folder)


def _evict(folder: Path) -> None:
    """Delete the least recently used entries that are over the limits. Another process may be doing the same."""
    entries = []
    for entry in list(os.scandir(folder)):
        if entry.name.endswith(_SUFFIX):
            with suppress(OSError):
                entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    total = 0
    for count, (_, size, path) in enumerate(sorted(entries, reverse=True), 1):
        total += size
        if total > _MOST_BYTES_ON_DISK or count > _MOST_FILES:
            with suppress(OSError):
                os.unlink(path)
