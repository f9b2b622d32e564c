"""Tables whose rows are looked up: their gradient is kept as rows, and a step touches only those."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest

import autograd_lite as ag
import nn

from .oracles import assert_close

LENGTH, WIDTH = 3000, 4
plain_and_compiled = pytest.mark.parametrize("wrap", [lambda f: f, ag.jit], ids=["plain", "compiled"])


@pytest.fixture(autouse=True)
def _calls_are_replayed(jit_calls, request):
    yield
    assert not jit_calls["plain"] or "bad_index" in request.node.name


def new_table(length=LENGTH, width=WIDTH):
    return nn.Parameter(np.random.default_rng(0).standard_normal((length, width)))


def batches(count, size=12):
    """Rows repeat within a batch and between batches, and the first weight of each is zero."""
    rng = np.random.default_rng(1)
    return [
        (rng.integers(-6, 14, size), rng.standard_normal((size, 1)) * np.sign(range(size))[:, None])
        for _ in range(count)
    ]


def loss_of(table, rows, weights):
    return np.sum(weights * np.sin(table[rows]))


def gradient_of(numbers, rows, weights):
    gradient = np.zeros_like(numbers)
    np.add.at(gradient, rows, weights * np.cos(numbers[rows]))
    return gradient


def stepper(table, optimizer, between=lambda table: None, set_to_none=True):
    def step(rows, weights):
        optimizer.zero_grad(set_to_none)
        loss_of(table, rows, weights).backward()
        between(table)
        optimizer.step()

    return step


@plain_and_compiled
@pytest.mark.parametrize("size", [12, 500])
def test_gradients_add_up_and_writes_to_them_count(wrap, size):
    table = new_table()
    backward, expected = wrap(lambda *batch: loss_of(table, *batch).backward()), 0
    for number, batch in enumerate(batches(5, size)):
        backward(*batch)
        expected = expected + gradient_of(table.data, *batch)
        if number == 2:
            table.grad[2000] = expected[2000] = 7
    assert type(table.grad) is np.ndarray
    assert_close(table.grad, expected)
    before = table.data.copy()
    wrap(nn.SGD([table], lr=0.5).step)()
    assert_close(table.data, before - 0.5 * expected)


@pytest.mark.parametrize("length", [400, 3000, 5_000_000])
def test_rows_hold_the_bits_of_the_whole_gradient(length):
    rng, table = np.random.default_rng(0), nn.Parameter(np.zeros(length, np.float32))
    rows, weights = np.append(rng.integers(length, size=90), [-1, length - 1, -1]), rng.random(93, np.float32)
    (table[rows] @ weights).backward()
    indices, kept, _ = table.grad_rows
    assigned, added = np.zeros((2, length), np.float32)
    assigned[indices] = kept
    np.add.at(added, rows, weights)
    assert np.array_equal(assigned, added) and np.array_equal(table.grad, added)


@plain_and_compiled
@pytest.mark.parametrize(
    "source",
    [
        "SGD(p, 0.1, maximize=True)",
        "SGD(p, 0.1, momentum=0.9)",
        "SGD(p, 0.1, weight_decay=0.1)",
        "Adagrad(p, 0.1, lr_decay=0.1, initial_accumulator_value=0.5)",
    ],
)
def test_a_step_is_that_of_the_whole_gradient(source, wrap):
    table, twin = new_table(), new_table()
    optimizer, reference = (eval(f"nn.{source}", {"nn": nn, "p": [each]}) for each in (table, twin))
    step = wrap(stepper(table, optimizer))
    for batch in batches(4):
        step(*batch)
        twin.grad = gradient_of(twin.data, *batch)
        reference.step()
    assert_close([table, table.grad], [twin, twin.grad])
    assert_close(*([*each.state_dict()["state"][0].values()] for each in (optimizer, reference)))


@plain_and_compiled
@pytest.mark.parametrize(("length", "looks"), [(LENGTH, False), (LENGTH, True), (20, False)])
def test_sparse_adam_steps_the_rows_that_were_looked_up(wrap, length, looks):
    table = new_table(length)
    step = wrap(stepper(table, nn.SparseAdam([table], 0.1, eps=1e-3), lambda table: looks and table.grad))
    expected, mean, square = table.data.copy(), *np.zeros((2, length, WIDTH))
    for number, (rows, weights) in enumerate(batches(6), 1):
        step(rows, weights)
        gradient, rows = gradient_of(expected, rows, weights), np.unique(rows % length)
        mean[rows] += 0.1 * (gradient - mean)[rows]
        square[rows] += 0.001 * (gradient**2 - square)[rows]
        expected[rows] -= 0.1 * (1 - 0.999**number) ** 0.5 / (1 - 0.9**number) * (mean / (square**0.5 + 1e-3))[rows]
    assert_close(table.data, expected)


@plain_and_compiled
@pytest.mark.parametrize("clip", [nn.clip_grad_norm_, nn.clip_grad_value_])
def test_clipping_and_zeroing_keep_the_rows(wrap, clip):
    table, twin = new_table(), new_table()
    step = wrap(stepper(table, nn.SGD([table], 0.1), lambda table: clip([table], 0.3), set_to_none=False))
    for batch in batches(3):
        step(*batch)
        assert table.grad_rows is not None
        twin.grad = gradient_of(twin.data, *batch)
        clip([twin], 0.3)
        twin.data -= 0.1 * twin.grad
    assert_close([table, table.grad], [twin, twin.grad])


@plain_and_compiled
def test_a_table_that_is_also_used_whole(wrap):
    table = new_table()
    optimizer, expected = nn.SGD([table], 0.1), table.data.copy()

    @wrap
    def step(rows, weights, tied):
        optimizer.zero_grad()
        (loss_of(table, rows, weights) + (np.sum(table**2) if tied else 0)).backward()
        optimizer.step()

    for batch, tied in zip(batches(4), [False, True, False, True]):
        step(*batch, tied)
        expected -= 0.1 * (gradient_of(expected, *batch) + 2 * expected * tied)
    assert_close(table.data, expected)


@plain_and_compiled
@pytest.mark.parametrize("kind", [nn.SGD, nn.SparseAdam, nn.Adagrad])
def test_a_step_makes_no_array_as_large_as_the_table(wrap, kind):
    table = new_table(20_000, 16)
    step = wrap(stepper(table, kind([table])))
    first, second, third = batches(3)
    step(*first), step(*second)
    tracemalloc.start()
    with ag.no_grad():
        loss_of(table, *third)
    step(*third)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < table.nbytes / 20
    if wrap is ag.jit:
        assert step.report().endswith("NumPy calls: none")
        assert step._replays[0].executable.schedule.scratch_bytes < table.nbytes / 10


def test_a_graph_keeps_what_it_saw_while_the_table_changes_in_place():
    table = new_table()
    step, (batch, *others) = stepper(table, nn.SGD([table], 0.1)), batches(4)
    step(*batch)
    before = table.data.copy()
    loss = loss_of(table, *batch) + np.sum(table**2) + ag.checkpoint(loss_of)(table, *batch)
    for each in others:
        step(*each)
    table.grad = None
    loss.backward()
    assert_close(table.grad, 2 * gradient_of(before, *batch) + 2 * before)


def test_the_inspection_tools_take_a_table_in_training():
    table = new_table()
    step, (batch,) = stepper(table, nn.SGD([table], 0.1)), batches(1)
    step(*batch)
    loss = loss_of(table, *batch)
    loss.backward()
    assert not ag.diagnose(loss).findings
    assert "nan" not in ag.draw(loss).source + str(ag.explain(loss, table))
    assert table.grad_rows is not None


def test_hooks_and_exact_zeros():
    table, rows = nn.Parameter(np.linspace(-1, 1, LENGTH)), np.array([0, -1, -1])
    picked = table[rows]
    with np.errstate(invalid="ignore"):
        np.where(picked > 0, np.sqrt(picked), 0).sum().backward()
    assert table.grad_rows.rows.tolist() == [0, 0, 1]
    table.register_hook(lambda g: g + 1)
    table[rows].sum().backward()
    assert table.grad[[0, 1, -1]].tolist() == [2, 1, 4]


def test_a_bad_index_changes_nothing():
    @ag.jit
    def write(a, b, i, j):
        a[i] = 1.0
        np.add.at(b, j, 2.0)

    a, b, good = np.zeros(5), np.zeros(5), np.array([1, 1])
    write(a, b, good, good)
    with pytest.raises(IndexError):
        write(a, b, good, np.array([0, 5]))
    assert (a.tolist(), b.tolist()) == ([0, 1, 0, 0, 0], [0, 4, 0, 0, 0])


def test_a_subclass_with_another_rule_gets_the_whole_gradient():
    class Drifting(nn.SGD):
        def descent(self, gradient, state, step, options):
            return gradient + 1

    table = new_table()
    before, (batch,) = table.data.copy(), batches(1)
    stepper(table, Drifting([table]))(*batch)
    assert_close(table.data, before - 1 - gradient_of(before, *batch))


def test_training_goes_on_from_a_checkpoint_or_a_copy(tmp_path):
    def start():
        model = nn.Embedding(LENGTH, WIDTH, rng=0)
        return model, nn.SparseAdam(model.parameters(), 0.1)

    runs, (*early, last) = [start(), start()], batches(3)
    for batch in early:
        stepper(runs[0][0].weight, runs[0][1])(*batch)
    nn.save(tmp_path / "run", runs[0][0], optimizer=runs[0][1])
    nn.load(tmp_path / "run", runs[1][0], optimizer=runs[1][1])
    runs += [copy.deepcopy(runs[0]), pickle.loads(pickle.dumps(runs[0]))]
    for model, optimizer in runs:
        stepper(model.weight, optimizer)(*last)
        np.testing.assert_array_equal(model.weight.data, runs[0][0].weight.data)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("lowest", [0, -50])
def test_many_rows_add_up_bit_for_bit_as_in_numpy(dtype, lowest):
    rng = np.random.default_rng(0)
    rows, parts = rng.integers(lowest, 50, (20, 30)), rng.standard_normal((20, 30, 9)).astype(dtype)
    parts[0, :3, 0] = np.inf, -np.inf, np.nan
    expected, total = np.ones((50, 9), dtype), ag.ones((50, 9), dtype)
    with np.errstate(invalid="ignore"):
        np.add.at(expected, rows, parts)
        np.add.at(total, rows, ag.Value(parts))
    np.testing.assert_array_equal(total.data, expected)
    with pytest.raises(IndexError, match="out of bounds"):
        np.add.at(total, rows + 1, ag.Value(parts))
