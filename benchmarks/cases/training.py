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


def ours(problem, compiled):
    import autograd_lite as ag
    import nn

    model, x, y = start(problem)
    optimizer = nn.Adam(model.parameters(), lr=RATE)

    def step(x, y):
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return Work(partial(ag.jit(step) if compiled else step, x, y))


def pytorch(problem, compiled, threads):
    import torch

    torch.set_num_threads(threads)
    torch.compiler.reset()
    our_model, x, y = start(problem)
    model = problem.module(torch.nn)
    model.load_state_dict({name: torch.tensor(p.data) for name, p in our_model.named_parameters()})
    x, y = torch.tensor(x), torch.tensor(y)
    if isinstance(problem, CNN):
        model, x = (each.to(memory_format=torch.channels_last) for each in (model, x))
    optimizer = torch.optim.Adam(model.parameters(), lr=RATE, fused=True)

    def loss_of(x, y):
        return torch.nn.functional.cross_entropy(model(x), y)

    loss_of = torch.compile(loss_of) if compiled else loss_of

    def step():
        optimizer.zero_grad()
        loss = loss_of(x, y)
        loss.backward()
        optimizer.step()
        return loss

    return Work(step, lambda loss: loss.item())


def jax_jit(problem, asynchronous):
    import jax

    jax.config.update("jax_cpu_enable_async_dispatch", asynchronous)
    import optax

    import nn

    model, x, y = start(problem)
    tables = {id(module.weight) for module in model.modules() if isinstance(module, nn.Embedding)}
    params = {name: (p.data if id(p) in tables else p.data.T).copy() for name, p in model.named_parameters()}
    params, x, y = jax.device_put((params, x, y))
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

    def step():
        nonlocal state
        state, loss = update(state, x, y)
        return loss

    return Work(step)


def case(name, problem):
    return Case(
        f"{name}, batch {problem.batch}",
        {"compiled": partial(ours, problem, True), "plain": partial(ours, problem, False)},
        {
            "jax.jit": forms(jax_jit, problem, asynchronous=[True, False]),
            "PyTorch": forms(pytorch, problem, False, threads=[1, 2]),
            "torch.compile": forms(pytorch, problem, True, threads=[1, 2]),
        },
        [("compiled", "jax.jit", "PyTorch", "torch.compile"), ("plain", "PyTorch")],
        tolerance=1e-3,
    )


CASES = [
    case("MLP 2-16-16-2", MLP((2, 16, 16, 2), 100)),
    case("MLP 64-64-10", MLP((64, 64, 10), 32)),
    case("MLP 13-50-27-5", MLP((13, 50, 27, 5), 45)),
    case("MLP 30-80-80-7", MLP((30, 80, 80, 7), 24)),
    case("MLP, 12 hidden layers of 32", MLP((32,) * 13 + (10,), 64)),
    case("MLP 784-256-128-10", MLP((784, 256, 128, 10), 128)),
    case("MLP 1024-1024-1024-10", MLP((1024, 1024, 1024, 10), 512)),
    case("LSTM of width 64, 32 steps", LSTM(65, 64, 32, 16)),
    case("Transformer of width 64, 32 tokens", Transformer(65, 64, 32, 16)),
    case("CNN 1-16-32 on 28×28", CNN((1, 16, 32), 28, 64)),
]
