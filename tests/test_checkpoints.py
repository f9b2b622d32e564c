"""Saving, resuming, and refusing files."""

import errno
import os
import pickle
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import autograd_lite as ag
import nn

from .oracles import assert_close
from .test_modules import X, Y, network, recordings, training_step

VERSION_1 = Path(__file__).with_name("checkpoint_version_1.safetensors")


class Run:
    """A model with buffers, dropout and a frozen parameter, and a trained parameter that it does not hold."""

    def __init__(self, seed, optimizer=nn.AdamW, dtype=np.float64):
        self.model, self.rng = network(seed).to(dtype), np.random.default_rng(seed)
        self.model[1].bias.requires_grad = False
        self.sharpness = nn.Parameter(1.0 + seed, dtype=dtype)
        self.optimizer = optimizer([{"params": self.model.parameters()}, {"params": self.sharpness}], lr=0.1)
        self.scheduler = nn.OneCycleLR(self.optimizer, 0.1, 12)

    def train(self, epochs, compile=False):
        sharpness = self.sharpness
        options = {"scheduler": self.scheduler, "rng": self.rng, "compile": compile, "progress": False}
        nn.fit(
            self.model, X, Y, lambda x, y: nn.cross_entropy(sharpness * x, y), epochs=epochs, batch_size=3, **options
        )
        return self

    def save(self, path):
        nn.save(path, self.model, self.optimizer, scheduler=self.scheduler, rng=self.rng, extra={"epoch": np.int64(2)})

    def load(self, path):
        return nn.load(path, self.model, self.optimizer, scheduler=self.scheduler, rng=self.rng)

    def everything(self):
        parts = self.model, self.optimizer, self.scheduler
        with np.printoptions(floatmode="unique"):
            streams = self.model[3].stream, self.rng.bit_generator.state
            return repr([[part.state_dict() for part in parts], self.sharpness.data, streams])


@pytest.fixture
def path(tmp_path):
    Run(0).train(2).save(tmp_path / "run.safetensors")
    return tmp_path / "run.safetensors"


@pytest.mark.parametrize(
    ("optimizer", "dtype", "compile"),
    [(nn.AdamW, "f", True), (nn.SGD, "d", True), (nn.RMSprop, "f", False), (nn.Adam, "d", False)],
)
def test_a_resumed_run_continues_bit_for_bit(tmp_path, optimizer, dtype, compile):
    whole, resumed = Run(0, optimizer, dtype).train(5, compile), Run(1, optimizer, dtype)
    Run(0, optimizer, dtype).train(2, compile).save(tmp_path / "run")
    assert resumed.load(tmp_path / "run").extra == {"epoch": 2}
    assert resumed.train(3, compile).everything() == whole.everything()


def test_heads_that_take_turns_compile_and_resume(tmp_path):
    def build():
        model = nn.ModuleList(nn.Linear(3, 3, dtype="f", rng=seed) for seed in range(4))
        optimizer = nn.Adam(model.parameters(), 0.1)

        @ag.jit
        def step(x, head):
            optimizer.zero_grad()
            nn.cross_entropy(model[head](np.tanh(model[0](x))), Y).backward()
            optimizer.step()

        return model, optimizer, lambda: [step(X.astype("f"), head) for head in (1, 2, 3, 1, 2, 3)]

    whole, resumed = build(), build()
    whole[2]()
    nn.save(tmp_path / "run", *whole[:2])
    nn.load(tmp_path / "run", *resumed[:2])
    whole[2](), resumed[2]()
    assert_close(whole[0].parameters(), resumed[0].parameters(), 0)


def test_loading_needs_no_new_recording(tmp_path):
    optimizer, step = training_step(model := network())
    step(X, Y)
    nn.save(tmp_path / "run", model, optimizer)
    expected = step(X, Y).item()
    nn.load(tmp_path / "run", model, optimizer)
    assert (step(X, Y).item(), recordings(step)) == (expected, 1)


def test_version_1_still_loads():
    """The file is `Run(0).train(2).save(path)`. It must never be written again."""
    run = Run(1)
    assert run.load(VERSION_1).extra == {"epoch": 2}
    assert (run.model.classes_, run.model.columns_) == (None, None)
    assert (run.scheduler.last_epoch, run.model[1].num_batches_tracked.data) == (4, 4)
    assert_close(run.model[0].weight, safetensors.numpy.load_file(VERSION_1)["0.weight"], 0)
    assert_close(run.train(2).sharpness, 0.8499450734, 1e-7)  # what the run that wrote it went on to


class Adversaries:
    def __init__(self, seed):
        self.models = {"maker": nn.MLP(3, [4, 3], rng=seed), "judge": network(seed)}
        maker, judge = (each.parameters() for each in self.models.values())
        self.optimizers = {"maker": nn.Adam(maker, 0.1), "judge": nn.SGD(judge, 0.1, momentum=0.9)}
        self.schedules = {name: nn.StepLR(each, 2, 0.5) for name, each in self.optimizers.items()}

    def train(self, steps):
        for _ in range(steps):
            for name, labels in (("maker", Y), ("judge", 1 - Y)):
                self.optimizers[name].zero_grad()
                nn.cross_entropy(self.models["judge"](self.models["maker"](X)), labels).backward()
                self.optimizers[name].step()
                self.schedules[name].step()
        return [list(each.state_dict().values()) for each in self.models.values()]


@pytest.mark.parametrize("gather", [dict, lambda named: list(named.values())])
def test_several_models_optimizers_and_schedules_resume(path, gather):
    first, resumed = Adversaries(0), Adversaries(1)
    first.train(3)
    nn.save(path, gather(first.models), gather(first.optimizers), scheduler=gather(first.schedules))
    nn.load(path, gather(resumed.models), gather(resumed.optimizers), scheduler=gather(resumed.schedules))
    assert_close(resumed.train(3), first.train(3), 0)

    swapped = dict(zip(resumed.optimizers, reversed(resumed.optimizers.values())))
    for optimizers, message in [(gather(swapped), "Adam, not SGD"), (swapped["judge"], "no optimizer, but optimizer/")]:
        with pytest.raises(ValueError, match=message):
            nn.load(path, gather(resumed.models), optimizers)


def test_only_a_file_that_an_older_reader_would_misread_has_version_2(path):
    def version(*arguments):
        nn.save(path, *arguments)
        with safetensors.safe_open(path, "numpy") as file:
            return file.metadata()["autograd_lite.version"]

    optimizer = nn.SGD((model := network()).parameters())
    assert (version(model, optimizer), version(model, [optimizer])) == ("1", "2")
    model.classes_ = np.array(["b", "a"])
    assert version(model) == "2"


def test_saving_makes_no_copy_and_loading_one(path):
    def extra_memory(use, *arguments):
        """In units of the model's size."""
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        use(path, model, *arguments)
        return (tracemalloc.get_traced_memory()[1] - before) / (1000 * 1000 * 8)

    nn.save(path, network()), nn.load(path, network())  # for what they import
    tracemalloc.start()
    try:
        optimizer = nn.Adam((model := nn.Linear(1000, 1000)).parameters())
        assert extra_memory(nn.save) < 0.4
        assert extra_memory(nn.load) < 1.2
        model(np.ones(1000)).sum().backward()
        optimizer.step()
        graph = model(np.ones(1000))  # it shares the weights
        assert extra_memory(nn.save, optimizer) < 0.4
    finally:
        tracemalloc.stop()
    nn.load(path, other := nn.Linear(1000, 1000))
    assert_close(other(np.ones(1000)), graph, 0)


def test_the_library_reads_arrays_of_every_kind_and_layout(path):
    arrays = {
        "flags": np.array([True, False, True]),
        "swapped": np.arange(5, dtype=">i2"),
        "empty": np.zeros((0, 2)),
        "scalar": np.array(2.5),
        "größe": np.arange(300_000.0).reshape(3, -1).T[::-1],
    }
    model = nn.Module()
    model.state_dict = lambda: dict(arrays)
    nn.save(path, model)
    np.testing.assert_equal(safetensors.numpy.load_file(path), arrays)


def test_weights_alone_are_a_plain_state_dict_both_ways(path):
    model, other = network(2), network(3)
    nn.load(path, model)
    nn.save(path, model)
    assert safetensors.numpy.load_file(path).keys() == model.state_dict().keys()
    safetensors.numpy.save_file(model.state_dict(), path, {"format": "pt"})
    assert nn.load(path, other) == (None, [], [])
    assert_close(other.eval()(X), Run(0).train(2).model(X), 0)
    with pytest.raises(ValueError, match="saved with no optimizer"):
        nn.load(path, other, nn.Adam(other.parameters()))


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937, np.random.Philox, np.random.SFC64])
def test_a_numpy_generator_in_a_model_is_saved(path, bits):
    model = nn.Module()
    model.noise = np.random.Generator(bits(0))
    nn.save(path, model)
    expected = model.noise.random()
    nn.load(path, model)
    assert model.noise.random() == expected


def test_dropout_without_a_stream_resumes_too(path):
    expected = nn.dropout(X)
    Run(1).load(path)
    assert_close(nn.dropout(X), expected, 0)


def refused(path, message, run=None):
    run = run or Run(1)
    before = run.everything()
    with pytest.raises(ValueError, match=message) as caught:
        run.load(path)
    assert (path.name in str(caught.value), run.everything()) == (True, before)


def test_every_truncation_is_refused(path):
    contents, run = path.read_bytes(), Run(1)
    for size in [*range(1, 12), *range(12, len(contents), 97), len(contents) - 1]:
        path.write_bytes(contents[:size])
        refused(path, "truncated", run)


def test_no_flipped_bit_loads_other_numbers(path):
    contents, rng, run = path.read_bytes(), np.random.default_rng(0), Run(1)
    for place in rng.integers(len(contents), size=150):
        damaged = bytearray(contents)
        damaged[place] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        refused(path, "damaged|truncated|not a safetensors|version", run)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the pickle was run",)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda file: None, "is empty"),
        (lambda file: pickle.dump(Trap(), file), "a pickle"),
        (lambda file: np.savez(file, a=X), "zip archive"),
        (lambda file: np.save(file, X), "NumPy array"),
        (lambda file: file.write(b'{"weight": [1, 2, 3]}'), "not a safetensors file"),
        (lambda file: file.write(safetensors.numpy.save({}, {"autograd_lite.version": "3"})), "version 3.*Upgrade"),
    ],
)
def test_other_formats_are_named(path, write, message):
    with path.open("wb") as file:
        write(file)
    refused(path, message)


def test_a_mismatch_anywhere_loads_nothing(path):
    refused(path, "AdamW, not SGD", Run(1, nn.SGD))
    changes = {
        r"4.weight has shape \(2, 4\) where \(3, 4\)": lambda run: run.model.__setitem__(4, nn.Linear(4, 3)),
        "lacks 5.weight": lambda run: run.model.append(nn.Linear(2, 2)),
        "OneCycleLR, not StepLR": lambda run: vars(run).update(scheduler=nn.StepLR(run.optimizer, 1)),
        "another kind of random": lambda run: vars(run).update(rng=np.random.Generator(np.random.SFC64(0))),
        "groups have": lambda run: run.optimizer.add_param_group({"params": nn.Parameter(0.0)}),
        "has 0.weight where this one has 4.bias": lambda run: vars(run).update(
            optimizer=(other := nn.AdamW(run.model.parameters()[::-1])), scheduler=nn.StepLR(other, 1)
        ),
    }
    for message, change in changes.items():
        change(run := Run(1))
        refused(path, message, run)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_and_no_other(path, monkeypatch, error):
    def fail(_):
        raise error

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)):
        Run(1).save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


@pytest.mark.skipif(not hasattr(signal, "SIGXFSZ"), reason="needs a limit on the size of files")
def test_a_process_that_dies_while_writing_leaves_the_old_file(path):
    program = """if True:
        import resource, signal, sys, nn, safetensors.numpy
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        nn.save(sys.argv[1], nn.Linear(100, 100))"""
    before = path.read_bytes()
    assert subprocess.run([sys.executable, "-B", "-c", program, path]).returncode == -signal.SIGXFSZ
    assert path.read_bytes() == before


@pytest.mark.skipif(os.name != "posix", reason="needs links and permission bits")
def test_a_link_and_the_permissions_survive(path):
    link = path.with_name("latest")
    link.symlink_to(path)
    path.chmod(0o640)
    nn.save(link, network(), extra="new")
    assert (link.is_symlink(), path.stat().st_mode & 0o777, nn.load(path, network()).extra) == (True, 0o640, "new")


def test_bad_arguments_write_nothing(tmp_path):
    path = tmp_path / "new" / "model"
    for arguments, options, message in [
        ((network(), path), {}, "a path and then"),
        ((path, network()), {"extra": {1, 2}}, "not a set"),
        ((path, network()), {"rng": 0}, "default_rng"),
        ((tmp_path, network()), {}, "not a regular file"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            nn.save(*arguments, **options)
    assert not list(tmp_path.iterdir())
    nn.save(path, network())
    assert path.exists()


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    nn.save("~/model.safetensors", network(), extra=1)
    assert (os.listdir(), nn.load("~/model.safetensors", network()).extra) == (["home"], 1)


def test_a_read_only_file_is_kept(tmp_path, monkeypatch):
    nn.save(path := tmp_path / "model.safetensors", network(), extra=1)
    path.chmod(0o444)
    monkeypatch.setattr(os, "access", lambda path, mode: bool(os.stat(path).st_mode & 0o200))  # as if not root
    with pytest.raises(PermissionError, match="read-only"):
        nn.save(path, network(), extra=2)
    assert nn.load(path, network()).extra == 1
