"""The kernels for linear algebra, running sums, positions and divisions, against NumPy and SciPy."""

import itertools

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lite as ag
from autograd_lite.compiler.cpu import llvm

from .oracles import assert_close, numeric_gradients
from .test_random_programs import TARGETS

EPS = np.finfo(float).eps
EDGES = np.array([0.0, -0.0, 1, -1, 0.1, -0.3, 2.5, 7, -7, 1e-20, 1e30, np.inf, -np.inf, np.nan])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def natively(jit_calls):
    """Calls a function, and checks that machine code alone gave the result."""

    def call(function, *args):
        compiled = ag.jit(function)
        with np.errstate(all="ignore"):
            compiled(*args)
            before = jit_calls["compiled"]
            result = compiled(*args)
        assert jit_calls["compiled"] == before + 1
        assert compiled.report().endswith("NumPy calls: none")
        return result

    return call


def positive_definite(rng, *shape):
    a = rng.standard_normal((*shape, shape[-1]))
    return a @ a.mT / shape[-1] + np.eye(shape[-1])


def everything(a, spd, b):
    return (
        np.linalg.solve(a, b),
        np.linalg.solve(a.mT, b),
        np.linalg.det(a),
        *np.linalg.slogdet(a),
        np.linalg.cholesky(spd),
    )


@pytest.mark.parametrize(("size", "columns"), [(1, 1), (2, 3), (3, 1), (4, 4), (7, 5), (16, 16), (18, 1), (53, 35)])
def test_linear_algebra(natively, rng, size, columns):
    args = rng.standard_normal((size, size)), positive_definite(rng, size), rng.standard_normal((size, columns))
    assert_close(natively(everything, *args), everything(*args), 1e-10)


def test_a_stack_of_which_some_are_symmetric(natively, rng):
    a, b = np.stack([positive_definite(rng, 17)] * 3), rng.standard_normal((17, 2))
    a[0, 1, 0] = a[2, 15, 16] = 5
    assert_close(natively(everything, a, a[1], b), everything(a, a[1], b), 1e-10)


@pytest.mark.parametrize("target", [name for name in TARGETS if TARGETS[name]])
def test_linear_algebra_with_narrower_vectors(natively, rng, monkeypatch, target):
    if not set(TARGETS[target][1].split(",")) <= set(llvm.host().features.split(",")):
        pytest.skip(f"this processor has no {target}")
    monkeypatch.setattr(llvm, "host", lambda: llvm.Target(*TARGETS[target]))
    args = rng.standard_normal((19, 19)), positive_definite(rng, 19), rng.standard_normal((19, 11))
    assert_close(natively(everything, *args), everything(*args), 1e-10)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_stacks_broadcast_with_any_strides(natively, rng, dtype):
    def function(a, spd, b):
        a = a[:, None, ::-2, 1::2]
        return *everything(a, spd.mT[::-1], b.mT), np.linalg.inv(a.mT), np.linalg.cholesky(spd, upper=True)

    args = rng.standard_normal((2, 10, 10)), positive_definite(rng, 3, 5), rng.standard_normal((3, 6, 5))
    args = [(100 * each).astype(dtype) for each in args]
    for ours, theirs in zip(natively(function, *args), function(*args), strict=True):
        assert_allclose(ours, theirs, rtol=1e-6 if dtype is np.float32 else 1e-10, strict=True)


@pytest.mark.parametrize(("size", "dtype"), [(3, np.float64), (37, np.float32)])
def test_only_one_triangle_is_read(natively, rng, size, dtype):
    spd, b = positive_definite(rng, size).astype(dtype), rng.standard_normal((size, size)).astype(dtype)
    a = np.where(np.tri(size, dtype=bool), spd, np.nan)
    kinds = list(itertools.product((False, True), repeat=2))

    def solutions(solve, a, b):
        return [solve(a if lower else a.T, b, lower=lower, unit_diagonal=unit) for lower, unit in kinds]

    ours = natively(lambda a, b: [np.linalg.cholesky(a), *solutions(ag.solve_triangular, a, b)], a, b)
    theirs = [np.linalg.cholesky(spd), *solutions(scipy.linalg.solve_triangular, spd, b)]
    assert_allclose(ours, theirs, atol=100 * np.finfo(dtype).eps, strict=True)


def test_backward_errors_of_ill_conditioned_matrices(natively, rng):
    size = 40
    u, v = np.linalg.qr(rng.standard_normal((2, size, size))).Q
    values, b = np.logspace(0, -13, size), rng.standard_normal((size, 3))
    a, spd = np.stack([u * values @ v, np.logspace(-100, 100, size)[:, None] * u]), u * values @ u.T
    x, transposed, *_, root = natively(everything, a, spd, b)
    for matrix, solution in [*zip(a, x), *zip(a.mT, transposed)]:
        assert abs(matrix @ solution - b).max() < 4 * EPS * (abs(matrix) @ abs(solution)).max()
    assert abs(root @ root.T - spd).max() < 4 * EPS * abs(spd).max()


def test_determinants_that_are_zero_or_overflow_on_the_way(natively):
    a = np.array(
        [np.zeros((3, 3)), np.ones((3, 3)), [[1, 0, 2], [3, 0, 4], [5, 0, 7]], np.diag([1e200, -1e200, 1e-300])]
    )
    determinant, sign, log = natively(lambda a: (np.linalg.det(a), *np.linalg.slogdet(a)), a)
    assert_allclose(determinant, [0, 0, 0, -1e100], rtol=1e-12)
    assert_array_equal(sign, [0, 0, 0, -1])
    assert_allclose(log, [-np.inf, -np.inf, -np.inf, 100 * np.log(10)])


def outcome(function, a):
    try:
        with np.errstate(all="ignore"):
            return np.array(function(a))
    except np.linalg.LinAlgError:
        return None


@pytest.mark.parametrize(
    "function",
    [np.linalg.inv, np.linalg.cholesky, lambda a: ag.solve_triangular(a, np.ones(3), lower=True)],
)
@pytest.mark.parametrize(
    "a",
    [
        np.zeros((3, 3)),
        np.ones((3, 3)),
        -np.eye(3),
        np.arange(1.0, 10).reshape(3, 3),
        np.array([[10.0, 5, 11], [5, 5, 8], [11, 8, 14.6]]),
        np.diag([1, np.nan, 1]),
        np.diag([1, np.inf, 1]),
        np.array([[1, 0, 0], [0, 1, 0], [np.inf, 0, 1]]),
    ],
)
def test_bad_matrices_do_what_they_do_in_numpy(function, a):
    compiled = ag.jit(function)
    compiled(np.eye(3))
    ours, theirs = outcome(compiled, a), outcome(function, a)
    assert ours is None if theirs is None else np.allclose(ours, theirs, equal_nan=True)


def test_a_singular_matrix_stops_the_call_before_it_writes():
    @ag.jit
    def step(x, a):
        y = np.linalg.inv(a)
        x += 1
        return y

    x = np.zeros(2)
    step(x, np.eye(2))
    with pytest.raises(np.linalg.LinAlgError):
        step(x, np.ones((2, 2)))
    assert_array_equal(x, [1, 1])


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.float32, np.float64])
def test_running_sums_and_positions(natively, rng, dtype):
    def function(x):
        running = [np.cumsum(x), x.cumsum(0), x[:, ::-1].cumsum(1), x.T.cumsum(1), x.cumprod(2), x[:1].cumsum(0)]
        return *running, x.argmax(), x.argmin(0), x.argmax(1, keepdims=True), x.T.argmin(0), x[:1].argmax(0)

    x = rng.integers(-3, 4, (3, 5, 37)).astype(dtype)
    if x.dtype.kind == "f":
        x = x / 3
        x[1, 2, 3:9], x[2, :, 20] = [np.inf, np.nan, -np.inf, np.nan, 0, 1], -np.inf
    with np.errstate(all="ignore"):
        for ours, theirs in zip(natively(function, x), function(x), strict=True):
            assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.uint64, np.float32, np.float64])
def test_floor_division_and_remainder(natively, dtype):
    def function(x):
        return *np.divmod(x[:, None], x), x % 4, x // 3, x[5] % x[3], x**2

    if np.dtype(dtype).kind == "f":
        x = EDGES.astype(dtype)
    else:
        x = np.append(np.arange(-7, 8).astype(dtype), np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype))
    with np.errstate(all="ignore"):
        for ours, theirs in zip(natively(function, x), function(x), strict=True):
            assert_array_equal(ours, theirs, strict=True)


def test_python_integers_still_refuse_to_divide_by_zero():
    compiled = ag.jit(lambda x: 7 % (3 * (x > 0)))
    assert compiled(1.0) == compiled(2.0) == 1
    with pytest.raises(ZeroDivisionError):
        compiled(-1.0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elementwise_ops_at_their_edges(natively, dtype):
    def function(x):
        binary = [f(x[:14, None], x) for f in (np.logaddexp, np.fmax, np.fmin, np.heaviside)]
        return *binary, np.round(x), 1.0 * np.signbit(x), *(x**power for power in (-3, -2, -2.5, -1.5, -0.5, 1.5, 2.5))

    x, info = np.tile(EDGES, 40).astype(dtype), np.finfo(dtype)
    with np.errstate(all="ignore"):
        for ours, theirs in zip(natively(function, x), function(x), strict=True):
            assert_allclose(ours, theirs, rtol=4 * info.eps, atol=info.tiny, strict=True)


def kalman_step(p):
    move, look, state = np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4), p[:4]
    cov = move @ (np.outer(p[4:8], p[4:8]) + np.eye(4)) @ move.T + np.diag(np.exp(p[8:12]))
    error, spread = np.array([0.3, -0.2]) - look @ move @ state, look @ cov @ look.T + np.exp(p[12]) * np.eye(2)
    gain = cov @ look.T @ np.linalg.inv(spread)
    surprise = error @ np.linalg.solve(spread, error) + np.linalg.slogdet(spread)[1] + np.log(np.linalg.det(spread))
    return surprise + np.sum(state + gain @ error) + np.trace((np.eye(4) - gain @ look) @ cov)


def hmm_step(p):
    transitions, belief = ag.log_softmax(p[:9].reshape(3, 3)), p[9:12]
    scores = belief[:, None] + transitions
    belief = ag.logsumexp(scores, axis=0) - 0.5 * (p[12] - np.arange(3)) ** 2
    return np.logaddexp.reduce(belief) + np.logaddexp(belief[0], belief[1]) + belief[scores.argmax(0)].cumsum().sum()


def gaussian_process(p):
    x = np.linspace(0, 5, 21)
    cov = np.exp(p[0] - 0.5 * ((x[:, None] - x) / np.exp(p[1])) ** 2) + np.exp(p[2]) * np.eye(21)
    root = np.linalg.cholesky(cov)
    weights = np.linalg.solve(root.T, ag.solve_triangular(np.tril(root), np.sin(x), lower=True))
    return 0.5 * np.sin(x) @ weights + np.log(np.diag(root)).sum()


def particles_step(p):
    x = p[:3] * np.sin(np.arange(90.0)).reshape(30, 3) % 2.0
    gaps = x[:, None] - x
    pull = gaps * ((gaps**2).sum(-1, keepdims=True) + 0.1) ** -1.5
    return np.linalg.norm(np.cross(x, x - 0.01 * pull.sum(1)), axis=1).mean()


def ode_step(p):
    def slope(t, y):
        return np.stack([y[1], -p[2] * np.sin(y[0]) - p[3] * y[1] * np.abs(y[1]) + np.cos(t % 2.0)])

    y, t, dt = p[:2], p[4], 0.1
    return np.sum((y + dt * slope(t + dt / 2, y + dt / 2 * slope(t, y))) ** 2)


@pytest.mark.parametrize("function", [kalman_step, hmm_step, ode_step, gaussian_process, particles_step])
def test_scientific_gradients_need_no_numpy_call(natively, rng, function):
    p = rng.uniform(-1, 1, 13)
    value, gradient = natively(ag.value_and_grad(function), p)
    assert_allclose(value, function(p), rtol=1e-12)
    assert_allclose(gradient, numeric_gradients(function, [p])[0], rtol=1e-5, atol=1e-7)
