"""What the quick and the slow tests of `nn.fit(client=...)` share."""

from contextlib import contextmanager

import numpy as np
from distributed import Client, LocalCluster

import nn

from .oracles import assert_close

RNG = np.random.default_rng(0)
X = RNG.standard_normal((45, 4))
Y, WEIGHTS = X[:, :3].argmax(1), RNG.integers(0, 4, 45)


@contextmanager
def local_client(workers, processes):
    # Even with no dashboard, a scheduler answers health checks over HTTP. Let it use any free local port.
    no_dashboard = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"n_workers": workers, "threads_per_worker": 1, "processes": processes, "scheduler_kwargs": no_dashboard}
    with (
        LocalCluster(host="127.0.0.1", protocol="tcp", worker_dashboard_address=None, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def network():
    return nn.Sequential(nn.Linear(4, 5, rng=0), nn.Tanh(), nn.Dropout(0.3, rng=1), nn.Linear(5, 3, rng=2))


def trained(build, x=X, y=Y, **options):
    """The weights and the history. A `callback` gets the model too."""
    model, callback = build(), options.pop("callback", lambda model, history: None)
    optimizer = options.pop("optimizer", lambda each: nn.SGD(each, 0.1, momentum=0.5))(model.parameters())
    options = {"epochs": 1, "batch_size": 32, "compile": False, "progress": False, "rng": 0} | options
    history = nn.fit(model, x, y, optimizer=optimizer, callback=lambda history: callback(model, history), **options)
    return [*model.state_dict().values()], history


def assert_as_in_one_process(client, build=network, on_cluster=None, tolerance=1e-10, **options):
    weights, history = trained(build, client=client, **options | (on_cluster or {}))
    expected, wanted = trained(build, **options | {"compile": False})
    assert_close([weights, [*history.values()]], [expected, [*wanted.values()]], tolerance)
    return history
