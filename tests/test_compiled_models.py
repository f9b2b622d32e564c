"""`model = ag.jit(model)` can be used wherever the model could."""

import copy
import pickle

import numpy as np

import autograd_lite as ag
import nn

from .oracles import assert_close

X = np.random.default_rng(0).normal(size=(4, 2))


class Tempered(nn.Module):
    def __init__(self):
        self.layer, self.dropout, self.temperature = nn.Linear(2, 2, rng=0), nn.Dropout(0.5, rng=0), 1.0

    def forward(self, x):
        return self.dropout(self.layer(x)) / self.temperature


def test_attributes_are_the_modules(jit_calls):
    model = ag.jit(module := Tempered())
    assert model.eval() is model
    before = model(X).data
    model.temperature = 2.0
    assert_close(model(X).data, before / 2)
    assert jit_calls == {"compiled": 2}
    assert model.report().startswith("Tempered is compiled")
    assert model.layer is module.layer
    assert list(map(id, model.parameters())) == list(map(id, module.parameters()))
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert type(twin) is type(model)
        assert twin.layer is not module.layer
        assert_close(twin(X).data, before / 2)
    del model.temperature
    assert not hasattr(module, "temperature")
    assert not hasattr(model, "temperature")


def test_any_object_that_can_be_called_has_its_attributes_too():
    class Scale:
        factor = 1.0

        def __call__(self, x):
            return self.factor * x

    scale = ag.jit(Scale())
    outer = ag.jit(lambda x: scale(x) + scale.factor)
    for scale.factor in (2.0, 3.0):
        assert_close([scale(X), outer(X)], [scale.factor * X, scale.factor * (X + 1)])


def test_nn_takes_it_for_its_module(tmp_path):
    model, other = ag.jit(nn.MLP(2, [3, 2], rng=0)), ag.jit(nn.MLP(2, [3, 2], rng=1))
    nn.fit(model, X, np.array(["a", "b", "a", "b"]), epochs=2, progress=False)
    nn.save(tmp_path / "model", model)
    nn.load(tmp_path / "model", other)
    assert other.classes_ == ["a", "b"]
    assert_close(nn.predict(other, X), nn.predict(model.__wrapped__, X))
    assert repr(model.summary(X)) == repr(model.__wrapped__.summary(X))
    gradients = [
        ag.grad(lambda p, m=m: nn.functional_call(m, p, X).sum())(model.state_dict())
        for m in (other, other.__wrapped__)
    ]
    assert_close(*(list(each.values()) for each in gradients))
    chain = nn.Sequential()
    chain.last = model
    assert_close(chain(X).data, model(X).data)


def test_the_tools_see_its_parameters():
    doubled = ag.primitive(lambda w: 2 * w, lambda g, out, w: g)

    class Wrong(nn.Linear):
        def forward(self, x):
            return x @ doubled(self.weight)

    assert ag.gradcheck(ag.jit(Wrong(2, 2, bias=False, rng=0)), X).verdict == "fail"
    model = ag.jit(nn.MLP(2, [3, 2], rng=0))
    assert [row.name for row in ag.gradcheck(model, X).rows] == [*dict(model.named_parameters()), "x"]
    model.unused = nn.Parameter(1.0)
    assert "unused" in str(ag.gradient_flow(model(X).sum(), parameters=model))
