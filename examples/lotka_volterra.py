"""Fit the four rates of a predator-prey model to noisy counts, by differentiating through the ODE solver."""

import numpy as np
import scipy.optimize

import autograd_lite as ag

STEP, STEPS = 0.1, 100
START = np.array([1.0, 1.0])
TRUE_RATES = np.array([1.5, 1.0, 3.0, 1.0])


def change(state, rates):
    prey, predators = state
    birth, predation, death, growth = rates
    return np.array([birth * prey - predation * prey * predators, growth * prey * predators - death * predators])


def simulate(rates):
    """The classical Runge-Kutta method. This is plain NumPy code: it runs on arrays and on Values."""
    states = [START]
    for _ in range(STEPS):
        state = states[-1]
        k1 = change(state, rates)
        k2 = change(state + STEP / 2 * k1, rates)
        k3 = change(state + STEP / 2 * k2, rates)
        k4 = change(state + STEP * k3, rates)
        states.append(state + STEP / 6 * (k1 + 2 * k2 + 2 * k3 + k4))
    return np.stack(states)


observed = simulate(TRUE_RATES) + np.random.default_rng(0).normal(0, 0.05, (STEPS + 1, 2))


def misfit(log_rates):
    return np.mean((simulate(np.exp(log_rates)) - observed) ** 2)


guess = np.log([1.3, 0.8, 2.7, 1.2])
fit = scipy.optimize.minimize(ag.value_and_grad(misfit), guess, jac=True, method="L-BFGS-B")
rates = np.exp(fit.x)
print(f"true rates    {TRUE_RATES}\nfitted rates  {rates.round(3)}  after {fit.nfev} evaluations")
np.testing.assert_allclose(rates, TRUE_RATES, rtol=0.02)
