"""Gradients of code that writes into arrays, and of a long simulation, beside PyTorch and HIPS autograd.

Each runs in a process of its own, which reports its seconds and how far its resident memory rose.
The quickest of three counts.
Run `python -m benchmarks.writes`.
"""

import multiprocessing
import resource
import time

import numpy as np

ELEMENT = np.array([[1.0, -1.0, 0, 0], [-1.0, 1.0, 0, 0], [0, 0, 1.0, -1.0], [0, 0, -1.0, 1.0]])


def by_index_arrays(K, part, d):
    K[d[:, None], d] += part


def by_mask(K, part, d):
    chosen = np.zeros(len(K), bool)
    chosen[d] = True
    K[int(d[0]), chosen] += part[0]


def by_add_at(K, part, d):
    if hasattr(K, "index_put_"):
        import torch

        K.index_put_((torch.as_tensor(d[:, None]), torch.as_tensor(d)), part, accumulate=True)
    else:
        np.add.at(K, (d[:, None], d), part)


def assembled(write, k, K, element):
    """A stiffness matrix with two unknowns for each node, in a chain of elements."""
    for e in range(len(k)):
        write(K, k[e] * element, np.arange(2 * e, 2 * e + 4))
    return (K * K).sum()


def assembly(engine, write, elements):
    k, shape = np.linspace(1, 2, elements), (2 * elements + 2,) * 2
    if engine == "ours":
        import autograd_lite as ag

        return lambda: ag.grad(lambda k: assembled(write, k, ag.zeros(shape), ELEMENT))(k)
    import torch

    def gradient():
        leaf = torch.tensor(k, requires_grad=True)
        assembled(write, leaf, torch.zeros(shape, dtype=leaf.dtype), torch.tensor(ELEMENT)).backward()
        return leaf.grad.numpy()

    return gradient


def wave(engine):
    if engine == "ours":
        from autograd_lite import grad

        xp = np
    else:
        import autograd.numpy as xp
        from autograd import grad

    def energy(c):
        before = now = np.exp(-np.sum((np.indices(c.shape) - 48) ** 2, 0) / 50)
        for _ in range(1000):
            laplacian = xp.roll(now, 1, 0) + xp.roll(now, -1, 0) + xp.roll(now, 1, 1) + xp.roll(now, -1, 1) - 4 * now
            before, now = now, 2 * now - before + 0.1 * c**2 * laplacian
        return xp.sum(now**2)

    return lambda: grad(energy)(np.ones((96, 96)))


def measure(build, *args):
    gradient = build(*args)
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    result = gradient()
    return time.perf_counter() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1e3, result


def in_new_process(*args):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measure, args)


def compare(name, build, peer, *args, with_peer=True):
    row, results = f"| {name} |", []
    for engine in ("ours", peer) if with_peer else ("ours",):
        seconds, megabytes, result = min(
            (in_new_process(build, engine, *args) for _ in range(3)), key=lambda run: run[0]
        )
        row += f" {engine} {seconds:.2f} s, {megabytes:,.0f} MB |"
        results.append(result)
    np.testing.assert_allclose(results[0], results[-1], 1e-9, 1e-12)
    print(row, flush=True)


if __name__ == "__main__":
    for write in (by_index_arrays, by_mask, by_add_at):
        for elements in (600, 6000):  # PyTorch copies the whole gradient for each write, so it gets only the smaller
            compare(
                f"{elements:,} elements, {write.__name__}",
                assembly,
                "PyTorch",
                write,
                elements,
                with_peer=elements < 1000,
            )
    compare("1,000 steps of a 96 × 96 wave equation", wave, "HIPS")
