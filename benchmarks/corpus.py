"""A seeded corpus of right and wrong gradients, on which gradient checkers are scored.

Each family is a function with its hand-written gradient, and with the mistakes that can be planted in that. The right
gradients follow from calculus, and no checker has a say in which cases are kept.
"""

from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import NamedTuple

import numpy as np
from scipy import special


class Case(NamedTuple):
    family: str
    f: Callable
    """Takes the inputs, and returns one number."""
    grad: Callable
    """Returns a tuple with the gradient of each input."""
    inputs: tuple
    planted: str | None
    """The kind of mistake, or None for a right gradient."""


class Draw:
    """Random numbers of one dtype."""

    def __init__(self, rng, dtype):
        self.rng, self.dtype, self.single = rng, dtype, dtype == np.float32

    def normal(self, *shape):
        return self.rng.normal(size=shape).astype(self.dtype)

    def lengths(self, count):
        return self.rng.permutation([2, 3, 4, 5])[:count].tolist()

    def scale(self, decades):
        """A power of ten, from half the range in float32."""
        return float(10 ** (self.rng.uniform(-decades, decades) / (2 if self.single else 1)))

    def positive(self, decades, *shape):
        return (self.scale(decades) * self.rng.uniform(0.5, 2, shape)).astype(self.dtype)

    def choice(self, options):
        return options[self.rng.integers(len(options))]


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


ACTIVATIONS = [
    (np.tanh, lambda z: 1 - np.tanh(z) ** 2),
    (sigmoid, lambda z: sigmoid(z) * (1 - sigmoid(z))),
    (lambda z: np.maximum(z, 0), lambda z: z > 0),
    (lambda z: np.logaddexp(0, z), sigmoid),
]
FAMILIES = []


def family(*mistakes):
    """Registers a function that draws `f`, `grad(bug, *inputs)` and the inputs."""

    def register(make):
        FAMILIES.append((make, mistakes))
        return make

    return register


@family()
def scalar_at_any_scale(draw):
    f, slope = draw.choice(
        [
            (np.log, lambda x: 1 / x),
            (np.sqrt, lambda x: 0.5 / np.sqrt(x)),
            (lambda x: x**2, lambda x: 2 * x),
            (lambda x: 1 / x, lambda x: -1 / x**2),
            (lambda x: x * np.log(x), lambda x: np.log(x) + 1),
        ]
    )
    return f, lambda bug, x: (slope(x),), (draw.positive(12)[()],)


@family()
def small_input_beside_one(draw):
    f, slope = draw.choice([(np.exp, np.exp), (lambda x: np.log(1 + x), lambda x: 1 / (1 + x)), (np.sin, np.cos)])
    x = draw.normal(3) * min(draw.scale(15), 0.1)
    return lambda x: np.sum(f(x)), lambda bug, x: (slope(x),), (x,)


@family()
def wave(draw):
    k = float(draw.rng.integers(2, 20)) * max(draw.scale(4), 1)
    return lambda x: np.sum(np.sin(k * x)), lambda bug, x: (k * np.cos(k * x),), (draw.normal(3),)


@family()
def large_offset(draw):
    offset = max(draw.scale(7), 1)
    return lambda x: np.sum(x**3) + offset, lambda bug, x: (3 * x**2,), (draw.normal(3),)


@family("activation")
def near_a_kink(draw):
    x, c = np.array([1, -1, 1, -1], draw.dtype) * draw.positive(0, 4) * min(draw.scale(10), 1), draw.normal(4)
    return lambda x: c @ np.maximum(x, 0), lambda bug, x: (c if bug else c * (x > 0),), (x,)


@family()
def at_a_kink(draw):
    x, at_zero = draw.normal(4) * np.array([1, 0, 1, 1], draw.dtype), draw.choice([0.0, 0.5, 1.0])
    if draw.choice([True, False]):
        return lambda x: np.sum(np.abs(x)), lambda bug, x: (np.sign(x),), (x,)
    return lambda x: np.sum(np.maximum(x, 0) + x**2), lambda bug, x: (np.heaviside(x, at_zero) + 2 * x,), (x,)


@family("contribution")
def fan_out(draw):
    def grad(bug, x, y):
        return y + (0 if bug else np.cos(x)), x + 2 * y

    return lambda x, y: x * y + np.sin(x) + y**2, grad, (draw.normal()[()], draw.normal()[()])


@family("activation", "transpose", "sum", "factor")
def dense_layer(draw):
    (n, d), (act, slope) = draw.lengths(2), draw.choice(ACTIVATIONS)
    h = draw.choice([d, 2])
    x, y = draw.normal(n, d), draw.normal(n, h)

    def grad(bug, W, b):
        z = x @ W + b
        dz = 2 * (act(z) - y) / (1 if bug == "factor" else n) * (1 if bug == "activation" else slope(z))
        return dz.T @ x if bug == "transpose" else x.T @ dz, dz if bug == "sum" else dz.sum(axis=0)

    return lambda W, b: np.sum((act(x @ W + b) - y) ** 2) / n, grad, (draw.normal(d, h), draw.normal(h))


@family("activation", "transpose", "sum", "contribution")
def two_layers(draw):
    (n, d), (act, slope), h = draw.lengths(2), draw.choice(ACTIVATIONS), 2
    x, c = draw.normal(n, d), draw.normal(n, h)

    def f(W, b, V):
        hidden = act(x @ W + b)
        return np.sum(c * (hidden @ V + hidden))

    def grad(bug, W, b, V):
        z = x @ W + b
        dhidden = c @ (V if bug == "transpose" else V.T) + (0 if bug == "contribution" else c)
        dz = dhidden if bug == "activation" else dhidden * slope(z)
        return x.T @ dz, dz[0] if bug == "sum" else dz.sum(axis=0), act(z).T @ c

    return f, grad, (draw.normal(d, h), draw.normal(h), draw.normal(h, h))


@family("factor", "contribution")
def softmax_cross_entropy(draw):
    n, classes = draw.lengths(2)
    hot = np.eye(classes, dtype=draw.dtype)[draw.rng.integers(classes, size=n)]

    def f(logits):
        shifted = logits - logits.max(axis=1, keepdims=True)
        return np.sum(np.log(np.exp(shifted).sum(axis=1)) - (hot * shifted).sum(axis=1)) / n

    def grad(bug, logits):
        return (
            (special.softmax(logits, axis=1) - (0 if bug == "contribution" else hot)) / (1 if bug == "factor" else n),
        )

    return f, grad, (2 * draw.normal(n, classes),)


@family("contribution", "shape")
def ridge(draw):
    n, d = draw.lengths(2)
    x, y, decay = draw.normal(n, d), draw.normal(n), 10 ** draw.rng.uniform(-1, 0)

    def grad(bug, w):
        dw = 2 * x.T @ (x @ w - y) + (0 if bug == "contribution" else 2 * decay * w)
        return (dw[:, None] if bug == "shape" else dw,)

    return lambda w: np.sum((x @ w - y) ** 2) + decay * (w @ w), grad, (draw.normal(d),)


@family("contribution")
def lookup(draw):
    words, c = draw.rng.integers(3, size=5), draw.normal(5, 2)

    def grad(bug, table):
        rows, dtable = c * np.cos(table[words]), np.zeros_like(table)
        if bug:
            dtable[words] += rows
        else:
            np.add.at(dtable, words, rows)
        return (dtable,)

    return lambda table: np.sum(c * np.sin(table[words])), grad, (draw.normal(3, 2),)


@family("contribution", "sum")
def batch_norm(draw):
    c = draw.normal(4, 2)

    def f(x, gamma):
        centred = x - x.mean(axis=0)
        return np.sum(c * gamma * centred / np.sqrt(np.mean(centred**2, axis=0) + 1e-5))

    def grad(bug, x, gamma):
        spread = np.sqrt(x.var(axis=0) + 1e-5)
        normal, d = (x - x.mean(axis=0)) / spread, c * gamma
        through_variance = 0 if bug == "contribution" else normal * (d * normal).mean(axis=0)
        return (d - d.mean(axis=0) - through_variance) / spread, c * normal if bug == "sum" else (c * normal).sum(
            axis=0
        )

    return f, grad, (draw.normal(4, 2), draw.normal(2))


@family("contribution", "transpose", "activation")
def recurrent(draw):
    xs, start, c = draw.normal(3, 2), draw.normal(2), draw.normal(2)

    def states(W):
        h = [start]
        for x in xs:
            h.append(np.tanh(h[-1] @ W + x))
        return h

    def grad(bug, W):
        h, dh, dW = states(W), c, 0
        for t in reversed(range(len(xs))):
            dz = dh if bug == "activation" else dh * (1 - h[t + 1] ** 2)
            dW = np.outer(h[t], dz) + (0 if bug == "contribution" else dW)
            dh = dz @ (W if bug == "transpose" else W.T)
        return (dW,)

    return lambda W: c @ states(W)[-1], grad, (0.7 * draw.normal(2, 2),)


@family("transpose")
def log_determinant(draw):
    matrix = (draw.normal(3, 3) + 3 * np.eye(3, dtype=draw.dtype)) * draw.scale(6)
    return lambda A: np.linalg.slogdet(A)[1], lambda bug, A: (np.linalg.inv(A if bug else A.T),), (matrix,)


@family("activation", "contribution")
def through_scipy(draw):
    """A function that only plain arrays can go through, so that a checker sees nothing but its values."""
    c, decays = draw.normal(4), draw.choice([0, 1])

    def grad(bug, x):
        p = special.expit(x)
        return (c * (1 if bug == "activation" else p * (1 - p)) + (0 if bug == "contribution" else 0.6 * x) * decays,)

    return lambda x: c @ special.expit(x.tolist()) + decays * 0.3 * (x @ x), grad, (draw.normal(4),)


def _spoilt(kind, draw, right):
    """A mistake that any gradient can have, as a function that makes it."""
    place = int(np.argmax([np.abs(each).max() for each in right]))
    peak = np.arange(np.size(right[place])).reshape(np.shape(right[place])) == np.abs(right[place]).argmax()
    factor = {
        "sign": -1,
        "factor": draw.choice([2, 0.5, 8, 0.1, 1 / 32, np.log(2), 1.1]),
        "entries": np.where(peak, 1.01 if draw.single else 1.0001, 1),
        "nan": np.where(peak, np.nan, 1),
    }[kind]
    factor = np.asarray(factor, draw.dtype)
    return lambda gradients: tuple(each * factor if i == place else each for i, each in enumerate(gradients))


def _case(make, own_mistakes, planted, rng):
    draw = Draw(rng, np.float32 if rng.random() < 0.3 else np.float64)
    f, grad, inputs = make(draw)
    size, right = draw.scale(12) if rng.random() < 0.6 else 1.0, grad(None, *inputs)
    claim, spoil = partial(grad, planted if planted in own_mistakes else None), tuple
    if planted is not None and planted not in own_mistakes:
        spoil = _spoilt(planted, draw, right)
    if planted == "entries" and max(map(np.size, right)) == 1:
        planted = "factor"  # which is what one wrong entry of one is
    if planted is not None and not _differ(spoil(claim(*inputs)), right):
        return None  # as when no ReLU is off, and its derivative is left out

    def scaled(*args):
        return size * f(*args)

    return Case(make.__name__, scaled, lambda *args: tuple(size * g for g in spoil(claim(*args))), inputs, planted)


def _differ(claimed, right):
    return any(np.shape(a) != np.shape(b) or not np.allclose(a, b, 1e-5, 0) for a, b in zip(claimed, right))


def corpus(count=500, seed=0):
    """`count` right gradients, and then as many wrong ones."""
    rng, cases = np.random.default_rng(seed), []
    for wrong in (False, True):
        families = cycle(FAMILIES)
        while len(cases) < count * (1 + wrong):
            make, own = next(families)
            kinds = own if own and rng.random() < 0.75 else ("sign", "factor", "entries", "nan")
            case = _case(make, own, str(rng.choice(kinds)) if wrong else None, rng)
            cases += [case] if case else []
    return cases
