"""What a second Dask worker gains `nn.fit` on 127.0.0.1, and the bytes and times that say where gains would end.

Every process computes on one thread. A time is the least, over several epochs, of an epoch's seconds for each step.
Run `python -m benchmarks.cluster`.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # before NumPy is loaded

import time

import numpy as np
from distributed import Client

import nn

STEPS, EPOCHS = 3, 5


def mlp(width):
    return nn.MLP(64, [width, width, 10], rng=0).float()


def cnn():
    layers = [nn.Conv2d(3, 64, 3, padding=1, rng=0), nn.ReLU()]
    for seed in (1, 2, 3):
        layers += [nn.Conv2d(64, 64, 3, padding=1, rng=seed), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10, rng=4)).float()


# For each case: what builds its model, and the shape of a batch. The first two compute next to nothing, so they show
# what a step on Dask costs by itself, and what a megabyte adds.
CASES = [
    ("MLP of width 64", lambda: mlp(64), (256, 64)),
    ("MLP of width 1,024", lambda: mlp(1024), (8, 64)),
    ("MLP of width 1,024", lambda: mlp(1024), (4096, 64)),
    ("CNN of 4 layers of 64", cnn, (128, 3, 16, 16)),
]


def milliseconds(build, shape, client):
    rng, ends = np.random.default_rng(0), []
    x = rng.standard_normal((STEPS * shape[0], *shape[1:]), np.float32)
    options = {"epochs": EPOCHS, "batch_size": shape[0], "progress": False, "client": client}
    nn.fit(build(), x, rng.integers(10, size=len(x)), callback=lambda _: ends.append(time.perf_counter()), **options)
    return 1000 * np.diff(ends).min() / STEPS  # the first epoch, which compiles, has no start here


def main():
    no_dashboard = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    times = [[milliseconds(build, shape, None)] for _, build, shape in CASES]
    with Client(host="127.0.0.1", n_workers=1, threads_per_worker=1, scheduler_kwargs=no_dashboard) as client:
        for workers in (1, 2):
            client.cluster.scale(workers)
            client.wait_for_workers(workers)
            for row, (_, build, shape) in zip(times, CASES):
                row.append(milliseconds(build, shape, client))

    # A worker gets the weights, and sends back as many gradients.
    megabytes = [2 * sum(4 * each.size for each in build().parameters()) / 1e6 for _, build, _ in CASES]
    (alone, one, two), (wide_alone, wide_one, _) = times[:2]
    for_a_worker = max(two - one, 1.0)  # noise must not make a worker free
    fixed = one - alone - for_a_worker
    for_a_megabyte = max((wide_one - wide_alone) - (one - alone), 0.0) / (megabytes[1] - megabytes[0])
    print(
        f"A step costs {fixed:.0f} ms; each worker adds {for_a_worker:.0f} ms, and each MB {for_a_megabyte:.1f} ms.\n"
    )

    print("| Model | Batch | MB for each worker | One process, ms | One worker | Two | Gain | Estimated limit |")
    print("| --- | --- | --- | --- | --- | --- | --- | --- |")
    counts = np.arange(1, 65)
    for (name, _, shape), (alone, one, two), size in zip(CASES, times, megabytes):
        inputs = 4 * np.prod(shape) / 1e6
        estimates = alone / counts + fixed + counts * for_a_worker + (counts * size + inputs) * for_a_megabyte
        gain, workers = alone / estimates.min(), counts[estimates.argmin()]
        limit = f"{gain:.1f} at {workers} workers" if gain > 1 else "no gain"
        figures = f"{size:.2f} | {alone:.1f} | {one:.0f} | {two:.0f} | {alone / two:.2f}"
        print(f"| {name} | {shape[0]:,} | {figures} | {limit} |")


if __name__ == "__main__":
    main()
