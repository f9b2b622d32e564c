"""The compiler serves the heavy layers of plain code, and nothing but the time and the rounding shows it."""

import copy
import math
import pickle
import random
import re
import subprocess
import sys
import textwrap
from functools import partial

import numpy as np
import pytest
import scipy.signal

import autograd_lite as ag
import nn
from autograd_lite import Value
from autograd_lite.compiler import heavy, jit
from autograd_lite.ops.convolution import Geometry, kernel_gradient

from .oracles import assert_close, numeric_gradients, weighted_sum

LAYERS = {
    "convolutions": (
        lambda: nn.Sequential(
            *(nn.Conv2d(2, 8, 3, padding=1, rng=0), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.ConvTranspose2d(8, 2, 4, 2, 1, rng=0), nn.AvgPool2d(2)),
        ),
        (16, 2, 6, 6),
    ),
    "transformer": (lambda: nn.TransformerEncoderLayer(8, 2, 16, 0.3, "gelu", batch_first=True, rng=0), (3, 5, 8)),
    "lstm": (lambda: nn.LSTM(3, 4, bidirectional=True, rng=0), (9, 2, 3)),
}


def loss_of(model, x):
    y = model(x)
    return np.sum(np.sin(y[0] if isinstance(y, tuple) else y))


def observed(make, shape):
    model, rng = make(), np.random.default_rng(0)
    for _ in range(2):
        x = Value(rng.normal(size=shape), "x")
        (loss := loss_of(model, x)).backward()
    numbers = [loss, x.grad, *(p.grad for p in model.parameters()), *model.state_dict().values()]
    return numbers, ag.draw(loss).source, ag.draw(loss, open="all").source, str(ag.gradient_flow(loss))


@pytest.mark.parametrize(("make", "shape"), LAYERS.values(), ids=LAYERS)
def test_numbers_pictures_and_reports_are_as_without_it(make, shape, monkeypatch, jit_calls):
    monkeypatch.setattr(heavy, "LEAST_WORK", math.inf)
    numbers, *texts = observed(make, shape)
    assert not jit_calls
    monkeypatch.setattr(heavy, "LEAST_WORK", 1)
    served, *served_texts = observed(make, shape)
    assert jit_calls["compiled"] > 3
    assert not jit_calls["plain"]
    assert_close(served, numbers, 1e-9, scale=1)
    for mine, theirs in zip(served_texts, texts):
        assert words_and_leading_digits(mine) == words_and_leading_digits(theirs)


def words_and_leading_digits(text):
    """But for gradients that are only rounding, as that of a bias before BatchNorm."""
    return re.sub(r"<[^<>]*>|^.*->.*$|^ *\w+ \[|[-\d.]+e-1\d|#[0-9a-f]{6}", "", text, flags=re.MULTILINE).split()


def test_a_graph_can_be_copied_and_half_precision_runs_plain(monkeypatch):
    monkeypatch.setattr(heavy, "LEAST_WORK", 1)
    rnn, x = nn.RNN(2, 3, rng=0), Value(np.ones((9, 1, 2)))
    output = rnn(x)[0]
    twins = copy.deepcopy((x, output)), pickle.loads(pickle.dumps((x, output)))
    for _, result in (*twins, (x, output)):
        result.sum().backward()
    assert_close([each.grad for each, _ in twins], [x.grad, x.grad])
    assert_close(rnn(np.ones((9, 1, 2), np.float16))[0], output)


@pytest.mark.parametrize("layer", [nn.Conv2d, nn.ConvTranspose2d])
def test_gradient_flow_finds_the_layers_of_a_convolutional_network(layer):
    model = nn.Sequential(layer(2, 4, 3, rng=0), nn.ReLU(), layer(4, 4, 3, rng=0))
    model[0].bias.data[:] = -99
    report = ag.gradient_flow(model(np.random.default_rng(0).normal(size=(5, 2, 7, 7))).sum())
    assert [each.dead == 1 for each in report.layers] == [True, False]


def test_higher_derivatives(monkeypatch):
    model, x = (
        nn.Sequential(nn.Conv1d(1, 2, 2, rng=0), nn.LayerNorm(3)),
        np.random.default_rng(0).normal(size=(4, 1, 4)),
    )
    expected = ag.hessian(lambda x: loss_of(model, x))(x), ag.jacobian(model)(x)
    monkeypatch.setattr(heavy, "LEAST_WORK", 1)
    assert_close((ag.hessian(lambda x: loss_of(model, x))(x), ag.jacobian(model)(x)), expected, scale=1)


def test_shapes_that_keep_changing_are_not_compiled(monkeypatch):
    compiled, build = [], jit.Replay.__init__
    monkeypatch.setattr(jit.Replay, "__init__", lambda *args: compiled.append(build(*args)))
    norm = nn.LayerNorm(257)
    for length in range(20, 60):
        loss_of(norm, np.sin(np.arange(length * 257)).reshape(length, 257)).backward()
    assert len(compiled) == 4  # two shapes, forward and backward


def test_a_dense_layer_is_served_only_after_a_heavy_one():
    dense, x = nn.Linear(256, 40), Value(np.sin(np.arange(64 * 256)).reshape(64, 256))
    assert [dense(each).op for each in (x, np.tanh(nn.layer_norm(x, 256)))] == ["affine", "linear"]


def test_a_small_model_never_loads_the_compiler():
    script = """
        import sys, numpy as np, nn
        small = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2))
        small(np.ones((16, 1, 8, 8))).sum().backward()
        nn.MLP(784, [256, 10])(np.ones((128, 784))).sum().backward()
        assert "llvmlite" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True)


def by_scipy(image, kernels, stride, dilation, margins):
    spaced = np.zeros((*kernels.shape[:3], *[(n - 1) * gap + 1 for n, gap in zip(kernels.shape[3:], dilation)]))
    spaced[..., *(slice(None, None, gap) for gap in dilation)] = kernels
    padded = np.pad(image, [(0, 0), (0, 0), *margins, (0, 0)])
    full = [[scipy.signal.correlate(x, k[..., None], "valid")[0] for k in group] for x, group in zip(padded, spaced)]
    return np.array(full)[:, :, *(slice(None, None, step) for step in stride)]


@pytest.mark.parametrize("seed", range(12))
def test_the_kernels_of_convolution(seed):
    rng, draw = random.Random(seed), np.random.default_rng(seed).normal
    size, stride, dilation = ([rng.randint(1, most) for _ in range(1 + seed % 2)] for most in (4, 3, 2))
    margins = [(rng.randint(0, 3), rng.randint(0, 3)) for _ in size]
    groups, channels, outputs = rng.choice([1, 2]), rng.choice([1, 5]), rng.choice([1, 3, 9, 17])
    space = [rng.randint(7, 11 if seed % 2 else 400) for _ in size]
    image, kernels = (
        draw(size=(groups, channels, *space, rng.choice([16, 30]))),
        draw(size=(groups, outputs, channels, *size)),
    )
    expected = by_scipy(image, kernels, stride, dilation, margins)
    weights = draw(size=expected.shape)

    @ag.jit
    def both(image, kernels, weights):
        result, pull_back = ag.vjp(lambda *args: ag.convolution(*args, stride, dilation, margins), image, kernels)
        return result, *pull_back(weights)

    result, to_image, to_kernels = both(image, kernels, weights)
    assert_close(result, expected)
    # It is linear in each, so a gradient times any direction is the weighted result for that direction.
    other_image, other_kernels = draw(size=image.shape), draw(size=kernels.shape)
    for gradient, direction, pair in (
        (to_image, other_image, (other_image, kernels)),
        (to_kernels, other_kernels, (image, other_kernels)),
    ):
        assert_close(
            np.vdot(gradient, direction), np.vdot(weights, by_scipy(*pair, stride, dilation, margins)), scale=1
        )
    assert "NumPy calls: none" in both.report()


def test_the_rules_of_a_kernel_gradient():
    geometry, rng = Geometry((6,), (3,), (2,), (2,), (1,), (1,)), np.random.default_rng(0)
    f, given = weighted_sum(partial(kernel_gradient, geometry=geometry)), [rng.random((2, 3, n, 2)) for n in (6, 3)]
    assert_close(ag.grad(f, (0, 1))(*given), numeric_gradients(f, given), 1e-6)


def test_results_and_arguments_keep_their_order_in_memory():
    compiled, x = ag.jit(lambda x: np.sin(x) * 2), np.arange(24.0).reshape(2, 3, 4).transpose(1, 2, 0)
    for given in (x, x.copy(), x + 1, x[::-1]):
        assert_close(compiled(given), np.sin(given) * 2)
    assert compiled(x).strides == np.sin(x).strides
    assert "recording 2" not in compiled.report()
