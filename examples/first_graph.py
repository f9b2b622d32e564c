"""The README's example: one neuron, its gradients and its picture."""

import autograd_lite as ag
from autograd_lite import Value

x, w, b = Value(2.0, "x"), Value(-0.5, "w"), Value(1.5, "b")
y = (x * w + b).tanh()
y.label = "y"
y.backward()
print(f"{y:.4f} {w.grad:.4f}")  # 0.4621 1.5729
ag.draw(y).save("first_graph.svg")
