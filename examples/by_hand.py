"""One step of backpropagation in a 2-2-2 network, with every factor written out and the graph drawn.

The numbers are those of Matt Mazur's "A Step by Step Backpropagation Example", so you can follow with a calculator.
"""

from common import Scorecard, command_line

import autograd_lite as ag
from autograd_lite import Value

options = command_line(__doc__, picture="by_hand.svg").parse_args()

i1, i2 = Value(0.05, "i1", requires_grad=False), Value(0.10, "i2", requires_grad=False)
b1, b2 = Value(0.35, "b1", requires_grad=False), Value(0.60, "b2", requires_grad=False)  # the article holds them fixed
weights = [Value(start, f"w{n}") for n, start in enumerate([0.15, 0.20, 0.25, 0.30, 0.40, 0.45, 0.50, 0.55], 1)]
w1, w2, w3, w4, w5, w6, w7, w8 = weights


def named(value, label):
    value.label = label
    return value


def neuron(name, weighted_sum):
    return named(named(weighted_sum, f"net_{name}").sigmoid(), name)


def total_error():
    h1, h2 = neuron("h1", w1 * i1 + w2 * i2 + b1), neuron("h2", w3 * i1 + w4 * i2 + b1)
    o1, o2 = neuron("o1", w5 * h1 + w6 * h2 + b2), neuron("o2", w7 * h1 + w8 * h2 + b2)
    return named((0.01 - o1) ** 2 / 2 + (0.99 - o2) ** 2 / 2, "E")


error = total_error()
error.backward()
print("An output weight reaches the error by one path.\n", ag.explain(error, w5), sep="\n", end="\n\n")
print("A hidden weight reaches it by two, one through each output.\n", ag.explain(error, w1), sep="\n", end="\n\n")
print(f"saved {ag.draw(error).save(options.picture)}\n")
scorecard = Scorecard()


def compare(name, ours, published):
    scorecard.add(name, ours, ".9f", f"expected: {published:.9f}", at_least=published - 1e-9, at_most=published + 1e-9)


compare("E", error.data, 0.298371109)
compare("dE/dw5", w5.grad, 0.082167041)
compare("dE/dw1", w1.grad, 0.000438568)

expected = [0.149780716, 0.199561432, 0.249751144, 0.299502287, 0.358916480, 0.408666186, 0.511301270, 0.561370121]
for weight, published in zip(weights, expected):
    weight.data -= 0.5 * weight.grad
    compare(f"new {weight.label}", weight.data, published)
compare("new E", total_error().data, 0.291027774)  # the article's 0.291027924 is slightly off
scorecard.finish()
