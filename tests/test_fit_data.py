"""nn.fit, nn.evaluate and nn.predict with batches, with weighted examples, and with bad data."""

from collections import deque
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
import pytest

import nn

from .oracles import assert_close
from .test_fit import HEIGHTS, LABELS, X, f1, fit, state
from .test_modules import network

CUTS = [slice(0, 16), slice(16, 32), slice(32, 40)]
BATCHES = [(X[rows], LABELS[rows]) for rows in CUTS]
COUNTS = np.random.default_rng(1).integers(0, 4, 40)
THREE = np.digitize(HEIGHTS, [-1, 1])


def refilling():
    x, y = np.empty((16, 3)), np.empty(16, int)
    for inputs, labels in BATCHES:
        x[: len(labels)], y[: len(labels)] = inputs, labels
        yield x[: len(labels)], y[: len(labels)]


class Again:
    def __iter__(self):
        return ([{"input": pd.DataFrame(x)}, y.tolist()] for x, y in BATCHES)


@pytest.mark.parametrize(
    ("batches", "compile"),
    [(BATCHES, True), (refilling, False), (Again(), False), (lambda: [*BATCHES, (X[:0], LABELS[:0])], False)],
)
def test_batches_train_as_the_arrays_do(batches, compile):
    model, expected, options = network(), network(), {"epochs": 3, "metrics": [f1, nn.accuracy]}
    history = fit(model, batches, validation=batches, compile=compile, **options)
    wanted = fit(expected, X, LABELS, validation=(X, LABELS), batch_size=16, shuffle=False, **options)
    assert_close([state(model), [*history.values()]], [state(expected), [*wanted.values()]], 1e-7)
    assert_close(nn.predict(model, batches), nn.predict(model, X))
    figures = nn.evaluate(model.train(), batches, metrics=options["metrics"])
    assert figures == pytest.approx({name: history[f"val_{name}"][-1] for name in figures})
    assert (model.training, "is compiled" in history.compilation) == (True, compile)


def test_batches_may_hold_arrays_of_any_lengths_and_other_things():
    w = nn.Parameter(np.zeros(3))
    batches = [
        ((X[rows], np.arange(4 * count).reshape(count, 4), None), HEIGHTS[:count]) for rows, count in zip(CUTS, [4, 3])
    ]
    history = fit(lambda x, members, _: x[members].sum(1) @ w, batches, optimizer=nn.SGD([w], 0), epochs=1)
    assert history["loss"] == pytest.approx([np.mean(np.r_[HEIGHTS[:4], HEIGHTS[:3]] ** 2)])


def test_sequences_of_rows_are_not_taken_for_batches():
    pairs = X.reshape(20, 2, 3)
    for rows in list(pairs), deque(pairs), [list(each) for each in pairs], [tuple(each) for each in pairs.tolist()]:
        assert_close(nn.predict(nn.Identity(), rows), pairs)
    assert_close(nn.predict(nn.Identity(), [(x.tolist(), y.tolist()) for x, y in BATCHES]), X)


def test_a_run_on_batches_stops_early_and_resumes(tmp_path):
    def build():
        return (model := network()), nn.Adam(model.parameters(), 0.05)

    def keep(history):
        if history.epochs == 2:
            nn.save(tmp_path / "run", model, optimizer)

    model, optimizer = build()
    whole = fit(model, refilling, optimizer=optimizer, epochs=99, validation=(X, 1 - LABELS), patience=3, callback=keep)
    model, optimizer = build()
    nn.load(tmp_path / "run", model, optimizer)
    assert whole.stopped == "patience"
    assert fit(model, refilling, optimizer=optimizer, epochs=2)["loss"] == whole["loss"][2:4]


def test_a_generator_serves_one_epoch_and_no_more():
    model, once = network(), refilling()
    for options in ({"x": once}, {"x": BATCHES, "validation": once}):
        with pytest.raises(ValueError, match="only once, and there are 2 epochs"):
            fit(model, **options, epochs=2)
    assert_close(state(model), state(network()), 0)
    assert fit(model, once, epochs=1) == fit(network(), BATCHES, epochs=1)
    once = refilling()
    with pytest.raises(ValueError, match="used up"):
        fit(model, lambda: once, epochs=2)


def test_names_in_batches_go_by_the_classes_of_the_model():
    model, named = network(), [(x, np.array(["no", "yes"])[y]) for x, y in BATCHES]
    with pytest.raises(ValueError, match=r"model\.classes_"):
        fit(model, named)
    model.classes_ = ["no", "yes"]
    assert fit(model, named, epochs=1) == fit(network(), BATCHES, epochs=1)


def squared_errors(output, target):
    return (output[:, 0] - target) ** 2


def weighted_error(y_true, y_pred, sample_weight=None):
    errors = squared_errors(y_pred, y_true)
    return errors.mean() if sample_weight is None else np.sum(errors * sample_weight) / np.sum(sample_weight)


SEQUENCES = np.c_[THREE, THREE[::-1]]


@pytest.mark.parametrize(
    ("shape", "y", "loss", "unweighted"),
    [
        ((3,), THREE, None, None),
        ((1,), HEIGHTS, None, None),
        ((3,), X, nn.HuberLoss(reduction="sum"), None),
        ((3,), THREE, nn.CrossEntropyLoss([1.0, 5.0, 0.5], label_smoothing=0.1), None),
        ((3, 2), SEQUENCES, partial(nn.cross_entropy, weight=np.array([1.0, 5.0, 0.5]), ignore_index=1), None),
        ((3, 2), SEQUENCES, nn.NLLLoss(ignore_index=2), None),
        ((3,), np.eye(3)[THREE], nn.CrossEntropyLoss([1.0, 5.0, 0.5]), None),
        ((3,), np.eye(3)[THREE], nn.KLDivLoss(reduction="batchmean"), None),
        ((3,), THREE, nn.MultiMarginLoss(weight=[1.0, 5.0, 0.5]), None),
        ((1,), LABELS, nn.BCEWithLogitsLoss(pos_weight=[3.0]), None),
        ((1,), HEIGHTS, squared_errors, nn.mse_loss),
        ((1,), HEIGHTS, weighted_error, None),
    ],
)
def test_a_weight_counts_as_so_many_copies_of_the_example(shape, y, loss, unweighted):
    def trained(x, y, loss, **options):
        model = nn.Sequential(nn.Linear(3, np.prod(shape), rng=0), nn.Unflatten(1, shape))
        history = fit(model, x, y, loss, nn.SGD(model.parameters(), 0.01), epochs=3, batch_size=None, **options)
        return model, history

    copies = np.repeat(X, COUNTS, 0), np.repeat(y, COUNTS, 0)
    compile = isinstance(loss, (nn.NLLLoss, partial))
    model, history = trained(X, y, loss, sample_weight=COUNTS, validation=(X, y, COUNTS), compile=compile)
    expected, wanted = trained(*copies, unweighted or loss, validation=copies)
    assert_close([state(model), [*history.values()]], [state(expected), [*wanted.values()]])
    assert ("is compiled" in history.compilation) == compile
    if getattr(loss, "reduction", "") != "sum" and loss is not weighted_error:
        figures = nn.evaluate(model, X, y, loss, sample_weight=COUNTS, batch_size=3)  # some batches have no weight
        assert figures == pytest.approx({name: wanted[f"val_{name}"][-1] for name in figures})


@pytest.mark.parametrize("batch_size", [1, 16])
def test_weights_count_the_same_in_a_batch_of_any_size(batch_size):
    model, w = nn.Linear(3, 1, bias=False, dtype=np.float32, rng=0), nn.Linear(3, 1, bias=False, rng=0).weight.data[0]
    options = {"epochs": 1, "batch_size": batch_size, "shuffle": False, "validation": 0.25}
    history = fit(model, X, HEIGHTS, None, nn.SGD(model.parameters(), 0.01), sample_weight=1e3 * COUNTS, **options)
    for rows in np.split(np.arange(30), range(batch_size, 30, batch_size)):
        w = w - 0.01 * 2 * (COUNTS[rows] / COUNTS[:30].mean() * (X[rows] @ w - HEIGHTS[rows])) @ X[rows] / len(rows)
    np.testing.assert_allclose(model.weight.data[0], w, rtol=1e-4)
    assert history["val_loss"][0] == pytest.approx(np.average((X @ w - HEIGHTS)[30:] ** 2, weights=COUNTS[30:]), 1e-4)


def test_weights_in_batches_and_in_metrics():
    def heavy(y_true, y_pred, sample_weight=None):
        return -1 if sample_weight is None else sample_weight @ y_true

    models, weights = [nn.Linear(3, 1, rng=0) for _ in range(2)], COUNTS / COUNTS.mean()
    options = {"loss": squared_errors, "epochs": 2, "metrics": [heavy], "validation": (X, HEIGHTS)}
    history = fit(models[0], [(X[rows], HEIGHTS[rows], weights[rows]) for rows in CUTS], **options, batch_size=16)
    wanted = fit(models[1], X, HEIGHTS, sample_weight=pd.Series(weights), **options, batch_size=16, shuffle=False)
    assert_close([state(models[0]), [*history.values()]], [state(models[1]), [*wanted.values()]])
    assert_close([history["heavy"][0], history["val_heavy"][0]], [weights @ HEIGHTS, -1.0])


def test_a_loss_with_class_weights_is_reported_for_the_whole_set():
    model, loss = nn.Linear(3, 3, rng=0), nn.CrossEntropyLoss([1.0, 5.0, 0.5])
    assert nn.evaluate(model, X, THREE, loss, batch_size=7)["loss"] == pytest.approx(loss(model(X), THREE).item())


def spoilt(entry, dtype=float):
    x = X.astype(dtype)
    x[5, 2] = entry
    return x


def frame(x):
    return pd.DataFrame(x, columns=["age", "height", "income"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": spoilt(np.nan)}, r"NaN or inf in column 2 of x, in row 5\."),
        ({"x": frame(spoilt(np.inf))}, r"column 'income' of x, in row 5\."),
        ({"x": frame(spoilt(np.nan)).astype("Float64")}, "column 'income' of x"),
        ({"x": frame(spoilt(1e300)), "model": nn.Linear(3, 1).float()}, "too large for float32 in column 'income'"),
        ({"x": frame(X), "validation": (frame(spoilt(np.nan)).iloc[:, ::-1], HEIGHTS)}, "column 'income' of x"),
        ({"x": [(frame(spoilt(np.nan)), HEIGHTS)], "y": None}, "'income' of x, in row 5 of this batch"),
        ({"y": frame(spoilt(np.nan))["income"]}, r"column 'income' of y, in row 5\."),
        ({"y": frame(spoilt(np.nan) // 9 * 0)["income"], "model": network()}, "column 'income' of y"),
        ({"x": frame(spoilt("n/a", object))}, "Row 5 of column 'income' holds 'n/a'"),
        ({"x": frame(spoilt("n/a", str))}, "columns 'age', 'height', 'income'"),
        ({"x": spoilt("n/a", object).tolist()}, "Row 5 of column 2 holds 'n/a'"),
        ({"x": spoilt(None, object).tolist()}, "Row 5 of column 2 holds None"),
        ({"sample_weight": COUNTS[1:]}, "40, 40, 39 rows"),
        ({"sample_weight": np.r_[COUNTS[1:], -1]}, "at least 0, but is not in row 39"),
        ({"sample_weight": spoilt(np.nan)[:, 2] ** 2}, "not in row 5"),
        ({"sample_weight": X**2}, "one number for each example"),
        ({"sample_weight": 0 * COUNTS}, "weight 0"),
        ({"sample_weight": COUNTS, "loss": lambda o, t: squared_errors(o, t).mean()}, "Leave out its mean"),
        ({"sample_weight": COUNTS, "loss": lambda o, t: (o - t) ** 2}, r"shape \(32, 32\)"),
        ({"sample_weight": COUNTS, "y": None, "model": network()}, "Pass the targets"),
        ({"x": BATCHES, "y": None, "sample_weight": COUNTS}, r"\(x, y, sample_weight\)"),
        ({"x": BATCHES, "y": None, "validation": 0.2}, "No share can be held out"),
        ({"x": BATCHES, "y": None, "batch_size": 8}, "batch_size would change nothing"),
        ({"x": BATCHES, "y": nn.mse_loss}, "loss=nn.mse_loss"),
        ({"x": [(X, HEIGHTS, np.arange(40))], "y": None}, "taken for weights"),
        ({"x": list(zip(X, HEIGHTS)), "y": None}, "needs an array with a row for each example"),
        ({"client": "tcp://127.0.0.1:8786"}, "distributed.Client"),
    ],
)
def test_errors_name_the_cause(changes, message):
    with pytest.raises((TypeError, ValueError, FloatingPointError), match=message):
        fit(**{"model": nn.Linear(3, 1, rng=0), "x": X, "y": HEIGHTS, "epochs": 1} | changes)


@pytest.mark.parametrize("compile", [False, True])
def test_a_table_that_steps_by_rows_is_put_back_whole(compile):
    def trained(x, y, **options):
        model = nn.Embedding(10_000, 1, rng=0)
        optimizer = nn.SGD(model.parameters(), 1.0)
        with suppress(FloatingPointError):
            fit(model, x, y, None, optimizer, epochs=1, batch_size=4, shuffle=False, **options)
        return model.weight

    x, y = np.arange(40) * 7 % 23, HEIGHTS.copy()
    y[30] = np.nan
    assert_close(trained(x, y, compile=compile).data, trained(x[:28], y[:28]).data)
    assert trained(x, HEIGHTS, compile=compile).grad_rows is not None
