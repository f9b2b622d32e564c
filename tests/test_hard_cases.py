"""Points where differentiation easily goes wrong, in every mode. The answers come from mathematics."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy import linalg as la
from numpy.testing import assert_allclose

import autograd_lite as ag
import nn
from autograd_lite import Value

from .oracles import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's own, about the forward pass

NAN_ROW, FIRST = np.array([[1, 2], [nan, nan]]), np.array([True, False])


def by_backward(f):
    def gradient(x):
        x = Value(x)
        f(x).backward()
        return x.grad

    return gradient


def compiled(f):
    def gradient(x):
        step = ag.jit(ag.grad(f))
        for point in (np.arange(1.0, x.size + 1).reshape(x.shape) ** 2, x, x):  # recorded first where all is well
            result = step(point)
        return result

    return gradient


MODES = {
    "backward": by_backward,
    "grad": ag.grad,
    "forward": lambda f: ag.jacobian(f, mode="forward"),
    "vmap": lambda f: lambda x: ag.vmap(ag.grad(f))(np.stack([x, x]))[1],
    "checkpoint": lambda f: ag.grad(ag.checkpoint(f)),
    "jit": compiled,
}

# fmt: off
GRADIENTS = {
    "where": (lambda x: np.where(x > 0, np.sqrt(x), x).sum(), [-1, 4], [1, 0.25]),
    "index": (lambda x: np.sqrt(x)[1], [0, 1], [0, 0.5]),
    "index array": (lambda x: np.sqrt(x)[[1, 1]].sum(), [0, 1], [0, 1]),
    "mask": (lambda x: np.log(x)[~FIRST].sum(), [-1, 2], [0, 0.5]),
    "product with a mask": (lambda x: (np.sqrt(x) * ~FIRST).sum(), [0, 1], [0, 0.5]),
    "far upstream": (lambda x: np.exp(np.cumsum(np.tanh(np.sqrt(x)[::-1].reshape(2, 1)), 0) * 0)[0, 0], [0, 1], [0, 0]),
    "row of a product": (lambda w: (NAN_ROW @ w)[0], [1, 1], [1, 2]),
    "column of a product": (lambda w: (w[None] @ NAN_ROW.T)[0, 0], [1, 1], [1, 2]),
    "einsum": (lambda w: np.einsum("ij,j", NAN_ROW, w)[0], [1, 1], [1, 2]),
    "dense layer": (lambda w: ag.affine(NAN_ROW, w[None], w[:1])[0, 0], [1, 1], [2, 2]),
    "convolution": (lambda w: np.correlate([1, 2, nan], w)[0], [1, 1], [1, 2]),
    "batch of solves": (lambda b: la.solve(np.stack([np.eye(2), NAN_ROW]), b)[0, 1], [1, 1], [0, 1]),
    "row of a softmax": (lambda x: ag.log_softmax(NAN_ROW * 0 + x)[0, 0], [1, 1], [0.5, -0.5]),
    "row of a norm": (lambda x: la.norm(NAN_ROW * x, axis=1)[0], [3, 2], [0.6, 1.6]),
    "row of a prod": (lambda x: np.prod(NAN_ROW * x, axis=1)[0], [3, 2], [4, 6]),
    "cumprod": (lambda x: np.cumprod(np.sqrt(x))[0], [1, 0], [0.5, 0]),
    "max": (lambda x: np.sqrt(x).max(), [0, 1], [0, 0.5]),
    "maximum": (lambda x: np.maximum(np.sqrt(x), 0.5).sum(), [0, 1], [0, 0.5]),
    "relu": (lambda x: ag.relu(np.sqrt(x) - 0.5).sum(), [0, 1], [0, 0.5]),
    "sort": (lambda x: np.sort(np.sqrt(x))[-1], [1, 0], [0.5, 0]),
    "median": (lambda x: np.median(np.sqrt(x)), [1, 0, 4], [0.5, 0, 0]),
    "above the median": (lambda x: np.median(-np.sqrt(x)), [0, 1, 4], [0, -0.5, 0]),
    "beside a knot": (lambda x: np.interp(1.0, [0, 1, 2], np.sqrt(x)), [1, 4, 0], [0, 0.25, 0]),
    "central difference": (lambda x: np.gradient(np.sqrt(x))[1], [1, 0, 4], [-0.25, 0, 0.125]),
    "matrix norms at 0": (lambda x: la.norm(x, 2) + la.norm(x, "nuc"), np.zeros((2, 2)), np.zeros((2, 2))),
    "huge weights": (lambda w: np.average([1e200, 3e200], weights=w), [1e200, 1e200], [-0.5, 0.5]),
    "subnormal on the way": (np.prod, [1e-162, 3e-162, 1e300], [3e138, 1e138, 0]),
    "nansum": (lambda x: np.nansum(np.sqrt(x)), [-1, 4], [0, 0.25]),
    "nanstd": (lambda x: np.nanstd(np.sqrt(x)), [-1, 1, 4], [0, -0.25, 0.125]),
    "triangle": (lambda x: np.tril(np.sqrt(x)).sum(), [[1, 0], [1, 1]], [[0.5, 0], [0.5, 0.5]]),
    "one eigenvalue": (lambda x: la.eigh(np.diag(x))[0][2], [1, 1, 2], [0, 0, 1]),
    "powers at 0": (lambda x: (x ** np.array([0.0, 1, 2])).sum(), [0, 0, 0], [0, 1, 0]),
    "exponent of 0": (lambda x: (0.0**x).sum(), [1, 2], [0, 0]),
    "prod": (np.prod, [0, 2, 3], [6, 0, 0]),
    "prod of two zeros": (np.prod, [0, 0, 3], [0, 0, 0]),
    "cumprod at 0": (lambda x: np.cumprod(x).sum(), [2, 0, 3], [1, 8, 0]),
    "norm at 0": (la.norm, [0, 0], [0, 0]),
    "3-norm at 0": (lambda x: la.norm(x, 3), [0, 0], [0, 0]),
    "hypot at 0": (lambda x: np.hypot(x[0], x[1]), [0, 0], [0, 0]),
    "std of ones": (np.std, [1, 1, 1], [0, 0, 0]),
    "std of tenths": (np.std, [0.1, 0.1, 0.1], [0, 0, 0]),
    "singular det": (la.det, [[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
    "sinc": (lambda x: np.sinc(x).sum(), [0, 1e-9], [0, -(np.pi**2) / 3 * 1e-9]),
    "logsumexp": (ag.logsumexp, [-inf, 2], [0, 1]),
    "logsumexp of inf": (ag.logsumexp, [inf, 2], [1, 0]),
    "logaddexp": (lambda x: np.logaddexp(x[0], x[1]), [-inf, 2], [0, 1]),
    "logaddexp of two": (lambda x: np.logaddexp(x[0], x[1]), [-inf, -inf], [0.5, 0.5]),
    "softmax": (lambda x: ag.softmax(x)[1], [-inf, 2, 2], [0, 0.25, -0.25]),
    "log_softmax": (lambda x: ag.log_softmax(x)[1], [-inf, 2, 2], [0, 0.5, -0.5]),
    "cross-entropy of -inf": (lambda x: nn.cross_entropy(x, 1), [-inf, 2, 2], [0, -0.5, 0.5]),
    "softplus of inf": (lambda x: ag.softplus(x).sum(), [-inf, inf], [0, 1]),
    "gelu and silu of inf": (lambda x: (ag.gelu(x) + ag.gelu(x, "tanh") + ag.silu(x)).sum(), [-inf, inf], [0, 3]),
    "huge norm": (la.norm, [3e200, 4e200], [0.6, 0.8]),
    "tiny norm": (la.norm, [3e-200, 4e-200], [0.6, 0.8]),
    "huge std": (np.std, [1e200, 3e200], [-0.5, 0.5]),
    "huge logits": (lambda x: nn.cross_entropy(x, 1), [1e17, 1e17], [0.5, -0.5]),
    "huge logsumexp": (ag.logsumexp, [1e17, 1e17], [0.5, 0.5]),
    "tiny prod": (np.prod, [1e-200, 1e-200, 1e200], [1, 1, 0]),
    "huge quotient": (lambda x: x[0] / x[1], [1e200, 1e200], [1e-200, -1e-200]),
    "sigmoid's tail": (lambda x: ag.sigmoid(x).sum(), [40], [4.248354255291589e-18]),
    "tanh's tail": (lambda x: np.tanh(x).sum(), [20], [1.6993417021166356e-17]),
    "softmax's tail": (lambda x: ag.softmax(x)[0], [40, 0], [4.248354255291589e-18, -4.248354255291589e-18]),
    "log_softmax's tail": (lambda x: ag.log_softmax(x)[0], [40, 0], [4.248354255291589e-18, -4.248354255291589e-18]),
    "cross-entropy's tail": (lambda x: nn.cross_entropy(x, 0), [40, 0], [-4.248354255291589e-18, 4.248354255291589e-18]),
    "kinks": (lambda x: ag.relu(x[0]) + abs(x[1]) + ag.softplus(x[2]), [0, 0, 0], [0, 0, 0.5]),
    "ties": (lambda x: x.max() + x.min(), [1, 1, 1, 1], [0.5, 0.5, 0.5, 0.5]),
    "maximum(x, x)": (lambda x: np.maximum(x, x).sum(), [2], [1]),
    "repeated index": (lambda x: x[[0, 0]].sum(), [1, 1], [2, 0]),
}
HESSIANS = {
    "where": (lambda x: np.where(x > 0, x**1.5, x).sum(), [0, 4], [[0, 0], [0, 0.375]]),
    "index": (lambda x: np.sqrt(x)[1], [0, 1], [[0, 0], [0, -0.25]]),
    "row of a product": (lambda w: ((NAN_ROW @ w) ** 2)[0], [1, 1], [[2, 4], [4, 8]]),
    "both factors": (lambda x: (np.sqrt(x)[:, None] @ x[None, 1:])[1, 0], [0, 1], [[0, 0], [0, 0.75]]),
    "powers at 0": (lambda x: (x ** np.array([0.0, 1, 2])).sum(), [0, 0, 0], np.diag([0, 0, 2])),
    "exponent at 0": (lambda x: x[0] ** x[1], [2, 0], [[0, 0.5], [0.5, np.log(2) ** 2]]),
    "prod": (np.prod, [0, 2, 3], [[0, 3, 2], [3, 0, 0], [2, 0, 0]]),
    "prod of two zeros": (np.prod, [0, 0, 3], [[0, 3, 0], [3, 0, 0], [0, 0, 0]]),
    "cumprod": (lambda x: np.cumprod(x).sum(), [0, 0, 3], [[0, 4, 0], [4, 0, 0], [0, 0, 0]]),
    "singular det": (lambda x: la.det(x.reshape(2, 2)), [1, 2, 2, 4], np.fliplr(np.diag([1, -1, -1, 1]))),
    "logsumexp": (ag.logsumexp, [-inf, 2, 2], [[0, 0, 0], [0, 0.25, -0.25], [0, -0.25, 0.25]]),
}
# fmt: on


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", GRADIENTS)
def test_gradient(name, mode):
    f, x, expected = GRADIENTS[name]
    assert_allclose(MODES[mode](f)(np.array(x, float)), expected, rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize("outer", ["forward", "reverse"])
@pytest.mark.parametrize("inner", ["forward", "reverse"])
@pytest.mark.parametrize("name", HESSIANS)
def test_hessian(name, inner, outer):
    f, x, expected = HESSIANS[name]
    assert_allclose(ag.jacobian(ag.jacobian(f, mode=inner), mode=outer)(np.array(x, float)), expected, atol=1e-14)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_singular_entry_leaves_the_rest_of_a_jacobian_alone(mode):
    assert ag.jacobian(np.sqrt, mode=mode)(np.array([0.0, 1])).tolist() == [[inf, 0], [0, 0.5]]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("f", [lambda x: (np.sqrt(x) ** 2)[0], lambda x: np.cbrt(x**3)[0]])
def test_a_real_singularity_stays_visible(f, mode):
    assert not np.isfinite(MODES[mode](f)(np.zeros(2))[0])


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (ag.logsumexp, [-inf, 2], 2),
        (ag.logsumexp, [-inf, -inf], -inf),
        (ag.logsumexp, [0, -40], 4.248354255291589e-18),
        (la.norm, [3e200, 4e200], 5e200),
        (lambda x: la.norm(x, 3), [1e200, 0], 1e200),
        (np.mean, [1.5e308, 1.5e308], 1.5e308),
        (np.var, [1.3e154, -1.3e154], 1.69e308),
        (np.prod, [1e200, 1e200, 1e-200], 1e200),
        (lambda x: nn.cross_entropy(x, 1), [1e17, 1e17], np.log(2)),
        (lambda x: nn.cross_entropy(x, 0), [40, 0], 4.248354255291589e-18),
        (ag.relu, [nan], nan),
        (ag.softmax, [nan, 0], nan),
        (np.median, [nan, 0, 1], nan),
        (np.median, [0, 1, inf], 1),
    ],
)
def test_value(f, x, expected):
    assert_allclose(f(Value(x)).data, expected, rtol=1e-14)


@pytest.mark.parametrize(
    "f",
    [
        lambda v: v(-8.0) ** (1 / 3),
        lambda v: 1 / v(0.0),
        lambda v: v(0.0) / v(0.0),
        lambda v: v(1000.0).exp(),
        lambda v: v(0.0).log(),
        lambda v: v(-1.0).log(),
        lambda v: v(-1.0).sqrt(),
        lambda v: v(0.0) ** -1,
        lambda v: v(0.0) ** 0.5,
        lambda v: v(1e200) ** 2,
        lambda v: (-2) ** v(0.5),
        lambda v: v(-1000.0).sigmoid(),
        lambda v: v(1000.0).tanh(),
        lambda v: v(nan).relu(),
        lambda v: v(1.0) % 0,
        lambda v: v(inf).sin(),
    ],
)
def test_scalars_behave_like_arrays(f):
    results = []
    for wrap in (float, np.atleast_1d):
        made = []
        y = f(lambda x, made=made, wrap=wrap: made.append(Value(wrap(x))) or made[-1])
        y.backward()
        results.append(np.ravel([y.data, *(each.grad for each in made)]))
    assert_allclose(*results)


def test_values_that_repeat_up_to_rounding_give_no_plausible_gradient():
    q = la.qr(np.random.default_rng(0).normal(size=(3, 3))).Q
    assert not np.isfinite(ag.grad(lambda a: la.eigh(a).eigenvectors[0, 0])(q @ np.diag([1.0, 1, 3]) @ q.T)).all()
    assert not np.isfinite(ag.grad(lambda a: la.svd(a).U[0, 0])(q)).all()


def test_an_index_past_the_end():
    for index in (2, [0, 2], -3):
        with pytest.raises(IndexError):
            Value([1, 2])[index]


def test_columns_that_complete_a_basis_have_no_gradient():
    a = np.arange(6.0).reshape(3, 2) ** 2
    assert_allclose(la.svd(Value(a)).U.data, la.svd(a).U, atol=1e-12)
    assert_allclose(la.qr(Value(a), "complete").Q.data, la.qr(a, "complete").Q, atol=1e-12)
    thin = ag.grad(lambda a: la.svd(a, full_matrices=False).U[0].sum())(a)
    assert_allclose(ag.grad(lambda a: la.svd(a).U[0, :2].sum())(a), thin)
    for mode in ("forward", "reverse"):
        with pytest.raises(ValueError, match="full_matrices=False"):
            ag.jacobian(lambda a: la.svd(a).U, mode=mode)(a)


@pytest.mark.parametrize("wrap", [lambda f: f, ag.jit])
@pytest.mark.parametrize(
    ("shape", "bias"), [((3_000_000, 2), (2,)), ((1_000, 2, 3_000), (2, 1)), ((2, 3_000_000), (2, 1))]
)
def test_a_long_float32_sum_keeps_its_digits(wrap, shape, bias):
    gradient = wrap(ag.grad(lambda b, x: (x + b).mean()))(np.zeros(bias, np.float32), np.ones(shape, np.float32))
    assert gradient.dtype == np.float32
    assert_close(gradient.ravel(), np.full(2, 0.5), 1e-5)


@pytest.mark.parametrize("wrap", [lambda f: f, ag.jit])
@pytest.mark.parametrize("tracked", [False, True])
def test_batch_norm_centres_a_long_float32_batch(wrap, tracked):
    x = (100 + np.random.default_rng(0).random((300_000, 3))).astype(np.float32)
    y = wrap(nn.BatchNorm1d(3, dtype=np.float32))(Value(x) if tracked else x).data.astype(float)
    assert_close([y.mean(0), y.std(0)], [np.zeros(3), np.ones(3)], 1e-4, scale=1)


@pytest.mark.parametrize("x", [[0.0, 0.0, 0.0], [0.0, 2.0, 3.0]])
def test_a_norm_of_negative_order_has_slope_zero_at_a_zero(x):
    assert_close(ag.value_and_grad(lambda v: np.linalg.norm(v, -1))(np.array(x)), (0.0, np.zeros(3)))
