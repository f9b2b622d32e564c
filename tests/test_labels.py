"""A model remembers its classes and columns. The oracle is a twin that gets plain arrays and class numbers."""

import copy
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest

import autograd_lite as ag
import nn

from .oracles import assert_close

X = np.random.default_rng(0).standard_normal((12, 3))
NUMBERS = np.arange(12) % 3
NAMES, LATER = np.array(list("abc"))[NUMBERS], NUMBERS > 0
FRAME = pd.DataFrame(X, columns=list("uvw"))
fit = partial(nn.fit, epochs=1, progress=False, compile=False, rng=0)


def build():
    return nn.MLP(3, [3], rng=0)


def through_a_file(model, folder):
    nn.save(folder / "model", model)
    nn.load(folder / "model", other := build())
    return other


@pytest.fixture(
    params=[lambda m, _: m, lambda m, _: copy.deepcopy(m), lambda m, _: pickle.loads(pickle.dumps(m)), through_a_file]
)
def carry(request, tmp_path):
    return lambda model: request.param(model, tmp_path)


@pytest.mark.parametrize(
    "y",
    [
        NAMES,
        NAMES.astype("S"),
        pd.Series(NAMES, dtype="category"),
        pd.DataFrame({"kind": NAMES}),
        pd.Series(pd.cut(NUMBERS * 5 + 1, [0, 5, 10, 20])),
        NUMBERS,
    ],
)
def test_classes_keep_their_numbers(y, carry):
    model, twin = build(), build()
    fit(model, X, y), fit(twin, X, NUMBERS)
    model, last = carry(model), NUMBERS == 2
    history = fit(model, X[LATER], y[LATER], validation=(X[last], y[last]))
    assert history == fit(twin, X[LATER], NUMBERS[LATER], validation=(X[last], NUMBERS[last]))
    assert history.classes == model.classes_
    assert_close(model.parameters(), twin.parameters(), 0)


@pytest.mark.parametrize("classes", [["c", "a", "b"], [30, 10, 20], np.array([1, 2, 3])])
def test_classes_may_be_given(classes, carry):
    model, twin = build(), build()
    model.classes_ = classes
    assert fit(carry(model), X[LATER], np.array(classes)[NUMBERS][LATER]) == fit(twin, X[LATER], NUMBERS[LATER])


@pytest.mark.parametrize(
    "columns",
    [
        list("uvw"),
        [0, 1, 2],
        [True, False, None],
        [0.5, np.nan, b"x"],
        pd.date_range("2000", periods=3),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
    ],
)
def test_columns_go_by_name(columns, carry):
    frame, model, twin = pd.DataFrame(X, columns=columns), build(), build()
    fit(model, frame, frame), fit(twin, X, X)
    model, moved = carry(model), frame.iloc[:, [2, 0, 1]]
    assert fit(model, moved, moved, validation=(moved, frame)) == fit(twin, X, X, validation=(X, X))
    forms = moved, pd.concat([pd.Series(NAMES, name=("note", 0)), moved], axis=1), X, {"x": moved}
    assert_close([nn.predict(model, each) for each in forms], [twin(X)] * 4, 1e-12)


def test_several_frames_and_models_that_are_wrapped():
    layer, moved = build(), FRAME[list("wuv")]
    fit(layer, FRAME, NAMES)
    for wrapped in (ag.jit(layer), layer.forward, nn.Sequential(layer, nn.Identity())):
        assert_close(nn.predict(wrapped, moved), layer(X))

    def function(a, b, *, c=0):
        return layer(a - 2 * b + c)

    fit(function, (FRAME, moved), NAMES, optimizer=nn.SGD(layer.parameters()))
    assert_close(nn.predict(function, (moved, FRAME)), function(X, moved.to_numpy()))


def test_a_compiled_fit_and_a_checkpoint_from_its_callback(tmp_path):
    frame = pd.DataFrame(X, columns=pd.date_range("2000", periods=3))
    model, twin, loaded, path = build(), build(), build(), tmp_path / "model"
    history = fit(model, frame, NAMES, epochs=3, compile=True, callback=lambda _: nn.save(path, model))
    fit(twin, X, NUMBERS, epochs=3)
    nn.load(path, loaded)
    assert ("is compiled" in history.compilation, loaded.classes_) == (True, ["a", "b", "c"])
    assert_close(nn.predict(loaded, frame.iloc[:, ::-1]), twin(X))


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (FRAME, ["a", "d"] * 6, "no class 'd'; it was trained on 'a', 'b', 'c'"),
        (FRAME, pd.Series(["a", pd.NA] * 6, dtype="string"), "at position 1"),
        (FRAME[["u", "w"]], NAMES, "x lacks the column 'v'"),
        (pd.DataFrame(X), NAMES, "x lacks the column 'u'"),
        (FRAME[list("uvwv")], NAMES, "Two columns"),
    ],
)
def test_what_the_model_does_not_know_is_refused(x, y, message):
    fit(model := build(), FRAME, NAMES)
    for arguments in ({"x": x, "y": y}, {"x": FRAME, "y": NAMES, "validation": (x, y)}):
        with pytest.raises(ValueError, match=message):
            fit(model, **arguments)
    assert (model.classes_, model.columns_) == (["a", "b", "c"], {"x": ["u", "v", "w"]})


def test_a_fit_that_takes_no_step_leaves_no_labels():
    with pytest.raises(ValueError, match="class label"):
        fit(model := build(), FRAME, list("abcd") * 3)
    assert (model.classes_, model.columns_) == (None, None)


def test_a_new_head_takes_the_columns_but_not_the_classes(tmp_path):
    fit(model := build(), FRAME, NAMES)
    nn.save(tmp_path / "model", model)
    nn.load(tmp_path / "model", longer := nn.MLP(3, [3, 2]), strict=False)
    assert (longer.classes_, longer.columns_) == (None, {"x": ["u", "v", "w"]})


class Scaled(nn.Module):
    def __init__(self, inner, head=None):
        self.inner, self.head = inner, head or nn.Identity()

    def forward(self, x):
        return self.head(self.inner(x) / 2)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda m: nn.Sequential(nn.Dropout(0.0), m),
        lambda m: nn.Sequential(nn.Sequential(m, nn.LogSoftmax(1)), nn.Identity()),
    ],
)
def test_a_wrapper_inherits_classes_and_columns(wrap):
    fit(inner := build(), FRAME, NAMES)
    twin = copy.deepcopy(inner)
    fit(wrapper := wrap(inner), FRAME[list("wuv")][LATER], NAMES[LATER])
    fit(twin, X[LATER], NUMBERS[LATER])
    assert wrapper.classes_ == ["a", "b", "c"]
    assert_close(inner(X), twin(X))


@pytest.mark.parametrize("compile", [False, True])
def test_a_wrapper_that_may_renumber_is_refused_but_a_new_head_is_not(compile):
    fit(inner := build(), X, NAMES)
    with pytest.raises(ValueError, match=r"set model.classes_ = \['a', 'b', 'c'\]"):
        fit(Scaled(inner), X[LATER], NAMES[LATER], compile=compile)
    for model in (Scaled(inner, nn.Linear(3, 2)), *(nn.Sequential(inner, nn.Linear(3, n)) for n in (2, 3))):
        fit(model, X[LATER], NAMES[LATER], compile=compile)
        assert (model.classes_, inner.classes_) == (["b", "c"], ["a", "b", "c"])


@pytest.mark.parametrize("frame", [FRAME, pd.DataFrame(X)])
def test_a_series_that_is_one_example_goes_by_its_names(frame):
    fit(model := build(), frame, NAMES)
    row = frame.iloc[0][::-1]
    for same in (row, pd.concat([row, pd.Series({"note": "text"})]), pd.Series(X[0])):
        assert_close(nn.predict(model, same), model(X[0]))
    assert_close(nn.predict(model, [row, frame.iloc[1]]), model(X[:2]))
    with pytest.raises(ValueError, match="lacks the column"):
        nn.predict(model, row.set_axis(list("pqr")))


def test_a_series_may_still_be_a_column():
    fit(model := nn.Linear(1, 1), FRAME[["u"]], X[:, 1])
    assert_close(nn.predict(model, FRAME["u"]), model(X[:, :1]))
