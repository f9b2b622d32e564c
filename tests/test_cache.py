"""The cache of machine code: what it serves, and that nothing wrong with it costs more than a compilation."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite.compiler.cpu import cache

posix_only = pytest.mark.skipif(not hasattr(os, "geteuid"), reason="Windows has no file modes")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOGRAD_LITE_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "_recent", {})
    return tmp_path / "machine-code"


def compiles(name, size=100):
    """Whether a new process would have to compile this module. Either way it must get the right code."""
    cache._recent.clear()
    code, made = name.encode() * size, []
    assert cache.cached(name, lambda: made.append(name) or code) == code
    return bool(made)


# It has constants, a table of scalar steps, a call of NumPy, a function of the C library and a kernel for the threads.
PROGRAM = """
import sys, numpy as np, llvmlite.binding as llvm, autograd_lite as ag
compiled, emit = [], llvm.TargetMachine.emit_object
llvm.TargetMachine.emit_object = lambda *args: compiled.append(1) or emit(*args)
random = np.random.default_rng(int(sys.argv[1]))
weights, x = random.normal(size=500), random.normal(size=(500, 500))
def f(x):
    total = x[0, 0]
    for i in range(40):
        total = np.sin(total) * x[1, i]
    return np.tanh(x * weights * 2), total, np.sort(x[2]) + np.arange(500.0)
fast = ag.jit(f)
for x in (x, x + 1):
    for ours, numpys in zip(fast(x), f(x)):
        np.testing.assert_allclose(ours, numpys, rtol=1e-9)
print(len(compiled))
"""


def test_a_new_process_compiles_nothing_and_uses_its_own_numbers(folder):
    pytest.importorskip("llvmlite")

    def compilations(seed):
        environment = os.environ | {"PYTHONPATH": os.path.dirname(ag.__path__[0]), "PYTHONHASHSEED": seed}
        return int(subprocess.check_output([sys.executable, "-W", "error", "-c", PROGRAM, seed], env=environment))

    assert compilations("1") == len(list(folder.iterdir())) >= 2
    assert compilations("2") == 0


def test_functions_that_share_their_code_keep_their_own_constants(folder, jit_calls):
    pytest.importorskip("llvmlite")
    x, first, second = np.ones(5), ag.jit(lambda x: x * np.arange(5.0)), ag.jit(lambda x: x * np.arange(5.0, 10.0))
    first(x)
    entries = set(folder.iterdir())
    np.testing.assert_array_equal([second(x), first(x), second(x)], [range(5, 10), range(5), range(5, 10)])
    assert set(folder.iterdir()) == entries and jit_calls == {"compiled": 4}


def test_each_input_of_the_compiler_is_in_the_key(folder, monkeypatch):
    llvm = pytest.importorskip("autograd_lite.compiler.cpu.llvm")
    host, text = llvm.host(), "define void @f() { ret void }"
    others = [(host, text + "\n", 2), (host, text, 0), (host._replace(features=host.features + ","), text, 2)]
    for inputs in [(host, text, 2), (host, text, 2), (llvm.Target("", host.features), text, 2), *others]:
        llvm._object_code(*inputs)
    monkeypatch.setattr(llvm.llvm, "llvm_version_info", (*llvm.llvm.llvm_version_info, 1))
    llvm._object_code(host, text, 2)
    assert len(list(folder.iterdir())) == 6


@pytest.mark.parametrize(
    "damage",
    [lambda x: b"", lambda x: x[:10], lambda x: x[:32], lambda x: x[:-1], lambda x: x[:-1] + b"?", lambda x: x + b"\0"],
)
def test_a_damaged_entry_is_replaced(folder, damage):
    assert compiles("a") and not compiles("a")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert compiles("a") and not compiles("a")


def test_an_entry_under_another_name_is_not_used(folder):
    compiles("a"), compiles("b")
    first, second = folder.iterdir()
    first.replace(second)
    assert compiles("a") and compiles("b")


@posix_only
def test_it_is_private_whatever_the_umask(folder):
    umask = os.umask(0)
    try:
        compiles("a")
    finally:
        os.umask(umask)
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600]


@posix_only
@pytest.mark.parametrize("mode", [0o720, 0o702])
def test_nothing_that_others_can_write_is_used(folder, mode):
    compiles("a")
    next(folder.iterdir()).chmod(mode)
    assert compiles("a") and not compiles("a")
    folder.chmod(mode)
    assert compiles("a") and compiles("b") and len(list(folder.iterdir())) == 1


@posix_only
def test_the_folder_of_another_user_is_not_used(folder, monkeypatch):
    compiles("a")
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert compiles("a")


def test_a_file_in_the_place_of_the_folder(folder):
    folder.write_text("mine")
    assert compiles("a") and compiles("a") and folder.read_text() == "mine"


@pytest.mark.parametrize(("owner", "name"), [(cache.tempfile, "mkstemp"), (os, "replace")])
def test_a_failed_write_leaves_nothing(folder, monkeypatch, owner, name):
    def refuse(*args, **kwargs):
        raise OSError("No space left on device")

    monkeypatch.setattr(owner, name, refuse)
    assert compiles("a") and not list(folder.iterdir())


@pytest.mark.parametrize(("limit", "room_for_three"), [("_MOST_FILES", 3), ("_MOST_BYTES_ON_DISK", 400)])
def test_the_least_recently_used_entry_is_evicted(folder, monkeypatch, limit, room_for_three):
    monkeypatch.setattr(cache, limit, room_for_three)
    for name in "abcad":
        compiles(name)
        for entry in folder.iterdir():  # a minute passes
            os.utime(entry, (0, entry.stat().st_mtime - 60))
        (folder / "notes.txt").touch()
    assert [compiles(name) for name in "acdb"] == [False, False, False, True]
    assert (folder / "notes.txt").exists() and len(list(folder.iterdir())) == 4


def test_an_entry_too_large_to_keep_evicts_nothing(folder, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES_ON_DISK", 400)
    assert compiles("a") and compiles("b", 1000) and compiles("b", 1000) and not compiles("a")


def test_writers_and_evictions_side_by_side(folder, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_FILES", 4)
    folder.mkdir(mode=0o700)

    def write_and_read(number):
        key = str(number % 6)
        cache._write(folder, key, key.encode() * 100_000)
        return cache._read(folder, key) in (None, key.encode() * 100_000)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(write_and_read, range(100)))
    assert compiles("a") and len(list(folder.iterdir())) <= 4


def test_where_it_is_kept(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name, **_: str(tmp_path / "default" / name))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AUTOGRAD_LITE_CACHE", "")
    assert compiles("a") and compiles("a") and not list(tmp_path.iterdir())
    monkeypatch.delenv("AUTOGRAD_LITE_CACHE")
    assert compiles("a") and not compiles("a")
    assert [path.parent for path in Path().rglob("*.jit")] == [Path("default/autograd_lite/machine-code")]


def test_recent_code_stays_in_memory_up_to_a_limit(folder, monkeypatch):
    monkeypatch.setenv("AUTOGRAD_LITE_CACHE", "")
    monkeypatch.setattr(cache, "_MOST_BYTES_IN_MEMORY", 200)
    made = []
    for name in "abacab":
        cache.cached(name, lambda name=name: made.append(name) or bytes(100))
    assert made == list("abcb")
