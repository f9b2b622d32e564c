"""L-BFGS against SciPy's, and against what is known of it. against_pytorch.py compares its steps with PyTorch's."""

import contextlib
import copy

import numpy as np
import pytest
import scipy.optimize

import autograd_lite as ag
import nn
from nn.optim.line_search import Trial, strong_wolfe

from .oracles import assert_close

WOLFE = {"line_search_fn": "strong_wolfe"}
EXACT = {"tolerance_grad": 0, "tolerance_change": 0, **WOLFE}


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def closure_of(f, *parameters):
    def closure():
        loss = f(*parameters)
        loss.backward()
        return loss

    return closure


@pytest.mark.parametrize("wrap", [lambda f: f, ag.jit])
@pytest.mark.parametrize("size", [2, 20])
def test_rosenbrock_takes_about_as_many_evaluations_as_scipy(size, wrap):
    start = np.resize([-1.2, 1.0], size)
    reference = scipy.optimize.minimize(scipy.optimize.rosen, start, method="L-BFGS-B", jac=scipy.optimize.rosen_der)
    w = nn.Parameter(start)
    optimizer, closure = nn.LBFGS([w], max_iter=500, history_size=10, **WOLFE), wrap(closure_of(rosenbrock, w))
    assert optimizer.step(closure).item() == pytest.approx(scipy.optimize.rosen(start))
    assert_close(w.data, np.ones(size), 1e-4)
    assert optimizer.evaluations < 1.3 * reference.nfev
    assert wrap is not ag.jit or ("recording 1" in closure.report() and "recording 2" not in closure.report())


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e20])
def test_least_squares_at_any_scale_with_scalar_frozen_and_unused_parameters(scale):
    rng = np.random.default_rng(0)
    a, y = rng.standard_normal((20, 4)), rng.standard_normal(20)
    w, b, unused = nn.Parameter(np.zeros((4, 1))), nn.Parameter(0.0), nn.Parameter([3.0])
    frozen = nn.Parameter(2.0, requires_grad=False)
    optimizer = nn.LBFGS([w, b, frozen, unused], max_iter=100, **EXACT)
    optimizer.step(closure_of(lambda: scale * np.sum((frozen * (a @ w)[:, 0] + b - y) ** 2)))
    assert_close(np.append(w.data, b.data), np.linalg.lstsq(np.c_[2 * a, np.ones(20)], y)[0], 1e-6)
    assert (frozen.data, unused.data, type(b.data)) == (2, 3, float)


def test_float32_stays_float32():
    w = nn.Parameter([-1.2, 1.0], dtype=np.float32)
    optimizer = nn.LBFGS([w], max_iter=200, **EXACT)
    optimizer.step(closure_of(rosenbrock, w))
    assert_close(w.data, np.ones(2), 1e-4)
    assert w.dtype == np.float32


@pytest.mark.parametrize("seed", range(40))
def test_the_search_meets_both_conditions(seed):
    rng = np.random.default_rng(seed)
    bottom, ripple, wall = 10 ** rng.uniform(-2, 2), rng.uniform(0, 0.1), rng.choice([3.0, np.inf])

    def at(t):
        u = t / bottom
        loss = (u - 1) ** 4 + ripple * np.sin(20 * u) if u < wall else np.nan
        return Trial(t, float(loss), float(4 * (u - 1) ** 3 + 20 * ripple * np.cos(20 * u)) / bottom, None)

    start, found = at(0.0), strong_wolfe(at, at(0.0), 10 ** rng.uniform(-4, 4), 0.0)
    assert found.loss <= start.loss + 1e-4 * found.length * start.slope
    assert abs(found.slope) <= 0.9 * abs(start.slope)


def test_a_step_out_of_the_domain_is_shortened_or_undone():
    w = nn.Parameter([5.0, 0.01])
    closure = closure_of(lambda: np.sum(10 * w - np.log(w)))
    with pytest.raises(FloatingPointError, match="strong_wolfe"):
        nn.LBFGS([w], lr=1000).step(closure)
    assert w.data.tolist() == [5.0, 0.01]
    nn.LBFGS([w], max_iter=100, **WOLFE).step(closure)
    assert_close(w.data, np.full(2, 0.1), 1e-4)


def test_an_interrupted_search_leaves_the_last_accepted_step():
    def run(interrupt_at, max_iter):
        w = nn.Parameter([-1.2, 1.0])
        optimizer = nn.LBFGS([w], max_iter=max_iter, max_eval=99, **WOLFE)

        def loss():
            if optimizer.evaluations == interrupt_at:
                raise KeyboardInterrupt
            return rosenbrock(w)

        with contextlib.suppress(KeyboardInterrupt):
            optimizer.step(closure_of(loss))
        return optimizer.iterations, w.data.tolist()

    iterations, place = run(9, 20)
    assert 0 < iterations < 9
    assert run(None, iterations) == (iterations, place)


@pytest.mark.parametrize("max_iter", [1, 6])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_run_resumes_bit_for_bit(tmp_path, dtype, max_iter):
    x = np.linspace(-1, 1, 9, dtype=dtype)[:, None]

    def advance(model, optimizer):
        optimizer.step(closure_of(lambda: nn.mse_loss(model(x), np.sin(3 * x))))
        return list(model.state_dict().values()), optimizer.iterations, optimizer.evaluations

    model, other = (nn.MLP(1, [4, 1], "tanh", dtype=dtype, rng=seed) for seed in (0, 1))
    optimizer = nn.LBFGS(model.parameters(), max_iter=max_iter, history_size=3, **WOLFE)
    resumed = nn.LBFGS(other.parameters())
    for _ in range(3):
        nn.save(tmp_path / "run.safetensors", model, optimizer)
        nn.load(tmp_path / "run.safetensors", other, resumed)
        twins = copy.deepcopy((model, optimizer))
        expected = advance(model, optimizer)
        assert_close([advance(other, resumed), advance(*twins)], [expected] * 2, 0)
    assert optimizer.iterations >= 3
    with pytest.raises(ValueError, match="does not fit this LBFGS"):
        nn.LBFGS(nn.MLP(1, [5, 1]).parameters()).load_state_dict(optimizer.state_dict())


def test_a_whole_step_under_jit_runs_plain_and_is_right():
    w = nn.Parameter([-1.2, 1.0])
    optimizer = nn.LBFGS([w], max_iter=100, **WOLFE)
    with pytest.warns(ag.JitWarning):
        ag.jit(lambda: optimizer.step(closure_of(rosenbrock, w)))()
    assert_close(w.data, np.ones(2), 1e-4)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("nn.LBFGS([w]).step()", r"step\(closure\)"),
        ("nn.fit(m := nn.Linear(1, 1), [[1.0]], [1.0], optimizer=nn.LBFGS(m.parameters()), progress=False)", "nn.fit"),
        ("nn.LBFGS([w]).step(lambda: w * w)", "backward"),
        ("nn.LBFGS([w]).step(lambda: (w * w).backward())", "return it"),
        ("nn.LBFGS([w]).step(closure_of(lambda: w * np.nan))", "not finite"),
        ("nn.LBFGS([w], line_search_fn='armijo')", "strong_wolfe"),
        ("nn.LBFGS([w], history_size=0)", "history_size"),
        ("nn.LBFGS([{'params': [w]}, {'params': [nn.Parameter(1.0)]}])", "one group"),
    ],
)
def test_errors_name_the_cause(source, message):
    with pytest.raises((TypeError, ValueError, FloatingPointError), match=message):
        eval(source, globals() | {"w": nn.Parameter(1.0)})
