"""Programs with one Value for each number. Both engines run the same code."""

from functools import partial
from importlib import import_module
from itertools import pairwise

import numpy as np

from ..harness import Case, Work


def expression(module):
    Value = import_module(module).Value

    def gradients():
        a, b = Value(-4.0), Value(2.0)
        c = a * b + b**3
        y = (c + a * a).relu() * c + b * 3
        y.backward()
        return a.grad, b.grad

    return Work(gradients)


def network(module, compiled=False):
    engine, rng = import_module(module), np.random.default_rng(0)
    layers = [
        [[engine.Value(w) for w in rng.uniform(-1, 1, inputs + 1).tolist()] for _ in range(outputs)]
        for inputs, outputs in pairwise([2, 16, 16, 1])
    ]
    parameters = [w for layer in layers for neuron in layer for w in neuron]
    samples = list(zip(rng.standard_normal((100, 2)).tolist(), rng.choice([-1.0, 1.0], 100).tolist()))

    def predict(x):
        for layer in layers:
            x = [sum((w * xi for w, xi in zip(weights, x)), bias) for bias, *weights in layer]
            x = x if layer is layers[-1] else [each.relu() for each in x]
        return x[0]

    def step():
        loss = sum((1 + -label * predict(x)).relu() for x, label in samples) * (1 / len(samples))
        for p in parameters:
            p.grad = 0
        loss.backward()
        for p in parameters:
            p.data -= 0.001 * p.grad
        return loss.data

    return Work(engine.jit(step) if compiled else step)


CASES = [
    Case(
        "an expression of ten nodes",
        {"plain": partial(expression, "autograd_lite")},
        {"micrograd": [partial(expression, "micrograd.engine")]},
        [("plain", "micrograd")],
    ),
    Case(
        "2-16-16-1 on 100 samples",
        {"plain": partial(network, "autograd_lite"), "compiled": partial(network, "autograd_lite", compiled=True)},
        {"micrograd": [partial(network, "micrograd.engine")]},
        [("plain", "micrograd"), ("compiled", "micrograd")],
    ),
]
