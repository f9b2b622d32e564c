"""Measures memory with tracemalloc. Run `python -m benchmarks.memory`."""

import tracemalloc

import numpy as np

import autograd_lite as ag


def peak_bytes(f, *args):
    tracemalloc.start()
    f(*args)
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return most


def scalar_chain(length):
    x = y = ag.Value(1.0)
    for _ in range(length):
        y = y * x
    y.backward()
    print(f"a scalar node with its gradient: {tracemalloc.get_traced_memory()[0] / length:.0f} bytes")


def block(x):
    for _ in range(10):
        x = np.sin(x) * 1.01
    return x


def blocks(x, block=block):
    for _ in range(20):
        x = block(x)
    return x.sum()


if __name__ == "__main__":
    peak_bytes(scalar_chain, 100_000)
    x = np.ones(100_000)
    print("400 ops on 100,000 elements, at the peak:")
    print(f"  grad: {peak_bytes(ag.grad(blocks), x) / 1e6:.0f} MB")
    print(
        f"  grad, with a checkpoint every 20 ops: {peak_bytes(ag.grad(blocks), x, ag.checkpoint(block)) / 1e6:.0f} MB"
    )
    print(f"  jvp: {peak_bytes(ag.jvp, blocks, x, x) / 1e6:.0f} MB")
