"""Drawing that several examples need."""

import numpy as np


def draw_regions(axes, classify, points, labels, resolution=300):
    """Shades the plane by the class that `classify` gives each place, and puts the labelled points on top."""
    low, high = points.min(axis=0), points.max(axis=0)
    margin = 0.05 * (high - low)
    x, y = np.meshgrid(*np.linspace(low - margin, high + margin, resolution).T)
    classes = classify(np.column_stack([x.ravel(), y.ravel()])).reshape(x.shape)
    for label in np.unique(labels):
        (dots,) = axes.plot(*points[labels == label].T, "os^"[label], markersize=3)
        axes.contourf(x, y, classes == label, levels=[0.5, 1], colors=[dots.get_color()], alpha=0.2)
    axes.set(aspect="equal", xlabel="x", ylabel="y")
    axes.grid(False)
