"""Random programs: reverse mode, forward mode, finite differences and compiled code must all agree."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import autograd_lite as ag
from autograd_lite.compiler import executable

from .oracles import assert_close, slopes, weighted_sum
from .records import assigned


def like(b, a):
    return np.resize(b, a.shape)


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
    "cumsum": lambda a, b: a.cumsum(1) / a.shape[1],
}
TARGETS = {"host": None, "avx2": ("haswell", "+avx2,+fma"), "sse2": ("x86-64", "+sse2")}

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
    assert_close(ag.jvp(f, inputs, directions)[1], backwards)
    assert_close(backwards, slopes(f, inputs, directions), 1e-6)
    assert_close(ag.hvp(f, inputs, directions), slopes(gradient, inputs, directions), 1e-6)


@pytest.mark.parametrize("target", TARGETS)
@settings(seeded, max_examples=50)
@given(programs, shapes, st.sampled_from([np.float32, np.float64]))
def test_compiled_equals_plain(target, program, shapes, dtype):
    f, host = function_of(program), executable.host()

    def both(*inputs):
        return f(*inputs), ag.grad(weighted_sum(f), tuple(range(len(inputs))))(*inputs)

    with pytest.MonkeyPatch.context() as patch:
        if TARGETS[target]:
            if not set(TARGETS[target][1].split(",")) <= set(host.features.split(",")):
                pytest.skip(f"this processor has no {target}")
            patch.setattr(executable, "host", lambda: executable.Target(*TARGETS[target]))
        compiled = ag.jit(both)
        compiled(*points(shapes, 0, dtype))
    inputs = points(shapes, 1, dtype)
    assert_close(compiled(*inputs), both(*inputs), 1e-10 if dtype is np.float64 else 1e-3)
    assert "recording 2" not in compiled.report()
