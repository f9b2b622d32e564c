"""Ten epochs of `nn.fit`, compilation included, beside the loop that a user of each peer would write."""

from functools import partial

import numpy as np

from ..harness import Case, Work, forms
from . import training
from .models import MLP

ROWS, EPOCHS = 6400, 10


def data(problem):
    return problem._replace(batch=ROWS).data(np.random.default_rng(1))


def ours(problem):
    import nn
    from autograd_lite.compiler.cpu import cache

    x, y = data(problem)

    def fit():
        cache._recent.clear()  # so that each run compiles, as the peers' do
        model = training.start(problem)[0]
        history = nn.fit(model, x, y, epochs=EPOCHS, batch_size=problem.batch, shuffle=False, progress=False)
        return history["loss"][-1]

    return Work(fit)


def in_a_loop(build, problem, **options):
    x, y = (each.reshape(-1, problem.batch, *each.shape[1:]) for each in data(problem))

    def fit():
        step, convert = build(problem, **options)
        batches = [(convert(inputs), convert(labels)) for inputs, labels in zip(x, y)]
        for _ in range(EPOCHS):
            losses = [step(*batch) for batch in batches]
        return np.mean([loss.item() for loss in losses])

    return Work(fit)


def case(name, problem):
    return Case(
        f"nn.fit, {name}, {EPOCHS * ROWS // problem.batch:,} steps",
        {"fit": partial(ours, problem)},
        {
            "jax.jit": forms(partial(in_a_loop, training.jax_step), problem, asynchronous=[True, False]),
            "PyTorch": forms(partial(in_a_loop, training.pytorch_step, compiled=False), problem, threads=[1, 2]),
        },
        [("fit", "jax.jit", "PyTorch")],
        tolerance=1e-2,
    )


CASES = [case("MLP 64-64-10", MLP((64, 64, 10), 32)), case("MLP 784-256-128-10", MLP((784, 256, 128, 10), 128))]
