"""Separate two interleaved half-moons with a small network, and draw its decision boundary."""

import numpy as np
from common import Scorecard, command_line, draw_regions
from sklearn.datasets import make_moons
from sklearn.svm import SVC

import autograd_lite as ag
import nn

options = command_line(__doc__, picture="moons.png").parse_args()
points, labels = make_moons(2200, noise=0.15, random_state=options.seed)
train_x, train_y, test_x, test_y = points[:200], labels[:200], points[200:], labels[200:]
signs = 2.0 * train_y - 1

model = nn.MLP(2, [16, 16, 1], rng=options.seed)
optimizer = nn.Adam(model.parameters(), lr=0.02, weight_decay=3e-3)
losses = []
for _ in range(150 if options.quick else 500):
    # The hinge loss asks for a score above 1 on one moon, and below -1 on the other.
    loss = nn.hinge_loss(model(train_x)[:, 0], signs)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())


def classify(points):
    return model(points)[:, 0] > 0


scorecard, peer = Scorecard(), SVC().fit(train_x, train_y).score(test_x, test_y)
reference = f"scikit-learn's kernel SVM: {peer:.1%}"
scorecard.add("test accuracy", np.mean(classify(test_x) == test_y), ".1%", reference, at_least=peer - 0.02)

plot = ag.Plot(2)
boundary, curve = plot.axes
draw_regions(boundary, classify, train_x, train_y)
boundary.set_title("The training points and the decision boundary")
curve.semilogy(losses)
curve.set(title="Hinge loss", xlabel="step")
print(f"saved {plot.save(options.picture)}")
scorecard.finish()
