"""Programs with one Value for each number. All engines run the same code."""

from functools import partial
from importlib import import_module
from itertools import pairwise

import numpy as np

from ..harness import Case, Work, forms


def expression(module):
    Value = import_module(module).Value

    def gradients():
        a, b = Value(-4.0), Value(2.0)
        c = a * b + b**3
        y = (c + a * a).relu() * c + b * 3
        y.backward()
        return a.grad, b.grad

    return Work(gradients)


def weights_and_samples():
    rng = np.random.default_rng(0)
    layers = [rng.uniform(-1, 1, (outputs, inputs + 1)).tolist() for inputs, outputs in pairwise([2, 16, 16, 1])]
    return layers, list(zip(rng.standard_normal((100, 2)).tolist(), rng.choice([-1.0, 1.0], 100).tolist()))


def hinge_loss(layers, samples, relu):
    def predict(x):
        for layer in layers:
            x = [sum((w * xi for w, xi in zip(weights, x)), bias) for bias, *weights in layer]
            x = x if layer is layers[-1] else list(map(relu, x))
        return x[0]

    return sum(relu(1 + -label * predict(x)) for x, label in samples) * (1 / len(samples))


def network(module, compiled=False):
    """A step of gradient descent, on 65,000 nodes."""
    engine, (numbers, samples) = import_module(module), weights_and_samples()
    layers = [[list(map(engine.Value, neuron)) for neuron in layer] for layer in numbers]
    parameters = [w for layer in layers for neuron in layer for w in neuron]

    def step():
        loss = hinge_loss(layers, samples, engine.Value.relu)
        for p in parameters:
            p.grad = 0
        loss.backward()
        for p in parameters:
            p.data -= 0.001 * p.grad
        return loss.data

    return Work(engine.jit(step) if compiled else step)


def _casadi_call(casadi, inputs, outputs, *arrays):
    """CasADi's quickest call from Python, which reads and writes these arrays."""
    buffer, run = casadi.Function("f", [inputs], outputs, {"cse": True}).buffer()
    buffer.set_arg(0, memoryview(arrays[0]))
    for place, array in enumerate(arrays[1:]):
        buffer.set_res(place, memoryview(array))
    return lambda: (run(), buffer, arrays)  # CasADi does not keep them alive


def network_in_casadi():
    import casadi

    numbers, samples = weights_and_samples()
    w = np.concatenate([np.ravel(layer) for layer in numbers])
    symbols = casadi.SX.sym("w", len(w))
    entries = iter(casadi.vertsplit(symbols))
    layers = [[[next(entries) for _ in neuron] for neuron in layer] for layer in numbers]
    loss, result, gradient = hinge_loss(layers, samples, partial(casadi.fmax, 0)), np.zeros(1), np.zeros(len(w))
    run = _casadi_call(casadi, symbols, [loss, casadi.gradient(loss, symbols)], w, result, gradient)

    def step():
        run()
        w[:] -= 0.001 * gradient
        return result[0]

    return Work(step)


RATES, STEPS = (1.1, 0.4, 0.4, 0.1), 1000


def runge_kutta_step(rates, state, h=0.01):
    """Of Lotka and Volterra's equations."""
    a, b, c, d = rates

    def slopes(x, y):
        return a * x - b * x * y, d * x * y - c * y

    k1 = slopes(*state)
    k2 = slopes(*(y + h / 2 * k for y, k in zip(state, k1)))
    k3 = slopes(*(y + h / 2 * k for y, k in zip(state, k2)))
    k4 = slopes(*(y + h * k for y, k in zip(state, k3)))
    return tuple(y + h / 6 * (p + 2 * q + 2 * r + s) for y, p, q, r, s in zip(state, k1, k2, k3, k4))


def miss(rates):
    state = 10.0, 5.0
    for _ in range(STEPS):
        state = runge_kutta_step(rates, state)
    return (state[0] - 3) ** 2 + (state[1] - 2) ** 2


def ode():
    import autograd_lite as ag

    return Work(partial(ag.jit(ag.grad(miss)), RATES))


def ode_in_casadi():
    import casadi

    rates, gradient = casadi.SX.sym("rates", 4), np.zeros(4)
    run = _casadi_call(
        casadi, rates, [casadi.gradient(miss(casadi.vertsplit(rates)), rates)], np.array(RATES), gradient
    )
    return Work(run, lambda _: gradient)


def ode_in_jax(asynchronous):
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", asynchronous)

    def scanned(rates):
        (x, y), _ = jax.lax.scan(lambda state, _: (runge_kutta_step(rates, state), None), (10.0, 5.0), length=STEPS)
        return (x - 3) ** 2 + (y - 2) ** 2

    compiled, rates = jax.jit(jax.grad(scanned)), jax.numpy.array(RATES)
    return Work(lambda: compiled(rates).block_until_ready())


CASES = [
    Case(
        "an expression of ten nodes",
        {"plain": partial(expression, "autograd_lite")},
        {"micrograd": [partial(expression, "micrograd.engine")]},
        [("plain", "micrograd")],
        goals={"plain": 1.5},
    ),
    Case(
        "network 2-16-16-1 on 100 samples",
        {"plain": partial(network, "autograd_lite"), "compiled": partial(network, "autograd_lite", compiled=True)},
        {"micrograd": [partial(network, "micrograd.engine")], "CasADi": [network_in_casadi]},
        [("plain", "micrograd"), ("compiled", "CasADi")],
        goals={"plain": 8, "compiled": 2},
    ),
    Case(
        "ODE, 1,000 Runge-Kutta steps",
        {"compiled": ode},
        {"CasADi": [ode_in_casadi], "JAX scan": forms(ode_in_jax, asynchronous=[True, False])},
        [("compiled", "CasADi", "JAX scan")],
        goals={"compiled": 1},
    ),
]
