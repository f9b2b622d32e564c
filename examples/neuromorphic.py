"""Backpropagation within the limits of a neuromorphic chip (after Renner et al., 2024), on Fashion-MNIST.

Inputs and hidden units are binary: a neuron spikes or it does not. There are no biases. Each weight is a whole
number from -128 to 127 from start to finish, with no finer copy kept for training. The gradients are floats.
"""

import numpy as np
from common import Scorecard, command_line, fashion_mnist
from tqdm import trange

import autograd_lite as ag
import nn

options = command_line(__doc__, fashion=True).parse_args()
THRESHOLD, RATE, BATCH = 512, 100_000.0, 100
EPOCHS, IMAGES = (3, 3000) if options.quick else (10, None)
rng = np.random.default_rng(options.seed)
noise = ag.RandomStream(rng)  # unlike a NumPy generator, this can be drawn from in compiled code

training, validation, test = (
    ((images > 0.1).reshape(-1, 784).astype(np.float32), labels)  # a pixel spikes unless it is nearly black
    for images, labels in fashion_mnist(options.data, IMAGES)
)

# The true slope of a step is 0 almost everywhere, so nothing would learn. A box around the threshold stands in.
spike = ag.primitive(
    lambda potential: (potential > THRESHOLD).astype(potential.dtype),
    lambda g, out, potential: g * (abs(potential - THRESHOLD) < THRESHOLD) / (2 * THRESHOLD),
    name="spike",
    elementwise=True,
)


def potentials(weights, spikes):
    """Those of the ten output neurons. The highest names the class."""
    hidden, output = weights
    return spike(spikes @ hidden) @ output


def loss(weights, spikes, labels):
    return nn.cross_entropy(potentials(weights, spikes) / THRESHOLD, labels)


@ag.jit
def step(weights, spikes, labels, rate):
    """Most updates are far smaller than 1. Adding noise before rounding down keeps them right on average."""
    weights = [each.astype(np.float32) for each in weights]  # float32 holds these integers and their sums exactly
    gradients = ag.grad(loss)(weights, spikes, labels)
    return [
        np.clip(each + np.floor(noise.uniform(each.shape, np.float32) - rate * gradient), -128, 127).astype(np.int8)
        for each, gradient in zip(weights, gradients)
    ]


def accuracy(weights, spikes, labels):
    return np.mean(potentials(weights, spikes).argmax(axis=1) == labels)


weights = [rng.integers(-64, 64, shape, np.int8) for shape in [(784, 400), (400, 10)]]
spikes, labels = training
for epoch in (progress := trange(EPOCHS, desc="training", unit="epoch")):
    for batch in np.array_split(rng.permutation(len(labels)), max(1, len(labels) // BATCH)):
        weights = step(weights, spikes[batch], labels[batch], RATE * (1 - epoch / EPOCHS))
    progress.set_postfix(validation=f"{accuracy(weights, *validation):.1%}")

for each in weights:
    print(f"weights of shape {each.shape}: {each.dtype}, from {each.min()} to {each.max()}")
scorecard = Scorecard()
reference = "Renner et al., simulating their chip: 79.9%"
scorecard.add("test accuracy", accuracy(weights, *test), ".1%", reference, at_least=0.7 if options.quick else 0.78)
scorecard.finish()
