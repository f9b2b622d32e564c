"""Train a spiking network with exact gradients: EventProp (Wunderlich and Pehle, 2021) as an ag.primitive.

A leaky integrate-and-fire neuron has a current I and a voltage V:

    SYNAPSE dI/dt = -I        and I grows by the weight of each spike that arrives
    MEMBRANE dV/dt = I - V    and when V reaches 1, the neuron spikes and V returns to 0

A spike is a jump, but its time is a smooth function of the weights. Finding that time takes a search, which is
no job for automatic differentiation. So a layer is one op, and its derivative is the paper's adjoint system.

Spike trains are arrays of times in ms, of shape (batch, neurons, spikes). A spike that never comes is at inf.
"""

import numpy as np
from common import Scorecard, command_line, draw_regions, yin_yang
from tqdm import trange

import autograd_lite as ag
import nn

options = command_line(__doc__, picture="eventprop.png").parse_args()

MEMBRANE, SYNAPSE = 20.0, 5.0
POWER, GAIN = MEMBRANE / SYNAPSE, SYNAPSE / (MEMBRANE - SYNAPSE)


def simulate(arrivals, weights, most=None):
    """The spikes of a layer, or the first `most` of each neuron, with no time step.

    With u = exp(-t / MEMBRANE), the voltage between two arrivals is slow * u - fast * u**POWER.
    """
    times = arrivals.reshape(len(arrivals), -1)
    order = np.argsort(times)[:, : max(1, np.isfinite(times).sum(axis=1).max())]
    start = np.exp(-np.take_along_axis(times, order, axis=1) / MEMBRANE)  # u at each arrival
    end = np.pad(start[:, 1:], [(0, 0), (0, 1)])
    growth = np.divide(1, start, out=np.zeros_like(start), where=start > 0)[:, None]
    kicks = GAIN * weights[:, order // arrivals.shape[2]].swapaxes(0, 1)  # (batch, neurons, arrivals)
    slow, fast = np.cumsum(kicks * growth, axis=2), np.cumsum(kicks * growth**POWER, axis=2)

    # From here on, each row is one neuron in one sample. It is dropped when it has no further spike.
    sample, neuron = np.indices(slow.shape[:2]).reshape(2, -1)
    slow, fast, start, end, spikes = slow[sample, neuron], fast[sample, neuron], start[sample], end[sample], []
    while len(sample) and len(spikes) != most:
        rises = (slow > 0) & (fast > 0) & (start > end)
        summit = np.divide(slow, POWER * fast, out=np.ones_like(slow), where=rises) ** (1 / (POWER - 1))
        highest = np.clip(summit, end, start)
        crosses = rises & (summit < start) & (slow * highest - fast * highest**POWER > 1)
        fires = np.flatnonzero(crosses.any(axis=1))
        first = fires, crosses[fires].argmax(axis=1)
        u = crossing(slow[first], fast[first], start[first])

        sample, neuron = sample[fires], neuron[fires]
        spikes.append(np.full((len(arrivals), len(weights)), np.inf))
        spikes[-1][sample, neuron] = -MEMBRANE * np.log(u)
        slow, fast = slow[fires] - 1 / u[:, None], fast[fires]  # the reset takes 1 off V, and that decays too
        start, end = np.minimum(start[fires], u[:, None]), end[fires]
    return np.stack(spikes, axis=2)


def crossing(slow, fast, u):
    """Where the voltage reaches 1, by Newton's method. It is concave in u, so no step goes too far."""
    for _ in range(50):
        shortfall = 1 - (slow * u - fast * u**POWER)
        u = u + shortfall / (slow - POWER * fast * u ** (POWER - 1))
        if not np.any(shortfall > 1e-11):
            break
    return u


def adjoint(g, spikes, arrivals, weights):
    """Solves the adjoint of V backward in time. It decays as V does, and jumps at each of its neuron's spikes.

    For each spike, returns its sample and neuron, and its jump times the two decays since each arrival.
    """
    sample, neuron, number = np.nonzero(np.isfinite(spikes))
    time, gradient = spikes[sample, neuron, number], g[sample, neuron, number]
    delay = time[:, None, None] - arrivals[sample]
    slow = np.exp(-delay / MEMBRANE, out=np.zeros_like(delay), where=delay > 0)
    fast = np.exp(-delay / SYNAPSE, out=np.zeros_like(delay), where=delay > 0)
    current = np.einsum("sik,si->s", fast, weights[neuron])

    jump, decay = np.zeros_like(time), np.exp(-time / MEMBRANE)
    later = np.zeros(spikes.shape[:2])  # the sum of each neuron's later jumps, decayed back to time 0
    for k in reversed(range(spikes.shape[2])):
        now = np.flatnonzero(number == k)
        place = sample[now], neuron[now]
        jump[now] = (later[place] / decay[now] - MEMBRANE * gradient[now]) / (current[now] - 1)
        later[place] += jump[now] * decay[now]
    return sample, neuron, GAIN * jump[:, None, None] * slow, GAIN * jump[:, None, None] * fast


def gradient_of_arrivals(g, spikes, arrivals, weights, most=None):
    sample, neuron, slow, fast = adjoint(g, spikes, arrivals, weights)
    total = np.zeros(arrivals.shape)
    np.add.at(total, sample, weights[neuron, :, None] * (slow / MEMBRANE - fast / SYNAPSE))
    return total


def gradient_of_weights(g, spikes, arrivals, weights, most=None):
    _, neuron, slow, fast = adjoint(g, spikes, arrivals, weights)
    total = np.zeros(weights.shape)
    np.add.at(total, neuron, np.sum(slow - fast, axis=2))
    return total


spiking_layer = ag.primitive(simulate, gradient_of_arrivals, gradient_of_weights, name="spiking layer")


def as_spikes(features):
    """Each feature is the time of one spike. A fifth input is a bias, at time 0."""
    return np.pad(30 * features, [(0, 0), (0, 1)])[..., None]


def first_spikes(weights, features):
    """When each of the three output neurons first spikes. The earliest names the class."""
    hidden, output = weights
    return spiking_layer(spiking_layer(as_spikes(features), hidden), output, most=1)[..., 0]


def loss(times, labels, margin=0.5, haste=0.003):
    """The right neuron should lead by `margin` ms or more, and spike early. If it is silent, it has no gradient."""
    (spiked,) = np.nonzero(np.isfinite(times[np.arange(len(labels)), labels]))
    race = nn.cross_entropy(-times[spiked] / margin, labels[spiked], reduction="sum")
    lateness = np.expm1(times[spiked, labels[spiked]] / 6.4).sum()
    return (race + haste * lateness) / len(labels)


@ag.no_grad()
def classify(weights, features):
    """The class of each point, or -1 if no output spikes."""
    times = np.vstack([first_spikes(weights, part) for part in np.array_split(features, 1 + len(features) // 100)])
    return np.where(np.isfinite(times).any(axis=1), times.argmin(axis=1), -1)


rng, scorecard = np.random.default_rng(options.seed), Scorecard()
(train_x, train_y), (validation_x, validation_y) = yin_yang(5000, rng), yin_yang(1000, rng)
test_x, test_y = yin_yang(1000 if options.quick else 10_000, rng)  # the paper's 1,000 leave a doubt of half a point
hidden, output = nn.Parameter(rng.normal(1.5, 0.78, (200, 5))), nn.Parameter(rng.normal(0.93, 0.1, (3, 200)))
weights = [hidden, output]


# First, the gradients. These two small layers have strong weights, so that their neurons spike several times each.
def earliness(arrivals, first, second):
    return np.exp(-spiking_layer(spiking_layer(arrivals, first), second) / MEMBRANE).sum()


first, second = np.array([[9.0, 7, 5], [14, -3, 12]]), np.array([[6.0, 4], [-2, 9]])
report = ag.gradcheck(earliness, np.array([[[0.0], [3], [11]]]), first, second)
print(report)
if not report:
    raise SystemExit("The gradients of the spike times do not match finite differences.")

# The whole network is checked in one random direction, as the derivative by a step in that direction.
direction = [rng.normal(size=each.shape) for each in weights]


def loss_after(step):
    moved = [each.data + step * change for each, change in zip(weights, direction)]
    return loss(first_spikes(moved, train_x[:3]), train_y[:3])


gap = ag.gradcheck(loss_after, 0.0).relative_error
scorecard.add("relative gap to finite differences", gap, ".0e", "the paper: 1e-07", at_most=1e-7)


def train(name, epochs, lr, decay, **loss_options):
    optimizer = nn.Adam(weights, lr=lr)
    for _ in (progress := trange(epochs, desc=name, unit="epoch")):
        for batch in np.array_split(rng.permutation(len(train_x)), len(train_x) // 32):
            spikes, labels = spiking_layer(as_spikes(train_x[batch]), hidden), train_y[batch]
            times = spiking_layer(spikes, output, most=1)[..., 0]
            optimizer.zero_grad()
            loss(times, labels, **loss_options).backward()
            optimizer.step()
            # No gradient tells a silent neuron how to spike. If it should have, the inputs that it got grow stronger.
            silent = np.isinf(times.data[np.arange(len(batch)), labels])
            output.data[labels[silent]] += 2 * optimizer.lr * np.isfinite(spikes.data[silent, :, 0])
        optimizer.lr *= decay
        progress.set_postfix(validation=f"{np.mean(classify(weights, validation_x) == validation_y):.1%}")


# The paper's settings, for half of its epochs.
train("both layers", 2 if options.quick else 50, lr=5e-3, decay=0.95)
# No gradient sees a hidden spike appear or vanish, and that limits the fit. So fix those spikes, and refine the rest.
hidden.requires_grad = False
train("output layer", 1 if options.quick else 25, lr=2e-2, decay=0.88, margin=0.2, haste=0.0003)

accuracy = np.mean(classify(weights, test_x) == test_y)
scorecard.add("test accuracy", accuracy, ".2%", "the paper: 98.1 +/- 0.2%", at_least=0.8 if options.quick else 0.975)

plot = ag.Plot(2, size=(9, 4))
regions, race = plot.axes
shown, resolution = (test_x[:600, :2], test_y[:600]), 40 if options.quick else 200
draw_regions(regions, lambda xy: classify(weights, np.hstack([xy, 1 - xy])), *shown, resolution)
regions.set_title("The class whose neuron spikes first")
x = np.linspace(0, 1, 300)
times = first_spikes(weights, np.column_stack([x, np.full_like(x, 0.5), 1 - x, np.full_like(x, 0.5)]))
race.plot(x, times.data, label=["lower half", "upper half", "dots"])
race.set(title="The race along y = 0.5", xlabel="x", ylabel="first spike (ms)")
race.legend()
print(f"saved {plot.save(options.picture)}")
scorecard.finish()
