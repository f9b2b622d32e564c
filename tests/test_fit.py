"""nn.fit against a loop written by hand, and on what goes wrong."""

import signal
import threading
from collections import namedtuple
from dataclasses import make_dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import autograd_lite as ag
import nn

from .oracles import assert_close
from .test_modules import network

RNG = np.random.default_rng(0)
X = RNG.standard_normal((40, 3))
LABELS, HEIGHTS = (X[:, 0] > X[:, 1]).astype(int), X @ [1.0, -2.0, 0.5]
fit = partial(nn.fit, progress=False, compile=False, rng=0)


def state(model):
    return list(model.state_dict().values())


@pytest.mark.parametrize("compile", [False, True])
def test_it_is_the_loop_that_one_would_write(compile):
    model, expected, rng = network(), network(), np.random.default_rng(0)
    schedule = nn.ExponentialLR(nn.SGD(model.parameters(), 0.5), 0.5)
    options = {"validation": (X[:7], LABELS[:7]), "scheduler": schedule, "max_grad_norm": 0.2, "compile": compile}
    history = fit(model, X, LABELS, epochs=3, batch_size=16, **options)

    for epoch in range(3):
        optimizer, total = nn.SGD(expected.train().parameters(), 0.5 ** (epoch + 1)), 0
        for rows in np.split(rng.permutation(40), [16, 32]):
            optimizer.zero_grad()
            loss = nn.cross_entropy(expected(X[rows]), LABELS[rows])
            loss.backward()
            nn.clip_grad_norm_(expected.parameters(), 0.2)
            optimizer.step()
            total += loss.item() * len(rows) / 40
        scores = expected.eval()(X[:7])
        figures = total, nn.cross_entropy(scores, LABELS[:7]), np.mean(scores.argmax(1) == LABELS[:7]), optimizer.lr
        assert_close([history[name][epoch] for name in ("loss", "val_loss", "val_accuracy", "lr")], figures)
    assert_close(state(model), state(expected))
    assert (history.stopped, model.training, "is compiled" in history.compilation) == ("epochs", False, compile)


def test_every_kind_of_data_gives_the_same_model():
    frame, names = pd.DataFrame(X, columns=list("abc"), index=range(100, 140)), np.array(["no", "yes"])[LABELS]
    forms = [
        (X, LABELS),
        (X.tolist(), LABELS.tolist()),
        (X.astype(">f8"), LABELS.astype(">i4")),
        (tuple(map(tuple, X)), LABELS[:, None] == 1),
        (frame, pd.Series(names)),
        (frame.astype("Float64"), pd.DataFrame({"y": LABELS}, dtype="Int64")),
        (np.asfortranarray(X), pd.Series(names, dtype="category")),
        ((ag.Value(X),), LABELS * 1.0),
        (tuple(X), pd.Series(LABELS, dtype="category")),
        ({"input": X}, names.tolist()),
    ]
    models = [network() for _ in forms]
    histories = [fit(model, *form, epochs=2, validation=0.2) for model, form in zip(models, forms)]
    for model, history in zip(models, histories):
        assert_close([state(model), nn.predict(model, frame)], [state(models[0]), models[0](X)], 1e-8)
        assert history.keys() == histories[0].keys()
    assert histories[4].classes == ["no", "yes"]

    shuffled = fit(network(), frame, names, epochs=1, validation=(frame[list("cab")], names))
    assert shuffled == fit(network(), X, LABELS, epochs=1, validation=(X, LABELS))


@pytest.mark.parametrize("loss", [None, nn.l1_loss, nn.HuberLoss()])
def test_one_column_is_never_broadcast(loss):
    model = nn.Linear(1, 1, dtype=np.float32, rng=0)
    schedule = nn.OneCycleLR(nn.Adam(model.parameters()), 0.5, 100)
    history = fit(model, X[:, 0], 3 * X[:, 0] + 1, loss, scheduler=schedule, epochs=50, batch_size=20)
    assert_close([state(model), nn.predict(model, [2])], [np.array([[3]]), np.array([1]), np.array([[7]])], 0.02)
    assert (schedule.last_epoch, list(history), nn.predict(model, X[:, 0]).dtype) == (100, ["loss", "lr"], np.float32)


def test_models_of_other_kinds():
    w = nn.Parameter(np.zeros(3))
    fit(lambda a, b: (a + b) @ w, (X / 2, X / 2), HEIGHTS, None, nn.SGD([w], 0.3), epochs=40, compile=True)
    assert_close(w, np.array([1, -2, 0.5]), 1e-4)
    fit(lambda x: np.mean((x - w) ** 2), X, optimizer=nn.SGD([w], 1.5), epochs=1, batch_size=None)
    assert_close(w, X.mean(0))

    scalar = nn.scalar.MLP(3, [1], rng=0)
    options = {"optimizer": nn.Adam(scalar.parameters(), 0.3), "batch_size": 8, "compile": True}
    assert fit(scalar, X, LABELS, nn.binary_cross_entropy_with_logits, **options)["accuracy"][-1] > 0.9


def test_a_scalar_network_gives_the_same_by_rows_and_by_columns():
    models = [nn.scalar.MLP(3, [2, 2], bend, rng=0) for bend in ("relu", lambda x: x if x > 0 else 0 * x)]
    for model in models:
        fit(model, X, LABELS, epochs=1)
    assert_close(*([state(model), nn.predict(model, X)] for model in models))


def test_a_buffer_that_each_step_replaces_is_put_back_too():
    def track(self, x):
        self.mean = 0.5 * (self.mean + x.mean())
        return x

    model = Awkward(track)
    model.register_buffer("mean", 0.0)
    with pytest.raises(FloatingPointError):
        fit(model, [[4.0] * 3, [np.nan] * 3], [0, 1], batch_size=1, shuffle=False, compile=True)
    assert model.mean.item() == 2


class Awkward(nn.Module):
    def __init__(self, habit):
        self.layer, self.habit, self.rng, self.calls = nn.Linear(3, 2, rng=0), habit, np.random.default_rng(0), []

    def forward(self, x):
        return self.layer(self.habit(self, x))


@pytest.mark.parametrize(
    "habit",
    [
        lambda self, x: x + self.rng.normal(size=3),
        lambda self, x: self.calls.append(0) or x * len(self.calls),
        lambda self, x: x / x.max().item(),
        lambda self, x: x if x[0, 0] > 0 else -x,
        lambda self, x: np.asarray(memoryview(x)),
    ],
)
def test_any_model_that_runs_plain_gives_the_same_numbers(habit):
    models = Awkward(habit), Awkward(habit)
    for model, compile in zip(models, (True, False)):
        fit(model, X, LABELS, epochs=2, batch_size=10, compile=compile)
    assert_close(*map(state, models))


def test_early_stopping_puts_back_the_best_weights():
    model, states = network(), []
    options = {"optimizer": nn.Adam(model.parameters(), 0.02), "callback": lambda _: states.append(state(model))}
    noisy = np.where(np.arange(40) % 3, LABELS, 1 - LABELS)
    history = fit(model, X, LABELS, epochs=500, validation=(X, noisy), patience=4, **options)
    assert (history.stopped, history.epochs) == ("patience", history.best_epoch + 4)
    assert_close(state(model), states[history.best_epoch - 1], 0)
    assert fit(model, X, LABELS, callback=lambda history: history.epochs == 2).epochs == 2


def test_held_out_rows_are_never_trained_on_and_none_is_alone():
    w, batches = nn.Parameter(0.0), []

    def model(x):
        batches.append((ag.is_grad_enabled(), x.tolist()))
        return w * x

    for seed in (0, 1):
        fit(model, np.arange(12), np.ones(12), optimizer=nn.SGD([w]), epochs=1, batch_size=4, validation=0.25, rng=seed)
    trained, validated = ({row for flag, rows in batches if flag == side for row in rows} for side in (True, False))
    assert (len(trained), trained | validated, [len(rows) for _, rows in batches[:3]]) == (9, set(range(12)), [4, 5, 3])


@pytest.mark.parametrize("compile", [False, True])
def test_nan_in_the_data_leaves_all_as_it_was_before_that_batch(compile):
    model, expected, x = network(), network(), X.copy()
    x[33, 1] = np.nan
    options = {"batch_size": 10, "shuffle": False, "compile": compile}
    with pytest.raises(FloatingPointError, match=r"(?s)epoch 1, batch 4: the loss.*row 33\..*Clean the data") as caught:
        fit(model, x, LABELS, **options)
    fit(expected, X[:30], LABELS[:30], epochs=1, **options)
    assert_close([state(model), model[3].stream], [state(expected), expected[3].stream], 0)
    assert (caught.value.diagnosis.findings[0].kind, caught.value.history.stopped) == ("nan", "error")


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize(("lr", "epochs"), [(1e3, 200), (1e200, 3), (1e308, 1)])
def test_divergence_leaves_weights_with_a_finite_loss(compile, lr, epochs):
    model = nn.Linear(3, 1, rng=0)
    with pytest.raises(FloatingPointError, match="Lower the learning rate"):
        fit(
            model, X, HEIGHTS, optimizer=nn.SGD(model.parameters(), lr), epochs=epochs, batch_size=None, compile=compile
        )
    assert np.isfinite(nn.mse_loss(model(X)[:, 0], HEIGHTS).item())


@pytest.mark.parametrize("compile", [False, True])
def test_a_gradient_that_is_not_finite_is_not_applied(compile):
    model = nn.Linear(3, 1, bias=False, rng=0)
    before = state(model)
    with pytest.raises(FloatingPointError, match=r"(?s)the gradient is not finite.*sqrt"):
        fit(model, 0 * X, HEIGHTS, lambda output, _: np.sqrt(np.sum(output**2)), compile=compile)
    assert_close(state(model), before, 0)


def test_nan_in_the_validation_data_is_named():
    with pytest.raises(FloatingPointError, match=r"(?s)validation loss.*rows 0, 1\."):
        fit(network(), X, LABELS, validation=(X[:2] * np.nan, LABELS[:2]))


@pytest.mark.parametrize(("presses", "steps"), [(1, 6), (2, 5)])
def test_ctrl_c_leaves_whole_steps(presses, steps):
    class Interrupted(nn.SGD):
        def descent(self, gradient, state, step, options):
            for _ in range(presses * (step == 6 and len(gradient) == 10)):  # after the first group's update
                signal.raise_signal(signal.SIGINT)
            return super().descent(gradient, state, step, options)

    model, expected = network(), network()
    optimizer = Interrupted([{"params": model[:4].parameters()}, {"params": model[4].parameters()}], 0.1)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        history = fit(model, X, LABELS, optimizer=optimizer, epochs=100, batch_size=None)
    finally:
        assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    fit(expected, X, LABELS, optimizer=nn.SGD(expected.parameters(), 0.1), epochs=steps, batch_size=None)
    assert (history.stopped, history.epochs) == ("interrupt", steps)
    assert_close(nn.predict(model, X), expected(X), 0)


def test_it_runs_in_a_thread():
    histories = []
    thread = threading.Thread(target=lambda: histories.append(fit(network(), X, LABELS, epochs=1)))
    thread.start(), thread.join()
    assert histories == [fit(network(), X, LABELS, epochs=1)]


def test_progress_metrics_and_the_plot(capsys, tmp_path):
    metrics = {"$worst$": lambda output, target: np.abs(output - target).max()}
    history = fit(nn.Linear(3, 1), X, HEIGHTS, epochs=3, validation=0.5, metrics=metrics, progress=True)
    assert "epoch 3/3: 100%" in capsys.readouterr().err
    assert list(pd.DataFrame(history)) == ["loss", "$worst$", "val_loss", "val_$worst$", "lr"]
    plot = history.plot()
    assert [list(axes.lines[1].get_ydata()) for axes in plot.axes] == [history["val_loss"], history["val_$worst$"]]
    assert b"<svg" in plot.save(tmp_path / "history.svg").read_bytes()


def test_predict_leaves_the_mode_and_the_statistics():
    model = network()
    assert_close(nn.predict(model, X, batch_size=7), network().eval()(X))
    assert (model[3].training, model[1].num_batches_tracked.data, nn.predict(model, X[:0]).shape) == (True, 0, (0, 2))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": LABELS[1:]}, "40, 39 rows"),
        ({"x": X[:0], "y": LABELS[:0]}, "no examples"),
        ({"x": [[1, 2, 3], [1]], "y": [0, 1]}, "differ in length"),
        ({"x": pd.DataFrame({"a": X[:, 0], "town": "Ulm"})}, "'town'"),
        ({"x": pd.DataFrame({"day": pd.date_range("2000", periods=40)})}, "'day'"),
        ({"x": iter(X)}, "an array, a list or a DataFrame"),
        ({"y": ["a", None] * 20}, "None at position 1"),
        ({"y": ["a", "b"] * 20, "validation": (X, ["c"] * 40)}, "no class 'c'"),
        ({"y": LABELS + 1}, "2 is not a class label"),
        ({"y": ["a", "b"] * 20, "model": nn.Linear(3, 1)}, "2 classes.*one score"),
        ({"y": HEIGHTS}, r"fit took y for classes.*\(32, 2\)"),
        ({"y": None}, "Pass the targets"),
        ({"validation": 5}, "between 0 and 1"),
        ({"epochs": 0}, "epochs"),
        ({"loss": "mse"}, r"nn\.mse_loss"),
        ({"optimizer": nn.Adam}, r"model\.parameters"),
        ({"optimizer": nn.Adam(network().parameters())}, "none of the optimizer's"),
        ({"loss": partial(nn.cross_entropy, reduction="none")}, "one number"),
        ({"metrics": ["accuracy"]}, r"nn\.accuracy"),
        ({"model": network().requires_grad_(False)}, "frozen"),
    ],
)
def test_errors_name_the_cause(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(**{"model": network(), "x": X, "y": LABELS, "compile": True} | changes)


@pytest.mark.parametrize("compile", [False, True])
def test_the_best_weights_include_those_thawed_later(compile):
    model, seen = nn.MLP(3, [4, 1], rng=0), []
    model.layers[0].requires_grad_(False)

    def thaw(history):
        seen.append(state(model.requires_grad_()))

    options = {"validation": (X, -HEIGHTS), "patience": 2, "callback": thaw, "compile": compile}
    history = fit(model, X, HEIGHTS, optimizer=nn.SGD(model.parameters(), 0.1), **options)
    assert history.best_epoch == 1
    assert not np.array_equal(seen[0][0], seen[-1][0])
    assert_close(state(model), seen[0], 0)


@pytest.mark.parametrize("compile", [False, True])
def test_a_loss_that_compares_all_pairs_is_refused(compile):
    model, expected = nn.Linear(3, 1, rng=0), nn.Linear(3, 1, rng=0)
    with pytest.raises(ValueError, match=r"every target.*\(32, 1\) against \(32,\)"):
        fit(model, X, HEIGHTS, lambda output, y: np.mean((output - y) ** 2), compile=compile)
    history = fit(model, X, HEIGHTS, lambda output, y: np.mean((output[:, 0] - y) ** 2), compile=compile)
    fit(expected, X, HEIGHTS)
    assert_close(state(model), state(expected))
    assert ("is compiled" in history.compilation) == compile


@pytest.mark.parametrize("compile", [False, True])
def test_a_loss_may_use_what_the_model_kept(compile):
    class Penalised(nn.Linear):
        def forward(self, x):
            self.penalty = np.sum(np.tanh(self.weight) ** 2)
            return super().forward(x)

    model = Penalised(3, 1, rng=0)
    history = fit(model, X, HEIGHTS, lambda output, y: nn.l1_loss(output[:, 0], y) + model.penalty, compile=compile)
    assert history["loss"][-1] < history["loss"][0]


def test_a_model_that_lists_its_own_parameters():
    class Line(nn.scalar.Module):
        def __init__(self):
            self.w, self.constant = np.empty(3, object), ag.Value(1.0)
            for place in range(3):
                self.w[place] = ag.Value(0.0)

        def __call__(self, x):
            return self.constant * sum(w * each for w, each in zip(self.w, x))

        def parameters(self):
            return list(self.w)

    model = Line()
    fit(model, X, HEIGHTS, epochs=1)
    assert (model.constant.data, [np.sign(w.data) for w in model.w[:2]]) == (1, [1, -1])
    with pytest.raises(ValueError, match="no name to be saved under"):
        model.state_dict()


def test_ctrl_c_in_the_last_step_is_reported_and_one_more_does_not_tear_the_best_weights(monkeypatch):
    model, seen = nn.Linear(3, 1, rng=0), []

    def press(history):
        seen.append(state(model))
        if history.epochs == 2:
            signal.raise_signal(signal.SIGINT)

    def overwrite(target, numbers):
        target.data = numbers
        if target is model.weight:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr("nn.train.stepping.overwrite", overwrite)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        history = fit(model, X, HEIGHTS, validation=(X, -HEIGHTS), epochs=2, patience=5, callback=press)
    finally:
        signal.signal(signal.SIGINT, before)
    assert (history.stopped, history.best_epoch) == ("interrupt", 1)
    assert_close(state(model), seen[0], 0)


def test_predict_joins_only_outputs_with_a_row_for_each_example():
    model, x = nn.GRU(3, 2, batch_first=True, rng=0), X[:, None]
    with pytest.raises(ValueError, match=r"\(1, 20, 2\).*batch_size=40"):
        nn.predict(model, x, batch_size=20)
    assert_close(nn.predict(model, x, batch_size=40), model(x))


def test_divergence_does_not_lose_the_best_weights():
    model, seen = nn.Linear(3, 1, rng=0), []
    schedule = nn.LambdaLR(nn.SGD(model.parameters(), 0.1), lambda epoch: 1e40 if epoch >= 2 else 1)
    with pytest.raises(FloatingPointError, match="weights of epoch 2 were put back"):
        fit(model, X, HEIGHTS, scheduler=schedule, patience=9, callback=lambda _: seen.append(state(model)))
    assert_close(state(model), seen[1], 0)


def f1(output, target):
    guesses = output.argmax(1)
    return 2 * np.sum(guesses * target) / (guesses.sum() + target.sum())


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("batch_size", [3, 16, None])
def test_a_metric_is_that_of_the_whole_set(batch_size, compile):
    model = nn.Linear(3, 2, rng=0)
    options = {"optimizer": nn.SGD(model.parameters(), 0.0), "batch_size": batch_size, "compile": compile}
    history = fit(model, X, LABELS, epochs=2, validation=(X[:25], LABELS[:25]), metrics=[f1, nn.accuracy], **options)
    output = nn.predict(model, X)
    assert list(history)[:3] == ["loss", "f1", "accuracy"]
    for name, metric in {"f1": f1, "accuracy": nn.accuracy}.items():
        assert history[name] == pytest.approx([metric(output, LABELS)] * 2)
        assert history[f"val_{name}"] == pytest.approx([metric(output[:25], LABELS[:25])] * 2)


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        (np.mean, X.mean()),
        (lambda x: x.mean(0), X.mean(0)),
        (lambda x: x, X),
        (np.transpose, X.T),
        (lambda x: "text", "text"),
        (lambda x: x @ x.T, [part @ part.T for part in np.split(X, [16, 32])]),
    ],
)
@pytest.mark.parametrize(
    "record", [namedtuple("Output", "scores extra"), make_dataclass("Output", ["scores", "extra"]), SimpleNamespace]
)
def test_a_metric_of_an_output_with_several_parts(extra, expected, record):
    layer, seen = nn.Linear(3, 2, rng=0), []

    def score(output, target):
        seen.append(output.extra)
        return f1(output.scores, target)

    def loss(output, target):
        return nn.cross_entropy(output.scores, target)

    options = {"epochs": 1, "batch_size": 16, "shuffle": False, "metrics": score}
    optimizer = nn.SGD(layer.parameters(), 0.0)
    history = fit(lambda x: record(scores=layer(x), extra=extra(x)), X, LABELS, loss, optimizer, **options)
    assert history["score"] == pytest.approx([f1(layer(X).data, LABELS)])
    np.testing.assert_equal(seen, [expected]) if isinstance(expected, str) else assert_close(seen, [expected])


def test_an_optimizer_forgets_the_update_that_diverged():
    model = nn.Linear(3, 1, rng=0)
    optimizer = nn.SGD(model.parameters(), 1e200, momentum=0.9)
    with pytest.raises(FloatingPointError, match="diverge"):
        fit(model, X, HEIGHTS, optimizer=optimizer)
    assert optimizer.state_dict()["state"] == {}


@pytest.mark.parametrize("name", ["modules", "children", "buffers"])
def test_layers_may_be_kept_under_the_name_of_a_method(name):
    class Model(nn.Module):
        def __init__(self):
            setattr(self, name, [nn.Linear(3, 1, rng=0)])

        def forward(self, x):
            return getattr(self, name)[0](x)

    model = Model().float().eval().train()
    assert "Linear" in str(model.summary(X))
    assert fit(model, X, HEIGHTS, epochs=3, batch_size=None).best_epoch == 3
    assert list(model.state_dict()) == [f"{name}.0.weight", f"{name}.0.bias"]


def test_metrics_of_one_name_are_all_kept():
    def constant(output, target, number):
        return number

    metrics = [lambda o, t: 1, lambda o, t: 2, partial(constant, number=3), partial(constant, number=4)]
    history = fit(nn.Linear(3, 1), X, HEIGHTS, epochs=1, metrics=metrics)
    assert [history[name] for name in ("<lambda>", "<lambda>_2", "partial", "partial_2")] == [[1], [2], [3], [4]]
    with pytest.raises(ValueError, match="val_loss"):
        fit(nn.Linear(3, 1), X, HEIGHTS, metrics={"val_loss": metrics[0]})


@pytest.mark.parametrize(
    ("last", "loss", "negative"),
    [
        (nn.Sigmoid, nn.BCELoss(), 0),
        (nn.Sigmoid, nn.binary_cross_entropy, 0),
        (nn.Sigmoid, None, 0),
        (nn.Sigmoid, lambda p, t: -np.log(np.where(t == 1, p, 1 - p)).mean(), 0),
        (nn.Sigmoid, lambda p, t: -np.log(np.clip(np.where(t == 1, p, 1 - p), 1e-7, 1)).mean(), 0),
        (nn.Tanh, nn.mse_loss, -1),
        (nn.Identity, nn.BCEWithLogitsLoss(), 0),
        (nn.Identity, lambda z, t: nn.binary_cross_entropy_with_logits(z, t, pos_weight=np.array([9.0])), 0),
    ],
)
def test_accuracy_reads_a_score_as_the_loss_does(last, loss, negative):
    model, y = nn.Sequential(nn.Linear(3, 1, bias=False), last()), np.where(LABELS, 1.0, negative)[:, None]
    model[0].weight.data = np.array([0.1, -0.1, 0]).reshape(model[0].weight.shape)
    history = fit(model, X, y, loss, nn.SGD(model.parameters(), 1e-9), epochs=1, metrics=[nn.accuracy], validation=0.5)
    assert history["accuracy"] == history["val_accuracy"] == [1]


@pytest.mark.parametrize("compile", [False, True])
def test_a_signature_that_puts_the_target_first(compile):
    def unexplained(y_true, y_pred, *, sample_weight=None):
        return np.mean((y_true - y_pred) ** 2) / np.var(y_true)

    model, y = nn.Linear(3, 1, rng=0), HEIGHTS[:, None]
    options = {"metrics": {"share": unexplained}, "validation": (X, y), "batch_size": None, "compile": compile}
    history = fit(model, X, y, unexplained, epochs=3, **options)
    assert_close([history["val_share"][-1], history["val_loss"][-1]], [unexplained(y, nn.predict(model, X))] * 2)


@pytest.mark.parametrize("compile", [False, True])
def test_an_optimizer_from_before_a_layer_was_replaced(compile):
    model, scale = nn.MLP(3, [8, 2], rng=0), nn.Parameter(1.0)
    stale, model.layers[1] = nn.Adam(model.parameters()), nn.Linear(8, 3)
    with pytest.raises(ValueError, match="If a layer was replaced"):
        fit(model, X, LABELS, optimizer=stale, compile=compile)
    on_purpose = nn.Adam([*model.layers[0].parameters(), scale])
    fit(model, X, LABELS, lambda o, t: nn.cross_entropy(o * scale, t), on_purpose, epochs=1, compile=compile)
    assert scale.data != 1
