"""Classify the points of the Yin-Yang symbol with a 4-30-3 network, as Kriener et al. (2021) do.

The data set is made to show whether a hidden layer learns: without one, a third of the points stay wrong.
Runs differ by a point or two, so the figure is a mean over runs, each with its own data and starting weights.
"""

import numpy as np
from common import Scorecard, command_line, draw_regions, yin_yang
from tqdm import trange

import autograd_lite as ag
import nn

options = command_line(__doc__, picture="yin_yang.png").parse_args()
RUNS, EPOCHS = (2, 40) if options.quick else (20, 300)
rng = np.random.default_rng(options.seed)


def train(model, x, y):
    optimizer = nn.Adam(model.parameters(), lr=0.01)

    @ag.jit  # without this line: the same numbers, only slower
    def step(x, y):
        optimizer.zero_grad()
        nn.cross_entropy(model(x), y).backward()
        optimizer.step()

    for _ in range(EPOCHS):
        for batch in rng.permutation(len(x)).reshape(-1, 20):
            step(x[batch], y[batch])


scorecard, plot = Scorecard(), ag.Plot(2, size=(8, 4.2))
experiments = [
    ("30 hidden units", [30, 3], "97.6 +/- 1.5%", 0.92 if options.quick else 0.961),
    ("no hidden layer", [3], "63.8 +/- 1.0%", 0.58 if options.quick else 0.628),
]
for axes, (name, widths, published, bar) in zip(plot.axes, experiments):
    accuracies = []
    for _ in trange(RUNS, desc=name, unit="run"):
        training, (test_x, test_y) = yin_yang(5000, rng), yin_yang(1000, rng)
        model = nn.MLP(4, widths, rng=rng)
        train(model, *training)
        accuracies.append(np.mean(model(test_x).argmax(axis=1) == test_y))
    reference = f"s.d. {np.std(accuracies):.1%} over {RUNS} runs; the paper: {published}"
    scorecard.add(f"test accuracy with {name}", np.mean(accuracies), ".1%", reference, at_least=bar)

    draw_regions(axes, lambda xy, model=model: model(np.hstack([xy, 1 - xy])).argmax(axis=1), test_x[:, :2], test_y)
    axes.set_title(f"The last run with {name}: {accuracies[-1]:.1%}")

print(f"saved {plot.save(options.picture)}")
scorecard.finish()
