"""The float64 gradient of one function from each family of ops, uncompiled, at three sizes."""

from functools import partial

import numpy as np

from ..harness import Case, Work, forms

SIDES = {"9": 3, "10,000": 100, "1,000,000": 1000}

# Each is a function of a module like NumPy, a square matrix x, and constants: a matrix c and indices i.
# Where PyTorch spells it differently, its form follows.
FAMILIES = {
    "arithmetic": ["np.sum((x + c) * x / (c + 3) - x**2)"],
    "transcendental": ["np.sum(np.tanh(x) + np.exp(x) * np.sin(x))"],
    "selection": ["np.sum(np.where(x > 0, x, 0.1 * x) * np.maximum(x, c))"],
    "reductions": ["np.sum(np.mean(x, 0) * np.max(x, 1)) + np.sum(x)", "(x.mean(0) * x.amax(1)).sum() + x.sum()"],
    "statistics": ["np.sum(np.std(x, 0)) + np.var(x)", "x.std(0, correction=0).sum() + x.var(correction=0)"],
    "cumulative": ["np.sum(np.diff(np.cumsum(x, 0) ** 2))"],
    "sorting": ["np.sum(np.sort(np.ravel(x)) * np.ravel(c))", "x.ravel().sort().values @ c.ravel()"],
    "slices": ["np.sum((x[1:] - x[:-1]) ** 2)"],
    "index arrays": ["np.sum(x[i] ** 2)"],
    "reshaping": ["np.sum(np.reshape(np.transpose(x), (-1,)) * np.ravel(c))", "x.T.reshape(-1) @ c.ravel()"],
    "joining": ["np.sum(np.concatenate([x, np.roll(x, 1, 0), np.tile(x, (1, 1))]) ** 2)"],
    "triangles": ["np.sum(np.tril(x) ** 2) + np.trace(x)"],
    "matmul": ["np.sum(np.matmul(x, c) ** 2)"],
    "einsum": ["np.einsum('ij,ij->', np.einsum('ij,kj->ik', x, c), x)"],
    "norm": ["np.linalg.norm(x)"],
    "solve": ["np.sum(np.linalg.solve(x + d, c) ** 2)"],
    "slogdet": ["np.linalg.slogdet(x + d)[1]"],
    "cholesky": ["np.sum(np.linalg.cholesky(x + x.T + d) * c)"],
    "eigh": ["np.sum(np.linalg.eigh(x + x.T)[0] ** 3)"],
    "svd": ["np.sum(np.linalg.svd(x, compute_uv=False) ** 3)", "(np.linalg.svdvals(x) ** 3).sum()"],
}


def problem(side):
    rng = np.random.default_rng(0)
    x, c = rng.uniform(-1, 1, (2, side, side))
    constants = {"c": c.copy(), "d": 4.0 * side * np.eye(side), "i": rng.integers(side, size=side)}
    for constant in constants.values():
        constant.flags.writeable = False  # or else our graph would copy those that a rule reads
    return x.copy(), constants


def ours(source, side):
    import autograd_lite as ag

    x, constants = problem(side)
    return Work(partial(ag.grad(eval(f"lambda x: {source}", {"np": np, **constants})), x))


def hips(source, side):
    import autograd
    import autograd.numpy

    x, constants = problem(side)
    return Work(partial(autograd.grad(eval(f"lambda x: {source}", {"np": autograd.numpy, **constants})), x))


def pytorch(source, side, threads):
    import torch

    torch.set_num_threads(threads)
    x, constants = problem(side)
    f = eval(f"lambda x: {source}", {"np": torch, **{name: torch.tensor(each) for name, each in constants.items()}})
    x = torch.tensor(x, requires_grad=True)
    return Work(lambda: torch.autograd.grad(f(x), x)[0])


CASES = [
    Case(
        f"{family}, {size}",
        {"plain": partial(ours, sources[0], side)},
        {"HIPS": [partial(hips, sources[0], side)], "PyTorch": forms(pytorch, sources[-1], side, threads=[1, 2])},
        [("plain", "HIPS"), ("plain", "PyTorch")],
        tolerance=1e-7,
    )
    for family, sources in FAMILIES.items()
    for size, side in SIDES.items()
]
