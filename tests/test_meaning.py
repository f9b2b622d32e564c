"""Code means on Values, and under every transform, what it means on NumPy's arrays; or else it raises."""

import copy
import dataclasses
import pickle
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import autograd_lite as ag
import nn
from autograd_lite import Value

from .oracles import assert_close, numeric_gradients

pytestmark = pytest.mark.usefixtures("with_and_without_fast_paths")


def by_backward(f, x):
    leaf = Value(x)
    y = f(leaf)
    y.backward()
    return y, leaf.grad


def by_jvp(f, x):
    return ag.jvp(f, x, x)[0], ag.jacobian(f, mode="forward")(x)


WAYS = {
    "backward": by_backward,
    "grad": lambda f, x: ag.value_and_grad(f)(x),
    "jvp": by_jvp,
    "vmap": lambda f, x: [
        each[1] for each in (ag.vmap(f)(np.stack([2 * x, x])), ag.vmap(ag.grad(f))(np.stack([-x, x])))
    ],
    "jit": lambda f, x: (ag.jit(f)(x.copy()), ag.jit(ag.grad(f))(x)),
    "checkpoint": lambda f, x: by_backward(ag.checkpoint(f), x),
}
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
every_transform = pytest.mark.parametrize("way", [WAYS[name] for name in ("grad", "jvp", "vmap", "jit")])


def kicked(x):
    def kick(v):
        v *= 3

    v = x.copy()
    kick(v)
    return v.sum()


def normalised_rows(x):
    m = np.outer(x, x)
    for row in m:
        row /= row.sum()
    return np.sum(m**2)


def slice_of_the_written(x):
    u = x.copy()
    v = u[:1]
    u[0] = 5 * x[1]
    return v.sum()


def diagonal_of_the_written(x):
    K = x.copy()
    d = K.diagonal()
    K[0, 0] = 9
    return d.sum()


def used_before_the_write(x):
    y = np.exp(x)
    before = y * y
    y[...] = 0
    return before.sum() + y.sum()


def rebinds_a_scalar(x):
    total = first = x[0]
    total += x[1]
    return first * total


@every_way
@pytest.mark.parametrize(
    ("f", "x", "value", "gradient"),
    [
        (kicked, [1, 1], 6, [3, 3]),
        (normalised_rows, [1, 2, 3], 7 / 6, [-2 / 9, -1 / 18, 1 / 9]),
        (slice_of_the_written, [1, 2], 10, [0, 5]),
        (diagonal_of_the_written, np.ones((2, 2)), 10, [[0, 0], [0, 1]]),
        (used_before_the_write, [0, 0], 2, [2, 2]),
        (rebinds_a_scalar, [2, 3], 10, [7, 2]),
    ],
)
def test_writes_and_views(way, f, x, value, gradient):
    assert_close(way(f, np.array(x, float)), [value, np.array(gradient)])


@dataclasses.dataclass
class Holder:
    x: object


@every_transform
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: dataclasses.asdict(Holder(x))["x"]])
def test_a_copy_inside_a_transform_is_differentiable(way, duplicate):
    assert_close(way(lambda x: np.sum(duplicate(x) ** 2), np.ones(2)), [2, np.full(2, 2)])


def test_pickling_inside_a_transform_is_refused():
    for transform in (ag.grad, ag.vmap, lambda f: ag.jacobian(f, mode="forward")):
        with pytest.raises(TypeError, match="Pickling"):
            transform(lambda x: pickle.loads(pickle.dumps(x)).sum())(np.ones(2))


@every_transform
def test_a_write_to_an_argument_leaves_the_callers_array_alone(way):
    def f(x):
        x *= x
        return x.sum()

    x = np.array([1.0, 2.0])
    assert_close([way(f, x), x], [[5, 2 * np.array([1, 2])], np.array([1, 2])])


def test_an_argument_with_no_axes_is_an_array():
    def f(x):
        y = x
        y *= 3
        return x * x

    assert ag.value_and_grad(f)(np.array(2.0)) == (f(np.array(2.0)), 36)
    assert ag.value_and_grad(f)(2.0) == (f(2.0), 4)


def test_a_write_to_one_of_two_arguments_that_overlap_is_refused():
    def f(a, b):
        a += 1
        return np.sum(a * b)

    x = np.arange(4.0)
    for call in (lambda: ag.grad(f)(x, x), lambda: ag.grad(f, (0, 1))(x[:3], x[1:]), lambda: ag.jvp(f, (x, x), (x, x))):
        with pytest.raises(ValueError, match="shares its memory"):
            call()
    assert_array_equal(ag.grad(f)(x[::2], x[1::2]), [1, 3])


def test_an_update_under_no_grad_updates():
    p = Value([1.0, 1.0])
    first = p[:1]
    loss = np.sum(p * p)
    loss.backward()
    with ag.no_grad():
        for each in [p]:
            each -= 0.1 * each.grad
    assert_close([p, first], [np.full(2, 0.8), np.full(1, 0.8)])
    assert p.is_leaf
    loss.backward()
    assert_array_equal(p.grad, [4, 4])


@pytest.mark.parametrize("write", ["p += 1", "p[0] = 1", "p[:1] *= 2", "np.exp(p, out=p)", "p.sort()", "p.T.fill(0)"])
@pytest.mark.parametrize("kind", [Value, nn.Parameter])
def test_a_recorded_write_to_a_leaf_is_refused(kind, write):
    p = kind([2.0, 1.0])
    with pytest.raises(RuntimeError, match=r"x = x \+"):
        exec(write, {"np": np, "p": p})
    assert_array_equal(p.data, [2, 1])


@pytest.mark.parametrize("update", ["p -= 0.1 * p.grad", "p += -rate * p.grad", "p -= rate * (g + p)", "p *= 0.5"])
def test_an_update_of_a_scalar_leaf_is_never_silently_lost(update):
    p = Value(1.0)
    (p * p).backward()
    names = {"p": p, "rate": Value(0.1), "g": p.grad}
    with ag.no_grad(), pytest.raises(RuntimeError, match=r"p\.data -="):
        exec(update, names)


def test_a_running_total_leaves_its_first_term_alone():
    bias, w = Value(1.0), Value(2.0)
    (bias * w).backward()
    for mode in (ag.no_grad(), ag.scope("recorded")):
        with mode:
            total = bias
            total += w * 3
        assert (total.data, bias.data) == (7, 1)


def test_a_scalar_parameter_is_updated_in_place():
    p = same = nn.Parameter(1.0)
    with ag.no_grad():
        p -= 0.25
    assert (p is same, same.data) == (True, 0.75)


def test_a_view_follows_writes_through_data():
    p = Value(np.ones((2, 2)))
    row, held = p[0], p.data
    held[0, 1] = 5
    assert_array_equal(row.data, [1, 5])
    row.data = [2, 3]
    assert_array_equal(held, [[2, 3], [1, 1]])
    z = ag.zeros(2)
    np.asarray(z)[0] = 1
    assert_array_equal(z.data, [1, 0])


def test_a_view_keeps_its_gradient_when_its_base_is_only_looked_at():
    p = Value(np.ones((2, 2)))
    row = p[0]
    first, held = row.sum(), p.data
    (first + row.sum()).backward()
    assert_array_equal([row.grad, p.grad[0], held[0]], [[2, 2], [2, 2], [1, 1]])


def test_a_view_made_under_no_grad_cannot_cut_the_gradient_of_its_base():
    h = Value([1.0, 2.0]) * 2
    with ag.no_grad():
        first = h[:1]
    assert not first.requires_grad
    with pytest.raises(RuntimeError, match="made under no_grad"):
        first *= 2


def test_an_outside_array_can_be_the_workspace_of_many_calls():
    work = ag.zeros(3)

    def f(x):
        work[:2] = x * x
        return work.sum()

    for x in (np.array([1.0, 2.0]), np.array([3.0, 4.0])):
        value, gradient = ag.value_and_grad(f)(x)
        assert (type(value), type(gradient)) == (float, np.ndarray)
        assert_close([value, gradient, work, ag.jvp(f, x, x)[1]], [x @ x, 2 * x, np.append(x * x, 0), 2 * x @ x])
        assert not work.requires_grad
    ag.vmap(f)(np.ones((4, 2)))
    with pytest.raises(TypeError, match="inside the function"):
        work.sum()


def test_an_in_place_operator_keeps_shape_dtype_and_label():
    h = Value(np.ones(2, np.float32)) * 1
    h.label = "h"
    h += np.ones(2)
    h[0] = 3
    assert (h.dtype, h.label) == (np.float32, "h")
    with pytest.raises(ValueError, match=r"shape \(2, 2\)"):
        h += np.ones((2, 2))
    array = np.zeros(2)
    with pytest.raises(TypeError, match=r"ag.zeros.*a = a \+ v"):
        array += h
    with pytest.raises(TypeError, match="Cannot cast"):
        ag.vmap(lambda i: i.__iadd__(0.5))(np.ones((2, 2), int))


@pytest.mark.filterwarnings("ignore:you are shuffling")
def test_shuffle_is_refused_since_it_would_duplicate_rows():
    x = ag.array(np.arange(20.0).reshape(10, 2))
    with pytest.raises(TypeError, match="permutation"):
        np.random.default_rng(0).shuffle(x)
    assert_array_equal(x.data.ravel(), np.arange(20))


# Other libraries


def test_a_masked_array_does_not_read_the_insides_of_a_value():
    for f in (lambda m, x: m - x, lambda m, x: x - m, np.subtract):
        with pytest.raises(TypeError):
            ag.grad(lambda x, f=f: np.sum(f(np.ma.masked_invalid([1, np.nan]), x) ** 2))(np.zeros(2))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_matrix_is_not_taken_for_an_array():
    matrix, x = np.matrix([[1.0, 2.0], [3.0, 4.0]]), Value(np.ones((2, 2)))
    for f in (
        lambda: matrix * x,
        lambda: x * matrix,
        lambda: matrix @ x,
        lambda: np.dot(matrix, x),
        lambda: x + matrix,
    ):
        with pytest.raises(TypeError, match=r"np\.asarray"):
            f()
    assert_array_equal(Value(matrix).data, matrix)


def test_a_foreign_type_gets_its_turn():
    class Quantity:
        def __array__(self, dtype=None, copy=None):
            return np.ones(2)

        def __array_ufunc__(self, *args, **keywords):
            return "its ufunc"

        def __array_function__(self, *args):
            return "its function"

        def __rmul__(self, other):
            return "its operator"

    x = Value([1.0, 2.0])
    assert [x * Quantity(), np.add(x, Quantity()), np.dot(x, Quantity())] == [
        "its operator",
        "its ufunc",
        "its function",
    ]
    with pytest.raises(TypeError):
        ag.grad(lambda x: (x - pd.Series([1.0, np.nan])).sum())(np.zeros(2))


def test_numpys_own_numbers():
    a = np.random.default_rng(0).normal(size=(5, 5))
    assert_close(np.linalg.eigh(Value(a), "U"), np.linalg.eigh(a, "U"))
    for numbers in ([np.nan, 1.0, 2.0], [1.0, np.nan, 0.0], [1.0, 3.0, 2.0]):
        values = list(map(Value, numbers))
        for f in (np.max, np.min, lambda x: np.array(x).max(), lambda x: np.maximum(np.array(x), 1.5)):
            assert_close(ag.asarray(f(values)), f(numbers))
    assert not Value(np.nan) >= 1
    assert max(Value(1.0), Value(np.nan)).data == 1


# Models under transforms

X = np.array([[1.0, 2.0], [3.0, 5.0]])


@pytest.mark.parametrize(
    "loss",
    [
        lambda model, ps: model(X).sum(),
        lambda model, ps: model(X).sum() + sum(np.sum(p**2) for p in ps),
        lambda model, ps: (model.load_state_dict(dict(zip(model.state_dict(), ps))), model(X).sum())[1],
        lambda model, ps: (setattr(model.weight, "data", ps[0]), model(X).sum())[1],
        lambda model, ps: (setattr(model, "weight", nn.Parameter(ps[0])), model(X).sum())[1],
    ],
)
@pytest.mark.parametrize(
    "transform", [ag.grad, lambda f: ag.jacobian(f, mode="forward"), lambda f: ag.no_grad()(ag.grad(f))]
)
def test_parameters_that_are_reached_another_way_never_get_zeros(loss, transform):
    model = nn.Linear(2, 1, rng=0)
    with pytest.raises((TypeError, ValueError), match=r"nn\.functional_call"):
        transform(lambda ps: loss(model, ps))(list(model.parameters()))


def test_a_value_may_be_both_an_argument_and_a_constant():
    w = Value(3.0)
    assert ag.grad(lambda x: x * w)(w).item() == 3
    with pytest.raises(ValueError, match="another name"):
        ag.grad(lambda x: w * w)(w)


@pytest.mark.parametrize("wrap", [lambda f: f, ag.jit])
def test_functional_call(wrap):
    model = nn.MLP(2, [3, 1], "tanh", rng=0)
    model.layers[0].register_forward_hook(lambda module, args, output: output * module.bias)
    before, given = model.state_dict(), {name: p.data + 1 for name, p in model.named_parameters()}

    def loss(parameters, x):
        return nn.functional_call(model, parameters, x).sum()

    def by_hand(w, b, v, c, x):
        return np.sum(np.tanh((x @ w.T + b) * b) @ v.T + c)

    gradients = wrap(ag.vmap(ag.grad(loss), (None, 0)))(given, X)
    for row, x in enumerate(X):
        expected = numeric_gradients(by_hand, [*given.values(), x])[:4]
        assert_close([each[row] for each in gradients.values()], expected, 1e-6)
    assert_close(wrap(loss)(list(given.values()), X), by_hand(*given.values(), X))
    assert_close(list(model.state_dict().values()), list(before.values()), 0)
    with pytest.raises(ValueError, match="no parameter 'w'"):
        loss({"w": 1.0}, X)


@pytest.mark.parametrize("wrap", [lambda f: f, ag.jit])
@pytest.mark.parametrize("shape", [(), (2000,)])
def test_threads_share_a_leaf(wrap, shape):
    x = Value(np.ones(shape))
    one_pass = wrap(lambda: np.sum(2 * x).backward())
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: [one_pass() for _ in range(500)], range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert_array_equal(x.grad, 4000)


# What a write costs

SIDE = 400
WRITES = {
    "element": "K[i, i] += k[i]",
    "row": "K[i] = K[i - 1] + k[i]",
    "element of a row": "K[i][i] = k[i]",
    "index arrays": "K[np.ix_(d, d)] += k[i] * np.eye(3)",
    "mixed index": "K[i : i + 2, d] = k[i]",
    "mask": "K[i, np.arange(SIDE) == i] *= k[i]",
    "add.at": "np.add.at(K, (d, d), k[i])",
    "transpose": "K.T[i, :3] = k[i]",
    "ravel": "K.ravel()[d] += k[i]",
    "flat": "K.flat[d] = k[i]",
    "out": "np.multiply(K[i, :3], k[i], out=K[i + 1, :3])",
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("way", ["backward", "grad", "jvp", "vmap", "checkpoint", "hessian"])
def test_a_write_takes_the_memory_of_what_it_touches(way, write, monkeypatch):
    """Counts the arrays of full size that writes make, so that it shows for those that are freed at once too."""
    code, copies = compile(write, "write", "exec"), []
    destination = ag.ops.indexing._destination

    def counted(x, in_place):
        result = destination(x, in_place)
        copies.append(result is not x and x.size >= SIDE**2)
        return result

    def f(k):
        K = np.ones_like(k, shape=(SIDE, SIDE))
        for i in range(len(k)):
            exec(code, {"np": np, "K": K, "k": k, "i": i, "d": np.array([i, i + 1, 0]), "SIDE": SIDE})
        return np.sum(K * K)

    k = np.linspace(1, 2, 60)
    run = {
        "jvp": lambda: ag.jvp(f, k, k)[0],
        "vmap": lambda: ag.vmap(ag.value_and_grad(f))(k[None])[0][0],
        "hessian": lambda: ag.grad(lambda k: ag.grad(f)(k) @ k)(k).sum() * 0 + f(k),
    }.get(way, lambda: WAYS[way](f, k)[0])
    monkeypatch.setattr(ag.ops.indexing, "_destination", counted)
    tracemalloc.start()
    value = run()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_close(value, f(k))
    assert peak < 20 * 8 * SIDE**2
    assert 0 < sum(copies) < 12


def test_a_transform_keeps_only_what_its_rules_read():
    def wave(c):
        before = now = np.sin(np.arange(64.0 * 64)).reshape(64, 64) + 0 * c
        for _ in range(50):
            laplacian = np.roll(now, 1, 0) + np.roll(now, -1, 0) + np.roll(now, 1, 1) + np.roll(now, -1, 1) - 4 * now
            before, now = now, 2 * now - before + c * laplacian
        return np.sum(now**2)

    c = np.full((64, 64), 0.1)
    tracemalloc.start()
    gradient = ag.grad(wave)(c)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_close(gradient, by_backward(wave, c)[1])
    assert peak < 1.8 * 50 * c.nbytes  # one Laplacian for each step, of the eleven arrays that a step makes


def test_a_deep_copy_of_a_result_still_leads_to_its_leaves():
    x, s = Value([1.0, 2.0]), Value(3.0)
    state = {"h": x * s}
    (copy.deepcopy(state)["h"] * state["h"]).sum().backward()
    assert_close([*x.grad, s.grad], [18, 36, 30])


@pytest.mark.parametrize("leaf_first", [False, True])
def test_leaves_that_are_copied_along_get_the_gradient(leaf_first):
    x, s = Value([1.0, 2.0]), Value(3.0)
    y = (x * s * s).sum()
    y_copy, s_copy = copy.deepcopy((s, y))[::-1] if leaf_first else copy.deepcopy((y, s))
    y_copy.backward()
    assert_close([*x.grad, s_copy.grad], [9, 9, 18])
    assert not s.has_grad


@pytest.fixture
def restless_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(4) as pool:
        yield pool
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("size", [40, 600])
@pytest.mark.parametrize("line", ["a[i] = 2 * x[i]", "a[i] += x[i]", "a[i : i + 1] *= 2", "a[np.array([i])] *= 2"])
def test_threads_may_write_their_own_elements(restless_threads, size, line):
    x, code = Value(np.ones(size)), compile(line, "<line>", "exec")
    a = x.copy()
    list(restless_threads.map(lambda i: exec(code, {"a": a, "x": x, "i": i, "np": np}), range(size)))
    a.sum().backward()
    assert_array_equal([a.data, x.grad], 2)


def test_functional_calls_from_several_threads_take_turns(restless_threads):
    layer = nn.Linear(1, 1, bias=False)
    own, x = layer.weight.data.copy(), np.ones(1)
    results = restless_threads.map(lambda w: nn.functional_call(layer, [np.full((1, 1), w)], x).item(), range(300))
    assert list(results) == list(range(300))
    assert_array_equal(layer.weight.data, own)
    with layer.weight.standing_for(own + 1), pytest.raises(RuntimeError, match="Another thread"):
        restless_threads.submit(layer, x).result()


def test_a_hook_on_a_view_is_never_skipped():
    p, seen = Value([1.0, 2.0, 3.0]), []
    part = p[:2]
    handle = part.register_hook(seen.append)
    for step in range(4):
        if step == 3:
            handle.remove()
        (part * part).sum().backward()
        p.data -= 1
    assert_array_equal(seen, [[2, 4], [0, 2], [-2, 0]])

    h = p * 2
    part = h[:2]
    part.register_hook(seen.append)
    h[2] = 0
    with pytest.raises(RuntimeError, match="after the last write"):
        part.sum()


def test_parents_keep_the_numbers_that_the_op_saw():
    a = Value([1.0, 2.0, 3.0]) * 2
    y, view = a.sum(), a[:2]
    assert y.parents[0] is a
    view *= 3
    assert_array_equal(y.parents[0].data, [2, 4, 6])
    assert y.parents[0] is y.parents[0]

    def depth(value):
        return 1 + max(map(depth, value.parents), default=0)

    assert depth(a) == 5


def test_setting_the_data_of_one_element_is_not_lost():
    p = Value([1.0, 2.0])
    with pytest.raises(RuntimeError, match=r"p\.data\[i\]"):
        p[0].data += 1


@pytest.mark.parametrize("order", [1, 2])
def test_gradcheck_takes_a_function_that_writes_into_its_argument(order):
    def softmax(x):
        x -= x.max()
        np.exp(x, out=x)
        x /= x.sum()
        return x**2

    x = np.array([0.1, 0.7, -0.4])
    assert ag.gradcheck(softmax, x, order=order).verdict == "pass"
    assert_array_equal(x, [0.1, 0.7, -0.4])


@every_way
def test_a_broadcast_that_reads_again_lies_as_before(way):
    def f(x):
        v = x.copy()
        rows = np.broadcast_to(v, (3, 3))
        v[0] = 1
        a = rows + 1
        a.ravel()[1] = 100
        return a.sum()

    x = np.array([0.0, 1.0, 2.0])
    assert_close(way(f, x), [f(x), np.array([0, 2, 3])])


@every_way
@pytest.mark.parametrize(
    "make",
    [
        lambda x: np.where(True, x[0], 0.0),
        lambda x: np.select([True], [x[0]]),
        lambda x: np.tile(x[0], ()),
        lambda x: np.real_if_close(x[0]),
        lambda x: np.block(x[0]),
        lambda x: np.percentile(x[0], 30, keepdims=True),
        lambda x: np.nanmedian(x[0], keepdims=True),
        lambda x: np.roll(x[0], 1),
        lambda x: np.apply_along_axis(lambda v: v[0], 0, x),
        lambda x: np.tensordot(x, np.array([1.0, 0.0]), 1),
    ],
)
def test_an_array_with_no_axes_is_written_in_place(way, make):
    def f(x):
        total = other_name = make(x)
        total += x[1]
        return other_name * 1

    x = np.array([2.0, 3.0])
    assert_close(way(f, x), [f(x), np.ones(2)])
