"""Draws how many times as fast as the best peer each case is, beside its goal."""

import autograd_lite as ag


def chart(rows):
    """Each row is (label, ratio, goal)."""
    plot = ag.Plot(size=(8.5, 1 + 0.27 * len(rows)))
    (axes,), (labels, ratios, goals), places = plot.axes, zip(*rows), range(len(rows))
    colours = ["#0072b2" if ratio >= goal else "#e69f00" for ratio, goal in zip(ratios, goals)]
    axes.barh(places, [ratio - 1 for ratio in ratios], left=1, color=colours, height=0.65)
    axes.plot(goals, places, "|", color="black", markersize=13, label="goal; an orange bar misses it")
    for place, ratio, goal in zip(places, ratios, goals):
        axes.text(max(ratio, goal, 1) * 1.04, place, f"{ratio:.1f}", va="center", fontsize=9)
    axes.axvline(1, color="#52606d", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.4, max(ratios) * 1.4), xlabel="times as fast as the fastest peer")
    axes.set_xticks([0.5, 1, 2, 5, 10], ["0.5", "1", "2", "5", "10"])
    axes.set_xticks([], minor=True)
    axes.set_yticks(places, labels, fontsize=9)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.grid(axis="y", visible=False)
    plot.figure.legend(loc="outside upper right", frameon=False, fontsize=9)
    return plot
