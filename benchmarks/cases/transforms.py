"""Each transform of a small float64 network, uncompiled. HIPS autograd has no vmap, so it loops."""

from functools import partial

import numpy as np

from ..harness import Case, Work, forms


def functions(np, weights):
    def layers(x):
        return np.tanh(np.tanh(x @ weights) @ weights * x)

    return layers, lambda x: np.sum(layers(x) ** 2)


def problem(size):
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((size, size)) / size**0.5
    weights.flags.writeable = False
    return weights, *rng.standard_normal((2, size)), rng.standard_normal((64, size))


def ours(name, size):
    import autograd_lite as ag

    weights, x, v, batch = problem(size)
    layers, loss = functions(np, weights)
    block, both = ag.checkpoint(layers), ag.value_and_grad(loss)
    calls = {
        "value_and_grad": lambda: both(x)[1],
        "vjp": lambda: ag.vjp(layers, x)[1](v)[0],
        "jvp": lambda: ag.jvp(layers, (x,), (v,))[1],
        "jacobian": partial(ag.jacobian(layers), x),
        "hessian": partial(ag.hessian(loss), x),
        "hvp": lambda: ag.hvp(loss, x, v),
        "vmap of grad": partial(ag.vmap(ag.grad(loss)), batch),
        "checkpoint": partial(ag.grad(lambda x: np.sum(block(block(x)))), x),
    }
    return Work(calls[name])


def hips(name, size):
    import autograd
    import autograd.numpy as anp

    weights, x, v, batch = problem(size)
    layers, loss = functions(anp, weights)
    block, gradient = autograd.checkpoint(layers), autograd.grad(loss)
    both, vjp, jvp = autograd.value_and_grad(loss), autograd.make_vjp(layers), autograd.make_jvp(layers)
    calls = {
        "value_and_grad": lambda: both(x)[1],
        "vjp": lambda: vjp(x)[0](v),
        "jvp": lambda: jvp(x)(v)[1],
        "jacobian": partial(autograd.jacobian(layers), x),
        "hessian": partial(autograd.hessian(loss), x),
        "hvp": partial(autograd.hessian_vector_product(loss), x, v),
        "vmap of grad": lambda: np.stack([gradient(row) for row in batch]),
        "checkpoint": partial(autograd.grad(lambda x: anp.sum(block(block(x)))), x),
    }
    return Work(calls[name])


def pytorch(name, size, threads):
    import torch
    from torch import func
    from torch.utils.checkpoint import checkpoint

    torch.set_num_threads(threads)
    weights, x, v, batch = map(torch.tensor, problem(size))
    layers, loss = functions(torch, weights)
    leaf, grad = x.clone().requires_grad_(), torch.autograd.grad
    block = partial(checkpoint, layers, use_reentrant=False, preserve_rng_state=False)
    calls = {  # torch.autograd has less overhead than torch.func, so it is used where it can do the job
        "value_and_grad": lambda: grad(loss(leaf), leaf)[0],
        "vjp": lambda: grad(layers(leaf), leaf, v)[0],
        "jvp": lambda: func.jvp(layers, (x,), (v,))[1],
        "jacobian": partial(func.jacrev(layers), x),
        "hessian": partial(func.jacrev(func.grad(loss)), x),
        "hvp": lambda: grad(grad(loss(leaf), leaf, create_graph=True), leaf, v)[0],
        "vmap of grad": partial(func.vmap(func.grad(loss)), batch),
        "checkpoint": lambda: grad(block(block(leaf)).sum(), leaf)[0],
    }
    return Work(calls[name])


CASES = [
    Case(
        f"{name}, {size**2:,}",
        {"plain": partial(ours, name, size)},
        {"HIPS": [partial(hips, name, size)], "PyTorch": forms(pytorch, name, size, threads=[1, 2])},
        [("plain", "HIPS"), ("plain", "PyTorch")],
    )
    for name in ("value_and_grad", "vjp", "jvp", "jacobian", "hessian", "hvp", "vmap of grad", "checkpoint")
    for size in (3, 100, 1000)
]
