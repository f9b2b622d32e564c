"""Per-example gradients and MAML, against loops of ordinary backward passes. against_pytorch.py has torch.func."""

import copy

import numpy as np
import pytest

import autograd_lite as ag
import nn

from .oracles import assert_close, slopes

RNG = np.random.default_rng(0)
# The source of a model in either library, and the shape of one example.
MODELS = {
    "dense": ("nn.Sequential(nn.Linear(4, 5), nn.LayerNorm(5), nn.PReLU(), nn.Linear(5, 3))", (4,)),
    "images": (
        "nn.Sequential(nn.Conv2d(1, 2, 3, padding=1), nn.BatchNorm2d(2).eval(), nn.MaxPool2d(2), nn.Tanh(), "
        "nn.ConvTranspose2d(2, 2, 2), nn.GroupNorm(1, 2), nn.Flatten(), nn.Linear(18, 3))",
        (1, 4, 4),
    ),
    "text": (
        "nn.Sequential(nn.Embedding(5, 4), nn.TransformerEncoderLayer(4, 2, 3, 0.0, batch_first=True), "
        "nn.Flatten(), nn.Linear(12, 3))",
        (3,),
    ),
}


def data(name, *batch):
    shape = (*batch, *MODELS[name][1])
    return RNG.integers(5, size=shape) if name == "text" else RNG.standard_normal(shape), RNG.integers(3, size=batch)


def loss_of(model, call=nn.functional_call, cross_entropy=nn.cross_entropy):
    return lambda parameters, x, y: cross_entropy(call(model, parameters, x), y)


def per_example_gradients(loss, transforms=ag):
    return transforms.vmap(transforms.grad(lambda p, x, y: loss(p, x[None], y[None])), (None, 0, 0))


def maml(loss, transforms=ag):
    """The loss on each task's queries after two steps on its examples, as a function of the starting weights."""

    def adapted(parameters, x, y):
        for _ in range(2):
            gradient = transforms.grad(loss)(parameters, x[:2], y[:2])
            parameters = {name: each - 0.1 * gradient[name] for name, each in parameters.items()}
        return loss(parameters, x[2:], y[2:])

    return lambda parameters, x, y: transforms.vmap(adapted, (None, 0, 0))(parameters, x, y).mean()


def built(name):
    model = eval(MODELS[name][0])
    for each in model.parameters():
        nn.init.uniform_(each, -1, 1, rng=RNG)
    return model, {name: each.data.copy() for name, each in model.named_parameters()}


@pytest.mark.parametrize("name", MODELS)
def test_per_example_gradients(name):
    model, parameters = built(name)
    gradients = per_example_gradients(loss_of(model))
    compiled = ag.jit(gradients)
    for way in (gradients, compiled, compiled):
        x, y = data(name, 3)
        found = way(parameters, x, y)
        assert not any(each.has_grad for each in model.parameters())
        for row in range(3):
            nn.cross_entropy(model(x[row, None]), y[row, None]).backward()
            assert_close([each[row] for each in found.values()], [each.grad for each in model.parameters()], scale=1)
            model.zero_grad()
    assert "recording 2" not in compiled.report()


@pytest.mark.parametrize("name", MODELS)
def test_maml(name):
    (model, parameters), (x, y) = built(name), data(name, 2, 4)

    def by_ordinary_steps(*arrays):
        losses = []
        for inputs, labels in zip(x, y):
            learner = copy.deepcopy(model)
            learner.load_state_dict(dict(zip(parameters, arrays)), strict=False)
            optimizer = nn.SGD(learner.parameters(), 0.1)
            for _ in range(2):
                optimizer.zero_grad()
                nn.cross_entropy(learner(inputs[:2]), labels[:2]).backward()
                optimizer.step()
            losses.append(nn.cross_entropy(learner(inputs[2:]), labels[2:]).item())
        return np.mean(losses)

    value, gradient = ag.value_and_grad(maml(loss_of(model)))(parameters, x, y)
    directions = [RNG.standard_normal(each.shape) for each in parameters.values()]
    slope = sum(np.sum(g * v) for g, v in zip(gradient.values(), directions))
    expected = slopes(by_ordinary_steps, parameters.values(), directions, 1e-6)
    assert_close([value, slope], [by_ordinary_steps(*parameters.values()), expected], 1e-6)

    maml(loss_of(model))(dict(model.named_parameters()), x, y).backward()
    assert_close([each.grad for each in model.parameters()], list(gradient.values()), scale=1)


def test_a_compiled_step_of_maml_trains_the_models_own_parameters():
    model, _ = built("dense")
    batches, runs = [data("dense", 2, 4) for _ in range(3)], []
    for wrap in (lambda f: f, ag.jit):
        learner = copy.deepcopy(model)
        optimizer, loss = nn.Adam(learner.parameters(), 0.01), maml(loss_of(learner))

        @wrap
        def step(x, y, learner=learner, optimizer=optimizer, loss=loss):
            optimizer.zero_grad()
            loss(dict(learner.named_parameters()), x, y).backward()
            optimizer.step()

        for batch in batches:
            step(*batch)
        runs.append(list(learner.state_dict().values()))
    assert_close(*runs)
    assert "recording 1" in step.report()


def test_buffers_may_be_given_too():
    model, x = nn.BatchNorm1d(2).eval(), RNG.standard_normal((3, 2))
    state = model.state_dict() | {"running_mean": np.array([1.0, 2.0])}
    assert_close(nn.functional_call(model, state, x), (x - [1, 2]) / np.sqrt(1 + 1e-5))
    gradient = ag.grad(lambda state: nn.functional_call(model, state, x).sum())(state)
    assert_close([gradient["bias"], model.running_mean], [np.full(2, 3), np.zeros(2)])

    twin = nn.BatchNorm1d(2)
    twin.load_state_dict(state)
    assert_close(nn.functional_call(model.train(), state, x), twin(x))
    assert_close([state["running_mean"], model.running_mean], [twin.running_mean, np.zeros(2)])


@pytest.mark.parametrize("wrap", [lambda f: f, ag.jit])
@pytest.mark.parametrize("own", [False, True])
def test_training_with_running_statistics_beside_the_parameters(wrap, own):
    model, twin = nn.BatchNorm1d(2), nn.BatchNorm1d(2)
    model.register_buffer("mask", np.array([True, False]))
    buffers = dict(model.named_buffers()) if own else model.state_dict()

    @wrap
    @ag.grad
    def gradient(weight, buffers, x):
        return np.sin(nn.functional_call(model, buffers | {"weight": weight}, x)).sum()

    for x in RNG.standard_normal((3, 4, 2)):
        twin.zero_grad()
        np.sin(twin(x)).sum().backward()
        assert_close([gradient(np.ones(2), buffers, x), buffers["running_var"]], [twin.weight.grad, twin.running_var])
    assert_close(buffers["num_batches_tracked"], 3)
    with pytest.raises(ValueError, match="mask holds bool"):
        nn.functional_call(model, {"mask": np.array([True, True])}, x)


def test_an_ensemble_is_one_vmap():
    models = [nn.GRU(2, 3, rng=seed) for seed in range(3)]
    stacked = {name: np.stack([each.state_dict()[name] for each in models]) for name in models[0].state_dict()}
    x = RNG.standard_normal((4, 2))
    outputs = ag.vmap(lambda state: nn.functional_call(models[0], state, x)[0])(stacked)
    assert_close(list(outputs), [each(x)[0] for each in models])


def test_tied_weights():
    class Tied(nn.Module):
        def __init__(self):
            self.a = self.b = nn.Parameter(2.0)

        def forward(self, x):
            return self.a * self.b * x

    assert ag.grad(lambda p: nn.functional_call(Tied(), p, x=10))({"b": 3.0}) == {"b": 60}
