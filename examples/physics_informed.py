"""A physics-informed network: it learns the solution of a differential equation from the equation alone.

The equation is the steady Burgers equation, u u' = VISCOSITY u'' with u(-1) = 1 and u(1) = -1, whose solution is a
smoothed shock. The loss is how far the network is from obeying it, so it holds the network's own derivatives.
"""

import numpy as np
import scipy.optimize

import autograd_lite as ag
import nn

VISCOSITY = 0.2
network = nn.MLP(1, [16, 16, 1], "tanh", rng=0)
optimizer = nn.LBFGS(network.parameters(), max_iter=25, tolerance_change=0, line_search_fn="strong_wolfe")
points = np.linspace(-1, 1, 64)[:, None]


def solution(x):
    return -x + (1 - x**2) * network(x)  # this meets the boundary conditions whatever the network gives


def derivative(f):
    """Each row of f(x) depends on its own row of x alone, so one forward pass gives the slope at every point."""
    return lambda x: ag.jvp(f, x, np.ones(x.shape))[1]


@ag.jit
def closure():
    optimizer.zero_grad()
    u, slope, curvature = solution(points), derivative(solution)(points), derivative(derivative(solution))(points)
    loss = np.mean((u * slope - VISCOSITY * curvature) ** 2)
    loss.backward()
    return loss


for _ in range(5):
    optimizer.step(closure)
    print(f"{optimizer.iterations:4} iterations: mean squared residual {closure():.1e}")

height = scipy.optimize.brentq(lambda a: a * np.tanh(a / (2 * VISCOSITY)) - 1, 1, 2)
x = np.linspace(-1, 1, 1001)[:, None]
error = np.abs(solution(x).data + height * np.tanh(height * x / (2 * VISCOSITY))).max()
print(f"largest error from the exact solution: {error:.1e}")
assert error < 1e-3
