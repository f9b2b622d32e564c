"""Random programs with nested loops and branches: compiled against plain, as Python's loops and as ag's."""

import os
import random
import textwrap

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite.compiler.passes import roll

from .oracles import assert_close, leaves

COUNT = int(os.environ.get("RANDOM_PROGRAMS", 100)) // 14

# u and v are vectors of 4, s is a scalar and m is 4 by 4. x has 30 rows of 4. These mean the same in any loop.
STATEMENTS = [
    "u = np.tanh(u @ m + v)",
    "u, v = v, np.sin(u) * s",
    "v = 0.5 * v + np.cos(s) * m[1]",
    "s = np.sin(s + u @ v)",
    "s = s * 0.9 + np.exp(w[0, 0]) / 9",
    "m = 0.9 * m + np.outer(np.sin(u), np.cos(v)) / 9",
    "m = np.sin(m.T)",
    "u = np.concatenate([u[1:], v[:1]])",
    "u = np.where(u > v, u / 2, np.sin(v) + 0.1)",
    "v = v * 1; v[1:3] += u[2:] / 3",
    "u = np.linalg.solve(np.eye(4) * 9 + np.sin(m), u + 1)",
    "v = np.sort(v + u) / 2",
    "u = u - ag.logsumexp(u) / 2",
    "u = u + np.sin(x[t]) / 2",
    "v = v / 2 + x[-1 - t, ::-1] * DATA[3]",
    "s = s / 2 + x[t, 1] * t / 30",
    "u = u / 2 + w[t % 4]",
    "if s > -9: v = np.sin(v)",
]
# These need a counter that is a plain integer, or have effects.
IN_PYTHON = [
    "u = u + DATA[t] / 2",
    "v = v / 2 + x[t : t + 3].mean(0)",
    "v = v / 2 + x.T[:, t]",
    "u = u / 2 + x[:4, t % 4] + x[t + 1 : t + 9 : 2, 0]",
    "u = u / 2 + x[[t, 3, t], [0, 1, 1]].sum()",
    "out[t] = u",
    "out[t + 1] += np.sin(out[t]) * v",
    "out[t : t + 2, 1] = s",
    "out[t, 2:] = 0.5",
    "log.append(u * s)",
    "log.append(v)",
    "u = u / 2 + log[-1] / 4 - log[-3] / 4",
    "v = v / 2 + log[0] / 2",
    "if t % 3 == 0: u = np.cos(u)",
    "if t > 11: s = s / 2",
    "if u[0] > 0: v = v / 2",
    "s = s + 0.01 * t",
]
ENDINGS = ["np.stack(log, 1)", "np.concatenate(log)", "sum(log)", "log[len(log) // 2]", "np.stack(log[::-2])"]
STATE = "u, v, s, m"


def loop(rng, depth, in_python):
    body = []
    for _ in range(rng.randint(1, 4)):
        is_nested = depth < 1 and rng.random() < 0.25
        body += [loop(rng, depth + 1, in_python) if is_nested else rng.choice(STATEMENTS + IN_PYTHON * in_python)]
    body, count = textwrap.indent("\n".join(body), "    "), rng.randint(8, 11 if depth else 20)
    if in_python:
        return f"for t in range({count})[::{rng.choice([1, 1, -1])}]:\n{body}"
    if rng.random() < 0.3:
        return (
            f"def body(state):\n    {STATE}, t = state\n{body}\n    return {STATE}, t + 1\n"
            f"{STATE}, _ = ag.while_loop(lambda state: state[-1] < 6 + np.sin(state[2]) * 3, body, ({STATE}, 0))"
        )
    options = f"reverse={rng.random() < 0.3}, checkpoint={rng.random() < 0.2}"
    y = rng.choice(["u", "v * s", "m[0]"])
    return (
        f"def body(state, t):\n    {STATE} = state\n{body}\n    return ({STATE}), {y}\n"
        f"({STATE}), ys = ag.scan(body, ({STATE}), np.arange({count}), {options})\nv = v + ys[::2].mean(0)"
    )


def program(seed, in_python):
    rng = random.Random(seed)
    lines = [
        f"{STATE}, out = w[0] * 1, w[1] * 0 + 1, w[1, 1], w * 1, x * 0 * w[0]",
        "log = [u, v, u * 2]",
        *(loop(rng, 0, in_python) for _ in range(rng.randint(1, 2))),
        f"return sum(np.sum(np.sin(each)) for each in ({STATE}, out, {rng.choice(ENDINGS)}))",
    ]
    source = "def f(w, x):\n" + textwrap.indent("\n".join(lines), "    ")
    scope = {"np": np, "ag": ag, "DATA": np.random.default_rng(seed).normal(size=(30, 4))}
    exec(source, scope)
    return scope["f"], source


@pytest.mark.parametrize("in_python", [True, False])
@pytest.mark.parametrize("seed", range(COUNT))
def test_compiled_equals_plain(seed, in_python, monkeypatch):
    monkeypatch.setattr(roll, "_FEWEST_STEPS", 8)
    monkeypatch.setattr(roll, "_FEWEST_PASSES", 3)
    f, source = program(seed, in_python)
    g = [f, ag.value_and_grad(f, (0, 1)), ag.grad(f), lambda w, x: ag.jvp(ag.grad(f), (w, x), (w.T, x))][seed % 4]
    compiled, rng = ag.jit(g), np.random.default_rng(seed)
    print(source)
    for _ in range(2):
        given = rng.normal(size=(4, 4)) / 2, rng.normal(size=(30, 4))
        found, expected = compiled(*given), g(*given)
        if max(np.abs(each).max() for each in leaves(expected)) < 1e8:  # else it is chaotic
            assert_close(found, expected, 1e-6)
    assert "recording 1" in compiled.report()


def heat(u, forcing):
    history = []
    for row in forcing:
        u = u + 0.1 * np.sin(np.roll(u, 1) - u) + row
        history.append(u)
    return np.sum(np.stack(history) ** 2)


def leapfrog(u, forcing):
    out = forcing * u
    for t in range(2, len(forcing)):
        out[t] = np.tanh(2 * out[t - 1] - out[t - 2]) + forcing[t - 2 : t].sum(0) / (1 + t)
    return out.sum()


def scalar(u, forcing):
    x, v, cost = u[0], u[1], 0.0
    for t in range(len(forcing)):
        x, v = x + 0.1 * v, v - 0.1 * np.sin(x)
        cost = cost + (x - forcing[t, 0]) ** 2
    return cost


@pytest.mark.parametrize("f", [heat, leapfrog, scalar])
def test_a_python_loop_compiles_to_the_same_size_at_any_length(f):
    g, sizes = ag.value_and_grad(f, (0, 1)), []
    for length in (240, 480):
        compiled, given = ag.jit(g), (np.linspace(0, 1, 5), np.random.default_rng(0).normal(size=(length, 5)))
        assert_close(compiled(*given), g(*given), 1e-8)
        sizes.append(compiled.report())
    assert sizes[0] == sizes[1]


def test_a_network_of_single_neurons_is_one_recording_and_few_kernels(monkeypatch):
    """Its forward pass would be rolled, and its longer backward pass would not."""
    monkeypatch.setattr(roll, "_LONGEST_SCALAR_BODY", 30)
    rng = np.random.default_rng(0)
    layers, samples = rng.normal(size=(6, 2)).tolist(), rng.normal(size=30).tolist()
    layers = [list(map(ag.Value, layer)) for layer in layers]

    @ag.jit
    def step():
        loss = 0.0
        for x in samples:
            for layer in layers:
                x = layer[0] * x + layer[1]
                x = x if layer is layers[-1] else x.relu()
            loss = loss + x
        loss.backward()

    for _ in range(3):
        layers[0][0].data *= -1
        step()
    assert "recording 3" not in step.report()  # the first had no gradients to add to
    assert len(step._replays[0].executable.schedule.kernels) < 20
