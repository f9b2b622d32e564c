"""One float32 training step: cross-entropy and Adam."""

from functools import partial

import numpy as np

from ..harness import Case, Work, forms
from .models import CNN, LSTM, MLP, Transformer

RATE = 1e-3


def start(problem):
    """Our model, with seeded weights in float32, and a batch."""
    import nn

    rng, model = np.random.default_rng(0), problem.module(nn).to(np.float32)
    for parameter in model.parameters():
        parameter.data = rng.uniform(-1, 1, parameter.shape) * (parameter.size / len(parameter)) ** -0.5 / 2
    return model, *problem.data(rng)


def criterion(functional, y):
    return functional.mse_loss if y.ndim > 1 else functional.cross_entropy


def ours(problem, compiled, only_the_model=False):
    import autograd_lite as ag
    import nn

    model, x, y = start(problem)
    optimizer = nn.Adam(model.parameters(), lr=RATE)
    model, loss_function = ag.jit(model) if only_the_model else model, criterion(nn, y)

    def step(x, y):
        optimizer.zero_grad()
        loss = loss_function(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return Work(partial(ag.jit(step) if compiled else step, x, y))


def pytorch_step(problem, compiled, threads):
    """The step, and what turns an array into its argument."""
    import torch

    torch.set_num_threads(threads)
    torch.compiler.reset()
    our_model, _, labels = start(problem)
    loss_function = criterion(torch.nn.functional, labels)
    model = problem.module(torch.nn)
    model.load_state_dict({name: torch.tensor(p.data) for name, p in our_model.named_parameters()}, strict=False)
    model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), lr=RATE, fused=True)

    def loss_of(x, y):
        return loss_function(model(x), y)

    loss_of = torch.compile(loss_of) if compiled else loss_of

    def step(x, y):
        optimizer.zero_grad()
        loss = loss_of(x, y)
        loss.backward()
        optimizer.step()
        return loss

    def convert(array):
        return torch.tensor(array).to(memory_format=torch.channels_last if array.ndim == 4 else torch.preserve_format)

    return step, convert


def jax_step(problem, asynchronous):
    import jax

    jax.config.update("jax_cpu_enable_async_dispatch", asynchronous)
    import optax

    import nn

    model = start(problem)[0]
    tables = {id(module.weight) for module in model.modules() if isinstance(module, nn.Embedding)}
    params = {name: (p.data if id(p) in tables else p.data.T).copy() for name, p in model.named_parameters()}
    params = jax.device_put(params)
    optimizer = optax.adam(RATE)
    state = params, optimizer.init(params)

    def loss_of(params, x, y):
        return optax.softmax_cross_entropy_with_integer_labels(problem.in_jax(jax, params, x), y).mean()

    @partial(jax.jit, donate_argnums=0)
    def update(state, x, y):
        params, moments = state
        loss, gradients = jax.value_and_grad(loss_of)(params, x, y)
        changes, moments = optimizer.update(gradients, moments)
        return (optax.apply_updates(params, changes), moments), loss

    def step(x, y):
        nonlocal state
        state, loss = update(state, x, y)
        return loss

    return step, jax.device_put


def peer(build, problem, **options):
    step, convert = build(problem, **options)
    return Work(partial(step, *map(convert, start(problem)[1:])), lambda loss: loss.item())


def case(name, problem, **goals):
    peers = {
        "PyTorch": forms(partial(peer, compiled=False), pytorch_step, problem, threads=[1, 2]),
        "torch.compile": forms(partial(peer, compiled=True), pytorch_step, problem, threads=[1, 2]),
    }
    if hasattr(problem, "in_jax"):
        peers["jax.jit"] = forms(peer, jax_step, problem, asynchronous=[True, False])
    return Case(
        f"{name}, batch {problem.batch}",
        {"compiled": partial(ours, problem, True), "plain": partial(ours, problem, False)},
        peers,
        [("compiled", *peers), ("plain", "PyTorch")],
        tolerance=1e-3,
        goals=goals,
    )


CASES = [
    case("MLP 2-16-16-2", MLP((2, 16, 16, 2), 100), compiled=5, plain=2),
    case("MLP 64-64-10", MLP((64, 64, 10), 32), compiled=5, plain=2),
    case("MLP 13-50-27-5", MLP((13, 50, 27, 5), 45), compiled=5, plain=2),
    case("MLP 30-80-80-7", MLP((30, 80, 80, 7), 24), compiled=5, plain=2),
    case("MLP, 12 hidden layers of 32", MLP((32,) * 13 + (10,), 64), compiled=2.5, plain=2),
    case("MLP 784-256-128-10", MLP((784, 256, 128, 10), 128), compiled=1.5, plain=0.7),
    case("MLP 1024-1024-1024-10", MLP((1024, 1024, 1024, 10), 512), compiled=1.1, plain=0.7),
    case("LSTM of width 64, 32 steps", LSTM(65, 64, 32, 16), compiled=2),
    case("Transformer of width 64, 32 tokens", Transformer(65, 64, 32, 16), compiled=2),
    case("CNN 1-16-32 on 28×28", CNN((1, 16, 32), 28, 64), compiled=1.5, plain=0.7),
]
