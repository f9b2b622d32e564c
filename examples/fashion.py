"""Tell ten kinds of clothing apart in Fashion-MNIST, with an MLP and with a convolutional network."""

import numpy as np
from common import Scorecard, command_line, fashion_mnist

import autograd_lite as ag
import nn

parser = command_line(__doc__, picture="fashion.png", fashion=True)
parser.add_argument("--model", choices=["mlp", "cnn"], help="train only this one")
options = parser.parse_args()
training, validation, (test_x, test_y) = fashion_mnist(options.data, 2400 if options.quick else None)
rng = np.random.default_rng(options.seed)
layer_options = {"dtype": np.float32, "rng": rng}


def mlp():
    return nn.Sequential(nn.Flatten(), nn.MLP(784, [256, 128, 100, 10], **layer_options))


def cnn():
    return nn.Sequential(
        nn.Unflatten(1, (1, 28)),  # one channel of 28 x 28
        nn.Conv2d(1, 16, 3, padding=1, **layer_options),
        nn.MaxPool2d(2),
        nn.ReLU(),  # after pooling it gives the same numbers, for a quarter of the work
        nn.Conv2d(16, 32, 3, padding=1, **layer_options),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.MLP(32 * 7 * 7, [128, 10], **layer_options),
    )


scorecard, plot = Scorecard(), ag.Plot()
experiments = [
    (mlp, 20, 0.88, "the data set's README lists 88.33% for these widths"),
    (cnn, 8, 0.90, "the data set's README lists 91.6% for two convolutions with pooling"),
]
for build, epochs, bar, reference in experiments:
    if options.model not in (None, build.__name__):
        continue
    name, model = build.__name__.upper(), build()
    if options.quick:
        epochs, bar = 3, 0.7
    optimizer = nn.Adam(model.parameters(), lr=3e-3)
    cosine = nn.CosineAnnealingLR(optimizer, epochs)
    # fit compiles the step. It uses the scheduler's optimizer, and cross-entropy since the targets are classes.
    history = nn.fit(model, *training, epochs=epochs, batch_size=50, validation=validation, scheduler=cosine, rng=rng)
    accuracy = nn.accuracy(nn.predict(model, test_x), test_y)
    scorecard.add(f"{name} test accuracy", accuracy, ".2%", reference, at_least=bar)
    plot.axes[0].plot(range(1, epochs + 1), 100 * np.array(history["val_accuracy"]), marker=".", label=name)

plot.axes[0].set(title="Fashion-MNIST", xlabel="epoch", ylabel="validation accuracy (%)")
plot.axes[0].locator_params(axis="x", integer=True)
plot.axes[0].legend()
print(f"saved {plot.save(options.picture)}")
scorecard.finish()
