"""Train one network on a Dask cluster, with the data shared out among the workers, and match one process's result.

The gradient of a sum is the sum of the gradients. So each worker differentiates the loss on its own part of a batch,
and this process adds up their answers and takes the step. The workers need autograd_lite installed, but not this file.
"""

import copy

import numpy as np
from common import Scorecard, command_line
from distributed import Client
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import tqdm

import autograd_lite as ag
import nn

SHARDS, BATCH = 4, 256


class Replica:
    """What stays on a worker: a shard of the data, a copy of the model, and a compiled backward pass."""

    def __init__(self, model, images, labels):
        self.model, self.images, self.labels = model, images, labels

        @ag.jit
        def backward(images, labels):
            model.zero_grad()
            nn.cross_entropy(model(images), labels, reduction="sum").backward()

        self.backward = backward

    def gradients(self, weights, rows):
        for parameter, weight in zip(self.model.parameters(), weights):
            parameter.data = weight
        self.backward(self.images[rows], self.labels[rows])
        return [parameter.grad for parameter in self.model.parameters()]


def train_on_cluster(client, model, shards, batches):
    replicas = [client.submit(Replica, model, *shard, pure=False) for shard in shards]
    optimizer = nn.Adam(model.parameters(), lr=0.01)
    for batch in tqdm(batches, desc="on the cluster", unit="step"):
        weights = [parameter.data for parameter in model.parameters()]
        tasks = [client.submit(Replica.gradients, each, weights, rows) for each, rows in zip(replicas, batch)]
        for parameter, *shares in zip(model.parameters(), *client.gather(tasks)):
            parameter.grad = sum(shares) / BATCH
        optimizer.step()


def train_here(model, shards, batches):
    optimizer = nn.Adam(model.parameters(), lr=0.01)
    for batch in batches:
        images = np.concatenate([images[rows] for (images, _), rows in zip(shards, batch)])
        labels = np.concatenate([labels[rows] for (_, labels), rows in zip(shards, batch)])
        optimizer.zero_grad()
        nn.cross_entropy(model(images), labels).backward()
        optimizer.step()


def connect(address):
    if address is None:
        # Even with no dashboard, a scheduler answers health checks over HTTP. Let it use any free local port.
        no_dashboard = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        return Client(host="127.0.0.1", n_workers=2, threads_per_worker=1, scheduler_kwargs=no_dashboard)
    try:
        client = Client(address, timeout=10)
        client.wait_for_workers(1, timeout=30)
    except (OSError, ValueError) as error:
        raise SystemExit(f"Found no scheduler with a worker at {address}: {error}") from None
    return client


def main():
    parser = command_line(__doc__)
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="such as tcp://127.0.0.1:8786 (default: a local cluster)"
    )
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)

    images, labels = load_digits(return_X_y=True)
    train_x, test_x, train_y, test_y = train_test_split(images / 16, labels, stratify=labels, random_state=options.seed)
    shards = list(zip(np.array_split(train_x, SHARDS), np.array_split(train_y, SHARDS)))
    steps = 30 if options.quick else 300
    batches = [[rng.choice(len(y), BATCH // SHARDS, replace=False) for _, y in shards] for _ in range(steps)]

    model = nn.MLP(64, [64, 10], activation="tanh", rng=rng)
    twin = copy.deepcopy(model)
    with connect(options.scheduler) as client:
        print(f"workers: {len(client.nthreads())}, under the scheduler at {client.scheduler.address}")
        train_on_cluster(client, model, shards, batches)
    train_here(twin, shards, batches)

    scorecard = Scorecard()
    gap = np.max([np.abs(a.data - b.data).max() for a, b in zip(model.parameters(), twin.parameters())])
    scorecard.add("largest difference from one process's weights", gap, ".1e", "only rounding differs", at_most=1e-9)
    ours, theirs = (np.mean(each(test_x).argmax(axis=1) == test_y) for each in (model, twin))
    scorecard.add("test accuracy", ours, ".1%", f"one process: {theirs:.1%}", at_least=0.85 if options.quick else 0.95)
    scorecard.finish()


if __name__ == "__main__":  # a local cluster's processes import this file too
    main()
