"""Random programs: reverse mode, forward mode, finite differences and compiled code must all agree."""

import os
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import autograd_lite as ag
from autograd_lite.compiler.cpu import llvm
from autograd_lite.compiler.passes import lower, partition, products, reroll, schedule

from .oracles import assert_close, slopes, weighted_sum
from .records import assigned


def like(b, a):
    return np.resize(b, a.shape)


def filled(a):
    z = a.copy()
    for row in range(1, min(len(a), 5)):
        z[row] = np.tanh(z[row - 1] * a[row])
    return z


# Each takes two matrices of any shapes to a matrix, smoothly and without growing fast.
STEPS = {
    "tanh": lambda a, b: np.tanh(a),
    "exp": lambda a, b: np.exp(np.sin(a)),
    "log": lambda a, b: np.log(1 + a * a),
    "softplus": lambda a, b: ag.softplus(a) - ag.sigmoid(a),
    "multiply": lambda a, b: a * np.cos(like(b, a)),
    "divide by a row": lambda a, b: a / (1 + np.square(like(b, a[:1]))),
    "add a column": lambda a, b: a + like(b, a[:, :1]),
    "add a scalar": lambda a, b: a - b.mean(),
    "where": lambda a, b: np.where(np.indices(a.shape).sum(0) % 3 == 0, a, like(b, a)),
    "transpose": lambda a, b: a.T,
    "reshape": lambda a, b: a.reshape(a.shape[::-1]),
    "slice": lambda a, b: a[::-1, ::2],
    "gather": lambda a, b: a[[0, -1, 0]],
    "assign": lambda a, b: assigned(a, np.s_[:, -1], b[0, 0]),
    "join": lambda a, b: np.concatenate([a, like(b, a[:2])]),
    "product": lambda a, b: a @ np.resize(b, (a.shape[1], b.shape[1])) / a.shape[1],
    "gram": lambda a, b: np.tanh(a.T @ a / len(a)),
    "row means": lambda a, b: a.mean(1, keepdims=True),
    "column means": lambda a, b: a - a.mean(0),
    "softmax": lambda a, b: ag.softmax(a, 0) + ag.log_softmax(a),
    "norm": lambda a, b: a / np.linalg.norm(a * a + 1, axis=1, keepdims=True),
    "stencil": lambda a, b: np.sin(a[1:] * a[:-1] - a[1:] ** 3 / 9) if len(a) > 1 else a,
    "gates": lambda a, b: np.tanh(a + 1)[:, : (a.shape[1] + 1) // 2] * (a + 1)[:, a.shape[1] // 2 :] / 3,
    "rows": lambda a, b: np.stack([np.tanh(row) for row in a[:5]], axis=len(b) % 2),
    "side by side": lambda a, b: np.tanh(np.concatenate([a / 2, like(b, a)], axis=1)),
    "fill": lambda a, b: filled(a),
    "pad": lambda a, b: np.pad(a, (1, 2)),
    "windows": lambda a, b: ag.windows(np.pad(a, 1), (2, 3), len(b) % 2 + 1).mean((2, 3)),
    "three axes": lambda a, b: np.tanh(a[:, :, None] * b[0]).transpose(2, 0, 1).reshape(b.shape[1], -1)[:, :50],
    "stacked product": lambda a, b: (np.stack([a, -a]) @ np.stack([a.T, like(b, a.T)])).mean(0) / a.shape[1],
    "cumsum": lambda a, b: a.cumsum(1) / a.shape[1],
}
TARGETS = {"host": None, "avx2": ("haswell", "+avx2,+fma"), "sse2": ("x86-64", "+sse2")}
LOW_LIMITS = {
    partition: {"_FEWEST_CYCLES": 20, "_CYCLES_IN_A_PIECE": 30},
    products: {"_LARGE": 0, "_WORTH_COPYING": 1, "_CROWDED_STRIDE": 4},
    lower: {"_LONGEST_SUM_OF_PRODUCTS": 7, "_MOST_C_CALLS": 20},
    schedule: {"_LONG_SCALAR_RUN": 3},
    reroll: {"_SHORTEST_LOOP": 3, "_LONGEST_STRAIGHT": 5},
}

lengths = st.sampled_from([1, 2, 3, 5, 8, 13, 16, 17, 31, 33, 67])
shapes = st.lists(st.tuples(lengths, lengths), min_size=1, max_size=3)
programs = st.lists(
    st.tuples(st.sampled_from(list(STEPS)), st.integers(1, 3), st.integers(1, 9)), min_size=1, max_size=10
)
seeded = settings(derandomize=True, database=None, deadline=None)


def function_of(program):
    def f(*inputs):
        known = list(inputs)
        for name, first, second in program:
            known.append(STEPS[name](known[-first % len(known)], known[-second % len(known)]))
        return known[-3:]

    return f


def points(shapes, seed, dtype=np.float64):
    rng = np.random.default_rng(seed)
    return [rng.uniform(-2, 2, shape).astype(dtype) for shape in shapes]


@settings(seeded, max_examples=200)
@given(programs, shapes)
def test_the_modes_agree(program, shapes):
    f, inputs, directions = weighted_sum(function_of(program)), points(shapes, 0), points(shapes, 1)
    gradient = ag.grad(f, tuple(range(len(shapes))))
    backwards = sum(np.vdot(g, v) for g, v in zip(gradient(*inputs), directions))
    assert_close(ag.jvp(f, inputs, directions)[1], backwards, scale=1)
    assert_close(backwards, slopes(f, inputs, directions), 1e-6, scale=1)
    assert_close(ag.hvp(f, inputs, directions), slopes(gradient, inputs, directions), 1e-6, scale=1)


@contextmanager
def compiling_for(target, as_if_large):
    """With `as_if_large`, small programs get the threads, copies and loops that only large ones do."""
    host = llvm.host()
    with pytest.MonkeyPatch.context() as patch:
        if TARGETS[target]:
            if not set(TARGETS[target][1].split(",")) <= set(host.features.split(",")):
                pytest.skip(f"this processor has no {target}")
            patch.setattr(llvm, "host", lambda: llvm.Target(*TARGETS[target]))
        for module, limits in LOW_LIMITS.items() if as_if_large else ():
            for name, limit in limits.items():
                patch.setattr(module, name, limit)
        yield


@pytest.mark.parametrize("target", TARGETS)
@settings(seeded, max_examples=int(os.environ.get("RANDOM_PROGRAMS", 50)))
@given(programs, shapes, st.sampled_from([np.float32, np.float64]), st.booleans())
def test_compiled_equals_plain(target, program, shapes, dtype, as_if_large):
    f = function_of(program)

    def both(*inputs):
        results = f(*inputs), ag.grad(weighted_sum(f), tuple(range(len(inputs))))(*inputs)
        results = [[each.copy() for each in part] for part in results]
        inputs[0][...] = like(results[0][-1], inputs[0])
        inputs[-1][...] -= results[1][-1]
        return results

    with compiling_for(target, as_if_large):
        compiled = ag.jit(both)
        compiled(*points(shapes, 0, dtype))
    mine, theirs = points(shapes, 1, dtype), points(shapes, 1, dtype)
    assert_close([compiled(*mine), mine], [both(*theirs), theirs], 1e-10 if dtype is np.float64 else 1e-3)
    assert "is compiled" in compiled.report()
    assert "recording 2" not in compiled.report()


SCALAR_STEPS = [
    lambda a, b, c: np.tanh(a * b),
    lambda a, b, c: a / 2 + c,
    lambda a, b, c: ag.relu(a - b / 2) / 2,
    lambda a, b, c: np.sin(a) ** 2,
    lambda a, b, c: a if c > 0 else b,
    lambda a, b, c: a / 2 if b < 100 else b,
    lambda a, b, c: ag.sigmoid(a * np.float32(c)),
]
bodies = st.lists(
    st.tuples(st.sampled_from(SCALAR_STEPS), st.integers(1, 4), st.integers(0, 30)), min_size=1, max_size=5
)


@settings(seeded, max_examples=int(os.environ.get("RANDOM_PROGRAMS", 40)))
@given(st.lists(st.tuples(bodies, st.integers(1, 25)), min_size=1, max_size=3), st.booleans())
def test_compiled_scalar_loops_equal_plain(loops, as_if_large):
    constants = np.random.default_rng(0).normal(size=25).tolist()

    def f(rate, vector):
        known = [rate, *vector]
        for body, passes in loops:
            for c in constants[:passes]:
                for step, near, far in body:
                    known.append(step(known[-near], known[far % 6] if far % 2 else known[-far % len(known)], c))
        return sum(known[::3]) + known[-1]

    with compiling_for("host", as_if_large):
        compiled = ag.jit(ag.value_and_grad(f, (0, 1)))
        compiled(0.3, np.linspace(-1, 1, 5))
    inputs = -0.7, np.linspace(2, -0.5, 5)
    assert_close(compiled(*inputs), ag.value_and_grad(f, (0, 1))(*inputs), 1e-5)
    assert "recording 2" not in compiled.report()
