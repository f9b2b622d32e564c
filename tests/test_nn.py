import copy
import weakref

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import autograd_lite as ag
import nn

from .oracles import assert_close

RNG = np.random.default_rng(0)


def test_parameters_are_found_once_wherever_they_are():
    class Model(nn.Module):
        def __init__(self):
            shared = nn.Linear(1, 1)
            self.blocks = [shared, (nn.Linear(1, 1, bias=False), shared)]
            self.extras = {"gain": nn.Parameter(1.0), "not a parameter": ag.Value(1.0), "parent": self}

    model = Model()
    assert [name for name, _ in model.named_parameters()] == [
        "extras.gain",
        "blocks.0.weight",
        "blocks.0.bias",
        "blocks.1.0.weight",
    ]
    assert not any(module.training for module in model.eval().modules())
    assert model.train().blocks[1][0].training


@pytest.mark.parametrize("shape", [(2,), (5, 2), (4, 5, 2), (0, 2)])
def test_an_mlp_is_its_formula(shape):
    model, x = nn.MLP(2, [3, 1, 1], rng=0), RNG.standard_normal(shape)
    expected = x
    for place, layer in enumerate(model.layers):
        expected = (np.maximum(expected, 0) if place else expected) @ layer.weight.data.T + layer.bias.data
    assert_close([model(x), nn.MLP(2, [3, 1, 1], rng=0)(x), copy.deepcopy(model)(x)], [expected] * 3)
    assert ag.gradcheck(lambda model: model(x).sum(), model)


def test_linear_starts_as_pytorchs_does():
    weight = nn.Linear(400, 100, dtype=np.float32, rng=0).weight
    assert (weight.shape, weight.dtype) == ((100, 400), np.float32)
    assert [weight.data.min(), weight.data.max(), weight.data.std()] == pytest.approx(
        [-0.05, 0.05, 0.05 / 3**0.5], rel=0.01
    )


@pytest.mark.parametrize(("reduction", "reduce"), [("mean", np.mean), ("sum", np.sum), ("none", np.asarray)])
@pytest.mark.parametrize("shape", [(4,), (5, 4), (5, 4, 2, 3)])
def test_losses(shape, reduction, reduce):
    x, axis = RNG.standard_normal(shape), int(len(shape) > 1)
    labels = RNG.integers(4, size=np.delete(shape, axis))
    losses = -np.take_along_axis(scipy.special.log_softmax(x, axis), np.expand_dims(labels, axis), axis).squeeze(axis)
    for target in (labels, labels.tolist(), labels.astype(np.uint8), labels * 1.0, ag.array(labels)):
        assert_close(nn.cross_entropy(ag.Value(x), target, reduction=reduction), reduce(losses))
    assert_close(nn.mse_loss(ag.Value(x), x**2, reduction=reduction), reduce((x - x**2) ** 2))
    assert ag.gradcheck(lambda x: nn.cross_entropy(x, labels, reduction=reduction), x)


def test_mse_of_small_integers_does_not_wrap():
    assert nn.mse_loss(np.uint8([0]), np.uint8([20])) == 400


def test_per_sample_gradients():
    w, x, labels = RNG.standard_normal((3, 4)), RNG.standard_normal((6, 4)), RNG.integers(3, size=6)
    gradients = ag.vmap(ag.grad(lambda w, x, y: nn.cross_entropy(w @ x, y)), (None, 0, 0))(w, x, labels)
    errors = scipy.special.softmax(x @ w.T, 1) - np.eye(3)[labels]
    assert_allclose(gradients, errors[:, :, None] * x[:, None])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        *[
            (lambda bad=bad: nn.cross_entropy(np.ones((2, 3)), [0, bad]), f"{bad} is not a class")
            for bad in (-1, 1.5, 3, np.nan)
        ],
        (lambda: nn.cross_entropy(np.ones((2, 3)), [[0], [1]]), r"\(2, 3\).*\(2, 1\)"),
        (lambda: nn.mse_loss(np.ones((3, 1)), np.ones(3)), r"\(3, 1\).*\(3,\)"),
        (lambda: nn.mse_loss(1.0, 1.0, reduction="average"), "'average'"),
        (lambda: nn.Linear(3, 2)(np.ones((5, 4))), r"\(5, 4\).*\(2, 3\)"),
        (lambda: nn.MLP(2, [2], "swish"), "relu, tanh"),
        (lambda: nn.MLP(2, 2), r"\[16, 1\]"),
        (lambda: nn.SGD([]), "no parameters"),
        (lambda: nn.SGD(nn.Linear(1, 1)), r"model.parameters\(\)"),
        (lambda: nn.SGD([ag.Value(1.0) * 2]), "result of an op"),
        (lambda: nn.Adam([nn.Parameter(1.0)], lr=-1), "lr"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_updating_a_parameter_in_place():
    parameters = [nn.Parameter([1.0, 2.0]), nn.Parameter(3.0)]
    for p in parameters:
        with pytest.raises(RuntimeError, match="no_grad"):
            p -= 1
        with ag.no_grad():
            p -= 0.5 * p
    assert_close(parameters, [np.array([0.5, 1]), 1.5])


def textbook_sgd(w, g, state, lr, momentum=0, dampening=0, weight_decay=0, nesterov=False):
    g = g + weight_decay * w
    if momentum:
        state["v"] = momentum * state["v"] + (1 - dampening) * g if state else g
        g = g + momentum * state["v"] if nesterov else state["v"]
    return w - lr * g


def textbook_adam(w, g, state, lr, betas=(0.9, 0.999), eps=1e-8, weight_decay=0):
    g = g + weight_decay * w
    t = state["t"] = state.get("t", 0) + 1
    m = state["m"] = betas[0] * state.get("m", 0) + (1 - betas[0]) * g
    v = state["v"] = betas[1] * state.get("v", 0) + (1 - betas[1]) * g**2
    return w - lr * m / (1 - betas[0] ** t) / (np.sqrt(v / (1 - betas[1] ** t)) + eps)


@pytest.mark.parametrize(
    ("kind", "textbook", "options"),
    [
        (nn.SGD, textbook_sgd, {}),
        (nn.SGD, textbook_sgd, {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
        (nn.SGD, textbook_sgd, {"momentum": 0.9, "nesterov": True}),
        (nn.Adam, textbook_adam, {}),
        (nn.Adam, textbook_adam, {"betas": (0.5, 0.7), "eps": 0.1, "weight_decay": 0.1}),
    ],
)
def test_optimizers_follow_the_textbook_and_skip_what_was_not_reached(kind, textbook, options):
    weights = [RNG.standard_normal(shape) for shape in [(), (3,), (2, 2), (4,), (10_000,)]]
    parameters, states = [nn.Parameter(w) for w in weights], [{} for _ in weights]
    optimizer = kind(parameters, lr=0.1, **options)
    for step in range(12):
        reached = [place for place in range(len(weights)) if step < 2 or RNG.random() < 0.7]
        optimizer.zero_grad()
        for place in reached:
            np.sum(np.sin(parameters[place])).backward()
            weights[place] = textbook(weights[place], np.cos(weights[place]), states[place], 0.1, **options)
        optimizer.step()
        assert_close(parameters, weights)


@pytest.mark.parametrize("objective", [lambda loss: loss, lambda loss: loss / 2 + 1])
def test_a_step_releases_the_graph_of_the_step_before(objective):
    model, other = nn.MLP(2, [3, 1], rng=0), ag.Value(2.0)
    optimizers = [nn.SGD(layer.parameters(), lr=0.1) for layer in model.layers]
    unrelated = other * other
    unrelated.backward()
    losses, hidden = [], []
    for _ in range(3):
        prediction = model(np.ones((4, 2)))
        hidden.append(weakref.ref(prediction._grad_node))
        losses.append(nn.mse_loss(prediction, np.zeros((4, 1))))
        objective(losses[-1]).backward()
        for optimizer in optimizers:
            optimizer.step()
    assert [node() is None for node in hidden] == [True, True, False]
    assert "layers.0.weight" in ag.draw(losses[-1]).source
    assert losses[0].item() > losses[1].item()
    unrelated.backward()
    assert other.grad == 8
