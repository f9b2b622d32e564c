"""One float32 training step of an MLP: tanh, cross-entropy, Adam."""

from functools import partial
from itertools import pairwise

import numpy as np

from ..harness import Case, Work, forms

RATE = 1e-3


def problem(widths, batch):
    rng = np.random.default_rng(0)
    layers = [
        [rng.uniform(-1, 1, shape).astype(np.float32) * inputs**-0.5 for shape in [(outputs, inputs), outputs]]
        for inputs, outputs in pairwise(widths)
    ]
    return layers, rng.standard_normal((batch, widths[0]), np.float32), rng.integers(widths[-1], size=batch)


def ours(widths, batch, compiled):
    import autograd_lite as ag
    import nn

    layers, x, y = problem(widths, batch)
    model = nn.MLP(widths[0], widths[1:], activation="tanh", dtype=np.float32)
    for layer, (weight, bias) in zip(model.layers, layers):
        layer.weight.data, layer.bias.data = weight, bias
    optimizer = nn.Adam(model.parameters(), lr=RATE)

    def step(x, y):
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return Work(partial(ag.jit(step) if compiled else step, x, y))


def pytorch(widths, batch, fused, threads):
    import torch

    torch.set_num_threads(threads)
    layers, x, y = problem(widths, batch)
    modules = []
    for weight, bias in layers:
        linear = torch.nn.Linear(*weight.shape[::-1])
        linear.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
        modules += [linear, torch.nn.Tanh()]
    model = torch.nn.Sequential(*modules[:-1])
    optimizer = torch.optim.Adam(model.parameters(), lr=RATE, fused=fused)
    x, y = torch.tensor(x), torch.tensor(y)

    def step():
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return Work(step, lambda loss: loss.item())


def jax_jit(widths, batch, asynchronous):
    import jax

    jax.config.update("jax_cpu_enable_async_dispatch", asynchronous)
    import optax

    layers, x, y = problem(widths, batch)
    params, x, y = jax.device_put(([(weight.T.copy(), bias) for weight, bias in layers], x, y))
    optimizer = optax.adam(RATE)
    state = params, optimizer.init(params)

    def loss_of(params, x, y):
        for weight, bias in params[:-1]:
            x = jax.numpy.tanh(x @ weight + bias)
        return optax.softmax_cross_entropy_with_integer_labels(x @ params[-1][0] + params[-1][1], y).mean()

    @partial(jax.jit, donate_argnums=0)
    def update(state, x, y):
        params, moments = state
        loss, gradients = jax.value_and_grad(loss_of)(params, x, y)
        changes, moments = optimizer.update(gradients, moments)
        return (optax.apply_updates(params, changes), moments), loss

    def step():
        nonlocal state
        state, loss = update(state, x, y)
        return loss

    return Work(step)


def case(name, widths, batch):
    return Case(
        f"{name}, batch {batch}",
        {"compiled": partial(ours, widths, batch, True), "plain": partial(ours, widths, batch, False)},
        {
            "jax.jit": forms(jax_jit, widths, batch, asynchronous=[True, False]),
            "PyTorch": forms(pytorch, widths, batch, True, threads=[1, 2]),
            "PyTorch unfused": forms(pytorch, widths, batch, None, threads=[1, 2]),
        },
        [("compiled", "jax.jit"), ("plain", "PyTorch"), ("plain", "PyTorch unfused")],
        tolerance=1e-4,
    )


CASES = [
    case("2-16-16-2", (2, 16, 16, 2), 100),
    case("64-64-10", (64, 64, 10), 32),
    case("13-50-27-5", (13, 50, 27, 5), 45),
    case("12 hidden layers of 32", (32,) * 13 + (10,), 64),
    case("784-256-128-10", (784, 256, 128, 10), 128),
    case("1024-1024-1024-10", (1024, 1024, 1024, 10), 512),
]
