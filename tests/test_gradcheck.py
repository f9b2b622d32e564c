import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autograd_lite as ag
import nn

X = np.array([0.3, -1.2, 2.0])

RIGHT = {
    "tiny function": (lambda x: 1e-8 * x**2, lambda x: 2e-8 * x, 3.0),
    "near the edge of the domain": (math.log, lambda x: 1 / x, 1e-7),
    "huge input": (lambda x: x**2, lambda x: 2 * x, 1e12),
    "near a kink": (lambda x: max(x, 0), lambda x: 1.0, 1e-8),
    "tiny input to a sum": (lambda x: np.exp(1 + x), lambda x: np.exp(1 + x), 1e-30),
    "zero input": (np.sin, np.cos, 0.0),
    "integer input": (np.sin, np.cos, 3),
    "fast wave": (lambda x: np.sin(1e5 * x), lambda x: 1e5 * np.cos(1e5 * x), 1.0),
    "vector": (lambda x: np.sum(np.sin(x)), np.cos, X),
    "Jacobian": (np.sin, lambda x: np.diag(np.cos(x)), X),
    "sampled": (lambda x: np.sum(np.sin(x)), np.cos, np.linspace(-1, 1, 6000)),
}


@pytest.mark.parametrize("name", RIGHT)
def test_right_gradients_pass_and_slightly_wrong_ones_fail(name):
    f, gradient, x = RIGHT[name]
    assert ag.gradcheck(f, x, grad=gradient).verdict == "pass"
    for factor in (-1, 0, 1.0001, np.nan):
        assert ag.gradcheck(f, x, grad=lambda x, factor=factor: factor * gradient(x)).verdict == "fail"


def test_one_wrong_entry_is_found():
    report = ag.gradcheck(lambda w, b: w @ w + b, X, 1.0, grad=lambda w, b: (2 * w * [1, 1.0001, 1], 1.0))
    assert not report
    assert [(row.name, row.wrong) for row in report.rows] == [("w", 1), ("b", 0)]
    assert "(1,)" in str(report)
    x = np.linspace(1, 2, 6000)
    assert ag.gradcheck(lambda x: x @ x, x, grad=lambda x: 2 * x * (np.arange(6000) != 1234)).verdict == "fail"


def test_at_a_kink_any_slope_between_the_sides_passes():
    assert [ag.gradcheck(abs, 0.0, grad=lambda x, g=g: g).verdict for g in (-1, 0.3, 1, 1.1)] == ["pass"] * 3 + ["fail"]


@pytest.mark.parametrize("claim", [0.0, 1.0])
@pytest.mark.parametrize("f", [lambda x: x + 1e17, lambda x: x + np.random.rand(), lambda x: np.nan * x, np.floor])
def test_what_differences_cannot_decide_is_inconclusive(f, claim):
    report = ag.gradcheck(f, 1.0, grad=lambda x: claim)
    assert report.verdict == "inconclusive"
    assert report.remarks
    assert not report


def test_a_wrong_shape_fails():
    assert "shape (3, 1)" in str(ag.gradcheck(np.sum, X, grad=lambda x: np.ones((3, 1))))


def test_a_wrong_rule_fails_at_the_order_where_it_is_wrong():
    assert not ag.gradcheck(ag.primitive(np.sin, lambda g, out, x: g * np.sin(x)), X)
    assert not ag.gradcheck(lambda x: x * x.detach(), X)
    stale = ag.primitive(np.sin, lambda g, out, x: g * np.cos(x.detach() if hasattr(x, "detach") else x))
    assert [ag.gradcheck(stale, X, order=order).verdict for order in (1, 2)] == ["pass", "fail"]
    assert ag.gradcheck(lambda tree: np.sin(tree["a"][0]) * tree["b"], {"a": [X], "b": 2.0}, order=2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_module_is_checked_by_name_and_left_as_it_was(dtype):
    model, x, y = nn.MLP(3, [4, 2], "tanh", dtype=dtype, rng=0), X[None].astype(dtype), np.array([1])
    weight = model.layers[0].weight
    held, calls = weight.data, []
    before = held.copy()
    report = ag.gradcheck(lambda model, y: nn.cross_entropy(model(x), y), model, y)
    assert report
    assert [row.name for row in report.rows] == [name for name, _ in model.named_parameters()]
    with pytest.raises(KeyError):
        ag.gradcheck(lambda model: calls.append(0) or {True: model(x)}[len(calls) < 9], model)
    assert weight.data is held
    assert_array_equal(held, before)
    assert not weight.has_grad


def test_it_does_not_pass_what_it_did_not_check():
    w = ag.Value(X)
    assert ag.gradcheck(lambda _: (w**3).sum(), w, order=2).rows[1].gradient
    assert not ag.gradcheck(lambda x: x[0] * x[1], [1, 2.0], grad=lambda x: [99, x[0]])
    assert "Held fixed, and not checked: n" in str(ag.gradcheck(lambda x, n: x**n, 2.0, 3))


def test_names_stay_text_in_a_notebook():
    assert "&lt;b&gt;" in ag.gradcheck(lambda tree: tree["<b>"] ** 2, {"<b>": 1.0})._repr_html_()
