"""A graph network finds the communities of a graph, given the labels of a few nodes.

A node's own features say little about its community, but most of its neighbours are in the same one. In each layer
every node sends a message along its edges, and `np.add.at` adds up those that arrive at each node.
"""

import numpy as np

import autograd_lite as ag
import nn

NODES, EDGES, COMMUNITIES, LABELLED = 2000, 10_000, 4, 200
rng = np.random.default_rng(0)
labels = np.arange(NODES) % COMMUNITIES
features = (np.eye(COMMUNITIES, 8)[labels] + rng.normal(size=(NODES, 8))).astype(np.float32)

ends = rng.integers(NODES, size=(2, EDGES))
ends[1] += (labels[ends[0]] - labels[ends[1]]) * (rng.random(EDGES) < 0.8)  # so most edges stay inside a community
senders, receivers = np.hstack([ends, ends[::-1]])
degrees = np.maximum(1, np.bincount(receivers, minlength=NODES), dtype=np.float32)[:, None]


class MessagePassing(nn.Module):
    def __init__(self, nin, nout):
        self.own, self.message = nn.Linear(nin, nout, rng=rng), nn.Linear(nin, nout, rng=rng)

    def forward(self, x):
        sent = self.message(x)
        received = np.zeros_like(sent)
        np.add.at(received, receivers, sent[senders])
        return self.own(x) + received / degrees


def accuracy_of(layer):
    """Trains two such layers on the labelled nodes, and tests them on all the others."""
    model = nn.Sequential(layer(8, 16), nn.ReLU(), layer(16, COMMUNITIES)).float()
    optimizer = nn.Adam(model.parameters(), lr=0.02, weight_decay=0.02)

    @ag.jit
    def step():
        optimizer.zero_grad()
        nn.cross_entropy(model(features)[:LABELLED], labels[:LABELLED]).backward()
        optimizer.step()

    for _ in range(100):
        step()
    return np.mean(model(features).argmax(axis=1)[LABELLED:] == labels[LABELLED:])


with_edges, without = accuracy_of(MessagePassing), accuracy_of(lambda nin, nout: nn.Linear(nin, nout, rng=rng))
print(f"accuracy on the other nodes: {with_edges:.1%} with the graph, and {without:.1%} from features alone")
assert with_edges > 0.9 > 0.6 > without
