"""Compiled gradients of scientific programs in float64, beside jax.jit with its scan.

Each is written once, for any NumPy-like `xp`, and takes the loop as an argument: `scan`, or a plain Python loop.
"""

from functools import partial
from types import SimpleNamespace

import numpy as np

from ..harness import Case, Work, forms


def wave(xp, scan, steps, speed):
    def step(state, _):
        before, now = state
        around = xp.roll(now, 1, 0) + xp.roll(now, -1, 0) + xp.roll(now, 1, 1) + xp.roll(now, -1, 1)
        return (now, 2 * now - before + 0.1 * speed**2 * (around - 4 * now)), None

    bump = np.exp(-np.sum((np.indices(speed.shape) - len(speed) / 2) ** 2, 0) / 50)
    return xp.sum(scan(step, (bump, bump), length=steps)[0][1] ** 2)


def burgers(xp, scan, steps, first):
    def step(u, _):
        left, middle, right = u[:-2], u[1:-1], u[2:]
        inside = middle + 0.2 * (left - 2 * middle + right) - 0.05 * middle * (right - left)
        return xp.concatenate([u[:1], inside, u[-1:]]), None

    return xp.sum(scan(step, first, length=steps)[0] ** 2)


def kalman(xp, scan, _, motion, sensor, readings):
    def step(state, reading):
        mean, spread = state
        mean, spread = motion @ mean / 4, motion @ spread @ motion.T / 16 + 0.1 * np.eye(len(motion))
        surprise, variance = reading - sensor @ mean, sensor @ spread @ sensor.T + np.eye(len(sensor))
        gain = xp.linalg.solve(variance, sensor @ spread).T
        cost = surprise @ xp.linalg.solve(variance, surprise) + xp.linalg.slogdet(variance)[1]
        return (mean + gain @ surprise, spread - gain @ sensor @ spread), cost

    return xp.sum(scan(step, (np.zeros(len(motion)), np.eye(len(motion))), readings)[1])


def hidden_markov(xp, scan, _, logits, evidence):
    moves = logits - xp.logsumexp(logits, 1)[:, None]
    last, _ = scan(lambda a, e: (xp.logsumexp(a[:, None] + moves, 0) + e, None), np.zeros(len(logits)), evidence)
    return xp.logsumexp(last, 0)


def predators(xp, scan, _, rates, counted):
    def slope(z):
        a, b, c, d = xp.exp(rates)
        return xp.stack([a * z[0] - b * z[0] * z[1], c * z[0] * z[1] - d * z[1]])

    def runge_kutta(z, _, h=0.01):
        k1 = slope(z)
        k2 = slope(z + h / 2 * k1)
        k3 = slope(z + h / 2 * k2)
        z = z + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(z + h * k3))
        return z, z

    return xp.mean((scan(runge_kutta, np.ones(2), length=len(counted))[1] - counted) ** 2)


def particles(xp, scan, steps, places):
    def step(state, _):
        x, v = state
        apart = x[:, None] - x
        square = xp.sum(apart * apart, 2, keepdims=True) + 0.5
        v = v - 0.001 * xp.sum(apart / (square * xp.sqrt(square)), 1)
        return (x + 0.01 * v, v), None

    return xp.sum(scan(step, (places, np.zeros(places.shape)), length=steps)[0][0] ** 2)


def gaussian_process(xp, scan, _, logs, x, y):
    scale, width, noise = xp.exp(logs)
    factor = xp.linalg.cholesky(scale * xp.exp(-((x[:, None] - x) ** 2) / width) + noise * np.eye(len(x)))
    return xp.sum(xp.solve_triangular(factor, y, lower=True) ** 2) / 2 + xp.sum(xp.log(xp.diag(factor)))


def python_loop(step, carry, xs=None, length=None):
    ys = []
    for index in range(length or len(xs)):
        carry, y = step(carry, None if xs is None else xs[index])
        ys.append(y)
    return carry, None if y is None else np.stack(ys)


def _functions(base, **extras):
    names = "sum mean exp log sqrt roll stack concatenate diag linalg"
    return SimpleNamespace(**{name: getattr(base, name) for name in names.split()}, **extras)


def _arguments(shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape) / 2 for shape in shapes]


def ours(f, steps, shapes, in_python=False, compiled=True):
    import autograd_lite as ag

    xp = _functions(np, logsumexp=ag.logsumexp, solve_triangular=ag.solve_triangular)
    gradient = ag.grad(partial(f, xp, python_loop if in_python else ag.scan, steps))
    return Work(partial(ag.jit(gradient) if compiled else gradient, *_arguments(shapes)))


def jax_jit(f, steps, shapes, asynchronous=False):
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", asynchronous)
    xp = _functions(jax.numpy, logsumexp=jax.nn.logsumexp, solve_triangular=jax.scipy.linalg.solve_triangular)
    compiled, given = jax.jit(jax.grad(partial(f, xp, jax.lax.scan, steps))), jax.device_put(_arguments(shapes))
    return Work(lambda: compiled(*given).block_until_ready())


PROGRAMS = {
    "wave, 96 × 96, 1,000 steps": (wave, 1000, [(96, 96)]),
    "Burgers, 100 points, 10,000 steps": (burgers, 10_000, [100]),
    "Kalman filter, 4 states, 600 steps": (kalman, None, [(4, 4), (2, 4), (600, 2)]),
    "hidden Markov model, 16 states, 2,000 steps": (hidden_markov, None, [(16, 16), (2000, 16)]),
    "Lotka-Volterra by RK4, 1,000 steps": (predators, None, [4, (1000, 2)]),
    "50 particles, 200 steps": (particles, 200, [(50, 3)]),
    "Gaussian process, 40 points": (gaussian_process, None, [3, 40, 40]),
}
CASES = [
    Case(
        name,
        {"compiled": partial(ours, *program)},
        {"jax.jit": forms(jax_jit, *program, asynchronous=[False, True])},
        [("compiled", "jax.jit")],
        tolerance=1e-7,
    )
    for name, program in PROGRAMS.items()
]
