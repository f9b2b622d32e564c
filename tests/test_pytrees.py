"""Dataclasses and named tuples in every transform, auxiliary results, and primitives with several results."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pytest
import scipy.linalg

import autograd_lite as ag
import nn

from .oracles import assert_close, numeric_gradients

X = np.array([0.5, -1.0, 2.0])


@dataclass
class Line:
    w: Any
    b: Any

    def at(self, x):
        return np.sin(self.w * x + self.b)


@dataclass(frozen=True, slots=True)
class FrozenLine:
    w: Any
    b: Any
    at = Line.at


class TupleLine(NamedTuple):
    w: Any
    b: Any
    at = Line.at


def fields(line):
    return [line.w, line.b]


KINDS = pytest.mark.parametrize("kind", [Line, FrozenLine, TupleLine])


@KINDS
def test_each_transform_takes_and_gives_one(kind):
    line, slope = kind(X, 0.3), np.cos(2 * X + 0.3)
    expected = [2 * slope, slope.sum()]

    def total(line):
        return line.at(2.0).sum()

    gradient = ag.grad(total)(line)
    assert type(gradient) is kind
    assert_close(fields(gradient), expected)
    assert_close(fields(ag.grad(ag.checkpoint(total))(line)), expected)
    assert_close(ag.jvp(total, (line,), (kind(X, 1.0),))[1], 2 * slope @ X + slope.sum())
    assert_close(ag.vjp(lambda x: kind(x * x, x.sum()), X)[1](kind(X, 1.0)), 2 * X * X + 1)
    for mode in ("forward", "reverse"):
        assert_close(fields(ag.jacobian(lambda line: line.at(2.0), mode=mode)(line)), [np.diag(2 * slope), slope])
    assert_close(ag.hessian(total)(line).w.b, -2 * line.at(2.0))
    mapped = ag.vmap(ag.grad(total), in_axes=(kind(0, None),))(line)
    assert_close(fields(mapped), [2 * slope, slope])
    vector, unflatten = ag.flatten(line)
    assert_close(fields(unflatten(2 * vector)), [2 * X, 0.6])


@KINDS
@pytest.mark.parametrize("wrap", [lambda f: f, ag.jit])
def test_loops_carry_one(kind, wrap):
    @wrap
    @ag.grad
    def gradient(start):
        end, seen = ag.scan(lambda c, x: (kind(c.w * x, c.b + 1), c), start, X)
        end = ag.while_loop(lambda c: c.b < 4.5, lambda c: kind(2 * c.w, c.b + 1), end)
        return end.w.sum() + seen.w.sum()

    for _ in range(2):
        assert_close(gradient(kind(X, np.float64(0))).w, np.full(3, 4 * X.prod() + 1 + 0.5 - 0.5))


@KINDS
@pytest.mark.parametrize("w", [X, 0.5, np.ones(150_000)], ids=["array", "float", "large"])
def test_a_compiled_step_serves_each_new_one(kind, w, jit_calls):
    def step(line):
        slopes = ag.grad(lambda line: np.sum(line.at(2.0)))(line)
        return kind(line.w - 0.1 * slopes.w, line.b - 1e-6 * slopes.b)

    compiled, ours, expected = ag.jit(step), kind(w, 0.3), kind(w, 0.3)
    for _ in range(8):
        ours, expected = compiled(ours), step(expected)
    assert type(ours) is kind
    assert_close(fields(ours), fields(expected))
    assert jit_calls["compiled"] == 8
    assert "recording 4" not in compiled.report()


@dataclass(frozen=True)
class Layer:
    w: Any
    name: str = "first"
    activation: Any = np.tanh
    depth: int = field(default=2, metadata={"static": True})

    def __post_init__(self):
        assert np.all(self.w > 0)

    @cached_property
    def square(self):
        return self.w**2

    def total(self):
        return sum(self.activation(-self.square).sum() for _ in range(self.depth))


def test_text_functions_and_static_fields_are_no_leaves_and_nothing_cached_is_used():
    layer = Layer(abs(X))
    layer.total()
    for gradient in (ag.grad(Layer.total), ag.jit(ag.grad(Layer.total))):
        found = gradient(layer)
        assert (found.name, found.activation, found.depth) == ("first", np.tanh, 2)
        assert_close(found.w, -4 * abs(X) / np.cosh(X**2) ** 2)
        assert_close(gradient(replace(layer, activation=np.positive, depth=3)).w, -6 * abs(X))


def test_a_compiled_function_notices_a_change_to_the_class_or_the_instance(monkeypatch):
    line, at = Line(X.copy(), 0.0), ag.jit(lambda line: line.at(1.0))
    at(line)
    line.w[0], line.b = 4.0, 1.0
    assert_close(at(line), np.sin(line.w + 1))
    monkeypatch.setattr(Line, "at", lambda self, x: self.w * 2)
    assert_close(at(line), 2 * line.w)
    line.at = lambda x: 7.0
    assert at(line) == 7


def test_a_dataclass_that_a_compiled_function_changes_is_an_outside_object(jit_calls):
    @ag.jit
    def tick(line, x):
        line.b += 1
        return line.w * x + line.b

    line = Line(X, 0)
    assert_close([tick(line, X) for _ in range(6)], [X * X + b for b in range(1, 7)])
    assert (line.b, type(line.w), jit_calls["compiled"]) == (6, np.ndarray, 5)


def test_a_compiled_function_may_ask_which_dataclass_it_has():
    usual, other = Line(X, 1.0), Line(X, 2.0)
    scaled = ag.jit(lambda line: line.w * (2 if line is usual else 3))
    assert_close([scaled(each) for each in (usual, other, usual, other)], [2 * X, 3 * X] * 2)
    assert "is compiled" in scaled.report()


def test_dataclasses_that_refer_to_one_another_are_outside_objects(jit_calls):
    nodes = [Line(X * i, []) for i in range(12)]
    for node in nodes:
        node.b += nodes
    total = ag.jit(lambda node, x: x + node.b[2].w)
    assert_close([total(nodes[0], X), total(nodes[0], -X), jit_calls["compiled"]], [3 * X, X, 2])


def test_one_of_numpys_named_tuples_is_an_argument(jit_calls):
    assert_close([ag.jit(lambda pair: pair.sign * 2)(np.linalg.slogdet(-np.eye(3))), jit_calls["compiled"]], [-2, 1])


def test_a_dataclass_from_outside_is_never_returned_stale():
    line = Line(1.0, 2.0)
    get = ag.jit(lambda x: (x + 1, line))
    with pytest.warns(ag.JitWarning, match="returns a Line"):
        assert get(X)[1] is line


def test_vmap_passes_a_shared_dataclass_as_it_is():
    line, seen = Line(1.0, 2.0), []
    line.b = line
    ag.vmap(lambda line, x: seen.append(line) or x, in_axes=(None, 0))(line, X)
    assert seen[0] is line
    assert ag.grad(lambda x, line: x * line.b.w)(2.0, line) == 1


def test_an_attribute_that_is_no_field_is_refused():
    line = Line(X, 1.0)
    line.twice = 2 * line.w
    with pytest.raises(TypeError, match="Make each attribute a field"):
        ag.grad(lambda line: line.twice.sum())(line)


# Auxiliary results


def with_aux(x):
    return np.sum(x**3), {"square": x * x, "largest": np.argmax(x), "name": "cube", "line": Line(x[:2], None)}


@pytest.mark.parametrize("wrap", [lambda f: f, ag.jit])
@pytest.mark.parametrize(
    "transformed",
    [
        ag.grad(with_aux, has_aux=True),
        ag.jacobian(with_aux, has_aux=True),
        ag.jacobian(with_aux, mode="forward", has_aux=True),
        lambda x: (both := ag.value_and_grad(with_aux, has_aux=True)(x))[1:] + both[0][1:],
        lambda x: (three := ag.vjp(with_aux, x, has_aux=True))[1](1.0) + three[2:],
    ],
)
def test_aux_comes_back_as_plain_numbers(transformed, wrap):
    transformed = wrap(transformed)
    for x in (X, -X):
        gradient, aux = transformed(x)
        assert (type(aux["square"]), aux["largest"], aux["name"], aux["line"].b) == (
            np.ndarray,
            x.argmax(),
            "cube",
            None,
        )
        assert_close([gradient, aux["square"], aux["line"].w], [3 * x**2, x * x, x[:2]])


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_aux_keeps_its_derivative_for_the_transforms_around(mode):
    def square(x):
        return ag.jacobian(with_aux, mode=mode, has_aux=True)(x)[1]["square"]

    assert_close([ag.jacobian(square)(X), ag.vmap(square)(np.stack([X, 2 * X]))[1]], [np.diag(2 * X), 4 * X * X])
    outside = ag.Value(3.0)
    ag.grad(lambda x: (x, x * outside), has_aux=True)(2.0)[1].backward()
    assert outside.grad == 2


def test_errors_about_aux():
    with pytest.raises(TypeError, match="must return a pair"):
        ag.grad(np.sin, has_aux=True)(np.ones(2))
    with pytest.raises(ValueError, match="has_aux=True"):
        ag.grad(lambda x: (x, x))(1.0)


# Primitives with several results, and with residuals

polar = ag.primitive(
    lambda x, y: (np.hypot(x, y), np.arctan2(y, x)),
    lambda g, out, x, y: g[0] * x / out[0] - g[1] * y / out[0] ** 2,
    lambda g, out, x, y: g[0] * y / out[0] + g[1] * x / out[0] ** 2,
    multiple_results=True,
)


@pytest.mark.parametrize("use", [lambda r, angle: np.sum(r * np.sin(2 * angle)), lambda r, angle: angle[1] ** 3])
@pytest.mark.parametrize("y", [X[::-1], 0.7])
def test_several_results_work_under_every_transform(use, y):
    def ours(x, y):
        return use(*polar(x, y))

    def reference(x, y):
        return use(np.hypot(x, y), np.arctan2(y, x))

    for transform in (
        lambda f: ag.value_and_grad(f, (0, 1)),
        ag.hessian,
        lambda f: ag.jacobian(f, 1, "forward"),
        lambda f: lambda x, y: ag.vmap(ag.grad(f), (0, None))(np.stack([x, 2 * x]), y),
        lambda f: ag.grad(lambda x, y: ag.scan(lambda x, _: (x + f(x, y), None), x, length=3)[0].sum()),
    ):
        assert_close(transform(ours)(X, y), transform(reference)(X, y))
    compiled = ag.jit(ag.grad(ours))
    assert_close([compiled(x, y) for x in (X, 2 * X)], [ag.grad(reference)(x, y) for x in (X, 2 * X)])
    assert "recording 2" not in compiled.report()


def test_results_keep_their_dtypes():
    top = ag.primitive(
        lambda x, k: {"values": np.sort(x)[-k:], "places": np.argsort(x)[-k:]},
        lambda g, out, x, k: np.bincount(out["places"], g["values"], len(x)),
        multiple_results=True,
    )
    found = top(x := ag.Value(X, dtype=np.float32), k=2)
    found["values"].sum().backward()
    assert (found["values"].dtype, found["places"].dtype, x.grad.dtype) == (np.float32, np.intp, np.float32)
    assert_close([found["places"], x.grad], [np.array([0, 2]), np.array([1, 0, 1])])


def test_residuals_are_computed_once_and_belong_to_their_own_call(monkeypatch):
    def forward(a, b):
        factors = scipy.linalg.lu_factor(a)
        return scipy.linalg.lu_solve(factors, b), factors

    solve = ag.primitive(
        forward,
        lambda g, out, factors, a, b: -np.outer(scipy.linalg.lu_solve(factors, g, trans=1), out),
        lambda g, out, factors, a, b: scipy.linalg.lu_solve(factors, g, trans=1),
        has_residuals=True,
    )

    def twice(a, b, solve=solve):
        return np.sin(solve(a.T + 1, solve(a, b))).sum()

    matrices = np.random.default_rng(0).standard_normal((3, 3, 3))
    expected = [numeric_gradients(lambda a, b: twice(a, b, np.linalg.solve), [a, X]) for a in matrices]
    gradient = ag.grad(twice, (0, 1))
    compiled = ag.jit(gradient)
    assert_close([compiled(a, X) for a in matrices], expected, 1e-6)
    assert_close(list(zip(*ag.vmap(gradient, (0, None))(matrices, X))), expected, 1e-6)
    calls, factorise = [], scipy.linalg.lu_factor
    monkeypatch.setattr(scipy.linalg, "lu_factor", lambda a: calls.append(a) or factorise(a))
    assert_close(gradient(matrices[0], X), expected[0], 1e-6)
    assert len(calls) == 2


def test_a_derivative_through_residuals_is_refused():
    sin = ag.primitive(lambda x: (np.sin(x), np.cos(x)), lambda g, out, cos, x: g * cos, has_residuals=True)
    assert_close(ag.jvp(sin, X, X)[1], X * np.cos(X))
    assert_close(ag.grad(lambda x: sin(x * nn.Parameter(2.0)))(1.0), 2 * np.cos(2))
    for second in (ag.grad(ag.grad(sin)), ag.jacobian(ag.grad(sin), mode="forward")):
        with pytest.raises(RuntimeError, match="residuals of lambda have no derivative"):
            second(1.0)


@pytest.mark.parametrize(
    ("forward", "options", "message"),
    [
        (lambda x: (x, x), {}, "multiple_results=True"),
        (lambda x: x, {"has_residuals": True}, "must return a pair"),
        (lambda x: (x, object()), {"has_residuals": True}, "arrays and numbers"),
        (lambda x: (x, 2**60 + 1), {"has_residuals": True}, "too large"),
        (lambda x: (x, x[x > 0]), {"multiple_results": True}, "keep its shapes"),
    ],
)
def test_errors_about_several_results(forward, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ag.vmap(ag.primitive(forward, lambda *args: None, **options))(np.stack([X, -X]))
