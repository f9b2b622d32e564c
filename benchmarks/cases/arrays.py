"""Compiled derivatives of array code in float64. Each function is written once, for any NumPy-like `xp`."""

from functools import partial

import numpy as np

from ..harness import Case, Work, forms


def rosenbrock(xp, x):
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def mixture(xp, theta, points):
    """The log-likelihood of a mixture of Gaussians with diagonal covariances."""
    width = points.shape[1]
    log_weights, means, log_scales = theta[:, 0], theta[:, 1 : 1 + width], theta[:, 1 + width :]
    z = (points[:, None, :] - means) * xp.exp(-log_scales)
    log_densities = log_weights - xp.logsumexp(log_weights, 0) - xp.sum(log_scales, 1) - 0.5 * xp.sum(z * z, 2)
    return xp.sum(xp.logsumexp(log_densities, 1))


def logistic(xp, w, x, y):
    z = x @ w
    return xp.mean(xp.softplus(z) - y * z)


def network(xp, w, x):
    return xp.tanh(xp.tanh(x @ w) @ w.T)


def network_loss(xp, w, x):
    return xp.sum(network(xp, w, x) ** 2)


def arguments(shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape) / 2 for shape in shapes]


class _Functions:
    def __init__(self, base, **extras):
        vars(self).update({name: getattr(base, name) for name in ("sum", "mean", "exp", "tanh")}, **extras)


def _derivative(engine, kind, f):
    if kind == "vmap of grad":
        return engine.vmap(engine.grad(f), (None, 0))
    return getattr(engine, "jacrev" if kind == "jacobian" and hasattr(engine, "jacrev") else kind)(f)


def ours(kind, f, shapes):
    import autograd_lite as ag

    xp = _Functions(np, logsumexp=ag.logsumexp, softplus=ag.softplus)
    return Work(partial(ag.jit(_derivative(ag, kind, partial(f, xp))), *arguments(shapes)))


def jax_jit(kind, f, shapes, asynchronous):
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", asynchronous)
    xp = _Functions(jax.numpy, logsumexp=jax.nn.logsumexp, softplus=jax.nn.softplus)
    compiled, given = jax.jit(_derivative(jax, kind, partial(f, xp))), jax.device_put(arguments(shapes))
    return Work(lambda: compiled(*given).block_until_ready())


def pytorch(kind, f, shapes, compiled, threads):
    import torch

    torch.set_num_threads(threads)
    torch.compiler.reset()
    xp = _Functions(torch, logsumexp=torch.logsumexp, softplus=torch.nn.functional.softplus)
    derivative = _derivative(torch.func, kind, partial(f, xp))
    return Work(partial(torch.compile(derivative) if compiled else derivative, *map(torch.tensor, arguments(shapes))))


def case(name, kind, f, *shapes):
    return Case(
        name,
        {"compiled": partial(ours, kind, f, shapes)},
        {
            "jax.jit": forms(jax_jit, kind, f, shapes, asynchronous=[True, False]),
            "PyTorch": forms(pytorch, kind, f, shapes, False, threads=[1, 2]),
            "torch.compile": forms(pytorch, kind, f, shapes, True, threads=[1, 2]),
        },
        [("compiled", "jax.jit", "PyTorch", "torch.compile")],
        goals={"compiled": 2},
    )


CASES = [
    case("Rosenbrock, 1,000,000 variables", "grad", rosenbrock, 1_000_000),
    case("Gaussian mixture, 10,000 points, 10 components, 8 dimensions", "grad", mixture, (10, 17), (10_000, 8)),
    case("Logistic regression, 1,000 × 20", "grad", logistic, 20, (1000, 20), 1000),
    case("Logistic regression, 100,000 × 100", "grad", logistic, 100, (100_000, 100), 100_000),
    case("jacobian, 40 × 600", "jacobian", network, (40, 15), 40),
    case("hessian, 200 × 200", "hessian", network_loss, (20, 10), (30, 20)),
    case("vmap of grad, 128 examples, 2,048 weights", "vmap of grad", network_loss, (64, 32), (128, 64)),
]
