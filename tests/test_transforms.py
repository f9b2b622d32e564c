import itertools
from collections import namedtuple

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import autograd_lite as ag
from autograd_lite import Value
from benchmarks.memory import peak_bytes

from .oracles import assert_close, numeric_gradients

pytestmark = pytest.mark.usefixtures("with_and_without_fast_paths")

X = np.array([0.3, -1.2, 0.8])


def by_jvp(f):
    return lambda x: ag.jvp(f, (x,), (1.0,))[1]


def by_vmap(f):
    return lambda x: ag.vmap(ag.grad(f))(np.stack([x, x]))[1]


DERIVATIVES = {
    "grad": ag.grad,
    "jvp": by_jvp,
    "vmap": by_vmap,
    "jacobian": lambda f: ag.jacobian(f, mode="forward"),
    "checkpoint": lambda f: ag.grad(ag.checkpoint(f)),
}


@pytest.mark.parametrize("names", list(itertools.product(DERIVATIVES, repeat=3)), ids="-".join)
def test_transforms_nest_in_any_order(names):
    def f(x):
        z = ag.zeros(2)
        z[1] = x * np.sin(x)
        return np.where(x > 0, z @ [5.0, 1.0], 0.0)

    for name in names:
        f = DERIVATIVES[name](f)
    compiled = ag.jit(f)
    for x in (0.7, 1.9):
        assert [f(x), compiled(x)] == pytest.approx([-3 * np.sin(x) - x * np.cos(x)] * 2)


@pytest.mark.parametrize("outer", DERIVATIVES.values(), ids=DERIVATIVES)
@pytest.mark.parametrize("inner", DERIVATIVES.values(), ids=DERIVATIVES)
def test_nested_derivatives_keep_their_variables_apart(outer, inner):
    assert outer(lambda x: x * inner(lambda y: x + y)(x))(3.0) == 1
    assert outer(lambda x: x * inner(lambda y: x * y)(2.0))(3.0) == 6
    assert outer(lambda x: inner(lambda y: x * x)(x) + x)(3.0) == 1


@pytest.mark.parametrize("derivative", DERIVATIVES.values(), ids=DERIVATIVES)
def test_a_compiled_function_can_be_differentiated(derivative):
    cube = ag.jit(lambda x: x**3)
    assert cube(1.0) == 1
    assert derivative(cube)(2.0) == 12


@pytest.mark.parametrize("derivative", DERIVATIVES.values(), ids=DERIVATIVES)
def test_detach_and_no_grad_inside_and_outside(derivative):
    def f(x):
        with ag.no_grad():
            frozen = x * x
        return x * frozen + x * x.detach() + x * x.data

    assert derivative(f)(2.0) == 8
    with ag.no_grad():
        assert derivative(f)(2.0) == 8


@pytest.mark.parametrize("derivative", DERIVATIVES.values(), ids=DERIVATIVES)
def test_an_outside_value_stays_tracked_and_keeps_its_grad(derivative):
    w = Value(3.0)
    slope = derivative(lambda x: (w * x) ** 2)(2.0)
    assert not w.has_grad
    slope.backward()
    assert (slope.data, w.grad) == (36, 24)
    assert isinstance(derivative(lambda x: w.detach() * x)(2.0), float)


def test_nested_arguments():
    Point = namedtuple("Point", "x y")
    tree = {"a": [X, 2], "p": Point(1.5, np.float32(2)), "nothing": None, "unused": np.ones((2, 1))}
    gradient = ag.grad(lambda t, scale: scale * t["a"][0].sum() * t["a"][1] + t["p"].x * t["p"].y)(tree, scale=2)
    assert_close(
        [*gradient["a"], *gradient["p"], gradient["unused"]], [X * 0 + 4, 2 * X.sum(), 2, 1.5, np.zeros((2, 1))], 1e-6
    )
    assert (type(gradient["p"]), type(gradient["p"].y), gradient["nothing"]) == (Point, np.float32, None)
    vector, unflatten = ag.flatten(tree)
    assert_array_equal(unflatten(vector)["a"][0], X)
    assert type(unflatten(vector)["p"].y) is np.float32
    assert_array_equal(ag.grad(lambda v: unflatten(v)["p"].x ** 2)(vector), [0, 0, 0, 0, 3, 0, 0, 0])


def test_results_are_the_callers_own():
    x = np.ones(5000)
    first, second = ag.grad(lambda a, b: (a + b).sum(), (0, 1))(x, x)
    first += 1
    assert_array_equal(second, 1)
    y, pull_back = ag.vjp(np.exp, x)
    x[:], y[:] = 5, 0
    assert_allclose(pull_back(second)[0], np.e)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_function_may_assign_into_its_argument(mode):
    def f(x):
        x[0] = x[1] * x[2]
        return x

    assert_array_equal(ag.jacobian(f, mode=mode)(X), [[0, X[2], X[1]], [0, 1, 0], [0, 0, 1]])
    assert X[0] == 0.3


@pytest.mark.parametrize("mode", [None, "forward", "reverse"])
def test_jacobian_of_nested_inputs_and_outputs(mode):
    jacobian = ag.jacobian(
        lambda x, c: {"outer": np.outer(x, x) * c, "c": c, "list": np.array([c, x[0]])}, (0, 1), mode
    )(X, 2.0)
    eye = np.eye(3)
    assert_close(jacobian["outer"], [2 * (eye[:, None] * X[:, None] + X[:, None, None] * eye), np.outer(X, X)])
    assert_close(
        [jacobian["c"], jacobian["list"]], [np.zeros(3), 1.0, np.array([[0, 0, 0], [1, 0, 0]]), np.array([1, 0])]
    )


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_jacobian_too_large_for_one_batch(mode):
    x = np.linspace(1, 2, 700)
    assert_allclose(ag.jacobian(lambda x: np.cumsum(x * x), mode=mode)(x), np.tri(700) * 2 * x)
    assert ag.jacobian(np.sin, mode=mode)(np.zeros(0)).shape == (0, 0)


def test_jacobian_chooses_the_mode_with_fewer_passes():
    long = np.ones(100_000)
    assert peak_bytes(ag.jacobian(lambda x: x[:2] * x.sum()), long) < 50 * long.nbytes
    assert peak_bytes(ag.jacobian(lambda x: long * x.sum()), X) < 50 * long.nbytes


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_scipy_minimizes_with_our_derivatives():
    assert_allclose(ag.hessian(rosenbrock)(X), scipy.optimize.rosen_hess(X))
    assert_allclose(ag.hvp(rosenbrock, X, X**2), scipy.optimize.rosen_hess_prod(X, X**2))
    for f in (ag.value_and_grad(rosenbrock), ag.jit(ag.value_and_grad(rosenbrock))):
        result = scipy.optimize.minimize(f, X, jac=True, hessp=ag.hvp(rosenbrock), method="trust-ncg", tol=1e-9)
        assert_allclose(result.x, 1)


def chain(x, steps):
    for _ in range(steps):
        x = np.sin(x) * 1.01
    return x


def test_forward_mode_keeps_nothing():
    x = np.ones(10_000)
    short, long = (peak_bytes(ag.jvp, lambda x, n=n: chain(x, n), x, x) for n in (5, 500))
    assert long < 1.2 * short


def test_checkpoint_saves_memory():
    def gradient(wrap):
        def f(x):
            for _ in range(20):
                x = wrap(chain)(x, 10)
            return x.sum()

        return ag.grad(f)

    x = np.linspace(0, 1, 10_000)
    assert_allclose(gradient(ag.checkpoint)(x), gradient(lambda f: f)(x))
    assert peak_bytes(gradient(ag.checkpoint), x) < peak_bytes(gradient(lambda f: f), x) / 4


def test_checkpoint_repeats_what_happened_not_the_function():
    def run(wrap):
        rng, buffer, w, x = np.random.default_rng(0), np.zeros(3), Value(X), Value(X**2)

        def block(x):
            for _ in range(2):
                buffer[:] = rng.random(3)
                x = np.sin(x + buffer) * w
            return {"x": x, "total": x.sum(), "w": w, "steps": 2}

        result = wrap(block)(x)
        w.data, buffer[:] = 2 * X, 0
        (result["x"] @ result["w"] * result["total"]).backward()
        return x.grad, w.grad

    assert_close(run(ag.checkpoint), run(lambda f: f))


def test_a_value_that_escapes_a_transform_keeps_its_numbers():
    kept = []
    ag.grad(lambda x: kept.append(x + 1) or kept[0].sum())(np.ones(100_000))
    assert np.mean(kept[0]).item() == 2


def test_vmap_axes():
    a, b = np.arange(6.0).reshape(2, 3), np.arange(3)
    f = ag.vmap(lambda pair, power: (pair["a"] ** power + pair["b"], 1.0), ({"a": 1, "b": 0}, None), (-1, 0))
    assert_close(f({"a": a, "b": b}, 2), (a**2 + b, np.ones(3)))
    assert_array_equal(ag.vmap(ag.vmap(np.subtract, (None, 0)), (0, None))(X, b), X[:, None] - b)
    assert ag.vmap(np.sum)(np.zeros((0, 3))).shape == (0,)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ag.grad(np.sin)(X), r"shape \(3,\).*jacobian"),
        (lambda: ag.grad(np.sin, 1)(1.0), "argnums"),
        (lambda: ag.grad(lambda x: x.backward())(1.0), "inside a transform"),
        (lambda: ag.jvp(np.sin, X, np.ones(2)), r"\(2,\).*\(3,\)"),
        (lambda: ag.jvp(float, 1.0, 1.0), "cut its gradient"),
        (lambda: ag.vjp(lambda x: (x, x), 1.0)[1](1.0), "nested"),
        (lambda: ag.vmap(np.add)(X, np.ones(2)), r"\[2, 3\]"),
        (lambda: ag.vmap(np.add)(X, 1.0), "in_axes=None"),
        (lambda: ag.vmap(lambda x: x if x > 0 else -x)(X), "np.where"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        call()


@pytest.mark.parametrize("elementwise", [False, True])
def test_a_primitive_works_everywhere(elementwise):
    op = ag.primitive(
        lambda x, y, power: np.asarray(x) ** power * y,
        lambda g, out, x, y, power: g * power * out / x,
        lambda g, out, x, y, power: g * x**power,
        name="monomial",
        elementwise=elementwise,
    )

    def f(x, y=2.0, op=op):
        return np.sin(op(x, y, power=3)).sum()

    def reference(x, y=2.0):
        return f(x, y, lambda x, y, power: x**power * y)

    compiled = ag.jit(ag.grad(f, (0, 1)))
    for x in (X, X + 1):
        assert_close(compiled(x, 2.0), numeric_gradients(reference, [x, 2.0]), 1e-7)
    for transform in (ag.hessian, ag.vmap, lambda f: ag.vmap(ag.grad(f)), lambda f: lambda x: ag.hvp(f, x, x)):
        assert_close(transform(f)(X), transform(reference)(X))
    assert ag.gradcheck(f, X, 2.0, order=2)
    assert "monomial" in ag.draw(f(Value(X))).source
    assert "monomial" in compiled.report()


def test_a_rule_may_use_any_library_at_first_order():
    op = ag.primitive(lambda x: np.fft.rfft(x).real, lambda g, out, x: np.fft.fft(np.asarray(g), len(x)).real)
    expected = np.fft.rfft(np.eye(3)).real.T
    compiled = ag.jit(ag.jacobian(op))
    assert_close([ag.jacobian(op)(X), compiled(X), compiled(X)], [expected] * 3)
    with pytest.raises(TypeError, match="cut its gradient"):
        ag.jvp(op, X, X)


def test_a_faulty_primitive_gives_an_error():
    with pytest.raises(ValueError, match=r"rule of sum gave a gradient of shape \(\).*\(3,\)"):
        ag.grad(ag.primitive(np.sum, lambda g, out, x: g))(X)
    with pytest.raises(ValueError, match=r"shape \(3, 3\)"):
        ag.grad(ag.primitive(np.sum, lambda g, out, x: g * np.ones((3, 3))))(X)
    with pytest.raises(ValueError, match="read-only"):
        ag.primitive(lambda x: np.negative(x, out=x), lambda g, out, x: -g)(Value(X))
    w = Value(2.0)
    with pytest.raises(TypeError, match="not one of its arguments"):
        ag.primitive(lambda x: x * w, lambda g, out, x: g * w)(Value(X))


def test_a_primitive_that_saves_an_intermediate():
    saved = {}

    def exp(x):
        saved["result"] = np.exp(x)
        return saved["result"]

    op = ag.primitive(exp, lambda g, out, x: g * saved["result"])
    assert ag.grad(op)(1.0) == pytest.approx(np.e)
    assert ag.grad(lambda x: op(x) + op(2 * x))(1.0) == pytest.approx(np.e + 2 * np.e**2)
    with pytest.raises(RuntimeError, match="saved"):
        ag.grad(ag.grad(op))(1.0)


def test_a_rule_keeps_the_outside_array_that_it_saw():
    slopes, shared, x = np.array([1.0, 2.0]), np.array([1.0, 2.0]), Value([1.0, 1.0])
    y = ag.primitive(lambda x: x, lambda g, out, x: g * slopes)(x).sum()
    z = ag.primitive(lambda x: x * shared, lambda g, out, x: g * shared)(x).sum()
    slopes[:] = shared[:] = 5
    y.backward()
    assert_close(x.grad, np.array([1.0, 2.0]))
    with pytest.raises(RuntimeError, match="Pass it to the op as an argument"):
        z.backward()


def test_a_primitive_may_keep_its_work_in_outside_arrays():
    saved, scratch = np.zeros(2), np.zeros(2)
    exp = ag.primitive(lambda x: np.exp(x, out=saved), lambda g, out, x: g * saved)
    square = ag.primitive(np.square, lambda g, out, x: np.multiply(2 * g, x, out=scratch))
    gradient, x = ag.grad(lambda x: (exp(exp(x)) + square(square(x))).sum()), np.array([[0.5, 1.0], [0.1, 0.2]])
    expected = np.exp(np.exp(x) + x) + 4 * x**3
    for got in (np.array([gradient(row) for row in x]), ag.vmap(gradient)(x)):
        assert_close(got, expected)


def test_vmap_names_the_remedy_for_masks_and_integer_arrays():
    def scaled(u):
        u[u < 0] *= 2

    def pivots(u, start=lambda p: np.arange(3)):
        p = np.argmax(u)
        piv = start(p)
        piv[[0, p]] = piv[[p, 0]]
        return piv

    def stored(u):
        np.zeros(3, int)[0] = np.argmax(u)

    x = np.array([[1.0, -2, 3], [-1, 2, -3]])
    for f, error, remedy in [(scaled, TypeError, "mask, u"), (pivots, IndexError, "Map"), (stored, TypeError, "Map")]:
        with pytest.raises(error, match=remedy):
            ag.vmap(f)(x)
    assert ag.vmap(pivots)(x, start=lambda p: np.arange(3) + 0 * p).tolist() == [[2, 1, 0], [1, 0, 2]]


def test_a_left_out_nan_in_a_linear_system_or_a_primitive_gives_no_wrong_number():
    root = ag.primitive(np.sqrt, lambda g, out, x: g / (2 * out))
    with np.errstate(invalid="ignore"):
        solved = ag.grad(lambda x: np.linalg.solve(np.diag([2.0, 1.0]), np.sqrt(x))[0])(np.array([4.0, -1.0]))
        rooted = ag.grad(lambda x: root(x)[0] / 2)(np.array([4.0, -1.0]))
    for gradient in (solved, rooted):
        assert np.all(np.isnan(gradient) | (gradient == [0.125, 0]))
