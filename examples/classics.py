"""Four classic methods that have algorithms of their own, each done by gradient descent on its objective.

They are k-means, a self-organising map, a linear support vector machine and a truncated SVD. Each is a few lines
that say what to minimise, and `descend` does the rest. The data are scikit-learn's images of digits.
"""

import numpy as np
from common import Scorecard, command_line
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.svm import SVC

import autograd_lite as ag
import nn

options = command_line(__doc__, picture="classics.png").parse_args()
rng, scorecard = np.random.default_rng(options.seed), Scorecard()
images, digits = load_digits(return_X_y=True)
if options.quick:
    images, digits = images[:300], digits[:300]
images = images / 16


def descend(objective, *starts, lr, steps=1000):
    """Minimises objective(images, *parameters, left). `left`, the share of the steps to come, scales the rate too."""
    parameters = [nn.Parameter(start) for start in starts]
    optimizer = nn.Adam(parameters)

    @ag.jit
    def step(images, left):
        optimizer.zero_grad()
        objective(images, *parameters, left).backward()
        optimizer.step()

    for left in np.linspace(1, 0, steps, endpoint=False).tolist():
        optimizer.lr = lr * left
        step(images, left)
    return [parameter.data for parameter in parameters]


def compare(name, ours, theirs, peer):
    scorecard.add(name, ours, ".2f", f"{peer}: {theirs:.2f}, so {ours / theirs - 1:+.2%}", at_most=1.01 * theirs)


def squared_distances(images, centres):
    return np.sum(images**2, axis=1, keepdims=True) - 2 * images @ centres.T + np.sum(centres**2, axis=1)


# k-means: each image pays for its distance to the nearest centre. A soft minimum that hardens little by little
# lets the centres share out the images before they commit, which avoids most poor local minima.
def soft_inertia(images, centres, left):
    softness = 1.5 * left
    return -softness * ag.logsumexp(-squared_distances(images, centres) / softness, axis=1).sum()


(centres,) = descend(soft_inertia, rng.choice(images, 10, replace=False), lr=0.05)
inertia = squared_distances(images, centres).min(axis=1).sum()
best_of_ten = KMeans(10, n_init=10, random_state=options.seed).fit(images)
compare("k-means inertia", inertia, best_of_ten.inertia_, "scikit-learn")

# A self-organising map: the centres sit on a grid, and an image also pays for the grid neighbours of its centre
# (Heskes, 1999). The neighbourhood starts wide, which puts the map in order, and then shrinks.
SIDE = 8
grid = np.indices((SIDE, SIDE), float).reshape(2, -1).T


def neighbourhood(left):
    closeness = np.exp(-squared_distances(grid, grid) / (2 * (0.7 + 3 * left**2) ** 2))
    return closeness / closeness.sum(axis=0)


def map_energy(images, units, left):
    return np.min(squared_distances(images, units) @ neighbourhood(left), axis=1).sum()


start = rng.choice(images, SIDE**2, replace=False)
(units,) = descend(map_energy, start, lr=0.05, steps=300)

kohonen = start  # for comparison, Kohonen's own batch rule
for left in np.linspace(1, 0, 50):
    pull = neighbourhood(left)[:, squared_distances(images, kohonen).argmin(axis=1)]
    kohonen = pull @ images / pull.sum(axis=1, keepdims=True)


def orderliness(units):
    """The share of images whose two nearest units touch on the grid."""
    first, second = np.argsort(squared_distances(images, units))[:, :2].T
    return np.mean(np.abs(grid[first] - grid[second]).max(axis=1) == 1)


energy, kohonens = map_energy(images, units, 0), map_energy(images, kohonen, 0)
scorecard.add("map energy", energy, ".2f", f"Kohonen's rule: {kohonens:.2f}", at_most=1.05 * kohonens)
scorecard.add("map order", orderliness(units), ".1%", f"Kohonen's rule: {orderliness(kohonen):.1%}", at_least=0.85)

# A linear SVM tells odd digits from even: small weights, and a fine for each image on the wrong side of the margin.
signs = np.where(digits % 2, 1.0, -1.0)


def svm_objective(images, weights, bias, left=0):
    return 0.5 * weights @ weights + np.maximum(0, 1 - signs * (images @ weights + bias)).sum()


weights, bias = descend(svm_objective, np.zeros(64), 0.0, lr=0.1)
peer = SVC(kernel="linear", C=1, tol=1e-5).fit(images, signs)
theirs = svm_objective(images, peer.coef_[0], peer.intercept_[0])
compare("SVM objective", svm_objective(images, weights, bias), theirs, "scikit-learn")


# A truncated SVD is the product of two thin matrices that is closest to the data.
def residual(images, codes, basis, left=0):
    return np.sum((images - codes @ basis) ** 2)


codes, basis = descend(residual, rng.normal(0, 0.1, (len(images), 10)), rng.normal(0, 0.1, (10, 64)), lr=0.05)
compare("rank-10 residual", residual(images, codes, basis), np.sum(np.linalg.svdvals(images)[10:] ** 2), "NumPy")


def mosaic(rows, across):
    framed = np.pad(rows.reshape(-1, across, 8, 8), [(0, 0), (0, 0), (1, 1), (1, 1)])
    return framed.swapaxes(1, 2).reshape(-1, 10 * across)


plot = ag.Plot(3, size=(11, 3.7))
approximations = np.hstack([images[:10], codes[:10] @ basis])
for axes, title, pixels in zip(
    plot.axes,
    ["k-means: the centres", "The self-organising map", "Images beside their rank-10 form"],
    [mosaic(centres, 2), mosaic(units, SIDE), mosaic(approximations, 4)],
):
    axes.imshow(pixels, cmap="gray_r", vmin=0, vmax=1)
    axes.set(title=title)
    axes.set_axis_off()
print(f"saved {plot.save(options.picture)}")
scorecard.finish()
