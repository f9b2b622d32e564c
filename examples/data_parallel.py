"""Train one network on a Dask cluster, from data that lies on the workers, and match one process's result.

The workers need autograd_lite installed, but not this file.
"""

import dask.array as da
import numpy as np
from common import Scorecard, command_line
from distributed import Client
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import nn


def train(x, y, options, client=None):
    rng = np.random.default_rng(options.seed)
    model = nn.Sequential(nn.Linear(64, 64, rng=rng), nn.Tanh(), nn.Dropout(0.1, rng=rng), nn.Linear(64, 10, rng=rng))
    optimizer = nn.Adam(model.parameters(), lr=0.01)
    nn.fit(model, x, y, optimizer=optimizer, epochs=5 if options.quick else 50, batch_size=256, rng=rng, client=client)
    return model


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

    images, labels = load_digits(return_X_y=True)
    train_x, test_x, train_y, test_y = train_test_split(images / 16, labels, stratify=labels, random_state=options.seed)
    with connect(options.scheduler) as client:
        print(f"workers: {len(client.nthreads())}, under the scheduler at {client.scheduler.address}")
        model = train(da.from_array(train_x, chunks=(400, -1)), train_y, options, client)
    twin = train(train_x, train_y, options)

    scorecard = Scorecard()
    gap = np.max([np.abs(a.data - b.data).max() for a, b in zip(model.parameters(), twin.parameters())])
    scorecard.add("largest difference from one process's weights", gap, ".1e", "only rounding differs", at_most=1e-9)
    ours, theirs = (nn.evaluate(each, test_x, test_y)["accuracy"] for each in (model, twin))
    scorecard.add("test accuracy", ours, ".1%", f"one process: {theirs:.1%}", at_least=0.85 if options.quick else 0.95)
    scorecard.finish()


if __name__ == "__main__":  # a local cluster's processes import this file too
    main()
