"""nn.fit on Dask against one process, with workers that are threads. tests/slow_cluster.py has the rest."""

from functools import partial

import numpy as np
import pytest

import autograd_lite as ag
import nn

from .clusters import WEIGHTS, X, Y, assert_as_in_one_process, local_client, network, trained

GLOBAL = nn.Parameter(np.ones(4))


@pytest.fixture(scope="module")
def client():
    with local_client(3, processes=False) as client:
        yield client


def test_dropout_shuffling_uneven_parts_and_compiled_workers(client):
    assert_as_in_one_process(client, validation=(X[:9], Y[:9]), max_grad_norm=0.3)
    # One thread can spoil another's recording, which then runs plain. So processes test that it is compiled.
    assert_as_in_one_process(client, partial(nn.Linear, 4, 3, rng=0), batch_size=15, compile=True)


def test_weights_of_examples_and_of_classes(client):
    loss = nn.CrossEntropyLoss([1.0, 5.0, 0.5], ignore_index=0)
    order = np.argsort(Y, kind="stable")  # so that a whole part is ignored
    assert_as_in_one_process(client, x=X[order], y=Y[order], loss=loss, sample_weight=WEIGHTS, shuffle=False)


def test_a_loss_that_is_no_sum_over_the_examples(client):
    assert_as_in_one_process(client, y=X[:, :3], loss=lambda output, y: np.linalg.norm(output - y) + np.std(output))


class Habit(nn.Module):
    def __init__(self, habit):
        self.layer, self.habit, self.calls, self.rng = nn.Linear(4, 3, rng=0), habit, 0, np.random.default_rng(0)

    def forward(self, x):
        return self.layer(self.habit(self, x))


def uses_a_global(self, x):
    return x * GLOBAL


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.Sequential(nn.BatchNorm1d(4), network()), "BatchNorm1d needs the statistics"),
        (lambda: nn.Sequential(nn.BatchNorm1d(4, track_running_stats=False), network()), "BatchNorm1d needs"),
        (partial(Habit, lambda self, x: x - x.mean(0)), "depends on the other examples"),
        (partial(Habit, lambda self, x: x + self.rng.normal(size=x.shape)), "each call changes something"),
        (partial(Habit, lambda self, x: setattr(self, "calls", self.calls + 1) or x), "each call changes something"),
        (partial(Habit, lambda self, x: nn.dropout(x)), "unseeded stream"),
    ],
)
def test_a_model_that_would_come_out_otherwise_is_refused(client, build, message):
    model = build()
    with pytest.raises(ValueError, match=message):
        trained(lambda: model, client=client)
    np.testing.assert_equal(model.state_dict(), build().state_dict())


def test_what_the_workers_could_not_reach_is_refused(client):
    with pytest.raises(ValueError, match="global parameter"):
        trained(partial(Habit, uses_a_global), client=client, optimizer=lambda each: nn.SGD([*each, GLOBAL]))
    local = type("Local", (nn.Linear,), {"forward": lambda self, x: nn.Linear.forward(self, x * GLOBAL)})
    with pytest.raises(ValueError, match="global parameter"):
        trained(partial(local, 4, 3), client=client)
    keeps = partial(Habit, lambda self, x: setattr(self, "penalty", np.sum(self.layer.weight**2)) or x)
    with pytest.raises(ValueError, match="keeps a result"):
        trained(keeps, loss=lambda output, y: ag.cross_entropy(output, y).mean(), client=client)
