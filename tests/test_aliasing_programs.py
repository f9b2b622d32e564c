"""Plain NumPy is the oracle for what a program means, and its finite differences are that for the gradient."""

import os

import numpy as np
import pytest

import autograd_lite as ag
from autograd_lite import Value
from autograd_lite.engine.internal import storage

from .aliasing_programs import program
from .oracles import assert_close

COUNT = int(os.environ.get("RANDOM_PROGRAMS", 100))


@pytest.fixture(params=range(COUNT))
def case(request, monkeypatch):
    """Every other program runs as if its arrays were large, and so writes in place and drops what no rule reads."""
    if request.param % 2:
        monkeypatch.setattr(storage, "LARGE", 1)
    f, inputs = program(request.param)
    print(f.source)
    return f, inputs


def slope(f, inputs, directions, point=0, step=1e-6):
    """`inputs` gives new arrays for each call, since f writes into them, and they are moved in place."""

    def at(t):
        moved = inputs(point)
        for x, direction in zip(moved, directions):
            x += t * direction
        return f(*moved)

    return (at(step) - at(-step)) / (2 * step)


def along(gradients, directions):
    return sum(np.vdot(g, v) for g, v in zip(gradients, directions))


def in_c_order(f):
    return lambda *xs: f(*(x.copy() for x in xs))


def test_reverse_and_forward_mode(case):
    f, inputs = case
    expected, directions, given = f(*inputs()), inputs(1), inputs()
    value, gradients = ag.value_and_grad(f, (0, 1))(*given)
    assert_close(value, expected)
    assert_close(along(gradients, directions), slope(f, inputs, directions), 1e-6, scale=1)
    assert_close(ag.jvp(f, given, directions), (expected, along(gradients, directions)), scale=1)
    assert_close(ag.grad(ag.checkpoint(f), (0, 1))(*given), gradients, scale=1)
    assert_close(given, inputs(), 0)


def test_second_order(case):
    f, inputs = case
    directions, other = inputs(1), inputs(2)
    gradient = ag.grad(f, (0, 1))
    expected = slope(lambda *xs: along(gradient(*xs), other), inputs, directions)
    assert_close(along(ag.hvp(f, inputs(), directions), other), expected, 1e-6, scale=1)
    f, gradient = in_c_order(f), ag.grad(in_c_order(f), (0, 1))
    expected = ag.hvp(f, inputs(), directions)
    assert_close(ag.vjp(gradient, *inputs())[1](tuple(directions)), expected, scale=1)
    assert_close(ag.grad(lambda *xs: ag.jvp(f, xs, directions)[1], (0, 1))(*inputs()), expected, scale=1)


def test_the_users_own_graph(case):
    f, inputs = case
    f = in_c_order(f)
    leaves = [Value(x) for x in inputs()]
    total = f(*leaves)
    total.backward()
    assert_close([total, [leaf.grad for leaf in leaves]], ag.value_and_grad(f, (0, 1))(*inputs()), scale=1)
    assert_close(total, f(*inputs()))

    # Untracked Values, and tracked ones under no_grad, are changed as the arrays would be.
    arrays = [x.copy() for x in inputs()]
    expected, constants = case[0](*arrays), [Value(x, requires_grad=False) for x in inputs()]
    assert_close([case[0](*constants), constants], [expected, arrays])
    with ag.no_grad():
        assert_close([case[0](*leaves), leaves], [expected, arrays])
    assert all(leaf.is_leaf and leaf.requires_grad for leaf in leaves)


def test_vmap(case):
    f, inputs = case
    f, examples = in_c_order(f), [inputs(point) for point in range(3)]
    batch = [np.stack(column) for column in zip(*examples)]
    assert_close(ag.vmap(f)(*batch), np.array([f(*each) for each in examples]))
    gradient = ag.grad(f, (0, 1))
    expected = [np.stack(column) for column in zip(*(gradient(*each) for each in examples))]
    assert_close(ag.vmap(gradient)(*batch), expected, scale=1)
    assert_close(ag.grad(lambda *xs: ag.vmap(f)(*xs).sum(), (0, 1))(*batch), expected, scale=1)


def test_jit(case, jit_calls):
    f, inputs = case

    def both(*xs):
        return ag.value_and_grad(f, (0, 1))(*xs), in_c_order(f)(*xs)

    compiled = ag.jit(both)
    for point in range(2):
        assert_close(compiled(*inputs(point)), both(*inputs(point)), scale=1)
    assert jit_calls == {"compiled": 2}


@pytest.mark.filterwarnings("ignore:.*not contiguous:autograd_lite.JitWarning")
def test_jit_writes_into_its_arguments(case, jit_calls):
    f, inputs = case
    compiled = ag.jit(f)
    for make in (lambda: [x.copy() for x in inputs()], lambda: [x.copy() for x in inputs(1)], inputs):
        mine, theirs = make(), make()
        assert_close([compiled(*mine), mine], [f(*theirs), theirs], scale=1)
    assert jit_calls["compiled"] >= 2
