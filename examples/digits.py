"""Train a network on handwritten digits with a compiled step, check its gradients, and draw them."""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import autograd_lite as ag
import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--picture", default="digits.svg", help="where to save the graph: .svg, .png, .pdf or .dot")
parser.add_argument("--epochs", type=int, default=100)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()

# 1,797 images of 8 x 8 pixels, each from 0 to 16. A quarter is held out.
images, labels = load_digits(return_X_y=True)
images = (images / 16).astype(np.float32)
train_x, test_x, train_y, test_y = train_test_split(images, labels, stratify=labels, random_state=options.seed)

rng = np.random.default_rng(options.seed)
model = nn.MLP(64, [64, 10], activation="tanh", dtype=np.float32, rng=rng)
optimizer = nn.Adam(model.parameters(), lr=3e-3, weight_decay=1e-4)


@ag.jit  # without this line: the same numbers, only slower
def step(x, y):
    optimizer.zero_grad()
    loss = nn.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    return loss


with trange(options.epochs, desc="training", unit="epoch") as progress:
    for _ in progress:
        batches = np.array_split(rng.permutation(len(train_x)), len(train_x) // 32)
        losses = [step(train_x[batch], train_y[batch]).item() for batch in batches]
        progress.set_postfix(loss=f"{np.mean(losses):.4f}", refresh=False)
print(step.report())

with ag.no_grad():
    accuracy = np.mean(model(test_x).argmax(axis=1) == test_y)
print(f"\naccuracy on {len(test_y)} held-out images: {accuracy:.1%}\n")

x, y = test_x[:32], test_y[:32]
report = ag.gradcheck(lambda model: nn.cross_entropy(model(x), y), model)
print(report)

# A compiled step keeps no graph, so the picture comes from one plain pass.
model.zero_grad()
logits = model(ag.Value(x, "images", requires_grad=False))
loss = nn.cross_entropy(logits, y)
logits.label, loss.label = "logits", "loss"
loss.backward()
print(f"\nsaved the graph to {ag.draw(loss).save(options.picture)}")

if accuracy < 0.96 or not report:
    raise SystemExit("Expected an accuracy of at least 96% and a passing gradient check.")
