"""One float32 training step of models that pick rows by index: large embeddings, and graph networks."""

from functools import partial
from itertools import cycle
from typing import NamedTuple

import numpy as np

from ..harness import Case, Work, forms

BATCHES = 64  # they take turns, so that the rows of a step are not all in the cache


class Recommender(NamedTuple):
    """A rating is the product of a user's row and an item's."""

    rows: int
    width: int
    batch: int
    optimizer: str

    def weights(self, rng):
        return [rng.standard_normal((self.rows, self.width), np.float32) / 4 for _ in range(2)]

    def batches(self, rng):
        pairs = rng.integers(self.rows, size=(BATCHES, 2, self.batch))
        return [(users, items, rng.standard_normal(self.batch, np.float32)) for users, items in pairs]

    def ours(self, nn, weights, users, items, ratings):
        return nn.mse_loss((nn.embedding(users, weights[0]) * nn.embedding(items, weights[1])).sum(1), ratings)

    def in_pytorch(self, torch, weights, users, items, ratings):
        look_up = partial(torch.nn.functional.embedding, sparse=True)
        return torch.nn.functional.mse_loss((look_up(users, weights[0]) * look_up(items, weights[1])).sum(1), ratings)


class GraphNetwork(NamedTuple):
    """Two rounds in which each node adds up the messages from its neighbours, and then one of 10 classes for each."""

    nodes: int
    edges: int
    width: int
    optimizer = "Adam"

    def weights(self, rng):
        sizes = [self.width] * 4 + [10]
        return [rng.standard_normal((size, self.width), np.float32) / self.width for size in sizes]

    def batches(self, rng):
        senders, receivers = rng.integers(self.nodes, size=(2, self.edges))
        features = rng.standard_normal((self.nodes, self.width), np.float32)
        return [(features, senders, receivers, rng.integers(10, size=self.nodes))]

    def ours(self, nn, weights, h, senders, receivers, labels):
        for own, message in weights[0:2], weights[2:4]:
            sent = nn.linear(h, message)
            received = np.zeros_like(sent)
            np.add.at(received, receivers, sent[senders])
            h = nn.relu(nn.linear(h, own) + received)
        return nn.cross_entropy(nn.linear(h, weights[4]), labels)

    def in_pytorch(self, torch, weights, h, senders, receivers, labels):
        linear = torch.nn.functional.linear
        for own, message in weights[0:2], weights[2:4]:
            sent = linear(h, message)
            received = torch.zeros_like(sent).index_add_(0, receivers, sent.index_select(0, senders))
            h = torch.relu(linear(h, own) + received)
        return torch.nn.functional.cross_entropy(linear(h, weights[4]), labels)


def step_of(loss_of, optimizer):
    def step(*batch):
        optimizer.zero_grad()
        loss = loss_of(*batch)
        loss.backward()
        optimizer.step()
        return loss

    return step


def ours(problem, compiled):
    import autograd_lite as ag
    import nn

    rng = np.random.default_rng(0)
    weights, batches = [nn.Parameter(each) for each in problem.weights(rng)], cycle(problem.batches(rng))
    step = step_of(partial(problem.ours, nn, weights), getattr(nn, problem.optimizer)(weights, lr=1e-3))
    step = ag.jit(step) if compiled else step
    return Work(lambda: step(*next(batches)))


def pytorch(problem, compiled, threads):
    import torch

    torch.set_num_threads(threads)
    torch.compiler.reset()
    torch.sparse.check_sparse_tensor_invariants.disable()
    rng = np.random.default_rng(0)
    weights = [torch.tensor(each, requires_grad=True) for each in problem.weights(rng)]
    batches = cycle([tuple(map(torch.tensor, batch)) for batch in problem.batches(rng)])
    options = {"fused": True} if problem.optimizer == "Adam" else {}
    optimizer = getattr(torch.optim, problem.optimizer)(weights, lr=1e-3, **options)
    loss_of = partial(problem.in_pytorch, torch, weights)
    step = step_of(torch.compile(loss_of) if compiled else loss_of, optimizer)
    return Work(lambda: step(*next(batches)), lambda loss: loss.item())


def case(name, problem):
    peers = {"PyTorch": forms(pytorch, problem, False, threads=[1, 2])}
    if type(problem) is GraphNetwork:  # torch.compile does not take sparse gradients
        peers["torch.compile"] = forms(pytorch, problem, True, threads=[1, 2])
    return Case(
        name,
        {"compiled": partial(ours, problem, True), "plain": partial(ours, problem, False)},
        peers,
        [("compiled", *peers), ("plain", "PyTorch")],
        tolerance=1e-3,
        goals={"compiled": 2, "plain": 0.7},
    )


def recommender(*sizes):
    return case("Two embeddings of {:,}×{}, batch {}, {}".format(*sizes), Recommender(*sizes))


def graph_network(*sizes):
    return case("Graph network, {:,} nodes, {:,} edges, width {}".format(*sizes), GraphNetwork(*sizes))


CASES = [
    recommender(300_000, 64, 1024, "SGD"),
    recommender(300_000, 64, 1024, "SparseAdam"),
    recommender(300_000, 64, 1024, "Adagrad"),
    recommender(2_000_000, 16, 256, "SGD"),
    graph_network(10_000, 100_000, 64),
    graph_network(2_000, 10_000, 16),
    graph_network(500, 4_000, 128),
]
